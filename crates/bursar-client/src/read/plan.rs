//! Decides which entries to ask of which bookie, and puts the answers in order, without I/O.
//!
//! The range is cut into spans. Where every bookie has every entry a span is a batch; on a striped
//! ledger, or for a bookie without batch reads, it is one entry. A span has one request out, besides
//! those that are overdue. It tries each bookie of its write set once, so reading always ends.

use std::collections::{BTreeSet, VecDeque};
use std::iter::{Chain, Once};
use std::ops::Range;
use std::sync::Arc;

use bursar_metadata::{BookieId, LedgerMetadata, LedgerState, Quorum};
use bursar_protocol::EntryId;

use super::Entry;
use crate::fault::{self, Fault};
use crate::{Error, Result};

/// What a batch aims for. Its reply may be twice that, so that it is seldom cut short.
pub(super) const BATCH_BYTES: usize = 512 * 1024;
const FIRST_DEPTH: usize = 2;
const MAX_SPANS: usize = 1024;
/// What an entry takes beyond its payload, on the wire and in a [`Run`].
const ENTRY_OVERHEAD_BYTES: usize = 80;
const FIRST_GUESS_BYTES: usize = 1024;

/// One or more consecutive entries. A lone one needs no allocation.
pub(super) type Run = Chain<Once<Entry>, std::vec::IntoIter<Entry>>;

/// Names a request: its first entry, and the place in the ensemble that it went to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Attempt {
    pub(super) first: EntryId,
    pub(super) index: usize,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Ask {
    pub(super) attempt: Attempt,
    pub(super) count: u32,
    pub(super) expected_bytes: usize,
}

#[derive(Debug, Default)]
struct Span {
    entries: Range<EntryId>,
    /// Its part of `ReadPlan::held_bytes`.
    bytes: usize,
    /// The place whose answer it waits for.
    asked: Option<usize>,
    /// Places that were asked earlier, and may still answer.
    overdue: Vec<usize>,
    faults: Vec<(usize, Fault)>,
    run: Option<Run>,
}

impl Span {
    fn new(entries: Range<EntryId>) -> Self {
        Self { entries, ..Self::default() }
    }

    fn tries(&self) -> usize {
        self.faults.len() + self.overdue.len() + usize::from(self.asked.is_some())
    }

    /// Stops waiting for place `index`. False if that leaves a newer request out.
    fn withdraw(&mut self, index: usize) -> bool {
        self.overdue.retain(|&overdue| overdue != index);
        self.asked.take_if(|asked| *asked == index);
        self.asked.is_none()
    }
}

#[derive(Debug)]
pub(super) struct ReadPlan {
    metadata: Arc<LedgerMetadata>,
    striping: Quorum,
    /// Entries from here on need not exist.
    confirmed: EntryId,
    spans: VecDeque<Span>,
    /// The first entries of spans that need a request.
    unasked: BTreeSet<EntryId>,
    /// What follows the last span.
    rest: Range<EntryId>,
    /// How many spans may be asked for. It starts low, in case entries are larger than guessed.
    depth: usize,
    entry_bytes: usize,
    /// Expected of requests in flight, and waiting in runs.
    held_bytes: usize,
    /// Bookies to ask last, each with whether it failed to answer at all; the latest is last.
    doubted: Vec<(BookieId, bool)>,
}

impl ReadPlan {
    pub(super) fn new(
        metadata: Arc<LedgerMetadata>,
        entries: Range<EntryId>,
        confirmed: EntryId,
        suspects: Vec<BookieId>,
    ) -> Self {
        let payload_bytes = match metadata.state {
            LedgerState::Closed { last_entry: Some(last), length } => length / (last + 1),
            _ => FIRST_GUESS_BYTES as u64,
        };
        Self {
            striping: metadata.quorum,
            metadata,
            confirmed,
            spans: VecDeque::new(),
            unasked: BTreeSet::new(),
            rest: entries,
            depth: FIRST_DEPTH,
            entry_bytes: payload_bytes.min(u32::MAX.into()) as usize + ENTRY_OVERHEAD_BYTES,
            held_bytes: 0,
            doubted: suspects.into_iter().map(|bookie| (bookie, true)).collect(),
        }
    }

    pub(super) fn metadata(&self) -> &Arc<LedgerMetadata> {
        &self.metadata
    }

