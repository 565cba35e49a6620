//! Keeps a journal's next file ready, so that a roll costs the writer nothing.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, mpsc};

use crate::blocks::Blocks;
use crate::disk::{BLOCK_BYTES, File};
use crate::error::{At, DiskError};
use crate::format::SegmentName;
use crate::space::{Claim, RETRY, Role};
use crate::store::Shared;
use crate::upkeep::unless_full;

/// A journal's segments that are ready, open or waiting to be sealed. Past it, senders wait.
const MAX_SEGMENTS: usize = 5;
const MAX_SPARES: usize = 2;
const ZEROING_BYTES: usize = 256 << 10;

/// A segment's file in a journal directory.
pub(crate) struct JournalFile {
    pub name: SegmentName,
    pub dir: usize,
    pub file: Arc<dyn File>,
    /// Its blocks have been written before, so a sync need not record their allocation.
    pub seasoned: bool,
    pub supply: Arc<Supply>,
    _place: Option<OwnedSemaphorePermit>,
}

impl JournalFile {
    pub fn path(&self, shared: &Shared) -> PathBuf {
        shared.space.path(self.dir).join(self.name.file_name())
    }

    /// Reuses or removes the file of a segment that has a durable copy elsewhere. Failing both,
    /// the next start deals with it.
    pub async fn recycle(mut self, shared: &Shared, written_bytes: usize) {
        let (path, space) = (self.path(shared), &shared.space);
        let is_wanted = Arc::get_mut(&mut self.file).is_some()
            && (self.seasoned || written_bytes >= shared.sizes.segment_bytes)
            && self.dir == self.supply.home
            && space.is_usable(self.dir)
            && !space.full.read(|full| *full)
            && self.supply.stock.lock().spares.len() < MAX_SPARES;
        let spare = space.path(self.dir).join(self.name.scratch_name());
        if is_wanted && shared.disk.rename(&path, &spare).await.is_ok() {
            self.supply.stock.lock().spares.push((spare, self.file));
        } else if let Err(error) = shared.disk.remove(&path).await.at(&path) {
            tracing::warn!(%error, "cannot remove a journal file");
        }
    }
}

#[derive(Default)]
struct Stock {
    /// All in the home directory.
    spares: Vec<(PathBuf, Arc<dyn File>)>,
    season: bool,
}

/// Every `async` method blocks.
pub(crate) struct Supply {
    /// The journal's own directory. It borrows another if this one fails or is retired.
    home: usize,
    places: Arc<Semaphore>,
    stock: Mutex<Stock>,
}

impl Supply {
    pub fn new(home: usize) -> Arc<Self> {
        Arc::new(Self {
            home,
            places: Arc::new(Semaphore::new(MAX_SEGMENTS)),
            stock: Mutex::default(),
        })
    }

    /// Wraps a file found at start. It counts towards the backlog, but leaves places for the open
    /// segment and the next.
    pub fn adopt(self: &Arc<Self>, name: SegmentName, file: Arc<dyn File>) -> JournalFile {
        let place = self.places.clone().try_acquire_owned().ok();
        let _place = place.filter(|_| self.places.available_permits() >= 2);
        JournalFile { name, dir: self.home, file, seasoned: false, supply: self.clone(), _place }
    }

    /// Says whether the next file is worth writing twice, and there is time for it.
    pub fn set_season(&self, season: bool) {
        self.stock.lock().season = season;
    }

    /// Whether no second segment is waiting to be sealed.
    pub fn is_keeping_up(&self) -> bool {
        self.places.available_permits() >= MAX_SEGMENTS - 3
    }

    /// A journal's first file. On a full disk it is left to grow as it is written.
    pub async fn first(
        self: &Arc<Self>,
        shared: &Shared,
        name: SegmentName,
    ) -> Result<JournalFile, DiskError> {
        let has_room = shared.space.make_room(self.home, file_bytes(shared), Claim::Ordinary).await;
        let path = shared.space.path(self.home).join(name.file_name());
        let len = if has_room { file_bytes(shared) } else { BLOCK_BYTES as u64 };
        let file = create(shared, &path, len, || false).await.at(&path)?;
        let dir = shared.space.path(self.home);
        shared.disk.sync_dir(dir).await.at(dir)?;
        enrol(shared, name).await?;
        let _place = self.places.clone().try_acquire_owned().ok();
        Ok(JournalFile { _place, ..self.adopt(name, file) })
    }

