//! A writer whose bookies fail or lag.

use std::time::Duration;

use bursar_client::Client;
use bursar_sim::{Cluster, Writer};

use crate::script::*;

#[test]
fn no_ack_rests_on_an_ensemble_that_is_not_yet_stored() {
    play(6, async |cluster| {
        let client = cluster.client().await;
        let mut writer = client.create(3, 3, 2).await.unwrap();
        let ledger = writer.id();
        let members = ensemble::<3>(cluster, ledger).await;
        all_succeed(send(&mut writer, 3).await).await;

        client.link().set_changes_stalled(true);
        let mut appends = Vec::new();
        for member in &members {
            member.kill();
            appends.extend(send(&mut writer, 1).await);
            settle().await;
        }
        assert!(is_stuck(appends[1].clone()).await, "only one stored member has this entry");

        for member in &members {
            member.start().await;
        }
        let closed = cluster.client().await.recover(ledger).await.unwrap();
        client.link().set_changes_stalled(false);
        let mut last_ack = 2;
        for append in appends {
            last_ack = append.await.unwrap_or(last_ack);
        }
        assert!(last_entry(&closed) >= Some(last_ack));
        assert_eq!(stored(cluster, ledger).await, closed, "the late change is not applied");
    });
}

#[test]
fn a_replaced_bookies_confirmations_stop_counting() {
    play(4, async |cluster| {
        let network = cluster.network();
        let mut writer = cluster.client().await.create(3, 2, 2).await.unwrap();
        let ledger = writer.id();
        // The third member has no share in entry 0, and confirms eight of the eleven after it.
        let [first, _, third] = ensemble(cluster, ledger).await;
        let spare = &spares(cluster, ledger).await[0];
        let entry_0 = network.hold(at(&first, |frame| frame.confirmation() == Some(0)));
        let confirmations = network.watch(at(&third, |frame| frame.confirmation().is_some()));
        let copies = network.hold(at(spare, is_add));
        let mut appends = send(&mut writer, 12).await;
        confirmations.struck(8).await;
        settle().await;

        third.kill();
        appends.extend(send(&mut writer, 3).await);
        until_replaced(cluster, ledger, &third).await;
        entry_0.lift();
        appends[0].clone().await.unwrap();
        assert!(is_stuck(appends[1].clone()).await, "the spare does not have entry 1 yet");
        copies.lift();
        all_succeed(appends).await;
        assert_eq!(last_entry(&writer.close().await.unwrap()), Some(14));
    });
}

#[test]
fn pending_adds_are_resent_when_two_members_fail_together() {
    play(5, async |cluster| {
        let mut writer = cluster.client().await.create(3, 3, 2).await.unwrap();
        let [one, other, _] = ensemble(cluster, writer.id()).await;
        writer.append(100).await.unwrap();
        settle().await;
        let lost = [&one, &other].map(|member| cluster.network().discard(at(member, is_add)));
        let appends = send(&mut writer, 10).await;
        for rule in &lost {
            rule.struck(10).await;
        }

        one.kill();
        other.kill();
        promptly(all_succeed(appends)).await;
        assert_eq!(last_entry(&writer.close().await.unwrap()), Some(10));
    });
}

#[test]
fn pending_adds_are_resent_when_replacements_end_on_the_original_members() {
    play(4, async |cluster| {
        let (network, client) = (cluster.network(), cluster.client().await);
        let mut writer = client.create(3, 3, 3).await.unwrap();
        let ledger = writer.id();
        let original = stored(cluster, ledger).await.fragments;
        let [member, ..] = ensemble::<3>(cluster, ledger).await;
        let spare = &spares(cluster, ledger).await[0];
        let to_member = network.discard(at(&member, is_add));
        let to_spare = network.discard(at(spare, is_add));
        let appends = send(&mut writer, 10).await;
        to_member.struck(10).await;

        network.cut(client.machine(), member.machine());
        to_spare.struck(10).await;
        to_member.lift();
        spare.kill();
        all_succeed(appends).await;
        assert_eq!(writer.close().await.unwrap().fragments, original);
    });
}

const CAP_BYTES: usize = 128 << 10;
const ENTRY_BYTES: usize = 2048;
/// Several times what the cap and a socket's buffer hold together.
const ENTRIES: usize = 600;

async fn capped_writer(cluster: &Cluster) -> (bursar_sim::ClientNode, Writer) {
    let client = cluster.client_from(Client::builder().memory_bytes(CAP_BYTES)).await;
    let writer = client.create(3, 3, 2).await.unwrap();
    (client, writer)
}

#[test]
fn copies_owed_to_a_slow_bookie_count_against_the_memory_cap() {
    play(3, async |cluster| {
        let (network, (client, mut writer)) = (cluster.network(), capped_writer(cluster).await);
        let slow = &cluster.bookies()[0];
        let _rule = network.slow(client.machine(), slow.machine(), Duration::from_millis(10));
        let taken = network.watch(at(slow, is_add));
        for sent in 1..=ENTRIES {
            drop(writer.send(ENTRY_BYTES).await.unwrap());
            // What its socket has not taken yet can only be in the client's memory.
            let owed_bytes = (sent - taken.strikes()) * ENTRY_BYTES;
            assert!(owed_bytes <= client.unchecked().memory_in_use());
            assert!(owed_bytes <= CAP_BYTES);
        }
        writer.close().await.unwrap();
        taken.struck(ENTRIES).await;
    });
}

#[test]
fn a_bookie_that_answers_too_slowly_is_replaced() {
    play(4, async |cluster| {
        let (client, mut writer) = capped_writer(cluster).await;
        let [slow, ..] = ensemble::<3>(cluster, writer.id()).await;
        // Each reply comes well within the timeout of the one before.
        let _rule =
            cluster.network().slow(slow.machine(), client.machine(), Duration::from_secs(1));
        for _ in 0..ENTRIES {
            drop(writer.send(ENTRY_BYTES).await.unwrap());
        }
        let closed = writer.close().await.unwrap();
        assert!(!closed.last_fragment().ensemble.contains(&slow.id()));
    });
}
