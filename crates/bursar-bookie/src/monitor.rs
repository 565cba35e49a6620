//! A running bookie as an admin server sees it.

use std::path::Path;
use std::sync::{Arc, Weak};

use bursar_metadata::{BookieId, Metadata};
use bursar_runtime::Watched;
use bursar_runtime::metrics::Exposition;
use bursar_store::{Census, CompactionKind, CompactionState, DirectoryState};

use crate::service::Service;
use crate::{BookieConfig, Metrics};

/// Whether a bookie takes adds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    /// It does.
    Writable,
    /// It was told not to.
    ReadOnly,
    /// Its disks are too full.
    Full,
    /// It has stopped, or is about to.
    Stopped,
}

/// The bookie has stopped.
#[derive(Clone, Copy, Debug, thiserror::Error)]
#[error("the bookie has stopped")]
pub struct Stopped;

/// Watches one life of a bookie, and steers its garbage collection. It does not keep the bookie
/// from stopping.
#[derive(Clone)]
pub struct Monitor {
    pub(crate) id: BookieId,
    pub(crate) config: Arc<BookieConfig>,
    pub(crate) metadata: Metadata,
    pub(crate) metrics: Arc<Metrics>,
    pub(crate) registered: Arc<Watched<bool>>,
    pub(crate) service: Weak<Service>,
}

impl Monitor {
    /// The bookie's name in the cluster.
    pub fn id(&self) -> &BookieId {
        &self.id
    }

    /// What it was started with.
    pub fn config(&self) -> &BookieConfig {
        &self.config
    }

    /// Its metadata session, which must be left open.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Its traffic.
    pub fn metrics(&self) -> &Metrics {
        &self.metrics
    }

    /// Whether clients can find it.
    pub fn is_registered(&self) -> bool {
        self.registered.read(|registered| *registered)
    }

    /// Whether it takes adds.
    pub fn mode(&self) -> Mode {
        match self.service() {
            Ok(service) if service.stopping.read(|stopping| *stopping) => Mode::Stopped,
            Ok(service) if !service.is_read_only() => Mode::Writable,
            Ok(service) if service.store.is_full() => Mode::Full,
            Ok(_) => Mode::ReadOnly,
            Err(Stopped) => Mode::Stopped,
        }
    }

    /// Whether it has lost records and does not yet know whose.
    pub fn is_damaged(&self) -> bool {
        self.service().is_ok_and(|service| service.store.marks().damaged)
    }

    /// Adds the metrics that need no look at the disks.
    pub fn export(&self, out: &mut Exposition) {
        let status = match self.mode() {
            _ if !self.is_registered() => -1.0,
            Mode::Stopped => -1.0,
            Mode::ReadOnly | Mode::Full => 0.0,
            Mode::Writable => 1.0,
        };
        out.gauge("bookie_SERVER_STATUS", "1 writable, 0 read-only, -1 unregistered", status);
        self.metrics.export(out);
        if let Ok(service) = self.service() {
            out.scoped("bookie_", &[], |out| service.store.export(out));
        }
    }

    /// Looks at its directories, which are named as in its configuration.
    pub async fn directories(&self) -> Result<Vec<DirectoryState>, Stopped> {
        let mut directories = self.service()?.store.directories().await;
        for directory in &mut directories {
            // The store has `ROOT/current/ROLE`.
            let root = directory.path.ancestors().nth(2).map(Path::to_owned);
            directory.path = root.expect("the store's directories are two deep");
        }
        Ok(directories)
    }

    /// Counts its ledgers and entries, which reads the whole catalog. `None` if that fails.
    pub async fn census(&self) -> Option<Census> {
        let (mut total, mut next) = (Census::default(), Some(0));
        while let Some(first) = next {
            let page;
            (page, next) = self.service().ok()?.store.census(first).await.ok()?;
            total.ledgers += page.ledgers;
            total.entries += page.entries;
        }
        Some(total)
    }

    /// See [`Store::stored_bytes`](bursar_store::Store::stored_bytes).
    pub fn stored_bytes(&self) -> Result<u64, Stopped> {
        Ok(self.service()?.store.stored_bytes())
    }

    /// See [`Store::journal_positions`](bursar_store::Store::journal_positions).
    pub fn journal_positions(&self) -> Result<Vec<(u64, u32)>, Stopped> {
        Ok(self.service()?.store.journal_positions())
    }

    /// Has it look for deleted ledgers now, and `then` compact.
    pub fn collect_garbage(&self, then: Option<CompactionKind>) -> Result<(), Stopped> {
        self.service().map(|service| service.forced_collection.order(then))
    }

    /// Whether [`Self::collect_garbage`] has work left.
    pub fn is_collecting_garbage(&self) -> Result<bool, Stopped> {
        let service = self.service()?;
        Ok(service.forced_collection.is_pending() || service.store.is_forcing_compaction())
    }

    /// How one kind of compaction stands.
    pub fn compaction(&self, kind: CompactionKind) -> Result<CompactionState, Stopped> {
        Ok(self.service()?.store.compaction(kind))
    }

    /// See [`Store::suspend_compaction`](bursar_store::Store::suspend_compaction).
    pub fn suspend_compaction(&self, kind: CompactionKind, suspended: bool) -> Result<(), Stopped> {
        self.service().map(|service| service.store.suspend_compaction(kind, suspended))
    }

    fn service(&self) -> Result<Arc<Service>, Stopped> {
        self.service.upgrade().ok_or(Stopped)
    }
}
