//! Start-up: turns whatever a stop or a crash left into a store. There is no separate clean path.
//!
//! | Found | Action |
//! |---|---|
//! | A scratch file | Removed |
//! | A sealed segment that the catalog does not list | Its footer is read |
//! | A segment that the catalog lists but no directory has | The store is marked damaged |
//! | A catalog that does not open | Rebuilt from the footers |
//! | A journal segment that also has a sealed copy, or no records | Removed |
//! | Any other journal segment | Synced, scanned, served, and queued to be sealed |

use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use bursar_runtime::{Env, HashSet};
use parking_lot::{Mutex, RwLock};
use tokio::sync::{Semaphore, oneshot};

use crate::catalog::Catalog;
use crate::config::{Sizes, StoreConfig};
use crate::disk::{BLOCK_BYTES, Disk};
use crate::error::{At, DiskError};
use crate::facts::{Facts, Marks};
use crate::format::scan::scan;
use crate::format::{SCRATCH_SUFFIX, SegmentName, footer};
use crate::index::SegmentIndex;
use crate::journal::Journal;
use crate::journal::supply::{JournalFile, Supply};
use crate::read::windows::Windows;
use crate::recent::Recent;
use crate::sealed::Sealed;
use crate::sealer::Closed;
use crate::store::{READ_THREADS, Shared};

pub(crate) struct Recovered {
    pub shared: Arc<Shared>,
    /// Each journal's first segment.
    pub fresh: Vec<JournalFile>,
    pub backlog: Vec<Closed>,
}

/// Blocks.
pub(crate) async fn recover(
    config: StoreConfig,
    env: Env,
    disk: Arc<dyn Disk>,
    alive: oneshot::Sender<()>,
) -> Result<Recovered, DiskError> {
    let sizes = Sizes::new(&config);
    let sealed_names = list_segments(&*disk, &config.ledger_dirs).await?;
    let journal_names = list_segments(&*disk, &config.journal_dirs).await?;
    let sealed = Sealed::new(disk.clone(), config.ledger_dirs.clone(), sizes.index_block_bytes);
    sealed_names.iter().for_each(|&(name, dir)| sealed.insert(name, dir));
    let (catalog, marks, last_listed) =
        open_catalog(&config, &sizes, &*disk, &sealed, &sealed_names).await?;

    let ids = sealed_names.iter().chain(&journal_names).map(|(name, _)| name.id);
    let last_id = Arc::new(AtomicU64::new(ids.fold(last_listed, u64::max)));
    let supplies = config.journal_dirs.iter().map(|dir| {
        Supply::new(dir.clone(), disk.clone(), env.clone(), sizes.segment_bytes, last_id.clone())
    });
    let supplies: Vec<_> = supplies.collect();
    // Before any file is removed, so that the highest id on disk never falls.
    let mut fresh = Vec::new();
    for supply in &supplies {
        fresh.push(supply.prepare().await?);
    }

    let journals = fresh.iter().enumerate().map(|(n, file)| Journal::new(n, file.name, &sizes));
    let shared = Arc::new(Shared {
        env,
        disk,
        sizes,
        journals: journals.collect(),
        recent: RwLock::new(Recent::new(sizes.tail_bytes)),
        sealed,
        catalog,
        catalog_dir: config.catalog_dir,
        windows: Windows::new(sizes.read_ahead_bytes),
        watchers: Default::default(),
        marks: Mutex::new(marks),
        failure: Default::default(),
        read_threads: Semaphore::new(READ_THREADS),
        reading_memory: Semaphore::new(sizes.reading_bytes >> 10),
        _alive: alive,
    });
    let mut backlog = Vec::new();
    for (name, dir) in journal_names {
        let path = supplies[dir].dir.join(name.file_name());
        backlog.extend(replay(&shared, &supplies[dir], name, &path).await.at(&path)?);
    }
    Ok(Recovered { shared, fresh, backlog })
}

