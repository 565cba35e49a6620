//! Forgets ledgers that were deleted. Each drop rests on an up-to-date read of that id, in the
//! cluster that holds this bookie's cookie; never on a listing or an error.

use std::time::Duration;

use bursar_metadata::{Cookie, Metadata};
use bursar_protocol::{LedgerId, Status};
use bursar_store::Store;

#[derive(Debug, thiserror::Error)]
enum Error {
    #[error(transparent)]
    Metadata(#[from] bursar_metadata::Error),
    #[error("the store answered {0:?}")]
    Store(Status),
    #[error("the metadata is no longer that of this bookie's cluster")]
    WrongCluster,
}

pub(crate) struct Collector {
    pub store: Store,
    pub metadata: Metadata,
    pub cookie: Cookie,
}

impl Collector {
    pub async fn run(self, interval: Duration) {
        loop {
            tokio::time::sleep(interval).await;
            if let Err(error) = self.collect().await {
                tracing::warn!(%error, "deleted ledgers were not collected");
            }
        }
    }

    async fn collect(&self) -> Result<(), Error> {
        let mut next = Some(0);
        while let Some(first) = next {
            let held;
            (held, next) = self.store.ledgers(first).await.map_err(Error::Store)?;
            let candidates = self.missing(&held).await?;
            if !candidates.is_empty() {
                self.drop_if_still_missing(&candidates).await?;
            }
        }
        Ok(())
    }

    /// A writer that is admitted after the ledgers are loaded keeps its ledger from being dropped.
    async fn drop_if_still_missing(&self, candidates: &[LedgerId]) -> Result<(), Error> {
        let mut loaded = Vec::new();
        for &ledger in candidates {
            loaded.push((ledger, self.store.load(ledger).await.map_err(Error::Store)?));
        }
        self.check_cluster().await?;
        let missing = self.missing(candidates).await?;
        self.check_cluster().await?;
        for (ledger, loaded) in loaded {
            if missing.binary_search(&ledger).is_ok() && self.store.drop_ledger(loaded) {
                tracing::debug!(ledger, "dropped a deleted ledger");
            }
        }
        Ok(())
    }

    async fn missing(&self, ledgers: &[LedgerId]) -> Result<Vec<LedgerId>, Error> {
        if ledgers.is_empty() {
            return Ok(Vec::new());
        }
        let found = self.metadata.ledgers_up_to_date(ledgers).await?;
        let missing = ledgers.iter().zip(found).filter(|(_, found)| matches!(found, Ok(None)));
        Ok(missing.map(|(ledger, _)| *ledger).collect())
    }

    async fn check_cluster(&self) -> Result<(), Error> {
        let cookie = self.metadata.cookie(&self.cookie.bookie).await?;
        let is_ours = cookie.is_some_and(|cookie| cookie.value == self.cookie)
            && self.metadata.instance_id().await? == self.cookie.instance_id;
        if is_ours { Ok(()) } else { Err(Error::WrongCluster) }
    }
}
