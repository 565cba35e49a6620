//! Reads what is still wanted of sealed segments, for compaction and scrubbing.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bursar_protocol::LedgerId;
use bytes::Bytes;

use crate::catalog::Holdings;
use crate::disk::{BLOCK_BYTES, File};
use crate::facts::Facts;
use crate::format::SegmentId;
use crate::index::Slot;
use crate::salvage;
use crate::store::Shared;

/// Reading through this much is cheaper than a second request.
const MAX_GAP_BYTES: u32 = 16 << 10;

/// One copy of an entry.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub ledger: LedgerId,
    pub file: usize,
    pub slot: Slot,
}

/// The live ledgers of some segments.
#[derive(Default)]
pub(super) struct Live {
    pub facts: BTreeMap<LedgerId, Facts>,
    /// In ledger and entry order.
    pub places: Vec<Place>,
    files: Vec<Arc<dyn File>>,
}

impl Live {
    /// A ledger is dead only if the catalog, asked about that very id, lacks the segment.
    pub async fn add(&mut self, shared: &Shared, segment: SegmentId) -> io::Result<()> {
        let file = shared.sealed.file(segment).await?;
        let index = shared.sealed.whole_index(segment).await?;
        let (mut facts, mut places) = (Vec::new(), Vec::new());
        let mut ledgers = Vec::from_iter(index.parts.keys().copied());
        ledgers.sort_unstable();
        let file_number = self.files.len();
        let keep_if_live = |ledger, holdings: Holdings| {
            if holdings.extents.iter().any(|extent| extent.segment == segment) {
                facts.push((ledger, holdings.facts));
                let slots = index.parts[&ledger].slots.iter();
                places.extend(slots.map(|&slot| Place { ledger, file: file_number, slot }));
            }
        };
        shared.catalog.load_each(&ledgers, keep_if_live).await?;
        self.facts.extend(facts);
        self.places.append(&mut places);
        self.places.sort_by_key(|place| (place.ledger, place.slot.entry));
        self.files.push(file);
        Ok(())
    }

    /// `places` in pieces of about `bytes`. The copies of one entry stay together.
    pub fn pieces(&self, bytes: usize) -> impl Iterator<Item = &[Place]> {
        let mut total = 0;
        self.places.chunk_by(move |a, b| {
            total += a.slot.len as usize;
            let goes_on = total < bytes || (a.ledger, a.slot.entry) == (b.ledger, b.slot.entry);
            total *= usize::from(goes_on);
            goes_on
        })
    }

    /// The records at `places`, unverified, and empty where the file ends too soon. An error
    /// comes with the number of its file.
    pub async fn read(&self, places: &[Place]) -> Result<Vec<Bytes>, (usize, io::Error)> {
        let mut order: Vec<_> = places.iter().enumerate().collect();
        order.sort_by_key(|(_, place)| (place.file, place.slot.offset));
        let is_near = |(_, a): &(_, &Place), (_, b): &(_, &Place)| {
            a.file == b.file
                && b.slot.offset - a.slot.offset <= a.slot.len + MAX_GAP_BYTES.min(a.slot.len * 4)
        };
        let mut records = vec![Bytes::new(); places.len()];
        for span in order.chunk_by(is_near) {
            let (first, last) = (span[0].1, span[span.len() - 1].1);
            let start = first.slot.offset as usize / BLOCK_BYTES * BLOCK_BYTES;
            let len = (last.slot.end() as usize).next_multiple_of(BLOCK_BYTES) - start;
            let blocks = salvage::read_at(&*self.files[first.file], start as u64, len).await;
            let (blocks, _) = blocks.map_err(|error| (first.file, error))?;
            for (number, Place { slot, .. }) in span {
                let range = slot.offset as usize - start..slot.end() as usize - start;
                if range.end <= blocks.len() {
                    records[*number] = blocks.slice(range);
                }
            }
        }
        Ok(records)
    }
}
