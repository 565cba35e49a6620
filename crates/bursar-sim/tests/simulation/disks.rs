//! Power cuts, failing disks and rot on one bookie.

use std::path::Path;

use bursar_protocol::{EntryId, LedgerId, Status};
use bursar_sim::{BookieState, Call, Cluster, Layout, Tear, payload};

use crate::probe::*;
use crate::script::*;

/// Confirms five entries, a batch each, then cuts the power while five more are being synced.
async fn tear_tail(cluster: &Cluster, ledger: LedgerId, first: EntryId, len: usize, tear: Tear) {
    let (bookie, probe) = (&cluster.bookies()[0], Probe::new(cluster));
    for entry in first..first + 5 {
        assert_eq!(probe.add(ledger, entry, len).await, OK);
    }
    // They gather behind the first, and go to disk as one batch.
    let gathering = stall_journal_syncs(bookie);
    let ahead = probe.add(ledger, first + 5, len);
    gathering.struck(1).await;
    let tail: Vec<_> = (first + 6..first + 10).map(|entry| probe.add(ledger, entry, len)).collect();
    settle().await;
    let syncs = stall_journal_syncs(bookie);
    gathering.lift();
    assert_eq!(ahead.await, OK);
    assert!(is_stuck(tail[0].clone()).await);
    bookie.cut_power(tear);
    syncs.lift();
}

/// A torn tail is no damage: what it took is plainly absent, and the rest is served.
async fn assert_undamaged(cluster: &Cluster, ledger: LedgerId, end: EntryId) {
    cluster.audit_bookie(&cluster.bookies()[0]).await;
    let probe = Probe::new(cluster);
    for entry in 0..end {
        let status = probe.read(ledger, entry).await;
        assert!(status == OK || status == NO_ENTRY, "entry {entry} is {status:?}");
    }
    assert_eq!(probe.read(ledger, end).await, NO_ENTRY);
}

fn roomy(layout: Layout) -> Layout {
    Layout { segment_bytes: 1 << 20, ..layout }
}

#[test]
fn a_torn_journal_tail_costs_only_unconfirmed_entries_and_so_does_a_second() {
    for tear in Tear::ALL {
        play_on(1, roomy, async |cluster| {
            let (bookie, ledger) = (&cluster.bookies()[0], open_ledger(cluster).await);
            for first in [0, 10] {
                tear_tail(cluster, ledger, first, 3000, tear).await;
                bookie.start().await;
                assert_undamaged(cluster, ledger, first + 10).await;
            }
        });
    }
}

#[test]
fn a_second_power_cut_at_any_step_of_the_restart_is_as_safe() {
    play_on(1, roomy, async |cluster| {
        let (world, bookie) = (cluster.world(), &cluster.bookies()[0]);
        for step in 1.. {
            let ledger = open_ledger(cluster).await;
            tear_tail(cluster, ledger, 0, 1000, world.pick(&Tear::ALL)).await;
            let reached = stall_at_step(bookie, step);
            bookie.launch();
            settle().await;
            settle().await;
            bookie.cut_power(world.pick(&Tear::ALL));
            let is_past_the_last_step = reached.strikes() == 0;
            reached.lift();

            bookie.start().await;
            settle().await;
            assert_undamaged(cluster, ledger, 10).await;
            if is_past_the_last_step {
                assert!(step > 10, "a restart syncs, seals and renames");
                break;
            }
        }
    });
}

#[test]
fn a_wholly_torn_block_touches_no_earlier_batch() {
    play_on(1, roomy, async |cluster| {
        let ledger = open_ledger(cluster).await;
        // All of these batches would fit in one block.
        tear_tail(cluster, ledger, 0, 20, Tear::BlockGarbled).await;
        cluster.bookies()[0].start().await;
        assert_undamaged(cluster, ledger, 10).await;
        assert_eq!(Probe::new(cluster).read(ledger, 6).await, NO_ENTRY, "the block was not torn");
    });
}

#[test]
fn rot_in_the_last_batch_after_an_idle_spell_is_not_taken_for_a_torn_tail() {
    play(1, async |cluster| {
        let (bookie, ledger) = (&cluster.bookies()[0], open_ledger(cluster).await);
        for entry in 0..3 {
            assert_eq!(Probe::new(cluster).add(ledger, entry, 100).await, OK);
        }
        settle().await;
        assert_eq!(bookie.rot(&payload(ledger, 2, 100)), 1);
        bookie.cut_power(Tear::Dropped);

        // The second start finds the segment sealed.
        for _ in 0..2 {
            bookie.start().await;
            let probe = Probe::new(cluster);
            assert_eq!(probe.read(ledger, 1).await, OK);
            assert!(matches!(probe.read(ledger, 2).await, Some(Status::Io | Status::Unknown)));
            settle().await;
        }
    });
}

