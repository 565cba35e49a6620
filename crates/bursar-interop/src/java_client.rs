mod repair;
mod tailing;
pub(crate) mod writing;

use std::iter;
use std::ops::Range;

use bursar_protocol::DigestType;

use crate::driver::{Call, Connection, JavaError, Results};

/// The wire protocol that a client speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    /// The binary one, which Pulsar uses.
    V2,
    /// Protobuf, the Java client's default.
    V3,
}

/// Ensemble size, write quorum and ack quorum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quorum(pub u32, pub u32, pub u32);

/// A ledger's metadata, as the Java client parses it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct JavaMetadata {
    /// The number of entries and their total bytes, once the ledger is closed.
    pub closed_at: Option<(u64, u64)>,
    /// Its ensembles, oldest first.
    pub fragments: Vec<Fragment>,
}

/// The bookies that hold a ledger from one entry on.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fragment {
    /// Where it starts.
    pub first_entry: u64,
    /// Their ids, in ensemble order.
    pub bookies: Vec<String>,
}

/// The outcome of a run of pipelined appends.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Appended {
    /// How many succeeded.
    pub acknowledged: usize,
    /// The first failure.
    pub error: Option<JavaError>,
}

/// One instance of Apache BookKeeper's Java client. Its calls run one at a time.
pub struct JavaClient(pub(crate) Connection);

impl JavaClient {
    /// Connects to an initialised cluster.
    pub fn connect(uri: &str, protocol: Protocol) -> Self {
        Self::with(uri, protocol, &[])
    }

    /// The same, with further settings.
    pub fn with(uri: &str, protocol: Protocol, extra: &[(&str, &str)]) -> Self {
        let settings = [
            ("useV2WireProtocol", if protocol == Protocol::V2 { "true" } else { "false" }),
            ("throttle", "0"),
            // A busy machine must not pass for a failed bookie or a lost session.
            ("addEntryTimeoutSec", "60"),
            ("readEntryTimeoutSec", "60"),
            ("zkTimeout", "60000"),
            // Nor may a second replica cover for one that never answers.
            ("firstSpeculativeReadTimeout", "0"),
        ];
        let client = Self(Connection::open());
        client.reconnect(uri, &[&settings, extra].concat());
        client
    }

    /// Connects from a JVM of its own, which ends with it, and with no other settings than these.
    pub fn in_own_jvm(uri: &str, jvm_flags: &[&str], settings: &[(&str, &str)]) -> Self {
        let client = Self(Connection::to_new_driver(jvm_flags));
        client.reconnect(uri, settings);
        client
    }

    /// Another client in the same JVM, which spares the seconds that closing this one would take.
    pub fn beside(&self, uri: &str, settings: &[(&str, &str)]) -> Self {
        let client = Self(self.0.to_same_driver());
        client.reconnect(uri, settings);
        client
    }

    /// Replaces the client with one that has these settings, in the same JVM.
    pub fn reconnect(&self, uri: &str, settings: &[(&str, &str)]) {
        let call = Call::new("connect").text("metadataServiceUri").text(uri);
        let call = settings.iter().fold(call, |call, (k, v)| call.text(k).text(v));
        self.0.call(call).expect("the Java client connects");
    }

