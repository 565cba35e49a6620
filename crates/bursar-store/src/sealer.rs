//! Moves closed segments from the journals to the ledger directories, oldest first.
//!
//! A file gets its name in a ledger directory only once it is whole and synced, and the journal's
//! copy goes only after that name is durable.

use std::io;
use std::path::Path;
use std::sync::Arc;

use bursar_protocol::LedgerId;
use tokio::sync::mpsc;

use crate::blocks::Blocks;
use crate::disk::{BLOCK_BYTES, File};
use crate::error::{At, DiskError};
use crate::format::footer::{self, Summary};
use crate::format::{SegmentName, batch, record};
use crate::index::{Part, Slot};
use crate::journal::supply::JournalFile;
use crate::recent::Chunk;
use crate::store::Shared;

/// A ledger that lies in runs this long reads well enough where it is.
pub(crate) const LONG_RUN_BYTES: usize = 32 << 10;
/// Small enough that a journal's sync never waits long behind it.
const PIECE_BYTES: usize = 1 << 20;

/// A segment that takes no more batches.
pub(crate) struct Closed {
    pub file: JournalFile,
    pub len: u32,
}

type Parts<'a> = [(LedgerId, &'a Part)];

pub(crate) async fn run(
    shared: Arc<Shared>,
    mut backlog: mpsc::UnboundedReceiver<Closed>,
) -> Result<(), DiskError> {
    while let Some(closed) = backlog.recv().await {
        seal(&shared, closed).await?;
        if shared.catalog.wants_checkpoint() {
            shared.checkpoint().await?;
        }
        // Lets a stop come between two segments.
        tokio::task::yield_now().await;
    }
    Ok(())
}

async fn seal(shared: &Shared, closed: Closed) -> Result<(), DiskError> {
    let name = closed.file.name;
    let index = shared.recent.read().index(name.id);
    let parts = index.in_ledger_order();
    let (number, dir) = shared.sealed.emptiest_dir().await?;
    let path = dir.join(name.file_name());

    let moved = match is_dense(&parts, closed.len) {
        true => move_as_it_is(shared, &closed, &parts, dir).await.at(&closed.file.path())?,
        false => None,
    };
    let was_moved = moved.is_some();
    let summary = match moved {
        Some(summary) => summary,
        None => {
            let source = Source::load(shared, &closed).await.at(&closed.file.path())?;
            copy_sorted(shared, name, &source, &parts, dir).await.at(&path)?
        }
    };
    shared.disk.sync_dir(dir).await.at(dir)?;
    shared.sealed.insert(name, number);
    shared.catalog.add(name.id, &summary);
    shared.recent.write().seal(name.id);
    if was_moved { Ok(()) } else { closed.file.recycle(closed.len as usize).await }
}

/// Whether the segment is mostly entries, in long runs.
fn is_dense(parts: &Parts<'_>, len: u32) -> bool {
    let (mut bytes, mut runs) = (0, 0);
    for (_, part) in parts {
        bytes += part.slots.iter().map(|slot| slot.len as usize).sum::<usize>();
        runs += part.slots.chunk_by(|a, b| a.gap_to(b).is_some()).count();
    }
    bytes >= runs * LONG_RUN_BYTES && bytes >= len as usize / 8 * 7
}

/// Appends the footer and renames the file. `None` if it cannot be renamed into `dir`.
async fn move_as_it_is(
    shared: &Shared,
    closed: &Closed,
    parts: &Parts<'_>,
    dir: &Path,
) -> io::Result<Option<Summary>> {
    let (disk, JournalFile { name, file, supply, .. }) = (&shared.disk, &closed.file);
    if disk.volume(&supply.dir).await?.id != disk.volume(dir).await?.id {
        return Ok(None);
    }
    let mut footer = footer::Builder::default();
    parts.iter().for_each(|(ledger, part)| footer.add(name.id, *ledger, &part.facts, &part.slots));
    let summary = finish(shared, &**file, *name, footer, closed.len).await?;
    match disk.rename(&closed.file.path(), &dir.join(name.file_name())).await {
        // Two mounts of one file system, as containers have.
        Err(error) if error.kind() == io::ErrorKind::CrossesDevices => Ok(None),
        outcome => outcome.map(|()| Some(summary)),
    }
}

/// Records are copied as they are, checksums included, so that damage stays detectable.
async fn copy_sorted(
    shared: &Shared,
    name: SegmentName,
    source: &Source,
    parts: &Parts<'_>,
    dir: &Path,
) -> io::Result<Summary> {
    let scratch = dir.join(name.scratch_name());
    let file = shared.disk.create(&scratch).await?;
    let mut out = Output { file: &*file, name, len: 0, piece: batch::begin(2 * PIECE_BYTES) };
    let mut footer = footer::Builder::default();
    let mut slots = Vec::new();
    for &(ledger, part) in parts {
        record::write_facts(&mut out.piece, name.salt, ledger, &part.facts);
        slots.clear();
        let mut chunk = 0;
        for slot in &part.slots {
            if out.piece.len() >= PIECE_BYTES {
                out.flush().await?;
            }
            slots.push(Slot { offset: out.len + out.piece.len() as u32, ..*slot });
            out.piece.extend(source.record(slot, &mut chunk));
        }
        footer.add(name.id, ledger, &part.facts, &slots);
    }
    out.flush().await?;
    let summary = finish(shared, &*file, name, footer, out.len).await?;
    shared.disk.rename(&scratch, &dir.join(name.file_name())).await?;
    Ok(summary)
}

async fn finish(
    shared: &Shared,
    file: &dyn File,
    name: SegmentName,
    footer: footer::Builder,
    offset: u32,
) -> io::Result<Summary> {
    let (blocks, summary) = footer.finish(name, offset, *shared.marks.lock());
    file.write_at(offset.into(), &blocks).await?;
    file.truncate(u64::from(offset) + blocks.len() as u64).await?;
    file.sync().await?;
    Ok(summary)
}

struct Output<'a> {
    file: &'a dyn File,
    name: SegmentName,
    len: u32,
    piece: Blocks,
}

impl Output<'_> {
    async fn flush(&mut self) -> io::Result<()> {
        // The whole file is synced before it gets its name.
        batch::finish(&mut self.piece, self.name, self.len, self.len);
        self.file.write_at(self.len.into(), &self.piece).await?;
        self.len += self.piece.len() as u32;
        self.piece.resize(batch::HEADER_BYTES);
        Ok(())
    }
}

/// A whole segment in memory: what the tail cache still had, and the rest from disk.
struct Source(Vec<Chunk>);

impl Source {
    async fn load(shared: &Shared, closed: &Closed) -> io::Result<Self> {
        let mut chunks = shared.recent.write().lend(closed.file.name.id, closed.len as usize);
        let missing = chunks.first().map_or(closed.len, |chunk| chunk.offset) as usize;
        if missing > 0 {
            let bytes = closed.file.file.read_at(0, missing).await?;
            // A torn last batch may claim more blocks than the file has.
            if bytes.len() + BLOCK_BYTES <= missing {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
            chunks.insert(0, Chunk { offset: 0, weight: bytes.len(), bytes });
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
