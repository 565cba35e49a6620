//! Finding, creating and connecting to the file.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{DirBuilderExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::time::Duration;

use bursar_runtime::Watched;
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, OpenFlags, TransactionBehavior};
use tokio::time::Instant;

use super::rows::SCHEMA;
use crate::{ConnectOptions, Error, Result};

/// "Brsr" and the schema's version, both in the file's header.
const APPLICATION_ID: i32 = 0x4272_7372;
const SCHEMA_VERSION: i32 = 1;

/// SQLite's own pauses grow to 100 ms, though a lock is held for about one sync.
const BUSY_PAUSE: Duration = Duration::from_millis(1);
const BUSY_TRIES: i32 = 1000;

/// Lets the sessions of one process on one file wake each other, by the file's real path.
static NUDGES: Mutex<BTreeMap<PathBuf, Weak<Watched<u64>>>> = Mutex::new(BTreeMap::new());

pub(super) struct Database {
    pub location: String,
    /// Free of links, so that every process finds the same session locks beside it.
    pub path: PathBuf,
    /// Counts this process's commits and ended sessions.
    pub nudges: Arc<Watched<u64>>,
}

enum Contents {
    Nothing,
    Ours,
    Foreign,
}

impl Database {
    pub(super) fn locate(path: &Path, create: bool) -> Result<Self> {
        let location = format!("sqlite:{}", path.display());
        let path = match fs::canonicalize(path) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error),
            Err(_) if create => make_room(path),
            Err(_) => return Err(Error::NoCluster(location)),
            Ok(path) => Ok(path),
        };
        let path = path.map_err(|error| Error::Store {
            location: location.clone(),
            reason: error.to_string(),
        })?;
        let mut all = NUDGES.lock();
        if create {
            // It will hold ledgers' passwords, and SQLite gives its other files the same mode.
            // Closing a file drops this process's locks on it, so nobody may connect meanwhile.
            // Unless the file exists, SQLite meets any error again and reports it.
            let _ = File::options().write(true).create_new(true).mode(0o600).open(&path);
        }
        all.retain(|_, nudges| nudges.strong_count() > 0);
        let nudges = all.get(&path).and_then(Weak::upgrade).unwrap_or_default();
        all.insert(path.clone(), Arc::downgrade(&nudges));
        Ok(Self { location, path, nudges })
    }

    pub(super) fn nudge(&self) {
        self.nudges.update(|count| *count += 1);
    }

    pub(super) fn failure(&self, reason: impl Display) -> Error {
        Error::Store { location: self.location.clone(), reason: reason.to_string() }
    }

    /// For a statement that has changed nothing.
    pub(super) fn error(&self, error: rusqlite::Error) -> Error {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => Error::Unreachable(self.location.clone()),
            _ => self.failure(error),
        }
    }

    pub(super) fn connect(&self) -> Result<Connection> {
        self.connect_with(OpenFlags::empty()).map_err(|error| self.error(error))
    }

    fn connect_with(&self, flags: OpenFlags) -> rusqlite::Result<Connection> {
        let flags = flags | OpenFlags::SQLITE_OPEN_READ_WRITE | OpenFlags::SQLITE_OPEN_NO_MUTEX;
        let mut connection = Connection::open_with_flags(&self.path, flags)?;
        connection.busy_handler(Some(|tries| {
            std::thread::sleep(BUSY_PAUSE);
            tries < BUSY_TRIES
        }))?;
        connection.execute_batch("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON")?;
        Ok(connection)
    }

    /// Connects, having checked that the file is ours or, if asked to, made it so.
    pub(super) fn connect_first(&self, options: &ConnectOptions) -> Result<Connection> {
        let deadline = Instant::now() + options.connect_timeout;
        loop {
            match self.prepare(options.create).map_err(|error| self.error(error)) {
                Ok((connection, Contents::Ours)) => return Ok(connection),
                Ok((_, Contents::Nothing)) => return Err(Error::NoCluster(self.location.clone())),
                Ok((_, Contents::Foreign)) => {
                    return Err(self.failure(
                        "the file belongs to another program or a newer Bursar; name another file",
                    ));
                }
                // When two processes switch to WAL at once, SQLite refuses one without waiting.
                Err(Error::Unreachable(_)) if Instant::now() < deadline => {
                    std::thread::sleep(BUSY_PAUSE);
                }
                Err(error) => return Err(error),
            }
        }
    }

    fn prepare(&self, create: bool) -> rusqlite::Result<(Connection, Contents)> {
        let flags = if create { OpenFlags::SQLITE_OPEN_CREATE } else { OpenFlags::empty() };
        let mut connection = self.connect_with(flags)?;
        if create && matches!(contents(&connection)?, Contents::Nothing) {
            connection.pragma_update(None, "journal_mode", "WAL")?;
            let setup = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
            if matches!(contents(&setup)?, Contents::Nothing) {
                setup.execute_batch(SCHEMA)?;
                setup.pragma_update(None, "application_id", APPLICATION_ID)?;
                setup.pragma_update(None, "user_version", SCHEMA_VERSION)?;
            }
            setup.commit()?;
        }
        let contents = contents(&connection)?;
        Ok((connection, contents))
    }
}

fn contents(connection: &Connection) -> rusqlite::Result<Contents> {
    let query = "SELECT application_id, user_version, (SELECT count(*) FROM sqlite_schema)
                 FROM pragma_application_id, pragma_user_version";
    connection.query_row(query, [], |row| {
        Ok(match row.try_into()? {
            (0, 0, 0) => Contents::Nothing,
            (APPLICATION_ID, SCHEMA_VERSION, 1..) => Contents::Ours,
            _ => Contents::Foreign,
        })
    })
}

/// Durably creates the directories above `path`, and returns its real path.
fn make_room(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    let (Some(directory), Some(name)) = (path.parent(), path.file_name()) else {
        return Err(io::ErrorKind::InvalidFilename.into());
    };
    let missing = directory.ancestors().take_while(|ancestor| !ancestor.exists()).count();
    fs::DirBuilder::new().recursive(true).mode(0o700).create(directory)?;
    for parent in directory.ancestors().skip(1).take(missing) {
        File::open(parent)?.sync_all()?;
    }
    Ok(fs::canonicalize(directory)?.join(name))
}
