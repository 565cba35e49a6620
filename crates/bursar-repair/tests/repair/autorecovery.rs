use std::num::NonZeroU64;
use std::time::Duration;

use bursar_client::{DigestType, LedgerState, Quorum};
use bursar_local::Cluster;
use bursar_protocol::Status;
use bursar_repair::{Autorecovery, AutorecoveryConfig};
use bursar_runtime::metrics::Exposition;
use futures::TryStreamExt;

use crate::rig::*;

const HOUR: Duration = Duration::from_hours(1);

fn impatient() -> AutorecoveryConfig {
    let (open_ledger_grace, longest_backoff) = (Duration::ZERO, Duration::from_millis(50));
    AutorecoveryConfig { open_ledger_grace, longest_backoff, ..AutorecoveryConfig::default() }
}

#[tokio::test]
async fn a_killed_bookies_copies_are_restored_and_then_suffice_alone() {
    let builder = Cluster::builder().bookies(4).autorecovery(AutorecoveryConfig::default());
    let mut rig = Rig::on(builder.start().await.unwrap(), "").await;
    let keyed = rig.create(&[2, 0, 1]).digest(DigestType::Mac).password("secret");
    let mut ledgers = vec![rig.fill(keyed, 10).await, rig.closed(&[0, 1, 2], 0).await];
    ledgers.push(rig.fill(rig.create(&[1, 0, 2]).quorum(3, 2, 2), 900).await);
    ledgers.push(rig.closed(&[0, 1, 2], 1500).await);

    rig.cluster.kill(0).await;
    let monitor = rig.cluster.autorecovery().unwrap();
    eventually("all are repaired", async || monitor.stats().ledgers_repaired == 4).await;
    assert_eq!((rig.queue().await, monitor.stats().bytes_copied), (vec![], 2110 * ENTRY_BYTES));
    assert_eq!(rig.ensembles(ledgers[1]).await, [[3, 1, 2]]);
    rig.assert_whole(&ledgers).await;
    let mut text = Exposition::default();
    monitor.export(&mut text);
    assert!(text.to_string().contains("\nreplication_worker_NUM_ENTRIES_WRITTEN 2110\n"));

    rig.cluster.kill(1).await;
    rig.cluster.kill(2).await;
    let entries = rig.client.open(ledgers[3]).await.unwrap().read(..);
    assert_eq!(entries.try_collect::<Vec<_>>().await.unwrap().len(), 1500);
}

#[tokio::test]
async fn entries_far_larger_than_those_before_them_are_copied() {
    let mut rig = Rig::new(4).await;
    let writer = rig.create(&[0, 1, 2]).quorum(3, 2, 2).await.unwrap();
    let sizes: Vec<_> = [0; 60].into_iter().chain([2 << 20; 6]).collect();
    for &size in &sizes {
        writer.append(vec![7; size]).await.unwrap();
    }
    let ledger = writer.close().await.unwrap().id;
    rig.cluster.kill(0).await;
    let _daemon = rig.daemon(AutorecoveryConfig::default()).await;
    rig.until_replaced(ledger, 0).await;
    assert_eq!(rig.held_by(3, ledger).await, 44);
}

#[tokio::test]
async fn a_copy_passes_a_fence_and_counts_only_when_whole_through_deaths_midway() {
    let mut rig = Rig::new(5).await;
    let ledger = rig.closed(&[0, 1, 2], 300).await;
    rig.fence_on(3, ledger).await;
    rig.fence_on(4, ledger).await;
    rig.set_rate(10 * ENTRY_BYTES).await;
    rig.cluster.kill(0).await;

    let doomed = rig.another_client().await;
    let first = Autorecovery::start(impatient(), &doomed, "first".parse().unwrap());
    eventually("it is copying", async || first.monitor().stats().bytes_copied > 0).await;
    assert_eq!(rig.metadata.ledger_locks().await.unwrap()[&ledger], "first");
    doomed.close().await;
    assert_eq!(
        (rig.ensembles(ledger).await, rig.queue().await),
        (vec![vec![0, 1, 2]], vec![ledger])
    );

    let second = rig.daemon(impatient()).await;
    eventually("it is copying", async || second.monitor().stats().bytes_copied > 0).await;
    rig.cluster.kill(1).await;
    let missing =
        async || rig.metadata.underreplicated(ledger).await.unwrap().unwrap().value.missing;
    eventually("the second loss is marked", async || missing().await.len() == 2).await;
    rig.set_rate(0).await;
    rig.until_queue_is(&[]).await;
    assert!(!rig.names(ledger, 0).await && !rig.names(ledger, 1).await);
    rig.assert_whole(&[ledger]).await;
}

