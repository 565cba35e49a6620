use std::time::Duration;

use bursar_client::CreateLedger;
use bursar_metadata::Check;
use bursar_metadata::backend::NewKey;
use bursar_repair::{AutorecoveryConfig, Drain, Error, Obstacle, Rebalance};

use crate::drain::drain;
use crate::rig::*;

const ISOLATED: &str =
    "org.apache.pulsar.bookie.rackawareness.IsolatedBookieEnsemblePlacementPolicy";

fn asking(ledger: CreateLedger, class: &str) -> CreateLedger {
    let config =
        format!(r#"{{"policyClass":"{class}","properties":{{"isolationBookieGroups":"gold"}}}}"#);
    ledger.custom("EnsemblePlacementPolicyConfig", config)
}

#[tokio::test]
async fn copies_that_a_racks_outage_gathered_in_the_other_are_reported_and_spread_again() {
    let mut rig = Rig::in_racks("aaaabb").await;
    let narrow = rig.closed(&[0, 4], 10).await;
    let wide = rig.fill(rig.create(&[0, 4, 1, 5]).quorum(4, 2, 2), 40).await;
    let placement_check_interval = Some(Duration::from_hours(1));
    let config = AutorecoveryConfig { placement_check_interval, ..AutorecoveryConfig::default() };
    let reporting = rig.daemon(config.clone()).await;
    for bookie in [4, 5] {
        rig.cluster.kill(bookie).await;
    }
    for (ledger, bookie) in [(narrow, 4), (wide, 4), (wide, 5)] {
        rig.until_replaced(ledger, bookie).await;
    }
    rig.until_queue_is(&[]).await;
    for bookie in [4, 5] {
        rig.cluster.restart(bookie).await.unwrap();
    }
    rig.metadata.set_last_check_millis(Check::Placement, 1).await.unwrap();
    eventually("both are reported", async || reporting.monitor().stats().misplaced_ledgers == 2)
        .await;
    assert!(rig.queue().await.is_empty());
    reporting.stop().await;

    rig.metadata.set_last_check_millis(Check::Placement, 1).await.unwrap();
    let repairing = rig.daemon(AutorecoveryConfig { repair_placement: true, ..config }).await;
    eventually("both are moved", async || repairing.monitor().stats().ledgers_repaired == 2).await;
    for ledger in [narrow, wide] {
        let in_b: Vec<_> =
            rig.ensembles(ledger).await[0].iter().map(|&bookie| bookie >= 4).collect();
        assert!(in_b.windows(2).all(|pair| pair[0] != pair[1]), "{in_b:?}");
    }
    rig.assert_whole(&[narrow, wide]).await;
}

#[tokio::test]
async fn a_drain_keeps_each_write_set_on_as_many_racks() {
    let rig = Rig::in_racks("abcabc").await;
    let ledgers = rig.many_closed(10, &[0, 1, 2], 2).await;
    assert_eq!(finish(drain(&rig, &[0, 1]).start(&rig.client)).await.blocked, []);
    for ledger in ledgers {
        assert_eq!(rig.ensembles(ledger).await, [[3, 4, 2]]);
    }
}

#[tokio::test]
async fn a_drain_takes_a_ledger_from_three_racks_to_two_only_if_allowed() {
    let rig = Rig::in_racks("abcb").await;
    let writer = rig.create(&[0, 1, 2]).await.unwrap();
    let refusal = drain(&rig, &[0]).start(&rig.client).finished().await;
    assert!(matches!(refusal, Err(Error::WriterStranded { .. })), "{refusal:?}");
    let ledger = writer.close().await.unwrap().id;
    let blocker = finish(drain(&rig, &[0]).start(&rig.client)).await.blocked.remove(0);
    assert!(blocker.to_string().contains("narrow the spread"), "{blocker}");
    assert_eq!(rig.ensembles(ledger).await, [[0, 1, 2]]);
    finish(Drain { allow_worse_placement: true, ..drain(&rig, &[0]) }.start(&rig.client)).await;
    assert_eq!(rig.ensembles(ledger).await, [[3, 1, 2]]);
}

#[tokio::test]
async fn a_rebalance_narrows_no_spread_even_where_the_policy_would_allow_it() {
    let rig = Rig::in_racks("abca").await;
    rig.many_closed(12, &[0, 1, 2], 2).await;
    let report = finish(Rebalance::default().start(&rig.client)).await;
    assert!(!report.moves.is_empty() && report.moves.iter().all(|it| it.from == rig.ids[0]));
}

#[tokio::test]
async fn all_three_keep_to_a_ledgers_isolation_group() {
    let mut rig = Rig::new(6).await;
    let [a, b, c, d] = [0, 1, 2, 3].map(|bookie| &rig.ids[bookie]);
    let groups = format!(r#"{{"gold":{{"{a}":{{}},"{b}":{{}},"{c}":{{}},"{d}":{{}}}}}}"#);
    rig.backend().await.create(&[NewKey::lasting("../bookies", groups)]).await.unwrap();
    let mut ledgers = Vec::new();
    for _ in 0..8 {
        ledgers.push(rig.fill(asking(rig.create(&[0, 1]), ISOLATED), 2).await);
    }
    let report = finish(Rebalance::default().start(&rig.client)).await;
    assert!(
        !report.moves.is_empty() && report.moves.iter().all(|it| rig.ids[2..4].contains(&it.to))
    );
    assert_eq!(finish(drain(&rig, &[0]).start(&rig.client)).await.blocked, []);
    rig.cluster.kill(1).await;
    let _daemon = rig.daemon(AutorecoveryConfig::default()).await;
    for ledger in ledgers {
        rig.until_replaced(ledger, 1).await;
        assert!(rig.names(ledger, 2).await && rig.names(ledger, 3).await);
    }
}

#[tokio::test]
async fn all_three_refuse_by_name_a_policy_that_they_lack() {
    let mut rig = Rig::new(3).await;
    for _ in 0..3 {
        rig.fill(asking(rig.create(&[0, 1]), "com.example.Special"), 2).await;
    }
    let rebalanced = finish(Rebalance::default().start(&rig.client)).await;
    for report in [rebalanced, finish(drain(&rig, &[0]).start(&rig.client)).await] {
        assert!(report.moves.is_empty());
        assert!(
            matches!(&report.blocked[0].obstacle, Obstacle::Policy(why) if why.contains("com.example.Special"))
        );
    }
    rig.cluster.kill(0).await;
    let daemon = rig.daemon(AutorecoveryConfig::default()).await;
    let blockers = || daemon.monitor().stats().progress.blockers;
    eventually("it is blocked", async || !blockers().is_empty()).await;
    assert!(blockers()[0].1.contains("com.example.Special"));
}
