//! Both clients on one ensemble of two Java and two Bursar bookies.

use std::time::Duration;

use bursar_client::{AppendError, Client, DigestType, LedgerState, Reader, Writer};
use bursar_interop::{Cluster, Kind, Log, Protocol, Quorum, ZooKeeper};
use bursar_metadata::{ConnectOptions, Metadata};
use bursar_runtime::Env;
use futures::TryStreamExt;
use futures::future::try_join_all;
use tokio::sync::OnceCell;

use crate::control::kind_under_test;
use crate::entries::{
    self, DIGESTS, PASSWORD, SIZES, assert_java_fenced, assert_java_reads, assert_same,
};

const FULL: Quorum = Quorum(4, 4, 3);
const STRIPED: Quorum = Quorum(4, 2, 2);
/// Every bookie has the only copy of some entries.
const SINGLE_COPY: Quorum = Quorum(4, 1, 1);
const PROTOCOLS: [Protocol; 2] = [Protocol::V2, Protocol::V3];

/// Bursar initialises this cluster, so Java's bookies and client depend on getting that right.
async fn start_cluster() -> Cluster {
    let root = ZooKeeper::shared().fresh_root();
    let uri = ZooKeeper::shared().uri(&root);
    let options = ConnectOptions { create: true, ..ConnectOptions::default() };
    let metadata = Metadata::connect(&uri, options, &Env::system()).await.unwrap();
    metadata.init_cluster().await.unwrap();
    metadata.close().await;

    let mut cluster =
        Cluster::at(root, &[Kind::Java, Kind::Java, kind_under_test(), kind_under_test()]);
    // One on Pulsar's storage engine, and one on BookKeeper's default.
    let engine = "org.apache.bookkeeper.bookie.storage.ldb.DbLedgerStorage";
    cluster.bookies[0].set("ledgerStorageClass", engine);
    cluster.start();
    cluster
}

async fn shared_cluster() -> (&'static Cluster, Vec<Log>) {
    static CLUSTER: OnceCell<Cluster> = OnceCell::const_new();
    let cluster = CLUSTER.get_or_init(start_cluster).await;
    (cluster, cluster.logs())
}

async fn our_client(cluster: &Cluster) -> Client {
    // A busy machine must not pass for a failed bookie.
    let builder = Client::builder().request_timeout(Duration::from_secs(60));
    builder.connect(&cluster.uri()).await.unwrap()
}

async fn create(
    client: &Client,
    Quorum(ensemble, write, ack): Quorum,
    digest: DigestType,
) -> Writer {
    let quorum = client.create().quorum(ensemble as usize, write as usize, ack as usize);
    quorum.digest(digest).password(PASSWORD).await.unwrap()
}

pub async fn append(writer: &Writer, payloads: &[Vec<u8>]) {
    let mut receipts = Vec::new();
    for payload in payloads {
        receipts.push(writer.send(payload).await.unwrap());
    }
    try_join_all(receipts).await.unwrap();
}

async fn read_all(reader: &Reader) -> Vec<Vec<u8>> {
    reader.read(0..).map_ok(|entry| entry.payload.to_vec()).try_collect().await.unwrap()
}

/// Asserts that our client finds the ledger closed, with exactly these entries.
async fn assert_we_read(client: &Client, id: u64, written: &[Vec<u8>]) {
    let reader = client.open(id).password(PASSWORD).await.unwrap();
    let (count, length) = entries::extent(written);
    let closed = LedgerState::Closed { last_entry: count.checked_sub(1), length };
    assert_eq!(reader.metadata().state, closed);
    assert_same(&read_all(&reader).await, written);
}

fn every_shape() -> impl Iterator<Item = (Quorum, DigestType)> {
    [FULL, STRIPED, SINGLE_COPY]
        .into_iter()
        .flat_map(|quorum| DIGESTS.map(|digest| (quorum, digest)))
}

