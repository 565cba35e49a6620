//! Chooses bookies for new ledgers, and for the places of failed ones.

use std::time::Duration;

use bursar_metadata::BookieId;
use bursar_runtime::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::cluster::Cluster;
use crate::{Error, Result};

/// About as long as a dead bookie stays registered.
const SUSPECT_FOR: Duration = Duration::from_secs(10);

/// Which bookies have failed this client lately.
#[derive(Debug, Default)]
pub(crate) struct Health(Mutex<HashMap<BookieId, Instant>>);

impl Health {
    pub(crate) fn note_failure(&self, bookie: &BookieId, now: Instant) {
        self.0.lock().insert(bookie.clone(), now);
    }

    pub(crate) fn suspects(&self) -> Vec<BookieId> {
        let mut failures = self.0.lock();
        failures.retain(|_, failed| failed.elapsed() < SUSPECT_FOR);
        failures.keys().cloned().collect()
    }
}

impl Cluster {
    pub(crate) async fn new_ensemble(&self, size: usize) -> Result<Vec<BookieId>> {
        let mut ensemble = self.candidates(true).await?;
        if ensemble.len() < size {
            return Err(Error::NotEnoughBookies { needed: size, writable: ensemble.len() });
        }
        ensemble.truncate(size);
        Ok(ensemble)
    }

    /// Up to `count` bookies outside `ensemble`. Without the metadata store there are none.
    pub(crate) async fn spares(
        &self,
        ensemble: &[BookieId],
        count: usize,
        take_suspects: bool,
    ) -> Vec<BookieId> {
        let candidates = self.candidates(take_suspects).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot look for a spare bookie");
            Vec::new()
        });
        candidates.into_iter().filter(|bookie| !ensemble.contains(bookie)).take(count).collect()
    }

    /// The writable bookies, best first: in random order, with suspects last.
    async fn candidates(&self, take_suspects: bool) -> Result<Vec<BookieId>> {
        let mut bookies = self.metadata.writable_bookies().await?;
        let suspects = self.health.suspects();
        bookies.retain(|bookie| take_suspects || !suspects.contains(bookie));
        bookies.sort_by_cached_key(|bookie| (suspects.contains(bookie), self.env.random()));
        Ok(bookies)
    }
}
