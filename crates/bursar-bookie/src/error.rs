use std::io;
use std::path::PathBuf;

use bursar_store::DiskError;

/// Why a bookie did not start. Each message is one line that says what to do.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StartError {
    /// The configuration cannot work.
    #[error("{0}")]
    Config(String),
    /// The port could not be bound.
    #[error("cannot listen on {address}: {cause}; stop what uses that port, or choose another")]
    Listen {
        /// The host and port.
        address: String,
        /// What the system said.
        cause: io::Error,
    },
    /// Another bookie is running on a directory.
    #[error("{} is in use by another bookie; stop that one, or choose another directory", .0.display())]
    DirectoryInUse(PathBuf),
    /// The directories, the id and the cluster do not belong together. No data was changed.
    #[error("{0}")]
    Identity(String),
    /// A file could not be read or written.
    #[error("cannot use {0}")]
    Disk(DiskError),
    /// The metadata store could not be used.
    #[error(transparent)]
    Metadata(#[from] bursar_metadata::Error),
}

impl From<DiskError> for StartError {
    fn from(error: DiskError) -> Self {
        Self::Disk(error)
    }
}
