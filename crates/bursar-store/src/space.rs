//! The store's directories: which may be written, and how full they are.
//!
//! Each holds a reserve file, which is given up bit by bit when its file system has nothing else
//! left. So fences, drops and compaction work even on a disk that something else has filled.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use bursar_runtime::Watched;
use tokio::sync::Mutex;

use crate::config::StoreConfig;
use crate::disk::{Disk, Volume};
use crate::error::{At, DiskError};
use crate::format::SegmentName;

const RESERVE_FILE: &str = "RESERVE";
/// What small files and the catalog's own upkeep may need.
const NOTES_BYTES: u64 = 256 << 10;
/// How long to wait before looking for room again.
pub(crate) const RETRY: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Role {
    Journal,
    Ledgers,
}

/// Who asks for room.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Claim {
    /// Must leave the ledger directories' reserves, and room to make them whole.
    Ordinary,
    /// Compaction and bookkeeping, without which no space comes back.
    Urgent,
}

struct Dir {
    path: PathBuf,
    role: Role,
    volume: u64,
    state: Watched<State>,
    /// Shared with all who have chosen the directory and may yet put a segment there.
    chosen: Arc<()>,
    /// The reserve file's length, and what it should be.
    reserve: Mutex<(u64, u64)>,
}

#[derive(Default)]
struct State {
    failure: Option<DiskError>,
    retiring: bool,
}

/// Directories are named by their number, journals first. Every `async` method blocks.
pub(crate) struct Space {
    disk: Arc<dyn Disk>,
    dirs: Vec<Dir>,
    catalog_volume: u64,
    pub smallest_volume_bytes: u64,
    pub segment_bytes: u64,
    full_above: f64,
    writable_below: f64,
    full_if_any: bool,
    /// Ordinary adds must be refused.
    pub full: Watched<bool>,
}

impl Space {
    pub async fn open(config: &StoreConfig, disk: Arc<dyn Disk>) -> Result<Self, DiskError> {
        let journals = config.journal_dirs.iter().map(|path| (path, Role::Journal));
        let ledgers = config.ledger_dirs.iter().map(|path| (path, Role::Ledgers));
        let (mut dirs, mut smallest_volume_bytes) = (Vec::new(), u64::MAX);
        for (path, role) in journals.chain(ledgers) {
            let volume = disk.volume(path).await.at(path)?;
            smallest_volume_bytes = smallest_volume_bytes.min(volume.total_bytes);
            let held = async { disk.open(&path.join(RESERVE_FILE)).await?.size().await };
            let held = held.await.unwrap_or(0);
            let (state, reserve) = (Watched::default(), Mutex::new((held, held)));
            dirs.push(Dir {
                path: path.clone(),
                role,
                volume: volume.id,
                state,
                chosen: Arc::default(),
                reserve,
            });
        }
        let catalog_home = config.catalog_dir.parent().unwrap_or(&config.catalog_dir);
        Ok(Self {
            catalog_volume: disk.volume(catalog_home).await.at(catalog_home)?.id,
            disk,
            dirs,
            smallest_volume_bytes,
            segment_bytes: 0,
            full_above: config.full_above,
            writable_below: config.writable_below,
            full_if_any: config.full_if_any,
            full: Watched::new(false),
        })
    }

    pub fn dirs(&self, role: Role) -> impl Iterator<Item = (usize, &Path)> {
        let dirs = self.dirs.iter().enumerate();
        dirs.filter(move |(_, dir)| dir.role == role).map(|(number, dir)| (number, &*dir.path))
    }

    pub fn path(&self, dir: usize) -> &Path {
        &self.dirs[dir].path
    }

    pub fn number(&self, path: &Path) -> Option<usize> {
        self.dirs.iter().position(|dir| dir.path == path)
    }

    pub fn same_volume(&self, a: usize, b: usize) -> bool {
        self.dirs[a].volume == self.dirs[b].volume
    }

