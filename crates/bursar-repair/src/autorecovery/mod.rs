//! The daemon: a worker, and a candidate for auditor.

mod auditor;
mod checks;
mod heal;
mod spread;
mod worker;

use std::fmt;
use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use bursar_client::{BookieId, Client};
use bursar_metadata::Candidate;
use bursar_runtime::metrics::Exposition;
use futures::{FutureExt, StreamExt, future};
use tokio::sync::oneshot;
use tokio::time::{sleep, timeout};

use crate::Progress;
use crate::context::Context;
use crate::throttle::Throttle;

/// After the metadata store has failed.
const RETRY: Duration = Duration::from_secs(1);
/// How long a stop waits to withdraw its vote, which otherwise ends with the session.
const GOODBYE: Duration = Duration::from_secs(2);

/// How [`Autorecovery`] behaves. The defaults are BookKeeper's.
#[derive(Clone, Debug)]
pub struct AutorecoveryConfig {
    /// How long to wait for one lost bookie to return. This only seeds the cluster's own value.
    pub lost_bookie_delay: Duration,
    /// Between audits that no lost bookie has prompted; `None` never.
    pub bookie_check_interval: Option<Duration>,
    /// Between readings of every copy; `None` never.
    pub ledger_check_interval: Option<Duration>,
    /// Between comparisons of every ensemble with the placement policy; `None` never.
    pub placement_check_interval: Option<Duration>,
    /// Between comparisons of every entry list with the metadata; `None` never.
    pub replicas_check_interval: Option<Duration>,
    /// How long a writer has to move away from a lost bookie before it is fenced.
    pub open_ledger_grace: Duration,
    /// The wait after a failed repair doubles from a second up to this.
    pub longest_backoff: Duration,
    /// Whether to move the copies that break the placement policy.
    pub repair_placement: bool,
    /// This daemon's own limit, besides its share of the cluster's.
    pub bytes_per_second: Option<NonZeroU64>,
    /// How many ledgers it marks, checks or sets out to repair in a second.
    pub ledgers_per_second: Option<NonZeroU64>,
}

impl Default for AutorecoveryConfig {
    fn default() -> Self {
        Self {
            lost_bookie_delay: Duration::ZERO,
            bookie_check_interval: Some(Duration::from_hours(24)),
            ledger_check_interval: Some(Duration::from_hours(7 * 24)),
            placement_check_interval: None,
            replicas_check_interval: None,
            open_ledger_grace: Duration::from_secs(30),
            longest_backoff: Duration::from_mins(5),
            repair_placement: false,
            bytes_per_second: None,
            ledgers_per_second: None,
        }
    }
}

/// A running daemon. It outlasts any failure of the cluster. Dropping it stops it in the background.
#[derive(Debug)]
#[must_use = "dropping it stops it"]
pub struct Autorecovery {
    monitor: Monitor,
    /// Dropped to stop it.
    running: oneshot::Sender<()>,
    stopped: oneshot::Receiver<()>,
}

/// What the daemon's tasks share.
struct Daemon {
    config: AutorecoveryConfig,
    context: Arc<Context>,
    /// Counts ledgers.
    pace: Throttle,
}

impl Autorecovery {
    /// Starts it, under the name `id` in the election and on locks. It never closes `client`.
    pub fn start(config: AutorecoveryConfig, client: &Client, id: BookieId) -> Self {
        let job = format!("autorecovery on {id}");
        let context = Context::new(client, job, id, config.bytes_per_second, Arc::default());
        let pace = Throttle::new(Some(config.ledgers_per_second));
        let daemon = Arc::new(Daemon { config, context: context.clone(), pace });
        let ((running, stop), (alive, stopped)) = (oneshot::channel(), oneshot::channel());
        let run = async move {
            daemon.run(stop).await;
            drop::<oneshot::Sender<()>>(alive);
        };
        client.env().spawn(run).detach();
        Self { monitor: Monitor(context), running, stopped }
    }

    /// A view of what it does.
    pub fn monitor(&self) -> Monitor {
        self.monitor.clone()
    }

