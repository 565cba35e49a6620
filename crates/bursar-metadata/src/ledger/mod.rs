//! What the store knows of one ledger.

mod codec;
mod lines;
mod record;
mod striping;

use std::collections::BTreeMap;
use std::fmt;

use bursar_protocol::{DigestType, EntryId, LedgerId};

use crate::{BookieId, Error, Result};

/// How widely a ledger's entries are copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Quorum {
    /// How many bookies the entries are striped over.
    pub ensemble: usize,
    /// How many of them each entry is sent to.
    pub write: usize,
    /// How many of those must have it before it is acknowledged.
    pub ack: usize,
}

impl Quorum {
    /// Refuses sizes that no ledger can have.
    pub fn new(ensemble: usize, write: usize, ack: usize) -> Result<Self> {
        let quorum = Self { ensemble, write, ack };
        quorum.check().map(|()| quorum).map_err(Error::Invalid)
    }

    fn check(self) -> Result<(), String> {
        let Self { ensemble, write, ack } = self;
        if ensemble >= write && write >= ack && ack >= 1 {
            return Ok(());
        }
        Err(format!(
            "the quorum {ensemble}/{write}/{ack} is impossible; \
             choose ensemble size >= write quorum >= ack quorum >= 1"
        ))
    }
}

/// Where a ledger is in its life.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LedgerState {
    /// Its writer may add entries.
    Open,
    /// Someone is fencing it and finding its end.
    InRecovery,
    /// Its end is final.
    Closed {
        /// `None` if it is empty.
        last_entry: Option<EntryId>,
        /// The bytes in all of its payloads.
        length: u64,
    },
}

/// The bookies that hold a ledger's entries from one id up to the next fragment's.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fragment {
    /// The first entry that they hold.
    pub first_entry: EntryId,
    /// The bookies, in striping order.
    pub ensemble: Vec<BookieId>,
}

/// What a reader needs to check a ledger's entries.
#[derive(Clone, PartialEq, Eq)]
pub struct Credentials {
    /// The kind of digest.
    pub digest: DigestType,
    /// The password, which the store holds in clear.
    pub password: Vec<u8>,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Credentials").field("digest", &self.digest).finish_non_exhaustive()
    }
}

/// BookKeeper's ways of writing a ledger's metadata.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Format {
    /// Plain lines. It has no credentials, custom metadata or ack quorum of its own.
    V1,
    /// Protobuf text.
    V2,
    /// Binary protobuf.
    #[default]
    V3,
}

/// A ledger's metadata. To update it, change a value that was read or created, so that the rest
/// is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct LedgerMetadata {
    /// The ledger's id.
    pub id: LedgerId,
    /// Open, in recovery or closed.
    pub state: LedgerState,
    /// Its ensemble size and quorums.
    pub quorum: Quorum,
    /// At least one, with strictly rising first entries.
    pub fragments: Vec<Fragment>,
    /// Missing only from very old ledgers, whose readers must know both parts.
    pub credentials: Option<Credentials>,
    /// The application's own values.
    pub custom: BTreeMap<String, Vec<u8>>,
    /// How it is stored.
    pub format: Format,
    /// When it was created, in milliseconds since 1970.
    pub created_millis: u64,
    /// Whether `created_millis` is part of the value, or only the store's own stamp on the key.
    pub(crate) stores_creation_time: bool,
    /// Lets a creator recognise its own work after a lost reply. Only format 3 stores it.
    pub(crate) creation_token: i64,
}

impl LedgerMetadata {
    /// An open ledger on `ensemble`, yet to be created. Creation sets its id and time.
    pub fn new(
        quorum: Quorum,
        ensemble: Vec<BookieId>,
        digest: DigestType,
        password: &[u8],
    ) -> Self {
        Self {
            id: 0,
            state: LedgerState::Open,
            quorum,
            fragments: vec![Fragment { first_entry: 0, ensemble }],
            credentials: Some(Credentials { digest, password: password.to_vec() }),
            custom: BTreeMap::new(),
            format: Format::default(),
            created_millis: 0,
            stores_creation_time: true,
            creation_token: 0,
        }
    }

    /// Whether its end is final.
    pub fn is_closed(&self) -> bool {
        matches!(self.state, LedgerState::Closed { .. })
    }

    /// Its password, which is taken to be empty if the metadata is too old to say.
    pub fn password(&self) -> &[u8] {
        self.credentials.as_ref().map_or(&[], |credentials| &credentials.password)
    }

    /// The fragment that new entries go to.
    pub fn last_fragment(&self) -> &Fragment {
        self.fragments.last().expect("a ledger has a fragment")
    }

    /// The fragment that holds `entry`.
    pub fn fragment_of(&self, entry: EntryId) -> &Fragment {
        let after = self.fragments.partition_point(|fragment| fragment.first_entry <= entry);
        &self.fragments[after.saturating_sub(1)]
    }

    /// What every reader, Java's included, demands.
    fn check(&self) -> Result<(), String> {
        self.quorum.check()?;
        if self.fragments.is_empty() {
            return Err("it has no fragment".to_owned());
        }
        if self.fragments.iter().any(|fragment| fragment.ensemble.len() != self.quorum.ensemble) {
            return Err(format!("each fragment must name {} bookies", self.quorum.ensemble));
        }
        if !self.fragments.is_sorted_by(|a, b| a.first_entry < b.first_entry) {
            return Err("its fragments' first entries must rise".to_owned());
        }
        Ok(())
    }
}
