//! Reads a store's files without opening the store, and changes nothing.
//!
//! A sealed segment never changes, so what is read of one holds beside a running bookie too. A
//! journal's is being written or reused, and may then seem damaged when it is not. Every `async`
//! function blocks.

use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bursar_protocol::{EntryId, LedgerId};
use bytes::Bytes;

use crate::disk::{BLOCK_BYTES, Disk, File};
use crate::facts::Facts;
use crate::format::footer::{self, Row};
use crate::format::scan::{Tail, scan};
use crate::format::{SegmentName, record};
use crate::index::SegmentIndex;
use crate::manifest::{self, Manifest};
use crate::salvage;
use crate::small_file::{self, Fields};

/// The id in a segment's file name, unless the file is no segment.
pub fn segment_id(path: &Path) -> Option<u64> {
    name_of(path).map(|name| name.id)
}

fn name_of(path: &Path) -> Option<SegmentName> {
    SegmentName::parse(path.file_name()?.to_str()?)
}

/// One ledger's share of a segment.
#[derive(Clone, Debug)]
pub struct Holding {
    /// The ledger.
    pub ledger: LedgerId,
    /// What was known of it when the segment was written.
    pub facts: Facts,
    /// Whether that was that it is deleted.
    pub deleted: bool,
    /// How many of its entries the segment has.
    pub entries: u32,
    /// The lowest and the highest of them.
    pub span: Option<(EntryId, EntryId)>,
    /// The size of their records.
    pub bytes: u32,
}

/// An entry as a segment has it.
#[derive(Clone, Copy, Debug)]
pub struct Stored<'a> {
    /// Its ledger.
    pub ledger: LedgerId,
    /// Its id.
    pub entry: EntryId,
    /// Where its record starts in the file.
    pub offset: u32,
    /// What the client sent, or `None` if that fails its checksum.
    pub body: Option<&'a [u8]>,
}

/// All of a segment, in memory.
pub struct Contents {
    index: SegmentIndex,
    bytes: Bytes,
}

impl Contents {
    /// Whether the footer, or records that had been synced, cannot be made out.
    pub fn is_damaged(&self) -> bool {
        self.index.marks.damaged
    }

    /// The entries of the ledgers that are `wanted`, by ledger and id.
    pub fn entries(&self, wanted: impl Fn(LedgerId) -> bool) -> impl Iterator<Item = Stored<'_>> {
        let parts = self.index.in_ledger_order().into_iter().filter(move |part| wanted(part.0));
        parts.flat_map(move |(ledger, part)| {
            part.slots.iter().map(move |slot| {
                let body = (self.bytes.get(slot.offset as usize..slot.end() as usize))
                    .filter(|found| record::holds_entry(found, ledger, slot.entry))
                    .map(|found| &found[record::HEADER_BYTES..]);
                Stored { ledger, entry: slot.entry, offset: slot.offset, body }
            })
        })
    }
}

/// A segment's file.
pub struct Segment {
    file: Arc<dyn File>,
    name: SegmentName,
    is_sealed: bool,
}

impl Segment {
    /// One that `is_sealed`, as those in ledger directories are, must have a footer.
    pub async fn open(disk: &dyn Disk, path: &Path, is_sealed: bool) -> io::Result<Self> {
        let problem = "it is not named <id>-<salt>.segment, and cannot be read without its salt";
        let name = name_of(path).ok_or_else(|| io::Error::other(problem))?;
        Ok(Self { file: disk.open(path).await?, name, is_sealed })
    }

    /// Its ledgers, in id order. Of a sound footer, this reads only the end.
    pub async fn holdings(&self) -> io::Result<Vec<Holding>> {
        let summary = match footer::read_summary(&*self.file, self.name.salt).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                let footer = footer::Builder::of(self.name.id, &self.scan().await?);
                footer.finish(self.name, 0, Vec::new()).1
            }
            summary => summary?,
        };
        let holding = |Row { ledger, facts, extent }| Holding {
            ledger,
            deleted: facts.dropped,
            facts,
            entries: extent.count,
            span: (extent.count > 0).then_some((extent.first, extent.last)),
            bytes: extent.bytes,
        };
        Ok(summary.rows.into_iter().map(holding).collect())
    }

    /// Reads the whole file.
    pub async fn contents(&self) -> io::Result<Contents> {
        let index = match footer::read_index(&*self.file, self.name.salt).await {
            Err(error) if error.kind() == io::ErrorKind::InvalidData => self.scan().await?,
            index => index?,
        };
        let len = (self.file.size().await? as usize).next_multiple_of(BLOCK_BYTES);
        Ok(Contents { index, bytes: salvage::read_at(&*self.file, 0, len).await?.0 })
    }

    async fn scan(&self) -> io::Result<SegmentIndex> {
        let tail = if self.is_sealed { Tail::Synced } else { Tail::MayBeTorn };
        let (mut index, _) = scan(&*self.file, self.name, tail).await?;
        index.marks.damaged |= self.is_sealed;
        Ok(index)
    }
}

/// Where the next start of a store would take up.
#[derive(Clone, Debug)]
pub struct Checkpoint {
    /// The highest segment id that has been given out.
    pub last_segment: u64,
    /// The segments that the catalog does not list yet, which a start reads.
    pub unlisted: Vec<u64>,
    /// Whether records were lost, and it is not yet known whose.
    pub damaged: bool,
}

impl Checkpoint {
    /// From the newest intact manifest in the store's journal directories, if there is one.
    pub async fn read(disk: &dyn Disk, journal_dirs: &[PathBuf]) -> io::Result<Option<Self>> {
        let mut copies = Vec::new();
        for dir in journal_dirs {
            let text = small_file::read(disk, dir, manifest::FILE).await?.unwrap_or_default();
            copies.extend(Fields::decode(&text).and_then(|fields| Manifest::decode(&fields)));
        }
        Ok(copies.into_iter().max_by_key(|copy| copy.sequence).map(|newest| Self {
            last_segment: newest.last_segment,
            unlisted: newest.unlisted.into_iter().collect(),
            damaged: newest.marks.damaged,
        }))
    }
}
