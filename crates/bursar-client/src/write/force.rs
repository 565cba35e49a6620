//! Makes entries durable that bookies may have acknowledged without a sync.
//!
//! A force goes to the whole ensemble, and covers what was acknowledged before it was sent. A bookie
//! that has restarted would answer it too, for entries that it has lost. So a force counts only if
//! it came back over the socket that took the entries. A failure is final, as a failed sync is.

use bursar_protocol::{EntryId, LedgerId, Op};
use bursar_transport::{Connection, Delivery, Mailbox};

use crate::fault::{self, Fault};
use crate::replicate::Replication;
use crate::{Error, Result};

/// Decides when to force, without I/O. Positions are exclusive ends.
#[derive(Debug, Default)]
struct Rounds {
    synced: EntryId,
    /// What the next round waits to cover. Later callers do not move it, or it might never start.
    goal: EntryId,
    /// What the round under way covers, and how many bookies have yet to answer it.
    covered: EntryId,
    unanswered: usize,
}

impl Rounds {
    /// Whether to send a force to all `bookies` now.
    fn start(&mut self, wanted: EntryId, acknowledged: EntryId, bookies: usize) -> bool {
        if self.goal <= self.covered {
            self.goal = wanted;
        }
        let is_due = self.unanswered == 0 && self.covered < self.goal && self.goal <= acknowledged;
        if is_due {
            (self.covered, self.unanswered) = (acknowledged, bookies);
        }
        is_due
    }

    fn answered(&mut self) {
        self.unanswered -= 1;
        if self.unanswered == 0 {
            self.synced = self.covered;
        }
    }
}

pub(super) struct Forcer {
    ledger: LedgerId,
    rounds: Rounds,
    /// Entries below this have been taken for sending.
    end: EntryId,
    /// Each connection's count from before the first entry that is not synced.
    breaks: Vec<u64>,
    mailbox: Mailbox,
    deliveries: Vec<Delivery>,
}

impl Forcer {
    pub(super) fn new(ledger: LedgerId) -> Self {
        let (rounds, mailbox) = (Rounds::default(), Mailbox::default());
        Self { ledger, rounds, end: 0, breaks: Vec::new(), mailbox, deliveries: Vec::new() }
    }

    /// Returns how far entries are synced. Call it before the entries below `end` are sent, and so
    /// before a failing bookie would be replaced: its successor would lack what it had not synced.
    pub(super) fn act(
        &mut self,
        replication: &Replication,
        end: EntryId,
        wanted: EntryId,
    ) -> Result<EntryId> {
        let connections = replication.connections();
        let mut faults = replication.machine.faults();
        for Delivery { tag, outcome } in self.deliveries.drain(..) {
            let index = tag as usize;
            match Fault::check(outcome) {
                Ok(_) if connections[index].breaks() == self.breaks[index] => {
                    self.rounds.answered()
                }
                Ok(_) => {
                    let lost = bursar_transport::Error::Lost("it may have restarted".into());
                    faults.push((index, Fault::NoReply(lost)));
                }
                Err(fault) => faults.push((index, fault)),
            }
        }
        if !faults.is_empty() {
            let reason = fault::describe(replication.ensemble(), &faults);
            return Err(Error::NotSynced {
                ledger: self.ledger,
                entry: self.rounds.synced,
                reason,
            });
        }
        if self.rounds.synced == self.end {
            self.breaks = connections.iter().map(Connection::breaks).collect();
        }
        self.end = end;
        if self.rounds.start(wanted, replication.machine.confirmed(), connections.len()) {
            for (connection, tag) in connections.iter().zip(0..) {
                connection.send(Op::Force { ledger: self.ledger }, false, &self.mailbox, tag);
            }
        }
        Ok(self.rounds.synced)
    }

    /// Waits until there may be more to do. Safe to cancel.
    pub(super) async fn wait(&mut self) {
        self.mailbox.receive(&mut self.deliveries).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_force_waits_for_its_entries_and_then_for_every_bookie() {
        let mut rounds = Rounds::default();
        assert!(!rounds.start(0, 3, 3), "nobody has asked");
        assert!(!rounds.start(5, 4, 3));
        assert!(rounds.start(5, 6, 3));
        for _ in 0..3 {
            assert!(!rounds.start(5, 9, 3));
            assert_eq!(rounds.synced, 0);
            rounds.answered();
        }
        assert_eq!(rounds.synced, 6, "what was acknowledged after it was sent is not covered");
        assert!(!rounds.start(5, 9, 3));
    }

    #[test]
    fn later_callers_neither_starve_an_earlier_one_nor_get_lost() {
        let mut rounds = Rounds::default();
        assert!(!rounds.start(5, 0, 1));
        assert!(rounds.start(9, 5, 1));
        assert!(!rounds.start(9, 9, 1));
        rounds.answered();
        assert!(rounds.start(9, 9, 1));
        rounds.answered();
        assert_eq!(rounds.synced, 9);
    }
}
