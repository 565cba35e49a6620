//! Which entries of a ledger are held.

use std::collections::BTreeSet;
use std::hash::{BuildHasher, Hash, Hasher};
use std::sync::Arc;

use bursar_protocol::{EntryId, LedgerId, Status};
use bursar_runtime::FixedState;

use super::fetch::Located;
use crate::Store;
use crate::format::footer::Extent;
use crate::store::Shared;

/// The most ids taken from one segment for one page.
const PAGE: usize = 16 << 10;

impl Store {
    /// The highest entry held.
    pub async fn last_entry(&self, ledger: LedgerId) -> Result<EntryId, Status> {
        let marks = self.marks();
        let located =
            self.0.locate(ledger, |part| &part.slots[part.slots.len().max(1) - 1..]).await?;
        if self.0.miss(marks, &located.holdings.facts) == Status::Unknown {
            return Err(Status::Unknown);
        }
        let unsealed = located.copies.slots.iter().map(|(_, slot)| slot.entry);
        let sealed = located.holdings.extents.iter().map(|extent| extent.last);
        unsealed.chain(sealed).max().ok_or(Status::NoEntry)
    }

    /// The next ids held from `first` on, ascending and with none left out. Empty at the end.
    pub async fn entry_ids(
        &self,
        ledger: LedgerId,
        first: EntryId,
    ) -> Result<Vec<EntryId>, Status> {
        let list = || async {
            let Located { holdings, copies } = self
                .0
                .locate(ledger, |part| {
                    let slots = part.slots_from(first);
                    &slots[..slots.len().min(PAGE)]
                })
                .await?;
            let ids = copies.slots.iter().map(|(_, slot)| slot.entry).collect();
            self.0
                .run_read(add_sealed_ids(self.0.clone(), ledger, holdings.extents, first, ids))
                .await
        };
        self.0.despite_compaction(list).await
    }

    /// Changes whenever an entry of the ledger is stored, even one that was held already, and
    /// may when one is moved. Cheaper than listing them.
    pub async fn revision(&self, ledger: LedgerId) -> Result<u64, Status> {
        let mut hasher = FixedState::default().build_hasher();
        for (_, part) in self.0.recent.read().unsealed(ledger) {
            part.slots.iter().for_each(|slot| (slot.entry, slot.offset).hash(&mut hasher));
        }
        let extents = self.0.locate(ledger, |_| &[]).await?.holdings.extents;
        let segments: BTreeSet<_> = extents.iter().map(|extent| extent.segment).collect();
        segments.hash(&mut hasher);
        Ok(hasher.finish())
    }
}

/// The lowest [`PAGE`] ids of all are among the lowest `PAGE` of each segment. Blocks.
async fn add_sealed_ids(
    shared: Arc<Shared>,
    ledger: LedgerId,
    mut extents: Vec<Extent>,
    first: EntryId,
    mut ids: Vec<EntryId>,
) -> Result<Vec<EntryId>, Status> {
    let keep_lowest = |ids: &mut Vec<EntryId>| {
        ids.sort();
        ids.dedup();
        ids.truncate(PAGE);
    };
    keep_lowest(&mut ids);
    extents.retain(|extent| extent.last >= first);
    extents.sort_unstable_by_key(|extent| extent.first);
    for extent in extents {
        if ids.get(PAGE - 1).is_some_and(|last| *last < extent.first) {
            break;
        }
        let limit = ids.len() + PAGE;
        let take = |slot: crate::index::Slot| {
            ids.push(slot.entry);
            ids.len() < limit
        };
        shared.sealed.slots(ledger, &extent, first, take).await.map_err(|_| Status::Io)?;
        keep_lowest(&mut ids);
    }
    Ok(ids)
}