    /// Whether any journal is on a ledger directory's file system.
    pub fn journals_share_a_volume(&self) -> bool {
        let shares =
            |journal| self.dirs(Role::Ledgers).any(|(dir, _)| self.same_volume(journal, dir));
        self.dirs(Role::Journal).any(|(journal, _)| shares(journal))
    }

    pub fn is_usable(&self, dir: usize) -> bool {
        self.dirs[dir].state.read(|state| state.failure.is_none() && !state.retiring)
    }

    /// The error that ended writing to a directory.
    pub fn check(&self, dir: usize) -> Result<(), DiskError> {
        self.dirs[dir].state.read(|state| state.failure.clone()).map_or(Ok(()), Err)
    }

    /// An error if no directory is left for `role`.
    pub fn check_any(&self, role: Role) -> Result<(), DiskError> {
        if self.dirs(role).any(|(dir, _)| self.is_usable(dir)) {
            return Ok(());
        }
        self.dirs(role).try_for_each(|(dir, _)| self.check(dir))
    }

    /// Unless the disk was merely full, a failed write or sync is final for its directory: a
    /// retry that succeeds would prove nothing.
    pub fn blame(&self, dir: usize, error: &DiskError) {
        if !error.is_exhaustion() && self.check(dir).is_ok() {
            tracing::error!(%error, "a directory has failed, so nothing more is written there");
            self.dirs[dir].state.update(|state| state.failure = Some(error.clone()));
        }
    }

    /// False, with nothing changed, if that would leave its role without a directory.
    pub fn set_retiring(&self, dir: usize, retiring: bool) -> bool {
        let mut others = self.dirs(self.dirs[dir].role).filter(|(other, _)| *other != dir);
        let allowed = !retiring || others.any(|(other, _)| self.is_usable(other));
        self.dirs[dir].state.update(|state| state.retiring = retiring && allowed);
        allowed
    }

    pub fn is_retiring(&self, dir: usize) -> bool {
        self.dirs[dir].state.read(|state| state.retiring)
    }

    async fn free_bytes(&self, dir: usize) -> u64 {
        self.disk.volume(self.path(dir)).await.map_or(0, |volume| volume.free_bytes)
    }

    /// The usable directories of a role, those with the most free space first. Each comes with a
    /// token to hold while it is written to.
    pub async fn by_free_space(&self, role: Role) -> Vec<(usize, Arc<()>)> {
        let mut dirs = Vec::new();
        for (dir, _) in self.dirs(role) {
            let chosen = self.dirs[dir].chosen.clone();
            if self.is_usable(dir) {
                dirs.push((std::cmp::Reverse(self.free_bytes(dir).await), (dir, chosen)));
            }
        }
        dirs.sort_unstable();
        dirs.into_iter().map(|(_, dir)| dir).collect()
    }

    /// Whether a directory that is being retired has no segment, and will get none.
    pub async fn is_vacant(&self, dir: usize) -> bool {
        let is_segment = |name: &String| SegmentName::parse(name).is_some();
        self.is_retiring(dir)
            && Arc::strong_count(&self.dirs[dir].chosen) == 1
            && self.disk.list(self.path(dir)).await.is_ok_and(|names| !names.iter().any(is_segment))
    }

    /// Whether `bytes` can be written to `dir`, after drawing on its file system's reserves.
    pub async fn make_room(&self, dir: usize, bytes: u64, claim: Claim) -> bool {
        let neighbours = || self.dirs.iter().filter(|other| other.volume == self.dirs[dir].volume);
        let is_kept = |other: &&Dir| claim == Claim::Ordinary && other.role == Role::Ledgers;
        let mut needed = bytes + NOTES_BYTES;
        for other in Vec::from_iter(neighbours().filter(is_kept)) {
            let (held, wanted) = *other.reserve.lock().await;
            needed += wanted.saturating_sub(held);
        }
        let mut missing = needed.saturating_sub(self.free_bytes(dir).await);
        for other in Vec::from_iter(neighbours().filter(|other| !is_kept(other))) {
            let (held, _) = &mut *other.reserve.lock().await;
            let given = missing.min(*held);
            let path = other.path.join(RESERVE_FILE);
            let shrink = async {
                let file = self.disk.open(&path).await?;
                file.truncate(*held - given).await?;
                // Some file systems reuse blocks only once their release is durable.
                file.sync().await
            };
            if given > 0 && shrink.await.is_ok() {
                *held -= given;
                missing -= given;
            }
        }
        missing == 0
    }