    pub(super) fn bookie(&self, Attempt { first, index }: Attempt) -> &BookieId {
        &self.metadata.fragment_of(first).ensemble[index]
    }

    /// The entries that have not been handed out.
    pub(super) fn remaining(&self) -> Range<EntryId> {
        self.spans.front().map_or(self.rest.start, |span| span.entries.start)..self.rest.end
    }

    /// The next request, if it fits in `window_bytes`. The entries that are due next always do.
    pub(super) fn next_ask(&mut self, window_bytes: usize, unbatched: &[BookieId]) -> Option<Ask> {
        let position = match self.unasked.first() {
            Some(&first) => self.position(first).expect("an unasked span is not handed out"),
            None if self.rest.is_empty() => return None,
            None => self.spans.len(),
        };
        if position > 0 && (self.held_bytes >= window_bytes || position >= self.depth) {
            return None;
        }
        if self.unasked.pop_first().is_none() {
            let first = self.rest.start;
            let fragments = &self.metadata.fragments;
            let next = fragments.get(fragments.partition_point(|each| each.first_entry <= first));
            let fragment_end = next.map_or(EntryId::MAX, |next| next.first_entry);
            self.rest.start = (first + self.batch_len()).min(fragment_end).min(self.rest.end);
            self.spans.push_back(Span::new(first..self.rest.start));
        }
        let first = self.spans[position].entries.start;
        let attempt = Attempt { first, index: self.choose(&self.spans[position], unbatched) };
        let len = if unbatched.contains(self.bookie(attempt)) { 1 } else { self.batch_len() };
        self.split(position, first + len);

        let span = &mut self.spans[position];
        let count = (span.entries.end - first) as u32;
        span.asked = Some(attempt.index);
        span.bytes = count as usize * self.entry_bytes;
        self.held_bytes += span.bytes;
        Some(Ask { attempt, count, expected_bytes: span.bytes })
    }

    /// Takes the sound entries at the start of a reply from place `index`: `head`, which was asked
    /// first, and `tail`. Returns the places that it has overtaken.
    pub(super) fn received(
        &mut self,
        index: usize,
        head: Entry,
        mut tail: Vec<Entry>,
    ) -> Vec<usize> {
        let Some(position) = self.waiting(head.id) else { return Vec::new() };
        self.unasked.remove(&head.id);
        tail.truncate((self.spans[position].entries.end - head.id - 1) as usize);
        let count = 1 + tail.len();
        self.split(position, head.id + count as u64);

        let payloads = tail.iter().chain([&head]).map(|entry| entry.payload.len());
        let bytes = payloads.sum::<usize>() + count * ENTRY_OVERHEAD_BYTES;
        // Quick to rise and slow to fall, since guessing low is what overruns the window.
        self.entry_bytes = (bytes / count).max(self.entry_bytes - self.entry_bytes / 4);
        self.depth = (self.depth + 1).min(MAX_SPANS);
        let span = &mut self.spans[position];
        self.held_bytes = self.held_bytes - span.bytes + bytes;
        span.bytes = bytes;
        span.run = Some(std::iter::once(head).chain(tail));
        span.asked = None;
        span.overdue.drain(..).take_while(|&earlier| earlier != index).collect()
    }

    /// Whether a reply that starts at `first` may be kept. The entries that are due next always may.
    pub(super) fn has_room(&self, first: EntryId, limit_bytes: usize) -> bool {
        self.held_bytes < limit_bytes || first == self.remaining().start
    }

    /// A reply of `bytes` found no room. That is not its bookie's fault, so it may be asked again.
    pub(super) fn dropped(&mut self, attempt: Attempt, bytes: usize) {
        let Some(position) = self.waiting(attempt.first) else { return };
        let count = self.spans[position].entries.end - attempt.first;
        self.entry_bytes = self.entry_bytes.max(bytes / count as usize);
        self.depth = FIRST_DEPTH;
        self.withdraw(position, attempt.index);
    }

    /// A request brought nothing.
    pub(super) fn failed(&mut self, attempt: Attempt, fault: Fault) {
        self.doubt(self.bookie(attempt).clone(), fault.is_passing());
        let Some(position) = self.waiting(attempt.first) else { return };
        self.spans[position].faults.push((attempt.index, fault));
        self.withdraw(position, attempt.index);
    }

