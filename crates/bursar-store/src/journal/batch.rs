//! The batch that connections fill while the one before is being synced.

use bursar_protocol::{EntryId, LedgerId};

use super::spares::Spares;
use crate::blocks::Blocks;
use crate::disk::BLOCK_BYTES;
use crate::facts::Facts;
use crate::format::record::{self, Kind};
use crate::format::{SegmentName, batch};
use crate::index::{SegmentIndex, Slot};
use crate::upkeep::sealer::LONG_RUN_BYTES;

/// The records of one incarnation of one ledger.
pub(super) struct Group {
    pub ledger: LedgerId,
    pub lac: Option<EntryId>,
    /// The last facts staged, which cover any before.
    pub facts: Option<Box<Facts>>,
    records: u32,
}

/// Stands in for the entry id of a facts record.
const NO_ENTRY: EntryId = EntryId::MAX;

pub(super) struct Batch {
    /// Rises by one with each batch of a journal, from 1.
    pub number: u64,
    pub segment: SegmentName,
    pub groups: Vec<Group>,
    /// Somebody is waiting for it. Explicit LACs alone wait a moment for an entry to share a sync
    /// with, which would otherwise wait for two.
    pub urgent: bool,
    buffer: Blocks,
    /// Each record's group and its place in `buffer`, in arrival order.
    records: Vec<(u32, Slot)>,
    /// After `lay_out`, each record's place in the segment, in group order.
    slots: Vec<Slot>,
}

impl Batch {
    pub fn new(number: u64, segment: SegmentName) -> Self {
        let buffer = batch::begin(0);
        Self {
            number,
            segment,
            groups: Vec::new(),
            urgent: false,
            buffer,
            records: Vec::new(),
            slots: Vec::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.records.is_empty()
    }

    /// Rises as the writer is needed more.
    pub fn urgency(&self) -> (bool, bool) {
        (self.urgent, !self.is_empty())
    }

    pub fn bytes(&self) -> usize {
        self.buffer.len()
    }

    /// What the batch adds to its segment's index, at most.
    pub fn index_bytes(&self) -> usize {
        let new_parts = self.groups.iter().filter(|group| group.facts.is_some()).count();
        self.records.len() * size_of::<Slot>() + new_parts * 192
    }

    pub fn add_group(&mut self, ledger: LedgerId) -> u32 {
        self.groups.push(Group { ledger, lac: None, facts: None, records: 0 });
        self.groups.len() as u32 - 1
    }

    #[inline]
    pub fn add_entry(&mut self, group: u32, entry: EntryId, crc: u32, body: &[u8]) {
        let start = self.buffer.len();
        record::write(&mut self.buffer, self.segment.salt, Kind::Entry, crc, body);
        self.note_record(group, entry, start);
        self.urgent = true;
    }

    pub fn add_facts(&mut self, group: u32, facts: &Facts) {
        let start = self.buffer.len();
        let owner = &mut self.groups[group as usize];
        record::write_facts(&mut self.buffer, self.segment.salt, owner.ledger, facts);
        owner.facts = Some(Box::new(facts.clone()));
        self.note_record(group, NO_ENTRY, start);
    }

    #[inline]
    fn note_record(&mut self, group: u32, entry: EntryId, start: usize) {
        let len = (self.buffer.len() - start) as u32;
        self.records.push((group, Slot { entry, offset: start as u32, len }));
        self.groups[group as usize].records += 1;
    }

    /// The bytes to write at `offset`. Short interleaved runs are brought together by ledger,
    /// which can spare the whole segment a rewrite.
    pub fn lay_out(&mut self, offset: u32, spares: &Spares) -> Blocks {
        self.sort_slots_by_group();
        let len = self.buffer.len();
        let runs = self.records.chunk_by(|a, b| a.0 == b.0).count();
        let mut blocks = if runs >= 2 * self.groups.len() && len < runs * LONG_RUN_BYTES {
            let mut grouped = batch::begin_in(spares.take(len.next_multiple_of(BLOCK_BYTES)));
            for slot in &mut self.slots {
                let record = &self.buffer[slot.offset as usize..slot.end() as usize];
                slot.offset = grouped.len() as u32;
                grouped.extend(record);
            }
            grouped
        } else {
            std::mem::replace(&mut self.buffer, batch::begin_in(spares.take(len + len / 2)))
        };
        self.slots.iter_mut().for_each(|slot| slot.offset += offset);
        // Each batch is synced before the next is written.
        batch::finish(&mut blocks, self.segment, offset, offset);
        blocks
    }

    fn sort_slots_by_group(&mut self) {
        let mut total = 0;
        let starts = self.groups.iter().map(|group| {
            total += group.records as usize;
            total - group.records as usize
        });
        let mut next: Vec<usize> = starts.collect();
        self.slots.resize(total, Slot::default());
        for &(group, slot) in &self.records {
            self.slots[next[group as usize]] = slot;
            next[group as usize] += 1;
        }
    }

    /// Adds a batch that was laid out to its segment's index.
    pub fn index_into(&self, index: &mut SegmentIndex) {
        let mut rest = &self.slots[..];
        for group in &self.groups {
            let slots = rest.split_off(..group.records as usize).expect("a slot for each record");
            if let Some(facts) = &group.facts {
                index.learn(group.ledger, facts);
            }
            let part = index.parts.entry(group.ledger).or_default();
            if part.facts.is_live() {
                part.facts.lac = part.facts.lac.max(group.lac);
                slots.split(|slot| slot.entry == NO_ENTRY).for_each(|entries| part.append(entries));
            }
        }
    }

    /// The LAC that each ledger has reached.
    pub fn lacs(&self) -> impl Iterator<Item = (LedgerId, Option<EntryId>)> {
        let explicit = |group: &Group| group.facts.as_ref().and_then(|facts| facts.lac);
        self.groups.iter().map(move |group| (group.ledger, group.lac.max(explicit(group))))
    }

    /// The ledgers that are fenced or dropped.
    pub fn ended(&self) -> impl Iterator<Item = LedgerId> {
        let has_ended = |facts: &Facts| facts.fenced || facts.dropped;
        let ended = self.groups.iter().filter(move |it| it.facts.as_deref().is_some_and(has_ended));
        ended.map(|group| group.ledger)
    }

    pub fn drops(&self) -> impl Iterator<Item = (LedgerId, &Facts)> {
        let facts =
            self.groups.iter().filter_map(|group| Some((group.ledger, group.facts.as_deref()?)));
        facts.filter(|(_, facts)| facts.dropped)
    }

    /// Keeps the allocations for a later batch.
    pub fn clear(&mut self) {
        self.buffer.resize(batch::HEADER_BYTES);
        self.urgent = false;
        self.groups.clear();
        self.records.clear();
    }
}