/// Fails one call under load, then checks that the bookie has stopped writing there, has kept
/// its journal, and loses nothing to a restart and a power cut.
fn fail_once(call: Call, place: fn(&Path) -> bool) {
    let small = |layout| Layout { journals: 1, ledger_dirs: 1, segment_bytes: 64 << 10, ..layout };
    play_on(1, small, async |cluster| {
        let (bookie, probe) = (&cluster.bookies()[0], Probe::new(cluster));
        let (drive, ledger) = (bookie.drive(), open_ledger(cluster).await);
        let journal = || {
            drive.files().into_iter().filter(|it| Layout::is_segment(it) && Layout::is_journal(it))
        };
        assert_eq!(probe.add(ledger, 0, 3000).await, OK);
        let failure = drive.fail_once(move |made, path| made == call && place(path));
        let mut entry = 1;
        let load = async {
            while probe.add(ledger, entry, 3000).await == OK {
                entry += 1;
                assert!(entry < 1000, "the bookie goes on confirming adds");
            }
        };
        let aftermath = async {
            failure.struck(1).await;
            let is_change = |call| matches!(call, Call::Write | Call::Sync | Call::Apply);
            (drive.watch(move |call, path| is_change(call) && place(path)), journal().collect())
        };
        let ((), (later_writes, kept)): (_, (_, Vec<_>)) = futures::join!(load, aftermath);

        bookie.reaches(|state| *state == BookieState::DiskFailed).await;
        assert!([IO, READ_ONLY].contains(&probe.add(ledger, entry, 3000).await));
        assert_eq!(probe.recovery_add(ledger, entry, 3000).await, IO);
        assert_eq!(probe.fence(ledger).await, IO);
        settle().await;
        assert_eq!(later_writes.strikes(), 0, "a retry proves nothing");
        assert!(kept.iter().all(|path| journal().any(|it| it == *path)), "the journal was trimmed");
        cluster.audit_bookie(bookie).await;

        // What the failed sync lost may still be readable until the audit cuts the power.
        bookie.start().await;
        assert_eq!(Probe::new(cluster).add(ledger, entry, 3000).await, OK);
        settle().await;
    });
}

/// Sealed segments and the catalog, but not the notes beside them, on which nothing relies.
fn in_data(path: &Path) -> bool {
    path.iter().any(|part| part == "ledgers" || part == "catalog")
}

#[test]
fn a_short_journal_write_is_final() {
    fail_once(Call::Write, Layout::is_journal);
}

#[test]
fn a_failed_journal_sync_is_final() {
    fail_once(Call::Sync, Layout::is_journal);
}

#[test]
fn a_short_write_of_a_sealed_segment_is_final() {
    fail_once(Call::Write, in_data);
}

#[test]
fn a_failed_sync_of_a_sealed_segment_is_final() {
    fail_once(Call::Sync, in_data);
}

#[test]
fn a_failed_sync_of_a_ledger_directory_is_final() {
    fail_once(Call::SyncDir, in_data);
}

#[test]
fn a_failed_write_of_the_catalog_is_final() {
    fail_once(Call::Apply, in_data);
}

#[test]
fn a_copy_that_a_failed_sync_left_readable_does_not_replace_a_durable_one() {
    // Long runs on one volume: the segment is sealed where it lies, and is not written again.
    let dense = |layout| Layout { one_volume: true, segment_bytes: 4 << 20, ..layout };
    play_on(1, dense, async |cluster| {
        let bookie = &cluster.bookies()[0];
        // Whether the lost pages stay readable is up to the seed.
        for _ in 0..2 {
            let (ledger, probe) = (open_ledger(cluster).await, Probe::new(cluster));
            assert_eq!(probe.add(ledger, 0, 100).await, OK);
            assert_eq!(probe.add(ledger, 1, 256 << 10).await, OK);
            settle().await;
            let _failure = bookie.drive().fail_once(|call, _| call == Call::Sync);
            assert_eq!(probe.recovery_add(ledger, 0, 100).await, IO);
            bookie.start().await;
            settle().await;
        }
    });
}
