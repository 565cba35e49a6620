//! Reads that fail: for a moment, for one sector, or in the catalog.

use std::ops::Range;

use bursar_sim::{BookieNode, BookieState, Call, Layout, Rule, payload};
use futures::future::join_all;

use crate::probe::*;
use crate::script::*;
use crate::stock::*;

/// Fails a stretch of the reads of segments, counting from 0.
fn outage(bookie: &BookieNode, stretch: Range<usize>) -> Rule {
    let mut reads = 0..;
    bookie.drive().fail(move |call, path| {
        call == Call::Read && Layout::is_segment(path) && stretch.contains(&reads.next().unwrap())
    })
}

#[test]
fn a_short_outage_of_reads_during_replay_sealing_or_compaction_writes_nothing_off() {
    play_once(1, single, async |cluster| {
        let bookie = &cluster.bookies()[0];
        for first in 0..6 {
            let kept = stocked_ledger(cluster, 2, 4000).await;
            let garbage = stocked_ledger(cluster, 1, 15_000).await;
            let outage = outage(bookie, first..first + 5);
            bookie.launch();
            cluster.delete(garbage).await;
            linger().await;
            assert!(outage.strikes() > 0);
            outage.lift();
            seal(bookie).await;
            cluster.audit_bookie(bookie).await;
            cluster.delete(kept).await;
            until_removed(bookie, &sealed_files(bookie)).await;
        }
    });
}

#[test]
fn a_bad_sector_costs_only_the_entry_in_it_whether_replayed_or_compacted() {
    for is_sealed in [false, true] {
        play_once(1, single, async |cluster| {
            let (bookie, ledger) = (&cluster.bookies()[0], stocked_ledger(cluster, 3, 9000).await);
            let garbage = stocked_ledger(cluster, 1, 20_000).await;
            if is_sealed {
                seal(bookie).await;
            }
            let (path, offset) = bookie.drive().find(&payload(ledger, 1, 9000)).remove(0);
            bookie.spoil_sector(&path, offset + 4500);
            seal(bookie).await;
            let files = sealed_files(bookie);
            cluster.delete(garbage).await;
            until_removed(bookie, &files[..1]).await;

            let probe = Probe::new(cluster);
            assert_eq!(join_all((0..3).map(|entry| probe.read(ledger, entry))).await, [OK, IO, OK]);
            until_marked(cluster, ledger).await;
        });
    }
}

#[test]
fn a_damaged_catalog_ends_the_store_and_is_rebuilt_by_the_next_start() {
    play_on(1, single, async |cluster| {
        let (bookie, ledgers) = (&cluster.bookies()[0], stocked_ledgers(cluster, 2, 1, 100).await);
        seal(bookie).await;
        cluster.delete(ledgers[1]).await;
        until("there is a catalog", async || bookie.drive().ledger_rows() > 0).await;
        bookie.drive().damage_tables();
        bookie.reaches(|state| *state == BookieState::DiskFailed).await;

        bookie.start().await;
        let probe = Probe::new(cluster);
        assert_eq!(
            (probe.read(ledgers[0], 0).await, probe.read(ledgers[0], 1).await),
            (OK, NO_ENTRY)
        );
        linger().await;
        assert_eq!(bookie.state(), BookieState::Serving);
    });
}
