//! URIs, roots and layouts, and what the Java client makes of them.

use bursar_interop::{JavaClient, Protocol, ZooKeeper};
use bursar_metadata::conformance::{bookie, sample_ledger, sample_ledger_with_id};
use bursar_metadata::{BookieAddress, ConnectOptions, Error, Format, LedgerState, Metadata};
use bursar_protocol::DigestType;
use bursar_runtime::Env;
use futures::TryStreamExt;
use zookeeper_client::{Acls, Client, CreateMode};

use super::{LONG_SESSION, join, options};

async fn connect_only(uri: &str) -> Result<Metadata, Error> {
    let options = ConnectOptions { create: false, ..options(LONG_SESSION) };
    Metadata::connect(uri, options, &Env::system()).await
}

#[tokio::test]
async fn a_missing_or_wrong_root_is_refused_and_not_created() {
    let zookeeper = ZooKeeper::shared();
    let (address, chroot) = (zookeeper.address(), zookeeper.fresh_root());
    join(&format!("metadata-store:zk:{address}{chroot}"), LONG_SESSION).await;
    connect_only(&format!("zk://{address}{chroot}/ledgers")).await.unwrap();

    for root in [format!("{chroot}/typo"), chroot.clone()] {
        let uri = format!("zk://{address}{root}");
        assert_eq!(connect_only(&uri).await.unwrap_err(), Error::NoCluster(uri));
    }
    let client = Client::connect(&address.to_string()).await.unwrap();
    assert_eq!(client.list_children(&chroot).await.unwrap(), ["ledgers"]);
}

#[tokio::test]
async fn a_root_that_is_deleted_is_not_created_again() {
    let zookeeper = ZooKeeper::shared();
    let root = zookeeper.fresh_root();
    let metadata = join(&zookeeper.uri(&root), LONG_SESSION).await;
    let client = Client::connect(&zookeeper.address().to_string()).await.unwrap();
    for key in ["/available/readonly", "/available", "/LAYOUT", "/INSTANCEID", ""] {
        client.delete(&format!("{root}{key}"), None).await.unwrap();
    }
    let gone = Error::NoCluster(metadata.location().to_owned());
    assert_eq!(metadata.create_ledger(sample_ledger()).await, Err(gone.clone()));
    assert_eq!(metadata.create_ledger_with_id(sample_ledger_with_id(1)).await, Err(gone.clone()));
    assert_eq!(metadata.ledgers_up_to_date(&[1]).await, Err(gone));
    assert_eq!(client.check_stat(&root).await, Ok(None));
}

#[tokio::test]
async fn a_uri_follows_the_clusters_layout_or_must_match_it() {
    let zookeeper = ZooKeeper::shared();
    let place = format!("{}{}", zookeeper.address(), zookeeper.fresh_root());
    let flat = join(&format!("zk+flat://{place}"), LONG_SESSION).await;
    let created = flat.create_ledger(sample_ledger()).await.unwrap();
    let follower = connect_only(&format!("zk://{place}")).await.unwrap();
    assert_eq!(follower.ledger(created.value.id).await, Ok(Some(created)));
    let error = connect_only(&format!("zk+hierarchical://{place}")).await.unwrap_err();
    assert!(error.to_string().contains("has the Flat layout"), "{error}");
}

#[tokio::test]
async fn a_ledger_that_may_not_be_read_fails_alone_and_is_not_missing() {
    let zookeeper = ZooKeeper::shared();
    let root = zookeeper.fresh_root();
    let metadata = join(&zookeeper.uri(&root), LONG_SESSION).await;
    let open = metadata.create_ledger(sample_ledger()).await.unwrap().value;
    let owner = Client::connect(&zookeeper.address().to_string()).await.unwrap();
    owner.auth("digest", b"test:test").await.unwrap();
    let private = CreateMode::Persistent.with_acls(Acls::creator_all());
    owner.create(&format!("{root}/00/0000/L0001"), &[], &private).await.unwrap();

    let found = metadata.ledgers_up_to_date(&[1, 0]).await.unwrap();
    assert!(matches!(found[0], Err(Error::Store { .. })), "{found:?}");
    assert_eq!(found[1], Ok(Some(open)));
}

/// No entry is written, so the registered bookie is never dialled.
#[tokio::test(flavor = "multi_thread")]
async fn java_shares_ids_and_ledgers_in_every_layout_and_format() {
    let zookeeper = ZooKeeper::shared();
    let unused = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address =
        BookieAddress { host: "127.0.0.1".to_owned(), port: unused.local_addr().unwrap().port() };
    for (layout, long_ids) in [
        ("hierarchical", false),
        ("hierarchical", true),
        ("longhierarchical", false),
        ("flat", false),
    ] {
        let root = zookeeper.fresh_root();
        let uri = format!("zk+{layout}://{}{root}", zookeeper.address());
        let metadata = join(&uri, LONG_SESSION).await;
        let session = metadata.session().await.unwrap();
        metadata.register_bookie(session, &bookie("one"), &address, false, &[]).await.unwrap();
        if long_ids {
            let client = Client::connect(&zookeeper.address().to_string()).await.unwrap();
            let open = CreateMode::Persistent.with_acls(Acls::anyone_all());
            client.mkdir(&format!("{root}/idgen-long"), &open).await.unwrap();
        }
        let java = JavaClient::connect(&uri, Protocol::V3);

        let mut ids = Vec::new();
        for format in [Format::V1, Format::V2, Format::V3] {
            let theirs = java.create(bursar_interop::Quorum(1, 1, 1), DigestType::Mac, "é").id;
            let newest = metadata.newest_ledger_id().await.unwrap().unwrap();
            let mut ledger = metadata.ledger(theirs).await.unwrap().unwrap().value;
            assert_eq!(ledger.last_fragment().ensemble, [bookie("one")]);
            assert_eq!(ledger.credentials.as_ref().unwrap().password, "é".as_bytes());

            ledger.format = format;
            ledger.state = LedgerState::Closed { last_entry: Some(4), length: 50 };
            let ours = metadata.create_ledger(ledger).await.unwrap().value.id;
            assert_eq!(java.metadata(ours).closed_at, Some((5, 50)), "{layout}");
            assert!((theirs..ours).contains(&newest), "{layout}: {theirs} {newest} {ours}");
            ids.extend([theirs, ours]);
        }
        assert!(ids.iter().all(|&id| (id >= 1 << 32) == long_ids), "{ids:?}");
        assert_eq!(metadata.list_ledgers().try_collect().await, Ok(ids));
    }
}

#[tokio::test]
async fn each_drawn_id_clears_the_last_ones_node_even_if_that_is_gone() {
    let zookeeper = ZooKeeper::shared();
    let root = zookeeper.fresh_root();
    let metadata = join(&zookeeper.uri(&root), LONG_SESSION).await;
    let client = Client::connect(&zookeeper.address().to_string()).await.unwrap();
    let idgen = format!("{root}/idgen");
    for id in 0..4 {
        assert_eq!(metadata.create_ledger(sample_ledger()).await.unwrap().value.id, id);
        let node = format!("ID-{id:010}");
        assert_eq!(client.list_children(&idgen).await.unwrap(), [node.as_str()]);
        if id == 1 {
            client.delete(&format!("{idgen}/{node}"), None).await.unwrap();
        }
    }
}
