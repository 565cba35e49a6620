//! BookKeeper's wire protocol, entry format and digests, without I/O.

mod cursor;
mod digest;
mod entry;
pub mod entry_list;
mod frame;
mod message;
mod protobuf;
mod screen;
mod status;
mod v2;
mod v3;

pub use digest::{DigestError, DigestType, Digester, MasterKey};
pub use entry::{EntryHeader, ExplicitLac};
pub use frame::{DEFAULT_MAX_FRAME_BYTES, DecodeError, FRAME_PREFIX_BYTES, frame_len};
pub use message::{Bodies, NO_AUTH_NEEDED, Op, Reply, Request, Response, Status, Token, Wire};

/// Names a ledger. Valid ids fit in an `i64`.
pub type LedgerId = u64;

/// An entry's position in its ledger, from 0. Valid ids fit in an `i64`.
pub type EntryId = u64;

/// The highest valid ledger id or entry id.
pub const MAX_ID: u64 = i64::MAX as u64;
