//! Decides whether a ledger's writer may add here. A fence is forgotten when its ledger is
//! collected or the bookie replaced, so only the ledger's metadata can keep an old writer out.

use std::time::Duration;

use bursar_metadata::{LedgerMetadata, LedgerState, Metadata};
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
    /// When an open ledger was created; otherwise 0.
    origin: u64,
}

impl Verdict {
    const OPEN: Self = Self { through: Some(MAX_ID), refusal: Status::BadRequest, origin: 0 };

    fn of(ledger: Option<LedgerMetadata>) -> Self {
        let origin = ledger.as_ref().map_or(0, |ledger| ledger.created_millis);
        let through = match ledger.map(|ledger| ledger.state) {
            Some(LedgerState::Open) => return Self { origin, ..Self::OPEN },
            // A slow replica is still owed these.
            Some(LedgerState::Closed { last_entry, .. }) => last_entry,
            Some(LedgerState::InRecovery) | None => None,
        };
        Self { through, refusal: Status::Fenced, origin: 0 }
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

    /// Asks the metadata, and tells the store what it may take. `first` is the id of the add
    /// that is waiting, if its writer has nothing confirmed yet.
    pub async fn admit(
        &self,
        store: &Store,
        ledger: LedgerId,
        first: Option<EntryId>,
    ) -> Result<Verdict, Status> {
        let loaded = store.load(ledger).await?;
        let (reply, mut verdict) = oneshot::channel();
        let _ = self.questions.send((ledger, reply));
        let verdict = match timeout(SILENCE, &mut verdict).await {
            Ok(verdict) => verdict.ok(),
            Err(_) if self.is_above_floor(store, ledger) => Some(Verdict::OPEN),
            Err(_) => timeout(PATIENCE, verdict).await.ok().and_then(Result::ok),
        };
        let verdict = verdict.ok_or(Status::Io)?;
        if let Some(first) = first
            && verdict.origin != 0
            && loaded.has_other_origin(verdict.origin)
            && starts_over(store, ledger, first).await
        {
            if store.drop_ledger(loaded) {
                tracing::info!(ledger, "dropped a deleted ledger whose id is in use again");
            }
        } else if let Some(through) = verdict.through {
            store.admit(loaded, through, verdict.origin);
        }
        Ok(verdict)
    }

    /// Whether any fence that this bookie ever took for the ledger would still be in the store.
    fn is_above_floor(&self, store: &Store, ledger: LedgerId) -> bool {
        let marks = store.marks();
        !marks.damaged && Some(ledger) > self.floor.max(marks.floor)
    }
}

/// Whether a writer that begins at `first` cannot be continuing what is held. A creation time alone
/// would not show that, since restoring a metadata store can change it.
async fn starts_over(store: &Store, ledger: LedgerId, first: EntryId) -> bool {
    match store.last_entry(ledger).await {
        Ok(last) => first <= last,
        Err(status) => status == Status::NoEntry,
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
                Ok(found) => _ = reply.send(Verdict::of(found)),
                Err(error) => tracing::warn!(ledger, %error, "cannot check a new writer's ledger"),
            }
        }
    }
}
