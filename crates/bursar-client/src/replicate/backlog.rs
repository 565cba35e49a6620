//! Encoded entries, kept until no bookie can need them again. `R` is what accounts for their memory.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bursar_metadata::Quorum;
use bursar_protocol::{EntryId, FRAME_PREFIX_BYTES, LedgerId, Op, Request, Wire};
use bytes::Bytes;

use super::{Route, Shipment};
use crate::memory::counted;

/// Consecutive entries as version 2 add frames, still being appended to.
#[derive(Debug)]
pub(crate) struct OpenBatch<R> {
    pub(crate) start: Position,
    pub(crate) frames: Vec<u8>,
    /// Where each frame ends.
    ends: Vec<usize>,
    pub(crate) reservation: R,
}

impl<R> OpenBatch<R> {
    pub(crate) fn new(start: Position, likely_bytes: usize, reservation: R) -> Self {
        Self { start, frames: Vec::with_capacity(likely_bytes), ends: Vec::new(), reservation }
    }

    pub(crate) fn push(&mut self, add: Op<'_>, high_priority: bool) {
        Request { wire: Wire::V2 { version: 2 }, high_priority, op: add }.encode(&mut self.frames);
        self.ends.push(self.frames.len());
    }
}

/// A point between two entries of a ledger.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Position {
    /// The id of the entry that follows.
    pub(crate) entry: EntryId,
    /// The payload bytes that come before.
    pub(crate) ledger_bytes: u64,
}

#[derive(Debug)]
struct Batch<R> {
    start: Position,
    frames: Bytes,
    ends: Vec<usize>,
    reservation: Arc<R>,
}

impl<R: Send + Sync + 'static> Batch<R> {
    fn end(&self) -> EntryId {
        self.start.entry + self.ends.len() as u64
    }

    fn offset(&self, entry: EntryId) -> usize {
        ((entry - self.start.entry) as usize).checked_sub(1).map_or(0, |before| self.ends[before])
    }

    fn frame(&self, entry: EntryId) -> &[u8] {
        &self.frames[self.offset(entry)..self.offset(entry + 1)]
    }

    /// The add of `entry`, as one that need not be synced before it is acknowledged.
    fn deferred_add(&self, entry: EntryId) -> Op<'_> {
        let request = Request::decode(&self.frame(entry)[FRAME_PREFIX_BYTES..]);
        let mut op = request.expect("it was encoded here").op;
        if let Op::Add { deferred_sync, .. } = &mut op {
            *deferred_sync = true;
        }
        op
    }

    /// Every bookie shares one buffer, unless striping makes each one's frames scattered.
    fn frames_for(&self, striping: Quorum, index: usize, entries: Range<EntryId>) -> Bytes {
        if !striping.is_striped() {
            return self.frames.slice(self.offset(entries.start)..self.offset(entries.end));
        }
        let share = striping.share(index, entries);
        let frames = share.map(|entry| self.frame(entry));
        let mut gathered = Vec::with_capacity(frames.clone().map(<[u8]>::len).sum());
        frames.for_each(|frame| gathered.extend_from_slice(frame));
        counted(gathered, self.reservation.clone())
    }
}

#[derive(Debug)]
pub(crate) struct Backlog<R> {
    batches: VecDeque<Batch<R>>,
    end: Position,
}

impl<R: Send + Sync + 'static> Backlog<R> {
    pub(crate) fn new() -> Self {
        Self { batches: VecDeque::new(), end: Position::default() }
    }

    pub(crate) fn bytes(&self) -> usize {
        self.batches.iter().map(|batch| batch.frames.len()).sum()
    }

    /// Appends batches, the last of which ends at `end`.
    pub(crate) fn extend(&mut self, batches: Vec<OpenBatch<R>>, end: Position) {
        for OpenBatch { start, mut frames, ends, reservation } in batches {
            // Only the length was reserved.
            if frames.capacity() > frames.len() + frames.len() / 8 {
                frames.shrink_to_fit();
            }
            let reservation = Arc::new(reservation);
            let frames = counted(frames, reservation.clone());
            self.batches.push_back(Batch { start, frames, ends, reservation });
        }
        self.end = end;
    }

    pub(crate) fn drop_below(&mut self, entry: EntryId) {
        while self.batches.pop_front_if(|batch| batch.end() <= entry).is_some() {}
    }

    /// The start of the batch that holds `entry`, or else the end.
    pub(crate) fn batch_start(&self, entry: EntryId) -> Position {
        self.batches_from(entry).next().map_or(self.end, |batch| batch.start)
    }

    pub(crate) fn ship(&self, ledger: LedgerId, striping: Quorum, shipment: Shipment<'_>) {
        let Shipment { route, index, entries, connection, mailbox, tag } = shipment;
        let batches = self.batches_from(entries.start);
        for batch in batches.take_while(|batch| batch.start.entry < entries.end) {
            let part = entries.start.max(batch.start.entry)..entries.end.min(batch.end());
            let share = striping.share(index, part.clone());
            if route == Route::DeferredSync {
                share.for_each(|it| connection.send(batch.deferred_add(it), false, mailbox, tag));
            } else {
                let frames = batch.frames_for(striping, index, part);
                connection.send_adds(ledger, share, frames, mailbox, tag);
            }
        }
    }

    fn batches_from(&self, entry: EntryId) -> impl Iterator<Item = &Batch<R>> {
        self.batches.range(self.batches.partition_point(|batch| batch.end() <= entry)..)
    }
}
