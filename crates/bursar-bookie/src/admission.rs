//! Decides whether a ledger's writer may add here. A fence is forgotten when its ledger is
//! collected or the bookie replaced, so only the ledger's metadata can keep an old writer out.

use std::time::Duration;

use bursar_metadata::{LedgerState, Metadata};
use bursar_protocol::{EntryId, LedgerId, MAX_ID, Status};
use bursar_store::Store;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};

/// After this, a ledger that this bookie cannot have forgotten is admitted without metadata.
const SILENCE: Duration = Duration::from_secs(1);
/// How much longer other adds wait. Together, less than a Java client's add timeout.
const PATIENCE: Duration = Duration::from_secs(3);
const RETRY: Duration = Duration::from_millis(100);
const MAX_LEDGERS_PER_READ: usize = 1000;

/// Ordinary adds with ids up to `through` may be taken, and the rest get `refusal`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Verdict {
    pub through: Option<EntryId>,
    pub refusal: Status,
}

impl Verdict {
    const OPEN: Self = Self { through: Some(MAX_ID), refusal: Status::BadRequest };

    fn of(state: Option<LedgerState>) -> Self {
        let through = match state {
            Some(LedgerState::Open) => return Self::OPEN,
            // A slow replica is still owed these.
            Some(LedgerState::Closed { last_entry, .. }) => last_entry,
            Some(LedgerState::InRecovery) | None => None,
        };
        Self { through, refusal: Status::Fenced }
    }
}

type Question = (LedgerId, oneshot::Sender<Verdict>);

pub(crate) struct Admission {
    questions: mpsc::UnboundedSender<Question>,
    floor: Option<LedgerId>,
}

impl Admission {
    /// The future answers the questions, and must be run.
    pub fn new(metadata: Metadata, floor: Option<LedgerId>) -> (Self, impl Future<Output = ()>) {
        let (questions, asked) = mpsc::unbounded_channel();
        (Self { questions, floor }, answer(metadata, asked))
    }

    /// Asks the metadata, and tells the store what it may take.
    pub async fn admit(&self, store: &Store, ledger: LedgerId) -> Result<Verdict, Status> {
        let loaded = store.load(ledger).await?;
        let (reply, mut verdict) = oneshot::channel();
        let _ = self.questions.send((ledger, reply));
        let verdict = match timeout(SILENCE, &mut verdict).await {
            Ok(verdict) => verdict.ok(),
            Err(_) if self.is_above_floor(store, ledger) => Some(Verdict::OPEN),
            Err(_) => timeout(PATIENCE, verdict).await.ok().and_then(Result::ok),
        };
        let verdict = verdict.ok_or(Status::Io)?;
        if let Some(through) = verdict.through {
            store.admit(loaded, through);
        }
        Ok(verdict)
    }

    /// Whether any fence that this bookie ever took for the ledger would still be in the store.
    fn is_above_floor(&self, store: &Store, ledger: LedgerId) -> bool {
        let marks = store.marks();
        !marks.damaged && Some(ledger) > self.floor.max(marks.highest_dropped_fence)
    }
}

/// Reads the metadata for all who are waiting at once. Each read starts after its question.
async fn answer(metadata: Metadata, mut asked: mpsc::UnboundedReceiver<Question>) {
    let mut waiting: Vec<Question> = Vec::new();
    loop {
        if waiting.is_empty() {
            waiting.extend(asked.recv().await);
        } else {
            sleep(RETRY).await;
        }
        waiting.retain(|(_, reply)| !reply.is_closed());
        let more = std::iter::from_fn(|| asked.try_recv().ok());
        let room = MAX_LEDGERS_PER_READ - waiting.len();
        waiting.extend(more.filter(|(_, reply)| !reply.is_closed()).take(room));
        if waiting.is_empty() && asked.is_closed() {
            return;
        }
        let ledgers: Vec<_> = waiting.iter().map(|(ledger, _)| *ledger).collect();
        if ledgers.is_empty() {
            continue;
        }
        let found = match metadata.ledgers_up_to_date(&ledgers).await {
            Ok(found) => found,
            Err(error) => {
                tracing::warn!(%error, "cannot check the ledgers of new writers");
                continue;
            }
        };
        for ((ledger, reply), found) in waiting.drain(..).zip(found) {
            match found {
                Ok(found) => _ = reply.send(Verdict::of(found.map(|found| found.state))),
                Err(error) => tracing::warn!(ledger, %error, "cannot check a new writer's ledger"),
            }
        }
    }
}
