use std::future::ready;

use bursar_metadata::{ConnectOptions, LedgerMetadata, Metadata, Quorum};
use bursar_protocol::{DigestType, LedgerId};
use bursar_runtime::Env;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Runtime;

/// Changes that are under way together share a sync.
const CONCURRENCY: usize = 1024;

/// A blocking session with a cluster's metadata.
pub struct Session {
    metadata: Metadata,
    runtime: Runtime,
}

impl Session {
    /// Creates the cluster if there is none.
    pub fn open(uri: &str) -> Self {
        let runtime = Runtime::new().expect("a runtime");
        let options = ConnectOptions { create: true, ..ConnectOptions::default() };
        let connect = async { Metadata::connect(uri, options, &Env::system()).await };
        Self { metadata: runtime.block_on(connect).expect("a session"), runtime }
    }

    /// Lends the session to `work`.
    pub fn with<T>(&self, work: impl AsyncFnOnce(&Metadata) -> T) -> T {
        self.runtime.block_on(work(&self.metadata))
    }

    /// Creates open ledgers on one bookie, as a [`Peer`](crate::Peer) expects them.
    pub fn create_ledgers(&self, bookie: &str, count: usize) -> Vec<LedgerId> {
        let quorum = Quorum::new(1, 1, 1).expect("a quorum");
        let ensemble = vec![bookie.parse().expect("a bookie id")];
        let ledger = LedgerMetadata::new(quorum, ensemble, DigestType::Dummy, b"");
        let create = |_| self.with(async |metadata| metadata.create_ledger(ledger.clone()).await);
        (0..count).map(create).map(|created| created.expect("a new ledger").value.id).collect()
    }

    /// Deletes ledgers' metadata.
    pub fn delete_ledgers(&self, ledgers: impl IntoIterator<Item = LedgerId>) {
        let deletes = stream::iter(ledgers).map(|ledger| self.metadata.delete_ledger(ledger));
        let all = deletes.buffer_unordered(CONCURRENCY).try_for_each(|_| ready(Ok(())));
        self.runtime.block_on(all).expect("the ledgers are deleted");
    }

    /// How many bookies are registered as writable, and as read-only.
    pub fn registered(&self) -> (usize, usize) {
        let registry = self.with(async |metadata| metadata.bookies().await).expect("the registry");
        (registry.writable.len(), registry.read_only.len())
    }
}

impl Drop for Session {
    fn drop(&mut self) {
        self.runtime.block_on(self.metadata.close());
    }
}
