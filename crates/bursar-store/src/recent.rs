//! The readers' view of segments that are still in a journal, and the tail cache.
//!
//! Only synced batches appear here. A segment enters the catalog before it leaves this view, so a
//! reader that looks here first and there second misses nothing.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use bursar_protocol::{EntryId, LedgerId};
use bytes::Bytes;

use crate::disk::File;
use crate::facts::Facts;
use crate::format::{SegmentId, record};
use crate::index::{Part, SegmentIndex, Slot};
use crate::read::Gather;

/// Sealed segments stay a while, so that a reader just behind a roll is still served from memory.
const SEALED_KEPT: usize = 2;

/// Bytes of a segment that are in memory.
#[derive(Clone)]
pub(crate) struct Chunk {
    pub offset: u32,
    pub bytes: Bytes,
    pub weight: usize,
}

struct Segment {
    /// Shared only once the segment is closed.
    index: Arc<SegmentIndex>,
    /// `None` once sealed.
    file: Option<Arc<dyn File>>,
    /// The segment's last batches, oldest first.
    chunks: VecDeque<Chunk>,
    len: u32,
}

impl Segment {
    fn body(&self, slot: &Slot) -> Option<Bytes> {
        let after = self.chunks.partition_point(|chunk| chunk.offset <= slot.offset);
        let chunk = &self.chunks[after.checked_sub(1)?];
        let start = (slot.offset - chunk.offset) as usize;
        Some(chunk.bytes.slice(start + record::HEADER_BYTES..start + slot.len as usize))
    }
}

pub(crate) struct Recent {
    segments: BTreeMap<SegmentId, Segment>,
    limit_bytes: usize,
    pub cached_bytes: usize,
    lent_bytes: usize,
}

impl Recent {
    pub fn new(limit_bytes: usize) -> Self {
        Self { segments: BTreeMap::new(), limit_bytes, cached_bytes: 0, lent_bytes: 0 }
    }

    pub fn insert(&mut self, id: SegmentId, file: Arc<dyn File>, index: SegmentIndex, len: u32) {
        let (index, chunks) = (Arc::new(index), VecDeque::new());
        let segment = Segment { index, file: Some(file), chunks, len };
        self.segments.insert(id, segment);
    }

    /// Caches a synced batch, and returns the index that must learn of its records.
    pub fn extend(&mut self, id: SegmentId, chunk: Chunk) -> &mut SegmentIndex {
        self.cached_bytes += chunk.weight;
        self.segment(id).len = chunk.offset + chunk.bytes.len() as u32;
        self.segment(id).chunks.push_back(chunk);
        self.evict();
        Arc::get_mut(&mut self.segment(id).index).expect("an open segment's index is not shared")
    }

    pub fn unsealed_bytes(&self) -> u64 {
        self.unsealed_lengths().map(|(_, len)| u64::from(len)).sum()
    }

    pub fn unsealed_lengths(&self) -> impl Iterator<Item = (SegmentId, u32)> {
        let unsealed = self.segments.iter().filter(|(_, segment)| segment.file.is_some());
        unsealed.map(|(id, segment)| (*id, segment.len))
    }

    pub fn index(&self, id: SegmentId) -> Arc<SegmentIndex> {
        self.segments[&id].index.clone()
    }

    /// Gives the sorter a segment's cached batches, and room for all `len` bytes of it until
    /// `seal`.
    pub fn lend(&mut self, id: SegmentId, len: usize) -> Vec<Chunk> {
        let chunks = self.segment(id).chunks.iter().cloned().collect();
        self.lent_bytes = len;
        self.evict();
        chunks
    }

    /// The catalog now answers for this segment.
    pub fn seal(&mut self, id: SegmentId) {
        self.lent_bytes = 0;
        self.segment(id).file = None;
        let mut sealed = self.segments.values().filter(|segment| segment.file.is_none()).count();
        // Oldest first, so that a newer fact is never forgotten before an older one.
        self.segments.retain(|_, segment| {
            let stays =
                segment.file.is_some() || sealed <= SEALED_KEPT && !segment.chunks.is_empty();
            if !stays {
                sealed -= 1;
                self.cached_bytes -= segment.chunks.iter().map(|chunk| chunk.weight).sum::<usize>();
            }
            stays
        });
    }

    pub fn facts(&self, ledger: LedgerId) -> Facts {
        let mut facts = Facts::default();
        for (_, part) in self.parts(ledger) {
            facts.merge(&part.facts);
        }
        facts
    }

    pub fn all_facts(&self) -> impl Iterator<Item = (LedgerId, &Facts)> {
        let parts = self.segments.values().flat_map(|segment| &segment.index.parts);
        parts.map(|(ledger, part)| (*ledger, &part.facts))
    }

    /// The ledger's parts in unsealed segments.
    pub fn unsealed(&self, ledger: LedgerId) -> impl Iterator<Item = (&Arc<dyn File>, &Part)> {
        self.parts(ledger).filter_map(|(segment, part)| Some((segment.file.as_ref()?, part)))
    }

    /// Adds the entries that `gather` wants next, for as long as the tail cache has them. Returns
    /// the ledger's LAC as far as it is known here.
    pub fn gather(&self, ledger: LedgerId, gather: &mut Gather<'_>) -> Option<EntryId> {
        let newest = &self.parts(ledger).next_back()?.1.facts;
        for (segment, part) in self.parts(ledger) {
            if newest.covers(&part.facts) {
                let slots = part.slots_from(gather.next).iter();
                gather.take(slots.map_while(|slot| Some((slot.entry, segment.body(slot)?))));
            }
        }
        newest.lac.filter(|_| newest.is_live())
    }

    fn parts(&self, ledger: LedgerId) -> impl DoubleEndedIterator<Item = (&Segment, &Part)> {
        let segments = self.segments.values();
        segments.filter_map(move |segment| Some((segment, segment.index.parts.get(&ledger)?)))
    }

    fn segment(&mut self, id: SegmentId) -> &mut Segment {
        self.segments.get_mut(&id).expect("a segment stays until it is sealed")
    }

    fn evict(&mut self) {
        for segment in self.segments.values_mut() {
            while self.cached_bytes + self.lent_bytes > self.limit_bytes
                && let Some(chunk) = segment.chunks.pop_front()
            {
                self.cached_bytes -= chunk.weight;
            }
        }
    }
}
