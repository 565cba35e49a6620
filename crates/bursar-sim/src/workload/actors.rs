//! What clients do. Any call may fail while faults strike: the checkers judge what succeeds.

use std::sync::Arc;

use bursar_client::Client;
use bursar_metadata::Quorum;
use bursar_protocol::LedgerId;
use futures::future::join_all;

use super::Stage;
use crate::{ClientNode, Writer};

const HUGE_ENTRY_BYTES: usize = 3 << 20;

/// Runs a client until the end, and another in its place whenever it is killed.
pub(super) async fn keep_client_at_work(stage: &Arc<Stage>) {
    while !stage.is_over() {
        let builder = Client::builder()
            .memory_bytes(stage.plan.client_memory_bytes)
            .request_timeout(stage.plan.request_timeout);
        let client = stage.cluster.client_from(builder).await;
        stage.clients.lock().push(client.clone());
        client.process().run(work(stage.clone(), client.clone())).await;
        stage.clients.lock().retain(|other| other.machine() != client.machine());
    }
}

async fn work(stage: Arc<Stage>, client: ClientNode) {
    let plan = &stage.plan;
    futures::join!(
        join_all((0..plan.writers).map(|_| write(&stage, &client))),
        join_all((0..plan.readers).map(|_| read(&stage, &client))),
        join_all((0..plan.recoverers).map(|_| recover(&stage, &client))),
        join_all((0..plan.deleters).map(|_| delete(&stage, &client))),
    );
    stage.is_mended.wait_for(|is_mended| is_mended.then_some(())).await;
    if let Err(error) = use_every_bookie(&stage, &client).await {
        let world = stage.cluster.world();
        world.fail(format_args!("{} has not got over the faults: {error}", client.machine()));
    }
    client.close().await;
}

async fn use_every_bookie(stage: &Stage, client: &ClientNode) -> bursar_client::Result<()> {
    let all = stage.plan.bookies;
    let mut writer = client.create(all, all, all).await?;
    writer.append(100).await?;
    let ledger = writer.close().await?.id;
    client.read(ledger, 0).await.map(drop)
}

async fn write(stage: &Stage, client: &ClientNode) {
    let world = stage.cluster.world();
    while stage.rest(500).await {
        let Quorum { ensemble, write, ack } = world.pick(&stage.plan.quorums);
        let Ok(mut writer) = client.create(ensemble, write, ack).await else { continue };
        fill(stage, &mut writer).await;
        // The rest are abandoned, open.
        if !world.one_in(4) {
            let _ = writer.close().await;
        }
    }
}

/// Writes in bursts, and only sometimes waits for one to be acknowledged.
async fn fill(stage: &Stage, writer: &mut Writer) {
    let world = stage.cluster.world();
    let pause_ms = world.pick(&[5, 100, 400, 1500]);
    for _ in 0..world.size(0..=12) {
        for _ in 0..world.pick(&[1, 1, 3, 12]) {
            let is_huge = stage.plan.has_huge_entries && world.one_in(50);
            let most = if is_huge { HUGE_ENTRY_BYTES } else { stage.plan.max_entry_bytes };
            let len = world.size(0..=most) >> world.size(0..=2);
            let Ok(append) = writer.send(len).await else { return };
            if world.one_in(6) && append.await.is_err() {
                return;
            }
        }
        if !stage.rest(pause_ms).await {
            return;
        }
    }
}

/// Usually one of the newest, which are likely still to have a writer, and other recoverers.
fn choose_ledger(stage: &Stage) -> Option<LedgerId> {
    let (world, ledgers) = (stage.cluster.world(), stage.cluster.live_ledgers());
    let first = if world.one_in(4) { 0 } else { ledgers.len().saturating_sub(3) };
    (!ledgers.is_empty()).then(|| world.pick(&ledgers[first..]))
}

async fn read(stage: &Stage, client: &ClientNode) {
    while stage.rest(1000).await {
        let Some(ledger) = choose_ledger(stage) else { continue };
        let Ok(next) = client.read(ledger, 0).await else { continue };
        stage.rest(200).await;
        let _ = client.read(ledger, next.saturating_sub(1)).await;
    }
}

async fn recover(stage: &Stage, client: &ClientNode) {
    let world = stage.cluster.world();
    while stage.rest(4000).await {
        let Some(ledger) = choose_ledger(stage) else { continue };
        let clients = stage.clients.lock().clone();
        if world.one_in(2) {
            let rival = world.pick(&clients);
            let process = rival.process().clone();
            drop(process.run(async move { rival.recover(ledger).await }));
            stage.rest(10).await;
        }
        let _ = client.recover(ledger).await;
    }
}

async fn delete(stage: &Stage, client: &ClientNode) {
    while stage.rest(4000).await {
        let Some(ledger) = choose_ledger(stage) else { continue };
        // Deleting a fenced ledger takes the fence away from under its writer.
        if stage.cluster.world().one_in(2) {
            let _ = client.recover(ledger).await;
        }
        let _ = client.delete(ledger).await;
    }
}
