use std::num::NonZeroU64;
use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use bursar_client::placement::{Placement, Racks};
use bursar_client::{
    BookieId, Client, CreateLedger, DigestType, EntryId, LedgerId, LedgerMetadata, LedgerState,
    Quorum, Writer,
};
use bursar_local::Cluster;
use bursar_metadata::backend::{self, Backend};
use bursar_metadata::{ConnectOptions, Metadata};
use bursar_protocol::{Digester, EntryHeader, MasterKey, Op, Reply, Status};
use bursar_repair::{Autorecovery, AutorecoveryConfig, Job, Report};
use bursar_runtime::Env;
use bursar_transport::{Connection, Options, Version};
use futures::TryStreamExt;
use futures::future::join_all;

pub const ENTRY_BYTES: u64 = 1000;

/// Unique, so that it can be found on a disk.
pub fn payload(ledger: LedgerId, entry: EntryId) -> Vec<u8> {
    format!("{:.<1000}", format!("<entry {entry} of ledger {ledger}>")).into_bytes()
}

pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.expect("the test is stuck")
}

pub async fn eventually(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let outcome = tokio::time::timeout(Duration::from_secs(60), waiting).await;
    outcome.unwrap_or_else(|_| panic!("it never came true that {what}"));
}

pub async fn finish(mut job: Job) -> Report {
    soon(job.finished()).await.unwrap()
}

pub async fn append(writer: &Writer, entries: Range<EntryId>) {
    let mut last = None;
    for entry in entries {
        last = Some(writer.send(payload(writer.id(), entry)).await.unwrap());
    }
    if let Some(receipt) = last {
        receipt.await.unwrap();
    }
}

pub struct Rig {
    pub cluster: Cluster,
    pub client: Client,
    pub metadata: Metadata,
    pub ids: Vec<BookieId>,
    placement: Placement,
}

impl Rig {
    pub async fn new(bookies: usize) -> Self {
        Self::on(Cluster::start(bookies).await.unwrap(), "").await
    }

    /// One bookie for each letter, which names its rack.
    pub async fn in_racks(racks: &str) -> Self {
        Self::on(Cluster::start(racks.len()).await.unwrap(), racks).await
    }

    pub async fn on(cluster: Cluster, racks: &str) -> Self {
        let ids: Vec<_> = cluster.bookies().map(|(id, _)| id.clone()).collect();
        let racks =
            ids.iter().enumerate().take(racks.len()).map(|(n, id)| (id.as_str(), &racks[n..=n]));
        let placement = Placement::default().racks(Racks::map(racks));
        let client = Client::builder().placement(placement.clone());
        let client = client.connect(cluster.metadata_uri()).await.unwrap();
        Self { metadata: client.metadata_store().clone(), cluster, client, ids, placement }
    }

    /// With a session of its own.
    pub async fn another_client(&self) -> Client {
        let builder = Client::builder().placement(self.placement.clone());
        builder.connect(self.cluster.metadata_uri()).await.unwrap()
    }

    pub async fn backend(&self) -> std::sync::Arc<dyn Backend> {
        let (options, env) = (ConnectOptions::default(), Env::system());
        backend::connect(self.cluster.metadata_uri(), &options, &env).await.unwrap()
    }

    pub async fn daemon(&self, config: AutorecoveryConfig) -> Autorecovery {
        Autorecovery::start(config, &self.another_client().await, "daemon".parse().unwrap())
    }

    pub fn named(&self, bookies: &[usize]) -> Vec<BookieId> {
        bookies.iter().map(|&bookie| self.ids[bookie].clone()).collect()
    }

    /// Every entry reaches every one of `bookies` before it is acknowledged.
    pub fn create(&self, bookies: &[usize]) -> CreateLedger {
        let size = bookies.len();
        self.client.create().quorum(size, size, size).bookies(self.named(bookies))
    }

    pub async fn fill(&self, ledger: CreateLedger, entries: EntryId) -> LedgerId {
        let writer = ledger.await.unwrap();
        append(&writer, 0..entries).await;
        writer.close().await.unwrap().id
    }

    pub async fn closed(&self, bookies: &[usize], entries: EntryId) -> LedgerId {
        self.fill(self.create(bookies), entries).await
    }

    pub async fn many_closed(
        &self,
        count: usize,
        bookies: &[usize],
        entries: EntryId,
    ) -> Vec<LedgerId> {
        join_all((0..count).map(|_| self.closed(bookies, entries))).await
    }

    /// A closed ledger that no bookie has any of yet.
    pub async fn unwritten(&self, bookies: &[usize], entries: EntryId) -> LedgerId {
        let quorum = Quorum::new(bookies.len(), bookies.len(), 1).unwrap();
        let mut ledger = LedgerMetadata::new(quorum, self.named(bookies), DigestType::Crc32c, b"");
        let length = entries * ENTRY_BYTES;
        ledger.state = LedgerState::Closed { last_entry: entries.checked_sub(1), length };
        self.metadata.create_ledger(ledger).await.unwrap().value.id
    }

    pub async fn ledger(&self, id: LedgerId) -> LedgerMetadata {
        self.client.ledger_metadata(id).await.unwrap()
    }

