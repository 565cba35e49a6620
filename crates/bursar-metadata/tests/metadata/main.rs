//! The metadata layer on the backends that need no server. The interop suite covers ZooKeeper.

mod faults;
mod formats;
mod ids;
mod queue;
mod sqlite;

use std::sync::Arc;

use bursar_metadata::Metadata;
use bursar_metadata::backend::memory::{MemoryBackend, MemoryStore};
use bursar_runtime::Env;

fn memory_store() -> MemoryStore {
    MemoryStore::new(&Env::system())
}

/// A session with the store's cluster, and the controls of its faults.
async fn join(store: &MemoryStore) -> (Metadata, Arc<MemoryBackend>) {
    let backend = store.backend();
    let metadata = Metadata::open(backend.clone(), &Env::system()).await.unwrap();
    metadata.init_cluster().await.unwrap();
    (metadata, backend)
}

mod memory_conformance {
    use std::time::Duration;

    use bursar_metadata::conformance::Store;

    fn store() -> Store {
        let store = super::memory_store();
        Store::new(move || {
            let backend = store.backend();
            // Without any delay, racing calls would run one after the other.
            backend.set_latency(Duration::from_nanos(1));
            async move { backend as _ }
        })
    }

    bursar_metadata::conformance_tests!(store());
}

mod sqlite_conformance {
    use bursar_metadata::conformance::Store;
    use bursar_metadata::{ConnectOptions, backend};
    use bursar_runtime::Env;

    fn store() -> Store {
        let directory = tempfile::tempdir().unwrap();
        Store::new(move || {
            let uri = format!("sqlite:{}/metadata.db", directory.path().display());
            let options = ConnectOptions { create: true, ..ConnectOptions::default() };
            async move { backend::connect(&uri, &options, &Env::system()).await.unwrap() }
        })
    }

    bursar_metadata::conformance_tests!(store());
}
