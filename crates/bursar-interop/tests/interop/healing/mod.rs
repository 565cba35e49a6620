//! Repair and drain in one cluster with BookKeeper's bookies, auditors, workers and writers.

mod autorecovery;
mod drain;
mod sessions;
mod watches;

use std::time::Duration;

use bursar_client::{BookieId, Client, LedgerId, LedgerMetadata};
use bursar_interop::{Bookie, JavaLedger, wait_until};
use bursar_metadata::Metadata;
use bursar_repair::{Autorecovery, AutorecoveryConfig};
use futures::TryStreamExt;
use tokio::runtime::Runtime;

use crate::entries;

const DB_LEDGER_STORAGE: &str = "org.apache.bookkeeper.bookie.storage.ldb.DbLedgerStorage";

fn id_of(bookie: &Bookie) -> BookieId {
    bookie.id().parse().unwrap()
}

/// A ledger, and every entry that its writer was told is stored.
struct Written {
    id: LedgerId,
    payloads: Vec<Vec<u8>>,
}

impl Written {
    fn open(writer: &JavaLedger<'_>, count: usize) -> Self {
        let mut written = Self { id: writer.id, payloads: Vec::new() };
        written.extend(writer, count);
        written
    }

    fn closed(writer: &JavaLedger<'_>, count: usize) -> Self {
        let written = Self::open(writer, count);
        writer.close().unwrap();
        written
    }

    fn extend(&mut self, writer: &JavaLedger<'_>, count: usize) {
        let more = entries::small(self.id << 32 | self.payloads.len() as u64, count);
        writer.append(&more);
        self.payloads.extend(more);
    }
}

/// Our client, blocking. It never gives up on a request, so code that waits for a timeout hangs.
struct Observer {
    client: Client,
    runtime: Runtime,
}

impl Observer {
    fn connect(uri: &str) -> Self {
        let runtime = Runtime::new().unwrap();
        let client = runtime.block_on(async {
            let env = bursar_runtime::Env::system();
            let metadata = crate::zookeeper::join(uri, crate::zookeeper::LONG_SESSION).await;
            Client::builder().request_timeout(Duration::from_hours(1)).with_metadata(metadata, env)
        });
        Self { client, runtime }
    }

    #[track_caller]
    fn ask<T>(&self, question: impl AsyncFnOnce(&Metadata) -> bursar_metadata::Result<T>) -> T {
        self.runtime.block_on(question(self.client.metadata_store())).unwrap()
    }

    fn start_autorecovery(&self, config: AutorecoveryConfig, name: &str) -> Autorecovery {
        let _context = self.runtime.enter();
        Autorecovery::start(config, &self.client, name.parse().unwrap())
    }

    fn ledger(&self, id: LedgerId) -> LedgerMetadata {
        self.ask(async |store| store.ledger_up_to_date(id).await).unwrap().value
    }

    fn queue(&self) -> Vec<LedgerId> {
        self.ask(async |store| store.list_underreplicated().try_collect().await)
    }

    fn locked(&self) -> Vec<LedgerId> {
        self.ask(async |store| store.ledger_locks().await).into_keys().collect()
    }

    fn auditor(&self) -> Option<String> {
        self.ask(async |store| store.auditor().await).map(|id| id.to_string())
    }

    fn wait_for_queue(&self, ledgers: &[LedgerId]) {
        wait_until(&format!("the queue is {ledgers:?}"), || self.queue() == ledgers);
    }

    fn wait_for_auditor(&self, name: &str) {
        wait_until(&format!("{name} is the auditor"), || self.auditor().as_deref() == Some(name));
    }

    /// Asks `bookie` alone for each entry of its share, of which it must have some.
    #[track_caller]
    fn assert_holds_its_share(&self, bookie: &BookieId, written: &Written) {
        let ledger = self.ledger(written.id);
        let share: Vec<_> = ledger.entries_on(bookie).collect();
        assert!(!share.is_empty(), "{bookie} has no share of {ledger:?}");
        let reads = share.iter().map(|&entry| self.client.entry_on(bookie, &ledger, entry));
        let copies = self.runtime.block_on(futures::future::try_join_all(reads)).unwrap();
        for (entry, copy) in share.into_iter().zip(copies) {
            let is_same = copy.map(|copy| copy.payload == written.payloads[entry as usize]);
            assert_eq!(is_same, Some(true), "entry {entry} of ledger {} on {bookie}", ledger.id);
        }
    }
}

impl Drop for Observer {
    fn drop(&mut self) {
        self.runtime.block_on(self.client.close());
    }
}
