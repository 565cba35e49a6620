use crate::support::*;

#[tokio::test]
async fn each_entry_is_counted_once_through_a_change_of_bookies_and_a_fence() {
    let (mut cluster, client) = start(3).await;
    let writer = client.create().quorum(2, 2, 2).await.unwrap();
    append(&writer, 0..100).await;
    let failing = stored_ledger(&cluster, writer.id()).await.fragments[0].ensemble[1].clone();
    cluster.kill(number(&cluster, &failing)).await;
    append(&writer, 100..1000).await;
    let other = cluster.client().await.unwrap();
    let reader = other.open(writer.id()).recover().await.unwrap();
    writer.append(payload(1000)).await.unwrap_err();

    let metrics = client.metrics();
    eventually(async || metrics.appends.failed.total().count() == 1).await;
    assert_eq!(metrics.appends.succeeded.total().count(), 1000);
    assert_eq!((metrics.appended_bytes.get(), metrics.ensemble_changes.get()), (length(1001), 1));

    assert_holds(&reader, 1000).await;
    // An entry may have been asked of two bookies.
    assert!((1000..=2000).contains(&other.metrics().read_entries.get()));
    assert!(other.metrics().read_bytes.get() >= length(1000));
    assert!(other.metrics().read_waits.succeeded.total().count() > 0);
    assert_eq!(metrics.read_entries.get(), 0, "clients count apart");
}
