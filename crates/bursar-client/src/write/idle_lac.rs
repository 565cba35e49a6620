//! Tells bookies an idle writer's last add confirmed, which no later entry is there to carry.

use std::future::poll_fn;
use std::task::Poll;
use std::time::Duration;

use bursar_metadata::{BookieId, Quorum};
use bursar_protocol::{EntryId, ExplicitLac, Op};
use bursar_transport::{Delivery, Mailbox, Version};
use tokio::time::Instant;

use crate::alarm::Alarm;
use crate::cluster::Cluster;
use crate::fault::Fault;
use crate::keys::Keys;

const IDLE_AFTER: Duration = Duration::from_millis(50);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Decides when to publish, without I/O. A value counts as published once an ack quorum of its
/// write set has it, since a reader that covers the ensemble must then hear from one of them.
#[derive(Debug)]
struct Schedule {
    striping: Quorum,
    confirmed: EntryId,
    due: Option<Instant>,
    /// The current round's number, which tags its requests.
    round: u64,
    stored: usize,
    failed: usize,
    /// A round for `confirmed` has succeeded or failed.
    is_settled: bool,
}

impl Schedule {
    fn new(striping: Quorum) -> Self {
        Self { striping, confirmed: 0, due: None, round: 0, stored: 0, failed: 0, is_settled: true }
    }

    /// The last add confirmed to send now, if any.
    fn poll(&mut self, confirmed: EntryId, now: Instant) -> Option<EntryId> {
        if confirmed > self.confirmed {
            (self.confirmed, self.is_settled) = (confirmed, false);
            self.due = Some(now + IDLE_AFTER);
            self.round += 1;
        }
        self.due.take_if(|due| *due <= now)?;
        self.round += 1;
        (self.stored, self.failed) = (0, 0);
        Some(self.confirmed - 1)
    }

    fn answered(&mut self, round: u64, stored: bool, now: Instant) {
        if round != self.round {
            return;
        }
        *(if stored { &mut self.stored } else { &mut self.failed }) += 1;
        if self.failed == self.striping.blocking() {
            self.due.get_or_insert(now + RETRY_AFTER);
        }
        self.is_settled |= self.stored >= self.striping.ack || self.due.is_some();
    }
}

#[derive(Debug)]
pub(super) struct IdleLac {
    schedule: Schedule,
    mailbox: Mailbox,
    alarm: Alarm,
}

impl IdleLac {
    pub(super) fn new(striping: Quorum) -> Self {
        Self { schedule: Schedule::new(striping), mailbox: Mailbox::default(), alarm: Alarm::new() }
    }

    /// Whether the latest value has been published, or tried in vain.
    pub(super) fn is_settled(&self) -> bool {
        self.schedule.is_settled
    }

    pub(super) fn act(
        &mut self,
        cluster: &Cluster,
        keys: &Keys,
        ensemble: &[BookieId],
        confirmed: EntryId,
        now: Instant,
    ) {
        if let Some(last) = self.schedule.poll(confirmed, now) {
            let (ledger, lac) = (keys.ledger, Some(last));
            let mut body = Vec::new();
            keys.digester.write_lac(&ExplicitLac { ledger, lac }, &mut body);
            let op = Op::WriteLac { ledger, lac, key: keys.master, body: &body };
            for index in self.schedule.striping.write_set(last) {
                let connection = cluster.pool.connection(&ensemble[index], Version::V3);
                connection.send(op, false, &self.mailbox, self.schedule.round);
            }
        }
        self.alarm.set(self.schedule.due);
    }

    /// Waits until there may be more to do. Safe to cancel.
    pub(super) async fn wait(&mut self) {
        let mut deliveries = Vec::new();
        poll_fn(|context| match self.mailbox.poll_receive(context, &mut deliveries) {
            Poll::Pending => self.alarm.poll(context),
            ready => ready,
        })
        .await;
        for Delivery { tag, outcome } in deliveries {
            self.schedule.answered(tag, Fault::check(outcome).is_ok(), Instant::now());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn schedule() -> Schedule {
        Schedule::new(Quorum { ensemble: 3, write: 3, ack: 2 })
    }

    #[test]
    fn only_an_idle_writer_publishes_and_only_once() {
        let (mut schedule, start) = (schedule(), Instant::now());
        assert_eq!(schedule.poll(0, start + RETRY_AFTER), None);
        assert_eq!(schedule.poll(1, start), None);
        assert_eq!(schedule.poll(2, start + IDLE_AFTER), None);
        assert_eq!(schedule.poll(2, start + 2 * IDLE_AFTER), Some(1));
        for stored in [true, false, true] {
            assert!(!schedule.is_settled);
            schedule.answered(schedule.round, stored, start);
        }
        assert!(schedule.is_settled);
        assert_eq!(schedule.due, None);
    }

    #[test]
    fn a_value_that_missed_its_quorum_is_sent_again() {
        let (mut schedule, start) = (schedule(), Instant::now());
        schedule.poll(5, start);
        let now = start + IDLE_AFTER;
        assert_eq!(schedule.poll(5, now), Some(4));
        for stored in [true, false, false] {
            schedule.answered(schedule.round, stored, now);
        }
        assert_eq!(schedule.poll(5, now + RETRY_AFTER), Some(4));
    }

    #[test]
    fn replies_about_an_older_value_do_not_count() {
        let (mut schedule, start) = (schedule(), Instant::now());
        schedule.poll(5, start);
        schedule.poll(5, start + IDLE_AFTER);
        let old_round = schedule.round;
        schedule.poll(6, start + IDLE_AFTER);
        schedule.answered(old_round, true, start);
        schedule.answered(old_round, true, start);
        assert!(!schedule.is_settled);
    }
}
