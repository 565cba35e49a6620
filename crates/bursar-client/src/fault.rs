use std::fmt;

use bursar_metadata::{BookieId, LedgerMetadata};
use bursar_protocol::{EntryId, Status};
use bursar_transport::{Frame, Outcome};

use crate::Error;

/// Why one bookie did not do what it was asked.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    NoReply(bursar_transport::Error),
    Refused(Status),
    /// It sent bytes that are not what the writer wrote.
    BadCopy,
}

impl Fault {
    /// The successful reply in an outcome.
    pub(crate) fn check(outcome: Outcome) -> Result<Frame, Self> {
        match outcome {
            Outcome::Replied(frame) => match frame.response().status {
                Status::Ok => Ok(frame),
                status => Err(Self::Refused(status)),
            },
            Outcome::Failed { error, .. } => Err(Self::NoReply(error)),
            Outcome::Added(_) => unreachable!("runs of adds are settled before this point"),
        }
    }

    /// Whether the bookie vouches that it never acknowledged the entry. No error does.
    pub(crate) fn is_absent(&self) -> bool {
        matches!(self, Self::Refused(Status::NoEntry | Status::NoLedger))
    }

    /// Whether the same request may succeed later, without a repair.
    pub(crate) fn is_passing(&self) -> bool {
        matches!(self, Self::NoReply(_) | Self::Refused(Status::TooManyRequests))
            && !self.is_denial()
    }

    /// Whether the handshake was refused, which says nothing about what the bookie holds.
    pub(crate) fn is_denial(&self) -> bool {
        matches!(self, Self::NoReply(bursar_transport::Error::Denied(_)))
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoReply(error) => return error.fmt(f),
            Self::BadCopy => "bad digest",
            Self::Refused(status) => match status {
                Status::NoLedger | Status::NoEntry => "no such entry",
                Status::Io => "disk error",
                Status::Unknown => "may have lost the entry",
                Status::Unauthorized => "not authorised",
                Status::Fenced => "fenced",
                Status::ReadOnly => "read-only",
                Status::TooManyRequests => "overloaded",
                Status::Ok | Status::BadRequest | Status::BadVersion => "request not understood",
            },
        })
    }
}

/// Names each bookie's fault, for an error message. Faults come with their place in `ensemble`.
pub(crate) fn describe(ensemble: &[BookieId], faults: &[(usize, Fault)]) -> String {
    let each = faults.iter().map(|(index, fault)| format!("{}: {fault}", ensemble[*index]));
    each.collect::<Vec<_>>().join("; ")
}

/// The error for an entry that its whole write set has failed to produce.
pub(crate) fn unreadable(
    metadata: &LedgerMetadata,
    entry: EntryId,
    faults: &[(usize, Fault)],
) -> Error {
    let (ledger, reason) = (metadata.id, describe(&metadata.fragment_of(entry).ensemble, faults));
    if faults.iter().any(|(_, fault)| fault.is_passing()) {
        Error::BookiesUnavailable { ledger, reason: format!("entry {entry}: {reason}") }
    } else if faults.iter().any(|(_, fault)| fault.is_denial()) {
        Error::AccessDenied { reason }
    } else {
        Error::Damaged { ledger, entry, reason }
    }
}
