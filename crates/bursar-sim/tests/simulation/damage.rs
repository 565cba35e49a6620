//! A bookie that has lost data says "unknown" until it is whole again, and asks for repair.

use std::path::PathBuf;
use std::time::Duration;

use bursar_metadata::LedgerState;
use bursar_protocol::{EntryId, LedgerId};
use bursar_sim::{BookieNode, Call, Cluster, Layout, Tear, payload};

use crate::probe::*;
use crate::script::*;
use crate::stock::*;

/// A record's header, an entry's header and its digest.
const PAYLOAD_OFFSET: u64 = 12 + 32 + 4;

fn only_copy(bookie: &BookieNode, ledger: LedgerId, entry: EntryId, len: usize) -> (PathBuf, u64) {
    let [copy] = bookie.drive().find(&payload(ledger, entry, len)).try_into().expect("one copy");
    copy
}

/// Gives an entry's record an absurd length, so that a scan cannot tell whose it was.
fn garble_length(bookie: &BookieNode, ledger: LedgerId, entry: EntryId, len: usize) {
    let (path, offset) = only_copy(bookie, ledger, entry, len);
    bookie.overwrite(&path, offset - PAYLOAD_OFFSET, &[0x7f, 0xff, 0xff, 0xff]);
}

async fn wipe_and_start(bookie: &BookieNode) {
    bookie.kill();
    bookie.roots().iter().for_each(|root| bookie.wipe(root));
    bookie.start().await;
}

/// The miss is unknown while the ledger is marked, and through a restart.
async fn assert_stays_unknown(cluster: &Cluster, ledger: LedgerId, entry: EntryId) {
    assert_eq!(Probe::new(cluster).read(ledger, entry).await, UNKNOWN);
    until_marked(cluster, ledger).await;
    until_read(&Probe::new(cluster), 1 << 40, 0, NO_LEDGER).await;
    assert_eq!(Probe::new(cluster).read(ledger, entry).await, UNKNOWN);
    seal(&cluster.bookies()[0]).await;
    assert_eq!(Probe::new(cluster).read(ledger, entry).await, UNKNOWN);
}

#[test]
fn a_wiped_bookie_refuses_a_stale_writer_with_or_without_metadata() {
    play(1, async |cluster| {
        let (bookie, ledger) = (&cluster.bookies()[0], stocked_ledger(cluster, 1, 100).await);
        rewrite(cluster, ledger, |it| it.state = LedgerState::InRecovery).await;
        assert_eq!(Probe::new(cluster).fence(ledger).await, OK);
        wipe_and_start(bookie).await;

        let probe = Probe::new(cluster);
        for _ in ["before the damage is assessed", "and after"] {
            bookie.link().set_disconnected(true);
            assert_eq!(probe.add(ledger, 1, 100).await, IO);
            bookie.link().set_disconnected(false);
            assert_eq!(probe.add(ledger, 1, 100).await, FENCED);
            until_read(&probe, 1 << 40, 0, NO_LEDGER).await;
        }
        assert_eq!(probe.fence(ledger).await, UNKNOWN);
    });
}

#[test]
fn a_wiped_bookies_ledger_is_unknown_until_it_is_refilled_and_verified() {
    play_once(2, single, async |cluster| {
        let [bookie, source] = cluster.bookies() else { unreachable!() };
        let mut writer = cluster.client().await.create(2, 2, 2).await.unwrap();
        all_succeed(send(&mut writer, 4).await).await;
        let ledger = writer.close().await.unwrap().id;
        // Or it would refill itself at once.
        cluster.metadata().set_autorecovery_enabled(false).await.unwrap();
        wipe_and_start(bookie).await;
        assert_stays_unknown(cluster, ledger, 0).await;
        let mark = cluster.metadata().underreplicated(ledger).await.unwrap().unwrap();
        assert_eq!(mark.value.missing, [bookie.id()]);

        let probe = Probe::new(cluster);
        copy(cluster, ledger, 0..3, [source, bookie]).await;
        linger().await;
        assert_eq!(probe.read(ledger, 3).await, UNKNOWN);
        copy(cluster, ledger, 3..4, [source, bookie]).await;
        until_read(&probe, ledger, 4, NO_ENTRY).await;
        bookie.start().await;
        assert_eq!(Probe::new(cluster).read(ledger, 4).await, NO_ENTRY);
    });
}

