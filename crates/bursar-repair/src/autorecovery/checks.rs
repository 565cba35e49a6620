//! The auditor's periodic checks, which queue what they find.

use std::num::NonZeroU64;
use std::time::Duration;

use bursar_client::placement::Adherence;
use bursar_client::{LedgerId, LedgerMetadata};
use bursar_metadata::{Check, Result};
use futures::{StreamExt, TryStreamExt, future, stream};
use tokio::time::sleep;

use super::{Daemon, spread};
use crate::Obstacle;
use crate::checker::Depth;
use crate::context::Context;
use crate::held::confirmed_end;
use crate::part::Part;
use crate::throttle::slower;

/// A check that has never run waits this long at most, since a new auditor may have more urgent work.
const FIRST_WAIT: Duration = Duration::from_mins(10);
const RETRY: Duration = Duration::from_secs(10);
/// Checks are background work, whatever repair may use.
const BYTES_PER_SECOND: u64 = 64 << 20;
const LEDGERS_AT_ONCE: usize = 8;
/// The cursor moves on after each page.
const LEDGERS_PER_PAGE: usize = 256;

pub(super) async fn run(daemon: &Daemon) {
    let config = &daemon.config;
    let intervals = [
        (Check::AllLedgers, config.ledger_check_interval),
        (Check::Placement, config.placement_check_interval),
        (Check::Replicas, config.replicas_check_interval),
    ];
    let repeat = |(check, interval): (_, Option<_>)| Some(repeat(daemon, check, interval?));
    future::join_all(intervals.into_iter().filter_map(repeat).collect::<Vec<_>>()).await;
}

/// Keeps to the time in the metadata store, which earlier auditors and the shell also write.
async fn repeat(daemon: &Daemon, check: Check, interval: Duration) {
    let (metadata, env) = (&daemon.context.metadata, daemon.context.client.env());
    let mut times = metadata.watch_last_check_millis(check);
    let Some(mut last) = times.next().await else { return };
    loop {
        let since = |millis| Duration::from_millis(env.unix_millis().saturating_sub(millis));
        let wait = match last {
            Ok(Some(millis)) => interval.saturating_sub(since(millis)),
            Ok(None) => interval.min(FIRST_WAIT),
            Err(_) => Duration::MAX,
        };
        tokio::select! {
            biased;
            time = times.next() => match time {
                Some(time) => last = time,
                None => return,
            },
            () = sleep(wait) => match check_all(daemon, check).await {
                Ok(millis) => last = Ok(Some(millis)),
                Err(error) => {
                    tracing::warn!(?check, %error, "a periodic check failed");
                    sleep(RETRY).await;
                }
            },
        }
    }
}

/// Returns when it finished.
async fn check_all(daemon: &Daemon, check: Check) -> Result<u64> {
    let Context { client, metadata, holder, metrics, .. } = &*daemon.context;
    let job = match check {
        Check::AllLedgers => "check of all ledgers",
        Check::Placement => "check of placement",
        Check::Replicas => "check of entry lists",
    };
    let rate = slower(daemon.config.bytes_per_second, NonZeroU64::new(BYTES_PER_SECOND));
    let context = Context::new(client, job.to_owned(), holder.clone(), rate, metrics.clone());
    let wanting = context.attend(count_wanting(daemon, &context, check)).await?;
    if check == Check::Placement {
        metrics.misplaced.set(wanting as i64);
    }
    tracing::info!(wanting, "finished a {job}");
    let now = client.env().unix_millis();
    metadata.set_last_check_millis(check, now).await.map(|()| now)
}

async fn count_wanting(daemon: &Daemon, context: &Context, check: Check) -> Result<usize> {
    let Context { metadata, tracker, metrics, .. } = context;
    // Reading a large cluster may take longer than any one auditor lasts.
    let resumes = check == Check::AllLedgers;
    let first = if resumes { metadata.check_cursor().await?.unwrap_or(0) } else { 0 };
    let ids = metadata.list_ledgers().try_filter(|&id| future::ready(id >= first));
    let ids: Vec<_> = ids.try_collect().await?;
    ids.iter().for_each(|&id| tracker.expect(id, Some(0)));
    let check_one = |(id, ledger): (LedgerId, Result<Option<LedgerMetadata>>)| async move {
        daemon.pace.pay(1).await;
        let outcome = match (ledger, check) {
            (Err(error), _) => Err(error.into()),
            (Ok(None), _) => Ok(false),
            (Ok(Some(ledger)), Check::AllLedgers) => lacks(context, &ledger, Depth::Read).await,
            (Ok(Some(ledger)), Check::Replicas) => lacks(context, &ledger, Depth::List).await,
            (Ok(Some(ledger)), Check::Placement) => is_misplaced(daemon, &ledger).await,
        };
        tracker.finish(id);
        metrics.ledgers_checked.add(1);
        outcome.inspect_err(|obstacle| tracing::warn!(ledger = id, %obstacle, "not checked"))
            == Ok(true)
    };
    let mut wanting = 0;
    for (page, number) in ids.chunks(LEDGERS_PER_PAGE).zip(0..) {
        if resumes && number > 0 {
            metadata.set_check_cursor(Some(page[0])).await?;
        }
        let found = page.iter().copied().zip(metadata.ledgers_up_to_date(page).await?);
        let verdicts = stream::iter(found).map(check_one).buffer_unordered(LEDGERS_AT_ONCE);
        wanting += verdicts.filter(|&is_wanting| future::ready(is_wanting)).count().await;
    }
    if resumes {
        metadata.set_check_cursor(None).await?;
    }
    Ok(wanting)
}

/// Lost bookies are left to the audit, which knows how long to wait for them.
async fn lacks(context: &Context, ledger: &LedgerMetadata, depth: Depth) -> Result<bool, Obstacle> {
    let (mut parts, mut short, mut unchecked) = (Part::settled(ledger), Vec::new(), Ok(false));
    if !ledger.is_closed() {
        match confirmed_end(context, ledger).await {
            Ok(end) => parts.extend(Part::open(ledger, end)),
            Err(obstacle) => unchecked = Err(obstacle),
        }
    }
    for part in parts {
        if !short.contains(&part.bookie) && context.registry().await?.contains(&part.bookie) {
            match context.holes(ledger, &part, depth).await {
                Ok(holes) => short.extend((!holes.is_empty()).then_some(part.bookie)),
                Err(obstacle) => unchecked = Err(obstacle),
            }
        }
    }
    if short.is_empty() {
        return unchecked;
    }
    tracing::warn!(ledger = ledger.id, bookies = ?short, "entries are missing or bad");
    context.metadata.mark_underreplicated(ledger.id, &short).await?;
    Ok(true)
}

async fn is_misplaced(daemon: &Daemon, ledger: &LedgerMetadata) -> Result<bool, Obstacle> {
    let (context, mut is_misplaced) = (&daemon.context, false);
    for part in Part::settled(ledger).into_iter().filter(|part| part.place == 0) {
        let ensemble = part.ensemble(ledger);
        if context.client.adherence(ledger, ensemble).await? == Adherence::Broken {
            tracing::warn!(ledger = ledger.id, ?ensemble, "a fragment breaks the placement policy");
            is_misplaced = true;
        }
    }
    if is_misplaced
        && daemon.config.repair_placement
        && !spread::plan(context, ledger).await?.is_empty()
    {
        context.metadata.mark_underreplicated(ledger.id, &[]).await?;
    }
    Ok(is_misplaced)
}