#[tokio::test]
async fn a_member_that_fails_after_the_worker_has_counted_it_alive_is_replaced_too() {
    let mut rig = Rig::new(5).await;
    let writer = rig.create(&[0, 1, 2]).await.unwrap();
    append(&writer, 0..300).await;
    let ledger = writer.close().await.unwrap().id;
    // Every read of the last member is held to the rate, after the others have been checked.
    rig.metadata.mark_underreplicated(ledger, &rig.named(&[2])).await.unwrap();
    rig.set_rate(10 * ENTRY_BYTES).await;
    let daemon = rig.daemon(AutorecoveryConfig { lost_bookie_delay: HOUR, ..impatient() }).await;
    eventually("it is reading", async || daemon.monitor().stats().progress.bytes_per_second > 0)
        .await;
    rig.cluster.kill(0).await;
    rig.set_rate(0).await;
    rig.until_replaced(ledger, 0).await;
}

#[tokio::test]
async fn a_ledger_that_takes_a_deleted_ones_id_under_a_copy_is_left_alone() {
    let mut rig = Rig::new(3).await;
    let ledger = rig.closed(&[0, 1], 300).await;
    rig.set_rate(10 * ENTRY_BYTES).await;
    rig.cluster.kill(0).await;
    let daemon = rig.daemon(impatient()).await;
    eventually("it is copying", async || daemon.monitor().stats().bytes_copied > 0).await;
    let mut successor = rig.ledger(ledger).await;
    (successor.quorum, successor.fragments[0].ensemble) =
        (Quorum::new(1, 1, 1).unwrap(), rig.named(&[1]));
    rig.client.delete(ledger).await.unwrap();
    let successor = rig.metadata.create_ledger_with_id(successor).await.unwrap();
    rig.metadata.update_ledger(&successor.value, successor.version).await.unwrap();
    rig.set_rate(0).await;
    rig.until_queue_is(&[]).await;
    assert_eq!(rig.ensembles(ledger).await, [[1]]);
}

#[tokio::test]
async fn a_spare_that_still_holds_a_deleted_ledger_of_that_id_gets_no_copy() {
    for digest in [DigestType::Crc32c, DigestType::Mac] {
        assert_gets_no_copy_over_a_ledger_with(digest).await;
    }
}

async fn assert_gets_no_copy_over_a_ledger_with(digest: DigestType) {
    let mut rig = Rig::new(3).await;
    let old = rig.create(&[2]).id(7000).digest(digest).await.unwrap();
    for _ in 0..5 {
        old.append("from the deleted ledger").await.unwrap();
    }
    old.close().await.unwrap();
    // While it is away, it cannot see that the ledger was ever gone.
    rig.cluster.kill(2).await;
    rig.client.delete(7000).await.unwrap();
    let ledger = rig.fill(rig.create(&[0, 1]).id(7000), 20).await;
    rig.cluster.restart(2).await.unwrap();
    rig.cluster.kill(0).await;

    let daemon = rig.daemon(impatient()).await;
    let has_tried =
        async || daemon.monitor().stats().failed_attempts > 1 || rig.names(ledger, 2).await;
    eventually("it has tried", has_tried).await;
    assert_eq!((rig.ensembles(ledger).await, rig.held_by(2, ledger).await), (vec![vec![0, 1]], 5));
}

