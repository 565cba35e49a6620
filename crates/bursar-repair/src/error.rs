use std::fmt;

use bursar_client::{BookieId, EntryId, LedgerId};

/// Why a whole job failed. What concerns one ledger is an [`Obstacle`].
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are described with their variant")]
pub enum Error {
    /// The metadata store could not be used.
    #[error(transparent)]
    Metadata(#[from] bursar_metadata::Error),
    /// The client could not do what was asked.
    #[error(transparent)]
    Client(#[from] bursar_client::Error),
    /// Nothing in the cluster has heard of this bookie.
    #[error("the cluster has no bookie {0}; `bursar shell listbookies -a` gives their ids")]
    UnknownBookie(BookieId),
    /// Too few writable bookies would be left for writers to go on.
    #[error(
        "ledger {ledger} needs {needed} writable bookies, and the drain would leave {left}; add \
         bookies first"
    )]
    TooFewLeft { ledger: LedgerId, needed: usize, left: usize },
    /// An open ledger's writer would have no bookie to move to.
    #[error("the writer of ledger {ledger} would have nowhere to go: {reason}")]
    WriterStranded { ledger: LedgerId, reason: String },
    /// Clients can still place ledgers on a bookie that is to be drained.
    #[error("bookie {bookie} still takes new ledgers: {advice}")]
    StillWritable { bookie: BookieId, advice: String },
    /// A BookKeeper bookie could not be told that its drain is cancelled.
    #[error(
        "bookie {bookie} stays read-only: {why}; restart it without forceReadOnlyBookie, and cancel again"
    )]
    StillReadOnly { bookie: BookieId, why: String },
}

/// Why a ledger cannot be finished with for now.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are described with their variant")]
pub enum Obstacle {
    /// The ledger is not closed, and this bookie is in its last ensemble.
    #[error("it is open on {0}; its writer must move on or close it, or be fenced")]
    Open(BookieId),
    /// Its lock is held under this name.
    #[error("another worker, {0:?}, holds its lock")]
    Locked(String),
    /// It, or its lock, changed while it was being worked on.
    #[error("it has just been changed by somebody else")]
    Changed,
    /// No bookie may take the place of this one.
    #[error("no bookie can take the place of {bookie} ({reason}); add one")]
    NoSpare { bookie: BookieId, reason: String },
    /// The ledger asks for a placement policy that the client lacks.
    #[error("{0}")]
    Policy(String),
    /// No member could produce this entry.
    #[error("{reason}")]
    Unreadable { entry: EntryId, reason: String },
    /// This bookie did not take, or did not keep, its copy.
    #[error("{bookie} did not store its copy ({reason})")]
    NotStored { bookie: BookieId, reason: String },
    /// A bookie or the metadata store failed.
    #[error("{0}")]
    Failed(String),
}

impl Obstacle {
    /// Whether others will remove it in the ordinary course of things.
    pub(crate) fn is_passing(&self) -> bool {
        matches!(self, Self::Open(_) | Self::Locked(_) | Self::Changed)
    }
}

impl From<bursar_metadata::Error> for Obstacle {
    fn from(error: bursar_metadata::Error) -> Self {
        Self::Failed(error.to_string())
    }
}

impl From<bursar_client::Error> for Obstacle {
    fn from(error: bursar_client::Error) -> Self {
        match error {
            bursar_client::Error::InvalidPlacement { reason } => Self::Policy(reason),
            error => Self::Failed(error.to_string()),
        }
    }
}

/// A ledger that a job could not finish with.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Blocker {
    /// Which.
    pub ledger: LedgerId,
    /// Why.
    pub obstacle: Obstacle,
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ledger {}: {}", self.ledger, self.obstacle)
    }
}
