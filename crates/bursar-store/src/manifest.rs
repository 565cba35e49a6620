//! The little that segments cannot say about themselves: which should exist, and what is gone.
//! Each journal directory has a copy, and the one with the highest sequence number holds.

use std::collections::BTreeSet;

use bursar_protocol::LedgerId;

use crate::disk::Disk;
use crate::error::{At, DiskError};
use crate::facts::Facts;
use crate::format::SegmentId;
use crate::small_file::{self, Fields};
use crate::space::{Role, Space};
use crate::store::Shared;

pub(crate) const FILE: &str = "MANIFEST";

/// What the store as a whole has forgotten.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Marks {
    /// No fence of a higher ledger has been dropped or lost, unless `damaged`.
    pub floor: Option<LedgerId>,
    /// Records were lost and it is not yet known whose, so no miss proves absence.
    pub damaged: bool,
    /// Tells one loss from the next.
    pub(crate) damage_reports: u64,
}

impl Marks {
    pub(crate) fn note(&mut self, ledger: LedgerId, facts: &Facts) {
        if facts.dropped && facts.fenced {
            self.floor = self.floor.max(Some(ledger));
        }
    }

    pub(crate) fn report_damage(&mut self) {
        self.damaged = true;
        self.damage_reports += 1;
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(crate) struct Manifest {
    pub sequence: u64,
    pub marks: Marks,
    /// [`StoreConfig::losses`](crate::StoreConfig::losses) at the last start.
    pub losses: u64,
    /// Tells our catalog from one left behind in another directory.
    pub catalog: u64,
    pub last_segment: SegmentId,
    /// Segments that may hold records and that the catalog's table does not list yet.
    pub unlisted: BTreeSet<SegmentId>,
}

impl Manifest {
    /// The newest intact copy. Blocks.
    pub async fn read(disk: &dyn Disk, space: &Space) -> Result<Option<Self>, DiskError> {
        let mut copies = Vec::new();
        for (_, dir) in space.dirs(Role::Journal) {
            let text = small_file::read(disk, dir, FILE).await.at(dir)?.unwrap_or_default();
            copies.extend(Fields::decode(&text).and_then(|fields| Self::decode(&fields)));
        }
        Ok(copies.into_iter().max_by_key(|copy| copy.sequence))
    }

    pub fn decode(fields: &Fields<'_>) -> Option<Self> {
        let marks = Marks {
            floor: fields.get("floor"),
            damaged: fields.get("damaged")?,
            damage_reports: 0,
        };
        Some(Self {
            sequence: fields.get("sequence")?,
            marks,
            losses: fields.get("losses")?,
            catalog: fields.get("catalog")?,
            last_segment: fields.get("last segment")?,
            unlisted: fields.list("unlisted")?,
        })
    }

    fn encode(&self) -> String {
        let fields: [(_, &dyn std::fmt::Display); _] = [
            ("sequence", &self.sequence),
            ("floor", &small_file::list(self.marks.floor)),
            ("damaged", &self.marks.damaged),
            ("losses", &self.losses),
            ("catalog", &self.catalog),
            ("last segment", &self.last_segment),
            ("unlisted", &small_file::list(&self.unlisted)),
        ];
        small_file::encode("Bursar manifest", &fields)
    }
}

impl Shared {
    pub fn marks(&self) -> Marks {
        self.manifest.read(|manifest| manifest.marks)
    }

    /// Makes the manifest durable as it now stands. Blocks.
    pub async fn save_manifest(&self) -> Result<(), DiskError> {
        let mut saved = self.saved_manifest.lock().await;
        if self.manifest.read(|manifest| *manifest == *saved) {
            return Ok(());
        }
        let manifest = self.manifest.update(|manifest| {
            manifest.sequence += 1;
            manifest.clone()
        });
        let (text, mut outcome) = (manifest.encode(), None);
        for (number, dir) in self.space.dirs(Role::Journal) {
            // A directory that is being retired is written only if it is the last one.
            if self.space.is_usable(number) || self.space.check_any(Role::Journal).is_err() {
                let written = async {
                    self.space.check(number)?;
                    self.space.make_room_for_notes(number).await;
                    small_file::replace(&*self.disk, dir, FILE, &text).await.at(dir)
                };
                let written = written.await.inspect_err(|error| self.space.blame(number, error));
                outcome = Some(
                    outcome.map_or(written.clone(), |before: Result<_, _>| before.or(written)),
                );
            }
        }
        outcome.expect("there is a journal directory")?;
        *saved = manifest;
        Ok(())
    }
}
