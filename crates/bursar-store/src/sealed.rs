//! The segments in the ledger directories: where each is, its open file and its index.

use std::collections::BTreeSet;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bursar_protocol::{EntryId, LedgerId};
use bursar_runtime::{FixedState, HashMap};
use bytes::Bytes;
use parking_lot::Mutex;
use quick_cache::UnitWeighter;
use quick_cache::unsync::Cache;

use crate::disk::{BLOCK_BYTES, Disk, File};
use crate::format::footer::{self, Extent, SLOTS_PER_BLOCK};
use crate::format::scan::{Tail, scan};
use crate::format::{SegmentId, SegmentName};
use crate::index::{SegmentIndex, Slot};
use crate::salvage;

const OPEN_FILES: usize = 256;
/// The most index blocks read at once.
const BLOCKS_PER_READ: u32 = 8;

type Counted<K, V> = Mutex<Cache<K, V, UnitWeighter, FixedState>>;

fn counted<K: Eq + std::hash::Hash, V>(items: usize) -> Counted<K, V> {
    Mutex::new(Cache::with(items as u64, UnitWeighter, FixedState::default(), Default::default()))
}

#[derive(Clone)]
struct Place {
    salt: u64,
    dir: usize,
    path: PathBuf,
}

/// Every `async` method blocks.
pub(crate) struct Sealed {
    disk: Arc<dyn Disk>,
    places: Mutex<HashMap<SegmentId, Place>>,
    files: Counted<SegmentId, Arc<dyn File>>,
    blocks: Counted<(SegmentId, u32), Bytes>,
    /// Segments with a damaged footer. Scans stand in for it until they are rewritten.
    broken: Mutex<BTreeSet<SegmentId>>,
    last_scan: tokio::sync::Mutex<Option<(SegmentId, Arc<SegmentIndex>)>>,
}

impl Sealed {
    pub fn new(disk: Arc<dyn Disk>, index_block_bytes: usize) -> Self {
        Self {
            disk,
            places: Mutex::default(),
            files: counted(OPEN_FILES),
            blocks: counted(index_block_bytes / BLOCK_BYTES),
            broken: Mutex::default(),
            last_scan: Default::default(),
        }
    }

    pub fn insert(&self, name: SegmentName, dir: usize, dir_path: &Path) {
        let place = Place { salt: name.salt, dir, path: dir_path.join(name.file_name()) };
        self.places.lock().insert(name.id, place);
    }

    /// Removes a segment's file, and says which directory it was in.
    pub async fn remove(&self, id: SegmentId) -> Option<usize> {
        let Place { dir, path, .. } = self.place(id).ok()?;
        if let Err(error) = self.disk.remove(&path).await {
            tracing::warn!(path = %path.display(), %error, "cannot remove a compacted segment");
        }
        self.places.lock().remove(&id);
        self.files.lock().remove(&id);
        self.broken.lock().remove(&id);
        self.last_scan.lock().await.take_if(|(scanned, _)| *scanned == id);
        Some(dir)
    }

    pub fn dir(&self, id: SegmentId) -> Option<usize> {
        self.places.lock().get(&id).map(|place| place.dir)
    }

    pub fn broken(&self) -> BTreeSet<SegmentId> {
        self.broken.lock().clone()
    }

    fn place(&self, id: SegmentId) -> io::Result<Place> {
        self.places.lock().get(&id).cloned().ok_or_else(|| io::ErrorKind::NotFound.into())
    }

    /// A handle keeps working after the segment is compacted.
    pub async fn file(&self, id: SegmentId) -> io::Result<Arc<dyn File>> {
        if let Some(file) = self.files.lock().get(&id) {
            return Ok(file.clone());
        }
        let file = self.disk.open(&self.place(id)?.path).await?;
        // Under this lock, so that a removed file is not kept open.
        if let places = self.places.lock()
            && places.contains_key(&id)
        {
            self.files.lock().insert(id, file.clone());
        }
        Ok(file)
    }

    /// All of a segment's index, from its footer or else from a scan.
    pub async fn whole_index(&self, id: SegmentId) -> io::Result<Arc<SegmentIndex>> {
        match footer::read_index(&*self.file(id).await?, self.place(id)?.salt).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => self.rescan(id).await,
            index => index.map(Arc::new),
        }
    }

    /// Stands in for a damaged footer, and has the segment rewritten.
    pub async fn rescan(&self, id: SegmentId) -> io::Result<Arc<SegmentIndex>> {
        let mut last_scan = self.last_scan.lock().await;
        if let Some((_, index)) = last_scan.as_ref().filter(|(scanned, _)| *scanned == id) {
            return Ok(index.clone());
        }
        let (Place { salt, path, .. }, file) = (self.place(id)?, self.file(id).await?);
        tracing::error!(path = %path.display(), "a footer is damaged, so its segment is scanned");
        let (index, _) = scan(&*file, SegmentName { id, salt }, Tail::Synced).await?;
        self.broken.lock().insert(id);
        Ok(last_scan.insert((id, Arc::new(index))).1.clone())
    }

    /// Offers `take` the extent's slots from entry `first` on, until it declines one. After an
    /// error, some may have been left out.
    pub async fn slots(
        &self,
        ledger: LedgerId,
        extent: &Extent,
        first: EntryId,
        mut take: impl FnMut(Slot) -> bool + Send,
    ) -> io::Result<()> {
        let error = match self.footer_slots(extent, first, &mut take).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => error,
            outcome => return outcome,
        };
        let index = self.rescan(extent.segment).await?;
        let Some(part) = index.parts.get(&ledger) else { return Err(error) };
        let _ = part.slots_from(first).iter().all(|slot| take(*slot));
        if part.slots.len() == extent.count as usize { Ok(()) } else { Err(error) }
    }

    async fn footer_slots(
        &self,
        extent: &Extent,
        first: EntryId,
        take: &mut (impl FnMut(Slot) -> bool + Send),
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
        let salt = self.place(id)?.salt;
        let offset = u64::from(first) * BLOCK_BYTES as u64;
        let (bytes, _) = salvage::read_at(&*self.file(id).await?, offset, len).await?;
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
