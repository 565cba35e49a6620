use std::io;
use std::path::{Path, PathBuf};

use bursar_metadata::BookieId;

use crate::builder::MAX_BOOKIES;

/// Why a cluster, or one of its bookies, did not start.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The number of bookies is out of range.
    #[error("a local cluster cannot have {0} bookies; choose from 1 to {MAX_BOOKIES}")]
    BookieCount(usize),
    /// The directory has more bookies than were asked for, and their ledgers may need them all.
    #[error("{dir} holds {held} bookies; run at least that many, or use another directory")]
    FewerBookies {
        /// The cluster's directory.
        dir: PathBuf,
        /// How many it has.
        held: usize,
    },
    /// Another cluster is running on the directory.
    #[error("{0} is in use by another cluster; stop that one, or use another directory")]
    InUse(PathBuf),
    /// A bookie started, but could not enter the registry.
    #[error("bookie {0} could not register; check the metadata store, and that no copy of it runs")]
    NotRegistered(BookieId),
    /// A file or directory could not be used.
    #[error("cannot use {}: {reason}", path.display())]
    File {
        /// Which.
        path: PathBuf,
        /// Why.
        reason: io::Error,
    },
    /// The system would not give the cluster its threads.
    #[error("cannot start the cluster's threads: {0}")]
    Threads(io::Error),
    /// The metadata store could not be used.
    #[error(transparent)]
    Metadata(#[from] bursar_metadata::Error),
    /// A bookie refused to start.
    #[error(transparent)]
    Bookie(#[from] bursar_bookie::StartError),
}

impl Error {
    pub(crate) fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        |reason| Self::File { path: path.to_owned(), reason }
    }
}
