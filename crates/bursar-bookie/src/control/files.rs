//! Looks at a bookie's files, whether or not it is running.

use std::io;
use std::path::{Path, PathBuf};

use bursar_store::inspect::{Checkpoint, segment_id};
use bursar_store::{At, DiskError};

use super::{Control, ControlError};

/// What a file is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    /// A segment that is being written, or waits to be sealed.
    Journal,
    /// A sealed segment, which does the job of BookKeeper's entry log.
    Sealed,
    /// A file of the catalog.
    Index,
}

/// One of a bookie's files.
#[derive(Clone, Debug)]
pub struct DataFile {
    /// Where it is.
    pub path: PathBuf,
    /// Its length.
    pub bytes: u64,
}

impl Control {
    /// The files of one kind, oldest segment first. A running bookie may remove any of them at any
    /// time. Blocks, and looks at the machine's own file systems.
    pub fn files(&self, kind: FileKind) -> Result<Vec<DataFile>, ControlError> {
        let store = self.config.for_store(0);
        let dirs = match kind {
            FileKind::Journal => store.journal_dirs,
            FileKind::Sealed => store.ledger_dirs,
            FileKind::Index => vec![store.catalog_dir],
        };
        let mut files = Vec::new();
        dirs.iter().try_for_each(|dir| gather(dir, &mut files))?;
        files.retain(|file| kind == FileKind::Index || segment_id(&file.path).is_some());
        files.sort_by_cached_key(|file| (segment_id(&file.path), file.path.clone()));
        Ok(files)
    }

    /// Where the bookie's next start would take up, unless it has never run.
    pub async fn checkpoint(&self) -> Result<Option<Checkpoint>, ControlError> {
        let (disk, dirs) = (self.disk.clone(), self.config.for_store(0).journal_dirs);
        let read = async move { Checkpoint::read(&*disk, &dirs).await.at(&dirs[0]) };
        Ok(self.env.run_blocking(read).await?)
    }
}

fn gather(dir: &Path, files: &mut Vec<DataFile>) -> Result<(), DiskError> {
    for entry in unless_gone(dir.read_dir()).at(dir)?.into_iter().flatten() {
        let path = entry.at(dir)?.path();
        match unless_gone(path.symlink_metadata()).at(&path)? {
            Some(found) if found.is_dir() => gather(&path, files)?,
            Some(found) => files.push(DataFile { path, bytes: found.len() }),
            None => {}
        }
    }
    Ok(())
}

fn unless_gone<T>(outcome: io::Result<T>) -> io::Result<Option<T>> {
    match outcome {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
        outcome => outcome.map(Some),
    }
}