    /// The connection broke under a batch read, so the same bookie may be asked for one entry.
    pub(super) fn lost_batch(&mut self, attempt: Attempt) {
        let Some(position) = self.waiting(attempt.first) else { return };
        self.split(position, attempt.first + 1);
        self.withdraw(position, attempt.index);
    }

    /// The entries that are due next have taken too long. What their bookie owes is asked of others
    /// too, and the first good answer counts.
    pub(super) fn speculate(&mut self) {
        let attempt = |span: &Span| Some(Attempt { first: span.entries.start, index: span.asked? });
        let Some(head) = self.spans.front().and_then(attempt) else { return };
        let slow = self.bookie(head).clone();
        for position in 0..self.spans.len() {
            if let Some(attempt) = attempt(&self.spans[position])
                && *self.bookie(attempt) == slow
                && self.spans[position].tries() < self.striping.write
            {
                self.withdraw(position, attempt.index);
                self.spans[position].overdue.push(attempt.index);
            }
        }
        self.doubt(slow, true);
    }

    /// The entries that are due next, or why they cannot be had, once either is known.
    pub(super) fn next_run(&mut self) -> Option<Result<Run>> {
        let span = self.spans.front_mut()?;
        if span.faults.len() == self.striping.write {
            let (ledger, entry) = (self.metadata.id, span.entries.start);
            let absent = span.faults.iter().filter(|(_, fault)| fault.is_absent()).count();
            return Some(Err(if entry >= self.confirmed && absent >= self.striping.blocking() {
                Error::PastEnd { ledger, entry }
            } else {
                fault::unreadable(&self.metadata, entry, &span.faults)
            }));
        }
        let run = span.run.take()?;
        self.held_bytes -= span.bytes;
        self.spans.pop_front();
        Some(Ok(run))
    }

    fn withdraw(&mut self, position: usize, index: usize) {
        let span = &mut self.spans[position];
        if span.withdraw(index) {
            self.held_bytes -= std::mem::take(&mut span.bytes);
            if span.tries() < self.striping.write {
                self.unasked.insert(span.entries.start);
            }
        }
    }

    fn doubt(&mut self, bookie: BookieId, is_silent: bool) {
        self.doubted.retain(|(doubted, _)| *doubted != bookie);
        self.doubted.push((bookie, is_silent));
    }

    fn batch_len(&self) -> u64 {
        if self.striping.is_striped() { 1 } else { (BATCH_BYTES / self.entry_bytes).max(1) as u64 }
    }

    fn position(&self, first: EntryId) -> Option<usize> {
        self.spans.binary_search_by_key(&first, |span| span.entries.start).ok()
    }

    /// The position of the span that starts at `first`, unless another answer has served it.
    fn waiting(&self, first: EntryId) -> Option<usize> {
        self.position(first).filter(|&position| self.spans[position].run.is_none())
    }

    /// Ends a span at `end`, if it is longer. The rest becomes a span that every bookie may try.
    fn split(&mut self, position: usize, end: EntryId) {
        let entries = &mut self.spans[position].entries;
        if end < entries.end {
            let rest = Span::new(end..std::mem::replace(&mut entries.end, end));
            self.spans.insert(position + 1, rest);
            self.unasked.insert(end);
        }
    }

    /// Batches stay with one bookie, whose read-ahead then pays; ledgers spread over all of them.
    fn choose(&self, span: &Span, unbatched: &[BookieId]) -> usize {
        let first = span.entries.start;
        let ensemble = &self.metadata.fragment_of(first).ensemble;
        let cost = |&index: &usize| {
            let rank = self.doubted.iter().position(|(bookie, _)| *bookie == ensemble[index]);
            let doubt = rank.map(|rank| (self.doubted[rank].1, rank));
            (doubt, span.entries.end - first > 1 && unbatched.contains(&ensemble[index]))
        };
        let is_untried = |index: &usize| {
            !span.overdue.contains(index) && span.faults.iter().all(|fault| fault.0 != *index)
        };
        let rotation = if self.striping.is_striped() { first } else { self.metadata.id };
        let untried = self.striping.write_set(rotation).filter(is_untried);
        untried.min_by_key(cost).expect("a span that has tried every bookie is not asked again")
    }
}
