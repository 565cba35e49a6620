//! A sealed segment's footer: index blocks, ledger table blocks, and a trailer block that ends
//! the file. Each block ends with the salt, its own block number and a CRC-32, so it can be read
//! and trusted alone.
//!
//! The index is one slot per entry, sorted by ledger and entry. The ledger table has each
//! ledger's facts and its stretch of the index, which is all that the catalog is built from.

use std::io;

use bursar_protocol::{EntryId, LedgerId};
use bytes::{Buf, BufMut, TryGetError};

use super::{SegmentId, SegmentName, be_u32, be_u64};
use crate::blocks::Blocks;
use crate::disk::{BLOCK_BYTES, File};
use crate::facts::Facts;
use crate::index::{Part, SegmentIndex, Slot};
use crate::salvage;

pub const SLOTS_PER_BLOCK: u32 = 255;
const SLOT_BYTES: usize = 16;
const PAYLOAD_BYTES: usize = SLOTS_PER_BLOCK as usize * SLOT_BYTES;
/// A ledger's facts record and its row.
const ROW_BYTES: u64 = 256;
const MAGIC: u64 = u64::from_be_bytes(*b"BursarF1");

/// Where one sealed segment indexes one ledger's entries. It may have none, and only facts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Extent {
    pub segment: SegmentId,
    pub first: EntryId,
    pub last: EntryId,
    /// Counted as if the whole file were index blocks.
    pub first_slot: u32,
    pub count: u32,
    /// The size of the entries' records.
    pub bytes: u32,
}

impl Extent {
    /// At least the bytes that it takes on disk. Entries weigh extra, so that a limit on weight
    /// also bounds the memory that compacting them takes.
    pub fn weight(&self) -> u64 {
        u64::from(self.bytes) + 48 * u64::from(self.count) + ROW_BYTES
    }

    pub fn encode(&self, out: &mut Vec<u8>) {
        [self.segment, self.first, self.last].into_iter().for_each(|value| out.put_u64(value));
        [self.first_slot, self.count, self.bytes].into_iter().for_each(|value| out.put_u32(value));
    }

    pub fn decode(input: &mut &[u8]) -> Result<Self, TryGetError> {
        Ok(Self {
            segment: input.try_get_u64()?,
            first: input.try_get_u64()?,
            last: input.try_get_u64()?,
            first_slot: input.try_get_u32()?,
            count: input.try_get_u32()?,
            bytes: input.try_get_u32()?,
        })
    }
}

/// A row of the ledger table.
pub struct Row {
    pub ledger: LedgerId,
    pub facts: Facts,
    pub extent: Extent,
}

/// All that a footer says, but for the slots.
pub struct Summary {
    pub rows: Vec<Row>,
    /// The segments that this one was compacted from.
    pub replaces: Vec<SegmentId>,
}

/// Gathers a footer, one ledger after another in id order.
#[derive(Default)]
pub struct Builder {
    slots: Vec<u8>,
    rows: Vec<Row>,
}

/// The most that a footer takes.
pub fn max_bytes(ledgers: usize, entries: usize) -> u64 {
    ledgers as u64 * ROW_BYTES + (entries * (SLOT_BYTES + 1) + 4 * BLOCK_BYTES) as u64
}

impl Builder {
    pub fn of(segment: SegmentId, index: &SegmentIndex) -> Self {
        let mut footer = Self::default();
        for (ledger, part) in index.in_ledger_order() {
            footer.begin_ledger(segment, ledger, &part.facts);
            part.slots.iter().for_each(|slot| footer.push(*slot));
        }
        footer
    }

    pub fn begin_ledger(&mut self, segment: SegmentId, ledger: LedgerId, facts: &Facts) {
        let first_slot = (self.slots.len() / SLOT_BYTES) as u32;
        let extent = Extent { segment, first_slot, ..Extent::default() };
        self.rows.push(Row { ledger, facts: facts.clone(), extent });
    }

    #[inline]
    pub fn push(&mut self, slot: Slot) {
        let extent = &mut self.rows.last_mut().expect("a ledger was begun").extent;
        if extent.count == 0 {
            extent.first = slot.entry;
        }
        extent.last = slot.entry;
        extent.count += 1;
        extent.bytes += slot.len;
        let place = u64::from(slot.offset) << 32 | u64::from(slot.len);
        self.slots.extend_from_slice([slot.entry, place].map(u64::to_be_bytes).as_flattened());
    }

