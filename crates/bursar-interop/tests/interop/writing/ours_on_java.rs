//! Our client on BookKeeper's bookies.

use std::sync::LazyLock;
use std::time::Duration;

use bursar_client::{BookieId, Client, ClientBuilder, DigestType, Error};
use bursar_interop::{Cluster, Kind, Log, Protocol, Quorum, wait_until};
use bursar_protocol::DEFAULT_MAX_FRAME_BYTES;

use super::{LONG_ID, abandoned_ledger, custom, disk_bytes, shuffled, striped_share};
use crate::entries::{self, PASSWORD, assert_java_reads};
use crate::mixed::append;

/// The bookie of the shared cluster that has Pulsar's storage engine.
const DB: usize = 0;

fn shared_cluster() -> (&'static Cluster, Vec<Log>) {
    static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| {
        let mut cluster = Cluster::new(&[Kind::Java; 3]);
        let engine = "org.apache.bookkeeper.bookie.storage.ldb.DbLedgerStorage";
        cluster.bookies[DB].set("ledgerStorageClass", engine);
        cluster.start();
        cluster
    });
    (&CLUSTER, CLUSTER.logs())
}

/// A busy machine must not pass for a failed bookie.
fn patient() -> ClientBuilder {
    Client::builder().request_timeout(Duration::from_secs(60))
}

async fn set_up() -> (&'static Cluster, Client, Vec<Log>) {
    let (cluster, logs) = shared_cluster();
    (cluster, patient().connect(&cluster.uri()).await.unwrap(), logs)
}

fn id_of(cluster: &Cluster, bookie: usize) -> BookieId {
    cluster.bookies[bookie].id().parse().unwrap()
}

#[tokio::test(flavor = "multi_thread")]
async fn an_advanced_writer_has_a_64_bit_id_and_sends_out_of_order() {
    let (cluster, ours, _logs) = set_up().await;
    let create = || ours.create().quorum(3, 2, 2).password(PASSWORD).id(LONG_ID).advanced();
    let writer = create().await.unwrap();
    assert_eq!(create().await.unwrap_err(), Error::LedgerExists { ledger: LONG_ID });
    let written = entries::small(LONG_ID, 500);
    for (entry, payload) in shuffled(&written) {
        writer.send(entry, payload).await.unwrap();
    }
    writer.close().await.unwrap();
    assert_java_reads(&cluster.java_client(Protocol::V3), LONG_ID, &written);
}

/// One test for both, since each cluster of JVMs is dear.
#[tokio::test(flavor = "multi_thread")]
async fn a_dead_bookie_leaves_a_delayed_ensemble_alone_but_fails_a_force() {
    let mut cluster = Cluster::new(&[Kind::Java, Kind::Java, Kind::Java, Kind::Bursar]);
    let mut spare = cluster.bookies.pop().unwrap();
    cluster.start();
    let ours = patient().delay_ensemble_change(true).connect(&cluster.uri()).await.unwrap();
    let writer = ours.create().password(PASSWORD).await.unwrap();
    let unsynced = ours.create().deferred_sync().await.unwrap();
    let before = ours.ledger_metadata(writer.id()).await.unwrap();
    spare.spawn();
    cluster.bookies.push(spare);
    wait_until("the spare registers", || cluster.registration(3).is_some());

    let written = entries::small(writer.id(), 300);
    append(&writer, &written[..100]).await;
    append(&unsynced, &written[..100]).await;
    cluster.bookies[1].kill();
    for chunk in written[100..].chunks(10) {
        append(&writer, chunk).await;
    }
    assert_eq!(ours.ledger_metadata(writer.id()).await, Ok(before));
    let id = writer.close().await.unwrap().id;
    assert_java_reads(&cluster.java_client(Protocol::V3), id, &written);
    assert!(matches!(unsynced.force().await, Err(Error::NotSynced { entry: 0, .. })));
}

