//! Each client's placement policies on the other side's bookies.

use std::time::Duration;

use bursar_client::placement::{DiskWeights, Placement, Racks};
use bursar_client::{Client, DigestType};
use bursar_interop::{Cluster, JavaClient, Kind, Protocol, Quorum, Volume, wait_until};

use crate::control::kind_under_test;
use crate::entries::{self, PASSWORD, assert_java_reads};
use crate::mixed::append;

/// The bookie that is alone in its rack, and has by far the largest disk.
const ODD: &str = "odd";
/// At random, every one of these pairs would include it once in 190,000 runs.
const PAIRS: usize = 30;
const DRAWS: usize = 300;
/// Its weight is capped at three times the others'. So it gets about 180 draws, and 100 by chance.
const WEIGHTED_SHARE: usize = 140;

/// The volumes come first, so that they are bound first and outlive the bookies.
fn lopsided_cluster(kind: Kind) -> ([Volume; 2], Cluster) {
    let volumes = [(); 2].map(|()| Volume::mount(256 << 20));
    let mut cluster = Cluster::new(&[kind; 3]);
    for (bookie, volume) in cluster.bookies.iter_mut().zip(&volumes) {
        bookie.set("ledgerDirectories", volume.path().join("ledgers").display());
    }
    cluster.bookies[2].set("bookieId", ODD).set("advertisedAddress", "localhost");
    cluster.start();
    (volumes, cluster)
}

#[tokio::test(flavor = "multi_thread")]
async fn our_placement_follows_racks_and_free_disk_on_java_bookies() {
    let (_volumes, cluster) = lopsided_cluster(Kind::Java);
    let connect = async |placement| {
        let builder = Client::builder().request_timeout(Duration::from_secs(60));
        builder.placement(placement).connect(&cluster.uri()).await.unwrap()
    };
    let uses_odd = async |client: &Client, size, count| {
        let writer = client.create().quorum(size, size, size).password(PASSWORD).await.unwrap();
        if count > 0 {
            append(&writer, &entries::small(writer.id(), count)).await;
        }
        let ledger = writer.close().await.unwrap();
        ledger.fragments[0].ensemble.iter().any(|bookie| bookie.as_str() == ODD)
    };

    let racks = Racks::map([(ODD, "/b"), ("127.0.0.1", "/a")]);
    let client = connect(Placement::default().racks(racks).acks_span_racks(2)).await;
    for _ in 0..PAIRS {
        assert!(uses_odd(&client, 2, 1).await);
    }

    let client = connect(Placement::default().weights(DiskWeights::default())).await;
    let mut share = 0;
    for _ in 0..DRAWS {
        share += usize::from(uses_odd(&client, 1, 0).await);
    }
    assert!((WEIGHTED_SHARE..DRAWS).contains(&share), "{share}");
}

#[test]
fn javas_placement_follows_racks_and_free_disk_on_our_bookies() {
    let (_volumes, cluster) = lopsided_cluster(kind_under_test());
    let connect = |setting| JavaClient::with(&cluster.uri(), Protocol::V3, &[setting]);
    let uses_odd =
        |java: &JavaClient, id| java.metadata(id).fragments[0].bookies.iter().any(|it| it == ODD);

    let java = connect(("reppDnsResolverClass", "bursar.interop.Racks"));
    for _ in 0..PAIRS {
        let writer = java.create(Quorum(2, 2, 2), DigestType::Crc32c, PASSWORD);
        let written = entries::small(writer.id, 1);
        writer.append(&written);
        writer.close().unwrap();
        assert!(uses_odd(&java, writer.id));
        assert_java_reads(&java, writer.id, &written);
    }

    let java = connect(("diskWeightBasedPlacementEnabled", "true"));
    // Java asks for the bookies' free space in the background.
    wait_until("shares follow the weights", || {
        let create = |_| java.create(Quorum(1, 1, 1), DigestType::Crc32c, PASSWORD).id;
        let share = (0..DRAWS).map(create).filter(|&id| uses_odd(&java, id)).count();
        (WEIGHTED_SHARE..DRAWS).contains(&share)
    });
}
