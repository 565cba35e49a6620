//! Turns well-formed requests that make no sense into refusals, so that a bookie never sees them.

use crate::{EntryHeader, ExplicitLac, MAX_ID, MasterKey, Op, Status};

/// Stands in for a missing or ill-sized key, in a request that is then refused.
pub(crate) const NO_KEY: MasterKey = MasterKey([0; 20]);

/// What a decoder found out about a request apart from its operation.
#[derive(Clone, Copy)]
pub(crate) struct Findings {
    pub version_is_served: bool,
    pub key_is_whole: bool,
}

#[inline(always)]
pub(crate) fn screen(op: Op<'_>, findings: Findings) -> Op<'_> {
    let status = if !findings.version_is_served {
        Status::BadVersion
    } else if !findings.key_is_whole {
        Status::Unauthorized
    } else if !makes_sense(&op) {
        Status::BadRequest
    } else {
        return op;
    };
    Op::Refused { status, reply: op.empty_reply() }
}

#[inline(always)]
fn makes_sense(op: &Op<'_>) -> bool {
    match *op {
        Op::Add { ledger, entry, body, .. } => EntryHeader::parse(body)
            .is_some_and(|header| header.ledger == ledger && header.entry == entry),
        Op::Read { ledger, entry, .. }
        | Op::BatchRead { ledger, first: entry, .. }
        | Op::LongPoll { ledger, entry, .. } => ledger <= MAX_ID && entry.unwrap_or(0) <= MAX_ID,
        Op::WriteLac { ledger, body, .. } => {
            ExplicitLac::parse(body).is_some_and(|explicit| explicit.ledger == ledger)
        }
        Op::ReadLac { ledger } | Op::Force { ledger } | Op::ListEntries { ledger } => {
            ledger <= MAX_ID
        }
        Op::BookieInfo { .. } | Op::Auth { .. } | Op::StartTls | Op::Refused { .. } => true,
    }
}
