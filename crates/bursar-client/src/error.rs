use bursar_metadata::BookieId;
use bursar_protocol::{EntryId, LedgerId, MAX_ID};

/// The result of a client call.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed. [`Error::kind`] says what to do next.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the fields are described with their variant")]
pub enum Error {
    /// The three sizes cannot go together.
    #[error(
        "quorum {ensemble}/{write}/{ack} is impossible: choose ensemble size >= write quorum >= \
         ack quorum >= 1"
    )]
    InvalidQuorum { ensemble: usize, write: usize, ack: usize },
    /// The payload does not fit in a frame.
    #[error("an entry of {bytes} bytes is over the limit of {limit}: split it into smaller ones")]
    EntryTooLarge { bytes: usize, limit: usize },
    /// A chosen ledger id or entry id does not fit in an `i64`.
    #[error("the id {id} is too large: choose one up to {MAX_ID}")]
    IdTooLarge { id: u64 },
    /// The chosen ledger id is taken.
    #[error("ledger {ledger} exists already: choose another id")]
    LedgerExists { ledger: LedgerId },
    /// An advanced writer has accepted this entry id before. The first payload stands.
    #[error("entry {entry} of ledger {ledger} has been sent already: send each id once")]
    DuplicateEntry { ledger: LedgerId, entry: EntryId },
    /// An advanced writer had no room left for entries that wait for the `missing` one.
    #[error(
        "no room for entry {entry} of ledger {ledger} while entry {missing} is missing: send that \
         one first, or raise the memory cap"
    )]
    TooFarAhead { ledger: LedgerId, entry: EntryId, missing: EntryId },
    /// An advanced writer ended with later entries accepted, but not the `missing` one.
    #[error(
        "entry {missing} of ledger {ledger} was never sent, so the ledger ends before it: write \
         the later entries to a new ledger"
    )]
    Gap { ledger: LedgerId, missing: EntryId },
    /// The password is not the ledger's.
    #[error("wrong password for ledger {ledger}: give the one that it was created with")]
    WrongPassword { ledger: LedgerId },
    /// The bookies that the call needs do not accept this client's certificate or credentials, or
    /// it does not accept theirs.
    #[error("{reason}; check the TLS and authentication settings at both ends")]
    AccessDenied { reason: String },
    /// The ledger was never created, or has been deleted.
    #[error("ledger {ledger} does not exist: check the id and the metadata URI")]
    NoSuchLedger { ledger: LedgerId },
    /// The entry lies past the end of a closed ledger, or past an open one's last add confirmed.
    #[error("ledger {ledger} has no confirmed entry {entry}: read only up to its last entry")]
    PastEnd { ledger: LedgerId, entry: EntryId },
    /// [`Client::close`](crate::Client::close) was called.
    #[error("the client is closed: connect a new one")]
    ClientClosed,
    /// The placement settings cannot serve this ledger, whichever bookies are up.
    #[error("{reason}")]
    InvalidPlacement { reason: String },
    /// The metadata URI, or what is stored there, is unusable.
    #[error("{reason}")]
    Metadata { reason: String },

    /// The [blocking](crate::blocking) client could not start its threads.
    #[error("cannot start the client's threads ({reason}): check the process's limits")]
    NoRuntime { reason: String },
    /// The metadata store does not answer.
    #[error("{reason}")]
    Unreachable { reason: String },
    /// Fewer bookies take writes than the ensemble needs.
    #[error(
        "too few bookies: the ensemble needs {needed} and the cluster has {writable} writable; \
         start more or choose a smaller ensemble"
    )]
    NotEnoughBookies { needed: usize, writable: usize },
    /// The writable bookies cannot meet the placement policy.
    #[error(
        "cannot place the ledger ({reason}): start more bookies or check their racks and groups"
    )]
    Placement { reason: String },
    /// The one bookie that was asked gave no usable answer.
    #[error("bookie {bookie} did not answer ({reason}): check it, or ask another")]
    BookieUnavailable { bookie: BookieId, reason: String },
    /// Too few of the ledger's bookies answered to read, fence or recover it.
    #[error("too few bookies of ledger {ledger} answer ({reason}): bring them back and try again")]
    BookiesUnavailable { ledger: LedgerId, reason: String },

    /// Another client has recovered or deleted the ledger.
    #[error("ledger {ledger} was fenced by another client: go on in a new ledger")]
    Fenced { ledger: LedgerId },
    /// An entry did not reach its ack quorum in time, so the writer gave up.
    #[error(
        "entry {entry} of ledger {ledger} did not reach its ack quorum ({reason}): once the \
         cluster is back, recover the ledger to see where it ends and go on in a new one"
    )]
    NoAckQuorum { ledger: LedgerId, entry: EntryId, reason: String },
    /// With deferred sync, a bookie failed, and may have lost what it had not synced.
    #[error(
        "entries of ledger {ledger} from {entry} on may not be synced ({reason}): recover the \
         ledger to see where it ends and go on in a new one"
    )]
    NotSynced { ledger: LedgerId, entry: EntryId, reason: String },

    /// Every bookie that should hold the entry answered, and none had a good copy.
    #[error(
        "no bookie has a good copy of entry {entry} of ledger {ledger} ({reason}): check those \
         bookies' disks"
    )]
    Damaged { ledger: LedgerId, entry: EntryId, reason: String },
}

