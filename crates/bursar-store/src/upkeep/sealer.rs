//! Moves closed segments from the journals to the ledger directories, oldest first. The journal's
//! copy goes only after the sealed one's name is durable.

use std::io;
use std::sync::Arc;

use bursar_protocol::LedgerId;
use tokio::sync::mpsc;

use super::output::{Output, append_footer};
use super::unless_full;
use crate::blocks::Blocks;
use crate::disk::BLOCK_BYTES;
use crate::error::{At, DiskError};
use crate::format::footer::{self, Summary};
use crate::index::{Part, SegmentIndex, Slot};
use crate::journal::supply::JournalFile;
use crate::recent::Chunk;
use crate::salvage;
use crate::space::{Claim, RETRY, Role};
use crate::store::Shared;

/// A ledger that lies in runs this long reads well enough where it is.
pub(crate) const LONG_RUN_BYTES: usize = 32 << 10;
/// A sync can queue behind a read, so a segment is read back in pieces.
const READ_BYTES: usize = 512 << 10;

/// A segment that takes no more batches.
pub(crate) struct Closed {
    pub file: JournalFile,
    pub len: u32,
    /// It was found at start. After a failed sync, its last blocks may read well and yet not be
    /// on the disk, so it is worth copying.
    pub replayed: bool,
}

type Parts<'a> = [(LedgerId, &'a Part)];

pub(crate) async fn run(
    shared: Arc<Shared>,
    mut backlog: mpsc::UnboundedReceiver<Closed>,
) -> Result<(), DiskError> {
    while let Some(closed) = backlog.recv().await {
        shared.stats.seals.time(seal(&shared, closed)).await?;
        if shared.catalog.wants_checkpoint() {
            unless_full(shared.checkpoint(&mut shared.catalog.edit().await).await)?;
        }
        // Lets a stop come between two segments.
        tokio::task::yield_now().await;
    }
    Ok(())
}

async fn seal(shared: &Shared, closed: Closed) -> Result<(), DiskError> {
    let id = closed.file.name.id;
    let index = shared.recent.read().index(id);
    let (summary, was_moved) = loop {
        if let Some(sealed) = try_seal(shared, &closed, &index).await? {
            break sealed;
        }
        shared.space.check_any(Role::Ledgers)?;
        tokio::time::sleep(RETRY).await;
    };
    let mut catalog = shared.catalog.edit().await;
    catalog.add(id, &summary);
    // The catalog may have already forgotten a drop that came after these records.
    shared.note_recent_drops();
    shared.recent.write().seal(id);
    drop(catalog);
    if !was_moved {
        closed.file.recycle(shared, closed.len as usize).await;
    }
    Ok(())
}

/// Also says whether the journal's own file was moved. `None` if no directory could take it.
async fn try_seal(
    shared: &Shared,
    closed: &Closed,
    index: &SegmentIndex,
) -> Result<Option<(Summary, bool)>, DiskError> {
    let (space, name, parts) = (&shared.space, closed.file.name, &index.in_ledger_order());
    let slots = parts.iter().flat_map(|(_, part)| &part.slots);
    let entry_bytes: u64 = slots.map(|slot| u64::from(slot.len)).sum();
    let entries = parts.iter().map(|(_, part)| part.slots.len()).sum();
    let footer_bytes = footer::max_bytes(parts.len(), entries);
    // First, so that no segment gets there ahead of the reserve that compacting it would need.
    shared.tend_space().await;
    for (dir, _chosen) in space.by_free_space(Role::Ledgers).await {
        // On a full disk, even a segment that reads badly is not worth room for a second copy.
        let may_move = space.same_volume(closed.file.dir, dir)
            && space.check(closed.file.dir).is_ok()
            && (space.full.read(|full| *full)
                || !closed.replayed && is_dense(parts, entry_bytes, closed.len));
        if may_move
            && space.make_room(dir, footer_bytes, Claim::Ordinary).await
            && let Some(summary) = move_as_it_is(shared, closed, index, dir).await?
        {
            return Ok(Some((summary, true)));
        }
        if space.make_room(dir, entry_bytes + 2 * footer_bytes, Claim::Ordinary).await {
            let source = Source::load(shared, closed).await.at(&closed.file.path(shared))?;
            let written = copy_sorted(shared, dir, &closed.file, &source, parts).await;
            if let Some(summary) = shared.install(dir, name, written).await? {
                return Ok(Some((summary, false)));
            }
        }
    }
    Ok(None)
}

