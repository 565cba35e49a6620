use std::pin::pin;
use std::time::Duration;

use bursar_client::AppendError::{Fenced, NotWritten};
use bursar_client::{Client, Error};
use bursar_metadata::Version;
use bursar_runtime::Env;
use futures::future::try_join_all;
use futures::poll;

use crate::support::*;

const SMALL_CAP: usize = 64 * 1024;

#[tokio::test]
async fn entries_sent_in_any_order_are_acknowledged_and_read_in_id_order() {
    let (_cluster, client) = start(3).await;
    for (id, write) in [(1 << 40, 3), (i64::MAX as u64, 2)] {
        let writer = client.create().quorum(3, write, 2).id(id).advanced().await.unwrap();
        let mut order: Vec<u64> = (1..3000).collect();
        fastrand::Rng::with_seed(id).shuffle(&mut order);
        let mut receipts = Vec::new();
        for &entry in &order {
            receipts.push(writer.send(entry, payload(entry)).await.unwrap());
        }
        assert_eq!(writer.force().await, Ok(None));
        assert_eq!(writer.append(0, payload(0)).await, Ok(0));
        assert_eq!(try_join_all(receipts).await, Ok(order));
        let ledger = writer.close().await.unwrap();
        assert_eq!((ledger.id, ledger.state), (id, closed_with(3000)));
        assert_holds(&client.open(id).await.unwrap(), 3000).await;
    }
}

#[tokio::test]
async fn a_taken_or_oversized_ledger_id_is_refused() {
    let (_cluster, client) = start(3).await;
    let first = client.create().id(7).await.unwrap();
    let taken = client.create().id(7).advanced().await;
    assert_eq!(taken.unwrap_err(), Error::LedgerExists { ledger: 7 });
    let id = 1 << 63;
    assert_eq!(client.create().id(id).await.unwrap_err(), Error::IdTooLarge { id });
    append(&first, 0..3).await;
    assert_eq!(first.close().await.unwrap().state, closed_with(3));
}

#[tokio::test]
async fn a_duplicate_entry_is_refused_and_the_first_stands() {
    let (_cluster, client) = start(3).await;
    let writer = client.create().advanced().await.unwrap();
    let ledger = writer.id();
    writer.append(0, payload(0)).await.unwrap();
    writer.send(2, payload(2)).await.unwrap();
    for entry in [0, 2] {
        let duplicate = NotWritten(Error::DuplicateEntry { ledger, entry });
        assert_eq!(writer.append(entry, "again").await, Err(duplicate));
    }
    let id = u64::MAX;
    assert_eq!(writer.append(id, "").await, Err(NotWritten(Error::IdTooLarge { id })));
    writer.send(1, payload(1)).await.unwrap();
    writer.close().await.unwrap();
    assert_holds(&client.open(ledger).await.unwrap(), 3).await;
}

#[tokio::test]
async fn a_gap_ends_the_ledger_and_fails_what_follows_it() {
    let (_cluster, client) = start(3).await;
    for closes in [true, false] {
        let writer = client.create().advanced().await.unwrap();
        let ledger = writer.id();
        let before = writer.send(0, payload(0)).await.unwrap();
        let after = writer.send(2, payload(2)).await.unwrap();
        let gap = Error::Gap { ledger, missing: 1 };
        if closes {
            assert_eq!(writer.close().await, Err(gap.clone()));
            assert_eq!(client.ledger_metadata(ledger).await.unwrap().state, closed_with(1));
        } else {
            drop(writer);
        }
        assert_eq!((before.await, after.await), (Ok(0), Err(NotWritten(gap))));
        assert_holds(&client.open(ledger).recover().await.unwrap(), 1).await;
        eventually(async || client.memory_in_use() == 0).await;
    }
}

#[tokio::test]
async fn entry_0_and_other_writers_find_room_when_early_entries_have_taken_theirs() {
    let (_cluster, client) = start_with(3, Client::builder().memory_bytes(SMALL_CAP)).await;
    let writer = client.create().advanced().await.unwrap();
    {
        let early = (1..2000).rev().map(|entry| writer.append(entry, payload(entry)));
        let mut early = pin!(try_join_all(early));
        eventually(async || {
            assert!(poll!(&mut early).is_pending());
            client.memory_in_use() > SMALL_CAP / 5
        })
        .await;
        let other = client.create().await.unwrap();
        other.append(vec![0; SMALL_CAP]).await.unwrap();

        let (first, rest) = tokio::join!(writer.append(0, payload(0)), early);
        assert_eq!((first, rest.unwrap().len()), (Ok(0), 1999));
    }
    assert_holds(&client.open(writer.close().await.unwrap().id).await.unwrap(), 2000).await;
}

#[tokio::test]
async fn a_lone_caller_too_far_ahead_is_told_so_and_can_go_on() {
    let builder = Client::builder().memory_bytes(SMALL_CAP).append_timeout(Duration::from_secs(3));
    let (_cluster, client) = start_with(3, builder).await;
    let writer = client.create().advanced().await.unwrap();
    let mut entry = 1;
    let refusal = loop {
        match writer.send(entry, payload(entry)).await {
            Ok(_) => entry += 1,
            Err(refusal) => break refusal,
        }
    };
    assert_eq!(refusal, NotWritten(Error::TooFarAhead { ledger: writer.id(), entry, missing: 0 }));
    writer.send(0, payload(0)).await.unwrap();
    writer.send(entry, payload(entry)).await.unwrap();
    assert_holds(&client.open(writer.close().await.unwrap().id).await.unwrap(), entry + 1).await;
}

#[tokio::test]
async fn a_fence_fails_early_entries_too() {
    let (_cluster, client) = start(3).await;
    let writer = client.create().advanced().await.unwrap();
    let early = writer.send(5, payload(5)).await.unwrap();
    client.open(writer.id()).recover().await.unwrap();
    let fenced = Err(Fenced(Error::Fenced { ledger: writer.id() }));
    assert_eq!(writer.append(0, payload(0)).await, fenced);
    assert_eq!(early.await, fenced);
}

#[tokio::test]
async fn the_writer_of_a_deleted_ledger_leaves_a_new_one_of_its_id_alone() {
    let (cluster, client) = start(3).await;
    let generated = client.create().await.unwrap();
    let first = metadata(&cluster).await.ledger(generated.id()).await.unwrap().unwrap();
    assert_eq!(first.version, Version(0), "its close needs no read beforehand");
    for stale in [generated, client.create().id(77).await.unwrap()] {
        let ledger = stale.id();
        let created = client.ledger_metadata(ledger).await.unwrap().created_millis;
        client.delete(ledger).await.unwrap();
        eventually(async || Env::system().unix_millis() > created).await;
        let _successor = client.create().id(ledger).custom("new", "").await.unwrap();
        let before = client.ledger_metadata(ledger).await;
        assert_eq!(stale.close().await, Err(Error::NoSuchLedger { ledger }));
        assert_eq!(client.ledger_metadata(ledger).await, before);
    }
}
