//! A bookie's directories: claiming them, and reading and writing their stamps.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bursar_store::disk::Disk;
use bursar_store::{At, DiskError, StoreConfig, small_file};

use super::stamp::Stamp;
use crate::{BookieConfig, StartError};

const STAMP_FILE: &str = "VERSION";

/// What a directory is used for, which is also the name of the subdirectory for that.
pub(super) const JOURNAL: &str = "journal";
pub(super) const LEDGERS: &str = "ledgers";
pub(super) const CATALOG: &str = "catalog";

#[derive(Clone)]
pub(super) struct Directory {
    pub root: PathBuf,
    pub roles: Vec<&'static str>,
    pub stamp: Option<Stamp>,
}

/// Keeps other processes out of a bookie's directories for as long as it lives.
pub(crate) struct Directories {
    pub(super) all: Vec<Directory>,
    _locks: Vec<Box<dyn Send + Sync>>,
}

impl Directories {
    /// Blocks.
    pub async fn claim(config: BookieConfig, disk: Arc<dyn Disk>) -> Result<Self, StartError> {
        let journals = config.journal_dirs.iter().map(|root| (root, JOURNAL));
        let ledgers = config.ledger_dirs.iter().map(|root| (root, LEDGERS));
        let mut all: Vec<Directory> = Vec::new();
        for (root, role) in journals.chain(ledgers).chain([(catalog_root(&config), CATALOG)]) {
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
            locks.push(match disk.lock_dir(root).await {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
                    return Err(StartError::DirectoryInUse(root.clone()));
                }
                lock => lock.at(root)?,
            });
            *stamp = read_stamp(&*disk, root).await?;
        }
        Ok(Self { all, _locks: locks })
    }
}

/// Gives each directory its stamp, once the subdirectories that it vouches for exist. Blocks.
pub(super) async fn write_stamps(
    disk: Arc<dyn Disk>,
    stamped: Vec<(Directory, Stamp)>,
) -> Result<(), DiskError> {
    for (Directory { root, roles, .. }, stamp) in stamped {
        let current = current(&root);
        disk.create_dir(&current).await.at(&current)?;
        if !stamp.members.is_empty() {
            for dir in roles.iter().map(|role| current.join(role)) {
                disk.create_dir(&dir).await.at(&dir)?;
            }
        }
        small_file::replace(&*disk, &current, STAMP_FILE, &stamp.to_string()).await.at(&current)?;
    }
    Ok(())
}

async fn read_stamp(disk: &dyn Disk, root: &Path) -> Result<Option<Stamp>, StartError> {
    let current = current(root);
    let refuse = |problem| StartError::Identity(format!("{} {problem}", root.display()));
    if let Some(text) = small_file::read(disk, &current, STAMP_FILE).await.at(&current)? {
        return Stamp::parse(&text).map(Some).map_err(refuse);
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

pub(crate) fn current(root: &Path) -> PathBuf {
    root.join("current")
}

fn catalog_root(config: &BookieConfig) -> &PathBuf {
    config.index_dir.as_ref().unwrap_or(&config.ledger_dirs[0])
}

pub(crate) fn store_config(config: &BookieConfig) -> StoreConfig {
    let under =
        |roots: &[PathBuf], role| roots.iter().map(|root| current(root).join(role)).collect();
    StoreConfig {
        journal_dirs: under(&config.journal_dirs, JOURNAL),
        ledger_dirs: under(&config.ledger_dirs, LEDGERS),
        catalog_dir: current(catalog_root(config)).join(CATALOG),
        memory_bytes: config.memory_bytes,
        segment_bytes: config.segment_bytes,
    }
}
