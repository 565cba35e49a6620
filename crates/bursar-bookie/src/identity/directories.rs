//! A bookie's directories: claiming them, and reading and writing their stamps.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bursar_store::disk::Disk;
use bursar_store::{At, DiskError, small_file};
use parking_lot::Mutex;

use super::stamp::Stamp;
use crate::control::{Marker, current};
use crate::{BookieConfig, StartError};

pub(super) const STAMP_FILE: &str = "VERSION";

/// What a directory is used for, which is also the name of the subdirectory for that.
pub(crate) const JOURNAL: &str = "journal";
pub(crate) const LEDGERS: &str = "ledgers";
pub(crate) const CATALOG: &str = "catalog";

#[derive(Clone)]
pub(crate) struct Directory {
    pub root: PathBuf,
    roles: Vec<&'static str>,
    pub(super) stamp: Option<Stamp>,
}

impl Directory {
    /// The roles in which it holds data. The catalog is none, since it can be rebuilt.
    pub(super) fn data_roles(&self) -> impl Iterator<Item = &'static str> {
        self.roles.iter().copied().filter(|role| *role != CATALOG)
    }

    pub fn data_dirs(&self) -> impl Iterator<Item = PathBuf> {
        self.data_roles().map(|role| current(&self.root).join(role))
    }

    /// Its names in stamps.
    pub(super) fn members(&self) -> impl Iterator<Item = String> {
        let members = |stamp: &Stamp| {
            Vec::from_iter(self.data_roles().map(|role| format!("{role}-{}", stamp.directory)))
        };
        self.stamp.iter().flat_map(members)
    }
}

/// Keeps other processes out of a bookie's directories for as long as a clone lives.
#[derive(Clone)]
pub(crate) struct Locks(Arc<Mutex<Vec<(PathBuf, Lock)>>>);

type Lock = Box<dyn Send + Sync>;

impl Locks {
    /// Lets an emptied directory be unmounted, unless the catalog is there.
    pub fn release(&self, directory: &Directory) {
        if !directory.roles.contains(&CATALOG) {
            self.0.lock().retain(|(root, _)| *root != directory.root);
        }
    }
}

/// Also returns `config` without the directories that have been retired. Blocks.
pub(crate) async fn claim(
    mut config: BookieConfig,
    disk: Arc<dyn Disk>,
) -> Result<(BookieConfig, Vec<Directory>, Locks), StartError> {
    for roots in [&mut config.journal_dirs, &mut config.ledger_dirs] {
        for root in roots.clone() {
            if Marker::Retired.is_in(&*disk, &root).await? {
                tracing::warn!(path = %root.display(), "ignoring a retired directory");
                roots.retain(|other| *other != root);
            }
        }
    }
    config.validate()?;
    let journals = config.journal_dirs.iter().map(|root| (root, JOURNAL));
    let ledgers = config.ledger_dirs.iter().map(|root| (root, LEDGERS));
    let mut all: Vec<Directory> = Vec::new();
    for (root, role) in journals.chain(ledgers).chain([(config.catalog_root(), CATALOG)]) {
        match all.iter_mut().find(|known| known.root == *root) {
            Some(known) if known.roles.contains(&role) => {
                let problem = format!("{} is listed twice; list it once", root.display());
                return Err(StartError::Config(problem));
            }
            Some(known) => known.roles.push(role),
            None => all.push(Directory { root: root.clone(), roles: vec![role], stamp: None }),
        }
    }
    // Nothing is created beside a directory that turns out not to be ours.
    for directory in &all {
        read_stamp(&*disk, &directory.root).await?;
    }
    let mut locks = Vec::new();
    for Directory { root, stamp, .. } in &mut all {
        disk.create_dir(root).await.at(root)?;
        let lock = match disk.lock_dir(root).await {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                return Err(StartError::DirectoryInUse(root.clone()));
            }
            lock => lock.at(root)?,
        };
        locks.push((root.clone(), lock));
        *stamp = read_stamp(&*disk, root).await?;
        if stamp.is_some() {
            // A killed process may have left it unsynced.
            disk.sync_dir(&current(root)).await.at(root)?;
        }
    }
    Ok((config, all, Locks(Arc::new(Mutex::new(locks)))))
}

/// Writes the stamps that differ from those `before`, once the subdirectories that they vouch for
/// exist. Blocks.
pub(super) async fn write_stamps(
    disk: Arc<dyn Disk>,
    before: Vec<Directory>,
    after: Vec<Directory>,
) -> Result<(), DiskError> {
    for (before, Directory { root, roles, stamp }) in before.iter().zip(&after) {
        let (current, stamp) = (current(root), stamp.as_ref().expect("it is to be stamped"));
        disk.create_dir(&current).await.at(&current)?;
        for dir in roles.iter().filter(|_| !stamp.members.is_empty()).map(|role| current.join(role))
        {
            disk.create_dir(&dir).await.at(&dir)?;
        }
        if before.stamp.as_ref() != Some(stamp) {
            small_file::replace(&*disk, &current, STAMP_FILE, &stamp.encode())
                .await
                .at(&current)?;
        }
    }
    Ok(())
}

/// `all`, with stamps that list exactly them.
pub(super) fn as_members(all: &[Directory], losses: Option<u64>) -> Vec<Directory> {
    let members: BTreeSet<_> = all.iter().flat_map(Directory::members).collect();
    let mut all = all.to_vec();
    for stamp in all.iter_mut().flat_map(|directory| &mut directory.stamp) {
        stamp.members.clone_from(&members);
        stamp.losses = losses.unwrap_or(stamp.losses);
    }
    all
}

/// Lets the bookie start without the empty directory at `root`, and returns the rest. Blocks.
pub(crate) async fn dismiss(
    disk: &Arc<dyn Disk>,
    all: &[Directory],
    root: &Path,
) -> Result<Vec<Directory>, DiskError> {
    let before: Vec<_> = all.iter().filter(|directory| directory.root != root).cloned().collect();
    let after = as_members(&before, None);
    write_stamps(disk.clone(), before, after.clone()).await?;
    Marker::Retired.put(&**disk, root).await?;
    Ok(after)
}

async fn read_stamp(disk: &dyn Disk, root: &Path) -> Result<Option<Stamp>, StartError> {
    let current = current(root);
    let refuse = |problem| StartError::Identity(format!("{} {problem}", root.display()));
    if let Some(text) = small_file::read(disk, &current, STAMP_FILE).await.at(&current)? {
        return Stamp::decode(&text).map(Some).map_err(refuse);
    }
    let names = match disk.list(&current).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        names => names.at(&current)?,
    };
    if names.iter().all(|name| name.starts_with(STAMP_FILE)) {
        return Ok(None);
    }
    Err(refuse("has files but no current/VERSION; restore that, or use an empty directory"))
}