    /// Each fragment's bookies, by number.
    pub async fn ensembles(&self, id: LedgerId) -> Vec<Vec<usize>> {
        let number = |bookie| self.ids.iter().position(|id| id == bookie).unwrap();
        let ledger = self.ledger(id).await;
        ledger.fragments.iter().map(|it| it.ensemble.iter().map(number).collect()).collect()
    }

    pub async fn names(&self, id: LedgerId, bookie: usize) -> bool {
        self.ledger(id).await.names(&self.ids[bookie])
    }

    pub async fn queue(&self) -> Vec<LedgerId> {
        self.metadata.list_underreplicated().try_collect().await.unwrap()
    }

    pub async fn until_queue_is(&self, ledgers: &[LedgerId]) {
        eventually("the queue is as expected", async || self.queue().await == ledgers).await;
    }

    pub async fn until_replaced(&self, ledger: LedgerId, bookie: usize) {
        eventually("the bookie is replaced", async || !self.names(ledger, bookie).await).await;
    }

    /// 0 lifts the limit.
    pub async fn set_rate(&self, bytes_per_second: u64) {
        self.metadata.set_repair_rate(NonZeroU64::new(bytes_per_second)).await.unwrap();
    }

    pub async fn held_by(&self, bookie: usize, ledger: LedgerId) -> usize {
        self.client.entries_on(&self.ids[bookie], ledger).await.unwrap().iter().count()
    }

    fn dial(&self, bookie: usize) -> Connection {
        let port = self.cluster.bookies().nth(bookie).unwrap().1;
        Connection::new(&Env::system(), "127.0.0.1", port, Version::V3, Options::default())
    }

    /// Stores entries behind the client's back, with a bad digest if `garbled`.
    pub async fn put(
        &self,
        bookie: usize,
        ledger: LedgerId,
        entries: Range<EntryId>,
        garbled: bool,
    ) {
        let (connection, key) = (self.dial(bookie), MasterKey::from_password(b""));
        let add = |entry| {
            let header =
                EntryHeader { ledger, entry, lac: None, ledger_bytes: (entry + 1) * ENTRY_BYTES };
            let mut body = Vec::new();
            Digester::new(DigestType::Crc32c, b"").write_entry(
                &header,
                &payload(ledger, entry),
                &mut body,
            );
            *body.last_mut().unwrap() ^= u8::from(garbled);
            let (body, recovery, deferred_sync) = (&body[..], true, false);
            connection.call(Op::Add { ledger, entry, key, body, recovery, deferred_sync }, true)
        };
        for reply in join_all(entries.map(add)).await {
            assert_eq!(reply.unwrap().response().status, Status::Ok);
        }
    }

    pub async fn fence_on(&self, bookie: usize, ledger: LedgerId) {
        let fence = Some(MasterKey::from_password(b""));
        self.dial(bookie).call(Op::Read { ledger, entry: None, fence }, true).await.unwrap();
    }

    pub async fn status_of(&self, bookie: usize, ledger: LedgerId, entry: EntryId) -> Status {
        let read = Op::Read { ledger, entry: Some(entry), fence: None };
        self.dial(bookie).call(read, false).await.unwrap().response().status
    }

    /// Whether every member, asked by itself, serves the right bytes of all that it should hold.
    pub async fn is_whole(&self, ledger: LedgerId) -> bool {
        let metadata = self.ledger(ledger).await;
        for (bookie, id) in self.ids.iter().enumerate() {
            let connection = self.dial(bookie);
            let read = |entry| {
                let reply =
                    connection.call(Op::Read { ledger, entry: Some(entry), fence: None }, false);
                async move {
                    reply.await.is_ok_and(|frame| match frame.response().reply {
                        Reply::Read { body, .. } => body.ends_with(&payload(ledger, entry)),
                        _ => false,
                    })
                }
            };
            if join_all(metadata.entries_on(id).map(read)).await.contains(&false) {
                return false;
            }
        }
        true
    }

    pub async fn assert_whole(&self, ledgers: &[LedgerId]) {
        for &ledger in ledgers {
            assert!(self.is_whole(ledger).await, "{:?}", self.ledger(ledger).await);
        }
    }

    pub fn directory_of(&self, bookie: usize) -> PathBuf {
        self.cluster.directory().join(self.ids[bookie].as_str())
    }

    /// Restarts a bookie on empty disks.
    pub async fn wipe(&mut self, bookie: usize) {
        self.cluster.kill(bookie).await;
        for role in ["journal", "ledgers"] {
            std::fs::remove_dir_all(self.directory_of(bookie).join(role)).unwrap();
        }
        self.cluster.restart(bookie).await.unwrap();
    }

    /// Makes a bookie pass for BookKeeper's, until it restarts.
    pub async fn disguise_as_java(&self, bookie: usize) {
        let mut cookie = self.metadata.cookie(&self.ids[bookie]).await.unwrap().unwrap();
        cookie.value.index_dirs = None;
        self.metadata.put_cookie(&cookie.value, Some(cookie.version)).await.unwrap();
    }
}
