use std::time::Duration;

use bursar_client::{AppendError, BookieId, Client, Error, LedgerState};
use bursar_local::Cluster;
use bursar_protocol::Op;

use crate::proxied::{self, Verdict};
use crate::support::*;

#[tokio::test]
async fn a_failed_bookie_is_replaced_under_load() {
    let (mut cluster, client) = start(4).await;
    let writer = client.create().quorum(3, 2, 2).await.unwrap();
    let failing = stored_ledger(&cluster, writer.id()).await.fragments[0].ensemble[1].clone();
    append(&writer, 0..100).await;
    send(&writer, 100..5000).await;
    cluster.kill(number(&cluster, &failing)).await;
    send(&writer, 5000..10_000).await;
    let ledger = writer.close().await.unwrap();
    assert_eq!(ledger.fragments.len(), 2);
    assert!(!ledger.fragments[1].ensemble.contains(&failing));
    assert_holds(&client.open(ledger.id).await.unwrap(), 10_000).await;
}

#[tokio::test]
async fn without_a_spare_a_writer_outlives_a_bookie_in_bounded_memory() {
    let (mut cluster, client) = start_with(3, Client::builder().memory_bytes(256 * 1024)).await;
    let writer = client.create().await.unwrap();
    append(&writer, 0..100).await;
    cluster.kill(2).await;
    send(&writer, 100..20_000).await;
    let ledger = writer.close().await.unwrap();
    assert_eq!(ledger.fragments.len(), 1);
    assert_holds(&client.open(ledger.id).await.unwrap(), 20_000).await;
}

#[tokio::test]
async fn a_restarted_bookie_is_sent_what_it_missed() {
    let (mut cluster, client) = start(3).await;
    let writer = client.create().await.unwrap();
    append(&writer, 0..100).await;
    cluster.kill(2).await;
    append(&writer, 100..200).await;
    cluster.restart(2).await.unwrap();
    eventually(async || client.memory_in_use() == 0).await;
    let reader = client.open(writer.close().await.unwrap().id).await.unwrap();
    assert_eq!(marked_missing(&cluster, reader.id()).await, None);
    cluster.kill(0).await;
    cluster.kill(1).await;
    assert_holds(&reader, 200).await;
}

#[tokio::test]
async fn an_append_waits_out_a_restart_of_the_whole_cluster() {
    let (mut cluster, client) = start(3).await;
    let writer = client.create().await.unwrap();
    append(&writer, 0..10).await;
    for bookie in 0..3 {
        cluster.kill(bookie).await;
    }
    let receipt = send(&writer, 10..20).await;
    for bookie in 0..3 {
        cluster.restart(bookie).await.unwrap();
    }
    assert_eq!(receipt.await, Ok(19));
    assert_holds(&client.open(writer.close().await.unwrap().id).await.unwrap(), 20).await;
}

#[tokio::test]
async fn without_an_ack_quorum_each_entry_is_told_its_fate() {
    let builder = Client::builder().append_timeout(Duration::from_millis(200));
    let (mut cluster, client) = start_with(3, builder).await;
    let writer = client.create().await.unwrap();
    let id = writer.id();
    cluster.kill(0).await;
    cluster.kill(1).await;
    let Err(AppendError::OutcomeUnknown(cause)) = writer.append("stuck").await else { panic!() };
    assert!(matches!(cause, Error::NoAckQuorum { entry: 0, .. }), "{cause:?}");
    assert!(cause.to_string().contains(cluster.bookies().next().unwrap().0.as_str()), "{cause}");
    assert_eq!(writer.append("refused").await, Err(AppendError::NotWritten(cause.clone())));
    assert_eq!(writer.close().await, Err(cause));
    assert_eq!(stored_ledger(&cluster, id).await.state, LedgerState::Open);
    assert_eq!(client.memory_in_use(), 0);
}

#[tokio::test]
async fn with_delayed_changes_the_ensemble_stays_until_the_quorum_is_lost() {
    let (mut cluster, client) = start_with(5, Client::builder().delay_ensemble_change(true)).await;
    let (writer, store) = (client.create().await.unwrap(), metadata(&cluster).await);
    let stored = async || store.ledger_up_to_date(writer.id()).await.unwrap().unwrap();
    let before = stored().await;
    let ensemble = &before.value.fragments[0].ensemble;
    append(&writer, 0..100).await;
    cluster.kill(number(&cluster, &ensemble[0])).await;
    for entry in 100..200 {
        append(&writer, entry..entry + 1).await;
    }
    assert_eq!(stored().await.version, before.version);

    cluster.kill(number(&cluster, &ensemble[1])).await;
    append(&writer, 200..300).await;
    let ledger = writer.close().await.unwrap();
    let last = ledger.last_fragment();
    assert_eq!(last.first_entry, 200);
    assert!(!last.ensemble.contains(&ensemble[0]) && !last.ensemble.contains(&ensemble[1]));
    assert_holds(&client.open(ledger.id).await.unwrap(), 300).await;
}

#[tokio::test]
async fn a_hole_left_on_a_bookie_that_came_back_is_marked_for_repair() {
    let (mut cluster, client) = start_with(3, Client::builder().memory_bytes(64 * 1024)).await;
    let writer = client.create().await.unwrap();
    let (id, returned): (_, BookieId) = (writer.id(), cluster.bookies().nth(2).unwrap().0.clone());
    append(&writer, 0..10).await;
    cluster.kill(2).await;
    append(&writer, 10..2000).await;
    cluster.restart(2).await.unwrap();
    let held = async || client.entries_on(&returned, id).await.unwrap();
    eventually(async || {
        writer.append("after its return").await.unwrap();
        held().await.iter().last() >= Some(2000)
    })
    .await;
    writer.close().await.unwrap();
    assert!(held().await.iter().take_while(|&entry| entry < 2000).count() < 2000);
    assert_eq!(marked_missing(&cluster, id).await, Some(vec![2]));
}

#[tokio::test]
async fn a_copy_that_an_ending_writer_stops_waiting_for_is_marked_for_repair() {
    let cluster = Cluster::start(3).await.unwrap();
    let builder = Client::builder().request_timeout(Duration::from_secs(2));
    let lose_one = |bookie, op: &Op<'_>| match (bookie, op) {
        (1, Op::Add { entry: 5, .. }) => Verdict::Ignore,
        _ => Verdict::Pass,
    };
    let client = proxied::client(&cluster, builder, lose_one).await;
    let (closed, dropped) = (client.create().await.unwrap(), client.create().await.unwrap());
    let ids = [closed.id(), dropped.id()];
    tokio::join!(append(&closed, 0..10), append(&dropped, 0..10));
    drop(dropped);
    closed.close().await.unwrap();
    assert_eq!(marked_missing(&cluster, ids[0]).await, Some(vec![1]));
    eventually(async || marked_missing(&cluster, ids[1]).await == Some(vec![1])).await;
}