/// The segments in `dirs`, oldest first, each with the number of its directory.
async fn list_segments(
    disk: &dyn Disk,
    dirs: &[std::path::PathBuf],
) -> Result<Vec<(SegmentName, usize)>, DiskError> {
    let mut segments = Vec::new();
    for (number, dir) in dirs.iter().enumerate() {
        // A killed process may have left a rename that we are about to rely on unsynced.
        disk.sync_dir(dir).await.at(dir)?;
        for file_name in disk.list(dir).await.at(dir)? {
            segments.extend(SegmentName::parse(&file_name).map(|name| (name, number)));
            if file_name.ends_with(SCRATCH_SUFFIX) {
                let path = dir.join(file_name);
                disk.remove(&path).await.at(&path)?;
            }
        }
    }
    segments.sort_unstable();
    Ok(segments)
}

/// Also returns the store's marks, and the highest segment id that the table lists.
async fn open_catalog(
    config: &StoreConfig,
    sizes: &Sizes,
    disk: &dyn Disk,
    sealed: &Sealed,
    segments: &[(SegmentName, usize)],
) -> Result<(Catalog, Marks, u64), DiskError> {
    let dir = &config.catalog_dir;
    let open = || async { Catalog::open(disk.open_table(dir).await?, sizes.catalog_bytes).await };
    let (catalog, listed, mut marks) = match open().await {
        Ok(opened) => opened,
        Err(error) => {
            tracing::warn!(%error, "rebuilding the catalog, which does not open");
            disk.remove_table(dir).await.at(dir)?;
            open().await.at(dir)?
        }
    };
    for &segment in listed.iter().filter(|&&id| !sealed.contains(id)) {
        tracing::error!(segment, "a sealed segment is missing, so misses are answered as unknown");
        marks.damaged = true;
    }
    let last_listed = listed.last().copied().unwrap_or(0);
    let listed: HashSet<_> = listed.into_iter().collect();
    for &(name, number) in segments.iter().filter(|(name, _)| !listed.contains(&name.id)) {
        let path = config.ledger_dirs[number].join(name.file_name());
        let file = sealed.file(name.id).await.at(&path)?;
        let summary = footer::read_summary(&*file, name.salt).await.at(&path)?;
        marks.merge(summary.marks);
        catalog.add(name.id, &summary);
        if catalog.wants_checkpoint() {
            catalog.checkpoint(marks).await.at(dir)?;
        }
    }
    Ok((catalog, marks, last_listed))
}

async fn replay(
    shared: &Arc<Shared>,
    supply: &Arc<Supply>,
    name: SegmentName,
    path: &Path,
) -> std::io::Result<Option<Closed>> {
    if !shared.sealed.contains(name.id) {
        let file = shared.disk.open(path).await?;
        // What a killed process wrote but never synced is about to be served.
        file.sync().await?;
        let size = file.size().await? as usize;
        let (mut index, len) =
            scan(&file.read_at(0, size.next_multiple_of(BLOCK_BYTES)).await?, name);
        if index.marks.damaged {
            let path = path.display();
            tracing::error!(%path, "synced records are damaged, so misses are answered as unknown");
        }
        if !index.parts.is_empty() || index.marks.damaged {
            adopt_orphans(shared, name, &mut index).await?;
            shared.marks.lock().merge(index.marks);
            shared.recent.write().insert(name.id, file.clone(), index);
            return Ok(Some(Closed { file: supply.adopt(name, file), len }));
        }
    }
    shared.disk.remove(path).await?;
    Ok(None)
}

/// Gives entries whose facts record was torn or damaged the facts that earlier segments have.
async fn adopt_orphans(
    shared: &Shared,
    name: SegmentName,
    index: &mut SegmentIndex,
) -> std::io::Result<()> {
    for (&ledger, part) in index.parts.iter_mut().filter(|(_, part)| part.facts.incarnation == 0) {
        let mut facts = shared.recent.read().facts(ledger);
        facts.merge(&shared.catalog.load(ledger).await?.facts);
        if !facts.is_live() {
            let incarnation = name.incarnation(0).max(facts.incarnation + 1);
            facts = Facts { incarnation, ..Facts::default() };
        }
        facts.lac = facts.lac.max(part.facts.lac);
        part.facts = facts;
    }
    Ok(())
}
