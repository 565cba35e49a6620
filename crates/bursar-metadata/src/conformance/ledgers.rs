//! Clusters, ledgers and their ids.
#![expect(missing_docs, reason = "each check's name says what it shows")]

use std::collections::BTreeSet;

use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};

use super::{Store, bookie, sample_ledger, sample_ledger_with_id, watch_until};
use crate::backend::NewKey;
use crate::layout::Layout;
use crate::{Error, LedgerState, Metadata, Version, Versioned};

/// Every call that could say "it is not there" must give `error` instead.
async fn assert_nothing_seems_missing(metadata: &Metadata, error: Error) {
    let error = Some(error);
    assert_eq!(metadata.ledger(7).await.err(), error);
    assert_eq!(metadata.ledgers_up_to_date(&[7]).await.err(), error);
    assert_eq!(metadata.update_ledger(&sample_ledger_with_id(7), Version(0)).await.err(), error);
    assert_eq!(metadata.delete_ledger(7).await.err(), error);
    assert_eq!(metadata.list_ledgers().try_collect::<Vec<_>>().await.err(), error);
    assert_eq!(metadata.watch_ledger(7).next().await.unwrap().err(), error);
    assert_eq!(metadata.newest_ledger_id().await.err(), error);
    assert_eq!(metadata.instance_id().await.err(), error);
    assert_eq!(metadata.writable_bookies().await.err(), error);
    assert_eq!(metadata.cookie(&bookie("a:1")).await.err(), error);
}

pub async fn a_store_without_a_cluster_is_an_error_not_a_missing_ledger(store: &Store) {
    let metadata = store.open().await;
    let no_cluster = Error::NoCluster(metadata.location().to_owned());
    assert_nothing_seems_missing(&metadata, no_cluster.clone()).await;
    assert_eq!(metadata.create_ledger(sample_ledger()).await, Err(no_cluster.clone()));

    store.backend().await.create(&[NewKey::lasting("another-program", [])]).await.unwrap();
    assert_nothing_seems_missing(&metadata, no_cluster).await;
}

pub async fn a_vanished_or_replaced_cluster_is_an_error_not_a_missing_ledger(store: &Store) {
    let (metadata, backend) = (store.cluster().await, store.backend().await);
    let location = metadata.location().to_owned();
    for key in ["INSTANCEID", "LAYOUT"] {
        backend.delete(key, None).await.unwrap();
    }
    assert_nothing_seems_missing(&metadata, Error::NoCluster(location.clone())).await;
    store.cluster().await;
    assert_nothing_seems_missing(&metadata, Error::ClusterReplaced(location)).await;
}

pub async fn racing_initialisers_make_one_cluster(store: &Store) {
    let sessions = join_all((0..4).map(|_| store.cluster())).await;
    let id = sessions[0].instance_id().await.unwrap().unwrap();
    assert_eq!(id.split('-').map(str::len).collect::<Vec<_>>(), [8, 4, 4, 4, 12]);
    for metadata in &sessions {
        metadata.init_cluster().await.unwrap();
        assert_eq!(metadata.instance_id().await, Ok(Some(id.clone())));
    }
    let backend = store.backend().await;
    assert_eq!(backend.children("").await.unwrap(), ["INSTANCEID", "LAYOUT", "available"]);
    assert_eq!(backend.children("available").await.unwrap(), ["readonly"]);
    assert_eq!(
        backend.get("LAYOUT").await.unwrap().unwrap().value,
        b"2\norg.apache.bookkeeper.meta.HierarchicalLedgerManagerFactory:1"
    );
}