#[tokio::test]
async fn a_blocked_ledgers_other_members_are_not_read_again_at_each_retry() {
    let mut rig = Rig::new(2).await;
    rig.closed(&[0, 1], 100).await;
    rig.disguise_as_java(1).await;
    rig.cluster.kill(0).await;
    let daemon = rig.daemon(impatient()).await;
    let attempts = || daemon.monitor().stats().failed_attempts;
    eventually("it has tried", async || attempts() > 0).await;
    // From here on a read would never end.
    rig.set_rate(1).await;
    let before = attempts();
    eventually("it goes on trying", async || attempts() > before + 10).await;
}

#[tokio::test]
async fn a_target_wiped_under_a_copy_is_not_named_until_it_has_all_of_it() {
    let mut rig = Rig::new(3).await;
    let ledger = rig.closed(&[0, 1], 300).await;
    rig.set_rate(10 * ENTRY_BYTES).await;
    rig.cluster.kill(0).await;
    let daemon = rig.daemon(impatient()).await;
    let monitor = daemon.monitor();
    eventually("it is copying", async || monitor.stats().bytes_copied > 0).await;

    // With nothing in flight, the copy does not notice the restart.
    rig.set_rate(1).await;
    rig.wipe(2).await;
    let has_assessed = async || rig.status_of(2, 1 << 40, 0).await == Status::NoLedger;
    eventually("it has found no ledger that names it", has_assessed).await;
    rig.set_rate(0).await;
    rig.until_queue_is(&[]).await;
    assert_eq!(
        (rig.ensembles(ledger).await, rig.held_by(2, ledger).await),
        (vec![vec![2, 1]], 300)
    );
}

#[tokio::test]
async fn a_bookie_that_returns_halfway_has_its_remaining_marks_cleared_without_copying() {
    let mut rig = Rig::new(3).await;
    let mut ledgers = rig.many_closed(60, &[0, 1], 2).await;
    ledgers.sort_unstable();
    let (later, mut locks) = (&ledgers[30..], Vec::new());
    for &ledger in later {
        locks.push(rig.metadata.try_lock_ledger(ledger, &rig.ids[1]).await.unwrap().unwrap());
    }
    rig.cluster.kill(0).await;
    let daemon = rig.daemon(AutorecoveryConfig::default()).await;
    let stats = || daemon.monitor().stats();
    eventually("half are repaired", async || stats().ledgers_repaired == 30).await;
    rig.until_queue_is(later).await;

    rig.cluster.restart(0).await.unwrap();
    drop(locks);
    rig.until_queue_is(&[]).await;
    assert_eq!(stats().entries_copied, 60);
    for &ledger in later {
        assert_eq!(rig.ensembles(ledger).await, [[0, 1]]);
    }
    rig.assert_whole(&ledgers).await;
}

#[tokio::test]
async fn a_limit_on_ledgers_a_second_holds_the_auditor_back() {
    let mut rig = Rig::new(3).await;
    rig.many_closed(60, &[0, 1], 0).await;
    rig.cluster.kill(0).await;
    let config = AutorecoveryConfig { ledgers_per_second: NonZeroU64::new(2), ..impatient() };
    let daemon = rig.daemon(config).await;
    eventually("two are queued", async || rig.queue().await.len() >= 2).await;
    assert_eq!(daemon.monitor().stats().audits, 0);
    assert!(rig.queue().await.len() < 30);
}

#[tokio::test]
async fn disabling_autorecovery_abandons_its_copies_until_it_is_enabled_again() {
    let mut rig = Rig::new(3).await;
    let ledger = rig.closed(&[0, 1], 300).await;
    rig.set_rate(10 * ENTRY_BYTES).await;
    rig.cluster.kill(0).await;
    let daemon = rig.daemon(AutorecoveryConfig::default()).await;
    eventually("it is copying", async || daemon.monitor().stats().bytes_copied > 0).await;
    rig.metadata.set_autorecovery_enabled(false).await.unwrap();
    eventually("it lets go", async || rig.metadata.ledger_locks().await.unwrap().is_empty()).await;
    eventually("it shows nothing", async || rig.metadata.repair_progress().await == Ok(vec![]))
        .await;
    assert!(rig.names(ledger, 0).await);

    rig.set_rate(0).await;
    rig.metadata.set_autorecovery_enabled(true).await.unwrap();
    rig.until_replaced(ledger, 0).await;
}

