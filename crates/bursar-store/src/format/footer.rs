//! A sealed segment's footer: index blocks, ledger table blocks, and a trailer block that ends
//! the file. Each block ends with the salt, its own block number and a CRC32C, so it can be read
//! and trusted alone.
//!
//! The index is one slot per entry, sorted by ledger and entry. The ledger table has each
//! ledger's facts and its stretch of the index, which is all that the catalog is built from.

use std::io;

use bursar_protocol::{EntryId, LedgerId, crc32c};
use bytes::{Buf, BufMut, TryGetError};

use super::{SegmentId, SegmentName, be_u32, be_u64};
use crate::blocks::Blocks;
use crate::disk::{BLOCK_BYTES, File};
use crate::facts::{Facts, Marks};
use crate::index::Slot;

pub const SLOTS_PER_BLOCK: u32 = 255;
const SLOT_BYTES: usize = 16;
const PAYLOAD_BYTES: usize = SLOTS_PER_BLOCK as usize * SLOT_BYTES;
const MAGIC: u64 = u64::from_be_bytes(*b"BursarF1");

/// Where one sealed segment indexes one ledger's entries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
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
    pub extent: Option<Extent>,
}

/// All that a footer says, but for the slots.
pub struct Summary {
    pub rows: Vec<Row>,
    pub marks: Marks,
}

/// Gathers a footer, one ledger after another in id order.
#[derive(Default)]
pub struct Builder {
    slots: Vec<u8>,
    rows: Vec<Row>,
}

impl Builder {
    pub fn add(&mut self, segment: SegmentId, ledger: LedgerId, facts: &Facts, slots: &[Slot]) {
        let extent = slots.first().zip(slots.last()).map(|(first, last)| Extent {
            segment,
            first: first.entry,
            last: last.entry,
            first_slot: (self.slots.len() / SLOT_BYTES) as u32,
            count: slots.len() as u32,
            bytes: slots.iter().map(|slot| slot.len).sum(),
        });
        self.rows.push(Row { ledger, facts: facts.clone(), extent });
        for slot in slots {
            let place = u64::from(slot.offset) << 32 | u64::from(slot.len);
            self.slots.extend_from_slice([slot.entry, place].map(u64::to_be_bytes).as_flattened());
        }
    }

    /// The footer's blocks, to be written at `offset`.
    pub fn finish(mut self, segment: SegmentName, offset: u32, marks: Marks) -> (Blocks, Summary) {
        let first_block = offset / BLOCK_BYTES as u32;
        let mut table = Vec::new();
        for row in &mut self.rows {
            row.facts.encode(row.ledger, &mut table);
            table.put_u8(row.extent.is_some().into());
            if let Some(extent) = &mut row.extent {
                extent.first_slot += first_block * SLOTS_PER_BLOCK;
                extent.encode(&mut table);
            }
        }
        let mut trailer = Vec::new();
        trailer.put_u64(MAGIC);
        trailer.put_u32(offset);
        trailer.put_u32(table.len() as u32);
        marks.encode(&mut trailer);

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
            let crc = crc32c(&out[start..]);
            out.extend(&crc.to_be_bytes());
        }
        (out, Summary { rows: self.rows, marks })
    }
}

/// The payload of block `number`, which is what `block` should be.
pub fn check_block(block: &[u8], salt: u64, number: u32) -> io::Result<&[u8]> {
    let intact = block.len() == BLOCK_BYTES
        && be_u64(block, PAYLOAD_BYTES) == salt
        && be_u32(block, PAYLOAD_BYTES + 8) == number
        && be_u32(block, BLOCK_BYTES - 4) == crc32c(&block[..BLOCK_BYTES - 4]);
    if intact { Ok(&block[..PAYLOAD_BYTES]) } else { Err(damaged(number)) }
}

/// Slot number `slot`, from the index block that holds it.
pub fn slot(block: &[u8], slot: u32) -> Slot {
    let at = (slot % SLOTS_PER_BLOCK) as usize * SLOT_BYTES;
    Slot { entry: be_u64(block, at), offset: be_u32(block, at + 8), len: be_u32(block, at + 12) }
}

pub async fn read_summary(file: &dyn File, salt: u64) -> io::Result<Summary> {
    let read = async |first: u32, count: u32| {
        let offset = u64::from(first) * BLOCK_BYTES as u64;
        let blocks = file.read_at(offset, count as usize * BLOCK_BYTES).await?;
        let mut blocks = blocks.chunks(BLOCK_BYTES);
        let mut payloads = Vec::new();
        for number in first..first + count {
            payloads.extend(check_block(blocks.next().unwrap_or_default(), salt, number)?);
        }
        io::Result::Ok(payloads)
    };
    let last = (file.size().await? / BLOCK_BYTES as u64).saturating_sub(1) as u32;
    let trailer = read(last, 1).await?;
    if be_u64(&trailer, 0) != MAGIC {
        return Err(damaged(last));
    }
    let table_len = be_u32(&trailer, 12) as usize;
    let marks = Marks::decode(&mut &trailer[16..])?;
    let count = table_len.div_ceil(PAYLOAD_BYTES) as u32;
    let table = read(last.checked_sub(count).ok_or_else(|| damaged(last))?, count).await?;

    let mut input = &table[..table_len];
    let mut rows = Vec::new();
    while !input.is_empty() {
        let (ledger, facts) = Facts::decode(&mut input)?;
        let extent = (input.try_get_u8()? != 0).then(|| Extent::decode(&mut input)).transpose()?;
        rows.push(Row { ledger, facts, extent });
    }
    Ok(Summary { rows, marks })
}

fn damaged(block: u32) -> io::Error {
    io::Error::new(io::ErrorKind::InvalidData, format!("footer block {block} is damaged"))
}