pub async fn a_ledger_is_created_updated_and_deleted(store: &Store) {
    let (writer, reader) = (store.cluster().await, store.cluster().await);
    let created = writer.create_ledger(sample_ledger()).await.unwrap();
    let id = created.value.id;
    assert_eq!(reader.ledger(id).await, Ok(Some(created.clone())));

    let mut value = created.value;
    value.state = LedgerState::Closed { last_entry: Some(4), length: 50 };
    let version = writer.update_ledger(&value, created.version).await.unwrap();
    assert_eq!(reader.update_ledger(&value, created.version).await, Err(Error::Conflict));
    assert_eq!(
        reader.ledgers_up_to_date(&[id + 1, id]).await,
        Ok(vec![Ok(None), Ok(Some(value.clone()))])
    );

    assert_eq!(reader.delete_ledger(id).await, Ok(true));
    assert_eq!(writer.delete_ledger(id).await, Ok(false));
    assert_eq!(writer.ledger(id).await, Ok(None));
    assert_eq!(writer.update_ledger(&value, version).await, Err(Error::NotFound));
    let left = store.backend().await.children("").await.unwrap();
    assert_eq!(left, ["INSTANCEID", "LAYOUT", "available", "idgen"]);
}

pub async fn concurrent_creators_get_different_ids(store: &Store) {
    let sessions = [store.cluster().await, store.cluster().await];
    assert_eq!(sessions[0].newest_ledger_id().await, Ok(None));
    let created = join_all((0..200).map(|n| sessions[n % 2].create_ledger(sample_ledger()))).await;
    let ids: BTreeSet<_> = created.into_iter().map(|ledger| ledger.unwrap().value.id).collect();
    assert_eq!(ids, (0..200).collect());
    assert_eq!(sessions[0].newest_ledger_id().await, Ok(Some(199)));
    assert_eq!(sessions[1].list_ledgers().try_collect().await, Ok(ids));
    assert_eq!(sessions[1].create_ledger(sample_ledger()).await.unwrap().value.id, 200);
}

pub async fn one_creator_of_a_chosen_id_wins(store: &Store) {
    let sessions = join_all((0..3).map(|_| store.cluster())).await;
    let create = |metadata| Metadata::create_ledger_with_id(metadata, sample_ledger_with_id(77));
    let mut outcomes = join_all(sessions.iter().map(create)).await;
    outcomes.retain(|outcome| *outcome != Err(Error::Exists));
    assert_eq!(outcomes, [Ok(sessions[0].ledger(77).await.unwrap().unwrap())]);
}

pub async fn generated_ids_step_over_chosen_ones(store: &Store) {
    let metadata = store.cluster().await;
    let chosen = metadata.create_ledger_with_id(sample_ledger_with_id(0)).await.unwrap();
    assert_eq!(metadata.create_ledger(sample_ledger()).await.unwrap().value.id, 1);
    assert_eq!(metadata.ledger(0).await, Ok(Some(chosen)));
}

pub async fn one_of_racing_updates_wins(store: &Store) {
    let sessions = join_all((0..3).map(|_| store.cluster())).await;
    let created = sessions[0].create_ledger(sample_ledger()).await.unwrap();
    let close = async |(length, metadata): (u64, &Metadata)| {
        let mut value = created.value.clone();
        value.state = LedgerState::Closed { last_entry: Some(0), length };
        let version = metadata.update_ledger(&value, created.version).await?;
        Ok(Some(Versioned { value, version }))
    };
    let mut outcomes = join_all((0..).zip(&sessions).map(close)).await;
    outcomes.retain(|outcome| *outcome != Err(Error::Conflict));
    assert_eq!(outcomes, [sessions[0].ledger_up_to_date(created.value.id).await]);
}

pub async fn creates_survive_deletes_that_remove_their_directory(store: &Store) {
    let churn = async || {
        let metadata = store.cluster().await;
        for _ in 0..15 {
            let id = metadata.create_ledger(sample_ledger()).await.unwrap().value.id;
            assert_eq!(metadata.delete_ledger(id).await, Ok(true));
        }
    };
    futures::join!(churn(), churn(), churn());
}

