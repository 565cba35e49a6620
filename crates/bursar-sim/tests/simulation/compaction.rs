//! Space comes back, and no reader or crash can tell that entries have moved.

use std::cell::Cell;
use std::path::Path;

use bursar_protocol::LedgerId;
use bursar_sim::{BookieNode, Call, Cluster, Layout, Tear, payload};
use futures::future::join_all;

use crate::probe::*;
use crate::script::*;
use crate::stock::*;

/// Picks the `step`th change that the store makes to its ledger directory or catalog.
fn at_step(step: usize) -> impl FnMut(Call, &Path) -> bool + Send {
    let mut changes = 0;
    move |call, path| {
        let is_change = !matches!(call, Call::Look | Call::Read | Call::Scan)
            && path.iter().any(|part| part == "ledgers" || part == "catalog")
            && !path.ends_with("RESERVE");
        changes += usize::from(is_change);
        is_change && changes == step
    }
}

/// Compacts a segment under a reader again and again. Each time `interrupt` strikes at a later
/// step, and says whether there was one.
fn interrupt_each_step(most_copies: usize, interrupt: impl AsyncFn(&BookieNode, usize) -> bool) {
    play_once(1, single, async |cluster| {
        let bookie = &cluster.bookies()[0];
        for step in 1.. {
            let kept = stocked_ledger(cluster, 4, 100).await;
            let garbage = stocked_ledger(cluster, 1, 5000).await;
            seal(bookie).await;
            let source = bookie.drive().find(&payload(garbage, 0, 5000)).remove(0).0;
            cluster.delete(garbage).await;

            let is_over = Cell::new(false);
            let compaction = async {
                let has_struck = interrupt(bookie, step).await;
                bookie.start().await;
                until_removed(bookie, &[source]).await;
                is_over.set(true);
                has_struck
            };
            let (has_struck, ()) =
                futures::join!(compaction, keep_reading(cluster, kept, &is_over));
            assert_eq!(Probe::new(cluster).read(kept, 4).await, NO_ENTRY, "it is taken for damage");
            assert!(bookie.drive().find(&payload(kept, 3, 100)).len() <= most_copies);
            assert_eq!(bookie.drive().bytes(|it| it.to_string_lossy().contains(".scratch")), 0);
            if !has_struck {
                assert!(step > 8, "a compaction writes, syncs, renames and removes");
                break;
            }
            let files = sealed_files(bookie);
            cluster.delete(kept).await;
            until_removed(bookie, &files).await;
        }
    });
}

async fn keep_reading(cluster: &Cluster, ledger: LedgerId, is_over: &Cell<bool>) {
    let mut probe = Probe::new(cluster);
    // Downwards, so that reading ahead does not cache them all at once.
    for entry in (0..4).rev().cycle().take_while(|_| !is_over.get()) {
        settle().await;
        match probe.read(ledger, entry).await {
            None => probe = Probe::new(cluster),
            status => assert_eq!(status, OK),
        }
    }
}

#[test]
fn a_power_cut_at_any_step_of_compaction_loses_nothing_and_leaves_no_duplicate() {
    interrupt_each_step(1, async |bookie, step| {
        let reached = bookie.drive().stall(at_step(step));
        tokio::time::sleep(std::time::Duration::from_secs(3)).await;
        bookie.cut_power([Tear::Dropped, Tear::Reordered][step % 2]);
        reached.strikes() > 0
    });
}

#[test]
fn a_failed_write_at_any_step_of_compaction_loses_nothing_and_leaves_at_most_one_duplicate() {
    // A source that could not be removed is taken for a new segment by the next start.
    interrupt_each_step(2, async |bookie, step| {
        let failure = bookie.drive().fail(at_step(step));
        tokio::time::sleep(std::time::Duration::from_secs(3)).await;
        failure.strikes() > 0
    });
}

#[test]
fn a_read_that_compaction_overtakes_finds_the_new_segment() {
    play_on(1, single, async |cluster| {
        let (bookie, kept) = (&cluster.bookies()[0], stocked_ledger(cluster, 1, 100).await);
        let garbage = stocked_ledger(cluster, 1, 5000).await;
        seal(bookie).await;
        let (files, mut is_first) = (sealed_files(bookie), true);
        let opening = bookie
            .drive()
            .stall(move |_, path| Layout::is_sealed(path) && std::mem::take(&mut is_first));
        let read = Probe::new(cluster).read(kept, 0);
        opening.struck(1).await;
        cluster.delete(garbage).await;
        until_removed(bookie, &files).await;
        opening.lift();
        assert_eq!(read.await, OK);
    });
}