    /// The footer's blocks, to be written at `offset`.
    pub fn finish(
        mut self,
        segment: SegmentName,
        offset: u32,
        replaces: Vec<SegmentId>,
    ) -> (Blocks, Summary) {
        let first_block = offset / BLOCK_BYTES as u32;
        let mut table = Vec::new();
        for row in &mut self.rows {
            row.extent.first_slot += first_block * SLOTS_PER_BLOCK;
            row.facts.encode(row.ledger, &mut table);
            row.extent.encode(&mut table);
        }
        let mut trailer = Vec::new();
        trailer.put_u64(MAGIC);
        trailer.put_u32(table.len() as u32);
        trailer.put_u32(replaces.len() as u32);
        replaces.iter().for_each(|id| trailer.put_u64(*id));
        assert!(trailer.len() <= PAYLOAD_BYTES, "a trailer is one block");

        let sections = [&self.slots, &table, &trailer];
        let blocks: usize = sections.iter().map(|bytes| bytes.len().div_ceil(PAYLOAD_BYTES)).sum();
        let mut out = Blocks::with_capacity(blocks * BLOCK_BYTES);
        let payloads = sections.into_iter().flat_map(|bytes| bytes.chunks(PAYLOAD_BYTES));
        for (number, payload) in (first_block..).zip(payloads) {
            let start = out.len();
            out.extend(payload);
            out.resize(start + PAYLOAD_BYTES);
            out.extend(&segment.salt.to_be_bytes());
            out.extend(&number.to_be_bytes());
            let crc = crc32fast::hash(&out[start..]);
            out.extend(&crc.to_be_bytes());
        }
        (out, Summary { rows: self.rows, replaces })
    }
}

/// The payload of block `number`, which is what `block` should be.
pub fn check_block(block: &[u8], salt: u64, number: u32) -> io::Result<&[u8]> {
    let intact = block.len() == BLOCK_BYTES
        && be_u64(block, PAYLOAD_BYTES) == salt
        && be_u32(block, PAYLOAD_BYTES + 8) == number
        && be_u32(block, BLOCK_BYTES - 4) == crc32fast::hash(&block[..BLOCK_BYTES - 4]);
    if intact { Ok(&block[..PAYLOAD_BYTES]) } else { Err(damaged(number)) }
}

/// Slot number `slot`, from the index block that holds it.
pub fn slot(block: &[u8], slot: u32) -> Slot {
    let at = (slot % SLOTS_PER_BLOCK) as usize * SLOT_BYTES;
    Slot { entry: be_u64(block, at), offset: be_u32(block, at + 8), len: be_u32(block, at + 12) }
}

/// The payloads of `count` blocks, joined.
async fn read_blocks(file: &dyn File, salt: u64, first: u32, count: u32) -> io::Result<Vec<u8>> {
    let offset = u64::from(first) * BLOCK_BYTES as u64;
    let (blocks, _) = salvage::read_at(file, offset, count as usize * BLOCK_BYTES).await?;
    let mut blocks = blocks.chunks(BLOCK_BYTES);
    let mut payloads = Vec::new();
    for number in first..first + count {
        payloads.extend(check_block(blocks.next().unwrap_or_default(), salt, number)?);
    }
    Ok(payloads)
}

/// Damage is `InvalidData`.
pub async fn read_summary(file: &dyn File, salt: u64) -> io::Result<Summary> {
    let last = (file.size().await? / BLOCK_BYTES as u64).saturating_sub(1) as u32;
    let trailer = read_blocks(file, salt, last, 1).await?;
    if be_u64(&trailer, 0) != MAGIC {
        return Err(damaged(last));
    }
    let table_len = be_u32(&trailer, 8) as usize;
    let replaces = trailer[16..].chunks_exact(8).take(be_u32(&trailer, 12) as usize);
    let count = table_len.div_ceil(PAYLOAD_BYTES) as u32;
    let first = last.checked_sub(count).ok_or_else(|| damaged(last))?;
    let table = read_blocks(file, salt, first, count).await?;

    let mut input = &table[..table_len];
    let mut rows = Vec::new();
    while !input.is_empty() {
        let (ledger, facts) = Facts::decode(&mut input)?;
        rows.push(Row { ledger, facts, extent: Extent::decode(&mut input)? });
    }
    Ok(Summary { rows, replaces: replaces.map(|id| be_u64(id, 0)).collect() })
}

/// Damage is `InvalidData`.
pub async fn read_index(file: &dyn File, salt: u64) -> io::Result<SegmentIndex> {
    let rows = read_summary(file, salt).await?.rows;
    let first_block = rows.first().map_or(0, |row| row.extent.first_slot / SLOTS_PER_BLOCK);
    let count: u32 = rows.iter().map(|row| row.extent.count).sum();
    let slots = read_blocks(file, salt, first_block, count.div_ceil(SLOTS_PER_BLOCK)).await?;
    let mut slots = slots.chunks_exact(SLOT_BYTES).map(|bytes| slot(bytes, 0));
    let parts = rows.into_iter().map(|Row { ledger, facts, extent }| {
        (ledger, Part { facts, slots: slots.by_ref().take(extent.count as usize).collect() })
    });
    Ok(SegmentIndex { parts: parts.collect(), ..SegmentIndex::default() })
}

fn damaged(block: u32) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("footer block {block} is damaged"))
}
