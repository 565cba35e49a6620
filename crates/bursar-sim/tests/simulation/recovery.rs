//! Recovering a ledger while its bookies misbehave.

use bursar_metadata::LedgerState;
use bursar_protocol::{LedgerId, Op, Status};
use bursar_sim::{BookieNode, Call, Cluster, Frame, Tear, payload};
use bursar_transport::Version;
use futures::join;

use crate::script::*;

fn read_of(frame: &Frame<'_>) -> Option<Option<u64>> {
    match frame.op()? {
        Op::Read { entry, .. } | Op::BatchRead { first: entry, .. } => Some(entry),
        _ => None,
    }
}

#[test]
fn a_recovery_read_fences_a_bookie_that_missed_the_fence() {
    play(3, async |cluster| {
        let network = cluster.network();
        let mut writer = cluster.client().await.create(3, 3, 2).await.unwrap();
        let [unfenced, behind, holder] = ensemble(cluster, writer.id()).await;
        writer.append(100).await.unwrap();
        settle().await;
        // Entry 1 reaches one bookie. A second confirmation would acknowledge it.
        let delayed_add = network.hold(at(&unfenced, |frame| frame.add() == Some(1)));
        let _lost_add = network.discard(at(&behind, |frame| frame.add() == Some(1)));
        let append = writer.send(100).await.unwrap();
        settle().await;

        // It gets only the read of entry 1, so nothing else can have fenced it.
        let lost_fence = network.discard(at(&unfenced, |frame| {
            frame.op().is_some() && read_of(frame) != Some(Some(1))
        }));
        let _late_copy = network.hold(at(&holder, |frame| read_of(frame) == Some(Some(1))));
        let closed = cluster.client().await.recover(writer.id()).await.unwrap();
        assert_eq!(last_entry(&closed), Some(0));
        assert!(lost_fence.strikes() > 0);

        let refusal = network
            .watch(at(&unfenced, |frame| matches!(frame.reply(), Some((Status::Fenced, _)))));
        delayed_add.lift();
        assert!(append.await.is_err());
        assert_eq!(refusal.strikes(), 1);
    });
}

#[test]
fn recovery_starts_at_a_last_fragment_that_was_never_written_to() {
    play(5, async |cluster| {
        let (network, client, _lac) =
            (cluster.network(), cluster.client().await, hide_lac(cluster));
        let mut writer = client.create(3, 3, 3).await.unwrap();
        let ledger = writer.id();
        let [replaced, failing, _] = ensemble(cluster, ledger).await;
        // One burst, so that no entry carries a LAC and the bookies' own would point at entry 0.
        let confirmations = network.hold(|frame| frame.confirmation().is_some());
        let to_replaced = network.discard(at(&replaced, |frame| frame.add() == Some(5)));
        let to_spares: Vec<_> = spares(cluster, ledger)
            .await
            .iter()
            .map(|it| network.discard(at(it, is_add)))
            .collect();
        let mut appends = send(&mut writer, 6).await;
        confirmations.struck(17).await;
        confirmations.lift();
        appends.swap_remove(4).await.unwrap();
        replaced.kill();
        until_replaced(cluster, ledger, &replaced).await;
        client.process().kill();
        drop((to_replaced, to_spares));
        let before = stored(cluster, ledger).await.fragments;
        assert_eq!(before.iter().map(|it| it.first_entry).collect::<Vec<_>>(), [0, 5]);

        let [newcomer, ..] = ensemble::<3>(cluster, ledger).await;
        let _late_absent = network.hold(at(&newcomer, |frame| read_of(frame) == Some(Some(5))));
        let too_early = network
            .watch(|frame| frame.add().or(read_of(frame).flatten()).is_some_and(|entry| entry < 5));
        let write_back = network.discard(at(&failing, is_add));
        let failure = async {
            write_back.struck(1).await;
            failing.kill();
        };
        let rescuer = cluster.client().await;
        let closed = join!(rescuer.recover(ledger), failure).0.unwrap();
        assert_eq!(last_entry(&closed), Some(5));
        assert_eq!(too_early.strikes(), 0);
        assert_eq!(closed.fragments[0], before[0]);
        assert!(!closed.fragment_of(5).ensemble.contains(&failing.id()));
    });
}

