//! Finds where a fenced ledger ends, without I/O.
//!
//! Each entry is asked of its whole write set at once, so that no one bookie is waited for.
//!
//! | Answers for an entry                            | Meaning                              |
//! |-------------------------------------------------|--------------------------------------|
//! | One sound copy                                  | It may have been confirmed: keep it  |
//! | W - A + 1 "absent", each from a fenced bookie   | It never was and never will: the end |
//! | All in, and neither                             | Unknown: recovery must fail          |
//!
//! A long tail is also fetched in batches, from whichever bookie was first with the latest copy.
//! Batches only ever supply copies: single reads go on beside them, and alone decide the end.

use std::collections::VecDeque;

use bursar_metadata::Quorum;
use bursar_protocol::EntryId;
use bytes::Bytes;

use crate::fault::Fault;

/// Most ledgers end within an entry or two.
const FIRST_WINDOW: usize = 2;
/// How many entries single reads must find before the first batch is asked for, and before one
/// that is still unanswered is asked of another bookie.
const SINGLES_BEFORE_BATCHES: usize = 8;
const SINGLES_BEFORE_RIVAL: usize = 64;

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
    /// Places whose answer found no room. They have said nothing yet.
    dropped: Vec<usize>,
}

#[derive(Debug)]
pub(super) struct Scan {
    striping: Quorum,
    /// The first entry without a verdict.
    head: EntryId,
    asked: VecDeque<Answers>,
    /// How many entries may be asked for singly. It grows with each one found that way.
    window: usize,
    batch_size: usize,
    /// The places that may be asked for a batch: none is under way there, and none has failed.
    takes_batch: Vec<bool>,
    batches_under_way: usize,
    /// Who supplied the latest copy, unless it has been asked for a batch since.
    source: Option<usize>,
    /// Entries found singly since a batch was last asked for.
    singles: usize,
    has_batched: bool,
    /// What the replies about the last entry found took together.
    entry_bytes: usize,
    /// Of the copies in `asked`.
    copy_bytes: usize,
}

impl Scan {
    pub(super) fn new(striping: Quorum, first: EntryId, batch_size: usize) -> Self {
        Self {
            striping,
            head: first,
            asked: VecDeque::new(),
            window: FIRST_WINDOW.min(batch_size),
            batch_size,
            // A bookie holds no long runs of a striped ledger.
            takes_batch: vec![!striping.is_striped() && batch_size > 1; striping.ensemble],
            batches_under_way: 0,
            source: None,
            singles: 0,
            has_batched: false,
            entry_bytes: 0,
            copy_bytes: 0,
        }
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

    pub(super) fn forgo_batches(&mut self, index: usize) {
        self.takes_batch[index] = false;
    }

    /// The place to ask for a batch from the head on, if any.
    pub(super) fn next_batch(&mut self) -> Option<usize> {
        let needed = match (self.batches_under_way, self.has_batched) {
            (0, true) => 0,
            (0, false) => SINGLES_BEFORE_BATCHES,
            _ => SINGLES_BEFORE_RIVAL,
        };
        let index = self.source.take_if(|it| self.singles >= needed && self.takes_batch[*it])?;
        (self.takes_batch[index], self.has_batched, self.singles) = (false, true, 0);
        self.batches_under_way += 1;
        Some(index)
    }

    /// Takes the consecutive copies with which place `index` answered a batch from `first` on.
    pub(super) fn record_batch(
        &mut self,
        first: EntryId,
        index: usize,
        copies: Result<Vec<Recovered>, Fault>,
    ) {
        self.batches_under_way -= 1;
        self.takes_batch[index] = copies.as_ref().err().is_none_or(Fault::is_absent);
        let news = copies.into_iter().flatten().skip((self.head - first) as usize);
        for (offset, copy) in news.enumerate() {
            if offset == self.asked.len() {
                self.asked.push_back(Answers::default());
                self.window = FIRST_WINDOW;
            }
            self.copy_bytes += copy.body.len();
            let earlier = self.asked[offset].copy.replace(copy);
            self.copy_bytes -= earlier.map_or(0, |earlier| earlier.body.len());
            self.source = Some(index);
        }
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
                Ok(copy) => {
                    self.copy_bytes += copy.body.len();
                    answers.copy = Some(copy);
                    self.window = (self.window + 1).min(self.batch_size);
                    (self.source, self.singles) = (Some(index), self.singles + 1);
                }
                Err(fault) => answers.faults.push((index, fault)),
            }
        }
    }

    /// Whether an answer about `entry` may be kept. Later entries' copies never crowd out the head.
    pub(super) fn has_room(&self, entry: EntryId, free_bytes: usize) -> bool {
        free_bytes > if entry == self.head { 0 } else { self.copy_bytes }
    }

    /// The answer of place `index` found no room.
    pub(super) fn record_dropped(&mut self, entry: EntryId, index: usize) {
        if let Some(offset) = entry.checked_sub(self.head) {
            self.asked[offset as usize].dropped.push(index);
        }
    }

    /// The places to ask again for the head entry.
    pub(super) fn take_dropped(&mut self) -> Vec<usize> {
        self.asked.front_mut().map(|head| std::mem::take(&mut head.dropped)).unwrap_or_default()
    }

    /// The verdict on the head entry, if there is one yet. Only `Found` moves on to the next.
    pub(super) fn next_verdict(&mut self) -> Option<Verdict> {
        let answers = self.asked.front_mut()?;
        if let Some(copy) = answers.copy.take() {
            self.asked.pop_front();
            self.head += 1;
            self.copy_bytes -= copy.body.len();
            self.entry_bytes = copy.body.len() * self.striping.write;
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
