//! Decides which entries to ask of which bookie, and puts the answers in order, without I/O.
//!
//! The range is cut into spans, each with at most one request out. Where every bookie has every
//! entry a span is a batch; on a striped ledger it is one entry. A span tries each bookie of its
//! write set once, so reading always ends.

use std::collections::{BTreeSet, VecDeque};
use std::iter::{Chain, Once};
use std::ops::Range;
use std::sync::Arc;

use bursar_metadata::{BookieId, LedgerMetadata, LedgerState, Quorum};
use bursar_protocol::EntryId;

use super::Entry;
use crate::Result;
use crate::fault::{self, Fault};

/// What a batch aims for. Its reply may be twice that, so that it is seldom cut short.
pub(super) const BATCH_BYTES: usize = 512 * 1024;
const MAX_SPANS: usize = 1024;
/// What an entry takes beyond its payload, on the wire and in a [`Run`].
const ENTRY_OVERHEAD_BYTES: usize = 80;
const FIRST_GUESS_BYTES: usize = 1024;

/// One or more consecutive entries. A lone one needs no allocation.
pub(super) type Run = Chain<Once<Entry>, std::vec::IntoIter<Entry>>;

#[derive(Debug, PartialEq, Eq)]
pub(super) struct Ask<'a> {
    pub(super) bookie: &'a BookieId,
    pub(super) entries: Range<EntryId>,
    pub(super) expected_bytes: usize,
}

#[derive(Debug)]
struct Span {
    entries: Range<EntryId>,
    /// Its part of `ReadPlan::held_bytes`.
    bytes: usize,
    /// The place last asked.
    index: usize,
    faults: Vec<(usize, Fault)>,
    run: Option<Run>,
}

impl Span {
    fn new(entries: Range<EntryId>) -> Self {
        Self { entries, bytes: 0, index: 0, faults: Vec::new(), run: None }
    }
}

#[derive(Debug)]
pub(super) struct ReadPlan {
    metadata: Arc<LedgerMetadata>,
    striping: Quorum,
    spans: VecDeque<Span>,
    /// The first entries of spans that need a request.
    unasked: BTreeSet<EntryId>,
    /// What follows the last span.
    rest: Range<EntryId>,
    /// How many spans there may be. It starts low, in case entries are larger than guessed.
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
        suspects: Vec<BookieId>,
    ) -> Self {
        let payload_bytes = match metadata.state {
            LedgerState::Closed { last_entry: Some(last), length } => length / (last + 1),
            _ => FIRST_GUESS_BYTES as u64,
        };
        Self {
            striping: metadata.quorum,
            metadata,
            spans: VecDeque::new(),
            unasked: BTreeSet::new(),
            rest: entries,
            depth: 2,
            entry_bytes: payload_bytes.min(u32::MAX.into()) as usize + ENTRY_OVERHEAD_BYTES,
            held_bytes: 0,
            doubted: suspects.into_iter().map(|bookie| (bookie, true)).collect(),
        }
    }

    pub(super) fn metadata(&self) -> &Arc<LedgerMetadata> {
        &self.metadata
    }

    /// The entries that have not been handed out.
    pub(super) fn remaining(&self) -> Range<EntryId> {
        self.spans.front().map_or(self.rest.start, |span| span.entries.start)..self.rest.end
    }

    /// The next request, if it fits in `window_bytes`. The entries that are due next always do.
    pub(super) fn next_ask(&mut self, window_bytes: usize) -> Option<Ask<'_>> {
        let has_room = self.held_bytes < window_bytes;
        let position = if let Some(&first) = self.unasked.first() {
            let position = self.position(first);
            (has_room || position == 0).then(|| self.unasked.pop_first())?;
            self.split(position, first + self.batch_len());
            position
        } else if !self.rest.is_empty()
            && (self.spans.is_empty() || has_room && self.spans.len() < self.depth)
        {
            let first = self.rest.start;
            let fragments = &self.metadata.fragments;
            let next = fragments.get(fragments.partition_point(|each| each.first_entry <= first));
            let fragment_end = next.map_or(EntryId::MAX, |next| next.first_entry);
            self.rest.start = (first + self.batch_len()).min(fragment_end).min(self.rest.end);
            self.spans.push_back(Span::new(first..self.rest.start));
            self.spans.len() - 1
        } else {
            return None;
        };
        let index = self.choose(&self.spans[position]);
        let span = &mut self.spans[position];
        span.index = index;
        span.bytes = (span.entries.end - span.entries.start) as usize * self.entry_bytes;
        self.held_bytes += span.bytes;
        let bookie = &self.metadata.fragment_of(span.entries.start).ensemble[index];
        Some(Ask { bookie, entries: span.entries.clone(), expected_bytes: span.bytes })
    }

    /// Takes the sound entries at the start of a reply: `head`, which was asked first, and `tail`.
    pub(super) fn received(&mut self, head: Entry, mut tail: Vec<Entry>) {
        let position = self.position(head.id);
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
    }

    /// The request that started at `first` brought nothing. Returns who was asked.
    pub(super) fn failed(&mut self, first: EntryId, fault: Fault) -> &BookieId {
        let position = self.position(first);
        let span = &mut self.spans[position];
        self.held_bytes -= std::mem::take(&mut span.bytes);
        let bookie = &self.metadata.fragment_of(first).ensemble[span.index];
        self.doubted.retain(|(doubted, _)| doubted != bookie);
        self.doubted.push((bookie.clone(), fault.is_passing()));
        span.faults.push((span.index, fault));
        if span.faults.len() < self.striping.write {
            self.unasked.insert(first);
        }
        bookie
    }

    /// The entries that are due next, or why they cannot be had, once either is known.
    pub(super) fn next_run(&mut self) -> Option<Result<Run>> {
        let span = self.spans.front_mut()?;
        if span.faults.len() == self.striping.write {
            return Some(Err(fault::unreadable(&self.metadata, span.entries.start, &span.faults)));
        }
        let run = span.run.take()?;
        self.held_bytes -= span.bytes;
        self.spans.pop_front();
        Some(Ok(run))
    }

    fn batch_len(&self) -> u64 {
        if self.striping.is_striped() { 1 } else { (BATCH_BYTES / self.entry_bytes).max(1) as u64 }
    }

    fn position(&self, first: EntryId) -> usize {
        let found = self.spans.binary_search_by_key(&first, |span| span.entries.start);
        found.expect("a span stays until its request is answered")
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
    fn choose(&self, span: &Span) -> usize {
        let first = span.entries.start;
        let ensemble = &self.metadata.fragment_of(first).ensemble;
        let doubt = |&index: &usize| {
            let rank = self.doubted.iter().position(|(bookie, _)| *bookie == ensemble[index]);
            rank.map(|rank| (self.doubted[rank].1, rank))
        };
        let rotation = if self.striping.is_striped() { first } else { self.metadata.id };
        let places = self.striping.write_set(rotation);
        let untried = places.filter(|&index| span.faults.iter().all(|fault| fault.0 != index));
        untried.min_by_key(doubt).expect("a span that every bookie has failed is not asked again")
    }
}
