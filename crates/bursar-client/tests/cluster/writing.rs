use std::pin::pin;
use std::sync::Arc;

use bursar_client::{AppendError, Client, DigestType, Error, LedgerState};
use futures::future::try_join_all;
use futures::{FutureExt, TryStreamExt, poll};

use crate::support::*;

#[tokio::test]
async fn every_quorum_and_digest_reads_back() {
    let (_cluster, client) = start(4).await;
    for ((ensemble, write, ack), digest) in [
        ((3, 3, 2), DigestType::Crc32c),
        ((1, 1, 1), DigestType::Crc32),
        ((4, 2, 2), DigestType::Mac),
        ((4, 3, 1), DigestType::Dummy),
    ] {
        let create = client.create().quorum(ensemble, write, ack).digest(digest);
        let writer = create.password("secret").await.unwrap();
        send(&writer, 0..10_000).await;
        let ledger = writer.close().await.unwrap();
        let end = LedgerState::Closed { last_entry: Some(9999), length: length(10_000) };
        assert_eq!(ledger.state, end);
        assert_holds(&client.open(ledger.id).password("secret").await.unwrap(), 10_000).await;
    }
    assert_eq!(client.memory_in_use(), 0);
}

#[tokio::test]
async fn more_entries_than_may_be_unconfirmed_go_through() {
    let (_cluster, client) = start(1).await;
    let writer = client.create().quorum(1, 1, 1).await.unwrap();
    send(&writer, 0..150_000).await;
    assert_holds(&client.open(writer.close().await.unwrap().id).await.unwrap(), 150_000).await;
}

#[tokio::test]
async fn close_leaves_a_copy_on_the_whole_write_set() {
    let (cluster, client) = start(3).await;
    let writer = client.create().quorum(3, 3, 1).await.unwrap();
    send(&writer, 0..20_000).await;
    let id = writer.close().await.unwrap().id;
    client.close().await;
    for bookie in 0..3 {
        assert!(Direct::new(&cluster, bookie).holds(id, 19_999).await);
    }
}

#[tokio::test]
async fn an_empty_ledger_closes_and_reads() {
    let (_cluster, client) = start(3).await;
    let ledger = client.create().await.unwrap().close().await.unwrap();
    assert_eq!(ledger.state, LedgerState::Closed { last_entry: None, length: 0 });
    assert_holds(&client.open(ledger.id).await.unwrap(), 0).await;
}

#[tokio::test]
async fn the_largest_entry_is_written_and_recovered_and_a_larger_one_refused() {
    let (_cluster, client) = start(3).await;
    let writer = client.create().digest(DigestType::Mac).await.unwrap();
    let limit = writer.max_entry_bytes();
    let refusal = AppendError::NotWritten(Error::EntryTooLarge { bytes: limit + 1, limit });
    assert_eq!(writer.append(vec![7; limit + 1]).await, Err(refusal));
    assert_eq!(writer.append(vec![7; limit]).await, Ok(0));
    let reader = client.open(writer.id()).recover().await.unwrap();
    assert!(reader.read_entry(0).await.unwrap().payload == vec![7; limit]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn concurrent_appends_each_get_their_own_entry() {
    let (_cluster, client) = start_with(3, Client::builder().memory_bytes(4096)).await;
    let writer = Arc::new(client.create().await.unwrap());
    let tasks = (0..500).map(|value| {
        let writer = writer.clone();
        tokio::spawn(async move { writer.append(payload(value)).await.unwrap() })
    });
    let ids = try_join_all(tasks).await.unwrap();
    let id = Arc::into_inner(writer).unwrap().close().await.unwrap().id;
    let entries: Vec<_> = client.open(id).await.unwrap().read(..).try_collect().await.unwrap();
    assert_eq!(entries.len(), 500);
    for (id, value) in ids.into_iter().zip(0..) {
        assert_eq!(entries[id as usize].payload, payload(value));
    }
}

#[tokio::test]
async fn dropped_futures_lose_no_accepted_entry_and_leave_no_gap() {
    let (_cluster, client) = start_with(3, Client::builder().memory_bytes(400)).await;
    let writer = client.create().await.unwrap();
    let id = writer.id();
    assert!(writer.append(payload(0)).now_or_never().is_none());
    send(&writer, 1..4).await;
    assert!(poll!(pin!(writer.send([0; 200]))).is_pending(), "it should wait for room");
    send(&writer, 4..6).await;
    assert!(writer.close().now_or_never().is_none());
    eventually(async || client.open(id).await.unwrap().is_closed()).await;
    assert_holds(&client.open(id).await.unwrap(), 6).await;
}

#[tokio::test]
async fn read_ahead_leaves_room_to_write_what_is_read() {
    let (_cluster, client) = start_with(1, Client::builder().memory_bytes(100_000)).await;
    let source = client.create().quorum(1, 1, 1).await.unwrap();
    for _ in 0..4 {
        source.send(vec![1; 300_000]).await.unwrap();
    }
    let mut entries = client.open(source.close().await.unwrap().id).await.unwrap().read(..);
    let copy = client.create().quorum(1, 1, 1).await.unwrap();
    while let Some(entry) = entries.try_next().await.unwrap() {
        copy.append(entry.payload).await.unwrap();
    }
    assert_eq!(copy.last_confirmed(), Some(3));
}

#[tokio::test]
async fn a_ledger_that_cannot_be_placed_is_refused() {
    let (_cluster, client) = start(2).await;
    let too_few = Error::NotEnoughBookies { needed: 3, writable: 2 };
    assert_eq!(client.create().await.unwrap_err(), too_few);
    for (ensemble, write, ack) in [(1, 2, 1), (2, 1, 2), (2, 2, 0)] {
        let error = client.create().quorum(ensemble, write, ack).await.unwrap_err();
        assert_eq!(error, Error::InvalidQuorum { ensemble, write, ack });
    }
}
