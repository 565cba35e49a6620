//! Tells bookies an idle writer's last add confirmed, which no later entry is there to carry.
//!
//! Tailing readers wait for it, so it should leave at once. But it costs a bookie a sync, which an
//! add right behind it would have to wait out. So it is held back while an add is likely to come.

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

/// A writer that gets its next entry this soon after its last acknowledgement, several times
/// running, is in a loop.
const LOOP_GAP: Duration = Duration::from_micros(500);
const LOOP_TURNS: u32 = 2;
const LOOP_ENDED_AFTER: Duration = Duration::from_millis(1);
/// With entries in flight, their acknowledgement will soon bring a better value, unless they stall.
const STALLED_AFTER: Duration = Duration::from_millis(50);
const RETRY_AFTER: Duration = Duration::from_secs(1);

/// Decides when to publish, without I/O. A value counts as published once an ack quorum of its
/// write set has it, since a reader that covers the ensemble must then hear from one of them.
#[derive(Debug)]
struct Schedule {
    striping: Quorum,
    confirmed: EntryId,
    accepted: EntryId,
    /// Since when every accepted entry has been confirmed.
    idle_since: Option<Instant>,
    /// How many times running a spell of idleness was shorter than [`LOOP_GAP`].
    turns: u32,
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
        Self {
            striping,
            confirmed: 0,
            accepted: 0,
            idle_since: None,
            turns: 0,
            due: None,
            round: 0,
            stored: 0,
            failed: 0,
            is_settled: true,
        }
    }

    /// The last add confirmed to send now, if any. Both arguments count entries.
    fn poll(&mut self, confirmed: EntryId, accepted: EntryId, now: Instant) -> Option<EntryId> {
        if confirmed > self.confirmed {
            (self.confirmed, self.is_settled) = (confirmed, false);
            self.round += 1;
            if confirmed >= self.accepted {
                let is_looping = self.turns >= LOOP_TURNS;
                self.idle_since = Some(now);
                self.due = Some(if is_looping { now + LOOP_ENDED_AFTER } else { now });
            } else {
                let stalled = now + STALLED_AFTER;
                self.due = Some(self.due.map_or(stalled, |due| due.min(stalled)));
            }
        }
        if accepted > self.accepted {
            self.accepted = accepted;
            if let Some(since) = self.idle_since.take() {
                self.turns = if now - since <= LOOP_GAP { self.turns.saturating_add(1) } else { 0 };
            }
            // The new entries carry a value that is as good, or nearly.
            self.due = self.due.map(|_| now + STALLED_AFTER);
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
        accepted: EntryId,
        now: Instant,
    ) {
        if let Some(last) = self.schedule.poll(confirmed, accepted, now) {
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

    const SYNC: Duration = Duration::from_micros(300);

    fn schedule() -> Schedule {
        Schedule::new(Quorum { ensemble: 3, write: 3, ack: 2 })
    }

    /// Appends `entries` one at a time, each `gap` after the last was confirmed. Returns what was
    /// published at once.
    fn append(
        schedule: &mut Schedule,
        entries: std::ops::Range<EntryId>,
        gap: Duration,
        now: &mut Instant,
    ) -> Vec<EntryId> {
        let mut published = Vec::new();
        for entry in entries {
            *now += gap;
            published.extend(schedule.poll(entry, entry + 1, *now));
            *now += SYNC;
            published.extend(schedule.poll(entry + 1, entry + 1, *now));
        }
        published
    }

    #[test]
    fn an_unhurried_writer_publishes_each_entry_at_once_and_only_once() {
        let (mut schedule, mut now) = (schedule(), Instant::now());
        assert_eq!(schedule.poll(0, 0, now), None);
        assert_eq!(append(&mut schedule, 0..5, 2 * LOOP_GAP, &mut now), [0, 1, 2, 3, 4]);
        for stored in [true, false, true] {
            assert!(!schedule.is_settled);
            schedule.answered(schedule.round, stored, now);
        }
        assert!(schedule.is_settled);
        assert_eq!(schedule.due, None);
    }

    #[test]
    fn a_loop_of_appends_publishes_only_while_it_starts_and_when_it_ends() {
        let (mut schedule, mut now) = (schedule(), Instant::now());
        assert_eq!(append(&mut schedule, 0..1000, LOOP_GAP, &mut now), [0, 1]);
        assert_eq!(schedule.poll(1000, 1000, now + LOOP_ENDED_AFTER), Some(999));
        assert_eq!(append(&mut schedule, 1000..1001, RETRY_AFTER, &mut now), [1000]);
    }

    #[test]
    fn an_entry_that_comes_with_the_acknowledgement_carries_it() {
        let (mut schedule, start) = (schedule(), Instant::now());
        for entry in 0..1000 {
            assert_eq!(schedule.poll(entry, entry + 1, start + SYNC * entry as u32), None);
        }
    }

    #[test]
    fn a_pipelined_writer_publishes_when_it_stalls_or_drains() {
        let (mut schedule, mut now) = (schedule(), Instant::now());
        for entry in 0..1000 {
            now += SYNC;
            assert_eq!(schedule.poll(entry, entry + 10, now), None);
        }
        assert_eq!(schedule.poll(1005, 1009, now + SYNC), None);
        assert_eq!(schedule.poll(1005, 1009, now + STALLED_AFTER), Some(1004));
        assert_eq!(schedule.poll(1009, 1009, now + STALLED_AFTER), Some(1008));
    }

    #[test]
    fn a_value_that_missed_its_quorum_is_sent_again() {
        let (mut schedule, mut now) = (schedule(), Instant::now());
        assert_eq!(append(&mut schedule, 0..1, SYNC, &mut now), [0]);
        for stored in [true, false, false] {
            schedule.answered(schedule.round, stored, now);
        }
        assert_eq!(schedule.poll(1, 1, now), None);
        assert_eq!(schedule.poll(1, 1, now + RETRY_AFTER), Some(0));
    }

    #[test]
    fn replies_about_an_older_value_do_not_count() {
        let (mut schedule, mut now) = (schedule(), Instant::now());
        append(&mut schedule, 0..1, RETRY_AFTER, &mut now);
        let old_round = schedule.round;
        append(&mut schedule, 1..2, RETRY_AFTER, &mut now);
        schedule.answered(old_round, true, now);
        schedule.answered(old_round, true, now);
        assert!(!schedule.is_settled);
    }
}
