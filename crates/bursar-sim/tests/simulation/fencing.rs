//! Fences on one bookie. The ledgers' metadata stays open, so only the fence can refuse an add.

use std::time::Duration;

use bursar_protocol::LedgerId;
use bursar_sim::{Call, Layout, Tear};
use bursar_transport::Version;
use futures::future::join_all;
use tokio::time::sleep;

use crate::probe::*;
use crate::script::*;

async fn assert_fenced_and_keyed(probe: &Probe, ledger: LedgerId) {
    // First, since a right key could set a forgotten one again.
    assert_eq!(probe.with_wrong_key().recovery_add(ledger, 1, 100).await, UNAUTHORIZED);
    assert_eq!(probe.with_wrong_key().fence(ledger).await, UNAUTHORIZED);
    assert_eq!(probe.add(ledger, 1, 100).await, FENCED);
}

#[test]
fn a_fence_and_its_key_survive_a_power_cut_just_after_the_reply() {
    for was_known in [true, false] {
        play(1, async |cluster| {
            let (bookie, probe) = (&cluster.bookies()[0], Probe::new(cluster));
            let ledger = open_ledger(cluster).await;
            if was_known {
                assert_eq!(probe.add(ledger, 0, 100).await, OK);
            }
            // Were the reply not to wait, the power would go before the sync.
            let syncs = stall_journal_syncs(bookie);
            let fence = probe.fence(ledger);
            assert!(is_stuck(fence.clone()).await);
            syncs.lift();
            assert_eq!(fence.await, if was_known { OK } else { NO_ENTRY });

            bookie.cut_power(Tear::Dropped);
            bookie.start().await;
            assert_fenced_and_keyed(&Probe::new(cluster), ledger).await;
        });
    }
}

#[test]
fn a_fence_and_its_key_survive_eviction_from_every_cache() {
    let without_collection = |layout| Layout {
        segment_bytes: 256 << 10,
        collection_interval: Duration::from_secs(60),
        ..layout
    };
    play_on(1, without_collection, async |cluster| {
        let (bookie, probe) = (&cluster.bookies()[0], Probe::new(cluster));
        let ledger = open_ledger(cluster).await;
        assert_eq!(probe.add(ledger, 0, 100).await, OK);
        assert_eq!(probe.fence(ledger).await, OK);

        // More ledgers and more bytes than the memory cap has room for.
        let others = 1000..1000 + Layout::MEMORY_BYTES as u64 / 4096;
        let crowd = join_all(others.clone().map(|other| probe.recovery_add(other, 0, 2048))).await;
        assert!(crowd.iter().all(|status| *status == OK));
        settle().await;

        let catalog_reads = bookie.drive().watch(|call, _| call == Call::Scan);
        assert_fenced_and_keyed(&probe, ledger).await;
        assert!(catalog_reads.strikes() > 0, "the ledger was still in memory");
        for other in others {
            cluster.delete(other).await;
        }
    });
}

#[test]
fn a_wrong_key_cannot_fence() {
    play(1, async |cluster| {
        let (ledger, probe) = (open_ledger(cluster).await, Probe::new(cluster));
        assert_eq!(probe.add(ledger, 0, 100).await, OK);
        assert_eq!(probe.with_wrong_key().fence(ledger).await, UNAUTHORIZED);
        assert_eq!(probe.add(ledger, 1, 100).await, OK);
    });
}

#[test]
fn a_first_add_that_races_a_fence_is_refused_or_seen() {
    play(1, async |cluster| {
        let (world, writer, fencer) = (cluster.world(), Probe::new(cluster), Probe::new(cluster));
        let mut outcomes = Vec::new();
        for round in 0..60 {
            let ledger = open_ledger(cluster).await;
            let add = async {
                sleep(world.millis(0..=round / 2)).await;
                writer.add(ledger, 0, 100).await
            };
            let fence = async {
                sleep(world.millis(0..=round / 2)).await;
                fencer.fencing_read(ledger, 0).await
            };
            outcomes.push(futures::join!(add, fence));
        }
        let allowed = [(OK, OK), (FENCED, NO_ENTRY)];
        assert!(outcomes.iter().all(|outcome| allowed.contains(outcome)), "{outcomes:?}");
        assert!(allowed.iter().all(|outcome| outcomes.contains(outcome)), "one side always won");
    });
}

