//! An operator's orders, left as empty files in a bookie's directories. They outlive restarts,
//! need no port, and are guarded by the directories' permissions. A running bookie looks every
//! second.

mod files;

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bursar_runtime::Env;
use bursar_store::disk::Disk;
use bursar_store::{At, DiskError};

pub use self::files::{DataFile, FileKind};
use crate::BookieConfig;

/// Where a bookie keeps everything in one of its directories.
pub(crate) fn current(root: &Path) -> PathBuf {
    root.join("current")
}

/// Every `async` method blocks.
#[derive(Clone, Copy)]
pub(crate) enum Marker {
    /// In any directory.
    ReadOnly,
    /// In any directory. The bookie removes it when it has complied.
    AcceptLoss,
    Retire,
    /// Left by the bookie.
    Retired,
}

impl Marker {
    fn file_name(self) -> &'static str {
        match self {
            Self::ReadOnly => "READ_ONLY",
            Self::AcceptLoss => "ACCEPT_LOSS",
            Self::Retire => "RETIRE",
            Self::Retired => "RETIRED",
        }
    }

    pub async fn is_in(self, disk: &dyn Disk, root: &Path) -> Result<bool, DiskError> {
        match disk.list(&current(root)).await {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            names => Ok(names.at(root)?.iter().any(|name| name == self.file_name())),
        }
    }

    pub async fn put(self, disk: &dyn Disk, root: &Path) -> Result<(), DiskError> {
        let dir = current(root);
        disk.create(&dir.join(self.file_name())).await.at(&dir)?;
        disk.sync_dir(&dir).await.at(&dir)
    }

    pub async fn remove(self, disk: &dyn Disk, root: &Path) -> Result<(), DiskError> {
        let dir = current(root);
        if self.is_in(disk, root).await? {
            disk.remove(&dir.join(self.file_name())).await.at(&dir)?;
            disk.sync_dir(&dir).await.at(&dir)?;
        }
        Ok(())
    }
}

/// Why an order could not be given.
#[derive(Debug, thiserror::Error)]
pub enum ControlError {
    /// The order makes no sense for these directories.
    #[error("{0}")]
    Refused(String),
    /// A directory could not be used, perhaps because the bookie has never started.
    #[error("cannot use {0}")]
    Disk(#[from] DiskError),
}

/// Gives orders to the bookie that has a configuration, whether or not it is running.
#[derive(Clone)]
pub struct Control {
    pub(crate) config: BookieConfig,
    pub(crate) env: Env,
    pub(crate) disk: Arc<dyn Disk>,
}

impl Control {
    /// Touches nothing yet.
    pub fn new(config: BookieConfig, env: Env, disk: Arc<dyn Disk>) -> Self {
        Self { config, env, disk }
    }

    /// Refuses ordinary adds, or takes them again as far as the disks allow.
    pub async fn set_read_only(&self, read_only: bool) -> Result<(), ControlError> {
        self.set(Marker::ReadOnly, self.roots(), read_only).await
    }

    /// Gives up on entries that were lost here: their ledgers answer "absent" again instead of
    /// "unknown". A ledger that is then recovered may close short of an acknowledged entry.
    pub async fn accept_loss(&self) -> Result<(), ControlError> {
        self.set(Marker::AcceptLoss, self.roots(), true).await
    }

    /// Whether [`Self::accept_loss`] has yet to take effect.
    pub async fn is_accepting_loss(&self) -> Result<bool, ControlError> {
        // The bookie no longer looks in a retired directory.
        let mut in_use = Vec::new();
        for root in self.roots() {
            in_use.extend((!self.is_retired(&root).await?).then_some(root));
        }
        self.any(Marker::AcceptLoss, in_use).await
    }

    /// Has a directory's data moved to the others, or calls that off.
    pub async fn set_retiring(&self, root: &Path, retiring: bool) -> Result<(), ControlError> {
        let refuse = |problem| Err(ControlError::Refused(format!("{} {problem}", root.display())));
        if !self.roots().iter().any(|known| known == root) {
            return refuse("is not a journal or ledger directory; give it as the settings do");
        }
        if !retiring && self.is_retired(root).await? {
            return refuse("is retired already; to use it again, empty it and restart the bookie");
        }
        for roots in [&self.config.journal_dirs, &self.config.ledger_dirs] {
            let mut has_heir = false;
            for other in roots.iter().filter(|other| *other != root) {
                has_heir |= !self.any(Marker::Retire, vec![other.clone()]).await?;
            }
            if retiring && !has_heir && roots.iter().any(|known| known == root) {
                return refuse("is the last directory of its kind; add another and restart first");
            }
        }
        self.set(Marker::Retire, vec![root.to_owned()], retiring).await
    }

    /// Whether the order to retire a directory stands.
    pub async fn is_retiring(&self, root: &Path) -> Result<bool, ControlError> {
        self.any(Marker::Retire, vec![root.to_owned()]).await
    }

    /// Whether a running bookie still has files open in a retired directory, as it does in the
    /// catalog's.
    pub async fn is_still_used(&self, retired: &Path) -> Result<bool, ControlError> {
        let (disk, root) = (self.disk.clone(), retired.to_owned());
        let try_lock = async move {
            match disk.lock_dir(&root).await {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(true),
                lock => Ok(lock.at(&root).map(|_| false)?),
            }
        };
        self.env.run_blocking(try_lock).await
    }

    /// Whether a directory has been emptied, and may be taken out of the settings.
    pub async fn is_retired(&self, root: &Path) -> Result<bool, ControlError> {
        self.any(Marker::Retired, vec![root.to_owned()]).await
    }

    pub(crate) fn roots(&self) -> Vec<PathBuf> {
        [&self.config.journal_dirs[..], &self.config.ledger_dirs].concat()
    }

    async fn set(
        &self,
        marker: Marker,
        roots: Vec<PathBuf>,
        present: bool,
    ) -> Result<(), ControlError> {
        let disk = self.disk.clone();
        let set = async move {
            let mut outcomes = Vec::new();
            for root in &roots {
                outcomes.push(if present {
                    marker.put(&*disk, root).await
                } else {
                    marker.remove(&*disk, root).await
                });
            }
            // One marker is an order, so a dead disk must not keep it from the others.
            if present && outcomes.iter().any(Result::is_ok) {
                return Ok(());
            }
            Ok(outcomes.into_iter().collect::<Result<(), _>>()?)
        };
        self.env.run_blocking(set).await
    }

    async fn any(&self, marker: Marker, roots: Vec<PathBuf>) -> Result<bool, ControlError> {
        let disk = self.disk.clone();
        let look = async move {
            for root in &roots {
                if marker.is_in(&*disk, root).await? {
                    return Ok(true);
                }
            }
            Ok(false)
        };
        self.env.run_blocking(look).await
    }
}