#[test]
fn a_wiped_bookie_does_not_deny_what_a_recovery_wrote_before_naming_it() {
    play_once(2, single, async |cluster| {
        let [bookie, other] = cluster.bookies() else { unreachable!() };
        let ledger = open_ledger(cluster).await;
        rewrite(cluster, ledger, |it| {
            (it.state, it.fragments[0].ensemble[0]) = (LedgerState::InRecovery, other.id());
        })
        .await;
        assert_eq!(Probe::new(cluster).recovery_add(ledger, 0, 100).await, OK);
        wipe_and_start(bookie).await;
        until_read(&Probe::new(cluster), 1 << 40, 0, NO_LEDGER).await;
        assert!(!is_marked(cluster, ledger).await);

        rewrite(cluster, ledger, |it| it.fragments[0].ensemble[0] = bookie.id()).await;
        close_at(cluster, ledger, 0).await;
        assert_stays_unknown(cluster, ledger, 0).await;
    });
}

#[test]
fn a_damaged_record_in_the_middle_of_a_journal_is_not_taken_for_a_torn_tail() {
    play(1, async |cluster| {
        let (bookie, ledger) = (&cluster.bookies()[0], stocked_ledger(cluster, 3, 100).await);
        bookie.cut_power(Tear::Dropped);
        garble_length(bookie, ledger, 1, 100);
        bookie.start().await;
        assert_eq!(Probe::new(cluster).read(ledger, 2).await, OK);
        assert_stays_unknown(cluster, ledger, 1).await;
    });
}

#[test]
fn a_missing_journal_file_is_not_taken_for_an_empty_one() {
    play(1, async |cluster| {
        let (bookie, ledger) = (&cluster.bookies()[0], stocked_ledger(cluster, 1, 100).await);
        bookie.kill();
        bookie.wipe(&only_copy(bookie, ledger, 0, 100).0);
        bookie.start().await;
        assert_stays_unknown(cluster, ledger, 0).await;
    });
}

#[test]
fn after_a_lost_directory_every_miss_is_unknown_until_its_ledgers_are_listed() {
    play_once(1, double, async |cluster| {
        let (bookie, lost) = (&cluster.bookies()[0], stocked_ledger(cluster, 1, 100).await);
        seal(bookie).await;
        let whole = stocked_ledger(cluster, 1, 100).await;
        close_at(cluster, whole, 0).await;
        let file = only_copy(bookie, lost, 0, 100).0;
        bookie.kill();
        bookie.wipe(bookie.roots().iter().find(|root| file.starts_with(root)).unwrap());

        // Each start finds the metadata out of reach once it has settled its identity.
        for _ in 0..2 {
            let opening = bookie.drive().stall(|call, _| call == Call::Scan);
            bookie.launch();
            opening.struck(1).await;
            bookie.link().set_disconnected(true);
            opening.lift();
            let probe = Probe::new(cluster);
            settle().await;
            settle().await;
            assert_eq!(probe.read(whole, 0).await, OK);
            for (ledger, entry) in [(lost, 0), (whole, 1), (1 << 40, 0)] {
                assert_eq!(probe.read(ledger, entry).await, UNKNOWN);
            }
        }
        bookie.link().set_disconnected(false);
        assert_stays_unknown(cluster, lost, 0).await;
        assert_eq!(Probe::new(cluster).read(whole, 1).await, NO_ENTRY);
        assert!(!is_marked(cluster, whole).await);
    });
}

#[test]
fn a_flaw_outlives_compaction_and_a_lost_catalog_until_an_operator_accepts_the_loss() {
    play_once(1, single, async |cluster| {
        let (bookie, ledger) = (&cluster.bookies()[0], stocked_ledger(cluster, 1, 100).await);
        wipe_and_start(bookie).await;
        until_marked(cluster, ledger).await;
        let garbage = stocked_ledger(cluster, 1, 10_000).await;
        seal(bookie).await;
        let files = sealed_files(bookie);
        cluster.delete(garbage).await;
        until_removed(bookie, &files).await;
        bookie.kill();
        bookie.drive().lose_tables();
        bookie.start().await;
        assert_stays_unknown(cluster, ledger, 0).await;

        // From here on the bookie may deny the entry.
        cluster.write_off(ledger);
        bookie.control().accept_loss().await.unwrap();
        until("it complies", async || !bookie.control().is_accepting_loss().await.unwrap()).await;
        bookie.cut_power(Tear::Dropped);
        bookie.start().await;
        assert_eq!(Probe::new(cluster).read(ledger, 0).await, NO_ENTRY);
    });
}

