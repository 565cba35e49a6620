//! The bookie's background work, and what it has in common: the store's ledgers beside their
//! metadata, in the right cluster.

pub(crate) mod collector;
pub(crate) mod drain_mark;
pub(crate) mod forced;
pub(crate) mod mender;
pub(crate) mod orders;
pub(crate) mod surplus;

use std::path::PathBuf;
use std::sync::Arc;

use bursar_metadata::{Cookie, LedgerMetadata, Metadata, Version};
use bursar_protocol::{LedgerId, Status};
use bursar_runtime::Env;
use bursar_store::disk::Disk;
use bursar_store::{At, DiskError, Facts, Store, small_file};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};

/// The newest ledger id that the metadata store has shown us.
const NEWEST_FILE: &str = "NEWEST_LEDGER";
/// Noted once the store has gone back in time. Its counter will catch up, but the ledgers that it
/// forgot will not come back.
const ROLLED_BACK: LedgerId = LedgerId::MAX;

#[derive(Debug, thiserror::Error)]
pub(crate) enum Error {
    #[error(transparent)]
    Metadata(#[from] bursar_metadata::Error),
    #[error(transparent)]
    Disk(#[from] DiskError),
    #[error("the store answered {0:?}")]
    Store(Status),
    #[error("the metadata store does not hold this bookie's cookie")]
    WrongCluster,
    #[error(
        "the metadata store has forgotten ledgers, as if restored from an old backup; \
         `bursar bookie accept-loss` lets this bookie delete them"
    )]
    RolledBack,
}

impl From<Status> for Error {
    fn from(status: Status) -> Self {
        Self::Store(status)
    }
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

#[derive(Clone)]
pub(crate) struct Upkeep {
    pub store: Store,
    pub metadata: Metadata,
    pub cookie: Cookie,
    pub env: Env,
    pub disk: Arc<dyn Disk>,
    /// For small notes.
    pub dir: PathBuf,
}

impl Upkeep {
    /// The store's ledgers, ascending, a page at a time.
    fn held(&self) -> BoxStream<'_, Result<Vec<(LedgerId, Facts)>>> {
        let pages = stream::try_unfold(Some(0), move |next| async move {
            let Some(first) = next else { return Ok(None) };
            Ok(Some(self.store.ledgers(first).await?))
        });
        pages.try_filter(|page| std::future::ready(!page.is_empty())).boxed()
    }

    /// Up-to-date metadata, `None` where a ledger is missing. One that cannot be read is left out.
    async fn look_up(&self, ids: &[LedgerId]) -> Result<Vec<(LedgerId, Option<LedgerMetadata>)>> {
        if ids.is_empty() {
            return Ok(Vec::new());
        }
        let found = ids.iter().zip(self.metadata.ledgers_up_to_date(ids).await?);
        Ok(found.filter_map(|(id, found)| Some((*id, found.ok()?))).collect())
    }

    /// The version of the cookie, if it is still the one that this bookie started with.
    pub async fn stored_cookie(&self) -> Result<Version> {
        let stored = self.metadata.cookie(&self.cookie.bookie).await?;
        let stored = stored.filter(|stored| stored.value == self.cookie);
        stored.map(|stored| stored.version).ok_or(Error::WrongCluster)
    }

    /// Must succeed between choosing what to delete and the reads that decide it. It is a write,
    /// because a ZooKeeper leader that has been deposed still answers reads, even after a sync.
    async fn prove_cluster(&self) -> Result<()> {
        let version = self.stored_cookie().await?;
        if self.metadata.instance_id().await? != self.cookie.instance_id {
            return Err(Error::WrongCluster);
        }
        self.metadata.put_cookie(&self.cookie, Some(version)).await?;
        if self.note_newest_ledger().await? {
            return Ok(());
        }
        self.write_newest(Some(ROLLED_BACK)).await?;
        Err(Error::RolledBack)
    }

    /// False if the metadata store seems to have gone back in time.
    async fn note_newest_ledger(&self) -> Result<bool> {
        let (disk, dir) = (self.disk.clone(), self.dir.clone());
        let read = async move { small_file::read(&*disk, &dir, NEWEST_FILE).await.at(&dir) };
        // In this order, or a newer note by another of our tasks would look like a rollback.
        let noted = self.env.run_blocking(read).await?.and_then(|text| text.trim().parse().ok());
        let newest = self.metadata.newest_ledger_id().await?;
        if noted < newest {
            // A full disk must not stop the collection that would free it.
            let _ = self.write_newest(newest).await;
        }
        Ok(noted <= newest)
    }

    async fn write_newest(&self, newest: Option<LedgerId>) -> Result<()> {
        let (disk, dir, text) = (self.disk.clone(), self.dir.clone(), small_file::list(newest));
        let write =
            async move { small_file::replace(&*disk, &dir, NEWEST_FILE, &text).await.at(&dir) };
        Ok(self.env.run_blocking(write).await?)
    }
}