/// Whether the segment is mostly entries, in long runs.
fn is_dense(parts: &Parts<'_>, entry_bytes: u64, len: u32) -> bool {
    let runs = |(_, part): &(_, &Part)| part.slots.chunk_by(|a, b| a.gap_to(b).is_some()).count();
    let runs: usize = parts.iter().map(runs).sum();
    runs > 0 && entry_bytes >= (runs * LONG_RUN_BYTES).max(len as usize / 8 * 7) as u64
}

async fn move_as_it_is(
    shared: &Shared,
    closed: &Closed,
    index: &SegmentIndex,
    dir: usize,
) -> Result<Option<Summary>, DiskError> {
    let (JournalFile { name, file, .. }, path) = (&closed.file, closed.file.path(shared));
    let footer = footer::Builder::of(name.id, index);
    match append_footer(&**file, *name, closed.len, footer, Vec::new()).await.at(&path) {
        Ok(summary) => Ok(shared.rename_into(dir, *name, &path).await?.then_some(summary)),
        Err(error) => {
            shared.space.blame(closed.file.dir, &error);
            shared.space.check_any(Role::Journal).map(|()| None)
        }
    }
}

async fn copy_sorted(
    shared: &Shared,
    dir: usize,
    file: &JournalFile,
    source: &Source,
    parts: &Parts<'_>,
) -> io::Result<Summary> {
    let mut output = Output::create(shared, dir, file.name).await?;
    for &(ledger, part) in parts {
        output.begin_ledger(ledger, &part.facts);
        let mut chunk = 0;
        for slot in &part.slots {
            if output.wants_flush() {
                output.flush(shared, || file.supply.is_keeping_up()).await?;
            }
            output.push(slot.entry, source.record(slot, &mut chunk));
        }
    }
    output.finish(shared, Vec::new()).await
}

/// A whole segment in memory: what the tail cache still had, and the rest from disk.
struct Source(Vec<Chunk>);

impl Source {
    async fn load(shared: &Shared, closed: &Closed) -> io::Result<Self> {
        let mut chunks = shared.recent.write().lend(closed.file.name.id, closed.len as usize);
        let missing = chunks.first().map_or(closed.len, |chunk| chunk.offset) as usize;
        if missing > 0 {
            let mut bytes = Blocks::with_capacity(missing);
            for at in (0..missing).step_by(READ_BYTES) {
                let read =
                    salvage::read_at(&*closed.file.file, at as u64, READ_BYTES.min(missing - at));
                let can_wait =
                    shared.pace.applies_to(READ_BYTES) && closed.file.supply.is_keeping_up();
                let piece = if can_wait {
                    shared.pace.give_way(READ_BYTES, read).await
                } else {
                    read.await
                };
                bytes.extend(&piece?.0);
            }
            // A torn last batch may claim more blocks than the file has.
            if bytes.len() + BLOCK_BYTES <= missing {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            chunks.insert(0, Chunk { offset: 0, weight: bytes.len(), bytes: bytes.freeze() });
        }
        Ok(Self(chunks))
    }

    /// `hint` is the chunk of the record before, which is usually this one's too.
    #[inline]
    fn record(&self, slot: &Slot, hint: &mut usize) -> &[u8] {
        let within = |chunk: &Chunk| {
            let start = slot.offset.checked_sub(chunk.offset)? as usize;
            (start < chunk.bytes.len()).then_some(start)
        };
        if within(&self.0[*hint]).is_none() {
            *hint = self.0.partition_point(|chunk| chunk.offset <= slot.offset) - 1;
        }
        let chunk = &self.0[*hint];
        &chunk.bytes[(slot.offset - chunk.offset) as usize..][..slot.len as usize]
    }
}
