//! Follows the orders that [`Control`](crate::Control) leaves, and the disks' fullness.

use std::sync::Arc;
use std::time::Duration;

use bursar_runtime::Watched;
use bursar_store::DiskError;

use super::{Result, Upkeep, mender};
use crate::control::Marker;
use crate::identity::directories::{Directory, Locks, dismiss};

const INTERVAL: Duration = Duration::from_secs(1);

pub(crate) struct Orders {
    upkeep: Upkeep,
    directories: Vec<Directory>,
    locks: Locks,
    always_read_only: bool,
    ordered_read_only: bool,
    draining: Arc<Watched<bool>>,
    /// For whatever reason.
    read_only: Arc<Watched<bool>>,
}

struct Found {
    directories: Vec<Directory>,
    read_only: bool,
    accept_loss: bool,
}

impl Orders {
    /// Sets `read_only` before it returns.
    pub async fn new(
        upkeep: Upkeep,
        directories: Vec<Directory>,
        locks: Locks,
        always_read_only: bool,
        draining: Arc<Watched<bool>>,
        read_only: Arc<Watched<bool>>,
    ) -> Self {
        let mut orders = Self {
            upkeep,
            directories,
            locks,
            always_read_only,
            ordered_read_only: false,
            draining,
            read_only,
        };
        orders.follow().await;
        orders.publish_mode();
        orders
    }

    pub async fn run(mut self) {
        loop {
            let full = self.publish_mode();
            if tokio::time::timeout(INTERVAL, self.upkeep.store.fullness_changed(full))
                .await
                .is_err()
            {
                self.follow().await;
            }
        }
    }

    async fn follow(&mut self) {
        if let Err(error) = self.try_follow().await {
            tracing::warn!(%error, "cannot follow the operator's orders");
        }
    }

    /// Returns whether the store is full.
    fn publish_mode(&self) -> bool {
        let (full, ordered) =
            (self.upkeep.store.is_full(), self.ordered_read_only || self.always_read_only);
        let ordered = ordered || self.draining.read(|draining| *draining);
        if self.read_only.read(|read_only| *read_only) != (full || ordered) {
            tracing::warn!(
                disks_full = full,
                ordered,
                "now {}",
                if full || ordered { "read-only" } else { "writable" }
            );
            self.read_only.update(|read_only| *read_only = full || ordered);
        }
        full
    }

    async fn try_follow(&mut self) -> Result<()> {
        let env = &self.upkeep.env;
        let found = env
            .run_blocking(look(self.upkeep.clone(), self.directories.clone(), self.locks.clone()))
            .await?;
        (self.directories, self.ordered_read_only) = (found.directories, found.read_only);
        if found.accept_loss && mender::accept_loss(&self.upkeep).await? {
            let (disk, directories) = (self.upkeep.disk.clone(), self.directories.clone());
            let remove = async move {
                for directory in directories {
                    Marker::AcceptLoss.remove(&*disk, &directory.root).await?;
                }
                Ok::<_, DiskError>(())
            };
            env.run_blocking(remove).await?;
        }
        Ok(())
    }
}

/// Reads the markers, and moves retirements along. Blocks.
async fn look(
    upkeep: Upkeep,
    directories: Vec<Directory>,
    locks: Locks,
) -> std::result::Result<Found, DiskError> {
    let Upkeep { store, disk, .. } = &upkeep;
    let mut found =
        Found { directories: directories.clone(), read_only: false, accept_loss: false };
    for directory in &directories {
        // A directory that cannot be listed must not hide the orders in the others.
        let has =
            async |marker: Marker| marker.is_in(&**disk, &directory.root).await.unwrap_or(false);
        found.read_only |= has(Marker::ReadOnly).await;
        found.accept_loss |= has(Marker::AcceptLoss).await;
        let retire = has(Marker::Retire).await;
        let mut is_vacant = retire;
        for dir in Vec::from_iter(directory.data_dirs()) {
            is_vacant &= store.set_retiring(&dir, retire) && store.is_vacant(&dir).await;
        }
        if is_vacant {
            locks.release(directory);
            found.directories = dismiss(disk, &found.directories, &directory.root).await?;
            tracing::info!(path = %directory.root.display(), "retired a directory");
        }
    }
    Ok(found)
}