    /// Abandons the copies under way, and leaves the election.
    pub async fn stop(self) {
        drop(self.running);
        let _ = self.stopped.await;
    }
}

impl Daemon {
    async fn run(self: Arc<Self>, stop: oneshot::Receiver<()>) {
        let context = &self.context;
        let mut candidate = context.metadata.auditor_candidate(&context.holder);
        let work = context.attend(self.while_enabled(|| worker::run(&self)));
        tokio::select! {
            biased;
            _ = stop => {}
            () = work => {}
            () = self.stand(&mut candidate) => {}
        }
        context.metrics.is_auditor.set(0);
        let _ = timeout(GOODBYE, candidate.resign()).await;
    }

    /// Stands for auditor, and audits for as long as it is the one.
    async fn stand(&self, candidate: &mut Candidate) {
        let Context { metadata, metrics, holder, .. } = &*self.context;
        loop {
            let elected = async {
                metadata.seed_lost_bookie_delay(self.config.lost_bookie_delay).await?;
                candidate.elected().await
            };
            if let Err(error) = elected.await {
                tracing::warn!(%error, "cannot stand for auditor");
                sleep(RETRY).await;
                continue;
            }
            tracing::info!(id = %holder, "elected auditor");
            metrics.is_auditor.set(1);
            let duties = || future::join(auditor::run(self), checks::run(self)).map(drop);
            tokio::select! {
                biased;
                () = candidate.deposed() => tracing::info!(id = %holder, "no longer the auditor"),
                () = self.while_enabled(duties) => {}
            }
            metrics.is_auditor.set(0);
        }
    }

    /// Starts `work` afresh each time that autorecovery is enabled, until the client is closed.
    async fn while_enabled<F: Future<Output = ()>>(&self, work: impl Fn() -> F) {
        let mut switch = self.context.metadata.watch_autorecovery_enabled();
        while (&mut switch).any(|enabled| future::ready(enabled == Ok(true))).await {
            tokio::select! {
                biased;
                _ = (&mut switch).any(|enabled| future::ready(enabled == Ok(false))) => {}
                () = work() => return,
            }
        }
    }
}

/// Watches an [`Autorecovery`]. Clones are cheap.
#[derive(Clone)]
pub struct Monitor(Arc<Context>);

/// What an [`Autorecovery`] has done since it started.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Whether it is the cluster's auditor now.
    pub is_auditor: bool,
    /// The length of the cluster's queue.
    pub underreplicated_ledgers: u64,
    /// The ledgers that broke the placement policy at its last check.
    pub misplaced_ledgers: u64,
    /// Finished searches for ledgers that name a lost bookie.
    pub audits: u64,
    /// Ledgers looked at by its periodic checks.
    pub ledgers_checked: u64,
    /// Ledgers that it has taken off the queue.
    pub ledgers_repaired: u64,
    /// Entries that it has copied.
    pub entries_copied: u64,
    /// Their payload bytes.
    pub bytes_copied: u64,
    /// Repairs that failed, and were put off.
    pub failed_attempts: u64,
    /// Since the queue was last empty.
    pub progress: Progress,
}

impl Monitor {
    /// The counts as they are now.
    pub fn stats(&self) -> Stats {
        let Context { metrics, tracker, .. } = &*self.0;
        Stats {
            is_auditor: metrics.is_auditor.get() == 1,
            underreplicated_ledgers: metrics.queued.get() as u64,
            misplaced_ledgers: metrics.misplaced.get() as u64,
            audits: metrics.audits.get(),
            ledgers_checked: metrics.ledgers_checked.get(),
            ledgers_repaired: metrics.ledgers_repaired.get(),
            entries_copied: metrics.entries_written.get(),
            bytes_copied: metrics.bytes_written.get(),
            failed_attempts: metrics.failed_attempts.get(),
            progress: tracker.progress(),
        }
    }

    /// Writes them under the names of `bookkeeper autorecovery`.
    pub fn export(&self, out: &mut Exposition) {
        self.0.metrics.export(out);
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.stats().fmt(f)
    }
}