#[tokio::test]
async fn ledgers_are_copied_side_by_side_within_a_rate_that_can_be_lifted() {
    let mut rig = Rig::new(3).await;
    let ledgers = rig.many_closed(8, &[0, 1], 200).await;
    rig.set_rate(20 * ENTRY_BYTES).await;
    rig.cluster.kill(0).await;
    let _daemon = rig.daemon(AutorecoveryConfig::default()).await;
    for &ledger in &ledgers {
        eventually("each has begun", async || rig.held_by(2, ledger).await > 0).await;
    }
    let shown = async || rig.metadata.repair_progress().await.unwrap();
    eventually("it shows", async || shown().await.iter().any(|it| it.bytes_per_second > 0)).await;
    let progress = shown().await.remove(0);
    assert_eq!(progress.job, "autorecovery on daemon");
    assert_eq!((progress.ledgers_done, progress.ledgers_total), (0, 8));
    assert_eq!(progress.bytes_total, 1600 * ENTRY_BYTES);
    assert!(progress.time_left() > Some(Duration::from_secs(10)));

    rig.set_rate(0).await;
    rig.until_queue_is(&[]).await;
    rig.assert_whole(&ledgers).await;
    eventually("nothing is shown", async || shown().await.is_empty()).await;
}

#[tokio::test]
async fn an_unreadable_entry_is_retried_without_copying_again_or_holding_up_others() {
    let mut rig = Rig::new(5).await;
    let stuck = rig.unwritten(&[0, 1], 100).await;
    rig.put(1, stuck, 0..90, false).await;
    rig.put(1, stuck, 91..100, false).await;
    rig.cluster.kill(0).await;
    let daemon = rig.daemon(impatient()).await;
    let stats = || daemon.monitor().stats();
    eventually("it has retried", async || stats().failed_attempts >= 4).await;
    assert_eq!(stats().bytes_copied, 90 * ENTRY_BYTES);
    let (ledger, reason) = stats().progress.blockers.remove(0);
    assert!(ledger == stuck && reason.contains("entry 90"), "{reason}");

    let other = rig.unwritten(&[0, 1], 5).await;
    rig.put(1, other, 0..5, false).await;
    rig.metadata.trigger_audit().await.unwrap();
    rig.until_replaced(other, 0).await;
    rig.until_queue_is(&[stuck]).await;

    rig.put(1, stuck, 90..91, false).await;
    rig.until_queue_is(&[]).await;
    rig.assert_whole(&[stuck, other]).await;
}

#[tokio::test]
async fn without_a_spare_repair_backs_off_and_fences_nobody_until_one_arrives() {
    let mut rig = Rig::new(4).await;
    let closed = rig.closed(&[0, 1, 2], 5).await;
    let writer = rig.create(&[0, 1, 2]).quorum(3, 3, 2).await.unwrap();
    rig.cluster.kill(3).await;
    rig.cluster.kill(0).await;
    let config = AutorecoveryConfig { longest_backoff: HOUR, ..impatient() };
    let daemon = rig.daemon(config).await;
    let start = tokio::time::Instant::now();
    let stats = || daemon.monitor().stats();
    eventually("both are blocked", async || stats().progress.ledgers_blocked == 2).await;
    assert!(stats().progress.blockers.iter().all(|(_, why)| why.contains("none is spare")));
    // A ledger's third attempt follows its second by two seconds at least, however slow the machine.
    eventually("each has failed thrice", async || stats().failed_attempts >= 6).await;
    assert!(start.elapsed() >= Duration::from_secs(2));
    append(&writer, 0..50).await;
    let open = writer.close().await.unwrap().id;

    rig.cluster.restart(3).await.unwrap();
    rig.until_queue_is(&[]).await;
    rig.assert_whole(&[closed, open]).await;
}

