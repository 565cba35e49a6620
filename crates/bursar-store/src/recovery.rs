//! Start-up: turns whatever a stop or a crash left into a store. There is no separate clean path.
//! `docs/storage.md` has the table of what can be found and what is done about it.

use std::io;
use std::path::Path;
use std::sync::Arc;

use bursar_runtime::{Env, Watched};
use parking_lot::RwLock;
use tokio::sync::{Semaphore, oneshot};

use crate::catalog::Catalog;
use crate::config::{Sizes, StoreConfig};
use crate::disk::Disk;
use crate::error::{At, DiskError};
use crate::facts::Facts;
use crate::format::footer::{self, Summary};
use crate::format::scan::{Tail, scan};
use crate::format::{SCRATCH_SUFFIX, SegmentName};
use crate::index::SegmentIndex;
use crate::journal::Journal;
use crate::journal::supply::{JournalFile, Supply};
use crate::manifest::Manifest;
use crate::pace::Pace;
use crate::read::windows::Windows;
use crate::recent::Recent;
use crate::sealed::Sealed;
use crate::space::{Role, Space};
use crate::stats::Stats;
use crate::store::{LOOKUP_THREADS, READ_THREADS, Shared};
use crate::upkeep::sealer::Closed;
use crate::upkeep::unless_full;

pub(crate) struct Recovered {
    pub shared: Arc<Shared>,
    /// Each journal's first segment.
    pub fresh: Vec<JournalFile>,
    pub backlog: Vec<Closed>,
}

/// Segments, oldest first, each with the number of its directory.
type Listing = Vec<(SegmentName, usize)>;

/// Blocks.
pub(crate) async fn recover(
    config: StoreConfig,
    env: Env,
    disk: Arc<dyn Disk>,
    alive: oneshot::Sender<()>,
) -> Result<Recovered, DiskError> {
    let mut space = Space::open(&config, disk.clone()).await?;
    let sizes = Sizes::new(&config, space.smallest_volume_bytes);
    space.segment_bytes = sizes.segment_bytes as u64;
    let sealed = list_segments(&*disk, &space, Role::Ledgers).await?;
    let unsealed = list_segments(&*disk, &space, Role::Journal).await?;
    let found = Manifest::read(&*disk, &space).await?;
    space.make_room_for_catalog(0).await;
    let catalog_id = found.as_ref().map(|manifest| manifest.catalog);
    let catalog = open_catalog(&config, &sizes, &*disk, &env, catalog_id).await?;

    let mut manifest = found.clone().unwrap_or_default();
    let ids = sealed.iter().chain(&unsealed).map(|(name, _)| name.id);
    manifest.last_segment =
        ids.chain(catalog.segments().into_keys()).fold(manifest.last_segment, u64::max);
    if manifest.losses != config.losses || found.is_none() && manifest.last_segment > 0 {
        tracing::error!("a directory or the manifest was lost, so misses are answered as unknown");
        manifest.marks.report_damage();
        // What was lost may come back, and its ids must not have been used again.
        manifest.last_segment = manifest.last_segment.max(env.unix_millis() / 10);
    }
    (manifest.losses, manifest.catalog) = (config.losses, catalog.id());
    let firsts = config.journal_dirs.iter().map(|_| {
        manifest.last_segment += 1;
        SegmentName { id: manifest.last_segment, salt: env.random() }
    });
    let firsts: Vec<_> = firsts.collect();

    let shared = Arc::new(Shared {
        journals: (0..).zip(&firsts).map(|(n, first)| Journal::new(n, *first, &sizes)).collect(),
        recent: RwLock::new(Recent::new(sizes.tail_bytes)),
        sealed: Sealed::new(disk.clone(), sizes.index_block_bytes),
        catalog,
        catalog_dir: config.catalog_dir,
        windows: Windows::new(sizes.read_ahead_bytes),
        pace: Pace::new(space.journals_share_a_volume()),
        watchers: Default::default(),
        stats: Stats::new(firsts.len()),
        compaction: Default::default(),
        manifest: Watched::new(manifest),
        saved_manifest: Default::default(),
        rot: Default::default(),
        failure: Default::default(),
        read_threads: Semaphore::new(READ_THREADS),
        lookup_threads: Semaphore::new(LOOKUP_THREADS),
        reading_memory: Semaphore::new(sizes.reading_bytes >> 10),
        env,
        disk,
        sizes,
        space,
        _alive: alive,
    });
    take_in_sealed(&shared, &sealed, &unsealed).await?;
    let supplies: Vec<_> = (0..firsts.len()).map(Supply::new).collect();
    let backlog = take_in_unsealed(&shared, &unsealed, &supplies).await?;
    let mut fresh = Vec::new();
    for (supply, first) in supplies.iter().zip(firsts) {
        fresh.push(supply.first(&shared, first).await?);
    }
    shared.space.measure().await;
    Ok(Recovered { shared, fresh, backlog })
}

