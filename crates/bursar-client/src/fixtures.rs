//! Values that unit tests share.

use bursar_metadata::{BookieId, LedgerMetadata, Quorum};
use bursar_protocol::DigestType;

use crate::fault::Fault;

pub(crate) const TIMED_OUT: Fault = Fault::NoReply(bursar_transport::Error::TimedOut);

/// One bookie for each letter.
pub(crate) fn bookies(names: &str) -> Vec<BookieId> {
    names.chars().map(|name| name.to_string().parse().unwrap()).collect()
}

/// An open ledger on bookies a, b, c and so on.
pub(crate) fn ledger(ensemble: usize, write: usize, ack: usize) -> LedgerMetadata {
    let quorum = Quorum::new(ensemble, write, ack).unwrap();
    LedgerMetadata::new(quorum, bookies(&"abcdefgh"[..ensemble]), DigestType::Crc32c, b"")
}