    /// Creates a ledger and opens it for writing.
    pub fn create(&self, quorum: Quorum, digest: DigestType, password: &str) -> JavaLedger<'_> {
        let digest = match digest {
            DigestType::Crc32 => "CRC32",
            DigestType::Crc32c => "CRC32C",
            DigestType::Mac => "MAC",
            DigestType::Dummy => "DUMMY",
        };
        let Quorum(ensemble, write, ack) = quorum;
        let call = Call::new("create").text(ensemble).text(write).text(ack).text(digest);
        let id = self.0.call(call.text(password)).expect("the ledger is created").take();
        JavaLedger { client: self, id }
    }

    /// Opens a ledger for reading, without disturbing its writer.
    pub fn open(&self, id: u64, password: &str) -> Result<JavaLedger<'_>, JavaError> {
        self.open_with(id, password, false)
    }

    /// Fences a ledger, closes it and opens it for reading.
    pub fn recover(&self, id: u64, password: &str) -> Result<JavaLedger<'_>, JavaError> {
        self.open_with(id, password, true)
    }

    fn open_with(
        &self,
        id: u64,
        password: &str,
        recover: bool,
    ) -> Result<JavaLedger<'_>, JavaError> {
        self.0.call(Call::new("open").text(id).text(password).text(recover))?;
        Ok(JavaLedger { client: self, id })
    }

    /// Sends one bookie a fencing read, with no look at the ledger's metadata.
    pub fn fence_on(&self, bookie: &str, id: u64, password: &str) -> Result<(), JavaError> {
        self.0.call(Call::new("fence-on").text(bookie).text(id).text(password)).map(drop)
    }

    /// What the metadata store says of a ledger now.
    pub fn metadata(&self, id: u64) -> JavaMetadata {
        let mut results = self.0.call(Call::new("metadata").text(id)).expect("the ledger exists");
        let (closed, last_entry, length) = (results.take(), results.take(), results.take());
        let fragments = iter::from_fn(|| {
            let first_entry = results.optional()?;
            let bookies = results.take::<String>().split(',').map(String::from).collect();
            Some(Fragment { first_entry, bookies })
        });
        let closed_at = bool::then(closed, || (entries_through(last_entry), length));
        JavaMetadata { closed_at, fragments: fragments.collect() }
    }

    /// The ZooKeeper session that owns an ephemeral node, if the node exists.
    pub(crate) fn node_owner(&self, path: &str) -> Option<i64> {
        let owner = self.0.call(Call::new("node-owner").text(path)).expect("a lookup").take();
        (owner != 0).then_some(owner)
    }

    pub(crate) fn delete_node(&self, path: &str) {
        self.0.call(Call::new("delete-node").text(path)).expect("the node is deleted");
    }
}

/// A client's latest `LedgerHandle` for one ledger. Dropping it does not close the ledger.
pub struct JavaLedger<'a> {
    client: &'a JavaClient,
    /// The ledger's id.
    pub id: u64,
}

impl JavaLedger<'_> {
    /// Sends all the payloads at once and waits for every outcome.
    pub fn try_append(&self, payloads: &[Vec<u8>]) -> Appended {
        let call = payloads.iter().cloned().fold(self.command("append"), Call::bytes);
        let mut results = self.client.0.call(call).expect("the appends are sent");
        Appended { acknowledged: results.take(), error: results.optional().map(JavaError) }
    }

    /// As [`Self::try_append`], but all must succeed.
    #[track_caller]
    pub fn append(&self, payloads: &[Vec<u8>]) {
        let all = Appended { acknowledged: payloads.len(), error: None };
        assert_eq!(self.try_append(payloads), all);
    }

    /// Closes the ledger at its last acknowledged entry.
    pub fn close(&self) -> Result<(), JavaError> {
        self.client.0.call(self.command("close")).map(drop)
    }

    /// Asks the bookies for the last add confirmed, and returns the number of entries up to it.
    pub fn read_confirmed_count(&self) -> Result<u64, JavaError> {
        Ok(entries_through(self.client.0.call(self.command("read-lac"))?.take()))
    }

    /// Reads payloads with one request each.
    pub fn read(&self, entries: Range<u64>) -> Result<Vec<Vec<u8>>, JavaError> {
        if entries.is_empty() {
            return Ok(Vec::new());
        }
        let call = self.command("read").text(entries.start).text(entries.end - 1);
        self.client.0.call(call).map(Results::rest)
    }

    /// Reads payloads with one batch request.
    pub fn batch_read(
        &self,
        first: u64,
        max_count: usize,
        max_bytes: usize,
    ) -> Result<Vec<Vec<u8>>, JavaError> {
        let call = self.command("batch-read").text(first).text(max_count).text(max_bytes);
        self.client.0.call(call).map(Results::rest)
    }

    fn command(&self, name: &str) -> Call {
        Call::new(name).text(self.id)
    }
}

/// Java's last entry is -1 when there is none.
fn entries_through(last_entry: i64) -> u64 {
    u64::try_from(last_entry + 1).expect("an entry id or -1")
}
