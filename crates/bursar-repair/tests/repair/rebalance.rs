use bursar_repair::{Rebalance, Report};

use crate::rig::*;

fn entries_after(report: &Report) -> Vec<u64> {
    report.loads.iter().map(|load| load.bytes_after / ENTRY_BYTES).collect()
}

#[tokio::test]
async fn a_rebalance_fills_new_bookies_as_planned_and_then_has_nothing_to_do() {
    let rig = Rig::new(5).await;
    let ledgers = rig.many_closed(20, &[0, 1, 2], 10).await;
    let writer = rig.create(&[0, 1, 2]).await.unwrap();
    append(&writer, 0..10).await;

    let plan = finish(Rebalance { dry_run: true, ..Rebalance::default() }.start(&rig.client)).await;
    assert_eq!(entries_after(&plan), [120; 5]);
    assert_eq!(rig.ensembles(plan.moves[0].ledger).await, [[0, 1, 2]]);

    assert_eq!(finish(Rebalance::default().start(&rig.client)).await, plan);
    rig.assert_whole(&ledgers).await;
    assert_eq!(rig.ensembles(writer.id()).await, [[0, 1, 2]]);
    let again = finish(Rebalance::default().start(&rig.client)).await;
    assert_eq!((entries_after(&again), again.moves), (vec![120; 5], vec![]));
}

#[tokio::test]
async fn a_stopped_rebalance_resumes_and_leaves_a_drained_bookie_empty() {
    let rig = Rig::new(3).await;
    let ledgers = rig.many_closed(4, &[0], 100).await;
    rig.metadata.set_draining(&rig.ids[2], true).await.unwrap();
    rig.set_rate(10 * ENTRY_BYTES).await;
    let job = Rebalance::default().start(&rig.client);
    eventually("it is copying", async || job.progress().bytes_done > 0).await;
    assert_eq!((job.progress().ledgers_total, job.progress().bytes_total), (2, 200 * ENTRY_BYTES));
    job.stop().await;

    rig.set_rate(0).await;
    assert_eq!(entries_after(&finish(Rebalance::default().start(&rig.client)).await), [200, 200]);
    rig.assert_whole(&ledgers).await;
}
