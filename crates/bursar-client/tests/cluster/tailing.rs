use std::ops::Range;
use std::time::Duration;

use bursar_client::{EntryId, Error, ErrorKind, Tail};
use bursar_protocol::{DigestType, Digester, ExplicitLac, MasterKey, Op};
use futures::future::join_all;
use futures::{StreamExt, TryStreamExt};
use tokio::time::timeout;

use crate::support::*;

/// Less than a long poll lasts, so that no test passes by a poll running out.
const PATIENCE: Duration = Duration::from_secs(45);

pub async fn assert_yields(tail: &mut Tail, entries: Range<EntryId>) {
    for id in entries {
        let entry = timeout(PATIENCE, tail.try_next()).await.unwrap().unwrap().unwrap();
        assert_eq!((entry.id, &entry.payload[..]), (id, &payload(id)[..]));
    }
}

/// Gives the stream time to park its polls, and cancels the wait.
pub async fn assert_waits(tail: &mut Tail) {
    let outcome = timeout(Duration::from_millis(50), tail.next()).await;
    assert!(outcome.is_err(), "{outcome:?}");
}

async fn assert_ends(tail: &mut Tail, error: Option<Error>) {
    let rest: Vec<_> = timeout(PATIENCE, tail.collect()).await.unwrap();
    assert_eq!(rest, Vec::from_iter(error.map(Err)));
}

#[tokio::test]
async fn entries_arrive_one_by_one_from_before_any_bookie_knows_the_ledger() {
    let (_cluster, client) = start(4).await;
    for (ensemble, write, ack) in [(3, 3, 2), (4, 2, 2), (4, 1, 1), (1, 1, 1)] {
        let writer = client.create().quorum(ensemble, write, ack).await.unwrap();
        let reader = client.open(writer.id()).await.unwrap();
        let mut tail = reader.tail(0);
        assert_waits(&mut tail).await;
        for entry in 0..20 {
            tokio::join!(
                assert_yields(&mut tail, entry..entry + 1),
                append(&writer, entry..entry + 1)
            );
        }
        assert_eq!(reader.last_confirmed(), Some(19));
        writer.close().await.unwrap();
        assert_ends(&mut tail, None).await;
        assert!(reader.is_closed());
    }
}

#[tokio::test]
async fn it_catches_up_with_a_busy_writer_from_any_entry() {
    let (_cluster, client) = start(3).await;
    let writer = client.create().await.unwrap();
    append(&writer, 0..5000).await;
    let reader = client.open(writer.id()).await.unwrap();
    let follow = async |from: EntryId| {
        let mut tail = reader.tail(from);
        assert_yields(&mut tail, from..20_000).await;
        assert_ends(&mut tail, None).await;
    };
    let write = async {
        for first in (5000..20_000).step_by(500) {
            append(&writer, first..first + 500).await;
        }
        writer.close().await.unwrap();
    };
    tokio::join!(join_all([0, 4999, 12_345, 20_000, u64::MAX].map(follow)), write);
}

#[tokio::test]
async fn it_goes_on_while_every_bookie_is_replaced() {
    let (mut cluster, client) = start(4).await;
    let writer = client.create().quorum(2, 2, 2).await.unwrap();
    let first = stored_ledger(&cluster, writer.id()).await.fragments.remove(0).ensemble;
    let mut tail = cluster.client().await.unwrap().open(writer.id()).await.unwrap().tail(0);
    for (round, victim) in (0..).zip([None, Some(&first[0]), Some(&first[1])]) {
        assert_waits(&mut tail).await;
        if let Some(victim) = victim {
            cluster.kill(number(&cluster, victim)).await;
        }
        let entries = round * 50..round * 50 + 50;
        tokio::join!(assert_yields(&mut tail, entries.clone()), append(&writer, entries));
    }
    let last = writer.close().await.unwrap().fragments.pop().unwrap().ensemble;
    assert!(first.iter().all(|bookie| !last.contains(bookie)));
    assert_ends(&mut tail, None).await;
}

#[tokio::test]
async fn it_waits_out_a_restart_of_every_bookie_whether_behind_or_caught_up() {
    let (mut cluster, client) = start(3).await;
    let writer = client.create().await.unwrap();
    let reader = cluster.client().await.unwrap().open(writer.id()).await.unwrap();
    let (mut caught_up, mut behind) = (reader.tail(0), reader.tail(0));
    append(&writer, 0..10).await;
    assert_yields(&mut caught_up, 0..10).await;
    assert_waits(&mut caught_up).await;
    for bookie in 0..3 {
        cluster.kill(bookie).await;
    }
    assert_waits(&mut caught_up).await;
    assert_waits(&mut behind).await;
    for bookie in 0..3 {
        cluster.restart(bookie).await.unwrap();
    }
    assert_yields(&mut behind, 0..10).await;
    append(&writer, 10..20).await;
    assert_yields(&mut caught_up, 10..20).await;
}

