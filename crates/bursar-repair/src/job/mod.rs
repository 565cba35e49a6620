//! The jobs that an operator starts.

mod drain;
mod evacuation;
mod read_only;
mod rebalance;
mod recover;

use std::collections::BTreeMap;
use std::fmt;
use std::mem::discriminant;
use std::sync::Arc;
use std::time::Duration;

use bursar_client::{BookieId, Client, EntryId, LedgerId};
use bursar_runtime::Task;
use futures::future::{RemoteHandle, Shared};
use futures::{FutureExt, StreamExt, stream};
use tokio::time::{Instant, sleep_until};

pub use self::drain::{Drain, cancel_drain};
pub use self::rebalance::{Load, Rebalance};
pub use self::recover::{Recover, ledgers_on};
use crate::context::{Context, LEDGERS_AT_ONCE};
use crate::throttle::Rate;
use crate::{Blocker, Error, Obstacle, Progress};

/// A ledger's wait for its next attempt doubles from this.
const FIRST_PAUSE: Duration = Duration::from_millis(100);
/// The longest, if it is waiting for a writer or a worker, and if not.
const LONGEST_PASSING_PAUSE: Duration = Duration::from_secs(3);
const LONGEST_PAUSE: Duration = Duration::from_mins(5);
/// How long a job goes on for a bookie or a metadata store that fails.
const FAILURE_PATIENCE: Duration = Duration::from_secs(20);
/// The same for a lock. Java's workers hold that of a ledger that they cannot repair for 5 minutes.
const LOCK_PATIENCE: Duration = Duration::from_mins(10);
/// The same for what only the operator can mend.
const LEAST_PATIENCE: Duration = Duration::from_millis(500);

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

/// A ledger whose attempts have failed.
struct Setback {
    obstacle: Obstacle,
    /// When it first failed in this way, and last.
    since: Instant,
    tried: Instant,
    pause: Duration,
}

impl Setback {
    fn after(earlier: Option<Self>, obstacle: Obstacle) -> Self {
        let earlier = earlier.filter(|it| discriminant(&it.obstacle) == discriminant(&obstacle));
        let tried = Instant::now();
        let (since, pause) = earlier.map_or((tried, FIRST_PAUSE), |it| (it.since, 2 * it.pause));
        let longest = if obstacle.is_passing() { LONGEST_PASSING_PAUSE } else { LONGEST_PAUSE };
        Self { obstacle, since, tried, pause: pause.min(longest) }
    }

    fn due(&self) -> Instant {
        self.tried + self.pause
    }

    fn is_worth_waiting_for(&self) -> bool {
        self.tried - self.since
            < match self.obstacle {
                Obstacle::Open(_) => Duration::MAX,
                Obstacle::Locked(_) | Obstacle::Changed => LOCK_PATIENCE,
                Obstacle::NotStored { .. } | Obstacle::Failed(_) => FAILURE_PATIENCE,
                Obstacle::NoSpare { .. } | Obstacle::Policy(_) | Obstacle::Unreadable { .. } => {
                    LEAST_PATIENCE
                }
            }
    }
}

/// Makes rounds until no ledger is left that is worth waiting for, or `deadline` has passed.
async fn persist(
    context: &Context,
    chore: &Arc<impl Chore>,
    mut ledgers: Vec<LedgerId>,
    deadline: Option<Instant>,
    report: &mut Report,
) -> Vec<Blocker> {
    let (mut waiting, mut retried) = (BTreeMap::new(), BTreeMap::new());
    loop {
        for Blocker { ledger, obstacle } in round(context, chore, ledgers, report).await {
            waiting.insert(ledger, Setback::after(retried.remove(&ledger), obstacle));
        }
        let goes_on = waiting.values().any(Setback::is_worth_waiting_for)
            && deadline.is_none_or(|deadline| Instant::now() < deadline);
        let next = waiting.values().map(Setback::due).chain(deadline).min();
        let Some(next) = next.filter(|_| goes_on) else {
            let blocker = |(ledger, it): (_, Setback)| Blocker { ledger, obstacle: it.obstacle };
            return waiting.into_iter().map(blocker).collect();
        };
        // Those that fall due soon after go in the same round.
        sleep_until(next + FIRST_PAUSE).await;
        let now = Instant::now();
        retried = waiting.extract_if(.., |_, setback| setback.due() <= now).collect();
        ledgers = retried.keys().copied().collect();
    }
}
