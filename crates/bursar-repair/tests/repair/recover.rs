use std::num::NonZeroU64;

use bursar_client::LedgerId;
use bursar_repair::{Blocker, Error, Recover, ledgers_on};

use crate::rig::*;

fn ids(blockers: &[Blocker]) -> Vec<LedgerId> {
    blockers.iter().map(|blocker| blocker.ledger).collect()
}

#[tokio::test]
async fn a_recovery_does_as_much_as_its_options_allow() {
    let mut rig = Rig::new(3).await;
    let (first, second) = (rig.closed(&[0, 1], 5).await, rig.closed(&[0, 1], 5).await);
    let lost = rig.closed(&[0], 5).await;
    let writer = rig.create(&[0, 1]).await.unwrap();
    append(&writer, 0..5).await;
    let open = writer.id();
    rig.cluster.kill(0).await;
    let recover = Recover { bookies: rig.named(&[0]), ..Recover::default() };
    let run = async |recover: Recover| finish(recover.start(&rig.client)).await;
    let left = async || {
        let ledgers = ledgers_on(&rig.client, &rig.named(&[0])).await.unwrap();
        ledgers.iter().map(|ledger| ledger.id).collect::<Vec<_>>()
    };

    let typo = Recover { bookies: vec!["typo".parse().unwrap()], ..Recover::default() };
    assert!(matches!(typo.start(&rig.client).finished().await, Err(Error::UnknownBookie(_))));

    let plan = run(Recover { dry_run: true, ..recover.clone() }).await;
    assert_eq!((plan.moves.len(), plan.fenced), (4, vec![open]));
    assert_eq!(left().await, [first, second, lost, open]);

    run(Recover { ledger: Some(first), ..recover.clone() }).await;
    assert_eq!(left().await, [second, lost, open]);

    let report = run(Recover { skip_open: true, ..recover.clone() }).await;
    assert_eq!((ids(&report.blocked), ids(&report.skipped)), (vec![lost], vec![open]));
    assert_eq!(left().await, [lost, open]);

    let report = run(Recover { skip_unrecoverable: true, ..recover }).await;
    assert_eq!((ids(&report.blocked), ids(&report.skipped)), (vec![], vec![lost]));
    assert_eq!((report.fenced, left().await), (vec![open], vec![lost]));
    rig.assert_whole(&[first, second, open]).await;
}

#[tokio::test]
async fn two_jobs_share_the_clusters_rate() {
    let rig = Rig::new(4).await;
    let ledgers = rig.many_closed(2, &[0, 1], 2000).await;
    rig.set_rate(20 * ENTRY_BYTES).await;
    let recover =
        |&id| Recover { bookies: rig.named(&[0]), ledger: Some(id), ..Recover::default() };
    let jobs: Vec<_> = ledgers.iter().map(|id| recover(id).start(&rig.client)).collect();
    let speeds = || jobs.iter().map(|job| job.progress().bytes_per_second / ENTRY_BYTES);
    eventually("each has about half", async || speeds().all(|speed| (5..14).contains(&speed)))
        .await;
}

#[tokio::test]
async fn a_jobs_own_rate_holds_it_back() {
    let rig = Rig::new(3).await;
    rig.closed(&[0, 1], 2000).await;
    let bytes_per_second = NonZeroU64::new(10 * ENTRY_BYTES);
    let job = Recover { bookies: rig.named(&[0]), bytes_per_second, ..Recover::default() }
        .start(&rig.client);
    eventually("it has a speed", async || job.progress().bytes_per_second > 0).await;
    assert!(job.progress().bytes_per_second < 12 * ENTRY_BYTES, "{job:?}");
}
