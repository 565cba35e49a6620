//! BookKeeper's Java client on Bursar bookies.

use std::sync::LazyLock;

use bursar_client::{Client, DigestType};
use bursar_interop::{Cluster, Extras, JavaClient, JavaError, Log, Protocol, Quorum};

use super::{LONG_ID, abandoned_ledger, custom, shuffled, striped_share};
use crate::control::kind_under_test;
use crate::entries::{self, PASSWORD, assert_java_reads};

const USUAL: Quorum = Quorum(3, 3, 2);
const PROTOCOLS: [Protocol; 2] = [Protocol::V2, Protocol::V3];

fn shared_cluster() -> (&'static Cluster, Vec<Log>) {
    static CLUSTER: LazyLock<Cluster> = LazyLock::new(|| Cluster::running(&[kind_under_test(); 3]));
    (&CLUSTER, CLUSTER.logs())
}

#[test]
fn an_advanced_writer_has_a_64_bit_id_and_sends_out_of_order() {
    let (cluster, _logs) = shared_cluster();
    for (protocol, id) in PROTOCOLS.into_iter().zip(LONG_ID..) {
        let java = cluster.java_client(protocol);
        let extras = Extras { advanced_id: Some(id), ..Extras::default() };
        let writer = java.create_with(Quorum(3, 2, 2), PASSWORD, extras.clone()).unwrap();
        let taken = java.create_with(USUAL, PASSWORD, extras).err();
        assert_eq!(taken, Some(JavaError("BKLedgerExistException".into())));
        let written = entries::small(id, 500);
        writer.write(shuffled(&written)).unwrap();
        // Java's length adds up in the order of sending, so the last entry must go last.
        let written = [written, vec![b"last".to_vec()]].concat();
        writer.write([(500, written[500].clone())]).unwrap();
        writer.close().unwrap();
        assert_java_reads(&java, id, &written);
    }
}

#[test]
fn a_delayed_ensemble_change_leaves_the_metadata_alone() {
    let mut cluster = Cluster::running(&[kind_under_test(); 4]);
    let java = JavaClient::with(&cluster.uri(), Protocol::V3, &[("delayEnsembleChange", "true")]);
    let writer = java.create(USUAL, DigestType::Crc32c, PASSWORD);
    let (before, written) = (java.metadata(writer.id), entries::small(writer.id, 300));
    writer.append(&written[..100]);
    cluster.bookie(&before.fragments[0].bookies[1]).kill();
    written[100..].chunks(10).for_each(|chunk| writer.append(chunk));
    assert_eq!(java.metadata(writer.id), before);
    writer.close().unwrap();
    assert_java_reads(&java, writer.id, &written);
}

#[test]
fn entries_with_deferred_sync_are_confirmed_by_a_force() {
    let (cluster, _logs) = shared_cluster();
    let (java, other) = (cluster.java_client(Protocol::V3), cluster.java_client(Protocol::V3));
    let extras = Extras { deferred_sync: true, ..Extras::default() };
    let writer = java.create_with(USUAL, PASSWORD, extras).unwrap();
    let written = entries::small(writer.id, 101);
    writer.append(&written[..50]);
    writer.append(&written[50..100]);
    let reader = other.open(writer.id, PASSWORD).unwrap();
    assert_eq!(reader.read_confirmed_count(), Ok(0));
    assert_eq!(writer.force(), Ok(100));
    writer.append(&written[100..]);
    assert_eq!(reader.read_confirmed_count(), Ok(100));
    assert_eq!(writer.force(), Ok(101));
    writer.close().unwrap();
    assert_java_reads(&java, writer.id, &written);
}

#[tokio::test(flavor = "multi_thread")]
async fn parallel_recovery_in_batches_keeps_10_000_unconfirmed_entries() {
    let (cluster, _logs) = shared_cluster();
    let ours = Client::connect(&cluster.uri()).await.unwrap();
    let settings = [("enableParallelRecoveryRead", "true"), ("recoveryReadBatchSize", "1000")];
    for protocol in PROTOCOLS {
        let (id, written) = abandoned_ledger(cluster, &ours).await;
        let java = JavaClient::with(&cluster.uri(), protocol, &settings);
        java.recover(id, PASSWORD).unwrap();
        assert_java_reads(&java, id, &written);
    }
}

#[test]
fn bookie_info_gives_the_disks_size_and_free_space() {
    let (cluster, _logs) = shared_cluster();
    for protocol in PROTOCOLS {
        let info = cluster.java_client(protocol).bookie_info();
        for bookie in &cluster.bookies {
            let (total, free) = info[&bookie.id()];
            assert_eq!(total, super::disk_bytes(bookie));
            assert!(0 < free && free < total, "{free} of {total}");
        }
    }
}

#[test]
fn each_bookie_lists_its_entries_of_a_striped_ledger() {
    let (cluster, _logs) = shared_cluster();
    let java = cluster.java_client(Protocol::V3);
    let writer = java.create(Quorum(3, 2, 2), DigestType::Crc32c, PASSWORD);
    writer.append(&entries::small(writer.id, 100));
    for (index, bookie) in java.metadata(writer.id).fragments[0].bookies.iter().enumerate() {
        assert_eq!(java.entries_on(bookie, writer.id), Ok(striped_share(index, 100)));
        let unknown = java.entries_on(bookie, LONG_ID - 1);
        assert_eq!(unknown, Err(JavaError("BKNoSuchLedgerExistsException".into())));
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn custom_metadata_reaches_our_client_and_outlives_its_recovery() {
    let (cluster, _logs) = shared_cluster();
    let java = cluster.java_client(Protocol::V3);
    let extras = Extras { custom: custom(), ..Extras::default() };
    let writer = java.create_with(USUAL, PASSWORD, extras).unwrap();
    writer.append(&entries::small(writer.id, 10));
    let ours = Client::connect(&cluster.uri()).await.unwrap();
    assert_eq!(ours.ledger_metadata(writer.id).await.unwrap().custom, custom());
    ours.open(writer.id).password(PASSWORD).recover().await.unwrap();
    assert_eq!(java.custom(writer.id), custom());
}
