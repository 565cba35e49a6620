//! What a bookie needs in order to keep its store whole: damage, flaws, space and directories.

use std::collections::BTreeMap;
use std::path::Path;

use bursar_protocol::{EntryId, LedgerId, Status};

use crate::error::DiskError;
use crate::facts::Flaw;
use crate::manifest::Marks;
use crate::store::{Shared, Store};

/// More are found again by the next scrub.
const MAX_ROT_REPORTS: usize = 100_000;

impl Shared {
    /// Notes a copy that could not be read. Another copy may still be good.
    pub fn report_rot(&self, ledger: LedgerId, entry: EntryId) {
        self.rot.update(|reports| {
            if reports.len() < MAX_ROT_REPORTS {
                reports.insert((ledger, entry));
            }
        });
    }
}

impl Store {
    /// What the store has forgotten or lost.
    pub fn marks(&self) -> Marks {
        self.0.marks()
    }

    /// Waits until the store is damaged.
    pub async fn damaged(&self) -> Marks {
        self.0.manifest.wait_for(|manifest| manifest.marks.damaged.then_some(manifest.marks)).await
    }

    /// Says that every ledger which the damage in `seen` may have touched is now flagged
    /// [`Flaw::Incomplete`], and that none is newer than `newest`. Later damage stands.
    pub fn resolve_damage(&self, seen: Marks, newest: Option<LedgerId>) {
        // Until a broken segment is rewritten, what is left of its footer hides what was lost.
        let is_settled = self.0.sealed.broken().is_empty();
        self.0.manifest.update(|manifest| {
            let marks = &mut manifest.marks;
            marks.floor = marks.floor.max(newest);
            marks.damaged &= marks.damage_reports != seen.damage_reports || !is_settled;
        });
    }

    /// Sets or clears a flaw durably, creating the ledger if need be.
    pub async fn set_flaw(
        &self,
        ledger: LedgerId,
        flaw: Flaw,
        present: bool,
    ) -> Result<(), Status> {
        self.write(ledger, |appender| appender.staging().set_flaw(ledger, flaw, present)).await
    }

    /// Waits for reads, compaction or the scrub to meet bad copies, and returns their entries.
    pub async fn rot(&self) -> BTreeMap<LedgerId, Vec<EntryId>> {
        self.0.rot.wait_for(|reports| (!reports.is_empty()).then_some(())).await;
        let mut ledgers = BTreeMap::<_, Vec<_>>::new();
        for (ledger, entry) in self.0.rot.update(std::mem::take) {
            ledgers.entry(ledger).or_default().push(entry);
        }
        ledgers
    }

    /// Whether ordinary adds must be refused for lack of space.
    pub fn is_full(&self) -> bool {
        self.0.space.full.read(|full| *full)
    }

    /// Waits until [`Self::is_full`] differs from `known`.
    pub async fn fullness_changed(&self, known: bool) {
        self.0.space.full.wait_for(|full| (*full != known).then_some(())).await;
    }

    /// Starts or stops emptying a journal or ledger directory into the others. False if it is
    /// the last of its kind.
    pub fn set_retiring(&self, dir: &Path, retiring: bool) -> bool {
        self.0.space.number(dir).is_some_and(|dir| self.0.space.set_retiring(dir, retiring))
    }

    /// Whether a directory that is being retired is now empty for good. Blocks.
    pub async fn is_vacant(&self, dir: &Path) -> bool {
        let Some(dir) = self.0.space.number(dir) else { return false };
        self.0.space.is_vacant(dir).await
    }

    /// Waits for the last directory of a kind to fail. From then on the store only serves reads.
    pub async fn failed(&self) -> DiskError {
        self.0.failure.wait_for(Option::clone).await
    }
}
