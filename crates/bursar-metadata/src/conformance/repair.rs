//! The under-replication queue and its locks.
#![expect(missing_docs, reason = "each check's name says what it shows")]

use futures::{FutureExt, TryStreamExt, future};

use super::{Store, bookie};
use crate::backend::NewKey;
use crate::{Error, LedgerLock, Metadata};

const LOCK_OF_7: &str = "underreplication/locks/urL0000000007";

pub(super) async fn text(store: &Store, key: &str) -> String {
    let node = store.backend().await.get_up_to_date(&[key.to_owned()]).await.unwrap().remove(0);
    String::from_utf8(node.unwrap().unwrap().value).unwrap()
}

async fn try_lock(metadata: &Metadata) -> Option<LedgerLock> {
    metadata.try_lock_ledger(7, &bookie("a:1")).await.unwrap()
}

async fn wait_for_lock(metadata: &Metadata) -> LedgerLock {
    loop {
        if let Some(lock) = try_lock(metadata).await {
            return lock;
        }
        tokio::task::yield_now().await;
    }
}

pub async fn marks_are_stored_as_bookkeeper_stores_them(store: &Store) {
    let metadata = store.cluster().await;
    metadata.mark_underreplicated(123_456, &["a:1", "b:2", "a:1"].map(bookie)).await.unwrap();
    let record = metadata.underreplicated(123_456).await.unwrap().unwrap().value;
    assert_eq!(record.missing, ["a:1", "b:2"].map(bookie));
    assert_eq!(
        text(store, "underreplication/ledgers/0000/0000/0001/e240/urL0000123456").await,
        format!("replica: \"a:1\"\nreplica: \"b:2\"\nctime: {}\n", record.marked_millis.unwrap())
    );
    assert_eq!(text(store, "underreplication/LAYOUT").await, "type: \"BASIC\"\nversion: 1\n");
}

pub async fn a_new_mark_stops_a_stale_unmark(store: &Store) {
    let (auditor, worker) = (store.cluster().await, store.cluster().await);
    auditor.mark_underreplicated(7, &[bookie("a:1")]).await.unwrap();
    let first = worker.underreplicated(7).await.unwrap().unwrap();
    auditor.mark_underreplicated(7, &[bookie("a:1")]).await.unwrap();
    assert_eq!(worker.underreplicated(7).await, Ok(Some(first.clone())));

    auditor.mark_underreplicated(7, &[bookie("b:2")]).await.unwrap();
    assert_eq!(worker.unmark_underreplicated(7, first.version).await, Err(Error::Conflict));
    let second = worker.underreplicated(7).await.unwrap().unwrap();
    assert_eq!(second.value.missing, ["a:1", "b:2"].map(bookie));
    assert_eq!(worker.unmark_underreplicated(7, second.version).await, Ok(true));
    assert_eq!(worker.unmark_underreplicated(7, second.version).await, Ok(false));
    assert_eq!(auditor.underreplicated(7).await, Ok(None));
}

pub async fn racing_marks_lose_no_bookie(store: &Store) {
    let metadata = store.cluster().await;
    let bookies = ["a:1", "b:2", "c:3", "d:4"].map(bookie);
    let mark = async |one| store.open().await.mark_underreplicated(7, one).await.unwrap();
    future::join_all(bookies.chunks(1).map(mark)).await;
    let mut missing = metadata.underreplicated(7).await.unwrap().unwrap().value.missing;
    missing.sort();
    assert_eq!(missing, bookies);
}

pub async fn the_queue_is_listed_in_order_and_tidied(store: &Store) {
    let (metadata, backend) = (store.cluster().await, store.backend().await);
    let list = async || metadata.list_underreplicated().try_collect::<Vec<_>>().await.unwrap();
    assert_eq!(list().await, []);
    let ids = [0, 9, 10, 65_535, 65_536, 1 << 32, 10_000_000_000, i64::MAX as u64];
    for &id in ids.iter().rev() {
        metadata.mark_underreplicated(id, &[]).await.unwrap();
    }
    assert_eq!(list().await, ids);
    for id in ids {
        let version = metadata.underreplicated(id).await.unwrap().unwrap().version;
        metadata.unmark_underreplicated(id, version).await.unwrap();
    }
    assert_eq!(backend.children("underreplication/ledgers").await, Ok(Vec::new()));
    assert_eq!(backend.children("underreplication").await.unwrap(), ["LAYOUT", "ledgers"]);
}

pub async fn a_queue_in_another_layout_is_refused(store: &Store) {
    let metadata = store.cluster().await;
    let layout = NewKey::lasting("underreplication/LAYOUT", "type: \"BASIC\"\nversion: 2\n");
    store.backend().await.create(&[layout]).await.unwrap();
    assert!(matches!(metadata.mark_underreplicated(7, &[]).await, Err(Error::Corrupt { .. })));
}

pub async fn a_lock_has_one_holder_until_released(store: &Store) {
    let (first, second) = (store.cluster().await, store.cluster().await);
    for holder in [&first, &second, &second] {
        let lock = try_lock(holder).await.unwrap();
        assert_eq!(text(store, LOCK_OF_7).await, "bookieId: \"a:1\"\n");
        assert!(try_lock(&first).await.is_none() && try_lock(&second).await.is_none());
        assert!(lock.is_held().await);
        lock.release().await;
    }
}

pub async fn a_lock_goes_when_dropped_or_cancelled_or_its_session_ends(store: &Store) {
    let (first, second) = (store.cluster().await, store.cluster().await);
    drop(try_lock(&first).await.unwrap());
    wait_for_lock(&second).await.release().await;

    drop(try_lock(&first).now_or_never());
    let lock = wait_for_lock(&first).await;
    first.close().await;
    assert!(!lock.is_held().await);
    assert!(try_lock(&second).await.is_some());
}

pub async fn a_lost_lock_leaves_the_next_holders_alone(store: &Store) {
    let (first, second) = (store.cluster().await, store.cluster().await);
    let lost = try_lock(&first).await.unwrap();
    store.backend().await.delete(LOCK_OF_7, None).await.unwrap();
    let next = try_lock(&second).await.unwrap();
    assert!(!lost.is_held().await);
    lost.release().await;
    assert!(next.is_held().await);
}
