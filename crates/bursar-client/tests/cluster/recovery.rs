use bursar_client::{AppendError, Error, Fragment, LedgerState};

use crate::support::*;

fn closed_with(entries: u64) -> LedgerState {
    LedgerState::Closed { last_entry: entries.checked_sub(1), length: length(entries) }
}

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
    let (_cluster, client) = start(3).await;
    let writer = client.create().await.unwrap();
    append(&writer, 0..10).await;
    let recovered = client.open(writer.id()).recover().await.unwrap().metadata();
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
async fn a_long_unconfirmed_tail_is_copied_to_an_ack_quorum() {
    let (mut cluster, client) = start(3).await;
    let id = client.create().await.unwrap().id();
    Direct::new(&cluster, 0).add(id, 0..5000, None).await;
    cluster.kill(2).await;
    // With the third bookie away, only the first can say where the ledger ends.
    let reader = client.open(id).recover().await.unwrap();
    assert_eq!(reader.metadata().state, closed_with(5000));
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
