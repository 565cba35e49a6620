//! A writer that closes while others change its ledger's metadata.

use bursar_metadata::LedgerState;
use futures::join;

use crate::script::*;
use crate::stock::copy;

#[test]
fn a_close_keeps_a_repair_of_an_older_fragment() {
    play(4, async |cluster| {
        let client = cluster.client().await;
        let mut writer = client.create(3, 3, 3).await.unwrap();
        let ledger = writer.id();
        let [lost, source, _] = ensemble(cluster, ledger).await;
        let spare = &spares(cluster, ledger).await[0];
        writer.append(100).await.unwrap();
        lost.kill();
        writer.append(100).await.unwrap();

        client.link().set_changes_stalled(true);
        let repair = async {
            settle().await;
            copy(cluster, ledger, 0..1, [&source, spare]).await;
            rewrite(cluster, ledger, |it| it.fragments[0].ensemble[0] = spare.id()).await;
            client.link().set_changes_stalled(false);
        };
        let (closed, ()) = join!(writer.close(), repair);
        assert_eq!(last_entry(&closed.unwrap()), Some(1));
        let fragments = stored(cluster, ledger).await.fragments;
        assert_eq!((fragments.len(), &fragments[0].ensemble[0]), (2, &spare.id()));
    });
}

#[test]
fn a_close_that_loses_to_a_recovery_with_the_same_end_succeeds_and_writes_nothing() {
    play(3, async |cluster| {
        let client = cluster.client().await;
        let mut writer = client.create(3, 3, 2).await.unwrap();
        let ledger = writer.id();
        all_succeed(send(&mut writer, 3).await).await;

        client.link().set_changes_stalled(true);
        let recovery = async {
            settle().await;
            cluster.client().await.recover(ledger).await.unwrap();
            let recovered = cluster.metadata().ledger_up_to_date(ledger).await.unwrap().unwrap();
            client.link().set_changes_stalled(false);
            recovered
        };
        let (closed, recovered) = join!(writer.close(), recovery);
        assert_eq!(closed.unwrap(), recovered.value);
        let latest = cluster.metadata().ledger_up_to_date(ledger).await.unwrap().unwrap();
        assert_eq!(latest.version, recovered.version);
    });
}

#[test]
fn a_close_in_the_middle_of_a_recovery_agrees_with_it() {
    play(3, async |cluster| {
        let mut writer = cluster.client().await.create(3, 3, 2).await.unwrap();
        let (ledger, rival) = (writer.id(), cluster.client().await);
        all_succeed(send(&mut writer, 3).await).await;

        let machine = rival.machine().to_owned();
        let fences = cluster.network().hold(move |frame| frame.client == machine);
        let close = async {
            fences.struck(3).await;
            let closed = writer.close().await;
            fences.lift();
            closed
        };
        let (recovered, closed) = join!(rival.recover(ledger), close);
        assert_eq!(last_entry(recovered.as_ref().unwrap()), Some(2));
        assert_eq!(closed.unwrap(), recovered.unwrap());
    });
}

#[test]
fn a_close_fails_if_the_stored_last_entry_or_length_differs() {
    play(3, async |cluster| {
        // Unchecked, since the checkers would rightly object to these ends.
        let client = cluster.client().await;
        for (last_entry, length) in [(Some(1), 5), (Some(0), 6)] {
            let writer = client.unchecked().create().await.unwrap();
            let (ledger, state) = (writer.id(), LedgerState::Closed { last_entry, length });
            writer.append("12345").await.unwrap();
            rewrite(cluster, ledger, |it| it.state = state).await;

            assert!(matches!(writer.close().await, Err(bursar_client::Error::Fenced { .. })));
            assert_eq!(stored(cluster, ledger).await.state, state);
        }
    });
}
