use crate::BookieId;

/// The result of a metadata operation.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a metadata operation failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The store, named here, gave no answer. Trying again later may work.
    #[error("cannot reach the metadata store {0}; check the address and that it is running")]
    Unreachable(String),
    /// A change was sent to the store, named here, and may or may not have been made.
    #[error("the metadata store {0} did not confirm a change; look whether it was made")]
    OutcomeUnknown(String),
    /// Someone else has changed the value since the caller's version. Read it again.
    #[error("the metadata was changed by someone else; read it again")]
    Conflict,
    /// There is nothing to change.
    #[error("the metadata does not exist")]
    NotFound,
    /// Someone else has created it.
    #[error("the metadata exists already")]
    Exists,
    /// Another session has registered this bookie.
    #[error("bookie {0} is registered by another process; stop that one or use another id")]
    Taken(BookieId),
    /// The bookie is not registered, and its id is not an address.
    #[error("bookie {0} is not registered; check that it is running")]
    NotRegistered(BookieId),
    /// The session that the call named is over. Ask for the next one.
    #[error("the metadata session has ended")]
    SessionEnded,
    /// [`Metadata::close`](crate::Metadata::close) was called.
    #[error("the connection to the metadata store is closed")]
    Closed,
    /// The location, named here, holds no cluster.
    #[error("there is no cluster at {0}; check the metadata URI, or create a cluster there first")]
    NoCluster(String),
    /// The location, named here, holds another cluster than it did when this session began.
    #[error("the cluster at {0} has been replaced by another; restart against the right one")]
    ClusterReplaced(String),
    /// The caller's input cannot be used.
    #[error("{0}")]
    Invalid(String),
    /// A stored value cannot be understood.
    #[error("cannot read {what}: {reason}")]
    Corrupt {
        /// Which value.
        what: String,
        /// What is wrong with it. Never quotes the value, which may hold a password.
        reason: String,
    },
    /// The store refused or failed in a way that waiting will not mend.
    #[error("the metadata store {location} failed: {reason}")]
    Store {
        /// Which store.
        location: String,
        /// What it said.
        reason: String,
    },
}

impl Error {
    pub(crate) fn corrupt(what: impl Into<String>, reason: impl Into<String>) -> Self {
        Self::Corrupt { what: what.into(), reason: reason.into() }
    }
}