/// The caller's next move after an [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ErrorKind {
    /// Fix the call: repeating it cannot help.
    Invalid,
    /// Try again once more of the cluster is up.
    Unavailable,
    /// Recover the ledger to see where it ends, and go on in a new one.
    WriterEnded,
    /// Stored data needs repair.
    Damaged,
}

impl Error {
    /// What to do about it.
    pub fn kind(&self) -> ErrorKind {
        match self {
            Self::InvalidQuorum { .. }
            | Self::EntryTooLarge { .. }
            | Self::IdTooLarge { .. }
            | Self::LedgerExists { .. }
            | Self::DuplicateEntry { .. }
            | Self::TooFarAhead { .. }
            | Self::Gap { .. }
            | Self::WrongPassword { .. }
            | Self::AccessDenied { .. }
            | Self::NoSuchLedger { .. }
            | Self::PastEnd { .. }
            | Self::ClientClosed
            | Self::InvalidPlacement { .. }
            | Self::Metadata { .. } => ErrorKind::Invalid,
            Self::Unreachable { .. }
            | Self::NoRuntime { .. }
            | Self::NotEnoughBookies { .. }
            | Self::Placement { .. }
            | Self::BookieUnavailable { .. }
            | Self::BookiesUnavailable { .. } => ErrorKind::Unavailable,
            Self::Fenced { .. } | Self::NoAckQuorum { .. } | Self::NotSynced { .. } => {
                ErrorKind::WriterEnded
            }
            Self::Damaged { .. } => ErrorKind::Damaged,
        }
    }
}

impl From<bursar_metadata::Error> for Error {
    fn from(error: bursar_metadata::Error) -> Self {
        use bursar_metadata::Error as Cause;
        let reason = error.to_string();
        match error {
            Cause::Closed => Self::ClientClosed,
            Cause::Unreachable(_) | Cause::OutcomeUnknown(_) | Cause::SessionEnded => {
                Self::Unreachable { reason }
            }
            _ => Self::Metadata { reason },
        }
    }
}

/// What became of an entry that was not acknowledged.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AppendError {
    /// The entry never left this client. It is in no ledger.
    #[error("not written: {0}")]
    NotWritten(Error),
    /// The entry may have reached some bookies. It is in the ledger if recovery finds it.
    #[error("outcome unknown: {0}")]
    OutcomeUnknown(Error),
    /// Another client has taken the ledger over. The entry is in the ledger if it was given an id,
    /// and the ledger closed at or past that id.
    #[error("{0}")]
    Fenced(Error),
}

impl AppendError {
    pub(crate) fn refused(cause: Error) -> Self {
        match cause {
            Error::Fenced { .. } => Self::Fenced(cause),
            _ => Self::NotWritten(cause),
        }
    }

    pub(crate) fn unconfirmed(cause: Error) -> Self {
        match cause {
            Error::Fenced { .. } => Self::Fenced(cause),
            Error::Gap { .. } => Self::NotWritten(cause),
            _ => Self::OutcomeUnknown(cause),
        }
    }
}

impl From<AppendError> for Error {
    fn from(error: AppendError) -> Self {
        match error {
            AppendError::NotWritten(cause)
            | AppendError::OutcomeUnknown(cause)
            | AppendError::Fenced(cause) => cause,
        }
    }
}
