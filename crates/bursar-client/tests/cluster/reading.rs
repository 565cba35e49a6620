use std::time::Duration;

use bursar_client::{Client, Error, ErrorKind, LedgerState};
use bursar_metadata::backend::memory::MemoryStore;
use bursar_metadata::{BookieAddress, Metadata};
use bursar_runtime::Env;
use futures::{StreamExt, TryStreamExt};

use crate::support::*;
use crate::tailing::confirm;

#[tokio::test]
async fn ranges_are_honoured_and_checked() {
    let (_cluster, client) = start(3).await;
    let writer = client.create().await.unwrap();
    send(&writer, 0..10).await;
    let ledger = writer.close().await.unwrap().id;
    let reader = client.open(ledger).await.unwrap();
    let ids = async |entries: bursar_client::Entries| {
        entries.map_ok(|entry| entry.id).try_collect::<Vec<_>>().await
    };
    assert_eq!(ids(reader.read(2..5)).await, Ok(vec![2, 3, 4]));
    assert_eq!(ids(reader.read(8..=9)).await, Ok(vec![8, 9]));
    assert_eq!(ids(reader.read(50..)).await, Ok(vec![]));
    assert_eq!(ids(reader.read(8..=10)).await, Err(Error::PastEnd { ledger, entry: 10 }));
    for entry in [10, u64::MAX] {
        assert_eq!(reader.read_entry(entry).await, Err(Error::PastEnd { ledger, entry }));
    }
}

#[tokio::test]
async fn a_reader_soon_sees_all_that_an_idle_or_dropped_writer_has_acknowledged() {
    let (_cluster, client) = start(4).await;
    let writer = client.create().quorum(4, 2, 2).await.unwrap();
    let reader = client.open(writer.id()).await.unwrap();
    assert_eq!((reader.is_closed(), reader.last_confirmed()), (false, None));
    append(&writer, 0..100).await;
    eventually(async || reader.refresh().await == Ok(Some(99))).await;
    assert_holds(&reader, 100).await;

    send(&writer, 100..200).await;
    drop(writer);
    eventually(async || reader.read(..).count().await == 200).await;
    assert!(!reader.is_closed());
}

#[tokio::test]
async fn one_live_copy_is_enough_and_none_is_an_error() {
    let (mut cluster, client) = start(3).await;
    let writer = client.create().quorum(3, 3, 3).await.unwrap();
    send(&writer, 0..1000).await;
    let reader = client.open(writer.close().await.unwrap().id).await.unwrap();
    for bookie in 0..3 {
        assert_holds(&reader, 1000).await;
        cluster.kill(bookie).await;
    }
    let outcomes: Vec<_> = reader.read(..).collect().await;
    assert!(matches!(&outcomes[..], [Err(Error::BookiesUnavailable { .. })]), "{outcomes:?}");
    cluster.restart(1).await.unwrap();
    assert_holds(&reader, 1000).await;
}

#[tokio::test]
async fn bad_digests_are_read_around_until_every_copy_has_one() {
    let (cluster, client) = start(2).await;
    let store = metadata(&cluster).await;
    for (garbled, sound) in [([3, 6], 10), ([6, 6], 6)] {
        let id = client.create().quorum(2, 2, 2).await.unwrap().id();
        for (bookie, garbled) in garbled.into_iter().enumerate() {
            Direct::new(&cluster, bookie).add(id, 0..10, Some(garbled)).await;
        }
        let mut ledger = store.ledger(id).await.unwrap().unwrap();
        ledger.value.state = LedgerState::Closed { last_entry: Some(9), length: length(10) };
        store.update_ledger(&ledger.value, ledger.version).await.unwrap();

        let mut entries = client.open(id).await.unwrap().read(..);
        for entry in 0..sound {
            assert_eq!(entries.try_next().await.unwrap().unwrap().payload, payload(entry));
        }
        let end = entries.try_next().await.map_err(|error| error.kind());
        assert_eq!(end, if sound == 10 { Ok(None) } else { Err(ErrorKind::Damaged) });
    }
}