async fn list_segments(disk: &dyn Disk, space: &Space, role: Role) -> Result<Listing, DiskError> {
    let mut segments = Vec::new();
    for (number, dir) in space.dirs(role) {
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

async fn open_catalog(
    config: &StoreConfig,
    sizes: &Sizes,
    disk: &dyn Disk,
    env: &Env,
    expected_id: Option<u64>,
) -> Result<Catalog, DiskError> {
    let (dir, fresh_id) = (&config.catalog_dir, env.random());
    let open = || async {
        Catalog::open(disk.open_table(dir).await?, fresh_id, sizes.catalog_bytes).await
    };
    match open().await {
        Ok(catalog) if catalog.id() == fresh_id || Some(catalog.id()) == expected_id => {
            return Ok(catalog);
        }
        Ok(_) => tracing::warn!("rebuilding the catalog, which is not the one last used"),
        Err(error) => tracing::warn!(%error, "rebuilding the catalog, which does not open"),
    }
    disk.remove_table(dir).await.at(dir)?;
    open().await.at(dir)
}

/// Brings the catalog up to date with the ledger directories.
async fn take_in_sealed(
    shared: &Shared,
    sealed: &Listing,
    unsealed: &Listing,
) -> Result<(), DiskError> {
    sealed.iter().for_each(|&(name, dir)| shared.sealed.insert(name, dir, shared.space.path(dir)));
    let listed = shared.catalog.segments();
    let mut catalog = shared.catalog.edit().await;
    for &(name, dir) in sealed.iter().filter(|(name, _)| !listed.contains_key(&name.id)) {
        let path = shared.space.path(dir).join(name.file_name());
        let summary = summarise(shared, name).await.at(&path)?;
        shared.manifest.update(|manifest| {
            summary.rows.iter().for_each(|row| manifest.marks.note(row.ledger, &row.facts));
        });
        catalog.add(name.id, &summary);
        shared.remove_replaced(&summary.replaces).await;
        if shared.catalog.wants_checkpoint() {
            unless_full(shared.checkpoint(&mut catalog).await)?;
        }
    }

    let mut expected = shared.manifest.read(|manifest| manifest.unlisted.clone());
    expected.retain(|id| unsealed.iter().all(|(name, _)| name.id != *id));
    let segments = shared.catalog.segments();
    expected.extend(segments.keys());
    let missing: Vec<_> =
        expected.into_iter().filter(|id| shared.sealed.dir(*id).is_none()).collect();
    shared.manifest.update(|manifest| {
        manifest.unlisted.retain(|id| !missing.contains(id) && !listed.contains_key(id));
        // A segment with nothing live is removed before the table hears of it.
        if missing.iter().any(|id| segments.get(id).is_none_or(|usage| usage.live > 0)) {
            tracing::error!(segments = ?missing, "files are gone, so misses are answered as unknown");
            manifest.marks.report_damage();
        }
    });
    catalog.retire(&missing);
    Ok(())
}

/// What a segment's footer says, or else what a scan finds.
async fn summarise(shared: &Shared, name: SegmentName) -> io::Result<Summary> {
    match footer::read_summary(&*shared.sealed.file(name.id).await?, name.salt).await {
        Err(error) if error.kind() == io::ErrorKind::InvalidData => {}
        summary => return summary,
    }
    let mut index = SegmentIndex::clone(&*shared.sealed.rescan(name.id).await?);
    adopt_orphans(shared, name, &mut index).await?;
    shared.manifest.update(|manifest| manifest.marks.report_damage());
    // These extents point at a batch, so each read of them falls back on a scan.
    let (_, mut summary) = footer::Builder::of(name.id, &index).finish(name, 0, Vec::new());
    summary.rows.iter_mut().for_each(|row| row.extent.first_slot = 0);
    Ok(summary)
}

/// Serves the journals' segments where they are, and returns them to be sealed.
async fn take_in_unsealed(
    shared: &Shared,
    unsealed: &Listing,
    supplies: &[Arc<Supply>],
) -> Result<Vec<Closed>, DiskError> {
    let (mut backlog, mut leftovers) = (Vec::new(), Vec::new());
    for &(name, dir) in unsealed {
        let path = shared.space.path(dir).join(name.file_name());
        if shared.sealed.dir(name.id).is_some() {
            leftovers.push(path);
        } else if let Some(closed) = replay(shared, &supplies[dir], name, &path).await.at(&path)? {
            shared.manifest.update(|manifest| manifest.unlisted.insert(name.id));
            backlog.push(closed);
        } else {
            shared.manifest.update(|manifest| manifest.unlisted.remove(&name.id));
            leftovers.push(path);
        }
    }
    shared.note_recent_drops();
    shared.save_manifest().await?;
    for path in leftovers {
        shared.disk.remove(&path).await.at(&path)?;
    }
    Ok(backlog)
}

/// `None` if the segment holds no records.
async fn replay(
    shared: &Shared,
    supply: &Arc<Supply>,
    name: SegmentName,
    path: &Path,
) -> io::Result<Option<Closed>> {
    let file = shared.disk.open(path).await?;
    // What a killed process wrote but never synced is about to be served.
    file.sync().await?;
    let (mut index, len) = scan(&*file, name, Tail::MayBeTorn).await?;
    shared.manifest.update(|manifest| {
        manifest.marks.floor = manifest.marks.floor.max(index.marks.floor);
        if index.marks.damaged {
            let path = path.display();
            tracing::error!(%path, "synced records are damaged, so misses are answered as unknown");
            manifest.marks.report_damage();
        }
    });
    if index.parts.is_empty() {
        return Ok(None);
    }
    // On a full disk, the next segment needs the room that this one did not use.
    if !index.marks.damaged && file.size().await? > len.into() {
        file.truncate(len.into()).await?;
    }
    adopt_orphans(shared, name, &mut index).await?;
    // A file that could not be removed after sealing has facts that are long outdated.
    if shared.manifest.read(|manifest| !manifest.unlisted.contains(&name.id)) {
        for ledger in Vec::from_iter(index.parts.keys().copied()) {
            index.learn(ledger, &shared.catalog.load(ledger).await?.facts);
        }
    }
    shared.recent.write().insert(name.id, file.clone(), index, len);
    Ok(Some(Closed { file: supply.adopt(name, file), len, replayed: true }))
}

/// Gives entries whose facts record was torn or damaged the facts that earlier segments have.
async fn adopt_orphans(
    shared: &Shared,
    name: SegmentName,
    index: &mut SegmentIndex,
) -> io::Result<()> {
    for (&ledger, part) in index.parts.iter_mut().filter(|(_, part)| part.facts.incarnation == 0) {
        let mut facts = shared.recent.read().facts(ledger);
        facts.merge(&shared.catalog.load(ledger).await?.facts);
        if !facts.is_live() {
            let incarnation = name.incarnation(0).max(facts.incarnation + 1);
            facts = Facts { incarnation, orphaned: true, ..Facts::default() };
        }
        facts.lac = facts.lac.max(part.facts.lac);
        part.facts = facts;
    }
    Ok(())
}
