//! Encoded entries, kept until no bookie can need them again.

use std::collections::VecDeque;
use std::ops::Range;
use std::sync::Arc;

use bursar_metadata::Quorum;
use bursar_protocol::{EntryId, LedgerId};
use bytes::Bytes;

use crate::memory::{Reservation, counted};
use crate::replicate::Shipment;

/// Consecutive entries as version 2 add frames, still being appended to.
#[derive(Debug)]
pub(super) struct OpenBatch {
    pub(super) start: Position,
    pub(super) frames: Vec<u8>,
    /// Where each frame ends.
    pub(super) ends: Vec<usize>,
    pub(super) reservation: Reservation,
}

/// A point between two entries of a ledger.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Position {
    /// The id of the entry that follows.
    pub(super) entry: EntryId,
    /// The payload bytes that come before.
    pub(super) ledger_bytes: u64,
}

#[derive(Debug)]
struct Batch {
    start: Position,
    frames: Bytes,
    ends: Vec<usize>,
    reservation: Arc<Reservation>,
}

impl Batch {
    fn end(&self) -> EntryId {
        self.start.entry + self.ends.len() as u64
    }

    fn offset(&self, entry: EntryId) -> usize {
        ((entry - self.start.entry) as usize).checked_sub(1).map_or(0, |before| self.ends[before])
    }

    /// Every bookie shares one buffer, unless striping makes each one's frames scattered.
    fn frames_for(&self, striping: Quorum, index: usize, entries: Range<EntryId>) -> Bytes {
        if !striping.is_striped() {
            return self.frames.slice(self.offset(entries.start)..self.offset(entries.end));
        }
        let share = striping.share(index, entries);
        let frames = share.map(|entry| &self.frames[self.offset(entry)..self.offset(entry + 1)]);
        let mut gathered = Vec::with_capacity(frames.clone().map(<[u8]>::len).sum());
        frames.for_each(|frame| gathered.extend_from_slice(frame));
        counted(gathered, self.reservation.clone())
    }
}

#[derive(Debug, Default)]
pub(super) struct Backlog {
    batches: VecDeque<Batch>,
    end: Position,
}

impl Backlog {
    /// Appends batches, the last of which ends at `end`.
    pub(super) fn extend(&mut self, batches: Vec<OpenBatch>, end: Position) {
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

    pub(super) fn drop_below(&mut self, entry: EntryId) {
        while self.batches.pop_front_if(|batch| batch.end() <= entry).is_some() {}
    }

    /// The start of the batch that holds `entry`, or else the end.
    pub(super) fn batch_start(&self, entry: EntryId) -> Position {
        self.batches_from(entry).next().map_or(self.end, |batch| batch.start)
    }

    pub(super) fn ship(&self, ledger: LedgerId, striping: Quorum, shipment: Shipment<'_>) {
        let Shipment { index, entries, connection, mailbox, tag } = shipment;
        let batches = self.batches_from(entries.start);
        for batch in batches.take_while(|batch| batch.start.entry < entries.end) {
            let part = entries.start.max(batch.start.entry)..entries.end.min(batch.end());
            let frames = batch.frames_for(striping, index, part.clone());
            connection.send_adds(ledger, striping.share(index, part), frames, mailbox, tag);
        }
    }

    fn batches_from(&self, entry: EntryId) -> impl Iterator<Item = &Batch> {
        self.batches.range(self.batches.partition_point(|batch| batch.end() <= entry)..)
    }
}