    /// Prepares each file that the writer asks for. An idle journal asks for none.
    pub async fn run(
        self: Arc<Self>,
        shared: Arc<Shared>,
        mut orders: mpsc::UnboundedReceiver<()>,
        ready: mpsc::UnboundedSender<JournalFile>,
    ) -> Result<(), DiskError> {
        while orders.recv().await.is_some() {
            shared.space.check_any(Role::Journal)?;
            let _place = self.places.clone().acquire_owned().await.ok();
            let file = loop {
                match shared.stats.file_creations.time(self.prepare(&shared)).await? {
                    Some(file) => break file,
                    None => tokio::time::sleep(RETRY).await,
                }
            };
            let _ = ready.send(JournalFile { _place, ..file });
        }
        Ok(())
    }

    /// `None` if no directory can take a file now.
    async fn prepare(self: &Arc<Self>, shared: &Shared) -> Result<Option<JournalFile>, DiskError> {
        let space = &shared.space;
        space.measure().await;
        let mut dirs = space.by_free_space(Role::Journal).await;
        dirs.sort_by_key(|(dir, _)| *dir != self.home);
        if !space.is_usable(self.home) {
            let spares = std::mem::take(&mut self.stock.lock().spares);
            for (spare, _) in spares {
                let _ = shared.disk.remove(&spare).await;
            }
        }
        for (dir, _chosen) in dirs {
            let name = shared.new_segment_name();
            let path = space.path(dir).join(name.file_name());
            let (spare, season) = {
                let mut stock = self.stock.lock();
                (stock.spares.pop_if(|_| dir == self.home), stock.season)
            };
            let seasoned = season || spare.is_some();
            let file = match spare {
                Some((spare, file)) => shared.disk.rename(&spare, &path).await.map(|()| file),
                None if space.make_room(dir, file_bytes(shared), Claim::Ordinary).await => {
                    create(shared, &path, file_bytes(shared), || self.stock.lock().season).await
                }
                None => continue,
            };
            let named = async {
                let file = file?;
                shared.disk.sync_dir(space.path(dir)).await.map(|()| file)
            };
            match named.await.at(&path) {
                Ok(file) if unless_full(enrol(shared, name).await)?.is_some() => {
                    let supply = self.clone();
                    return Ok(Some(JournalFile {
                        name,
                        dir,
                        file,
                        seasoned,
                        supply,
                        _place: None,
                    }));
                }
                Ok(_) => shared.manifest.update(|manifest| _ = manifest.unlisted.remove(&name.id)),
                Err(error) => space.blame(dir, &error),
            }
            let _ = shared.disk.remove(&path).await;
        }
        space.check_any(Role::Journal).map(|()| None)
    }
}

/// Room for the batch that takes a segment past its size, too.
fn file_bytes(shared: &Shared) -> u64 {
    (shared.sizes.segment_bytes + shared.sizes.batch_bytes).next_multiple_of(BLOCK_BYTES) as u64
}

/// Fills the file with zeros for as long as `season` holds.
async fn create(
    shared: &Shared,
    path: &Path,
    len: u64,
    season: impl Fn() -> bool,
) -> io::Result<Arc<dyn File>> {
    let file = shared.disk.create(path).await?;
    file.reserve(len).await?;
    let zeros = Blocks::zeroed(ZEROING_BYTES);
    let mut at = 0;
    while at < len && season() {
        shared
            .pace
            .write(&*file, at, &zeros[..ZEROING_BYTES.min((len - at) as usize)], &season)
            .await?;
        at += ZEROING_BYTES as u64;
    }
    file.sync().await?;
    Ok(file)
}

/// Records that a file, whose name is durable, must exist.
async fn enrol(shared: &Shared, name: SegmentName) -> Result<(), DiskError> {
    shared.manifest.update(|manifest| manifest.unlisted.insert(name.id));
    shared.save_manifest().await
}
