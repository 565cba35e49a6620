//! A new ledger's settings, and its creation.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use bursar_metadata::{BookieId, Credentials, LedgerMetadata, Metadata, Quorum, Versioned};
use bursar_protocol::{DigestType, LedgerId, MAX_ID};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::oneshot;

use super::intake::Intake;
use super::task::WriterTask;
use super::{AdvancedWriter, Writer};
use crate::cluster::Cluster;
use crate::keys::Keys;
use crate::replicate::Route;
use crate::{Error, Result};

/// A ledger to create. Await it for the [`Writer`].
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let cluster = bursar_local::Cluster::start(3).await?;
/// # let client = cluster.client().await?;
/// let writer = client.create().quorum(3, 2, 2).password("secret").custom("app", "billing").await?;
/// assert_eq!(writer.append("first").await?, 0);
/// assert_eq!(writer.close().await?.custom["app"], b"billing");
/// # Ok(()) }
/// ```
#[must_use = "nothing is created until this is awaited"]
pub struct CreateLedger {
    cluster: Arc<Cluster>,
    id: Option<LedgerId>,
    quorum: Quorum,
    bookies: Option<Vec<BookieId>>,
    credentials: Credentials,
    custom: BTreeMap<String, Vec<u8>>,
    deferred_sync: bool,
}

impl CreateLedger {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Self {
        Self {
            cluster,
            id: None,
            quorum: Quorum { ensemble: 3, write: 3, ack: 2 },
            bookies: None,
            credentials: Credentials { digest: DigestType::default(), password: Vec::new() },
            custom: BTreeMap::new(),
            deferred_sync: false,
        }
    }

    /// Stripes entries over `ensemble` bookies, sends each to `write` of them, and acknowledges it
    /// once `ack` have synced it. The default is 3, 3, 2.
    pub fn quorum(mut self, ensemble: usize, write: usize, ack: usize) -> Self {
        self.quorum = Quorum { ensemble, write, ack };
        self
    }

    /// Starts on these bookies, as many as the ensemble size, whatever the placement policy says.
    /// One that fails is replaced as usual.
    pub fn bookies(mut self, bookies: impl IntoIterator<Item = BookieId>) -> Self {
        self.bookies = Some(bookies.into_iter().collect());
        self
    }

    /// How readers check entries. The default is CRC32C.
    pub fn digest(mut self, digest: DigestType) -> Self {
        self.credentials.digest = digest;
        self
    }

    /// What it takes to open the ledger; empty by default. The metadata store holds it in clear.
    pub fn password(mut self, password: impl AsRef<[u8]>) -> Self {
        self.credentials.password = password.as_ref().to_vec();
        self
    }

    /// Adds a value of the application's own to the ledger's metadata, where the placement policy
    /// sees it too. A ledger's whole metadata must fit in 1 MB.
    pub fn custom(mut self, key: impl Into<String>, value: impl AsRef<[u8]>) -> Self {
        self.custom.insert(key.into(), value.as_ref().to_vec());
        self
    }

    /// Uses this id, up to `i64::MAX`, instead of a generated one. If it is taken, creation fails
    /// with [`Error::LedgerExists`]. Never use a deleted ledger's id: bookies may still hold its
    /// entries and its fence.
    ///
    /// A creation that is cancelled, or loses the metadata store midway, may leave the ledger there,
    /// open and empty. Trying the same id again then gives [`Error::LedgerExists`].
    pub fn id(mut self, id: LedgerId) -> Self {
        self.id = Some(id);
        self
    }

    /// Lets bookies acknowledge entries before they sync them. Entries are then durable, and
    /// visible to readers, only after [`Writer::force`] or a close. No bookie can be replaced: if
    /// one fails, so does the writer, with [`Error::NotSynced`].
    ///
    /// Only Apache BookKeeper's bookies get faster by it. Bursar's sync every entry regardless.
    pub fn deferred_sync(mut self) -> Self {
        self.deferred_sync = true;
        self
    }

    /// Creates the ledger, for a caller who numbers the entries.
    pub async fn advanced(self) -> Result<AdvancedWriter> {
        self.create().await.map(AdvancedWriter)
    }

    async fn create(self) -> Result<Writer> {
        let Self { cluster, id, quorum, bookies, credentials, custom, deferred_sync } = self;
        let Credentials { digest, password } = credentials;
        let Quorum { ensemble, write, ack } = quorum;
        Quorum::new(ensemble, write, ack).map_err(|_| Error::InvalidQuorum {
            ensemble,
            write,
            ack,
        })?;
        if let Some(id) = id.filter(|&id| id > MAX_ID) {
            return Err(Error::IdTooLarge { id });
        }
        let bookies = match bookies {
            Some(bookies) if BTreeSet::from_iter(&bookies).len() == ensemble => bookies,
            Some(_) => {
                let reason = format!("the ensemble has {ensemble} places: give that many bookies");
                return Err(Error::InvalidPlacement { reason });
            }
            None => cluster.new_ensemble(quorum, &custom).await?,
        };
        let mut ledger = LedgerMetadata::new(quorum, bookies, digest, &password);
        ledger.custom = custom;
        let ledger = match id {
            None => cluster.metadata.create_ledger(ledger).await?,
            Some(id) => {
                ledger.id = id;
                create_with_id(&cluster.metadata, ledger).await?
            }
        };

        let keys = Keys::new(&ledger.value, &password)?;
        let intake = Arc::new(Intake::new(&cluster, keys, quorum, deferred_sync));
        let route = if deferred_sync { Route::DeferredSync } else { Route::Ordinary };
        let (report, closed) = oneshot::channel();
        cluster
            .spawn(WriterTask::new(cluster.clone(), intake.clone(), route, ledger).run(report))?;
        Ok(Writer { intake, closed })
    }
}

/// Versions start again with each ledger, so the writer of a deleted one could take this one for its
/// own. Writers check for that at every version but the first, which is therefore skipped here.
async fn create_with_id(
    store: &Metadata,
    ledger: LedgerMetadata,
) -> Result<Versioned<LedgerMetadata>> {
    let id = ledger.id;
    let create = async {
        let Versioned { value, version } = store.create_ledger_with_id(ledger).await?;
        Ok(Versioned { version: store.update_ledger(&value, version).await?, value })
    };
    create.await.map_err(|error| match error {
        bursar_metadata::Error::Exists | bursar_metadata::Error::Conflict => {
            Error::LedgerExists { ledger: id }
        }
        error => error.into(),
    })
}

impl IntoFuture for CreateLedger {
    type Output = Result<Writer>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.create().boxed()
    }
}

impl fmt::Debug for CreateLedger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CreateLedger").field("quorum", &self.quorum).finish_non_exhaustive()
    }
}
