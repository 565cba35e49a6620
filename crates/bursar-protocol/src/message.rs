//! Requests and responses, the same for both wire versions.
//!
//! They borrow their bytes from a frame, so that decoding allocates nothing. The wire's entry
//! id -1 is `None` everywhere.

use std::fmt;

use bytes::Bytes;

use crate::cursor::Cursor;
use crate::{EntryId, LedgerId, MasterKey};

/// How a message is encoded. A response uses its request's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Wire {
    /// The fixed binary layout. Replies are matched by operation, ledger and entry.
    V2 {
        /// The header's version byte, which replies echo. Clients send 2.
        version: u8,
    },
    /// Protobuf.
    V3 {
        /// The transaction id that matches a reply to its request.
        txn: u64,
    },
}

/// One frame from a client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Request<'a> {
    /// Its encoding.
    pub wire: Wire,
    /// Set on recovery traffic, which a read-only or busy bookie still takes.
    pub high_priority: bool,
    /// What is asked.
    pub op: Op<'a>,
}

/// What a client asks of a bookie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are described with their variant")]
pub enum Op<'a> {
    /// Stores `body`, a whole entry. Version 2 takes the ids from the body. Once decoded, the body
    /// always starts with a valid [`EntryHeader`](crate::EntryHeader) that has these ids.
    Add {
        ledger: LedgerId,
        entry: EntryId,
        key: MasterKey,
        body: &'a [u8],
        recovery: bool,
        deferred_sync: bool,
    },
    /// Reads an entry, or the highest one held. With a key, fences the ledger first.
    Read { ledger: LedgerId, entry: Option<EntryId>, fence: Option<MasterKey> },
    /// Reads consecutive entries; version 2 only. A limit of 0 means none.
    BatchRead {
        ledger: LedgerId,
        first: Option<EntryId>,
        request_id: u64,
        max_count: u32,
        max_bytes: u64,
        fence: Option<MasterKey>,
    },
    /// A read that first waits up to `timeout_ms` for the LAC to pass `previous_lac`. With
    /// `piggyback`, it returns the entry after `previous_lac`. Version 3 only, as are the rest but
    /// `Auth` and `Refused`.
    LongPoll {
        ledger: LedgerId,
        entry: Option<EntryId>,
        previous_lac: Option<EntryId>,
        timeout_ms: Option<u64>,
        piggyback: bool,
    },
    /// Stores an explicit LAC. Once decoded, the body always starts with a valid
    /// [`ExplicitLac`](crate::ExplicitLac) of this ledger, and `lac` is the body's.
    WriteLac { ledger: LedgerId, lac: Option<EntryId>, key: MasterKey, body: &'a [u8] },
    /// Asks for the explicit LAC and the last entry.
    ReadLac { ledger: LedgerId },
    /// Waits until the ledger's earlier adds are synced.
    Force { ledger: LedgerId },
    /// Asks which of the ledger's entries the bookie holds.
    ListEntries { ledger: LedgerId },
    /// Asks for the disks' size, their free space or both.
    BookieInfo { total: bool, free: bool },
    /// One step of authentication.
    Auth { plugin: &'a str, payload: Token<'a> },
    /// Switches the connection to TLS.
    StartTls,
    /// A well-formed frame that no bookie serves, such as an unknown version or operation, or a
    /// key of the wrong length. The answer is `status` with `reply`.
    Refused { status: Status, reply: Reply<'static> },
}

/// The plug-in name with which a bookie answers [`Op::Auth`] on a connection that it serves already.
pub const NO_AUTH_NEEDED: &str = "AuthDisabledPlugin";

/// The payload of a step of authentication, which may be a secret.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Token<'a>(pub &'a [u8]);

impl fmt::Debug for Token<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

impl Op<'_> {
    /// The reply that goes with an error: this request's ids and nothing else.
    pub fn empty_reply(&self) -> Reply<'static> {
        match *self {
            Op::Add { ledger, entry, .. } => Reply::Add { ledger, entry },
            Op::Read { ledger, entry, .. } | Op::LongPoll { ledger, entry, .. } => {
                Reply::Read { ledger, entry, body: &[], max_lac: None, lac_updated_ms: None }
            }
            Op::BatchRead { ledger, first, request_id, .. } => {
                Reply::BatchRead { ledger, first, request_id, entries: Bodies::Framed(&[]) }
            }
            Op::WriteLac { ledger, .. } => Reply::WriteLac { ledger },
            Op::ReadLac { ledger } => {
                Reply::ReadLac { ledger, lac_body: &[], last_entry_body: &[] }
            }
            Op::Force { ledger } => Reply::Force { ledger },
            Op::ListEntries { ledger } => Reply::ListEntries { ledger, list: &[] },
            Op::BookieInfo { .. } => Reply::BookieInfo { total_bytes: None, free_bytes: None },
            Op::Auth { .. } => Reply::Auth { plugin: "", payload: Token(&[]) },
            Op::StartTls => Reply::StartTls,
            Op::Refused { reply, .. } => reply,
        }
    }
}

