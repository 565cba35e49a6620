//! A bookie starts unaided, whatever it finds.

use bursar_sim::{Call, Cluster, Layout, Tear};

use crate::probe::*;
use crate::script::*;
use crate::stock::*;

#[test]
fn a_kill_before_a_stamp_is_synced_and_then_a_power_cut_do_not_bar_the_start() {
    for_each_seed(async |world| {
        for step in 1.. {
            let cluster = Cluster::new(&world, [Layout::random(&world)]).await;
            let bookie = &cluster.bookies()[0];
            let first_sync = bookie.drive().stall(|call, _| call == Call::SyncDir);
            bookie.launch();
            first_sync.struck(1).await;
            bookie.kill();
            first_sync.lift();

            let reached = stall_at_step(bookie, step);
            bookie.launch();
            settle().await;
            bookie.cut_power(Tear::Dropped);
            let is_past_the_last_step = reached.strikes() == 0;
            reached.lift();
            bookie.start().await;
            bookie.kill();
            if is_past_the_last_step {
                break;
            }
        }
    });
}

#[test]
fn rot_in_a_footer_does_not_bar_the_start_or_the_other_segments() {
    play(1, async |cluster| {
        let (bookie, ledger) = (&cluster.bookies()[0], open_ledger(cluster).await);
        assert_eq!(Probe::new(cluster).add(ledger, 0, 100).await, OK);
        bookie.start().await;
        settle().await;
        assert_eq!(bookie.rot(b"BursarF1"), 1, "one segment is sealed");
        assert_eq!(Probe::new(cluster).add(ledger, 1, 100).await, OK);

        bookie.start().await;
        assert_eq!(Probe::new(cluster).read(ledger, 1).await, OK);
    });
}

#[test]
fn a_backlog_larger_than_the_cache_is_replayed_through_a_second_crash() {
    let large = |layout| Layout { segment_bytes: 3 << 20, ..single(layout) };
    play_once(1, large, async |cluster| {
        let bookie = &cluster.bookies()[0];
        let sealing = stall_sealing(bookie);
        // The cache is 6 MiB.
        stocked_ledger(cluster, 14, 512 << 10).await;
        bookie.cut_power(Tear::Dropped);
        sealing.lift();

        let mut reads = 0;
        let midway = bookie.drive().stall(move |call, path| {
            reads += usize::from(call == Call::Read && Layout::is_segment(path));
            reads >= 2
        });
        bookie.launch();
        midway.struck(1).await;
        bookie.cut_power(Tear::Reordered);
        midway.lift();

        // It serves the backlog where it lies, without waiting to seal it.
        let _sealing = stall_sealing(bookie);
        bookie.start().await;
        cluster.audit_bookie(bookie).await;
    });
}

#[test]
fn a_start_reads_no_more_of_a_large_store_than_of_a_small_one() {
    let tiny = |layout| Layout { segment_bytes: 16 << 10, ..single(layout) };
    play_once(1, tiny, async |cluster| {
        let bookie = &cluster.bookies()[0];
        let (ledger, probe) = (open_ledger(cluster).await, Probe::new(cluster));
        for entry in 0..200 {
            assert_eq!(probe.add(ledger, entry, 8000).await, OK);
        }
        settle().await;
        assert!(sealed_files(bookie).len() >= 64);
        bookie.cut_power(Tear::Dropped);

        let mut seen = std::collections::BTreeSet::new();
        let files_read = bookie.drive().watch(move |call, path| {
            call == Call::Read && Layout::is_sealed(path) && seen.insert(path.to_owned())
        });
        bookie.start().await;
        assert!(files_read.strikes() <= 16, "{} files were read", files_read.strikes());
    });
}
