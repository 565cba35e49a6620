//! Keeps a journal's next file ready, so that a roll costs the writer nothing.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bursar_runtime::{Env, Watched};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::blocks::Blocks;
use crate::disk::{BLOCK_BYTES, Disk, File};
use crate::error::{At, DiskError};
use crate::format::SegmentName;

/// A journal's segments that are ready, open or waiting to be sealed. Past it, senders wait.
const MAX_SEGMENTS: usize = 5;
const MAX_SPARES: usize = 2;
const ZEROING_BYTES: usize = 256 << 10;

/// A segment's file in a journal directory.
pub(crate) struct JournalFile {
    pub name: SegmentName,
    pub file: Arc<dyn File>,
    /// Its blocks have been written before, so a sync need not record their allocation.
    pub seasoned: bool,
    pub supply: Arc<Supply>,
    _place: Option<OwnedSemaphorePermit>,
}

impl JournalFile {
    pub fn path(&self) -> PathBuf {
        self.supply.dir.join(self.name.file_name())
    }

    /// Reuses or removes the file of a segment that has a durable copy elsewhere.
    pub async fn recycle(mut self, written_bytes: usize) -> Result<(), DiskError> {
        let (path, supply) = (self.path(), &self.supply);
        let has_readers = Arc::get_mut(&mut self.file).is_none();
        let seasoned = self.seasoned || written_bytes >= supply.segment_bytes;
        if has_readers || !seasoned || supply.stock.read(|stock| stock.spares.len()) >= MAX_SPARES {
            return supply.disk.remove(&path).await.at(&path);
        }
        let spare = supply.dir.join(self.name.scratch_name());
        supply.disk.rename(&path, &spare).await.at(&path)?;
        supply.stock.update(|stock| stock.spares.push((spare, self.file)));
        Ok(())
    }
}

#[derive(Default)]
struct Stock {
    spares: Vec<(PathBuf, Arc<dyn File>)>,
    small_batches: bool,
}

pub(crate) struct Supply {
    pub dir: PathBuf,
    disk: Arc<dyn Disk>,
    env: Env,
    segment_bytes: usize,
    last_id: Arc<AtomicU64>,
    places: Arc<Semaphore>,
    stock: Watched<Stock>,
}

impl Supply {
    pub fn new(
        dir: PathBuf,
        disk: Arc<dyn Disk>,
        env: Env,
        segment_bytes: usize,
        last_id: Arc<AtomicU64>,
    ) -> Arc<Self> {
        let places = Arc::new(Semaphore::new(MAX_SEGMENTS));
        Arc::new(Self { dir, disk, env, segment_bytes, last_id, places, stock: Watched::default() })
    }

    /// Wraps a file found at start. It counts towards the backlog, but leaves a place for the
    /// open segment.
    pub fn adopt(self: &Arc<Self>, name: SegmentName, file: Arc<dyn File>) -> JournalFile {
        let place = self.places.clone().try_acquire_owned().ok();
        let _place = place.filter(|_| self.places.available_permits() > 0);
        JournalFile { name, file, seasoned: false, supply: self.clone(), _place }
    }

    /// Says whether syncs are small enough for seasoned files to be worth writing twice.
    pub fn set_small_batches(&self, small: bool) {
        self.stock.update(|stock| stock.small_batches = small);
    }

    /// A file whose name is durable.
    pub async fn prepare(self: &Arc<Self>) -> Result<JournalFile, DiskError> {
        let place = self.places.clone().acquire_owned().await.expect("never closed");
        let id = self.last_id.fetch_add(1, Ordering::Relaxed) + 1;
        let name = SegmentName { id, salt: self.env.random() };
        let path = self.dir.join(name.file_name());
        let (spare, season) = self.stock.update(|stock| (stock.spares.pop(), stock.small_batches));
        let seasoned = season || spare.is_some();
        let file = match spare {
            Some((spare, file)) => self.disk.rename(&spare, &path).await.map(|()| file),
            None => self.create(&path, season).await,
        };
        let file = file.at(&path)?;
        self.disk.sync_dir(&self.dir).await.at(&self.dir)?;
        Ok(JournalFile { name, file, seasoned, supply: self.clone(), _place: Some(place) })
    }

    async fn create(&self, path: &std::path::Path, season: bool) -> std::io::Result<Arc<dyn File>> {
        let file = self.disk.create(path).await?;
        let len = self.segment_bytes.next_multiple_of(BLOCK_BYTES);
        file.reserve(len as u64).await?;
        if season {
            let zeros = Blocks::zeroed(ZEROING_BYTES);
            for at in (0..len).step_by(ZEROING_BYTES) {
                file.write_at(at as u64, &zeros[..ZEROING_BYTES.min(len - at)]).await?;
            }
        }
        file.sync().await?;
        Ok(file)
    }

    /// Prepares each file that the writer asks for. An idle journal asks for none.
    pub async fn run(
        self: Arc<Self>,
        mut orders: mpsc::UnboundedReceiver<()>,
        ready: mpsc::UnboundedSender<JournalFile>,
    ) -> Result<(), DiskError> {
        while orders.recv().await.is_some() {
            let _ = ready.send(self.prepare().await?);
        }
        Ok(())
    }
}