    pub async fn make_room_for_notes(&self, dir: usize) {
        self.make_room(dir, 0, Claim::Urgent).await;
    }

    pub async fn make_room_for_catalog(&self, bytes: u64) {
        if let Some(dir) = self.dirs.iter().position(|dir| dir.volume == self.catalog_volume) {
            self.make_room(dir, bytes, Claim::Urgent).await;
        }
    }

    /// Decides whether the store is full. It stays so until well below the limit.
    pub async fn measure(&self) {
        let was_full = self.full.read(|full| *full);
        let journals = self.dirs(Role::Journal).count() as u64;
        let (mut journals_fit, mut any_ledgers_fit, mut all_ledgers_fit) = (true, false, true);
        for (number, dir) in self.dirs.iter().enumerate() {
            let Ok(Volume { total_bytes, free_bytes, .. }) = self.disk.volume(&dir.path).await
            else {
                continue;
            };
            // What has been acknowledged must still be sealed, and the reserve be whole again.
            let (held, wanted) = *dir.reserve.lock().await;
            let segments = if dir.role == Role::Journal { 2 } else { 2 + 4 * journals };
            let margin = (segments + u64::from(was_full)) * self.segment_bytes;
            let fits = free_bytes >= margin + wanted.saturating_sub(held);
            let used = 1.0 - free_bytes as f64 / total_bytes as f64;
            let limit = if was_full { self.writable_below } else { self.full_above };
            match dir.role {
                _ if !self.is_usable(number) => {}
                Role::Journal => journals_fit &= fits,
                Role::Ledgers if fits && used <= limit => any_ledgers_fit = true,
                Role::Ledgers => all_ledgers_fit = false,
            }
        }
        let ledgers_fit = any_ledgers_fit && (all_ledgers_fit || !self.full_if_any);
        let full = !(journals_fit && ledgers_fit);
        if full != was_full {
            self.full.update(|known| *known = full);
        }
    }

    /// Resizes the reserves where there is room. They follow `stored_bytes` up to what one
    /// compaction or one new segment needs, so that a small store stays small.
    pub async fn replenish(&self, stored_bytes: u64) {
        let segment = (self.segment_bytes / 4 * 5).min(stored_bytes.next_power_of_two());
        for (number, dir) in self.dirs.iter().enumerate() {
            let (held, wanted) = &mut *dir.reserve.lock().await;
            *wanted = segment + 4 * NOTES_BYTES;
            let spare = self.free_bytes(number).await.saturating_sub(self.segment_bytes);
            let may_grow = *held < *wanted && spare >= *wanted - *held;
            if self.is_usable(number) && (may_grow || *held > 4 * *wanted) {
                let path = dir.path.join(RESERVE_FILE);
                let resize = async {
                    let file = match self.disk.open(&path).await {
                        Err(error) if error.kind() == io::ErrorKind::NotFound => {
                            self.disk.create(&path).await
                        }
                        file => file,
                    };
                    if may_grow {
                        file?.reserve(*wanted).await
                    } else {
                        file?.truncate(*wanted).await
                    }
                };
                match resize.await {
                    Ok(()) => *held = *wanted,
                    Err(error) => tracing::debug!(%error, "cannot resize a reserve"),
                }
            }
        }
    }
}
