//! A blocking connection that asks one bookie, with no client in between.

use std::io::{BufReader, Read, Write};
use std::net::{Ipv4Addr, TcpStream};

use bursar_protocol::{
    DigestType, Digester, EntryHeader, EntryId, LedgerId, MasterKey, Op, Reply, Request, Response,
    Status, Wire,
};

use crate::wait::PATIENCE;

/// Few enough that their replies never hold up the sending.
const PIPELINE: usize = 64;

/// One version 3 connection, to ledgers with the dummy digest and an empty password.
pub struct Peer(BufReader<TcpStream>);

/// A reply's frame.
pub struct Answer(Vec<u8>);

impl Answer {
    /// All of the reply.
    pub fn response(&self) -> Response<'_> {
        Response::decode(&self.0).expect("a well-formed reply")
    }

    /// Its outcome.
    pub fn status(&self) -> Status {
        self.response().status
    }

    /// The entry that a read returned.
    pub fn entry(&self) -> Result<&[u8], Status> {
        match self.response() {
            Response { status: Status::Ok, reply: Reply::Read { body, .. }, .. } => Ok(body),
            response => Err(response.status),
        }
    }
}

/// An entry whose bytes follow from its ids and length, and which confirms the one before.
#[derive(Clone, Debug)]
pub struct Sample {
    /// Its ledger.
    pub ledger: LedgerId,
    /// Its id.
    pub entry: EntryId,
    /// All of it, as a bookie stores it.
    pub body: Vec<u8>,
}

impl Sample {
    /// The payload has `len` bytes.
    pub fn new(ledger: LedgerId, entry: EntryId, len: usize) -> Self {
        let word = format!("<{ledger}:{entry}>");
        let payload = word.repeat(len.div_ceil(word.len()));
        let ledger_bytes = (entry + 1) * len as u64;
        let header = EntryHeader { ledger, entry, lac: entry.checked_sub(1), ledger_bytes };
        let mut body = Vec::new();
        let digester = Digester::new(DigestType::Dummy, b"");
        digester.write_entry(&header, &payload.as_bytes()[..len], &mut body);
        Self { ledger, entry, body }
    }

    /// The entries with these ids in each ledger, interleaved.
    pub fn rows(ledgers: &[LedgerId], entries: std::ops::Range<EntryId>, len: usize) -> Vec<Self> {
        let row = |entry| ledgers.iter().map(move |&ledger| Self::new(ledger, entry, len));
        entries.flat_map(row).collect()
    }

    /// The request that adds it.
    pub fn add(&self, recovery: bool) -> Op<'_> {
        let (ledger, entry, key) = (self.ledger, self.entry, MasterKey::from_password(b""));
        Op::Add { ledger, entry, key, body: &self.body, recovery, deferred_sync: false }
    }

    /// The request that reads it.
    pub fn read(&self) -> Op<'static> {
        Op::Read { ledger: self.ledger, entry: Some(self.entry), fence: None }
    }
}

impl Peer {
    /// Connects to a loopback port.
    pub fn connect(port: u16) -> Self {
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).expect("the bookie listens");
        stream.set_nodelay(true).expect("a socket option");
        stream.set_read_timeout(Some(PATIENCE)).expect("a socket option");
        Self(BufReader::new(stream))
    }

    /// Sends requests, and leaves their replies unread.
    pub fn send(&mut self, ops: &[Op<'_>]) {
        let mut frames = Vec::new();
        for (txn, &op) in (0..).zip(ops) {
            Request { wire: Wire::V3 { txn }, high_priority: false, op }.encode(&mut frames);
        }
        self.0.get_mut().write_all(&frames).expect("the bookie takes requests");
    }

    /// The replies, in the order of the requests.
    pub fn call_all<'a>(&mut self, ops: impl IntoIterator<Item = Op<'a>>) -> Vec<Answer> {
        let mut all = Vec::new();
        for ops in Vec::from_iter(ops).chunks(PIPELINE) {
            self.send(ops);
            let mut answers: Vec<_> = ops.iter().map(|_| self.receive()).collect();
            answers.sort_by_cached_key(|answer| match answer.response().wire {
                Wire::V3 { txn } => txn,
                Wire::V2 { .. } => panic!("a reply in the wrong version"),
            });
            all.extend(answers);
        }
        all
    }

    /// One request and its reply.
    pub fn call(&mut self, op: Op<'_>) -> Answer {
        self.send(&[op]);
        self.receive()
    }

    /// Reads a ledger's last entry.
    pub fn last_entry(&mut self, ledger: LedgerId) -> Answer {
        self.call(Op::Read { ledger, entry: None, fence: None })
    }

    /// Fences a ledger, and reads its last entry.
    pub fn fence(&mut self, ledger: LedgerId) -> Answer {
        self.call(Op::Read { ledger, entry: None, fence: Some(MasterKey::from_password(b"")) })
    }

    /// Adds entries, all of which must be acknowledged.
    #[track_caller]
    pub fn add_all(&mut self, samples: &[Sample]) {
        let answers = self.call_all(samples.iter().map(|sample| sample.add(false)));
        for (Sample { ledger, entry, .. }, answer) in samples.iter().zip(answers) {
            assert_eq!(answer.status(), Status::Ok, "adding entry {entry} of ledger {ledger}");
        }
    }

    /// Reads entries, all of which must come back unchanged.
    #[track_caller]
    pub fn assert_holds(&mut self, samples: &[Sample]) {
        let answers = self.call_all(samples.iter().map(Sample::read));
        for (Sample { ledger, entry, body }, answer) in samples.iter().zip(answers) {
            let is_same = answer.entry().map(|served| served == body);
            assert_eq!(is_same, Ok(true), "reading entry {entry} of ledger {ledger}");
        }
    }

    fn receive(&mut self) -> Answer {
        let mut prefix = [0; 4];
        self.0.read_exact(&mut prefix).expect("the bookie answers");
        let mut frame = vec![0; u32::from_be_bytes(prefix) as usize];
        self.0.read_exact(&mut frame).expect("the bookie answers");
        Answer(frame)
    }
}
