//! The checkers can fail: each of these breaks a promise behind the cluster's back.

use std::path::PathBuf;

use bursar_metadata::LedgerState;
use bursar_sim::{Cluster, Layout, Tear, Writer, simulate};

use crate::script::*;

/// What the checkers say once `sabotage` has had its way with a 2/2/2 ledger of three entries.
fn verdict(sabotage: impl AsyncFnOnce(&Cluster, Writer)) -> String {
    let outcome = simulate(0, None, async |world| {
        let layout = Layout { segment_bytes: 1 << 20, ..Layout::random(&world) };
        let cluster = Cluster::start(&world, [layout; 3]).await;
        let mut writer = cluster.client().await.create(2, 2, 2).await.unwrap();
        all_succeed(send(&mut writer, 3).await).await;
        settle().await;
        sabotage(&cluster, writer).await;
        cluster.audit().await;
    });
    outcome.expect_err("the sabotage went unnoticed").reason
}

#[track_caller]
fn assert_says(verdict: &str, expected: &str) {
    assert!(verdict.contains(expected), "{verdict}");
}

#[test]
fn closing_before_an_acknowledged_entry_is_noticed() {
    let verdict = verdict(async |cluster, writer| {
        let state = LedgerState::Closed { last_entry: Some(1), length: 200 };
        rewrite(cluster, writer.id(), |it| it.state = state).await;
    });
    assert_says(&verdict, "it closed at Some(1), before entry Some(2)");
}

#[test]
fn changing_a_closed_ledger_is_noticed() {
    let verdict = verdict(async |cluster, writer| {
        let ledger = writer.close().await.unwrap().id;
        rewrite(cluster, ledger, |it| it.state = LedgerState::InRecovery).await;
    });
    assert_says(&verdict, "and is now InRecovery");
}

#[test]
fn naming_a_bookie_that_lacks_the_entries_is_noticed() {
    let verdict = verdict(async |cluster, writer| {
        let spare = spares(cluster, writer.id()).await[0].id();
        rewrite(cluster, writer.id(), |it| it.fragments[0].ensemble[0] = spare).await;
    });
    assert_says(&verdict, "only 1 of the bookies named for entry 0 hold it");
}

#[test]
fn a_bookie_that_loses_confirmed_entries_is_noticed() {
    let verdict = verdict(async |cluster, writer| {
        let [bookie, _] = ensemble(cluster, writer.id()).await;
        let disk = bookie.drive().mount(&bookie.process());
        // With its manifest, the bookie would know what is missing.
        let is_data = |path: &&PathBuf| Layout::is_segment(path) || path.ends_with("MANIFEST");
        for path in bookie.drive().files().iter().filter(is_data) {
            disk.remove(path).await.unwrap();
        }
        bookie.cut_power(Tear::Kept);
    });
    assert_says(&verdict, "which it had confirmed");
}

#[test]
fn garbage_that_is_never_freed_is_noticed() {
    let verdict = verdict(async |cluster, writer| {
        let [bookie, _] = ensemble(cluster, writer.id()).await;
        bookie.start().await;
        settle().await;
        assert!(bookie.drive().files().iter().any(|path| Layout::is_sealed(path)));
        bookie.link().set_changes_stalled(true);
        cluster.audit_collection().await;
    });
    assert_says(&verdict, "has not got rid of");
}

#[test]
fn a_call_that_never_completes_is_noticed() {
    let verdict = verdict(async |cluster, _| {
        let client = cluster.client().await;
        let mut writer = client.create(2, 2, 2).await.unwrap();
        client.process().pause();
        drop(writer.send(100).await);
        let _ = writer.close().await;
    });
    assert_says(&verdict, "never completed");
}
