//! The auditor's election, the switches, and what Bursar adds to them.
#![expect(missing_docs, reason = "each check's name says what it shows")]

use std::num::NonZeroU64;
use std::time::Duration;

use futures::StreamExt;

use super::repair::text;
use super::{Store, bookie, watch_until};
use crate::backend::NewKey;
use crate::{Check, Cookie, Error, RepairProgress};

const ELECTION: &str = "underreplication/auditorelection";
const DELAY: &str = "underreplication/lostBookieRecoveryDelay";

pub async fn the_lowest_vote_leads_and_is_stored_as_bookkeeper_stores_it(store: &Store) {
    let (first, second) = (store.cluster().await, store.cluster().await);
    assert_eq!(second.auditor().await, Ok(None));
    let mut leader = first.auditor_candidate(&bookie("a:1"));
    leader.elected().await.unwrap();
    for key in [ELECTION, &format!("{ELECTION}/V_0000000000")] {
        assert_eq!(text(store, key).await, "bookieId: \"a:1\"\n");
    }

    let (mut follower, backend) = (second.auditor_candidate(&bookie("b:2")), store.backend().await);
    let has_voted = async { while backend.children(ELECTION).await.unwrap().len() < 2 {} };
    tokio::select! {
        biased;
        _ = follower.elected() => panic!("there are two auditors"),
        () = has_voted => {}
    }
    assert_eq!(second.auditor().await, Ok(Some(bookie("a:1"))));
    first.close().await;
    leader.deposed().await;
    follower.elected().await.unwrap();
    assert_eq!(second.auditor().await, Ok(Some(bookie("b:2"))));
    follower.resign().await.unwrap();
    assert_eq!(second.auditor().await, Ok(None));
}

pub async fn switches_and_clocks_are_stored_as_bookkeeper_stores_them(store: &Store) {
    let metadata = store.cluster().await;
    let mut switch = metadata.watch_autorecovery_enabled();
    for enabled in [true, false, false] {
        metadata.set_autorecovery_enabled(enabled).await.unwrap();
        assert_eq!(metadata.autorecovery_enabled().await, Ok(enabled));
    }
    watch_until(&mut switch, |enabled| !enabled).await;
    assert_eq!(text(store, "underreplication/disable").await, "");

    assert_eq!(metadata.lost_bookie_delay().await, Ok(None));
    for seconds in [30, 60] {
        metadata.seed_lost_bookie_delay(Duration::from_secs(seconds)).await.unwrap();
    }
    assert_eq!(text(store, DELAY).await, "30");
    let too_long = metadata.set_lost_bookie_delay(Duration::from_secs(1 << 31)).await;
    assert!(matches!(too_long, Err(Error::Invalid(_))));

    metadata.set_last_check_millis(Check::Replicas, 5).await.unwrap();
    assert_eq!(text(store, "underreplication/replicascheckctime").await, "\x08\x05");
    assert_eq!(metadata.last_check_millis(Check::Replicas).await, Ok(Some(5)));
    assert_eq!(metadata.last_check_millis(Check::Placement).await, Ok(None));

    for rate in [NonZeroU64::new(7), None] {
        metadata.set_repair_rate(rate).await.unwrap();
        assert_eq!(metadata.repair_rate().await, Ok(rate));
    }
}

pub async fn an_audit_is_triggered_by_rewriting_the_delay(store: &Store) {
    let metadata = store.cluster().await;
    metadata.set_lost_bookie_delay(Duration::from_secs(30)).await.unwrap();
    let mut delays = metadata.watch_lost_bookie_delay();
    let before = delays.next().await.unwrap().unwrap().unwrap();
    assert!(metadata.trigger_audit().await.unwrap_err().to_string().contains("no auditor"));
    metadata.auditor_candidate(&bookie("a:1")).elected().await.unwrap();
    metadata.trigger_audit().await.unwrap();
    let after = delays.next().await.unwrap().unwrap().unwrap();
    assert!(after.value == before.value && after.version != before.version);
    metadata.set_autorecovery_enabled(false).await.unwrap();
    assert!(metadata.trigger_audit().await.unwrap_err().to_string().contains("disabled"));
}

