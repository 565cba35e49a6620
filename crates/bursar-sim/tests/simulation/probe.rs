//! Single requests, sent straight to a bookie.

use bursar_metadata::{LedgerMetadata, Quorum};
use bursar_protocol::{
    DigestType, Digester, EntryHeader, EntryId, ExplicitLac, LedgerId, MasterKey, Op, Reply, Status,
};
use bursar_sim::{BookieNode, ClientNode, Cluster, payload};
use bursar_transport::{Connection, Version};
use futures::FutureExt;
use futures::future::{BoxFuture, Shared};

/// A request that has been queued. A lost connection reads as `None`.
pub type Answer = Shared<BoxFuture<'static, Option<Status>>>;

pub const OK: Option<Status> = Some(Status::Ok);
pub const FENCED: Option<Status> = Some(Status::Fenced);
pub const IO: Option<Status> = Some(Status::Io);
pub const NO_ENTRY: Option<Status> = Some(Status::NoEntry);
pub const NO_LEDGER: Option<Status> = Some(Status::NoLedger);
pub const READ_ONLY: Option<Status> = Some(Status::ReadOnly);
pub const UNKNOWN: Option<Status> = Some(Status::Unknown);
pub const UNAUTHORIZED: Option<Status> = Some(Status::Unauthorized);

/// Creates the metadata of a ledger on the first bookie. No client knows of it, so it stays open.
pub async fn open_ledger(cluster: &Cluster) -> LedgerId {
    let ledger = cluster.metadata().create_ledger(description(cluster)).await;
    ledger.unwrap().value.id
}

pub fn description(cluster: &Cluster) -> LedgerMetadata {
    let (quorum, ensemble) = (Quorum::new(1, 1, 1).unwrap(), vec![cluster.bookies()[0].id()]);
    LedgerMetadata::new(quorum, ensemble, DigestType::Crc32c, ClientNode::PASSWORD)
}

/// One connection, by default to the first bookie.
pub struct Probe {
    connection: Connection,
    key: MasterKey,
    digester: Digester,
}

impl Probe {
    pub fn new(cluster: &Cluster) -> Self {
        Self::on(cluster, Version::V3)
    }

    pub fn on(cluster: &Cluster, version: Version) -> Self {
        Self::over(cluster.connect(&cluster.bookies()[0], version))
    }

    pub fn at(cluster: &Cluster, bookie: &BookieNode) -> Self {
        Self::over(cluster.connect(bookie, Version::V3))
    }

    fn over(connection: Connection) -> Self {
        Self {
            connection,
            key: MasterKey::from_password(ClientNode::PASSWORD),
            digester: Digester::new(DigestType::Crc32c, ClientNode::PASSWORD),
        }
    }

    /// The same connection, used by someone who does not know the password.
    pub fn with_wrong_key(&self) -> Self {
        let (connection, digester) = (self.connection.clone(), self.digester.clone());
        Self { connection, digester, key: MasterKey::from_password(b"a guess") }
    }

    pub fn add(&self, ledger: LedgerId, entry: EntryId, len: usize) -> Answer {
        self.store(ledger, entry, len, false)
    }

    pub fn recovery_add(&self, ledger: LedgerId, entry: EntryId, len: usize) -> Answer {
        self.store(ledger, entry, len, true)
    }

    fn store(&self, ledger: LedgerId, entry: EntryId, len: usize, recovery: bool) -> Answer {
        let (header, mut body) =
            (EntryHeader { ledger, entry, lac: None, ledger_bytes: 0 }, vec![]);
        self.digester.write_entry(&header, &payload(ledger, entry, len), &mut body);
        let key = self.key;
        self.call(Op::Add { ledger, entry, key, body: &body, recovery, deferred_sync: false })
    }

    pub fn read(&self, ledger: LedgerId, entry: EntryId) -> Answer {
        self.call(Op::Read { ledger, entry: Some(entry), fence: None })
    }

    pub fn read_last(&self, ledger: LedgerId) -> Answer {
        self.call(Op::Read { ledger, entry: None, fence: None })
    }

    /// The length of an entry's payload, if it is served.
    pub async fn payload_len(&self, ledger: LedgerId, entry: EntryId) -> Option<usize> {
        let read = Op::Read { ledger, entry: Some(entry), fence: None };
        match self.connection.call(read, false).await.ok()?.response().reply {
            Reply::Read { body, .. } => body.len().checked_sub(self.digester.overhead()),
            _ => None,
        }
    }

    pub fn fencing_read(&self, ledger: LedgerId, entry: EntryId) -> Answer {
        self.call(Op::Read { ledger, entry: Some(entry), fence: Some(self.key) })
    }

    /// A fencing read of the last entry.
    pub fn fence(&self, ledger: LedgerId) -> Answer {
        self.call(Op::Read { ledger, entry: None, fence: Some(self.key) })
    }

    pub fn write_lac(&self, ledger: LedgerId, lac: EntryId) -> Answer {
        let (lac, mut body) = (Some(lac), Vec::new());
        self.digester.write_lac(&ExplicitLac { ledger, lac }, &mut body);
        self.call(Op::WriteLac { ledger, lac, key: self.key, body: &body })
    }

    fn call(&self, op: Op<'_>) -> Answer {
        let reply = self.connection.call(op, matches!(op, Op::Add { recovery: true, .. }));
        reply.map(|reply| reply.ok().map(|frame| frame.response().status)).boxed().shared()
    }
}
