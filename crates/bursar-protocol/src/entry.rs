//! The fields that start an entry and an explicit LAC.

use crate::cursor::{Cursor, id_to_wire, lac_from_wire};
use crate::{EntryId, LedgerId, MAX_ID};

/// The start of every entry. The digest and the payload follow it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct EntryHeader {
    /// The entry's ledger.
    pub ledger: LedgerId,
    /// The entry's id.
    pub entry: EntryId,
    /// The writer's last add confirmed when it sent the entry.
    pub lac: Option<EntryId>,
    /// The ledger's payload bytes, up to and including this entry's.
    pub ledger_bytes: u64,
}

impl EntryHeader {
    /// Its encoded size.
    pub const BYTES: usize = 32;

    /// Reads the start of `body` without checking the digest. `None` if it is too short or an id
    /// is negative.
    #[inline]
    pub fn parse(body: &[u8]) -> Option<Self> {
        let mut fields = Cursor(body.get(..Self::BYTES)?);
        let mut next = || fields.u64().ok();
        let (ledger, entry, lac, ledger_bytes) = (next()?, next()?, next()?, next()?);
        let header = Self { ledger, entry, lac: lac_from_wire(lac), ledger_bytes };
        (ledger <= MAX_ID && entry <= MAX_ID).then_some(header)
    }

    /// Its encoding.
    #[inline]
    pub fn to_bytes(&self) -> [u8; Self::BYTES] {
        let fields = [self.ledger, self.entry, id_to_wire(self.lac), self.ledger_bytes];
        let mut bytes = [0; Self::BYTES];
        bytes.copy_from_slice(fields.map(u64::to_be_bytes).as_flattened());
        bytes
    }
}

/// A last add confirmed that a writer publishes without adding an entry. The digest follows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExplicitLac {
    /// The ledger.
    pub ledger: LedgerId,
    /// Its last add confirmed.
    pub lac: Option<EntryId>,
}

impl ExplicitLac {
    /// Its encoded size.
    pub const BYTES: usize = 16;

    /// Reads the start of `body` without checking the digest. `None` if it is too short or the
    /// ledger id is negative.
    pub fn parse(body: &[u8]) -> Option<Self> {
        let mut fields = Cursor(body);
        let (ledger, lac) = (fields.u64().ok()?, fields.u64().ok()?);
        (ledger <= MAX_ID).then_some(Self { ledger, lac: lac_from_wire(lac) })
    }

    pub(crate) fn to_bytes(self) -> [u8; Self::BYTES] {
        (u128::from(self.ledger) << 64 | u128::from(id_to_wire(self.lac))).to_be_bytes()
    }
}
