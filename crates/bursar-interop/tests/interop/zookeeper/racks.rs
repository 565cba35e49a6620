//! Pulsar's `bookies` node.

use std::net::TcpListener;

use bursar_client::Client;
use bursar_client::placement::{Placement, RackAware, Racks};
use bursar_interop::ZooKeeper;
use bursar_metadata::BookieAddress;
use bursar_metadata::conformance::{bookie, soon};
use serde_json::json;
use zookeeper_client::{self as zk, Acls, CreateMode};

use super::{LONG_SESSION, join};

/// The bookies of a new ledger with two, sorted. No entry is written, so they are never dialled.
async fn pair(client: &Client) -> Option<String> {
    let ledger = client.create().quorum(2, 2, 2).await.ok()?.close().await.unwrap();
    let mut ids: Vec<_> = ledger.fragments[0].ensemble.iter().map(|id| id.as_str()).collect();
    ids.sort_unstable();
    Some(ids.concat())
}

async fn follows_the_node(zookeeper: &ZooKeeper, uri: &str, node: &str) {
    let unused = TcpListener::bind("127.0.0.1:0").unwrap();
    let address =
        BookieAddress { host: "127.0.0.1".to_owned(), port: unused.local_addr().unwrap().port() };
    let metadata = join(uri, LONG_SESSION).await;
    let session = metadata.session().await.unwrap();
    for id in ["a", "b", "c"].map(bookie) {
        metadata.register_bookie(session, &id, &address, false, &[]).await.unwrap();
    }
    let placement = Placement::new(RackAware::default().enforced()).racks(Racks::Pulsar);
    let client = Client::builder().placement(placement).connect(uri).await.unwrap();
    let becomes = async |expected: Option<&str>| {
        soon(async { while pair(&client).await.as_deref() != expected {} }).await;
        for _ in 0..10 {
            assert_eq!(pair(&client).await.as_deref(), expected);
        }
    };
    let racks = |b: &str, c: &str| {
        let a = json!({"rack": "/r1", "hostname": "host"});
        json!({"default": {"a": a, "b": {"rack": b}}, "more": {"c": {"rack": c}}}).to_string()
    };
    let admin = zk::Client::connect(&zookeeper.address().to_string()).await.unwrap();
    becomes(None).await;

    let open = CreateMode::Persistent.with_acls(Acls::anyone_all());
    admin.create(node, racks("r2", "/").as_bytes(), &open).await.unwrap();
    becomes(Some("ab")).await;
    admin.set_data(node, racks("", "/r2").as_bytes(), None).await.unwrap();
    becomes(Some("ac")).await;
    admin.delete(node, None).await.unwrap();
    becomes(None).await;
}

#[tokio::test]
async fn racks_follow_pulsars_node_beside_the_ledgers_root() {
    let zookeeper = ZooKeeper::shared();
    follows_the_node(zookeeper, &zookeeper.uri(&zookeeper.fresh_root()), "/bookies").await;
}

#[tokio::test]
async fn racks_follow_pulsars_node_inside_the_chroot_of_its_uri() {
    let zookeeper = ZooKeeper::shared();
    let chroot = zookeeper.fresh_root();
    let uri = format!("metadata-store:zk:{}{chroot}", zookeeper.address());
    follows_the_node(zookeeper, &uri, &format!("{chroot}/bookies")).await;
}