#[tokio::test]
async fn unconfirmed_entries_are_held_back_until_recovery_keeps_them() {
    let (cluster, client) = start(1).await;
    let id = client.create().quorum(1, 1, 1).await.unwrap().id();
    Direct::new(&cluster, 0).add(id, 0..5, None).await;
    let reader = client.open(id).await.unwrap();
    let mut tail = reader.tail(0);
    assert_waits(&mut tail).await;

    let ids = async |entries: bursar_client::Entries| {
        entries.map_ok(|entry| entry.id).try_collect::<Vec<_>>().await
    };
    assert_eq!(ids(reader.read(..)).await, Ok(vec![]));
    assert_eq!(ids(reader.read_unconfirmed(2..)).await, Ok(vec![2, 3, 4]));
    assert_eq!(ids(reader.read_unconfirmed(1..3)).await, Ok(vec![1, 2]));
    let past_end = Err(Error::PastEnd { ledger: id, entry: 5 });
    assert_eq!(ids(reader.read_unconfirmed(4..9)).await, past_end);
    assert_eq!(reader.last_confirmed(), None);

    client.open(id).recover().await.unwrap();
    assert_yields(&mut tail, 0..5).await;
    assert_ends(&mut tail, None).await;
    assert_eq!(ids(reader.read_unconfirmed(4..9)).await, past_end);
}

#[tokio::test]
async fn reading_an_open_ledger_moves_its_last_add_confirmed_on() {
    let (cluster, client) = start(1).await;
    let id = client.create().quorum(1, 1, 1).await.unwrap().id();
    let bookie = Direct::new(&cluster, 0);
    bookie.add(id, 0..10, None).await;
    confirm(&bookie, id, 2).await;
    let reader = client.open(id).await.unwrap();
    confirm(&bookie, id, 7).await;
    assert_eq!(reader.last_confirmed(), Some(2));
    reader.read_entry(0).await.unwrap();
    assert_eq!(reader.last_confirmed(), Some(7));
}

#[tokio::test]
async fn a_bad_copy_in_a_poll_is_read_around_and_one_bad_everywhere_is_an_error() {
    let (cluster, client) = start(2).await;
    let bookies = [0, 1].map(|bookie| Direct::new(&cluster, bookie));
    for garbled in [None, Some(0)] {
        let id = client.create().quorum(2, 2, 2).await.unwrap().id();
        bookies[0].add(id, 0..2, Some(0)).await;
        bookies[1].add(id, 0..2, garbled).await;
        let mut tail = client.open(id).await.unwrap().tail(0);
        assert_waits(&mut tail).await;
        confirm(&bookies[0], id, 1).await;
        if garbled.is_none() {
            assert_yields(&mut tail, 0..2).await;
        } else {
            let error = timeout(PATIENCE, tail.try_next()).await.unwrap().unwrap_err();
            assert_eq!(error.kind(), ErrorKind::Damaged);
            assert_ends(&mut tail, None).await;
        }
    }
}

#[tokio::test]
async fn deleting_the_ledger_or_closing_the_client_is_an_error() {
    let (_cluster, client) = start(3).await;
    for deletes in [true, false] {
        let writer = client.create().await.unwrap();
        let (ledger, mut tail) = (writer.id(), client.open(writer.id()).await.unwrap().tail(0));
        append(&writer, 0..1).await;
        assert_yields(&mut tail, 0..1).await;
        assert_waits(&mut tail).await;
        let error = if deletes {
            client.delete(ledger).await.unwrap();
            Error::NoSuchLedger { ledger }
        } else {
            client.close().await;
            Error::ClientClosed
        };
        assert_ends(&mut tail, Some(error)).await;
    }
}

#[tokio::test]
async fn a_ledger_that_takes_the_id_of_a_deleted_one_is_not_mistaken_for_it() {
    let (cluster, client) = start(3).await;
    let store = metadata(&cluster).await;
    let ledger = client.create().await.unwrap().id();
    let reader = client.open(ledger).await.unwrap();
    eventually(async || {
        store.delete_ledger(ledger).await.unwrap();
        let successor = store.create_ledger_with_id(reader.metadata()).await.unwrap();
        successor.value.created_millis != reader.metadata().created_millis
    })
    .await;
    assert_ends(&mut reader.tail(0), Some(Error::NoSuchLedger { ledger })).await;
}

/// Tells one bookie that `lac` is confirmed.
pub async fn confirm(bookie: &Direct, ledger: u64, lac: EntryId) {
    let (lac, mut body) = (Some(lac), Vec::new());
    Digester::new(DigestType::Crc32c, b"").write_lac(&ExplicitLac { ledger, lac }, &mut body);
    bookie
        .succeed(Op::WriteLac { ledger, lac, key: MasterKey::from_password(b""), body: &body })
        .await;
}
