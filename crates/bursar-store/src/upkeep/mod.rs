//! The store's background work: sealing, compaction and scrubbing.

pub(crate) mod compaction;
pub(crate) mod compactor;
mod output;
mod records;
pub(crate) mod scrubber;
pub(crate) mod sealer;

use std::collections::BTreeSet;

use crate::catalog::Editor;
use crate::error::{At, DiskError};
use crate::format::SegmentId;
use crate::store::Shared;

impl Shared {
    /// Fits the reserves to what is stored, and decides whether the store is full. Blocks.
    async fn tend_space(&self) {
        let unsealed_bytes = self.recent.read().unsealed_bytes();
        self.space.replenish(self.catalog.total_bytes() + unsealed_bytes).await;
        self.space.measure().await;
    }

    /// Writes the catalog's changes, drops included. Blocks.
    pub async fn checkpoint(&self, catalog: &mut Editor<'_>) -> Result<(), DiskError> {
        catalog.take_drops();
        // The manifest must remember any fence or loss that the catalog is about to forget.
        self.save_manifest().await?;
        self.space.make_room_for_catalog(catalog.unwritten_bytes() as u64).await;
        let listed = self.check_catalog(catalog.checkpoint().await).await?;
        self.manifest.update(|manifest| manifest.unlisted.retain(|id| !listed.contains(id)));
        self.save_manifest().await
    }

    /// Must come before the checkpoint that lists their replacement, since a start would take
    /// those left after it for new ones. That would cost space, and lose nothing. Blocks.
    pub async fn remove_replaced(&self, segments: &[SegmentId]) {
        let mut dirs = BTreeSet::new();
        for &segment in segments {
            dirs.extend(self.sealed.remove(segment).await);
        }
        for dir in dirs {
            let path = self.space.path(dir);
            if let Err(error) = self.disk.sync_dir(path).await.at(path) {
                self.space.blame(dir, &error);
            }
        }
    }
}

/// `None` if the disk was full, which is worth another try later.
pub(crate) fn unless_full<T>(outcome: Result<T, DiskError>) -> Result<Option<T>, DiskError> {
    match outcome {
        Err(error) if error.is_exhaustion() => {
            tracing::debug!(%error, "waiting for room");
            Ok(None)
        }
        outcome => outcome.map(Some),
    }
}
