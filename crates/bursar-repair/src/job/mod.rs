//! The jobs that an operator starts.

mod drain;
mod evacuation;
mod read_only;
mod rebalance;
mod recover;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bursar_client::{BookieId, Client, EntryId, LedgerId};
use bursar_runtime::Task;
use futures::future::{RemoteHandle, Shared};
use futures::{FutureExt, StreamExt, stream};
use tokio::time::{Instant, sleep};

pub use self::drain::{Drain, cancel_drain};
pub use self::rebalance::{Load, Rebalance};
pub use self::recover::{Recover, ledgers_on};
use crate::context::{Context, LEDGERS_AT_ONCE};
use crate::throttle::Rate;
use crate::{Blocker, Error, Obstacle, Progress};

/// Between rounds. It doubles while they finish no ledger.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(3);
/// A job ends after this many such rounds, unless it is waiting for a writer or a worker.
const FRUITLESS_ROUNDS: u32 = 3;

/// One copy that was moved, or in a dry run would be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Move {
    /// Its ledger.
    pub ledger: LedgerId,
    /// Where its fragment starts.
    pub first_entry: EntryId,
    /// The old member.
    pub from: BookieId,
    /// The new one.
    pub to: BookieId,
    /// Its payload bytes. A dry run estimates them, as 0 for a ledger that is not closed.
    pub bytes: u64,
}

/// What a job did, or in a dry run would do. It has succeeded only if nothing is `blocked`.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Report {
    /// The copies moved, by ledger.
    pub moves: Vec<Move>,
    /// The open ledgers that it closed.
    pub fenced: Vec<LedgerId>,
    /// The ledgers that it could not finish with.
    pub blocked: Vec<Blocker>,
    /// Those that it was told to leave. They still name the bookie.
    pub skipped: Vec<Blocker>,
    /// What each bookie holds, from a rebalance.
    pub loads: Vec<Load>,
}

impl Report {
    /// The metadata names a member that may lack its copy. No later round would notice.
    pub(crate) fn unconfirmed(&mut self, ledger: LedgerId, obstacle: &Obstacle) {
        self.blocked.push(Blocker { ledger, obstacle: obstacle.clone() });
    }

    fn extend(&mut self, other: Self) {
        self.moves.extend(other.moves);
        self.fenced.extend(other.fenced);
        self.blocked.extend(other.blocked);
    }

    fn sorted(mut self) -> Self {
        self.moves.sort_by_key(|it| (it.ledger, it.first_entry));
        self.fenced.sort_unstable();
        self.blocked.sort_by_key(|blocker| blocker.ledger);
        self.skipped.sort_by_key(|blocker| blocker.ledger);
        self
    }
}

/// A running job. Dropping it stops it, which is safe at any point; running it again resumes.
#[must_use = "dropping a job stops it"]
pub struct Job {
    context: Arc<Context>,
    task: Task,
    outcome: Shared<RemoteHandle<Result<Report, Error>>>,
}

impl Job {
    fn start<F>(
        client: &Client,
        kind: &str,
        bookies: &[BookieId],
        rate: Rate,
        run: impl FnOnce(Arc<Context>) -> F,
    ) -> Self
    where
        F: Future<Output = Result<Report, Error>> + Send + 'static,
    {
        let names: Vec<_> = bookies.iter().map(BookieId::as_str).collect();
        let job = if names.is_empty() {
            kind.to_owned()
        } else {
            format!("{kind} of {}", names.join(", "))
        };
        let holder = format!("bursar-{kind}").parse().expect("a kind is a plain word");
        let context = Context::new(client, job, holder, rate, Arc::default());
        let (attended, work) = (context.clone(), run(context.clone()));
        let (work, outcome) =
            async move { attended.attend(work).await.map(Report::sorted) }.remote_handle();
        Self { context, task: client.env().spawn(work), outcome: outcome.shared() }
    }

    /// How far it has got, and what it is waiting for.
    pub fn progress(&self) -> Progress {
        self.context.tracker.progress()
    }

    /// Waits for its end. Safe to cancel.
    pub async fn finished(&mut self) -> Result<Report, Error> {
        self.outcome.clone().await
    }

    /// Abandons the copies under way, and waits until it has ended.
    pub async fn stop(self) {
        self.task.cancel().await;
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.progress().fmt(f)
    }
}

/// What a job does to one ledger.
trait Chore: Send + Sync + 'static {
    fn attempt(
        &self,
        ledger: LedgerId,
        report: &mut Report,
    ) -> impl Future<Output = Result<(), Obstacle>> + Send;
}

/// Attempts each ledger once, and returns those that are left.
async fn round(
    context: &Context,
    chore: &Arc<impl Chore>,
    ledgers: Vec<LedgerId>,
    report: &mut Report,
) -> Vec<Blocker> {
    let attempt = |ledger| {
        let chore = chore.clone();
        context.spawn(async move {
            let mut report = Report::default();
            (ledger, chore.attempt(ledger, &mut report).await, report)
        })
    };
    let mut attempts = stream::iter(ledgers).map(attempt).buffer_unordered(LEDGERS_AT_ONCE);
    let mut left = Vec::new();
    while let Some((ledger, outcome, done)) = attempts.next().await {
        report.extend(done);
        match outcome {
            Ok(()) => context.tracker.finish(ledger),
            Err(obstacle) => {
                context.tracker.block(ledger, &obstacle);
                left.push(Blocker { ledger, obstacle });
            }
        }
    }
    left
}

/// Makes rounds until no ledger is left, waiting cannot help or `deadline` has passed.
async fn persist(
    context: &Context,
    chore: &Arc<impl Chore>,
    mut ledgers: Vec<LedgerId>,
    deadline: Option<Instant>,
    report: &mut Report,
) -> Vec<Blocker> {
    let mut fruitless = 0;
    loop {
        let before = ledgers.len();
        let left = round(context, chore, ledgers, report).await;
        fruitless = if left.len() < before { 0 } else { fruitless + 1 };
        let is_waiting = left.iter().any(|blocker| blocker.obstacle.is_passing());
        let is_late = deadline.is_some_and(|deadline| Instant::now() >= deadline);
        if left.is_empty() || is_late || (fruitless >= FRUITLESS_ROUNDS && !is_waiting) {
            return left;
        }
        sleep(LONGEST_PAUSE.min(FIRST_PAUSE * (1 << fruitless.min(8)))).await;
        ledgers = left.into_iter().map(|blocker| blocker.ledger).collect();
    }
}