#[test]
fn a_first_add_that_is_overtaken_by_a_fence_while_it_waits_for_metadata_is_refused() {
    play(1, async |cluster| {
        let (ledger, link) = (open_ledger(cluster).await, cluster.bookies()[0].link());
        link.set_stalled(true);
        let add = Probe::new(cluster).add(ledger, 0, 100);
        assert!(is_stuck(add.clone()).await);
        assert_eq!(Probe::new(cluster).fencing_read(ledger, 0).await, NO_ENTRY);
        link.set_stalled(false);
        assert_eq!(add.await, FENCED);
    });
}

#[test]
fn no_reply_rests_on_an_add_that_is_still_in_the_open_batch() {
    play(1, async |cluster| {
        let (bookie, writer) = (&cluster.bookies()[0], Probe::new(cluster));
        let ledger = open_ledger(cluster).await;
        assert_eq!(writer.add(ledger, 0, 100).await, OK);
        settle().await;
        let first_sync = stall_journal_syncs(bookie);
        let being_synced = writer.add(ledger, 1, 100);
        settle().await;
        let mut answers = vec![writer.add(ledger, 2, 100)];
        settle().await;
        // Each on a connection of its own, so that none waits merely for its turn.
        answers.push(Probe::new(cluster).fencing_read(ledger, 2));
        settle().await;
        answers.push(Probe::new(cluster).fence(ledger));
        answers.push(Probe::new(cluster).recovery_add(ledger, 2, 100));
        settle().await;

        let second_sync = stall_journal_syncs(bookie);
        first_sync.lift();
        assert_eq!(being_synced.await, OK);
        for answer in &answers {
            assert!(is_stuck(answer.clone()).await);
        }
        second_sync.lift();
        assert_eq!(join_all(answers).await, [OK; 4]);
    });
}

#[test]
fn no_reply_rests_on_what_a_killed_process_left_unsynced() {
    play(1, async |cluster| {
        let (bookie, ledger) = (&cluster.bookies()[0], open_ledger(cluster).await);
        let syncs = stall_journal_syncs(bookie);
        let _unanswered = Probe::new(cluster).fence(ledger);
        syncs.struck(1).await;
        bookie.kill();
        syncs.lift();

        // Sealing would sync the fence by another road.
        let sealing = bookie.drive().stall(|call, path| {
            call == Call::Name && path.extension().is_some_and(|it| it == "scratch")
        });
        bookie.start().await;
        assert_eq!(Probe::new(cluster).fence(ledger).await, NO_ENTRY);
        bookie.cut_power(Tear::Dropped);
        sealing.lift();
        bookie.start().await;
        assert_fenced_and_keyed(&Probe::new(cluster), ledger).await;
    });
}

#[test]
fn a_plain_absent_does_not_overtake_a_fencing_read_of_the_same_entry() {
    play(1, async |cluster| {
        let (bookie, reader) = (&cluster.bookies()[0], Probe::on(cluster, Version::V2));
        let (ledger, writer) = (open_ledger(cluster).await, Probe::new(cluster));
        assert_eq!(writer.add(ledger, 0, 100).await, OK);
        let syncs = stall_journal_syncs(bookie);
        let add = writer.add(ledger, 1, 100);
        settle().await;

        // Alone, the plain reads would be answered at once: from the cache, and with "absent".
        let reads = [0, 1].map(|it| [reader.fencing_read(ledger, it), reader.read(ledger, it)]);
        for [first_reply, _] in &reads {
            assert!(is_stuck(first_reply.clone()).await);
        }
        syncs.lift();
        assert_eq!(add.await, OK);
        assert_eq!(join_all(reads.concat()).await, [OK; 4]);
    });
}

#[test]
fn a_fencing_read_does_not_overtake_a_plain_read_of_the_same_entry() {
    play(1, async |cluster| {
        let (bookie, ledger) = (&cluster.bookies()[0], open_ledger(cluster).await);
        assert_eq!(Probe::new(cluster).add(ledger, 0, 100).await, OK);
        bookie.start().await;
        settle().await;

        // A wrong key tells the two replies apart, and needs no disk read.
        let disk_reads = bookie.drive().stall(|call, _| call == Call::Read);
        let reader = Probe::on(cluster, Version::V2);
        let reads = [reader.read(ledger, 0), reader.with_wrong_key().fencing_read(ledger, 0)];
        assert!(is_stuck(reads[0].clone()).await);
        disk_reads.lift();
        assert_eq!(join_all(reads).await, [OK, UNAUTHORIZED]);
    });
}
