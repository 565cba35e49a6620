use std::time::Duration;

use bursar_client::LedgerState;
use bursar_repair::{Blocker, Drain, Error, Move, Obstacle, cancel_drain, ledgers_on};

use crate::rig::*;

pub fn drain(rig: &Rig, bookies: &[usize]) -> Drain {
    Drain { bookies: rig.named(bookies), ..Drain::default() }
}

#[tokio::test]
async fn a_drain_moves_all_that_it_can_and_names_what_it_cannot() {
    let rig = Rig::new(3).await;
    let (empty, only_copy) = (rig.closed(&[0, 1], 0).await, rig.closed(&[0], 50).await);
    let deleted = rig.closed(&[0, 1], 300).await;
    let broken = rig.unwritten(&[0], 3).await;
    rig.put(0, broken, 0..2, false).await;
    rig.set_rate(20 * ENTRY_BYTES).await;

    let job = drain(&rig, &[0]).start(&rig.client);
    eventually("it is copying", async || rig.held_by(2, deleted).await > 0).await;
    let progress = job.progress();
    assert_eq!((&progress.job, progress.ledgers_total), (&format!("drain of {}", rig.ids[0]), 4));
    assert!(progress.bytes_total >= 352 * ENTRY_BYTES, "{progress:?}");
    rig.client.delete(deleted).await.unwrap();
    rig.set_rate(0).await;

    let report = finish(job).await;
    assert_eq!(Vec::from_iter(report.moves.iter().map(|it| it.ledger)), [empty, only_copy]);
    let [Blocker { ledger, obstacle: Obstacle::Unreadable { entry: 2, .. } }] = report.blocked[..]
    else {
        panic!("{report:?}");
    };
    assert!(ledger == broken && rig.names(broken, 0).await);
    rig.assert_whole(&[only_copy]).await;

    rig.client.delete(broken).await.unwrap();
    assert_eq!(finish(drain(&rig, &[0]).start(&rig.client)).await.blocked, []);
}

#[tokio::test]
async fn a_drain_never_edits_an_open_fragment_and_waits_for_writers_and_recoveries() {
    let rig = Rig::new(4).await;
    let (moving, recovered) =
        (rig.create(&[0, 1, 2]).await.unwrap(), rig.create(&[0, 1, 2]).await.unwrap());
    append(&moving, 0..20).await;
    append(&recovered, 0..20).await;
    let before = [rig.ledger(moving.id()).await, rig.ledger(recovered.id()).await];

    let job = drain(&rig, &[0]).start(&rig.client);
    eventually("it waits for both", async || job.progress().ledgers_blocked == 2).await;
    assert!(job.progress().blockers[0].1.contains(&format!("it is open on {}", rig.ids[0])));
    assert_eq!([rig.ledger(moving.id()).await, rig.ledger(recovered.id()).await], before);
    let fresh = rig.another_client().await.create().await.unwrap();
    assert!(!rig.names(fresh.id(), 0).await);

    append(&moving, 20..40).await;
    rig.until_replaced(moving.id(), 0).await;
    append(&moving, 40..60).await;
    assert_eq!(rig.ledger(recovered.id()).await, before[1]);
    rig.client.open(recovered.id()).recover().await.unwrap();

    let report = finish(job).await;
    assert_eq!((report.blocked, report.fenced), (vec![], vec![]));
    assert_eq!(ledgers_on(&rig.client, &rig.named(&[0])).await, Ok(vec![]));
    rig.assert_whole(&[recovered.id(), moving.close().await.unwrap().id]).await;
}

