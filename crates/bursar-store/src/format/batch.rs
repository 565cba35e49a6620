//! A batch: a header on a fresh block, records, and zeros to the end of the last block. No later
//! write touches its blocks, so a torn write cannot reach an earlier batch.
//!
//! The header: magic with the format version, segment id, salt, `u32` own offset, `u32` bytes of
//! the segment that were synced before this was written, `u32` length with the header, CRC-32.

use bytes::BufMut;

use super::{SegmentName, be_u32};
use crate::blocks::Blocks;

pub const HEADER_BYTES: usize = 40;
const MAGIC: &[u8; 8] = b"BursarB1";

#[derive(Clone, Copy, Debug)]
pub struct Header {
    pub offset: u32,
    pub synced_bytes: u32,
    pub len: u32,
}

impl Header {
    /// The header that `segment` has at `offset`, where `block` was read.
    pub fn parse(block: &[u8], segment: SegmentName, offset: u32) -> Option<Self> {
        let bytes = block.get(..HEADER_BYTES).filter(|bytes| bytes.starts_with(MAGIC))?;
        let header = Self { offset, synced_bytes: be_u32(bytes, 28), len: be_u32(bytes, 32) };
        (header.encode(segment) == bytes && header.len as usize >= HEADER_BYTES).then_some(header)
    }

    fn encode(self, segment: SegmentName) -> [u8; HEADER_BYTES] {
        let mut bytes = [0; HEADER_BYTES];
        let (covered, crc) = bytes.split_at_mut(HEADER_BYTES - 4);
        let mut out = &mut *covered;
        out.put_slice(MAGIC);
        out.put_u64(segment.id);
        out.put_u64(segment.salt);
        out.put_u32(self.offset);
        out.put_u32(self.synced_bytes);
        out.put_u32(self.len);
        crc.copy_from_slice(&crc32fast::hash(covered).to_be_bytes());
        bytes
    }
}

/// An empty batch, ready for records.
pub fn begin(capacity: usize) -> Blocks {
    begin_in(Blocks::with_capacity(capacity))
}

pub fn begin_in(mut buffer: Blocks) -> Blocks {
    buffer.resize(HEADER_BYTES);
    buffer
}

/// Makes `batch` ready to be written at `offset`.
pub fn finish(batch: &mut Blocks, segment: SegmentName, offset: u32, synced_bytes: u32) {
    let header = Header { offset, synced_bytes, len: batch.len() as u32 };
    batch[..HEADER_BYTES].copy_from_slice(&header.encode(segment));
    batch.pad_to_block();
}
