use bursar_client::{AppendError, Error, LedgerState};

use crate::support::*;

#[tokio::test]
async fn readers_see_only_what_has_been_forced() {
    let (_cluster, client) = start(3).await;
    for write in [3, 2] {
        let writer = client.create().quorum(3, write, 2).deferred_sync().await.unwrap();
        let reader = client.open(writer.id()).await.unwrap();
        assert_eq!(writer.force().await, Ok(None));
        append(&writer, 0..100).await;
        append(&writer, 100..200).await;
        assert_eq!((writer.last_confirmed(), reader.refresh().await), (None, Ok(None)));

        send(&writer, 200..300).await;
        assert_eq!(tokio::join!(writer.force(), writer.force()), (Ok(Some(299)), Ok(Some(299))));
        append(&writer, 300..400).await;
        eventually(async || reader.refresh().await == Ok(Some(299))).await;

        assert_eq!(writer.close().await.unwrap().state, closed_with(400));
        assert_holds(&reader, 400).await;
    }
}

#[tokio::test]
async fn without_deferred_sync_a_force_waits_for_pending_entries() {
    let (_cluster, client) = start(3).await;
    let writer = client.create().await.unwrap();
    let last = tokio::spawn(send(&writer, 0..100).await);
    assert_eq!(writer.force().await, Ok(Some(99)));
    assert_eq!(last.await.unwrap(), Ok(99));
}

#[tokio::test]
async fn a_force_does_not_vouch_for_a_bookie_that_restarted_with_entries_unsynced() {
    let (mut cluster, client) = start(3).await;
    let writer = client.create().quorum(3, 3, 3).deferred_sync().await.unwrap();
    let id = writer.id();
    append(&writer, 0..10).await;
    writer.force().await.unwrap();
    append(&writer, 10..20).await;
    cluster.kill(1).await;
    cluster.restart(1).await.unwrap();

    let cause = writer.force().await.unwrap_err();
    assert!(matches!(cause, Error::NotSynced { entry: 10, .. }), "{cause:?}");
    assert_eq!(writer.last_confirmed(), Some(9));
    assert_eq!(writer.append("more").await, Err(AppendError::NotWritten(cause.clone())));
    assert_eq!(writer.close().await, Err(cause));
    assert_eq!(client.ledger_metadata(id).await.unwrap().state, LedgerState::Open);
}

#[tokio::test]
async fn a_failed_bookie_ends_the_writer_and_is_not_replaced() {
    let (mut cluster, client) = start(4).await;
    let writer = client.create().quorum(3, 3, 3).deferred_sync().await.unwrap();
    let before = client.ledger_metadata(writer.id()).await.unwrap();
    append(&writer, 0..10).await;
    cluster.kill(number(&cluster, &before.fragments[0].ensemble[0])).await;
    let outcome = writer.append(payload(10)).await;
    assert!(matches!(outcome, Err(AppendError::OutcomeUnknown(Error::NotSynced { entry: 0, .. }))));
    assert_eq!(client.ledger_metadata(writer.id()).await, Ok(before));
}
