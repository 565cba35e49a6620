use std::collections::BTreeMap;

use bursar_client::{Error, LedgerState};
use futures::{StreamExt, TryStreamExt};

use crate::support::*;

#[tokio::test]
async fn ledgers_are_listed_in_id_order() {
    let (_cluster, client) = start(3).await;
    let list = async || client.list_ledgers().await?.try_collect::<Vec<_>>().await;
    assert_eq!(list().await, Ok(vec![]));
    for id in [1 << 40, 10_000, 3, 999_999_999, 1 << 32, 9_999, 1_000_000_000] {
        client.create().id(id).await.unwrap();
    }
    assert_eq!(client.delete(9_999).await, Ok(true));
    assert_eq!(list().await, Ok(vec![3, 10_000, 999_999_999, 1_000_000_000, 1 << 32, 1 << 40]));
}

#[tokio::test]
async fn a_listing_that_is_cut_short_ends_with_an_error() {
    let (_cluster, client) = start(3).await;
    for id in [1, 1 << 40] {
        client.create().id(id).await.unwrap();
    }
    let mut ids = client.list_ledgers().await.unwrap();
    assert_eq!(ids.next().await, Some(Ok(1)));
    client.close().await;
    assert_eq!(ids.collect::<Vec<_>>().await, [Err(Error::ClientClosed)]);
}

#[tokio::test]
async fn metadata_needs_no_password_and_keeps_its_custom_values() {
    let (_cluster, client) = start(3).await;
    let create = client.create().password("secret").custom("a", "old").custom("a", "new");
    let writer = create.custom("é", [0, 255]).await.unwrap();
    let custom = BTreeMap::from([("a".into(), b"new".to_vec()), ("é".into(), vec![0, 255])]);
    let open = client.ledger_metadata(writer.id()).await.unwrap();
    assert_eq!((open.id, open.state, &open.custom), (writer.id(), LedgerState::Open, &custom));
    assert_eq!(writer.close().await.unwrap().custom, custom);

    assert_eq!(client.ledger_metadata(99).await, Err(Error::NoSuchLedger { ledger: 99 }));
    let oversized = client.create().custom("big", vec![0; 1 << 20]).await.unwrap_err();
    assert!(oversized.to_string().contains("keep it within"), "{oversized}");
}

#[tokio::test]
async fn each_bookie_lists_its_share_of_a_striped_ledger() {
    let (_cluster, client) = start(3).await;
    let writer = client.create().quorum(3, 2, 2).await.unwrap();
    append(&writer, 0..1000).await;
    let ledger = writer.close().await.unwrap();
    for bookie in &ledger.fragments[0].ensemble {
        let held = client.entries_on(bookie, ledger.id).await.unwrap();
        assert!(held.iter().eq(ledger.entries_on(bookie)));
        assert_eq!(client.entries_on(bookie, ledger.id + 1).await.unwrap().iter().next(), None);
    }
}

#[tokio::test]
async fn a_bookie_reports_its_space_unless_it_is_down() {
    let (mut cluster, client) = start(1).await;
    let [bookie] = &client.bookies().await.unwrap().writable[..] else { panic!() };
    let info = client.bookie_info(bookie).await.unwrap();
    assert!(0 < info.free_bytes && info.free_bytes < info.total_bytes, "{info:?}");
    cluster.kill(0).await;
    let errors = [client.bookie_info(bookie).await.err(), client.entries_on(bookie, 0).await.err()];
    for error in errors {
        assert!(matches!(error, Some(Error::BookieUnavailable { .. })), "{error:?}");
    }
}
