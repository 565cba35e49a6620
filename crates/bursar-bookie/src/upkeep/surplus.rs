//! Drops copies of closed ledgers whose metadata no longer names this bookie.
//!
//! Repair copies a ledger here before the metadata says so. Workers hold the ledger's lock
//! meanwhile, but BookKeeper's `recover` command does not, so a copy must also have stayed
//! unchanged for a while.

use std::time::Duration;

use bursar_metadata::LedgerMetadata;
use bursar_protocol::LedgerId;
use futures::TryStreamExt;
use tokio::time::sleep;

use super::{Result, Upkeep};

const GRACE: Duration = Duration::from_secs(600);
/// Between pages of about a thousand metadata reads.
const PACE: Duration = Duration::from_secs(1);

pub(crate) async fn run(upkeep: Upkeep, interval: Duration) {
    let grace = GRACE.min(interval);
    sleep(grace).await;
    loop {
        if let Err(error) = sweep(&upkeep, grace).await {
            tracing::warn!(%error, "surplus copies were not collected");
        }
        sleep(interval).await;
    }
}

async fn sweep(upkeep: &Upkeep, grace: Duration) -> Result<()> {
    let mut sighted = Vec::new();
    let mut held = upkeep.held();
    while let Some(page) = held.try_next().await? {
        let ids: Vec<_> = page.iter().map(|(ledger, _)| *ledger).collect();
        for (ledger, found) in upkeep.look_up(&ids).await? {
            if is_surplus(upkeep, found.as_ref()) {
                sighted
                    .extend(upkeep.store.revision(ledger).await.map(|revision| (ledger, revision)));
            }
        }
        sleep(PACE.min(grace)).await;
    }
    if !sighted.is_empty() {
        sleep(grace).await;
    }
    for (ledger, revision) in sighted {
        if let Some(lock) = upkeep.metadata.try_lock_ledger(ledger, &upkeep.cookie.bookie).await? {
            drop_if_unchanged(upkeep, ledger, revision).await?;
            lock.release().await;
        }
    }
    Ok(())
}

/// Losing the lock does no harm: a copy that then arrives keeps the ledger from being dropped.
async fn drop_if_unchanged(upkeep: &Upkeep, ledger: LedgerId, revision: u64) -> Result<()> {
    let loaded = upkeep.store.load(ledger).await?;
    upkeep.store.force(ledger).await?;
    if upkeep.store.revision(ledger).await != Ok(revision) {
        return Ok(());
    }
    upkeep.prove_cluster().await?;
    let found = upkeep.metadata.ledger_up_to_date(ledger).await?.map(|found| found.value);
    if is_surplus(upkeep, found.as_ref()) && upkeep.store.drop_ledger(loaded) {
        tracing::info!(ledger, "dropped a surplus copy");
    }
    Ok(())
}

fn is_surplus(upkeep: &Upkeep, ledger: Option<&LedgerMetadata>) -> bool {
    ledger.is_some_and(|ledger| ledger.is_closed() && !ledger.names(&upkeep.cookie.bookie))
}
