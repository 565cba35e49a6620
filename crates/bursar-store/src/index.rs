//! The in-memory index of a segment.

use bursar_protocol::{EntryId, LedgerId};
use bursar_runtime::HashMap;

use crate::disk::BLOCK_BYTES;
use crate::facts::Facts;
use crate::manifest::Marks;

/// Where an entry's record lies in its segment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Slot {
    pub entry: EntryId,
    pub offset: u32,
    pub len: u32,
}

impl Slot {
    pub fn end(&self) -> u32 {
        self.offset + self.len
    }

    /// The bytes between this record and `next`, if they are few enough to read through.
    pub fn gap_to(&self, next: &Slot) -> Option<u32> {
        next.offset.checked_sub(self.end()).filter(|&gap| gap as usize <= BLOCK_BYTES + 256)
    }
}

/// One ledger's share of a segment.
#[derive(Clone, Default)]
pub(crate) struct Part {
    pub facts: Facts,
    /// In entry order, each entry once.
    pub slots: Vec<Slot>,
}

impl Part {
    /// The slots of `first` and later entries.
    pub fn slots_from(&self, first: EntryId) -> &[Slot] {
        let Some(lowest) = self.slots.first() else { return &[] };
        let without_gaps = first.saturating_sub(lowest.entry) as usize;
        let start = match self.slots.get(without_gaps) {
            Some(slot) if slot.entry == first => without_gaps,
            _ => self.slots.partition_point(|slot| slot.entry < first),
        };
        &self.slots[start..]
    }

    pub fn append(&mut self, slots: &[Slot]) {
        let joint = self.slots.len().saturating_sub(1);
        self.slots.extend_from_slice(slots);
        if !self.slots[joint..].is_sorted_by(|a, b| a.entry < b.entry) {
            self.sort(u32::MAX);
        }
    }

    /// Of an entry added twice, the later copy stays, unless it lies past `synced_bytes`.
    fn sort(&mut self, synced_bytes: u32) {
        self.slots.sort_by_key(|slot| slot.entry);
        self.slots.dedup_by(|later, kept| {
            let same = later.entry == kept.entry;
            if same && later.offset < synced_bytes {
                *kept = *later;
            }
            same
        });
    }
}

#[derive(Clone, Default)]
pub(crate) struct SegmentIndex {
    pub parts: HashMap<LedgerId, Part>,
    pub marks: Marks,
}

impl SegmentIndex {
    /// Applies a facts record. Records must come in the order in which they were staged.
    pub fn learn(&mut self, ledger: LedgerId, facts: &Facts) {
        self.marks.note(ledger, facts);
        let part = self.parts.entry(ledger).or_default();
        // Entries whose own facts record was lost belong to the next one.
        let adopts = part.facts.incarnation == 0 && !facts.dropped;
        if part.facts.merge(facts) && !adopts {
            part.slots = Vec::new();
        }
    }

    /// Restores the order of slots that were pushed directly.
    pub fn sort(&mut self, synced_bytes: u32) {
        self.parts.values_mut().for_each(|part| part.sort(synced_bytes));
    }

    pub fn in_ledger_order(&self) -> Vec<(LedgerId, &Part)> {
        let mut parts: Vec<_> = self.parts.iter().map(|(ledger, part)| (*ledger, part)).collect();
        parts.sort_unstable_by_key(|(ledger, _)| *ledger);
        parts
    }
}