#[test]
fn deleting_nine_tenths_of_interleaved_ledgers_under_load_frees_their_space() {
    let medium = |layout| Layout { segment_bytes: 256 << 10, ..double(layout) };
    play_once(1, medium, async |cluster| {
        let (bookie, ledgers) =
            (&cluster.bookies()[0], stocked_ledgers(cluster, 20, 25, 8000).await);
        let used = || bookie.drive().bytes(Layout::is_sealed);
        assert!(used() > 3_000_000);
        let (kept, deleted) = ledgers.split_at(2);
        delete_all(cluster, deleted).await;
        let mut entries = 25;
        until("under twice the live bytes are used", async || {
            stock(cluster, kept, entries..entries + 2, 8000).await;
            entries += 2;
            // Writing must not be what meets the bound.
            assert!(entries < 75);
            used() < 2 * 2 * entries * 8000
        })
        .await;
    });
}

#[test]
fn deleted_ledgers_leave_the_catalog_and_asking_after_them_costs_one_look() {
    play_once(1, single, async |cluster| {
        // More than the collector takes in one page.
        let (bookie, ledgers) = (&cluster.bookies()[0], stocked_ledgers(cluster, 1100, 1, 0).await);
        let (empty, probe) = (open_ledger(cluster).await, Probe::new(cluster));
        assert_eq!(probe.fence(empty).await, NO_ENTRY);
        seal(bookie).await;
        cluster.delete(ledgers[0]).await;
        until("the catalog lists them", async || bookie.drive().ledger_rows() >= 1100).await;

        delete_all(cluster, &ledgers[1..]).await;
        until("the catalog shrinks", async || bookie.drive().ledger_rows() == 1).await;
        until("their segments go", async || sealed_files(bookie).len() == 1).await;
        bookie.link().set_stalled(true);
        settle().await;
        let looks =
            bookie.drive().watch(|call, path| call == Call::Scan || Layout::is_sealed(path));
        let probe = Probe::new(cluster);
        let asked = [empty, ledgers[7], 1 << 40].map(|ledger| probe.read_last(ledger));
        assert_eq!(join_all(asked).await, [NO_ENTRY, NO_LEDGER, NO_LEDGER]);
        assert!(looks.strikes() <= 2);
    });
}

#[test]
fn a_journal_file_is_not_reused_under_a_reader() {
    let apart = |layout| Layout { one_volume: false, ..single(layout) };
    play_on(1, apart, async |cluster| {
        let bookie = &cluster.bookies()[0];
        let sealing = stall_sealing(bookie);
        let ledger = stocked_ledger(cluster, 5, 20_000).await;
        bookie.start().await;
        settle().await;

        let mut is_first = true;
        let reading = bookie.drive().stall(move |call, path| {
            call == Call::Read && Layout::is_segment(path) && std::mem::take(&mut is_first)
        });
        let read = Probe::new(cluster).read(ledger, 0);
        reading.struck(1).await;
        sealing.lift();
        stock(cluster, &[ledger], 5..25, 20_000).await;
        reading.lift();
        assert_eq!(read.await, OK);
    });
}

#[test]
fn overlapping_ranges_are_all_tried_and_compaction_keeps_only_verified_copies() {
    play_once(1, single, async |cluster| {
        let (bookie, ledger) = (&cluster.bookies()[0], open_ledger(cluster).await);
        let garbage = open_ledger(cluster).await;
        for (round, entries) in (0..).zip([[0, 2, 4, 6, 7], [1, 2, 4, 5, 8]]) {
            let probe = Probe::new(cluster);
            for entry in entries {
                assert_eq!(probe.recovery_add(ledger, entry, 100).await, OK);
            }
            assert_eq!(probe.add(garbage, round, 10_000).await, OK);
            seal(bookie).await;
        }
        // The first copy of one entry, the second of another, and the only one of a third.
        for (entry, copy) in [(2, 0), (4, 1), (6, 0)] {
            let (path, offset) = &bookie.drive().find(&payload(ledger, entry, 100))[copy];
            bookie.overwrite(path, *offset, b"rot");
        }
        let check = async || {
            bookie.start().await;
            let probe = Probe::new(cluster);
            let statuses = join_all((0..9).map(|entry| probe.read(ledger, entry))).await;
            assert_eq!(statuses, [OK, OK, OK, NO_ENTRY, OK, OK, IO, OK, OK]);
        };
        check().await;
        let files = sealed_files(bookie);
        cluster.delete(garbage).await;
        until_removed(bookie, &files[..2]).await;
        check().await;
    });
}
