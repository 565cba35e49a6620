//! The real disk, on Linux and macOS.

use std::fs::{self, TryLockError};
use std::io;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use async_trait::async_trait;
use bytes::Bytes;
use fjall::config::{FilterPolicy, PartitioningPolicy};

use crate::blocks::Blocks;
use crate::disk::{BLOCK_BYTES, Disk, File, Table, Volume};

/// The machine's file systems. Files are private to their user and bypass the page cache where
/// they can.
#[derive(Clone, Copy, Debug, Default)]
pub struct SystemDisk;

#[async_trait]
impl Disk for SystemDisk {
    async fn create_dir(&self, dir: &Path) -> io::Result<()> {
        let dir = std::path::absolute(dir)?;
        let missing = dir.ancestors().take_while(|dir| !dir.exists()).count();
        fs::DirBuilder::new().recursive(true).mode(0o700).create(&dir)?;
        for parent in dir.ancestors().skip(1).take(missing) {
            self.sync_dir(parent).await?;
        }
        Ok(())
    }

    async fn lock_dir(&self, dir: &Path) -> io::Result<Box<dyn Send + Sync>> {
        let handle = fs::File::open(dir)?;
        handle.try_lock().map_err(|error: TryLockError| io::Error::from(error))?;
        Ok(Box::new(DirLock(handle)))
    }

    async fn list(&self, dir: &Path) -> io::Result<Vec<String>> {
        fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
    }

    async fn sync_dir(&self, dir: &Path) -> io::Result<()> {
        fs::File::open(dir)?.sync_all()
    }

    async fn volume(&self, dir: &Path) -> io::Result<Volume> {
        let usage = rustix::fs::statvfs(dir)?;
        Ok(Volume {
            id: fs::metadata(dir)?.dev(),
            total_bytes: usage.f_blocks * usage.f_frsize,
            free_bytes: usage.f_bavail * usage.f_frsize,
        })
    }

    async fn create(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        open(fs::File::options().create(true).truncate(true), path)
    }

    async fn open(&self, path: &Path) -> io::Result<Arc<dyn File>> {
        open(&mut fs::File::options(), path)
    }

    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()> {
        fs::rename(from, to)
    }

    async fn remove(&self, path: &Path) -> io::Result<()> {
        fs::remove_file(path)
    }

    async fn open_table(&self, dir: &Path) -> io::Result<Arc<dyn Table>> {
        self.create_dir(dir).await?;
        let open = || {
            let database = fjall::Database::builder(dir)
                .cache_size(1 << 20)
                .max_cached_files(Some(32))
                .worker_threads(1)
                .open()?;
            let rows = database.keyspace("catalog", keyspace_options)?;
            fjall::Result::Ok(LsmTable { rows, removed: AtomicUsize::new(0), _database: database })
        };
        Ok(Arc::new(open().map_err(table_error)?))
    }

    async fn remove_table(&self, dir: &Path) -> io::Result<()> {
        fs::remove_dir_all(dir)
    }
}

struct DirLock(fs::File);

impl Drop for DirLock {
    /// Closing is not enough: a child that another thread is starting holds a copy for a moment.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}

fn open(options: &mut fs::OpenOptions, path: &Path) -> io::Result<Arc<dyn File>> {
    let file = options.read(true).write(true).mode(0o600).open(path)?;
    // A file system without direct I/O refuses this, and its buffered I/O is as safe.
    #[cfg(target_os = "linux")]
    let _ = rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::DIRECT);
    #[cfg(target_os = "macos")]
    let _ = rustix::fs::fcntl_nocache(&file, true);
    Ok(Arc::new(SystemFile(file)))
}

struct SystemFile(fs::File);

#[async_trait]
impl File for SystemFile {
    async fn size(&self) -> io::Result<u64> {
        Ok(self.0.metadata()?.len())
    }

    async fn read_at(&self, offset: u64, len: usize) -> io::Result<Bytes> {
        let mut blocks = Blocks::zeroed(len);
        let mut filled = 0;
        while filled < len && filled % BLOCK_BYTES == 0 {
            match self.0.read_at(&mut blocks[filled..], offset + filled as u64) {
                Ok(0) => break,
                Ok(read) => filled += read,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
                Err(error) => return Err(error),
            }
        }
        blocks.resize(filled);
        Ok(blocks.freeze())
    }

    async fn write_at(&self, offset: u64, blocks: &[u8]) -> io::Result<()> {
        self.0.write_all_at(blocks, offset)
    }

    async fn reserve(&self, len: u64) -> io::Result<()> {
        match rustix::fs::fallocate(&self.0, rustix::fs::FallocateFlags::empty(), 0, len) {
            Err(rustix::io::Errno::OPNOTSUPP) => self.0.set_len(len.max(self.size().await?)),
            outcome => Ok(outcome?),
        }
    }

    async fn truncate(&self, len: u64) -> io::Result<()> {
        self.0.set_len(len)
    }

    /// The standard library uses `F_FULLFSYNC` on macOS.
    async fn sync(&self) -> io::Result<()> {
        self.0.sync_data()
    }
}

/// Every lookup is a short scan, which no filter helps. An index that is read whole, as it is by
/// default in the upper levels, would not fit in the cache and be read again for each.
fn keyspace_options() -> fjall::KeyspaceCreateOptions {
    fjall::KeyspaceCreateOptions::default()
        .filter_policy(FilterPolicy::disabled())
        .index_block_partitioning_policy(PartitioningPolicy::all(true))
}

/// Rows are only ever ingested as sorted runs, so there is no log to replay at start.
struct LsmTable {
    rows: fjall::Keyspace,
    /// Rows removed since the last full compaction.
    removed: AtomicUsize,
    _database: fjall::Database,
}

#[async_trait]
impl Table for LsmTable {
    async fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> io::Result<Vec<(Bytes, Bytes)>> {
        let rows = self.rows.range(from..=to).take(limit).map(|row| {
            let (key, value) = row.into_inner().map_err(table_error)?;
            Ok((Bytes::copy_from_slice(&key), Bytes::copy_from_slice(&value)))
        });
        rows.collect()
    }

    async fn apply(&self, changes: Vec<(Bytes, Option<Bytes>)>) -> io::Result<()> {
        let removals = changes.iter().filter(|(_, value)| value.is_none()).count();
        let ingest = || {
            let mut run = self.rows.start_ingestion()?;
            for (key, value) in changes {
                match value {
                    Some(value) => run.write(&*key, &*value)?,
                    None => run.write_tombstone(&*key)?,
                }
            }
            run.finish()
        };
        ingest().map_err(table_error)?;
        // Left alone, the tree would keep removed rows until enough new ones pushed them down.
        let removed = self.removed.fetch_add(removals, Ordering::Relaxed) + removals;
        // Its own compaction ends for good at its first error, such as a full disk.
        let is_neglected = self.rows.l0_table_count() > 32;
        if is_neglected || removed > 1000 && removed * 4 > self.rows.approximate_len() {
            self.removed.store(0, Ordering::Relaxed);
            if let Err(error) = self.rows.major_compact() {
                tracing::warn!(%error, "cannot compact the catalog");
            }
        }
        Ok(())
    }
}

/// Keeps the kind of the underlying error, which says whether the disk was only full.
fn table_error(error: fjall::Error) -> io::Error {
    match error {
        fjall::Error::Io(error) | fjall::Error::Storage(fjall::LsmError::Io(error)) => error,
        other => io::Error::new(io::ErrorKind::InvalidData, other),
    }
}