#[tokio::test(flavor = "multi_thread")]
async fn we_read_what_java_wrote() {
    let (cluster, _logs) = shared_cluster().await;
    let ours = our_client(cluster).await;
    for java in PROTOCOLS.map(|protocol| cluster.java_client(protocol)) {
        for (quorum, digest) in every_shape() {
            let writer = java.create(quorum, digest, PASSWORD);
            let written = entries::small(writer.id, 200);
            writer.append(&written);
            writer.close().unwrap();
            assert_we_read(&ours, writer.id, &written).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn java_reads_what_we_wrote() {
    let (cluster, _logs) = shared_cluster().await;
    let ours = our_client(cluster).await;
    let javas = PROTOCOLS.map(|protocol| cluster.java_client(protocol));
    for (quorum, digest) in every_shape() {
        let writer = create(&ours, quorum, digest).await;
        let written = entries::small(writer.id(), 200);
        append(&writer, &written).await;
        let id = writer.close().await.unwrap().id;
        javas.iter().for_each(|java| assert_java_reads(java, id, &written));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn entries_from_empty_to_five_megabytes_cross_both_ways() {
    let (cluster, _logs) = shared_cluster().await;
    let (ours, java) = (our_client(cluster).await, cluster.java_client(Protocol::V3));
    let written = entries::sized(0, SIZES);
    for quorum in [Quorum(4, 4, 4), STRIPED] {
        let writer = create(&ours, quorum, DigestType::Crc32c).await;
        append(&writer, &written).await;
        assert_java_reads(&java, writer.close().await.unwrap().id, &written);

        let writer = java.create(quorum, DigestType::Crc32c, PASSWORD);
        writer.append(&written);
        writer.close().unwrap();
        assert_we_read(&ours, writer.id, &written).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn we_recover_what_java_wrote() {
    let (cluster, _logs) = shared_cluster().await;
    let ours = our_client(cluster).await;
    for (protocol, count) in [(Protocol::V2, 30), (Protocol::V3, 30), (Protocol::V2, 0)] {
        let java = cluster.java_client(protocol);
        for (quorum, digest) in every_shape() {
            let writer = java.create(quorum, digest, PASSWORD);
            let written = entries::small(writer.id, count);
            written.chunks(10).for_each(|chunk| writer.append(chunk));
            ours.open(writer.id).password(PASSWORD).recover().await.unwrap();
            assert_java_fenced(&writer);
            assert_we_read(&ours, writer.id, &written).await;
            // Recovery wrote the last entries again, with our digests.
            assert_java_reads(&java, writer.id, &written);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn java_recovers_what_we_wrote() {
    let (cluster, _logs) = shared_cluster().await;
    let ours = our_client(cluster).await;
    for (protocol, count) in [(Protocol::V2, 30), (Protocol::V3, 30), (Protocol::V3, 0)] {
        let java = cluster.java_client(protocol);
        for (quorum, digest) in every_shape() {
            let writer = create(&ours, quorum, digest).await;
            let written = entries::small(writer.id(), count);
            for chunk in written.chunks(10) {
                append(&writer, chunk).await;
            }
            java.recover(writer.id(), PASSWORD).unwrap();
            let late = writer.append("too late").await;
            assert!(matches!(late, Err(AppendError::Fenced(_))), "{late:?}");
            assert_java_reads(&java, writer.id(), &written);
            assert_we_read(&ours, writer.id(), &written).await;
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_client_reads_the_others_open_ledger() {
    let (cluster, _logs) = shared_cluster().await;
    let ours = our_client(cluster).await;
    let written = entries::small(0, 10);
    let (all_but_last, last) = written.split_at(9);
    for java in PROTOCOLS.map(|protocol| cluster.java_client(protocol)) {
        let writer = java.create(SINGLE_COPY, DigestType::Mac, PASSWORD);
        writer.append(all_but_last);
        writer.append(last);
        let reader = ours.open(writer.id).password(PASSWORD).await.unwrap();
        assert!(!reader.is_closed());
        assert_same(&read_all(&reader).await, all_but_last);

        let writer = create(&ours, SINGLE_COPY, DigestType::Mac).await;
        append(&writer, all_but_last).await;
        append(&writer, last).await;
        let reader = java.open(writer.id(), PASSWORD).unwrap();
        // Our writer may have published the last entry's confirmation by itself.
        let confirmed = reader.read_confirmed_count().unwrap();
        assert!((9..=10).contains(&confirmed), "{confirmed} confirmed");
        assert_same(&reader.read(0..confirmed).unwrap(), &written[..confirmed as usize]);
    }
}

/// On Bursar bookies alone: it is the metadata that the clients must agree on here.
#[tokio::test(flavor = "multi_thread")]
async fn each_client_recovers_past_the_others_ensemble_change() {
    let mut cluster = Cluster::running(&[kind_under_test(); 3]);
    let (ours, java) = (our_client(&cluster).await, cluster.java_client(Protocol::V2));
    let written = entries::small(0, 200);
    let (before, after) = written.split_at(100);
    let our_writer = create(&ours, Quorum(2, 2, 2), DigestType::Crc32c).await;
    let java_writer = java.create(Quorum(2, 2, 2), DigestType::Crc32c, PASSWORD);
    let ids = [our_writer.id(), java_writer.id];
    append(&our_writer, before).await;
    java_writer.append(before);

    // Any two pairs of three bookies have one in common.
    let [first, second] = ids.map(|id| java.metadata(id).fragments.remove(0).bookies);
    cluster.bookie(first.iter().find(|&bookie| second.contains(bookie)).unwrap()).kill();
    append(&our_writer, after).await;
    java_writer.append(after);
    assert_eq!(ids.map(|id| java.metadata(id).fragments.len()), [2, 2]);

    java.recover(our_writer.id(), PASSWORD).unwrap();
    assert_java_reads(&java, our_writer.id(), &written);
    ours.open(java_writer.id).password(PASSWORD).recover().await.unwrap();
    assert_we_read(&ours, java_writer.id, &written).await;
}
