use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustix::io::Errno;

/// A disk operation that failed, and where.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct DiskError {
    path: PathBuf,
    cause: Arc<io::Error>,
}

impl DiskError {
    /// Whether space, a quota or file handles ran out, which says nothing against the disk.
    pub(crate) fn is_exhaustion(&self) -> bool {
        matches!(self.cause.kind(), io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded)
            || matches!(Errno::from_io_error(&self.cause), Some(Errno::MFILE | Errno::NFILE))
    }
}

/// Adds the path to an I/O error.
pub trait At<T> {
    /// Blames `path`.
    fn at(self, path: &Path) -> Result<T, DiskError>;
}

impl<T> At<T> for io::Result<T> {
    fn at(self, path: &Path) -> Result<T, DiskError> {
        self.map_err(|cause| DiskError { path: path.to_owned(), cause: Arc::new(cause) })
    }
}
