//! A session lives while a process holds the lock on its file, `<database>-sessions/<id>@<host>`.
//! The kernel frees the lock however the process ends.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Arc, LazyLock};

use super::database::Database;
use crate::{Result, SessionId};

static HOST: LazyLock<String> =
    LazyLock::new(|| rustix::system::uname().nodename().to_string_lossy().into_owned());

/// Keeps a session alive until it is dropped.
pub(super) struct SessionLock {
    database: Arc<Database>,
    session: SessionId,
    _file: File,
}

impl SessionLock {
    /// Starts a session, unless another host may have one.
    pub(super) fn take(database: &Arc<Database>, session: SessionId) -> Result<Self> {
        let directory = database.sessions_directory();
        let failed = |error| database.failure(format!("{}: {error}", directory.display()));
        let file = create_locked(&directory, &database.session_file(session)).map_err(failed)?;
        let lock = Self { database: Arc::clone(database), session, _file: file };
        // Each host shows itself before it looks, so that two cannot miss each other.
        match sweep(&directory).map_err(failed)? {
            None => Ok(lock),
            Some(host) => Err(database.failure(format!(
                "host {host} has it open, and SQLite serves one host only; use ZooKeeper, or if \
                 nothing runs there any more, delete {}",
                directory.display()
            ))),
        }
    }
}

impl Drop for SessionLock {
    fn drop(&mut self) {
        // A file that stays is unlocked, and swept later. The directory goes only if empty.
        let _ = fs::remove_file(self.database.session_file(self.session));
        let _ = fs::remove_dir(self.database.sessions_directory());
        self.database.nudge();
    }
}

impl Database {
    fn sessions_directory(&self) -> PathBuf {
        let mut directory = self.path.clone();
        directory.as_mut_os_string().push("-sessions");
        directory
    }

    fn session_file(&self, session: SessionId) -> PathBuf {
        self.sessions_directory().join(format!("{:016x}@{}", session.0, *HOST))
    }

    pub(super) fn is_alive(&self, session: SessionId) -> Result<bool> {
        let state = probe(&self.session_file(session)).map_err(|error| self.failure(error))?;
        Ok(matches!(state, Probe::Held))
    }
}

enum Probe {
    Held,
    /// The file, which its creator cannot lock until this is dropped.
    Free(File),
    Missing,
}

fn probe(path: &Path) -> io::Result<Probe> {
    let file = match File::open(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => return Ok(Probe::Missing),
        file => file?,
    };
    match file.try_lock_shared() {
        Ok(()) => Ok(Probe::Free(file)),
        Err(TryLockError::WouldBlock) => Ok(Probe::Held),
        Err(TryLockError::Error(error)) => Err(error),
    }
}

/// Tries again if others tidy away the directory, or the file before it is locked.
fn create_locked(directory: &Path, path: &Path) -> io::Result<File> {
    loop {
        if let Err(error) = fs::DirBuilder::new().mode(0o700).create(directory)
            && (error.kind() != ErrorKind::AlreadyExists
                || directory.is_symlink() && !directory.exists())
        {
            return Err(error);
        }
        let file = match File::create_new(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => continue,
            file => file?,
        };
        file.lock()?;
        if path.try_exists()? {
            return Ok(file);
        }
    }
}

/// Deletes the files of this host's dead sessions, and names another host that has any. Locks
/// cannot be trusted between hosts, so its sessions all count as alive.
fn sweep(directory: &Path) -> io::Result<Option<String>> {
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        match entry.file_name().to_string_lossy().split_once('@') {
            Some((_, host)) if host != *HOST => return Ok(Some(host.to_owned())),
            Some(_) => {
                if let Probe::Free(_held) = probe(&entry.path())? {
                    // Another sweep may get there first.
                    let _ = fs::remove_file(entry.path());
                }
            }
            None => {}
        }
    }
    Ok(None)
}
