//! A bookie turns read-only for lack of space or on an operator's word, and back again.

use bursar_protocol::LedgerId;
use bursar_sim::{BookieState, Call, Cluster, Layout, Tear};

use crate::probe::*;
use crate::script::*;
use crate::stock::*;

fn cramped(layout: Layout, one_volume: bool) -> Layout {
    Layout { one_volume, volume_bytes: 8 << 20, segment_bytes: 128 << 10, ..single(layout) }
}

/// Reads, fences and recovery go on.
async fn assert_is_read_only(cluster: &Cluster, ledger: LedgerId) {
    let probe = Probe::new(cluster);
    assert_eq!(probe.add(ledger, 1000, 100).await, READ_ONLY);
    until_registered(cluster, false).await;
    assert_eq!(probe.read(ledger, 0).await, OK);
    assert_eq!(promptly(probe.fence(ledger)).await, OK);
    assert_eq!(promptly(probe.recovery_add(ledger, 1000, 100)).await, OK);
}

async fn assert_turns_writable(cluster: &Cluster) {
    until_registered(cluster, true).await;
    let (ledger, probe) = (open_ledger(cluster).await, Probe::new(cluster));
    until("it takes an add", async || probe.add(ledger, 0, 100).await == OK).await;
}

#[test]
fn a_disk_filled_to_the_last_byte_recovers_after_a_restart_and_deletes() {
    for one_volume in [true, false] {
        play_once(
            1,
            |layout| cramped(layout, one_volume),
            async |cluster| {
                let (bookie, ledgers) =
                    (&cluster.bookies()[0], stocked_ledgers(cluster, 4, 50, 16_000).await);
                let (drive, roots) = (bookie.drive(), bookie.roots());
                settle().await;
                settle().await;
                let (_data, journal) = (drive.fill(&roots[1]), drive.fill(&roots[0]));
                assert!(roots.iter().all(|root| drive.free_bytes(root) == 0));
                bookie.cut_power(Tear::Kept);
                bookie.start().await;
                assert_is_read_only(cluster, ledgers[0]).await;

                delete_all(cluster, &ledgers[2..]).await;
                until("space comes back", async || drive.bytes(Layout::is_sealed) < 2_200_000)
                    .await;
                // No delete can free what another party has put on a journal's own disk.
                journal.lift();
                assert_turns_writable(cluster).await;
            },
        );
    }
}

#[test]
fn a_drop_that_the_catalog_had_no_room_for_is_taken_in_later() {
    let roomy = |layout| Layout { one_volume: false, volume_bytes: 64 << 20, ..single(layout) };
    play_once(1, roomy, async |cluster| {
        let (bookie, tiny) = (&cluster.bookies()[0], stocked_ledger(cluster, 1, 100).await);
        let (drive, ledger) = (bookie.drive(), stocked_ledger(cluster, 40, 16_000).await);
        seal(bookie).await;
        // After this checkpoint, only the table knows where the other ledger lies.
        cluster.delete(tiny).await;
        linger().await;

        let applying = drive.stall(|call, _| call == Call::Apply);
        cluster.delete(ledger).await;
        applying.struck(1).await;
        let filling = drive.fill(&bookie.roots()[1]);
        applying.lift();
        settle().await;
        assert!(drive.bytes(Layout::is_sealed) > 600_000);
        filling.lift();
        until("space comes back", async || drive.bytes(Layout::is_sealed) < 100_000).await;
    });
}

#[test]
fn a_bookie_that_fills_its_own_disk_stops_in_time_and_recovers_without_a_restart() {
    play_once(
        1,
        |layout| cramped(layout, true),
        async |cluster| {
            let (bookie, ledgers) =
                (&cluster.bookies()[0], stocked_ledgers(cluster, 2, 1, 100).await);
            let probe = Probe::new(cluster);
            let mut turn = 2;
            while probe.add(ledgers[turn as usize % 2], turn / 2, 30_000).await == OK {
                turn += 1;
            }
            assert_is_read_only(cluster, ledgers[0]).await;
            assert!(bookie.drive().free_bytes(&bookie.roots()[0]) > 0);
            cluster.delete(ledgers[1]).await;
            assert_turns_writable(cluster).await;
            assert_eq!(bookie.state(), BookieState::Serving);
        },
    );
}

#[test]
fn a_journal_that_can_get_no_next_file_keeps_room_for_fences_and_drops() {
    play_once(
        1,
        |layout| cramped(layout, false),
        async |cluster| {
            let (bookie, ledgers) =
                (&cluster.bookies()[0], stocked_ledgers(cluster, 2, 20, 16_000).await);
            let (probe, mut entry) = (Probe::new(cluster), 20);
            // The other party also takes whatever the reserves give up.
            let mut rules = Vec::new();
            let status = loop {
                rules.extend(bookie.roots().iter().map(|root| bookie.drive().fill(root)));
                match promptly(probe.recovery_add(ledgers[0], entry, 16_000)).await {
                    OK => entry += 1,
                    status => break status,
                }
            };
            assert_eq!(status, READ_ONLY);
            assert_eq!(promptly(probe.fence(ledgers[0])).await, OK);
            cluster.delete(ledgers[1]).await;
            until_read(&probe, ledgers[1], 0, NO_LEDGER).await;
            drop(rules);
            assert_turns_writable(cluster).await;
        },
    );
}

#[test]
fn an_operators_read_only_outlives_restarts_and_is_separate_from_the_disks() {
    play_on(1, single, async |cluster| {
        let (bookie, ledger) = (&cluster.bookies()[0], stocked_ledger(cluster, 1, 100).await);
        let (control, root) = (bookie.control(), &bookie.roots()[1]);
        control.set_read_only(true).await.unwrap();
        until_registered(cluster, false).await;
        bookie.cut_power(Tear::Dropped);
        bookie.start().await;
        assert_is_read_only(cluster, ledger).await;

        let full = bookie.drive().fill(root);
        linger().await;
        full.lift();
        linger().await;
        assert_is_read_only(cluster, ledger).await;

        let full = bookie.drive().fill(root);
        linger().await;
        control.set_read_only(false).await.unwrap();
        linger().await;
        assert_is_read_only(cluster, ledger).await;
        full.lift();
        assert_turns_writable(cluster).await;
    });
}
