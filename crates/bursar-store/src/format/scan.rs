//! Rebuilds the index of a segment that has no footer yet, or a damaged one.
//!
//! | Found | Before the last point known to be synced | After it |
//! |---|---|---|
//! | An intact record | Kept | Kept |
//! | An entry with a bad CRC | Indexed, so that reading it is an error | Torn: dropped |
//! | Anything else unreadable | The store is marked damaged | Torn: dropped |

use std::io;

use bursar_protocol::EntryHeader;

use super::record::{self, Kind, Record};
use super::{SegmentName, batch};
use crate::disk::{BLOCK_BYTES, File};
use crate::facts::Facts;
use crate::index::{SegmentIndex, Slot};
use crate::salvage;

/// What is known of a segment's last batch.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tail {
    MayBeTorn,
    Synced,
}

/// A segment's index, and where its batches end. Blocks.
pub async fn scan(
    file: &dyn File,
    segment: SegmentName,
    tail: Tail,
) -> io::Result<(SegmentIndex, u32)> {
    let size = file.size().await? as usize;
    let (bytes, has_holes) = salvage::read_at(file, 0, size.next_multiple_of(BLOCK_BYTES)).await?;
    let bytes = &bytes[..];
    let headers = find_batches(bytes, segment);
    let proven = headers.iter().map(|header| header.synced_bytes as usize).max().unwrap_or(0);
    let synced = if tail == Tail::Synced { size } else { proven };
    let mut scan = Scan { index: SegmentIndex::default(), bytes, salt: segment.salt, synced };
    let mut end = 0;
    for header in headers {
        let start = header.offset as usize;
        // A batch that lost its header still has its records, and its padding reads as damage.
        scan.records(end, start);
        let records_end = (start + header.len as usize).min(bytes.len());
        scan.records(start + batch::HEADER_BYTES, records_end);
        end = records_end.next_multiple_of(BLOCK_BYTES);
    }
    if tail == Tail::Synced {
        // The last batch may have lost its header too.
        scan.records(end, bytes.len());
    }
    scan.index.marks.damaged |= has_holes;
    scan.index.sort(synced as u32);
    Ok((scan.index, end as u32))
}

fn find_batches(bytes: &[u8], segment: SegmentName) -> Vec<batch::Header> {
    let mut headers = Vec::new();
    let mut at = 0;
    while at < bytes.len() {
        let header = batch::Header::parse(&bytes[at..], segment, at as u32);
        at += header.map_or(1, |header| header.len as usize).next_multiple_of(BLOCK_BYTES);
        headers.extend(header);
    }
    headers
}

struct Scan<'a> {
    index: SegmentIndex,
    bytes: &'a [u8],
    salt: u64,
    synced: usize,
}

impl Scan<'_> {
    fn records(&mut self, mut at: usize, end: usize) {
        while at < end {
            let record = Record::parse(&self.bytes[at..end], self.salt);
            let understood = record.as_ref().is_some_and(|record| self.take(record, at));
            self.index.marks.damaged |= !understood && at < self.synced;
            at += record.map_or(1, |record| record::HEADER_BYTES + record.body.len());
        }
    }

    fn take(&mut self, record: &Record<'_>, at: usize) -> bool {
        let intact = record.is_intact();
        match record.kind {
            Kind::Entry if intact || at < self.synced => {
                let (ledger, entry) = record.ids();
                let len = (record::HEADER_BYTES + record.body.len()) as u32;
                let part = self.index.parts.entry(ledger).or_default();
                part.slots.push(Slot { entry, offset: at as u32, len });
                let header = EntryHeader::parse(record.body).filter(|_| intact);
                part.facts.lac = part.facts.lac.max(header.and_then(|header| header.lac));
                true
            }
            Kind::Facts if intact => Facts::decode(&mut { record.body })
                .map(|(ledger, facts)| self.index.learn(ledger, &facts))
                .is_ok(),
            _ => false,
        }
    }
}