#[tokio::test]
async fn a_writer_has_its_grace_to_move_and_an_idle_one_is_then_fenced() {
    let mut rig = Rig::new(3).await;
    let (busy, idle) = (rig.create(&[0, 1]).await.unwrap(), rig.create(&[0, 1]).await.unwrap());
    append(&busy, 0..5).await;
    append(&idle, 0..5).await;
    rig.cluster.kill(0).await;
    let patient = rig.daemon(AutorecoveryConfig { open_ledger_grace: HOUR, ..impatient() }).await;
    let blocked = || patient.monitor().stats().progress.ledgers_blocked;
    eventually("both are waited for", async || blocked() == 2).await;
    append(&busy, 5..10).await;
    rig.until_queue_is(&[idle.id()]).await;
    append(&busy, 10..15).await;
    assert_eq!(rig.ensembles(busy.id()).await, [[2, 1], [2, 1]]);
    assert_eq!(rig.ledger(idle.id()).await.state, LedgerState::Open);
    patient.stop().await;

    let open_ledger_grace = Duration::from_millis(100);
    let _daemon = rig.daemon(AutorecoveryConfig { open_ledger_grace, ..impatient() }).await;
    rig.until_queue_is(&[]).await;
    let end = LedgerState::Closed { last_entry: Some(4), length: 5 * ENTRY_BYTES };
    assert_eq!(rig.ledger(idle.id()).await.state, end);
    rig.assert_whole(&[idle.id(), busy.close().await.unwrap().id]).await;
}

#[tokio::test]
async fn a_lost_bookie_is_waited_for_until_an_audit_is_triggered() {
    let mut rig = Rig::new(3).await;
    let ledger = rig.closed(&[0, 1], 5).await;
    rig.cluster.kill(0).await;
    let daemon = rig.daemon(AutorecoveryConfig { lost_bookie_delay: HOUR, ..impatient() }).await;
    eventually("it has audited", async || daemon.monitor().stats().audits == 1).await;
    assert!(rig.queue().await.is_empty() && rig.names(ledger, 0).await);
    assert_eq!(rig.metadata.lost_bookie_delay().await, Ok(Some(HOUR)));
    rig.metadata.trigger_audit().await.unwrap();
    rig.until_replaced(ledger, 0).await;
}

#[tokio::test]
async fn the_next_daemon_takes_over_from_an_auditor_that_stops_or_is_dropped() {
    let mut rig = Rig::new(3).await;
    let ledger = rig.closed(&[0, 1], 5).await;
    let start = |id: &str| Autorecovery::start(impatient(), &rig.client, id.parse().unwrap());
    let until_auditor = async |id: &str| {
        eventually("it leads", async || rig.metadata.auditor().await.unwrap() == id.parse().ok())
            .await;
    };
    let first = start("first");
    until_auditor("first").await;
    let second = start("second");
    first.stop().await;
    until_auditor("second").await;
    let third = start("third");
    drop(second);
    until_auditor("third").await;
    eventually("it knows", async || third.monitor().stats().is_auditor).await;
    rig.cluster.kill(0).await;
    rig.until_replaced(ledger, 0).await;
}

#[tokio::test]
async fn the_marks_of_a_deleted_ledger_and_of_one_with_a_foreign_lock_go_in_their_turn() {
    let mut rig = Rig::new(3).await;
    let (deleted, locked) = (rig.closed(&[0, 1], 5).await, rig.closed(&[0, 1], 5).await);
    rig.metadata.mark_underreplicated(deleted, &rig.named(&[0])).await.unwrap();
    rig.client.delete(deleted).await.unwrap();
    let lock = rig.metadata.try_lock_ledger(locked, &rig.ids[1]).await.unwrap().unwrap();
    rig.cluster.kill(0).await;
    let _daemon = rig.daemon(impatient()).await;
    rig.until_queue_is(&[locked]).await;
    assert_eq!(rig.held_by(2, locked).await, 0);
    lock.release().await;
    rig.until_replaced(locked, 0).await;
}
