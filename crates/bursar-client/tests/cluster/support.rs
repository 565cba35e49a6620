use std::ops::Range;
use std::time::Duration;

use bursar_client::{
    BookieId, Client, ClientBuilder, DigestType, EntryId, LedgerId, LedgerMetadata, LedgerState,
    Reader, Receipt, Writer,
};
use bursar_local::Cluster;
use bursar_metadata::{ConnectOptions, Metadata};
use bursar_protocol::{Digester, EntryHeader, MasterKey, Op, Status};
use bursar_runtime::Env;
use bursar_transport::{Connection, Options, Version};
use futures::TryStreamExt;

pub async fn start(bookies: usize) -> (Cluster, Client) {
    start_with(bookies, Client::builder()).await
}

pub async fn start_with(bookies: usize, builder: ClientBuilder) -> (Cluster, Client) {
    let cluster = Cluster::start(bookies).await.unwrap();
    let client = builder.connect(cluster.metadata_uri()).await.unwrap();
    (cluster, client)
}

pub async fn metadata(cluster: &Cluster) -> Metadata {
    let options = ConnectOptions::default();
    Metadata::connect(cluster.metadata_uri(), options, &Env::system()).await.unwrap()
}

pub async fn stored_ledger(cluster: &Cluster, id: LedgerId) -> LedgerMetadata {
    metadata(cluster).await.ledger_up_to_date(id).await.unwrap().unwrap().value
}

/// The cluster's number for a bookie.
pub fn number(cluster: &Cluster, bookie: &BookieId) -> usize {
    cluster.bookies().position(|(id, _)| id == bookie).unwrap()
}

pub fn payload(entry: EntryId) -> Vec<u8> {
    entry.to_string().repeat(entry as usize % 11).into_bytes()
}

pub fn length(entries: EntryId) -> u64 {
    (0..entries).map(|entry| payload(entry).len() as u64).sum()
}

pub fn closed_with(entries: EntryId) -> LedgerState {
    LedgerState::Closed { last_entry: entries.checked_sub(1), length: length(entries) }
}

/// Returns the last receipt.
pub async fn send(writer: &Writer, entries: Range<EntryId>) -> Receipt {
    let mut last = None;
    for entry in entries {
        let receipt = writer.send(payload(entry)).await.unwrap();
        assert_eq!(receipt.entry_id(), entry);
        last = Some(receipt);
    }
    last.unwrap()
}

pub async fn append(writer: &Writer, entries: Range<EntryId>) {
    send(writer, entries).await.await.unwrap();
}

pub async fn assert_holds(reader: &Reader, count: EntryId) {
    let entries: Vec<_> = reader.read(..).try_collect().await.unwrap();
    assert_eq!(entries.len() as u64, count);
    for (entry, id) in entries.iter().zip(0..) {
        assert_eq!((entry.id, &entry.payload[..]), (id, &payload(id)[..]));
    }
}

pub async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), waiting).await.expect("it never came true");
}

/// An entry that carries no last add confirmed.
pub fn entry_body(ledger: LedgerId, entry: EntryId, ledger_bytes: u64, payload: &[u8]) -> Vec<u8> {
    let (header, mut body) = (EntryHeader { ledger, entry, lac: None, ledger_bytes }, Vec::new());
    Digester::new(DigestType::Crc32c, b"").write_entry(&header, payload, &mut body);
    body
}

/// One bookie, spoken to behind the client's back.
pub struct Direct(Connection);

impl Direct {
    pub fn new(cluster: &Cluster, bookie: usize) -> Self {
        Self::speaking(cluster, bookie, Version::V3)
    }

    pub fn speaking(cluster: &Cluster, bookie: usize, version: Version) -> Self {
        let port = cluster.bookies().nth(bookie).unwrap().1;
        Self(Connection::new(&Env::system(), "127.0.0.1", port, version, Options::default()))
    }

    pub async fn succeed(&self, op: Op<'_>) {
        assert_eq!(self.0.call(op, false).await.unwrap().response().status, Status::Ok);
    }

    pub async fn holds(&self, ledger: LedgerId, entry: EntryId) -> bool {
        let reply = self.0.call(Op::Read { ledger, entry: Some(entry), fence: None }, false);
        reply.await.unwrap().response().status == Status::Ok
    }

    /// Stores entries as a writer that has had no acknowledgement would, with one of them `garbled`.
    pub async fn add(&self, ledger: LedgerId, entries: Range<EntryId>, garbled: Option<EntryId>) {
        let mut ledger_bytes = length(entries.start);
        let add = |entry| {
            let payload = payload(entry);
            ledger_bytes += payload.len() as u64;
            let mut body = entry_body(ledger, entry, ledger_bytes, &payload);
            *body.last_mut().unwrap() ^= u8::from(garbled == Some(entry));
            self.add_body(ledger, entry, &body)
        };
        futures::future::join_all(entries.map(add)).await;
    }

    pub fn add_body(
        &self,
        ledger: LedgerId,
        entry: EntryId,
        body: &[u8],
    ) -> impl Future<Output = ()> + use<> {
        let key = MasterKey::from_password(b"");
        let add = Op::Add { ledger, entry, key, body, recovery: false, deferred_sync: false };
        let reply = self.0.call(add, false);
        async {
            assert_eq!(reply.await.unwrap().response().status, Status::Ok);
        }
    }
}

/// The bookies that a ledger's under-replication record names, by number.
pub async fn marked_missing(cluster: &Cluster, ledger: LedgerId) -> Option<Vec<usize>> {
    let record = metadata(cluster).await.underreplicated(ledger).await.unwrap()?;
    Some(record.value.missing.iter().map(|bookie| number(cluster, bookie)).collect())
}
