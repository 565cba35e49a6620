//! Payloads that differ from entry to entry, cost nothing to make and can be made again.

use bursar_protocol::{EntryHeader, EntryId, LedgerId};

/// Small enough to stay in the processor's cache.
const OFFSETS: u64 = 1 << 17;

/// Random bytes, of which each payload is a slice.
pub struct Payloads {
    pool: Vec<u8>,
    size: usize,
}

impl Payloads {
    pub fn new(size: u64) -> Self {
        let size = size as usize;
        let mut pool = vec![0; EntryHeader::BYTES + OFFSETS as usize + size];
        fastrand::Rng::with_seed(0).fill(&mut pool);
        Self { pool, size }
    }

    pub fn size(&self) -> u64 {
        self.size as u64
    }

    pub fn payload(&self, ledger: LedgerId, entry: EntryId) -> &[u8] {
        &self.pool[offset(ledger, entry) + EntryHeader::BYTES..][..self.size]
    }

    /// Lends `use_body` a whole entry with no digest, without copying its payload.
    pub fn with_body(&mut self, ledger: LedgerId, entry: EntryId, use_body: impl FnOnce(&[u8])) {
        let header = self.header(ledger, entry).to_bytes();
        let body = &mut self.pool[offset(ledger, entry)..][..EntryHeader::BYTES + self.size];
        let covered: [u8; EntryHeader::BYTES] = *body.first_chunk().expect("it has a header");
        body[..EntryHeader::BYTES].copy_from_slice(&header);
        use_body(body);
        body[..EntryHeader::BYTES].copy_from_slice(&covered);
    }

    /// Whether `body` is what [`Self::with_body`] gives for this entry.
    pub fn is_body(&self, ledger: LedgerId, entry: EntryId, body: &[u8]) -> bool {
        body.split_first_chunk().is_some_and(|(header, payload)| {
            *header == self.header(ledger, entry).to_bytes()
                && payload == self.payload(ledger, entry)
        })
    }

    fn header(&self, ledger: LedgerId, entry: EntryId) -> EntryHeader {
        let ledger_bytes = (entry + 1) * self.size();
        EntryHeader { ledger, entry, lac: entry.checked_sub(1), ledger_bytes }
    }
}

fn offset(ledger: LedgerId, entry: EntryId) -> usize {
    (ledger.wrapping_mul(40_503).wrapping_add(entry.wrapping_mul(81_007)) % OFFSETS) as usize
}
