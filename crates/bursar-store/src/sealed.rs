//! The segments in the ledger directories: where each is, its open file and its index blocks.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bursar_protocol::EntryId;
use bursar_runtime::{FixedState, HashMap};
use bytes::Bytes;
use parking_lot::Mutex;
use quick_cache::UnitWeighter;
use quick_cache::unsync::Cache;

use crate::disk::{BLOCK_BYTES, Disk, File};
use crate::error::{At, DiskError};
use crate::format::footer::{self, Extent, SLOTS_PER_BLOCK};
use crate::format::{SegmentId, SegmentName};
use crate::index::Slot;

const OPEN_FILES: usize = 256;
/// The most index blocks read at once.
const BLOCKS_PER_READ: u32 = 8;

type Counted<K, V> = Mutex<Cache<K, V, UnitWeighter, FixedState>>;

fn counted<K: Eq + std::hash::Hash, V>(items: usize) -> Counted<K, V> {
    let hasher = FixedState::default();
    Mutex::new(Cache::with(items as u64, UnitWeighter, hasher, Default::default()))
}

/// Every `async` method blocks.
pub(crate) struct Sealed {
    disk: Arc<dyn Disk>,
    dirs: Vec<PathBuf>,
    /// Each segment's name and directory.
    places: Mutex<HashMap<SegmentId, (SegmentName, usize)>>,
    files: Counted<SegmentId, Arc<dyn File>>,
    blocks: Counted<(SegmentId, u32), Bytes>,
}

impl Sealed {
    pub fn new(disk: Arc<dyn Disk>, dirs: Vec<PathBuf>, index_block_bytes: usize) -> Self {
        let (files, blocks) = (counted(OPEN_FILES), counted(index_block_bytes / BLOCK_BYTES));
        Self { disk, dirs, places: Mutex::default(), files, blocks }
    }

    pub fn insert(&self, name: SegmentName, dir: usize) {
        self.places.lock().insert(name.id, (name, dir));
    }

    pub fn contains(&self, id: SegmentId) -> bool {
        self.places.lock().contains_key(&id)
    }

    pub async fn emptiest_dir(&self) -> Result<(usize, &Path), DiskError> {
        let mut best = (0, 0);
        for (number, dir) in self.dirs.iter().enumerate() {
            best = best.max((self.disk.volume(dir).await.at(dir)?.free_bytes, number));
        }
        Ok((best.1, &self.dirs[best.1]))
    }

    fn place(&self, id: SegmentId) -> io::Result<(SegmentName, usize)> {
        let missing =
            || io::Error::new(io::ErrorKind::NotFound, format!("segment {id} is missing"));
        self.places.lock().get(&id).copied().ok_or_else(missing)
    }

    pub async fn file(&self, id: SegmentId) -> io::Result<Arc<dyn File>> {
        if let Some(file) = self.files.lock().get(&id) {
            return Ok(file.clone());
        }
        let (name, dir) = self.place(id)?;
        let file = self.disk.open(&self.dirs[dir].join(name.file_name())).await?;
        self.files.lock().insert(id, file.clone());
        Ok(file)
    }

    /// Offers `take` the extent's slots from entry `first` on, until it declines one.
    pub async fn slots(
        &self,
        extent: &Extent,
        first: EntryId,
        mut take: impl FnMut(Slot) -> bool + Send,
    ) -> io::Result<()> {
        let end = extent.first_slot + extent.count;
        let mut number = self.find(extent, first).await?;
        while number < end {
            let block = self.block(extent, number).await?;
            let block_end = (number + 1).next_multiple_of(SLOTS_PER_BLOCK).min(end);
            if !(number..block_end).all(|number| take(footer::slot(&block, number))) {
                break;
            }
            number = block_end;
        }
        Ok(())
    }

    /// The number of the first slot of entry `first` or later.
    async fn find(&self, extent: &Extent, first: EntryId) -> io::Result<u32> {
        // Ids rise by at least one a slot, so without gaps the bounds meet and nothing is read.
        let count = u64::from(extent.count);
        let at_most = |slots: u64| extent.first_slot + slots.min(count) as u32;
        let mut low = at_most(count.saturating_sub((extent.last + 1).saturating_sub(first)));
        let mut high = at_most(first.saturating_sub(extent.first));
        while low < high {
            let middle = low.midpoint(high);
            if footer::slot(&self.block(extent, middle).await?, middle).entry < first {
                low = middle + 1;
            } else {
                high = middle;
            }
        }
        Ok(low)
    }

    /// The index block that holds `slot`. The extent's next blocks are cached along with it.
    async fn block(&self, extent: &Extent, slot: u32) -> io::Result<Bytes> {
        let (id, first) = (extent.segment, slot / SLOTS_PER_BLOCK);
        if let Some(block) = self.blocks.lock().get(&(id, first)) {
            return Ok(block.clone());
        }
        let end = (extent.first_slot + extent.count).div_ceil(SLOTS_PER_BLOCK);
        let len = (end - first).min(BLOCKS_PER_READ) as usize * BLOCK_BYTES;
        let salt = self.place(id)?.0.salt;
        let offset = u64::from(first) * BLOCK_BYTES as u64;
        let bytes = self.file(id).await?.read_at(offset, len).await?;
        let checked =
            |block, number| footer::check_block(block, salt, number).map(Bytes::copy_from_slice);
        let mut blocks = bytes.chunks(BLOCK_BYTES);
        let wanted = checked(blocks.next().unwrap_or_default(), first)?;
        let mut cache = self.blocks.lock();
        cache.insert((id, first), wanted.clone());
        for (number, block) in (first + 1..).zip(blocks) {
            if let Ok(block) = checked(block, number) {
                cache.insert((id, number), block);
            }
        }
        Ok(wanted)
    }
}
