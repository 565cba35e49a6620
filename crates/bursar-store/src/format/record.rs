//! A record: `u32` kind and body length, `u32` CRC-32 of the body, `u32` seal, body.
//!
//! Every body starts with 16 bytes of ids. The seal binds them and the two other words to the
//! segment's salt. So a scan can find the next record after damage, and knows which entry a bad
//! CRC belongs to.

use bursar_protocol::{EntryId, LedgerId};

use super::{be_u32, be_u64};
use crate::blocks::Blocks;
use crate::facts::Facts;

pub const HEADER_BYTES: usize = 12;
pub const MAX_BODY_BYTES: usize = (1 << KIND_SHIFT) - 1;
const KIND_SHIFT: u32 = 30;
const IDS_BYTES: usize = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The body is the entry as the client sent it.
    Entry = 1,
    /// The body is all of a ledger's [`Facts`].
    Facts = 2,
}

/// A record whose seal holds.
pub struct Record<'a> {
    pub kind: Kind,
    pub body: &'a [u8],
    crc: u32,
}

impl<'a> Record<'a> {
    /// The record at the start of `bytes`.
    pub fn parse(bytes: &'a [u8], salt: u64) -> Option<Self> {
        let head = bytes.get(..HEADER_BYTES + IDS_BYTES)?;
        let (word, crc) = (be_u32(head, 0), be_u32(head, 4));
        let kind = match word >> KIND_SHIFT {
            1 => Kind::Entry,
            2 => Kind::Facts,
            _ => return None,
        };
        let body = bytes[HEADER_BYTES..].get(..word as usize & MAX_BODY_BYTES)?;
        (body.len() >= IDS_BYTES && seal(salt, word, crc, body) == be_u32(head, 8))
            .then_some(Self { kind, body, crc })
    }

    pub fn is_intact(&self) -> bool {
        crc32fast::hash(self.body) == self.crc
    }

    pub fn ids(&self) -> (LedgerId, EntryId) {
        (be_u64(self.body, 0), be_u64(self.body, 8))
    }
}

/// Whether the bytes that an index points at are that entry's record, with its body unchanged.
pub fn holds_entry(record: &[u8], ledger: LedgerId, entry: EntryId) -> bool {
    let body = record.get(HEADER_BYTES..).unwrap_or_default();
    body.len() >= IDS_BYTES
        && (be_u64(body, 0), be_u64(body, 8)) == (ledger, entry)
        && crc32fast::hash(body) == be_u32(record, 4)
}

#[inline]
pub fn write(out: &mut Blocks, salt: u64, kind: Kind, crc: u32, body: &[u8]) {
    let word = (kind as u32) << KIND_SHIFT | body.len() as u32;
    let header = [word, crc, seal(salt, word, crc, body)].map(u32::to_be_bytes);
    out.extend(header.as_flattened());
    out.extend(body);
}

/// Seals an entry's record for another segment. Its checksum is never computed afresh.
#[inline]
pub fn copy_entry(out: &mut Blocks, salt: u64, record: &[u8]) {
    write(out, salt, Kind::Entry, be_u32(record, 4), &record[HEADER_BYTES..]);
}

/// Stands in for an entry that has rotted, so that reading it stays an error and not a miss.
pub fn rotten_entry(ledger: LedgerId, entry: EntryId) -> Vec<u8> {
    let ids = [ledger, entry].map(u64::to_be_bytes);
    let header = [0, !crc32fast::hash(ids.as_flattened()), 0].map(u32::to_be_bytes);
    [header.as_flattened(), ids.as_flattened()].concat()
}

pub fn write_facts(out: &mut Blocks, salt: u64, ledger: LedgerId, facts: &Facts) {
    let mut body = Vec::with_capacity(128);
    facts.encode(ledger, &mut body);
    write(out, salt, Kind::Facts, crc32fast::hash(&body), &body);
}

#[inline]
fn seal(salt: u64, word: u32, crc: u32, body: &[u8]) -> u32 {
    let inputs = [u64::from(word) << 32 | u64::from(crc), be_u64(body, 0), be_u64(body, 8)];
    let mixed = inputs.into_iter().fold(salt, |state, input| {
        let state = (state ^ input).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        (state ^ (state >> 32)).wrapping_mul(0xd6e8_feb8_6659_fd93).rotate_left(32)
    });
    mixed as u32
}
