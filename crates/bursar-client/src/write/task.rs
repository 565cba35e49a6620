//! A writer's one task: it takes batches from the intake, and sees them to the bookies.

use std::sync::Arc;

use bursar_metadata::{Fragment, LedgerMetadata, LedgerState, Version, Versioned};
use futures::FutureExt;
use futures::future::{BoxFuture, OptionFuture};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::force::Forcer;
use super::idle_lac::IdleLac;
use super::intake::{Ending, Handover, Intake};
use super::meter::Meter;
use crate::alarm::Alarm;
use crate::cluster::Cluster;
use crate::replicate::{Backlog, Replication, Route};
use crate::{Error, Result, transition};

pub(super) struct WriterTask {
    cluster: Arc<Cluster>,
    intake: Arc<Intake>,
    route: Route,
    /// As this writer last stored or saw it.
    ledger: Versioned<LedgerMetadata>,
}

/// However the task ends, nobody is left waiting.
impl Drop for WriterTask {
    fn drop(&mut self) {
        self.intake.fail(&Error::ClientClosed);
    }
}

impl WriterTask {
    pub(super) fn new(
        cluster: Arc<Cluster>,
        intake: Arc<Intake>,
        route: Route,
        ledger: Versioned<LedgerMetadata>,
    ) -> Self {
        Self { cluster, intake, route, ledger }
    }

    pub(super) async fn run(mut self, report: oneshot::Sender<Result<LedgerMetadata>>) {
        let (cluster, patience) = (self.cluster.clone(), self.cluster.settings.append_timeout);
        let mut replication =
            Replication::new(cluster, &self.ledger.value, 0, self.route, patience);
        let failure = self.replicate(&mut replication).await.err();
        if let Some(cause) = &failure {
            self.intake.fail(cause);
        }
        replication.queue_repair().await;
        let (ending, end) = self.intake.ended().await;
        let gap = self.intake.gap();
        if let Some(gap) = &gap {
            self.intake.fail(gap);
        }
        if ending != Ending::Close {
            return;
        }
        let outcome = match failure {
            Some(cause) if self.intake.synced.confirmed() < end.entry => Err(cause),
            _ => {
                let last_entry = end.entry.checked_sub(1);
                let end = LedgerState::Closed { last_entry, length: end.ledger_bytes };
                let close = |ledger: &mut _| transition::close(ledger, end);
                update(&self.cluster, self.ledger.clone(), close).await.map(|closed| closed.value)
            }
        };
        // The caller may have stopped waiting.
        let _ = report.send(outcome.and_then(|closed| gap.map_or(Ok(closed), Err)));
    }

    /// Returns once the caller has let go and every entry is confirmed.
    async fn replicate(&mut self, replication: &mut Replication) -> Result<()> {
        let (cluster, intake) = (self.cluster.clone(), self.intake.clone());
        let (ledger, striping) = (self.ledger.value.id, self.ledger.value.quorum);
        replication.machine.ack_spread = cluster.ack_spread(&self.ledger.value).await?;
        let mut backlog = Backlog::new();
        let mut forcer = (self.route == Route::DeferredSync).then(|| Forcer::new(ledger));
        let mut idle_lac = IdleLac::new(striping);
        let mut meter = Meter::new(cluster.clone(), intake.progress.clone());
        let mut storing = None;
        let mut linger_until = None;
        let mut linger = Alarm::new();
        loop {
            let now = Instant::now();
            let confirmed = replication.machine.confirmed();
            let Handover { batches, end, force_below, ending } =
                intake.hand_over(backlog.batch_start(confirmed));
            let took_entries = !batches.is_empty();
            meter.advance(end, now);
            backlog.extend(batches, end);
            replication.machine.extend_to(end.entry, now);
            replication.forgive_failing(cluster.memory.is_tight(), now);
            backlog.drop_below(replication.machine.oldest_needed());
            if let Some(forcer) = &mut forcer {
                let wanted = if ending.is_some() { end.entry } else { force_below };
                intake.synced.confirm(forcer.act(replication, end.entry, wanted)?);
            }
            let synced = intake.synced.confirmed();
            replication.act(now, |shipment| backlog.ship(ledger, striping, shipment))?;
            idle_lac.act(&cluster, &intake.keys, replication.ensemble(), synced, end.entry, now);

            if ending.is_some() && synced == end.entry {
                // Bookies outside the ack quorum get a while to take their copies, too.
                let timeout = cluster.settings.transport.request_timeout;
                let deadline = *linger_until.get_or_insert_with(|| now.checked_add(timeout));
                let readers_know = ending == Some(Ending::Close) || idle_lac.is_settled();
                if replication.machine.is_fully_copied() && readers_know
                    || deadline.is_some_and(|deadline| deadline <= now)
                {
                    return Ok(());
                }
                linger.set(deadline);
            }
            if took_entries {
                // Lets the sockets' tasks run, and the next batch grow.
                tokio::task::yield_now().await;
            }

            tokio::select! {
                biased;
                Some(stored) = OptionFuture::from(storing.as_mut()) => {
                    storing = None;
                    self.ledger = stored?;
                    replication.machine.ack_spread = cluster.ack_spread(&self.ledger.value).await?;
                    replication.adopt(self.ledger.value.last_fragment().clone());
                }
                () = idle_lac.wait() => {}
                event = replication.wait() => {
                    // What was confirmed just before a fence still counts.
                    intake.progress.confirm(replication.machine.confirmed());
                    if let Some(fragment) = event? {
                        cluster.metrics.ensemble_changes.add(1);
                        storing = Some(self.store(fragment));
                    }
                }
                Some(()) = OptionFuture::from(forcer.as_mut().map(Forcer::wait)) => {}
                () = intake.work.notified() => {}
                () = std::future::poll_fn(|context| linger.poll(context)) => {}
            }
            intake.progress.confirm(replication.machine.confirmed());
        }
    }

    fn store(&self, fragment: Fragment) -> BoxFuture<'static, Result<Versioned<LedgerMetadata>>> {
        let (cluster, ledger) = (self.cluster.clone(), self.ledger.clone());
        async move {
            let change = |ledger: &mut _| transition::change_ensemble(ledger, &fragment);
            let (id, entry) = (ledger.value.id, fragment.first_entry);
            update(&cluster, ledger, change).await.map_err(|error| match error {
                Error::NoSuchLedger { .. } | Error::Fenced { .. } => Error::Fenced { ledger: id },
                error => Error::NoAckQuorum { ledger: id, entry, reason: error.to_string() },
            })
        }
        .boxed()
    }
}

/// A version alone does not show that the ledger is still this writer's, since its id may have been
/// used again. The first one does, for no ledger with a chosen id stays at it.
async fn update(
    cluster: &Cluster,
    mut ledger: Versioned<LedgerMetadata>,
    edit: impl Fn(&mut LedgerMetadata) -> Result<()>,
) -> Result<Versioned<LedgerMetadata>> {
    if ledger.version != Version(0) {
        ledger = cluster.reread(&ledger.value).await?;
    }
    cluster.update(ledger, edit).await
}
