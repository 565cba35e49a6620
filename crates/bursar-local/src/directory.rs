//! A cluster's directory.
//!
//! | Name | Holds |
//! |---|---|
//! | `lock` | Nothing; locked while the cluster runs |
//! | `metadata.db` | The metadata, unless it is elsewhere |
//! | `metadata-uri` | Where it is, if so |
//! | `bookies` | The ids of its bookies, one a line |
//! | `bookie-N-TOKEN` | The journal and ledgers of the bookie with this id |

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use bursar_metadata::BookieId;
use bursar_runtime::Env;
use tempfile::{NamedTempFile, TempDir};

use crate::Error;

const LOCK_FILE: &str = "lock";
const METADATA_FILE: &str = "metadata.db";
const URI_FILE: &str = "metadata-uri";
const BOOKIES_FILE: &str = "bookies";
const BOOKIE_PREFIX: &str = "bookie-";

/// What a directory says of the cluster that runs, or once ran, on it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Saved {
    /// Where its metadata is.
    pub metadata_uri: String,
    /// Its bookies.
    pub bookies: Vec<BookieId>,
}

impl Saved {
    /// `None` if no cluster has been started on `dir`.
    pub fn find(dir: &Path) -> Result<Option<Self>, Error> {
        match Self::read(dir) {
            Ok(saved) => Ok((!saved.bookies.is_empty()).then_some(saved)),
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            Err(error) => Err(Error::at(dir)(error)),
        }
    }

    fn read(dir: &Path) -> io::Result<Self> {
        let bookies = match fs::read_to_string(dir.join(BOOKIES_FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => no_bookies(dir)?,
            ids => {
                ids?.lines().map(str::parse).collect::<Result<_, _>>().map_err(io::Error::other)?
            }
        };
        let metadata_uri = match fs::read_to_string(dir.join(URI_FILE)) {
            Err(error) if error.kind() == ErrorKind::NotFound => embedded_uri(dir),
            uri => uri?.trim().to_owned(),
        };
        Ok(Self { metadata_uri, bookies })
    }
}

/// New bookies must not quietly take the place of those whose list has been lost.
fn no_bookies(dir: &Path) -> io::Result<Vec<BookieId>> {
    for entry in fs::read_dir(dir)? {
        if entry?.file_name().to_string_lossy().starts_with(BOOKIE_PREFIX) {
            return Err(io::Error::other(format!(
                "its file `{BOOKIES_FILE}` is missing; list the {BOOKIE_PREFIX}* names there, one a line"
            )));
        }
    }
    Ok(Vec::new())
}

fn embedded_uri(dir: &Path) -> String {
    format!("sqlite:{}", dir.join(METADATA_FILE).display())
}

/// A directory that no other cluster can use for as long as this exists.
#[derive(Debug)]
pub(crate) struct Directory {
    path: PathBuf,
    _lock: File,
    _remover: Option<TempDir>,
}

impl Directory {
    pub fn temporary() -> Result<Self, Error> {
        let remover = TempDir::with_prefix("bursar-").map_err(Error::at(&std::env::temp_dir()))?;
        let directory = Self::lasting(remover.path())?;
        Ok(Self { _remover: Some(remover), ..directory })
    }

    pub fn lasting(path: &Path) -> Result<Self, Error> {
        fs::DirBuilder::new().recursive(true).mode(0o700).create(path).map_err(Error::at(path))?;
        let lock = File::create(path.join(LOCK_FILE)).map_err(Error::at(path))?;
        match lock.try_lock() {
            Ok(()) => Ok(Self { path: path.to_owned(), _lock: lock, _remover: None }),
            Err(TryLockError::WouldBlock) => Err(Error::InUse(path.to_owned())),
            Err(TryLockError::Error(error)) => Err(Error::at(path)(error)),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn saved(&self) -> Result<Saved, Error> {
        Saved::read(&self.path).map_err(Error::at(&self.path))
    }

    /// Adds new bookies to `ids` until there are `count`. The token in an id keeps apart the bookies
    /// of directories that share a metadata store.
    pub fn add_bookies(&self, ids: &mut Vec<BookieId>, count: usize) -> Result<(), Error> {
        for index in ids.len()..count {
            let token = Env::system().random() as u32;
            ids.push(format!("{BOOKIE_PREFIX}{index}-{token:08x}").parse()?);
        }
        self.save(BOOKIES_FILE, &Vec::from_iter(ids.iter().map(BookieId::as_str)).join("\n"))
    }

    /// Makes the directory, and what has been saved in it, survive a power cut.
    pub fn sync(&self) -> Result<(), Error> {
        let sync = |dir: &Path| File::open(dir)?.sync_all();
        sync(&self.path).and_then(|()| sync(&self.path.join(".."))).map_err(Error::at(&self.path))
    }

    pub fn save_metadata_uri(&self, uri: &str) -> Result<(), Error> {
        self.save(URI_FILE, uri)
    }

    fn save(&self, name: &str, text: &str) -> Result<(), Error> {
        let path = self.path.join(name);
        let save = || {
            let mut file = NamedTempFile::new_in(&self.path)?;
            writeln!(file, "{text}")?;
            file.as_file().sync_all()?;
            Ok(file.persist(&path).map(drop)?)
        };
        save().map_err(Error::at(&path))
    }
}