/// One frame from a bookie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Response<'a> {
    /// Its encoding.
    pub wire: Wire,
    /// The outcome.
    pub status: Status,
    /// What came with it. Errors keep their ids and carry no entries.
    pub reply: Reply<'a>,
}

/// The body of a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the fields are described with their variant")]
pub enum Reply<'a> {
    /// Answers [`Op::Add`].
    Add { ledger: LedgerId, entry: EntryId },
    /// Answers [`Op::Read`] and [`Op::LongPoll`]. `body` is empty if there is no entry. Only
    /// version 3 carries the bookie's LAC (`Some(None)` is -1) and when it last moved.
    Read {
        ledger: LedgerId,
        entry: Option<EntryId>,
        body: &'a [u8],
        max_lac: Option<Option<EntryId>>,
        lac_updated_ms: Option<u64>,
    },
    /// Answers [`Op::BatchRead`].
    BatchRead { ledger: LedgerId, first: Option<EntryId>, request_id: u64, entries: Bodies<'a> },
    /// Answers [`Op::WriteLac`].
    WriteLac { ledger: LedgerId },
    /// Answers [`Op::ReadLac`]. Either body is empty if the bookie has none.
    ReadLac { ledger: LedgerId, lac_body: &'a [u8], last_entry_body: &'a [u8] },
    /// Answers [`Op::Force`].
    Force { ledger: LedgerId },
    /// Answers [`Op::ListEntries`], with an encoded entry list.
    ListEntries { ledger: LedgerId, list: &'a [u8] },
    /// Answers [`Op::BookieInfo`].
    BookieInfo { total_bytes: Option<u64>, free_bytes: Option<u64> },
    /// Answers [`Op::Auth`].
    Auth { plugin: &'a str, payload: Token<'a> },
    /// Answers [`Op::StartTls`].
    StartTls,
    /// A version 3 response with a status alone, to the operation of this number.
    Bodiless { operation: u32 },
}

/// The entries of a batch read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Bodies<'a> {
    /// As a bookie has them.
    Separate(&'a [Bytes]),
    /// As they arrive, each behind its length.
    Framed(&'a [u8]),
}

impl<'a> Bodies<'a> {
    /// The entries, in order.
    pub fn iter(&self) -> impl Iterator<Item = &'a [u8]> + use<'a> {
        let (separate, mut framed) = match *self {
            Bodies::Separate(bodies) => (bodies, Cursor(&[])),
            Bodies::Framed(bytes) => (&[][..], Cursor(bytes)),
        };
        let framed = std::iter::from_fn(move || framed.sized().ok());
        separate.iter().map(|body| &body[..]).chain(framed)
    }
}

/// The outcome of a request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Status {
    /// Done.
    Ok,
    /// The bookie has never held anything of this ledger.
    NoLedger,
    /// The bookie has never acknowledged this entry.
    NoEntry,
    /// The request makes no sense.
    BadRequest,
    /// The bookie's disk failed it.
    Io,
    /// The key or the credentials are wrong.
    Unauthorized,
    /// The protocol version is not served.
    BadVersion,
    /// The ledger takes no more ordinary adds.
    Fenced,
    /// The bookie takes no ordinary adds.
    ReadOnly,
    /// The bookie is overloaded.
    TooManyRequests,
    /// The bookie may have lost the entry. Sent as `Io` on version 2, where Java's client would
    /// drop the connection.
    Unknown,
}