#[test]
fn an_entry_that_compacting_a_damaged_segment_loses_is_not_denied() {
    play_once(1, single, async |cluster| {
        let (bookie, ledger) = (&cluster.bookies()[0], stocked_ledger(cluster, 3, 100).await);
        let garbage = stocked_ledger(cluster, 1, 10_000).await;
        close_at(cluster, ledger, 2).await;
        seal(bookie).await;
        let files = sealed_files(bookie);
        // The index still lists the entry, but the scan that stands in for the footer cannot.
        garble_length(bookie, ledger, 1, 100);
        assert_eq!(bookie.rot(b"BursarF1"), 1);

        let rewriting = stall_sealing(bookie);
        cluster.delete(garbage).await;
        rewriting.struck(1).await;
        linger().await;
        rewriting.lift();
        until_removed(bookie, &files).await;
        assert_stays_unknown(cluster, ledger, 1).await;
        assert_eq!(Probe::new(cluster).read(ledger, 2).await, OK);
    });
}

#[test]
fn an_emptied_summary_and_an_absurd_length_are_reported_and_stop_no_collection() {
    play_once(1, single, async |cluster| {
        let (bookie, mut ledgers) = (&cluster.bookies()[0], Vec::new());
        for _ in 0..3 {
            ledgers.push(stocked_ledger(cluster, 3, 100).await);
            seal(bookie).await;
        }
        let [unlisted, garbled, deleted] = ledgers[..] else { unreachable!() };
        let (path, _) = only_copy(bookie, unlisted, 0, 100);
        let ledger_table = bookie.drive().bytes(|it| it == path) - 2 * 4096;
        bookie.overwrite(&path, ledger_table, &[0; 4096]);
        garble_length(bookie, garbled, 1, 100);
        let (path, _) = only_copy(bookie, garbled, 0, 100);
        bookie.overwrite(&path, bookie.drive().bytes(|it| it == path) - 4096, &[0xff; 16]);
        bookie.kill();
        bookie.drive().lose_tables();
        bookie.start().await;

        let garbage = only_copy(bookie, deleted, 0, 100).0;
        cluster.delete(deleted).await;
        until_removed(bookie, &[garbage]).await;
        assert_stays_unknown(cluster, garbled, 1).await;
        until_marked(cluster, unlisted).await;
        let probe = Probe::new(cluster);
        for (ledger, entry) in
            [(unlisted, 0), (unlisted, 1), (unlisted, 2), (garbled, 0), (garbled, 2)]
        {
            assert_eq!(probe.read(ledger, entry).await, OK);
        }
    });
}

fn scrubbed(layout: Layout) -> Layout {
    Layout { scrub_interval: Some(Duration::from_secs(5)), ..single(layout) }
}

#[test]
fn the_scrub_marks_a_ledger_that_nobody_reads_for_repair() {
    play_once(1, scrubbed, async |cluster| {
        let (bookie, ledgers) = (&cluster.bookies()[0], stocked_ledgers(cluster, 2, 3, 100).await);
        close_at(cluster, ledgers[0], 2).await;
        seal(bookie).await;
        assert_eq!(bookie.rot(&payload(ledgers[0], 1, 100)), 1);
        until_marked(cluster, ledgers[0]).await;
        assert!(!is_marked(cluster, ledgers[1]).await);

        // Once it is repaired, the bookie stops asking.
        assert_eq!(Probe::new(cluster).recovery_add(ledgers[0], 1, 100).await, OK);
        linger().await;
        assert!(!is_marked(cluster, ledgers[0]).await);
        bookie.start().await;
        linger().await;
        assert!(!is_marked(cluster, ledgers[0]).await);
    });
}

#[test]
fn a_good_copy_in_the_cache_does_not_hide_rot_from_the_scrub() {
    play_once(1, scrubbed, async |cluster| {
        let (bookie, ledger) = (&cluster.bookies()[0], stocked_ledger(cluster, 3, 100).await);
        seal(bookie).await;
        assert_eq!(Probe::new(cluster).read(ledger, 1).await, OK);
        assert_eq!(bookie.rot(&payload(ledger, 1, 100)), 1);
        until_marked(cluster, ledger).await;
    });
}
