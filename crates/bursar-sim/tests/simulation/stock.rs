//! What tests of storage share: filling a bookie, playing repair's part, and looking at the result.

use std::ops::Range;
use std::path::PathBuf;
use std::time::Duration;

use bursar_metadata::LedgerState;
use bursar_protocol::{EntryId, LedgerId, MasterKey, Op, Reply, Status};
use bursar_sim::{BookieNode, BookieState, Call, ClientNode, Cluster, Layout, Rule};
use bursar_transport::Version;
use futures::future::join_all;

use crate::probe::*;
use crate::script::*;

/// One directory of each kind, small segments and prompt collection.
pub fn single(layout: Layout) -> Layout {
    let collection_interval = Duration::from_secs(1);
    Layout { journals: 1, ledger_dirs: 1, segment_bytes: 64 << 10, collection_interval, ..layout }
}

/// Two directories of each kind, each a volume.
pub fn double(layout: Layout) -> Layout {
    Layout { journals: 2, ledger_dirs: 2, one_volume: false, ..single(layout) }
}

/// Adds each of `entries` to all of `ledgers` in turn, on the first bookie.
pub async fn stock(cluster: &Cluster, ledgers: &[LedgerId], entries: Range<EntryId>, len: usize) {
    let probe = Probe::new(cluster);
    for entry in entries {
        for status in join_all(ledgers.iter().map(|ledger| probe.add(*ledger, entry, len))).await {
            assert_eq!(status, OK);
        }
    }
}

/// Open ledgers whose entries are interleaved.
pub async fn stocked_ledgers(
    cluster: &Cluster,
    count: usize,
    entries: u64,
    len: usize,
) -> Vec<LedgerId> {
    let ledgers = join_all((0..count).map(|_| open_ledger(cluster))).await;
    stock(cluster, &ledgers, 0..entries, len).await;
    ledgers
}

pub async fn stocked_ledger(cluster: &Cluster, entries: u64, len: usize) -> LedgerId {
    stocked_ledgers(cluster, 1, entries, len).await[0]
}

pub async fn close_at(cluster: &Cluster, ledger: LedgerId, last: EntryId) {
    let state = LedgerState::Closed { last_entry: Some(last), length: 0 };
    rewrite(cluster, ledger, |it| it.state = state).await;
}

pub async fn delete_all(cluster: &Cluster, ledgers: &[LedgerId]) {
    join_all(ledgers.iter().map(|ledger| cluster.delete(*ledger))).await;
}

/// Copies entries as repair does.
pub async fn copy(
    cluster: &Cluster,
    ledger: LedgerId,
    entries: Range<EntryId>,
    [from, to]: [&BookieNode; 2],
) {
    let (from, to) = (cluster.connect(from, Version::V3), cluster.connect(to, Version::V3));
    for entry in entries {
        let read = Op::Read { ledger, entry: Some(entry), fence: None };
        let frame = from.call(read, false).await.unwrap();
        let Reply::Read { body, .. } = frame.response().reply else { panic!("not a read's reply") };
        let key = MasterKey::from_password(ClientNode::PASSWORD);
        let add = Op::Add { ledger, entry, key, body, recovery: true, deferred_sync: false };
        assert_eq!(to.call(add, true).await.unwrap().response().status, Status::Ok);
    }
}

/// Restarts a bookie, which empties its caches, and waits until its journals' entries are sealed.
pub async fn seal(bookie: &BookieNode) {
    bookie.kill();
    let mut journals = bookie.drive().files();
    journals.retain(|path| Layout::is_journal(path) && Layout::is_segment(path));
    bookie.start().await;
    let is_done = async || !bookie.drive().files().iter().any(|path| journals.contains(path));
    until("the journals are sealed", is_done).await;
}

/// Stalls the writing of sealed segments, by copying or by compaction.
pub fn stall_sealing(bookie: &BookieNode) -> Rule {
    bookie.drive().stall(|call, path| {
        call == Call::Name
            && !Layout::is_journal(path)
            && path.iter().any(|it| it == "ledgers")
            && path.extension().is_some()
    })
}

pub fn sealed_files(bookie: &BookieNode) -> Vec<PathBuf> {
    bookie.drive().files().into_iter().filter(|path| Layout::is_sealed(path)).collect()
}

pub async fn until_removed(bookie: &BookieNode, files: &[PathBuf]) {
    let is_done = async || !bookie.drive().files().iter().any(|path| files.contains(path));
    until("the segments are compacted", is_done).await;
}

pub async fn until_read(probe: &Probe, ledger: LedgerId, entry: EntryId, status: Option<Status>) {
    let what = format!("{ledger}:{entry} reads as {status:?}");
    until(&what, async || probe.read(ledger, entry).await == status).await;
}

pub async fn is_marked(cluster: &Cluster, ledger: LedgerId) -> bool {
    cluster.metadata().underreplicated(ledger).await.unwrap().is_some()
}

pub async fn until_marked(cluster: &Cluster, ledger: LedgerId) {
    until("the ledger is marked for repair", async || is_marked(cluster, ledger).await).await;
}

/// Waits until the first bookie is registered in that mode alone.
pub async fn until_registered(cluster: &Cluster, writable: bool) {
    let id = cluster.bookies()[0].id();
    until(if writable { "it is writable" } else { "it is read-only" }, async || {
        let registry = cluster.metadata().bookies().await.unwrap();
        (registry.writable.contains(&id), registry.read_only.contains(&id)) == (writable, !writable)
    })
    .await;
}

/// Why a bookie will not start. It must have changed no file.
pub async fn refusal(bookie: &BookieNode) -> String {
    bookie.kill();
    let files = bookie.drive().files();
    let writes =
        bookie.drive().watch(|call, _| matches!(call, Call::Write | Call::Resize | Call::Apply));
    bookie.launch();
    let state = bookie.reaches(|state| *state != BookieState::Starting).await;
    assert_eq!((bookie.drive().files(), writes.strikes()), (files, 0));
    let BookieState::Refused(reason) = state else { panic!("it is {state:?}") };
    reason
}
