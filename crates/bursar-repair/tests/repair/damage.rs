//! Members that are alive, and lack some of what they should hold.

use std::path::Path;
use std::time::Duration;

use bursar_client::LedgerId;
use bursar_metadata::Check;
use bursar_protocol::Status;
use bursar_repair::AutorecoveryConfig;

use crate::rig::*;

/// Bookie 0 lacks entries 40 to 59 of one ledger, and has a bad entry 50 of another.
async fn holed_and_garbled(rig: &Rig) -> [LedgerId; 2] {
    let ledgers = [rig.unwritten(&[0, 1], 100).await, rig.unwritten(&[0, 1], 100).await];
    for (ledger, gap) in ledgers.into_iter().zip([40..60, 50..51]) {
        rig.put(1, ledger, 0..100, false).await;
        rig.put(0, ledger, 0..gap.start, false).await;
        rig.put(0, ledger, gap.end..100, false).await;
    }
    rig.put(0, ledgers[1], 50..51, true).await;
    ledgers
}

#[tokio::test]
async fn the_periodic_check_finds_a_hole_and_a_flipped_bit_in_mid_fragment() {
    let rig = Rig::new(3).await;
    let ledgers = holed_and_garbled(&rig).await;
    let reader = rig.client.open(ledgers[1]).await.unwrap();
    assert_eq!(reader.read_entry(50).await.unwrap().payload, payload(ledgers[1], 50));
    let daemon = rig.daemon(AutorecoveryConfig::default()).await;
    let stats = || daemon.monitor().stats();
    eventually("it has audited", async || stats().audits == 1).await;
    assert_eq!(stats().ledgers_checked, 0);

    rig.metadata.set_last_check_millis(Check::AllLedgers, 1).await.unwrap();
    eventually("both are repaired", async || stats().ledgers_repaired == 2).await;
    rig.assert_whole(&ledgers).await;
    assert!(stats().entries_copied < 50, "{:?}", stats());
    let last = async || rig.metadata.last_check_millis(Check::AllLedgers).await.unwrap();
    eventually("the check is recorded", async || last().await > Some(1)).await;
}

#[tokio::test]
async fn a_check_that_another_auditor_began_goes_on_from_its_cursor() {
    let rig = Rig::new(2).await;
    let [skipped, checked] = holed_and_garbled(&rig).await;
    rig.metadata.set_check_cursor(Some(checked)).await.unwrap();
    rig.metadata.set_last_check_millis(Check::AllLedgers, 1).await.unwrap();
    let daemon = rig.daemon(AutorecoveryConfig::default()).await;
    eventually("it has ended", async || rig.metadata.check_cursor().await == Ok(None)).await;
    assert_eq!((daemon.monitor().stats().ledgers_checked, rig.held_by(0, skipped).await), (1, 80));
}

#[tokio::test]
async fn the_replicas_check_compares_lists_and_reads_the_bookies_that_give_none() {
    for is_java in [false, true] {
        let rig = Rig::new(3).await;
        let [holed, garbled] = holed_and_garbled(&rig).await;
        if is_java {
            rig.disguise_as_java(0).await;
        }
        rig.metadata.set_last_check_millis(Check::Replicas, 1).await.unwrap();
        let replicas_check_interval = Some(Duration::from_hours(1));
        let config = AutorecoveryConfig { replicas_check_interval, ..Default::default() };
        let daemon = rig.daemon(config).await;
        eventually("both are checked", async || daemon.monitor().stats().ledgers_checked == 2)
            .await;
        rig.until_queue_is(&[]).await;
        assert_eq!((rig.is_whole(holed).await, rig.is_whole(garbled).await), (true, is_java));
    }
}

#[tokio::test]
async fn a_worker_also_fills_holes_that_the_mark_does_not_mention() {
    let mut rig = Rig::new(4).await;
    let ledger = rig.unwritten(&[0, 1, 2], 30).await;
    for (bookie, entries) in [(1, 0..10), (1, 11..20), (1, 25..30), (2, 0..5), (2, 9..29)] {
        rig.put(bookie, ledger, entries, false).await;
    }
    rig.cluster.kill(0).await;
    let daemon = rig.daemon(AutorecoveryConfig::default()).await;
    eventually("it is repaired", async || daemon.monitor().stats().ledgers_repaired == 1).await;
    rig.assert_whole(&[ledger]).await;
    assert_eq!(daemon.monitor().stats().entries_copied, 30 + 6 + 5);
}

#[tokio::test]
async fn a_read_only_member_with_a_hole_is_replaced() {
    let rig = Rig::new(3).await;
    let [ledger, _] = holed_and_garbled(&rig).await;
    rig.metadata.set_draining(&rig.ids[0], true).await.unwrap();
    let read_only = async || rig.client.bookies().await.unwrap().writable.len() == 2;
    eventually("it is read-only", read_only).await;
    rig.metadata.mark_underreplicated(ledger, &rig.named(&[0])).await.unwrap();
    let _daemon = rig.daemon(AutorecoveryConfig::default()).await;
    rig.until_replaced(ledger, 0).await;
    rig.assert_whole(&[ledger]).await;
}

#[tokio::test]
async fn a_wiped_bookie_refills_itself_with_no_daemon_and_fences_nobody() {
    let mut rig = Rig::new(3).await;
    let striped = rig.fill(rig.create(&[0, 1, 2]).quorum(3, 2, 2), 100).await;
    let closed = rig.fill(rig.create(&[0, 1]).password("secret"), 700).await;
    let writer = rig.create(&[0, 1]).quorum(2, 2, 1).await.unwrap();
    let open = writer.id();
    for entry in 0..10 {
        append(&writer, entry..entry + 1).await;
    }
    eventually("both have it", async || rig.held_by(1, open).await == 10).await;

    rig.wipe(0).await;
    for ledger in [striped, closed] {
        let is_sure = async || rig.status_of(0, ledger, 5000).await == Status::NoEntry;
        eventually("it vouches for the ledger again", is_sure).await;
    }
    rig.assert_whole(&[striped, closed]).await;
    eventually("it has the confirmed entries", async || rig.held_by(0, open).await >= 9).await;
    rig.until_queue_is(&[open]).await;
    assert_eq!(rig.status_of(0, open, 10).await, Status::Unknown);
    append(&writer, 10..11).await;

    writer.close().await.unwrap();
    eventually("it is whole", async || rig.is_whole(open).await).await;
    eventually("it is sure", async || rig.status_of(0, open, 11).await == Status::NoEntry).await;
}

/// Flips a bit in every copy of `bytes` under `path`, and returns how many there were.
fn rot(path: &Path, bytes: &[u8]) -> usize {
    if path.is_dir() {
        return path.read_dir().unwrap().map(|child| rot(&child.unwrap().path(), bytes)).sum();
    }
    let mut contents = std::fs::read(path).unwrap();
    let Some(at) = contents.windows(bytes.len()).position(|it| it == bytes) else { return 0 };
    contents[at] ^= 1;
    std::fs::write(path, contents).unwrap();
    1
}

#[tokio::test]
async fn a_bookie_replaces_an_entry_that_has_rotted_on_its_disk() {
    let mut rig = Rig::new(2).await;
    let ledger = rig.closed(&[0, 1], 100).await;
    rig.closed(&[0, 1], 1).await;
    rig.cluster.kill(0).await;
    assert!(rot(&rig.directory_of(0), &payload(ledger, 50)[..30]) > 0);
    rig.cluster.restart(0).await.unwrap();
    eventually("it serves the entry again", async || rig.is_whole(ledger).await).await;
    rig.until_queue_is(&[]).await;
}