#[tokio::test(flavor = "multi_thread")]
async fn entries_with_deferred_sync_are_confirmed_by_a_force() {
    let (cluster, ours, _logs) = set_up().await;
    let writer = ours.create().password(PASSWORD).deferred_sync().await.unwrap();
    let (id, java) = (writer.id(), cluster.java_client(Protocol::V3));
    let written = entries::small(id, 150);
    append(&writer, &written[..50]).await;
    append(&writer, &written[50..100]).await;
    let reader = java.open(id, PASSWORD).unwrap();
    assert_eq!((writer.last_confirmed(), reader.read_confirmed_count()), (None, Ok(0)));
    assert_eq!(writer.force().await, Ok(Some(99)));
    append(&writer, &written[100..]).await;
    assert_eq!(reader.read_confirmed_count(), Ok(100));
    writer.close().await.unwrap();
    assert_java_reads(&java, id, &written);
}

#[tokio::test(flavor = "multi_thread")]
async fn parallel_recovery_in_batches_keeps_10_000_unconfirmed_entries() {
    let (cluster, ours, _logs) = set_up().await;
    let (id, written) = abandoned_ledger(cluster, &ours).await;
    ours.open(id).password(PASSWORD).recover().await.unwrap();
    assert_java_reads(&cluster.java_client(Protocol::V2), id, &written);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_entry_with_which_java_filled_a_version_2_frame_is_recovered() {
    let (cluster, ours, _logs) = set_up().await;
    let java = cluster.java_client(Protocol::V2);
    let writer = java.create(Quorum(3, 3, 3), DigestType::Crc32c, PASSWORD);
    // The length prefix, the frame's header, the key, the entry's header and its digest.
    let written = entries::sized(writer.id, [DEFAULT_MAX_FRAME_BYTES - (4 + 4 + 20 + 32 + 4)]);
    writer.append(&written);
    ours.open(writer.id).password(PASSWORD).recover().await.unwrap();
    assert_java_reads(&java, writer.id, &written);
}

#[tokio::test(flavor = "multi_thread")]
async fn bookie_info_gives_the_disks_size_and_free_space() {
    let (cluster, ours, _logs) = set_up().await;
    for (index, bookie) in cluster.bookies.iter().enumerate() {
        let info = ours.bookie_info(&id_of(cluster, index)).await.unwrap();
        assert_eq!(info.total_bytes, disk_bytes(bookie));
        assert!(0 < info.free_bytes && info.free_bytes < info.total_bytes, "{info:?}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_bookie_lists_its_entries_of_a_striped_ledger_unless_its_engine_cannot() {
    let (cluster, ours, _logs) = set_up().await;
    let writer = ours.create().quorum(3, 2, 2).await.unwrap();
    append(&writer, &entries::small(writer.id(), 100)).await;
    let (ledger, silent) = (writer.close().await.unwrap(), id_of(cluster, DB));
    for (index, bookie) in ledger.fragments[0].ensemble.iter().enumerate() {
        if *bookie != silent {
            let held = ours.entries_on(bookie, ledger.id).await.unwrap();
            assert_eq!(held.iter().collect::<Vec<_>>(), striped_share(index, 100));
            assert_eq!(ours.entries_on(bookie, LONG_ID - 1).await.unwrap().iter().next(), None);
        }
    }
    let hasty = Client::connect(&cluster.uri()).await.unwrap();
    let error = hasty.entries_on(&silent, ledger.id).await.unwrap_err();
    assert!(error.to_string().contains("DbLedgerStorage"), "{error}");
}

#[tokio::test(flavor = "multi_thread")]
async fn custom_metadata_reaches_java_and_outlives_its_recovery() {
    let (cluster, ours, _logs) = set_up().await;
    let create = custom().into_iter().fold(ours.create(), |create, (k, v)| create.custom(k, v));
    let writer = create.password(PASSWORD).await.unwrap();
    append(&writer, &entries::small(writer.id(), 10)).await;
    let java = cluster.java_client(Protocol::V3);
    assert_eq!(java.custom(writer.id()), custom());
    java.recover(writer.id(), PASSWORD).unwrap();
    assert_eq!(ours.ledger_metadata(writer.id()).await.unwrap().custom, custom());
}
