//! Which writers a bookie lets in when it knows nothing of their ledger.

use std::time::Duration;

use bursar_metadata::backend::memory::MemoryBackend;
use bursar_protocol::{LedgerId, Status};
use bursar_sim::{Cluster, Layout, Tear};

use crate::probe::*;
use crate::script::*;
use crate::stock::*;

/// A ledger that was written, fenced and deleted, and that the bookie has forgotten.
async fn collected_ledger(cluster: &Cluster) -> LedgerId {
    let (bookie, ledger) = (&cluster.bookies()[0], open_ledger(cluster).await);
    assert_eq!(Probe::new(cluster).add(ledger, 0, 100).await, OK);
    // A restart seals the segment, so that one on disk shows the ledger without its fence.
    bookie.start().await;
    let probe = Probe::new(cluster);
    assert_eq!(probe.add(ledger, 1, 100).await, OK);
    assert_eq!(probe.fence(ledger).await, OK);
    cluster.delete(ledger).await;
    while probe.read(ledger, 0).await != Some(Status::NoLedger) {
        settle().await;
    }
    ledger
}

async fn assert_old_writer_is_refused(cluster: &Cluster, ledger: LedgerId) {
    let (link, probe) = (cluster.bookies()[0].link(), Probe::new(cluster));
    link.set_disconnected(true);
    assert_eq!(probe.add(ledger, 2, 100).await, IO, "silent metadata admits no such ledger");
    link.set_disconnected(false);
    assert_eq!(probe.add(ledger, 2, 100).await, FENCED);
}

#[test]
fn an_explicit_lac_does_not_readmit_the_writer_of_a_collected_ledger() {
    play(1, async |cluster| {
        let ledger = collected_ledger(cluster).await;
        assert_eq!(Probe::new(cluster).write_lac(ledger, 1).await, OK);
        assert_old_writer_is_refused(cluster, ledger).await;
    });
}

#[test]
fn a_repair_copy_does_not_readmit_the_writer_of_a_collected_ledger() {
    play(1, async |cluster| {
        let ledger = collected_ledger(cluster).await;
        assert_eq!(Probe::new(cluster).recovery_add(ledger, 0, 100).await, OK);
        assert_old_writer_is_refused(cluster, ledger).await;
    });
}

#[test]
fn a_catalog_rebuild_does_not_readmit_the_writer_of_a_collected_ledger() {
    let slow = |layout| Layout { collection_interval: Duration::from_secs(10), ..single(layout) };
    play_on(1, slow, async |cluster| {
        // This keeps the segment with entry 0. The fence's holds only garbage, and goes.
        stocked_ledger(cluster, 1, 10_000).await;
        let (bookie, ledger) = (&cluster.bookies()[0], collected_ledger(cluster).await);
        let drive = bookie.drive();
        seal(bookie).await;
        until("the fence's segment goes", async || sealed_files(bookie).len() == 1).await;

        bookie.cut_power(Tear::Kept);
        assert!(drive.lose_tables() > 0);
        bookie.start().await;
        assert_eq!(Probe::new(cluster).read(ledger, 0).await, OK, "the ledger is known again");
        assert_old_writer_is_refused(cluster, ledger).await;
    });
}

#[test]
fn a_lagging_metadata_server_does_not_readmit_the_writer_of_a_collected_ledger() {
    play(1, async |cluster| {
        let ledger = open_ledger(cluster).await;
        cluster.bookies()[0].link().set_stale_reads(true);
        cluster.delete(ledger).await;
        assert_eq!(Probe::new(cluster).add(ledger, 0, 100).await, FENCED);
    });
}

#[test]
fn a_writer_carries_on_when_its_bookies_lose_metadata_before_its_first_add() {
    for lose in [MemoryBackend::set_disconnected, MemoryBackend::set_stalled] {
        play(3, async |cluster| {
            let mut writer = cluster.client().await.create(3, 3, 3).await.unwrap();
            cluster.bookies().iter().for_each(|bookie| lose(&bookie.link(), true));
            promptly(all_succeed(send(&mut writer, 5).await)).await;
            assert_eq!(last_entry(&writer.close().await.unwrap()), Some(4));
        });
    }
}