pub async fn a_corrupt_ledger_fails_alone(store: &Store) {
    let metadata = store.cluster().await;
    let good = metadata.create_ledger(sample_ledger()).await.unwrap().value;
    store.backend().await.create(&[NewKey::lasting("00/0000/L0009", "junk")]).await.unwrap();
    let found = metadata.ledgers_up_to_date(&[9, u64::MAX, good.id]).await.unwrap();
    assert!(matches!(found[0], Err(Error::Corrupt { .. })), "{found:?}");
    assert!(matches!(found[1], Err(Error::Invalid(_))), "{found:?}");
    assert_eq!(found[2], Ok(Some(good)));
}

pub async fn every_layout_lists_its_ledgers_in_order(store: &Store) {
    let short = [0, 9_999, 10_000, 123_456, 999_999_999, 1_000_000_000, (1 << 31) - 2];
    let all = [&short[..], &[(1 << 31) - 1, 1 << 32, i64::MAX as u64]].concat();
    let backend = store.backend().await;
    for (layout, ids, key_of_123456) in [
        (Layout::Hierarchical, &all[..], "00/0012/L3456"),
        (Layout::LongHierarchical, &all, "000/0000/0000/0012/L3456"),
        (Layout::LegacyHierarchical, &short, "00/0012/L3456"),
        (Layout::Flat, &short, "L0000123456"),
    ] {
        backend.create(&[NewKey::lasting("LAYOUT", layout.encode())]).await.unwrap();
        let metadata = store.cluster().await;
        for &id in ids.iter().rev() {
            metadata.create_ledger_with_id(sample_ledger_with_id(id)).await.unwrap();
        }
        assert!(
            backend.get_up_to_date(&[key_of_123456.into()]).await.unwrap()[0]
                .clone()
                .unwrap()
                .is_some()
        );
        assert_eq!(metadata.list_ledgers().try_collect::<Vec<_>>().await.unwrap(), ids);

        let generated = metadata.create_ledger(sample_ledger()).await.unwrap().value.id;
        assert!(metadata.newest_ledger_id().await.unwrap() >= Some(generated));
        for &id in ids.iter().chain([&generated]) {
            assert_eq!(metadata.delete_ledger(id).await, Ok(true));
        }
        assert_eq!(metadata.list_ledgers().count().await, 0);
        backend.delete("LAYOUT", None).await.unwrap();
    }
}

pub async fn long_ids_are_generated_once_the_cluster_has_moved_to_them(store: &Store) {
    let backend = store.backend().await;
    backend.create(&[NewKey::lasting("idgen-long", [])]).await.unwrap();
    let metadata = store.cluster().await;
    for id in [1 << 32, (1 << 32) + 1] {
        assert_eq!(metadata.create_ledger(sample_ledger()).await.unwrap().value.id, id);
        assert_eq!(metadata.newest_ledger_id().await, Ok(Some(id)));
    }
    assert_eq!(backend.children("idgen-long").await.unwrap(), ["HOB-0000000001"]);
    assert_eq!(backend.children("000/0000/0042/9496").await.unwrap(), ["L7296", "L7297"]);
}

pub async fn a_ledger_watch_follows_its_life(store: &Store) {
    let (writer, reader) = (store.cluster().await, store.cluster().await);
    let mut watch = reader.watch_ledger(5);
    assert_eq!(watch.next().await, Some(Ok(None)));
    let mut ledger = writer.create_ledger_with_id(sample_ledger_with_id(5)).await.unwrap();
    assert_eq!(watch.next().await, Some(Ok(Some(ledger.clone()))));

    for state in [LedgerState::InRecovery, LedgerState::Closed { last_entry: None, length: 0 }] {
        ledger.value.state = state;
        ledger.version = writer.update_ledger(&ledger.value, ledger.version).await.unwrap();
    }
    assert_eq!(watch.next().await, Some(Ok(Some(ledger))));
    writer.delete_ledger(5).await.unwrap();
    watch_until(&mut watch, Option::is_none).await;
    reader.close().await;
    assert_eq!(watch.next().await, None);
}
