//! A batch between its write and its acknowledgement.

use std::io;
use std::sync::Arc;

use super::batch::Batch;
use crate::disk::File;
use crate::recent::Chunk;
use crate::store::Shared;
use crate::watchers::ENDED;

pub(super) struct Written {
    pub shared: Arc<Shared>,
    pub journal: usize,
    pub file: Arc<dyn File>,
    pub chunk: Chunk,
}

impl Written {
    /// Syncs `batch`, shows it to readers and to those who wait to acknowledge, and empties it.
    /// The batch before must have been through this. Blocks.
    pub async fn publish(self, batch: &mut Batch) -> io::Result<()> {
        let Self { shared, journal, file, chunk } = self;
        shared.stats.syncs[journal].time(file.sync()).await?;
        batch.index_into(shared.recent.write().extend(batch.segment.id, chunk));
        for (ledger, facts) in batch.drops() {
            shared.windows.forget(ledger);
            shared.catalog.note_drop(ledger, facts);
        }
        shared.journals[journal].progress.update(|progress| progress.synced = batch.number);
        shared.watchers.announce(batch.lacs().chain(batch.ended().map(|id| (id, ENDED))));
        batch.clear();
        Ok(())
    }
}
