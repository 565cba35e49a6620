//! Finds where a fenced ledger ends, without I/O.
//!
//! Each entry is asked of its whole write set at once, so that no one bookie is waited for.
//!
//! | Answers for an entry                            | Meaning                              |
//! |-------------------------------------------------|--------------------------------------|
//! | One sound copy                                  | It may have been confirmed: keep it  |
//! | W - A + 1 "absent", each from a fenced bookie   | It never was and never will: the end |
//! | All in, and neither                             | Unknown: recovery must fail          |

use std::collections::VecDeque;

use bursar_metadata::Quorum;
use bursar_protocol::EntryId;
use bytes::Bytes;

use crate::fault::Fault;

const MAX_WINDOW_ENTRIES: usize = 1024;

/// A sound entry, as its writer encoded it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Recovered {
    pub(super) body: Bytes,
    pub(super) ledger_bytes: u64,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Found(Recovered),
    End,
    Unknown(Vec<(usize, Fault)>),
}

#[derive(Debug, Default)]
struct Answers {
    copy: Option<Recovered>,
    faults: Vec<(usize, Fault)>,
}

#[derive(Debug)]
pub(super) struct Scan {
    striping: Quorum,
    /// The first entry without a verdict.
    head: EntryId,
    asked: VecDeque<Answers>,
    /// Starts small, since most ledgers end within an entry or two.
    window: usize,
    /// What the replies about the last entry found took together.
    entry_bytes: usize,
}

impl Scan {
    pub(super) fn new(striping: Quorum, first: EntryId) -> Self {
        Self { striping, head: first, asked: VecDeque::new(), window: 2, entry_bytes: 0 }
    }

    pub(super) fn head(&self) -> EntryId {
        self.head
    }

    /// The next entry to ask for, if its replies are likely to fit. The head always does.
    pub(super) fn next_to_ask(&mut self, window_bytes: usize) -> Option<EntryId> {
        let entry = self.head + self.asked.len() as u64;
        let fits = (self.asked.len() + 1) * self.entry_bytes <= window_bytes;
        (self.asked.is_empty() || fits && self.asked.len() < self.window).then(|| {
            self.asked.push_back(Answers::default());
            entry
        })
    }

    /// Takes the answer of the bookie at place `index`, unless the entry has been found already.
    pub(super) fn record(
        &mut self,
        entry: EntryId,
        index: usize,
        answer: impl FnOnce() -> Result<Recovered, Fault>,
    ) {
        let Some(offset) = entry.checked_sub(self.head) else { return };
        let answers = &mut self.asked[offset as usize];
        if answers.copy.is_none() {
            match answer() {
                Ok(copy) => answers.copy = Some(copy),
                Err(fault) => answers.faults.push((index, fault)),
            }
        }
    }

    /// The verdict on the head entry, if there is one yet. Only `Found` moves on to the next.
    pub(super) fn next_verdict(&mut self) -> Option<Verdict> {
        let answers = self.asked.front_mut()?;
        if let Some(copy) = answers.copy.take() {
            self.asked.pop_front();
            self.head += 1;
            self.entry_bytes = copy.body.len() * self.striping.write;
            self.window = (self.window + 1).min(MAX_WINDOW_ENTRIES);
            return Some(Verdict::Found(copy));
        }
        let absent = answers.faults.iter().filter(|(_, fault)| fault.is_absent()).count();
        if absent >= self.striping.blocking() {
            Some(Verdict::End)
        } else if answers.faults.len() == self.striping.write {
            Some(Verdict::Unknown(answers.faults.clone()))
        } else {
            None
        }
    }
}

#[cfg(test)]
mod tests {
    use bursar_protocol::Status;

    use super::*;
    use crate::fixtures::TIMED_OUT;

    const ABSENT: Fault = Fault::Refused(Status::NoEntry);

    fn scan_from_10(write: usize, ack: usize) -> Scan {
        let mut scan = Scan::new(Quorum { ensemble: write, write, ack }, 10);
        assert_eq!((scan.next_to_ask(0), scan.next_to_ask(0)), (Some(10), Some(11)));
        scan
    }

    fn copy(bytes: usize) -> Recovered {
        Recovered { body: vec![0; bytes].into(), ledger_bytes: 0 }
    }

    #[test]
    fn one_copy_keeps_an_entry_that_another_bookie_lacks() {
        let mut scan = scan_from_10(3, 2);
        scan.record(10, 0, || Err(ABSENT));
        assert_eq!(scan.next_verdict(), None);
        scan.record(10, 2, || Ok(copy(1)));
        assert_eq!(scan.next_verdict(), Some(Verdict::Found(copy(1))));
        assert_eq!(scan.head(), 11);
    }

    #[test]
    fn the_end_takes_enough_absents_to_rule_out_an_ack_quorum() {
        for (write, ack, needed) in [(3, 2, 2), (2, 2, 1), (3, 1, 3), (5, 3, 3)] {
            let mut scan = scan_from_10(write, ack);
            for index in 0..needed {
                assert_eq!(scan.next_verdict(), None);
                scan.record(10, index, || Err(ABSENT));
            }
            assert_eq!(scan.next_verdict(), Some(Verdict::End));
        }
    }

    #[test]
    fn no_error_counts_as_absent() {
        let refusals = [Status::Io, Status::Unknown, Status::TooManyRequests].map(Fault::Refused);
        for error in refusals.into_iter().chain([Fault::BadCopy, TIMED_OUT]) {
            let mut scan = scan_from_10(3, 2);
            let faults = vec![(0, ABSENT), (1, error), (2, TIMED_OUT)];
            for (index, fault) in faults.clone() {
                assert_eq!(scan.next_verdict(), None);
                scan.record(10, index, || Err(fault));
            }
            assert_eq!(scan.next_verdict(), Some(Verdict::Unknown(faults)));
        }
    }

    #[test]
    fn an_entry_past_a_gap_is_left_out() {
        let mut scan = scan_from_10(2, 2);
        scan.record(11, 0, || Ok(copy(1)));
        assert_eq!(scan.next_verdict(), None);
        scan.record(10, 0, || Err(ABSENT));
        assert_eq!((scan.next_verdict(), scan.head()), (Some(Verdict::End), 10));
    }

    #[test]
    fn the_window_grows_only_as_far_as_its_bytes_allow() {
        for (bytes, widest) in [(10, MAX_WINDOW_ENTRIES), (1 << 20, 2), (5 << 20, 1)] {
            let (mut scan, copy) = (scan_from_10(3, 2), copy(bytes));
            for entry in 10..2000 {
                scan.record(entry, 0, || Ok(copy.clone()));
                assert!(matches!(scan.next_verdict(), Some(Verdict::Found(_))));
                while scan.next_to_ask(8 << 20).is_some() {}
            }
            assert_eq!(scan.asked.len(), widest);
        }
    }
}