#[tokio::test]
async fn a_reader_follows_entries_that_have_moved() {
    let (mut cluster, client) = start(2).await;
    let writer = client.create().quorum(1, 1, 1).await.unwrap();
    let (id, store) = (writer.id(), metadata(&cluster).await);
    let old = number(&cluster, &stored_ledger(&cluster, id).await.fragments[0].ensemble[0]);
    Direct::new(&cluster, 1 - old).add(id, 0..10, None).await;
    send(&writer, 0..10).await;
    writer.close().await.unwrap();
    let reader = client.open(id).await.unwrap();

    let mut ledger = store.ledger(id).await.unwrap().unwrap();
    ledger.value.fragments[0].ensemble[0] = cluster.bookies().nth(1 - old).unwrap().0.clone();
    store.update_ledger(&ledger.value, ledger.version).await.unwrap();
    cluster.kill(old).await;
    assert_holds(&reader, 10).await;
}

#[tokio::test]
async fn a_wrong_password_neither_opens_nor_fences() {
    let (_cluster, client) = start(3).await;
    let writer = client.create().password("right").await.unwrap();
    let ledger = writer.id();
    let error = client.open(ledger).password("wrong").recover().await.unwrap_err();
    assert_eq!(error, Error::WrongPassword { ledger });
    assert_eq!(writer.append("still open").await, Ok(0));
}

#[tokio::test]
async fn a_deleted_ledger_is_missing() {
    let (_cluster, client) = start(3).await;
    let ledger = client.create().await.unwrap().close().await.unwrap().id;
    for existed in [true, false] {
        assert_eq!(client.delete(ledger).await, Ok(existed));
        assert_eq!(client.open(ledger).await.unwrap_err(), Error::NoSuchLedger { ledger });
    }
}

#[tokio::test]
async fn an_open_ledger_whose_last_entry_is_bad_everywhere_still_opens() {
    let (cluster, client) = start(2).await;
    let ledger = client.create().quorum(2, 2, 2).await.unwrap().id();
    let bookies = [0, 1].map(|bookie| Direct::new(&cluster, bookie));
    for bookie in &bookies {
        bookie.add(ledger, 0..10, Some(9)).await;
    }
    assert_holds(&client.open(ledger).await.unwrap(), 0).await;
    for bookie in &bookies {
        confirm(bookie, ledger, 7).await;
    }
    assert_holds(&client.open(ledger).await.unwrap(), 8).await;
}

#[tokio::test]
async fn a_missing_entry_is_neither_damage_nor_the_end_while_the_metadata_is_out_of_reach() {
    let (cluster, plain) = start(1).await;
    // The bookie takes entries only for a ledger that its own store has.
    let ledger = plain.create().quorum(1, 1, 1).await.unwrap().id();
    let (env, (bookie, port)) = (Env::system(), cluster.bookies().next().unwrap());
    let backend = MemoryStore::new(&env).backend();
    let store = Metadata::open(backend.clone(), &env).await.unwrap();
    store.init_cluster().await.unwrap();
    let address = BookieAddress { host: "127.0.0.1".to_owned(), port };
    let session = store.session().await.unwrap();
    store.register_bookie(session, bookie, &address, false, &[]).await.unwrap();
    let client =
        Client::builder().request_timeout(Duration::from_secs(1 << 24)).with_metadata(store, env);
    client.create().id(ledger).quorum(1, 1, 1).await.unwrap();
    let direct = Direct::new(&cluster, 0);
    direct.add(ledger, 0..1, None).await;
    confirm(&direct, ledger, 1).await;
    let reader = client.open(ledger).await.unwrap();

    backend.set_disconnected(true);
    let (mut confirmed, mut unconfirmed) = (reader.read(1..2), reader.read_unconfirmed(2..));
    let reads = futures::future::join(confirmed.try_next(), unconfirmed.try_next());
    let hurry = async {
        loop {
            tokio::time::pause();
            tokio::time::advance(Duration::from_secs(1)).await;
            tokio::time::resume();
        }
    };
    let (confirmed, unconfirmed) = tokio::select! {
        biased;
        outcomes = reads => outcomes,
        never = hurry => never,
    };
    for outcome in [confirmed, unconfirmed] {
        assert!(matches!(outcome, Err(Error::Unreachable { .. })), "{outcome:?}");
    }
}