#[tokio::test]
async fn an_idle_writer_blocks_a_drain_until_that_is_told_to_fence() {
    let rig = Rig::new(3).await;
    let idle = rig.create(&[0, 1]).await.unwrap();
    append(&idle, 0..5).await;
    let hasty = Drain { give_up_after: Some(Duration::ZERO), ..drain(&rig, &[0]) };
    let blocker = Blocker { ledger: idle.id(), obstacle: Obstacle::Open(rig.ids[0].clone()) };
    assert_eq!(finish(hasty.start(&rig.client)).await.blocked, [blocker]);
    assert_eq!(rig.ledger(idle.id()).await.state, LedgerState::Open);

    let fencing = Drain { fence_idle_after: Some(Duration::from_millis(50)), ..drain(&rig, &[0]) };
    let report = finish(fencing.start(&rig.client)).await;
    assert_eq!((report.fenced, report.blocked), (vec![idle.id()], vec![]));
    assert_eq!(
        (rig.ensembles(idle.id()).await, rig.held_by(2, idle.id()).await),
        (vec![vec![2, 1]], 5)
    );
}

#[tokio::test]
async fn a_stopped_drain_holds_through_a_restart_until_it_is_resumed_or_cancelled() {
    let mut rig = Rig::new(3).await;
    let ledger = rig.closed(&[0, 1], 300).await;
    rig.set_rate(10 * ENTRY_BYTES).await;
    let job = drain(&rig, &[0]).start(&rig.client);
    eventually("it is copying", async || job.progress().bytes_done > 0).await;
    job.stop().await;
    rig.cluster.restart(0).await.unwrap();
    assert_eq!(rig.client.bookies().await.unwrap().read_only, rig.named(&[0]));
    assert_eq!(rig.ensembles(ledger).await, [[0, 1]]);

    rig.set_rate(0).await;
    assert_eq!(finish(drain(&rig, &[0]).start(&rig.client)).await.moves.len(), 1);
    rig.assert_whole(&[ledger]).await;
    assert_eq!(rig.metadata.draining_bookies().await, Ok(rig.named(&[0])));
    cancel_drain(&rig.client, &rig.ids[0]).await.unwrap();
    eventually("it is writable", async || rig.client.bookies().await.unwrap().writable == rig.ids)
        .await;
}

#[tokio::test]
async fn a_ledger_that_appears_behind_the_first_scan_is_found_by_the_last() {
    let rig = Rig::new(3).await;
    rig.closed(&[0, 1], 300).await;
    rig.set_rate(10 * ENTRY_BYTES).await;
    let job = drain(&rig, &[0]).start(&rig.client);
    eventually("it is copying", async || job.progress().bytes_done > 0).await;
    let late = rig.unwritten(&[0, 1], 0).await;
    rig.set_rate(0).await;
    assert_eq!(finish(job).await.blocked, []);
    assert!(!rig.names(late, 0).await);
}

#[tokio::test]
async fn a_dry_run_plans_and_changes_nothing() {
    let rig = Rig::new(3).await;
    let (closed, writer) = (rig.closed(&[0, 1], 7).await, rig.create(&[1, 0]).await.unwrap());
    let report = finish(Drain { dry_run: true, ..drain(&rig, &[0]) }.start(&rig.client)).await;
    let (from, to) = (rig.ids[0].clone(), rig.ids[2].clone());
    assert_eq!(
        report.moves[0],
        Move { ledger: closed, first_entry: 0, from, to, bytes: 7 * ENTRY_BYTES }
    );
    assert_eq!(Vec::from_iter(report.blocked.iter().map(|it| it.ledger)), [writer.id()]);
    assert_eq!(
        (rig.held_by(2, closed).await, rig.metadata.draining_bookies().await),
        (0, Ok(vec![]))
    );
}

#[tokio::test]
async fn a_drain_that_would_fail_writers_or_names_no_bookie_is_refused_at_once() {
    let rig = Rig::new(3).await;
    let ledger = rig.closed(&[0, 1], 1).await;
    let refusal = drain(&rig, &[0, 2]).start(&rig.client).finished().await;
    assert_eq!(refusal, Err(Error::TooFewLeft { ledger, needed: 2, left: 1 }));
    let typo = Drain { bookies: vec!["bookie1".parse().unwrap()], ..Drain::default() };
    assert!(matches!(typo.start(&rig.client).finished().await, Err(Error::UnknownBookie(_))));
    assert_eq!(rig.metadata.draining_bookies().await, Ok(vec![]));
}
