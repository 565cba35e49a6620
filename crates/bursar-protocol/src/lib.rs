//! BookKeeper's wire protocol, entry format and digests, without I/O.

mod message;

pub use message::{Bodies, Op, Reply, Request, Response, Status, Wire};

/// Names a ledger. Valid ids fit in an `i64`.
pub type LedgerId = u64;

/// An entry's position in its ledger, from 0. Valid ids fit in an `i64`.
pub type EntryId = u64;

/// What a bookie knows of a ledger's password.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MasterKey(pub [u8; 20]);

/// How a ledger's entries are checked from writer to reader.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum DigestType {
    /// zlib's CRC-32.
    Crc32,
    /// HMAC-SHA1, keyed by the password.
    Mac,
    /// The Castagnoli CRC.
    #[default]
    Crc32c,
    /// No check.
    Dummy,
}
