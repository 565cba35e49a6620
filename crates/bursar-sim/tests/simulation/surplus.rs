//! Copies that the metadata does not place on a bookie are dropped, but not while repair makes them.

use std::time::Duration;

use bursar_protocol::LedgerId;
use bursar_sim::{BookieNode, Cluster, Layout};

use crate::probe::*;
use crate::script::*;
use crate::stock::*;

/// Plays `script` with a closed ledger of two entries, its bookie, and a spare that has a copy.
fn with_a_copy(script: impl AsyncFn(&Cluster, LedgerId, [&BookieNode; 2])) {
    let sweeping = |layout| Layout {
        surplus_interval: Some(Duration::from_secs(3)),
        segment_bytes: 1 << 20,
        ..single(layout)
    };
    play_once(2, sweeping, async |cluster| {
        let mut writer = cluster.client().await.create(1, 1, 1).await.unwrap();
        all_succeed(send(&mut writer, 2).await).await;
        let ledger = writer.close().await.unwrap().id;
        let ([source], spares) = (ensemble(cluster, ledger).await, spares(cluster, ledger).await);
        copy(cluster, ledger, 0..2, [&source, &spares[0]]).await;
        script(cluster, ledger, [&source, &spares[0]]).await;
    });
}

async fn assert_has_moved(cluster: &Cluster, ledger: LedgerId, [source, target]: [&BookieNode; 2]) {
    until_read(&Probe::at(cluster, source), ledger, 0, NO_LEDGER).await;
    assert_eq!(Probe::at(cluster, target).read(ledger, 1).await, OK);
}

#[test]
fn a_repair_copy_under_the_ledgers_lock_is_not_dropped_as_surplus() {
    with_a_copy(async |cluster, ledger, bookies| {
        let lock = cluster.metadata().try_lock_ledger(ledger, &bookies[0].id()).await.unwrap();
        linger().await;
        assert_eq!(Probe::at(cluster, bookies[1]).read(ledger, 1).await, OK);
        rewrite(cluster, ledger, |it| it.fragments[0].ensemble[0] = bookies[1].id()).await;
        lock.unwrap().release().await;
        assert_has_moved(cluster, ledger, bookies).await;
    });
}

#[test]
fn a_repair_that_takes_no_lock_keeps_its_copy_while_it_is_still_writing() {
    with_a_copy(async |cluster, ledger, bookies| {
        // The bookie already has these, so the number of its copies does not change.
        for _ in 0..15 {
            copy(cluster, ledger, 0..1, bookies).await;
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
        rewrite(cluster, ledger, |it| it.fragments[0].ensemble[0] = bookies[1].id()).await;
        assert_has_moved(cluster, ledger, bookies).await;
    });
}

#[test]
fn a_lock_is_lost_with_its_session_and_the_copy_is_then_dropped() {
    with_a_copy(async |cluster, ledger, [source, target]| {
        let worker = cluster.client().await;
        let lock = worker.metadata().try_lock_ledger(ledger, &source.id()).await.unwrap().unwrap();
        assert!(lock.is_held().await);
        worker.link().expire_session();
        assert!(!lock.is_held().await);
        until_read(&Probe::at(cluster, target), ledger, 0, NO_LEDGER).await;
    });
}
