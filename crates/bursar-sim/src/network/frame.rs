//! A message on the wire, as rules, checkers and traces see it.

use std::fmt;

use bursar_protocol::{EntryId, LedgerId, Op, Reply, Request, Response, Status, Wire};

/// One decoded frame, and the two machines that it passes between.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    /// The machine that opened the connection.
    pub client: &'a str,
    /// The machine that accepted it.
    pub bookie: &'a str,
    /// What was sent.
    pub message: Message<'a>,
}

/// What a frame holds.
#[derive(Clone, Copy)]
pub enum Message<'a> {
    /// From the client.
    Request(Request<'a>),
    /// From the bookie.
    Response(Response<'a>),
}

impl<'a> Frame<'a> {
    /// What is asked, if this is a request.
    pub fn op(&self) -> Option<Op<'a>> {
        match self.message {
            Message::Request(request) => Some(request.op),
            Message::Response(_) => None,
        }
    }

    /// What is answered, if this is a response.
    pub fn reply(&self) -> Option<(Status, Reply<'a>)> {
        match self.message {
            Message::Request(_) => None,
            Message::Response(response) => Some((response.status, response.reply)),
        }
    }

    /// The entry, if this asks to store one.
    pub fn add(&self) -> Option<EntryId> {
        match self.op()? {
            Op::Add { entry, .. } => Some(entry),
            _ => None,
        }
    }

    /// The entry, if this confirms that one is stored.
    pub fn confirmation(&self) -> Option<EntryId> {
        match self.reply()? {
            (Status::Ok, Reply::Add { entry, .. }) => Some(entry),
            _ => None,
        }
    }
}

/// Leaves out the entries' bytes, which would drown a trace.
impl fmt::Display for Frame<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (arrow, wire) = match self.message {
            Message::Request(request) => ("->", request.wire),
            Message::Response(response) => ("<-", response.wire),
        };
        write!(f, "{} {arrow} {} ", self.client, self.bookie)?;
        if let Wire::V3 { txn } = wire {
            write!(f, "#{txn} ")?;
        }
        match self.message {
            Message::Request(request) => describe_op(request.op, f),
            Message::Response(response) => {
                write!(f, "{:?} ", response.status)?;
                describe_reply(response.reply, f)
            }
        }
    }
}

fn describe_op(op: Op<'_>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    let fencing = |fence: bool| if fence { "fencing " } else { "" };
    match op {
        Op::Add { ledger, entry, body, recovery, .. } => {
            let kind = if recovery { "recovery add" } else { "add" };
            write!(f, "{kind} {}, {} bytes", Place(ledger, Some(entry)), body.len())
        }
        Op::Read { ledger, entry, fence } => {
            write!(f, "{}read {}", fencing(fence.is_some()), Place(ledger, entry))
        }
        Op::BatchRead { ledger, first, max_count, fence, .. } => {
            write!(f, "{}read {max_count} from {}", fencing(fence.is_some()), Place(ledger, first))
        }
        Op::WriteLac { ledger, lac, .. } => write!(f, "write LAC {}", Place(ledger, lac)),
        other => write!(f, "{other:?}"),
    }
}

fn describe_reply(reply: Reply<'_>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match reply {
        Reply::Add { ledger, entry } => write!(f, "add {}", Place(ledger, Some(entry))),
        Reply::Read { ledger, entry, body, .. } => {
            write!(f, "read {}, {} bytes", Place(ledger, entry), body.len())
        }
        Reply::BatchRead { ledger, first, entries, .. } => {
            write!(f, "read {} from {}", entries.iter().count(), Place(ledger, first))
        }
        Reply::ReadLac { ledger, .. } => write!(f, "read LAC {ledger}"),
        other => write!(f, "{other:?}"),
    }
}

struct Place(LedgerId, Option<EntryId>);

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.1 {
            Some(entry) => write!(f, "{}:{entry}", self.0),
            None => write!(f, "{}:-1", self.0),
        }
    }
}
