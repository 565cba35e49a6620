use bursar_client::{AppendError, Client, Error, Fragment, LedgerState};
use bursar_protocol::{DEFAULT_MAX_FRAME_BYTES, MAX_ID};
use bursar_transport::Version;

use crate::support::*;

#[tokio::test]
async fn a_fenced_writer_gets_nothing_more_acknowledged() {
    let (_cluster, client) = start(3).await;
    for entries in [0, 1000] {
        let writer = client.create().await.unwrap();
        let fenced = Error::Fenced { ledger: writer.id() };
        if entries > 0 {
            append(&writer, 0..entries).await;
        }
        let reader = client.open(writer.id()).recover().await.unwrap();
        assert_eq!(reader.metadata().state, closed_with(entries));
        assert_holds(&reader, entries).await;
        for _ in 0..2 {
            assert_eq!(writer.append("late").await, Err(AppendError::Fenced(fenced.clone())));
        }
        assert_eq!(writer.close().await, Err(fenced));
    }
}

#[tokio::test]
async fn a_writer_that_lost_nothing_to_recovery_still_closes() {
    let (cluster, client) = start(3).await;
    let writer = client.create().await.unwrap();
    append(&writer, 0..10).await;
    let recovered = client.open(writer.id()).recover().await.unwrap().metadata();
    assert_eq!(marked_missing(&cluster, writer.id()).await, None);
    assert_eq!(writer.close().await, Ok(recovered));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn rival_recoveries_agree_and_keep_all_that_a_live_writer_had_acknowledged() {
    let (cluster, client) = start(4).await;
    for (ensemble, write, ack) in [(3, 3, 2), (4, 2, 2)] {
        let writer = client.create().quorum(ensemble, write, ack).await.unwrap();
        let id = writer.id();
        append(&writer, 0..10).await;
        let writing = tokio::spawn(async move {
            let mut entry = 10;
            while let Ok(receipt) = writer.send(payload(entry)).await {
                entry += 1;
                if entry % 200 == 0 && receipt.await.is_err() {
                    break;
                }
            }
            writer.last_confirmed()
        });
        let recover = async || cluster.client().await.unwrap().open(id).recover().await.unwrap();
        let (first, second) = tokio::join!(recover(), recover());
        assert_eq!(first.metadata(), second.metadata());
        assert!(writing.await.unwrap() <= first.last_confirmed());
        let entries = first.last_confirmed().unwrap() + 1;
        assert_eq!(first.metadata().state, closed_with(entries));
        assert_holds(&first, entries).await;
    }
}

#[tokio::test]
async fn a_long_unconfirmed_tail_is_copied_to_an_ack_quorum_and_the_rest_marked_for_repair() {
    let (mut cluster, client) = start(3).await;
    let id = client.create().await.unwrap().id();
    Direct::new(&cluster, 0).add(id, 0..5000, None).await;
    cluster.kill(2).await;
    // With the third bookie away, only the first can say where the ledger ends.
    let reader = client.open(id).recover().await.unwrap();
    assert_eq!(reader.metadata().state, closed_with(5000));
    assert_eq!(marked_missing(&cluster, id).await, Some(vec![2]));
    cluster.kill(0).await;
    assert_holds(&reader, 5000).await;
}

#[tokio::test]
async fn recovery_replaces_a_bookie_that_the_ack_quorum_needs() {
    let (mut cluster, client) = start(3).await;
    let writer = client.create().quorum(2, 2, 2).await.unwrap();
    append(&writer, 0..100).await;
    append(&writer, 100..101).await;
    let original = stored_ledger(&cluster, writer.id()).await.fragments.remove(0);
    cluster.kill(number(&cluster, &original.ensemble[1])).await;

    let reader = client.open(writer.id()).recover().await.unwrap();
    let [first, second] = &reader.metadata().fragments[..] else { panic!("{reader:?}") };
    assert_eq!((first, second.first_entry), (&original, 100));
    assert!(
        Direct::new(&cluster, number(&cluster, &second.ensemble[1])).holds(writer.id(), 100).await
    );
    assert_holds(&reader, 101).await;
}

#[tokio::test]
async fn a_ledger_whose_last_fragment_is_empty_closes_with_its_true_length() {
    let (cluster, client) = start(2).await;
    let writer = client.create().quorum(1, 1, 1).await.unwrap();
    append(&writer, 0..10).await;
    let store = metadata(&cluster).await;
    let mut ledger = store.ledger(writer.id()).await.unwrap().unwrap();
    let spare = 1 - number(&cluster, &ledger.value.fragments[0].ensemble[0]);
    let ensemble = vec![cluster.bookies().nth(spare).unwrap().0.clone()];
    ledger.value.fragments.push(Fragment { first_entry: 10, ensemble });
    store.update_ledger(&ledger.value, ledger.version).await.unwrap();

    let recovered = client.open(writer.id()).recover().await.unwrap().metadata();
    assert_eq!((recovered.state, recovered.fragments), (closed_with(10), ledger.value.fragments));
}

#[tokio::test]
async fn recovery_fails_rather_than_guess_and_can_be_tried_again() {
    let (mut cluster, client) = start(3).await;
    let id = client.create().await.unwrap().id();
    Direct::new(&cluster, 0).add(id, 0..5, None).await;
    Direct::new(&cluster, 1).add(id, 0..5, Some(4)).await;
    for (down, why) in [(0, "entry 4 is absent, garbled and away"), (1, "the fence cannot cover")] {
        cluster.kill(down).await;
        let outcome = client.open(id).recover().await;
        assert!(matches!(outcome, Err(Error::BookiesUnavailable { .. })), "{why}: {outcome:?}");
        assert_eq!(stored_ledger(&cluster, id).await.state, LedgerState::InRecovery);
    }
    cluster.restart(0).await.unwrap();
    assert_holds(&client.open(id).recover().await.unwrap(), 5).await;
}

#[tokio::test]
async fn a_long_tail_is_pieced_together_at_any_batch_size() {
    let (cluster, client) = start(3).await;
    let bookies = [0, 1, 2].map(|bookie| Direct::new(&cluster, bookie));
    for (batch_size, memory_bytes) in [(1, 1 << 20), (7, 1 << 20), (1024, 0), (usize::MAX, 1 << 26)]
    {
        let id = client.create().quorum(3, 3, 3).await.unwrap().id();
        // No bookie can supply all of it, and each has a bad copy in the middle of a batch.
        for (bookie, garbled) in bookies.iter().zip([100, 200, 300]) {
            bookie.add(id, 0..600, Some(garbled)).await;
            bookie.add(id, 601..610, None).await;
        }
        let builder = Client::builder().recovery_batch_size(batch_size).memory_bytes(memory_bytes);
        let rescuer = builder.connect(cluster.metadata_uri()).await.unwrap();
        let reader = rescuer.open(id).recover().await.unwrap();
        assert_eq!(reader.metadata().state, closed_with(600), "batches of {batch_size}");
        assert_holds(&reader, 600).await;
    }
}

#[tokio::test]
async fn an_entry_that_fills_a_version_2_frame_is_recovered() {
    // The length prefix, the frame's header, the key, the entry's header and its digest.
    let bytes = DEFAULT_MAX_FRAME_BYTES - (4 + 4 + 20 + 32 + 4);
    let (cluster, client) = start(3).await;
    let id = client.create().await.unwrap().id();
    let body = entry_body(id, 0, bytes as u64, &vec![7; bytes]);
    for bookie in 0..2 {
        Direct::speaking(&cluster, bookie, Version::V2).add_body(id, 0, &body).await;
    }
    let reader = client.open(id).recover().await.unwrap();
    assert_eq!(reader.read_entry(0).await.unwrap().payload.len(), bytes);
}

#[tokio::test]
async fn an_absurd_first_entry_fails_recovery_instead_of_hanging_it() {
    let (cluster, client) = start(3).await;
    let (ledger, store) = (client.create().await.unwrap().id(), metadata(&cluster).await);
    let mut stored = store.ledger(ledger).await.unwrap().unwrap();
    let ensemble = stored.value.fragments[0].ensemble.clone();
    stored.value.fragments.push(Fragment { first_entry: MAX_ID - 9, ensemble });
    store.update_ledger(&stored.value, stored.version).await.unwrap();
    let error = client.open(ledger).recover().await.unwrap_err();
    assert!(matches!(error, Error::Damaged { entry, .. } if entry == MAX_ID - 10), "{error}");
}
