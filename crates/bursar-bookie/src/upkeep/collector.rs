//! Drops deleted ledgers. A listing only picks the candidates: each drop rests on an up-to-date
//! read of that id, in the cluster that holds this bookie's cookie.

use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use bursar_protocol::LedgerId;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::Instant;

use super::forced::ForcedCollection;
use super::{Result, Upkeep};

const MIN_REST: Duration = Duration::from_secs(10);
/// A pass is followed by a rest this many times as long, which spares the metadata store.
const REST_FACTOR: u32 = 10;
/// Few enough that none is evicted from memory before it is dropped.
const LEDGERS_PER_CHECK: usize = 500;
/// Leaves most of the store's lookups to clients.
const LOADS_AT_ONCE: usize = 4;

pub(crate) async fn run(upkeep: Upkeep, max_rest: Duration, forced: Arc<ForcedCollection>) {
    let mut rest = MIN_REST;
    loop {
        forced.rest(&upkeep.store, rest.min(max_rest)).await;
        let began = Instant::now();
        let dropping = collect(&upkeep).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "deleted ledgers were not collected");
            Duration::ZERO
        });
        rest = MIN_REST.max(began.elapsed().saturating_sub(dropping) * REST_FACTOR);
    }
}

/// Returns the time that went into dropping ledgers, as against looking for them.
async fn collect(upkeep: &Upkeep) -> Result<Duration> {
    let mut listed = upkeep.metadata.list_ledgers().peekable();
    let mut held = upkeep.held();
    let (mut dropped, mut dropping) = (0, Duration::ZERO);
    while let Some(page) = held.try_next().await? {
        let mut candidates = Vec::new();
        for (ledger, _) in page {
            let mut is_listed = false;
            let is_due =
                |id: &bursar_metadata::Result<_>| id.as_ref().ok().is_none_or(|id| *id <= ledger);
            while let Some(id) = Pin::new(&mut listed).next_if(is_due).await {
                is_listed = id? == ledger;
            }
            candidates.extend((!is_listed).then_some(ledger));
        }
        let began = Instant::now();
        for candidates in candidates.chunks(LEDGERS_PER_CHECK) {
            dropped += drop_missing(upkeep, candidates).await?;
        }
        dropping += began.elapsed();
    }
    if dropped > 0 {
        tracing::info!(dropped, "collected deleted ledgers");
    }
    if !upkeep.note_newest_ledger().await? {
        upkeep.prove_cluster().await?;
    }
    Ok(dropping)
}

/// A ledger that is written to after it is loaded here is not dropped, so one that is created
/// again under the same id keeps its entries.
async fn drop_missing(upkeep: &Upkeep, candidates: &[LedgerId]) -> Result<usize> {
    upkeep.store.room_for_drops().await;
    let loads = stream::iter(candidates.to_vec()).map(|ledger| upkeep.store.load(ledger));
    let loaded: Vec<_> = loads.buffered(LOADS_AT_ONCE).try_collect().await?;
    upkeep.prove_cluster().await?;
    let mut dropped = 0;
    for (ledger, found) in upkeep.look_up(candidates).await? {
        let loaded = loaded[candidates.partition_point(|candidate| *candidate < ledger)];
        dropped += usize::from(found.is_none() && upkeep.store.drop_ledger(loaded));
    }
    Ok(dropped)
}