/// An open 3/3/2 ledger without a writer. Its last entry, 1, is acknowledged, on the first two
/// bookies alone, and past every LAC.
async fn abandoned_ledger(cluster: &Cluster) -> (LedgerId, [BookieNode; 3]) {
    let (client, _lac) = (cluster.client().await, hide_lac(cluster));
    let mut writer = client.create(3, 3, 2).await.unwrap();
    let members = ensemble(cluster, writer.id()).await;
    let _lost = cluster.network().discard(at(&members[2], |frame| frame.add() == Some(1)));
    all_succeed(send(&mut writer, 2).await).await;
    settle().await;
    client.process().kill();
    (writer.id(), members)
}

async fn recovery_fails_without_closing(cluster: &Cluster, ledger: LedgerId) {
    let error = cluster.client().await.recover(ledger).await.unwrap_err();
    assert_eq!(stored(cluster, ledger).await.state, LedgerState::InRecovery, "after {error}");
}

async fn recovery_keeps_the_tail(cluster: &Cluster, ledger: LedgerId) {
    let client = cluster.client().await;
    assert_eq!(last_entry(&promptly(client.recover(ledger)).await.unwrap()), Some(1));
}

#[test]
fn an_unreadable_copy_is_not_taken_for_the_end_of_the_ledger() {
    for is_rotten in [true, false] {
        play(3, async |cluster| {
            let (ledger, [down, damaged, _]) = abandoned_ledger(cluster).await;
            down.kill();
            if is_rotten {
                assert!(damaged.rot(&payload(ledger, 1, 100)) > 0);
            }
            damaged.start().await;
            settle().await;
            let _errors = damaged.drive().fail(move |call, _| call == Call::Read && !is_rotten);
            let connection = cluster.connect(&damaged, Version::V3);
            let read = connection.call(Op::Read { ledger, entry: Some(1), fence: None }, false);
            assert!(matches!(read.await.unwrap().response().status, Status::Io | Status::Unknown));

            recovery_fails_without_closing(cluster, ledger).await;
            down.start().await;
            recovery_keeps_the_tail(cluster, ledger).await;
        });
    }
}

#[test]
fn recovery_does_not_wait_for_a_hung_bookie() {
    for hung in 0..3 {
        play(3, async |cluster| {
            let (ledger, members) = abandoned_ledger(cluster).await;
            members[hung].process().pause();
            recovery_keeps_the_tail(cluster, ledger).await;
        });
    }
}

#[test]
fn recovery_of_an_empty_ledger_does_not_wait_for_a_bookie_that_is_down() {
    for down in 0..2 {
        play(2, async |cluster| {
            let ledger = cluster.client().await.create(2, 2, 2).await.unwrap().id();
            ensemble::<2>(cluster, ledger).await[down].cut_power(Tear::Dropped);
            let client = cluster.client().await;
            assert_eq!(last_entry(&promptly(client.recover(ledger)).await.unwrap()), None);
        });
    }
}

#[test]
fn recovery_fails_rather_than_guess_when_two_of_three_bookies_are_silent() {
    play(3, async |cluster| {
        let (ledger, [one, other, _]) = abandoned_ledger(cluster).await;
        one.process().pause();
        other.process().pause();
        recovery_fails_without_closing(cluster, ledger).await;

        // Nor when they fall silent only after the fence.
        one.process().resume();
        other.process().resume();
        let silence = [&one, &other].map(|holder| {
            cluster.network().discard(at(holder, |frame| read_of(frame) == Some(Some(1))))
        });
        recovery_fails_without_closing(cluster, ledger).await;
        drop(silence);
        recovery_keeps_the_tail(cluster, ledger).await;
    });
}
