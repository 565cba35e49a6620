//! Local clusters as an application's tests use them.

use std::net::TcpStream;

use bursar_client::{Client, LedgerId};
use bursar_local::{Cluster, Error, Saved};
use futures::TryStreamExt;
use futures::future::join_all;

async fn write(client: &Client, text: &str, count: usize) -> LedgerId {
    let writer = client.create().quorum(3, 3, 3).await.unwrap();
    for _ in 0..count {
        writer.send(text).await.unwrap();
    }
    writer.close().await.unwrap().id
}

async fn assert_holds(client: &Client, ledger: LedgerId, text: &str, count: usize) {
    let entries = client.open(ledger).await.unwrap().read(0..);
    let payloads: Vec<_> = entries.map_ok(|entry| entry.payload).try_collect().await.unwrap();
    assert!(payloads == vec![text; count]);
}

#[tokio::test]
async fn clusters_side_by_side_keep_their_own_ledgers() {
    join_all((0..8).map(async |number| {
        let cluster = Cluster::start(3).await.unwrap();
        let (client, text) = (cluster.client().await.unwrap(), format!("cluster {number}"));
        let ledger = write(&client, &text, 100).await;
        assert_holds(&client, ledger, &text, 100).await;
    }))
    .await;
}

#[tokio::test]
async fn each_bookie_serves_its_entries_alone_after_a_kill() {
    let mut cluster = Cluster::start(3).await.unwrap();
    let client = cluster.client().await.unwrap();
    let text = "x".repeat(1000);
    let ledger = write(&client, &text, 3000).await;
    let ports: Vec<u16> = cluster.bookies().map(|(_, port)| port).collect();
    for (bookie, &port) in ports.iter().enumerate() {
        cluster.kill(bookie).await;
        assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
    }
    for bookie in 0..3 {
        cluster.restart(bookie).await.unwrap();
        assert_holds(&client, ledger, &text, 3000).await;
        cluster.kill(bookie).await;
    }
    assert!(cluster.bookies().map(|(_, port)| port).eq(ports));
}

#[tokio::test]
async fn a_killed_bookie_leaves_the_registry_and_a_restarted_one_takes_writes() {
    let mut cluster = Cluster::start(3).await.unwrap();
    let client = cluster.client().await.unwrap();
    write(&client, "before", 1).await;
    cluster.kill(1).await;
    let refusal = cluster.client().await.unwrap().create().await.err();
    assert_eq!(refusal, Some(bursar_client::Error::NotEnoughBookies { needed: 3, writable: 2 }));

    cluster.restart(1).await.unwrap();
    cluster.restart(2).await.unwrap();
    let ledger = write(&client, "after", 10).await;
    assert_holds(&client, ledger, "after", 10).await;
}

#[tokio::test]
async fn a_directory_keeps_its_cluster_and_admits_one_at_a_time() {
    let dir = tempfile::tempdir().unwrap();
    let builder = Cluster::builder().directory(dir.path());
    assert_eq!(Saved::find(dir.path()).unwrap(), None);
    let cluster = builder.clone().start().await.unwrap();
    let ledger = write(&cluster.client().await.unwrap(), "kept", 10).await;
    assert!(matches!(builder.clone().start().await, Err(Error::InUse(_))));
    let saved = Saved::find(dir.path()).unwrap().unwrap();
    cluster.stop().await;

    let cluster = builder.start().await.unwrap();
    assert_eq!(cluster.metadata_uri(), saved.metadata_uri);
    assert!(cluster.bookies().map(|(id, _)| id).eq(&saved.bookies));
    assert_holds(&cluster.client().await.unwrap(), ledger, "kept", 10).await;
}

#[tokio::test]
async fn the_members_stay_the_same_whatever_directories_come_and_go() {
    let dir = tempfile::tempdir().unwrap();
    let builder = Cluster::builder().directory(dir.path());
    let cluster = builder.clone().start().await.unwrap();
    let ledger = write(&cluster.client().await.unwrap(), "kept", 10).await;
    let saved = Saved::find(dir.path()).unwrap().unwrap();
    cluster.stop().await;
    let home = |bookie: usize| dir.path().join(saved.bookies[bookie].as_str());
    std::fs::rename(home(0), home(0).with_extension("bak")).unwrap();
    std::fs::remove_dir_all(home(1)).unwrap();

    assert_eq!(Saved::find(dir.path()).unwrap().as_ref(), Some(&saved));
    let cluster = builder.clone().start().await.unwrap();
    assert!(cluster.bookies().map(|(id, _)| id).eq(&saved.bookies));
    let client = cluster.client().await.unwrap();
    assert_holds(&client, ledger, "kept", 10).await;
    write(&client, "on all three", 1).await;
    cluster.stop().await;

    std::fs::remove_file(dir.path().join("bookies")).unwrap();
    let refusal = builder.start().await.unwrap_err().to_string();
    assert!(refusal.contains("`bookies` is missing"), "{refusal}");
}

#[tokio::test]
async fn the_number_of_bookies_is_from_1_to_16() {
    assert!(matches!(Cluster::start(0).await, Err(Error::BookieCount(0))));
    assert!(matches!(Cluster::start(17).await, Err(Error::BookieCount(17))));
    assert_eq!(Cluster::start(16).await.unwrap().bookies().len(), 16);
}