pub async fn the_queue_watch_sees_marks_near_and_far(store: &Store) {
    let (auditor, worker, mut marked) = (store.cluster().await, store.cluster().await, Vec::new());
    for ledger in [1, 2, 1 << 16, 1 << 32, 1 << 48] {
        let (listed, change) = worker.watch_queue().await.unwrap();
        assert_eq!(listed, marked);
        auditor.mark_underreplicated(ledger, &[]).await.unwrap();
        change.await;
        marked.push(ledger);
    }
    let stray = NewKey::lasting("underreplication/ledgers/0000/0000/0000/0003", "");
    store.backend().await.create(&[stray]).await.unwrap();
    assert_eq!(worker.list_underreplicated().count().await, marked.len());
    for ledger in [2, 3] {
        worker.tidy_queue(ledger).await;
    }
    assert_eq!(worker.watch_queue().await.unwrap().0, marked);
}

pub async fn a_bookie_takes_only_itself_off_a_record(store: &Store) {
    let (metadata, [a, b]) = (store.cluster().await, ["a:1", "b:2"].map(bookie));
    metadata.mark_underreplicated(7, &[a.clone(), b.clone()]).await.unwrap();
    for _ in 0..2 {
        metadata.unmark_bookie(7, &a).await.unwrap();
    }
    assert_eq!(metadata.underreplicated(7).await.unwrap().unwrap().value.missing, [bookie("b:2")]);
    metadata.unmark_bookie(7, &b).await.unwrap();
    assert_eq!(metadata.underreplicated(7).await, Ok(None));
}

pub async fn a_drain_mark_lapses_with_its_cookie(store: &Store) {
    let (metadata, id) = (store.cluster().await, bookie("a:1"));
    let (journal_dirs, ledger_dirs) = (vec!["j".to_owned()], vec!["l".to_owned()]);
    let cookie = Cookie {
        bookie: id.clone(),
        journal_dirs,
        ledger_dirs,
        instance_id: None,
        index_dirs: None,
    };
    let version = metadata.put_cookie(&cookie, None).await.unwrap();
    let mut marks = metadata.watch_draining(&id);
    metadata.set_draining(&id, true).await.unwrap();
    watch_until(&mut marks, |draining| *draining).await;
    let version = metadata.put_cookie(&cookie, Some(version)).await.unwrap();
    assert_eq!(metadata.draining_bookies().await, Ok(vec![id.clone()]));

    metadata.delete_cookie(&id, version).await.unwrap();
    assert_eq!(metadata.draining_bookies().await, Ok(vec![]));
    // Cookies are told apart by the millisecond.
    tokio::time::sleep(Duration::from_millis(2)).await;
    metadata.put_cookie(&cookie, None).await.unwrap();
    assert_eq!(metadata.is_draining(&id).await, Ok(false));
}

pub async fn progress_shows_until_its_board_or_session_goes(store: &Store) {
    let (job, status) = (store.cluster().await, store.cluster().await);
    let progress = RepairProgress {
        job: "drain of \"é\"".to_owned(),
        bytes_total: u64::MAX,
        blockers: vec![(7, "why\nnot".to_owned())],
        ..RepairProgress::default()
    };
    let (dropped, kept) = (job.progress_board(), job.progress_board());
    dropped.show(&RepairProgress::default()).await.unwrap();
    kept.show(&RepairProgress::default()).await.unwrap();
    kept.show(&progress).await.unwrap();
    assert_eq!(
        status.repair_progress().await,
        Ok(vec![RepairProgress::default(), progress.clone()])
    );
    drop(dropped);
    while status.repair_progress().await != Ok(vec![progress.clone()]) {}
    job.close().await;
    assert_eq!(status.repair_progress().await, Ok(vec![]));
}
