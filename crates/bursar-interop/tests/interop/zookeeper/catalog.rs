//! Each side lists and reads what the other has stored.

use std::collections::BTreeMap;

use bursar_client::{Client, DigestType, LedgerMetadata, LedgerState, Quorum};
use bursar_interop::{Cluster, JavaClient, Kind, Protocol, StoredLedger, Tool, ZooKeeper};
use bursar_metadata::Format;
use bursar_metadata::conformance::{bookie, sample_ledger, sample_ledger_with_id};
use futures::TryStreamExt;

use super::{LONG_SESSION, join};

/// Either side of each change in the number of digits or in the shape of the path.
const SHORT_IDS: [u64; 6] = [0, 9_999, 10_000, 999_999_999, 1_000_000_000, (1 << 31) - 2];
const LONG_IDS: [u64; 6] =
    [(1 << 31) - 1, 1 << 31, (1 << 32) + 1, 9_999_999_999, 10_000_000_000, i64::MAX as u64];

fn stored(format: u8) -> StoredLedger {
    let custom = [("empty", Vec::new()), ("é \"\\\n", (0..=255).collect())];
    let custom = BTreeMap::from(custom.map(|(key, value)| (key.to_owned(), value)));
    StoredLedger {
        format,
        bookie: "one:1".to_owned(),
        last_entry: 1 << 33,
        length: 1 << 40,
        custom: if format == 1 { BTreeMap::new() } else { custom },
    }
}

async fn our_list(uri: &str) -> Vec<u64> {
    let client = Client::connect(uri).await.unwrap();
    client.list_ledgers().await.unwrap().try_collect().await.unwrap()
}

fn fresh_uri(layout: &str) -> String {
    let zookeeper = ZooKeeper::shared();
    format!("zk+{layout}://{}{}", zookeeper.address(), zookeeper.fresh_root())
}

fn layouts() -> [(&'static str, Vec<u64>); 3] {
    let all = [SHORT_IDS, LONG_IDS].concat();
    [
        ("hierarchical", all.clone()),
        ("longhierarchical", all),
        ("flat", [&SHORT_IDS, &LONG_IDS[..4]].concat()),
    ]
}

#[tokio::test(flavor = "multi_thread")]
async fn java_lists_our_ledgers_in_every_layout() {
    for (layout, mut ids) in layouts() {
        let uri = fresh_uri(layout);
        let metadata = join(&uri, LONG_SESSION).await;
        // This leaves a node of the id generator, which in the flat layout is among the ledgers.
        ids[0] = metadata.create_ledger(sample_ledger()).await.unwrap().value.id;
        for &id in ids[1..].iter().rev() {
            metadata.create_ledger_with_id(sample_ledger_with_id(id)).await.unwrap();
        }
        assert_eq!(JavaClient::connect(&uri, Protocol::V3).list_ledgers(), ids, "{layout}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn we_list_javas_ledgers_in_every_layout() {
    for (layout, ids) in layouts() {
        let uri = fresh_uri(layout);
        join(&uri, LONG_SESSION).await;
        let java = JavaClient::connect(&uri, Protocol::V3);
        ids.iter().rev().for_each(|&id| java.store_ledger(id, &stored(3)));
        assert_eq!(our_list(&uri).await, ids, "{layout}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_side_reads_the_others_formats_and_custom_metadata() {
    let uri = fresh_uri("hierarchical");
    let metadata = join(&uri, LONG_SESSION).await;
    let java = JavaClient::connect(&uri, Protocol::V3);
    for (number, format) in (1..).zip([Format::V1, Format::V2, Format::V3]) {
        let expected = stored(number);
        let (quorum, ensemble) = (Quorum::new(1, 1, 1).unwrap(), vec![bookie(&expected.bookie)]);
        let mut ours = LedgerMetadata::new(quorum, ensemble, DigestType::Crc32c, b"");
        let (last_entry, length) = (Some(expected.last_entry), expected.length);
        ours.state = LedgerState::Closed { last_entry, length };
        (ours.format, ours.custom) = (format, expected.custom.clone());
        let ours = metadata.create_ledger(ours).await.unwrap().value;
        assert_eq!(java.stored_ledger(ours.id), expected);

        let id = 100 + u64::from(number);
        java.store_ledger(id, &expected);
        let theirs = metadata.ledger(id).await.unwrap().unwrap();
        let seen = |l: &LedgerMetadata| (l.format, l.state, l.fragments.clone(), l.custom.clone());
        assert_eq!(seen(&theirs.value), seen(&ours));
        metadata.update_ledger(&theirs.value, theirs.version).await.unwrap();
        assert_eq!(java.stored_ledger(id), expected, "an update keeps the format and the values");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn every_uri_form_reaches_the_cluster_that_java_uses() {
    let zookeeper = ZooKeeper::shared();
    let (server, chroot) = (zookeeper.address(), zookeeper.fresh_root());
    let pulsars = format!("metadata-store:zk:{server};{server}{chroot}");
    join(&pulsars, LONG_SESSION).await;
    let schemes = ["zk", "zk+null", "ZK+Hierarchical"];
    let uris = schemes.map(|scheme| format!("{scheme}://{server};{server}{chroot}/ledgers"));
    for (id, uri) in (0..).zip(&uris) {
        JavaClient::connect(uri, Protocol::V3).store_ledger(id, &stored(3));
    }
    for uri in uris.iter().chain([&pulsars, &format!("metadata-store:{server}{chroot}?a=b")]) {
        assert_eq!(our_list(uri).await, [0, 1, 2], "{uri}");
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn javas_shell_and_workers_see_our_marks_and_locks() {
    let cluster = Cluster::new(&[Kind::Java]);
    let metadata = join(&cluster.uri(), LONG_SESSION).await;
    let id = (1 << 32) + 123_456;
    metadata.mark_underreplicated(id, &["lost:1", "lost:2"].map(bookie)).await.unwrap();
    let lock = metadata.try_lock_ledger(id, &bookie("worker:3")).await.unwrap().unwrap();

    let command = ["listunderreplicated", "-printmissingreplica", "-printreplicationworkerid"];
    let listing = Tool::java_shell(&cluster.bookies[0], &command).output();
    for expected in [&id.to_string(), "lost:1", "lost:2", "Ctime", "worker:3"] {
        assert!(listing.contains(expected), "no {expected:?} in:\n{listing}");
    }
    let java = cluster.java_client(Protocol::V3);
    assert_eq!(java.lockable_ledger(), None);
    lock.release().await;
    assert_eq!(java.lockable_ledger(), Some(id));
}

#[tokio::test(flavor = "multi_thread")]
async fn we_read_extend_and_clear_javas_marks() {
    let cluster = Cluster::new(&[]);
    let (java, metadata) =
        (cluster.java_client(Protocol::V3), join(&cluster.uri(), LONG_SESSION).await);
    java.mark_underreplicated(70_000, "lost:1");
    metadata.mark_underreplicated(70_000, &[bookie("lost:2")]).await.unwrap();
    java.mark_underreplicated(70_000, "lost:3");
    assert_eq!(metadata.list_underreplicated().try_collect().await, Ok(vec![70_000]));

    let record = metadata.underreplicated(70_000).await.unwrap().unwrap();
    assert_eq!(record.value.missing, ["lost:1", "lost:2", "lost:3"].map(bookie));
    assert_eq!(metadata.unmark_underreplicated(70_000, record.version).await, Ok(true));
    assert_eq!(java.lockable_ledger(), None);
}
