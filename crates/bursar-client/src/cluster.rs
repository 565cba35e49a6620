//! What a client's writers and readers share.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use bursar_metadata::{LedgerMetadata, Metadata, Versioned};
use bursar_protocol::LedgerId;
use bursar_runtime::{Env, Task};
use bursar_transport::{Options, Pool};
use parking_lot::Mutex;

use crate::address::AddressBook;
use crate::health::Health;
use crate::memory::Memory;
use crate::placement::{Placement, Placer};
use crate::{Error, Metrics, Result};

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) memory_bytes: usize,
    pub(crate) append_timeout: Duration,
    pub(crate) delay_ensemble_change: bool,
    pub(crate) recovery_batch_size: usize,
    pub(crate) speculate_after: Duration,
    pub(crate) transport: Options,
    pub(crate) placement: Placement,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            memory_bytes: 64 << 20,
            append_timeout: Duration::from_secs(30),
            delay_ensemble_change: false,
            recovery_batch_size: 1024,
            speculate_after: Duration::from_millis(250),
            transport: Options::default(),
            placement: Placement::default(),
        }
    }
}

pub(crate) struct Cluster {
    pub(crate) env: Env,
    pub(crate) settings: Settings,
    pub(crate) metadata: Metadata,
    pub(crate) pool: Pool<AddressBook>,
    pub(crate) memory: Memory,
    pub(crate) health: Health,
    pub(crate) placer: Placer,
    pub(crate) metrics: Metrics,
    tasks: Mutex<Tasks>,
}

#[derive(Default)]
struct Tasks {
    running: BTreeMap<u64, Task>,
    started: u64,
    closed: bool,
}

impl Cluster {
    pub(crate) fn new(metadata: Metadata, env: Env, settings: Settings) -> Self {
        let addresses = AddressBook::new(metadata.clone(), settings.transport.request_timeout / 4);
        Self {
            pool: Pool::new(env.clone(), addresses, settings.transport.clone()),
            memory: Memory::new(settings.memory_bytes),
            health: Health::default(),
            placer: Placer::new(&metadata),
            metrics: Metrics::default(),
            tasks: Mutex::default(),
            env,
            settings,
            metadata,
        }
    }

    /// Runs `work` to its end, or until the client is closed.
    pub(crate) fn spawn(
        self: &Arc<Self>,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> Result<()> {
        let mut tasks = self.tasks.lock();
        if tasks.closed {
            return Err(Error::ClientClosed);
        }
        tasks.started += 1;
        let (number, cluster) = (tasks.started, self.clone());
        let task = self.env.spawn(async move {
            work.await;
            if let Some(finished) = cluster.tasks.lock().running.remove(&number) {
                finished.detach();
            }
        });
        tasks.running.insert(number, task);
        Ok(())
    }

    pub(crate) async fn close(&self) {
        let running = {
            let mut tasks = self.tasks.lock();
            tasks.closed = true;
            std::mem::take(&mut tasks.running)
        };
        futures::future::join_all(running.into_values().map(Task::cancel)).await;
        self.pool.close().await;
        self.metadata.close().await;
    }

    /// A ledger's metadata, with every update that finished before the call.
    pub(crate) async fn ledger(&self, ledger: LedgerId) -> Result<Versioned<LedgerMetadata>> {
        self.metadata.ledger_up_to_date(ledger).await?.ok_or(Error::NoSuchLedger { ledger })
    }

    /// The latest metadata of that same ledger, and not of a later one that has been given its id.
    pub(crate) async fn reread(&self, known: &LedgerMetadata) -> Result<Versioned<LedgerMetadata>> {
        let latest = self.ledger(known.id).await?;
        // Java's updates keep the time, but not the creation token.
        let is_same = latest.value.created_millis == known.created_millis;
        if is_same { Ok(latest) } else { Err(Error::NoSuchLedger { ledger: known.id }) }
    }

    /// Stores what `edit` makes of a ledger's metadata. After someone else's update, it applies
    /// `edit` to theirs; so `edit` must leave a value that already has its change as it is.
    pub(crate) async fn update(
        &self,
        mut current: Versioned<LedgerMetadata>,
        edit: impl Fn(&mut LedgerMetadata) -> Result<()>,
    ) -> Result<Versioned<LedgerMetadata>> {
        loop {
            let mut value = current.value.clone();
            edit(&mut value)?;
            if value == current.value {
                return Ok(current);
            }
            match self.metadata.update_ledger(&value, current.version).await {
                Ok(version) => return Ok(Versioned { value, version }),
                Err(bursar_metadata::Error::Conflict | bursar_metadata::Error::NotFound) => {
                    current = self.reread(&value).await?;
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}
