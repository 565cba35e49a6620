//! The one way to the disk, so that the simulator can tear, drop and fail writes.
//!
//! The methods are `async` so that a simulated disk can take time and lose power between any two
//! calls. A real disk blocks instead, so call them only under `Env::spawn_thread` or
//! `Env::run_blocking`.

use std::io;
use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;

/// Offsets, lengths and buffer addresses of all reads and writes are multiples of this.
pub const BLOCK_BYTES: usize = 4096;

/// File systems. New, renamed and removed names survive a power cut only after `sync_dir`.
#[async_trait]
pub trait Disk: Send + Sync {
    /// Creates a directory and its missing parents, durably.
    async fn create_dir(&self, dir: &Path) -> io::Result<()>;
    /// Claims a directory until the guard is dropped or the process dies, without changing it.
    /// Fails with `WouldBlock` if it is taken.
    async fn lock_dir(&self, dir: &Path) -> io::Result<Box<dyn Send + Sync>>;
    /// The names in a directory, in any order.
    async fn list(&self, dir: &Path) -> io::Result<Vec<String>>;
    /// Makes the directory's names durable.
    async fn sync_dir(&self, dir: &Path) -> io::Result<()>;
    /// Describes the file system that holds a directory.
    async fn volume(&self, dir: &Path) -> io::Result<Volume>;
    /// Creates an empty file, or empties an existing one.
    async fn create(&self, path: &Path) -> io::Result<Arc<dyn File>>;
    /// Opens an existing file to read and write.
    async fn open(&self, path: &Path) -> io::Result<Arc<dyn File>>;
    /// Moves a file within one volume, replacing any at `to`. Open handles follow it.
    async fn rename(&self, from: &Path, to: &Path) -> io::Result<()>;
    /// Removes a file's name. Open handles keep working.
    async fn remove(&self, path: &Path) -> io::Result<()>;
    /// Opens the sorted table kept in `dir`, creating it if there is none.
    async fn open_table(&self, dir: &Path) -> io::Result<Arc<dyn Table>>;
    /// Removes the sorted table kept in `dir`, which must not be open.
    async fn remove_table(&self, dir: &Path) -> io::Result<()>;
}

/// An open file. Its bytes and length survive a power cut only after `sync`.
#[async_trait]
pub trait File: Send + Sync {
    /// The length in bytes.
    async fn size(&self) -> io::Result<u64>;
    /// Reads `len` bytes, or fewer where the file ends.
    async fn read_at(&self, offset: u64, len: usize) -> io::Result<Bytes>;
    /// Writes all of `blocks`. After an error, any part of them may have been written.
    async fn write_at(&self, offset: u64, blocks: &[u8]) -> io::Result<()>;
    /// Grows the file to at least `len` bytes of zeros, claiming the space where it can.
    async fn reserve(&self, len: u64) -> io::Result<()>;
    /// Cuts the file to `len` bytes, which need not be whole blocks.
    async fn truncate(&self, len: u64) -> io::Result<()>;
    /// Makes all earlier writes durable. After an error they may be lost, whatever later calls say.
    async fn sync(&self) -> io::Result<()>;
}

/// A durable sorted map, which holds the catalog. Damage is `InvalidData`.
#[async_trait]
pub trait Table: Send + Sync {
    /// Up to `limit` rows with `from <= key <= to`, in key order.
    async fn scan(&self, from: &[u8], to: &[u8], limit: usize) -> io::Result<Vec<(Bytes, Bytes)>>;
    /// Sets rows, or with `None` removes them: all or none, durably. Keys are strictly ascending.
    async fn apply(&self, changes: Vec<(Bytes, Option<Bytes>)>) -> io::Result<()>;
}

/// A file system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Volume {
    /// Equal for directories on the same file system.
    pub id: u64,
    /// Its size.
    pub total_bytes: u64,
    /// What an unprivileged process may still use.
    pub free_bytes: u64,
}
