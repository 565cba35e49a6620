//! Reading from bookies that hang or lack batch reads, and from ledgers in the oldest format.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bursar_client::{Client, ClientBuilder, DigestType, ErrorKind, LedgerState};
use bursar_metadata::Format;
use bursar_protocol::Op;
use tokio::time::timeout;

use crate::proxied::{self, Verdict};
use crate::support::*;
use crate::tailing::{assert_waits, assert_yields, confirm};

/// No test can pass by a request timing out.
fn never_timing_out() -> ClientBuilder {
    Client::builder().request_timeout(Duration::from_secs(3600))
}

fn is_read(op: &Op<'_>) -> bool {
    matches!(op, Op::Read { .. } | Op::BatchRead { .. } | Op::LongPoll { .. } | Op::ReadLac { .. })
}

#[tokio::test]
async fn a_hung_bookie_is_overtaken_then_asked_last_and_kept_out_of_new_ensembles() {
    let (cluster, plain) = start(3).await;
    for write in [3, 2] {
        let writer = plain.create().quorum(3, write, write).await.unwrap();
        send(&writer, 0..1000).await;
        let id = writer.close().await.unwrap().id;

        // The first bookie to be asked hangs.
        let hung = Arc::new(AtomicUsize::new(usize::MAX));
        let ignored = Arc::new(AtomicUsize::new(0));
        let (chosen, count) = (hung.clone(), ignored.clone());
        let client = proxied::client(&cluster, never_timing_out(), move |bookie, op| {
            let _ = chosen.compare_exchange(usize::MAX, bookie, Relaxed, Relaxed);
            if bookie != chosen.load(Relaxed) || !is_read(op) {
                return Verdict::Pass;
            }
            count.fetch_add(1, Relaxed);
            Verdict::Ignore
        })
        .await;
        let reader = client.open(id).await.unwrap();
        timeout(Duration::from_secs(60), assert_holds(&reader, 1000)).await.unwrap();

        let asked = ignored.load(Relaxed);
        reader.read_entry(0).await.unwrap();
        assert_eq!(ignored.load(Relaxed), asked);
        for _ in 0..10 {
            let id = client.create().quorum(1, 1, 1).await.unwrap().id();
            let chosen = stored_ledger(&cluster, id).await.fragments.remove(0).ensemble;
            assert_ne!(number(&cluster, &chosen[0]), hung.load(Relaxed));
        }
    }
}

#[tokio::test]
async fn a_hung_bookie_does_not_hold_up_a_tail() {
    let (cluster, plain) = start(3).await;
    let writer = plain.create().await.unwrap();
    let mut tails = Vec::new();
    for hung in 0..3 {
        let filter = move |at, _: &Op<'_>| if at == hung { Verdict::Ignore } else { Verdict::Pass };
        let client = proxied::client(&cluster, never_timing_out(), filter).await;
        tails.push(client.open(writer.id()).await.unwrap().tail(0));
    }
    for entries in [0..1, 1..2, 2..100] {
        append(&writer, entries.clone()).await;
        for tail in &mut tails {
            assert_yields(tail, entries.clone()).await;
        }
    }
}

#[tokio::test]
async fn an_entry_is_taken_from_a_poll_that_is_answered_after_news_of_it() {
    let (cluster, plain) = start(2).await;
    let id = plain.create().quorum(2, 2, 1).await.unwrap().id();
    let polls = Arc::new(AtomicUsize::new(0));
    let count = polls.clone();
    let client = proxied::client(&cluster, never_timing_out(), move |bookie, op| {
        count.fetch_add(
            usize::from(bookie == 1 && matches!(op, Op::LongPoll { timeout_ms: Some(_), .. })),
            Relaxed,
        );
        if matches!(op, Op::Read { .. }) { Verdict::Ignore } else { Verdict::Pass }
    })
    .await;
    let [lagging, holding] = [0, 1].map(|bookie| Direct::new(&cluster, bookie));
    holding.add(id, 0..1, None).await;
    let reader = client.open(id).await.unwrap();
    let mut tail = reader.tail(0);
    while polls.load(Relaxed) == 0 {
        assert_waits(&mut tail).await;
    }
    confirm(&lagging, id, 0).await;
    while reader.last_confirmed().is_none() {
        assert_waits(&mut tail).await;
    }
    confirm(&holding, id, 0).await;
    assert_yields(&mut tail, 0..1).await;
}

#[tokio::test]
async fn an_idle_tail_sends_nothing_however_short_the_request_timeout() {
    let (cluster, plain) = start(1).await;
    let writer = plain.create().quorum(1, 1, 1).await.unwrap();
    append(&writer, 0..1).await;
    let requests = Arc::new(AtomicUsize::new(0));
    let count = requests.clone();
    let builder = Client::builder().request_timeout(Duration::from_millis(200));
    let client = proxied::client(&cluster, builder, move |_, _| {
        count.fetch_add(1, Relaxed);
        Verdict::Pass
    })
    .await;
    eventually(async || client.open(writer.id()).await.is_ok()).await;
    let mut tail = client.open(writer.id()).await.unwrap().tail(0);
    assert_yields(&mut tail, 0..1).await;
    eventually(async || {
        let before = requests.load(Relaxed);
        for _ in 0..12 {
            assert_waits(&mut tail).await;
        }
        requests.load(Relaxed) == before
    })
    .await;

    // The entry comes with the poll that was parked all along.
    let before = requests.load(Relaxed);
    append(&writer, 1..2).await;
    assert_yields(&mut tail, 1..2).await;
    assert_eq!(requests.load(Relaxed), before);
}

#[tokio::test]
async fn a_bookie_that_hangs_up_on_batches_is_read_singly_and_tried_again_later() {
    let cluster = bursar_local::Cluster::start(1).await.unwrap();
    let batches = Arc::new(AtomicUsize::new(0));
    let count = batches.clone();
    let client = proxied::client(&cluster, never_timing_out(), move |_, op| match op {
        Op::BatchRead { .. } if count.fetch_add(1, Relaxed) == 0 => Verdict::HangUp,
        _ => Verdict::Pass,
    })
    .await;
    let writer = client.create().quorum(1, 1, 1).await.unwrap();
    send(&writer, 0..100).await;
    let reader = client.open(writer.close().await.unwrap().id).await.unwrap();
    assert_holds(&reader, 100).await;
    eventually(async || {
        assert_holds(&reader, 100).await;
        batches.load(Relaxed) > 1
    })
    .await;
}

#[tokio::test]
async fn a_ledger_in_format_1_is_read_with_the_digest_that_the_caller_names() {
    let (cluster, client) = start(1).await;
    let store = metadata(&cluster).await;
    let mut ledger = client.create().quorum(1, 1, 1).await.unwrap().close().await.unwrap();
    (ledger.format, ledger.credentials) = (Format::V1, None);
    ledger.state = LedgerState::Closed { last_entry: Some(9), length: length(10) };
    let id = store.create_ledger(ledger).await.unwrap().value.id;
    Direct::new(&cluster, 0).add(id, 0..10, None).await;

    let guessing = client.open(id).await.unwrap();
    assert_eq!(guessing.read_entry(0).await.unwrap_err().kind(), ErrorKind::Damaged);
    assert_holds(&client.open(id).digest(DigestType::Crc32c).await.unwrap(), 10).await;
}
