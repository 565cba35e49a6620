//! Creating a ledger and appending to it.

mod batch;
mod idle_lac;
mod intake;
mod receipt;
mod task;

use std::fmt;
use std::sync::Arc;

use bursar_metadata::{Credentials, LedgerMetadata, Quorum};
use bursar_protocol::{DigestType, EntryId, LedgerId};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::oneshot;

use self::intake::{Ending, Intake};
pub use self::receipt::Receipt;
use crate::cluster::Cluster;
use crate::keys::Keys;
use crate::{AppendError, Error, Result};

/// Enough for the header, the longest digest and the largest wrapping, which is recovery's.
const FRAME_OVERHEAD_BYTES: usize = 256;

/// A ledger to create. Await it for the [`Writer`].
#[must_use = "nothing is created until this is awaited"]
pub struct CreateLedger {
    cluster: Arc<Cluster>,
    quorum: Quorum,
    credentials: Credentials,
}

impl CreateLedger {
    pub(crate) fn new(cluster: Arc<Cluster>) -> Self {
        Self {
            cluster,
            quorum: Quorum { ensemble: 3, write: 3, ack: 2 },
            credentials: Credentials { digest: DigestType::default(), password: Vec::new() },
        }
    }

    /// Stripes entries over `ensemble` bookies, sends each to `write` of them, and acknowledges it
    /// once `ack` have synced it. The default is 3, 3, 2.
    pub fn quorum(mut self, ensemble: usize, write: usize, ack: usize) -> Self {
        self.quorum = Quorum { ensemble, write, ack };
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

    async fn create(self) -> Result<Writer> {
        let Self { cluster, quorum, credentials: Credentials { digest, password } } = self;
        let Quorum { ensemble, write, ack } = quorum;
        Quorum::new(ensemble, write, ack).map_err(|_| Error::InvalidQuorum {
            ensemble,
            write,
            ack,
        })?;
        let bookies = cluster.new_ensemble(ensemble).await?;
        let ledger = LedgerMetadata::new(quorum, bookies, digest, &password);
        let ledger = cluster.metadata.create_ledger(ledger).await?;

        let keys = Keys::new(&ledger.value, &password)?;
        let striping = ledger.value.quorum;
        let intake = Arc::new(Intake::new(keys, striping, cluster.memory.clone()));
        let (report, closed) = oneshot::channel();
        cluster
            .spawn(task::WriterTask::new(cluster.clone(), intake.clone(), ledger).run(report))?;
        let max_frame_bytes = cluster.settings.transport.max_frame_bytes;
        let max_entry_bytes = max_frame_bytes.saturating_sub(FRAME_OVERHEAD_BYTES);
        Ok(Writer { intake, closed, max_entry_bytes })
    }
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

/// The one writer of a ledger.
///
/// It replaces a bookie that fails. If there is no spare it keeps retrying that bookie, and carries
/// on while the others make an ack quorum. It fails, for good, when it is fenced or when an entry
/// has waited for [`append_timeout`](crate::ClientBuilder::append_timeout).
///
/// If it is dropped, accepted entries still go out and the ledger stays open.
pub struct Writer {
    intake: Arc<Intake>,
    closed: oneshot::Receiver<Result<LedgerMetadata>>,
    max_entry_bytes: usize,
}

impl Writer {
    /// The ledger's id.
    pub fn id(&self) -> LedgerId {
        self.intake.keys.ledger
    }

    /// The largest payload that it takes.
    pub fn max_entry_bytes(&self) -> usize {
        self.max_entry_bytes
    }

    /// The last entry that has been acknowledged.
    pub fn last_confirmed(&self) -> Option<EntryId> {
        self.intake.last_confirmed()
    }

    /// Accepts an entry, waiting only for room. Its place in the ledger is fixed when this returns.
    /// If the future is dropped before that, nothing is written.
    pub async fn send(&self, payload: impl AsRef<[u8]>) -> Result<Receipt, AppendError> {
        let (payload, limit) = (payload.as_ref(), self.max_entry_bytes);
        if payload.len() > limit {
            let bytes = payload.len();
            return Err(AppendError::NotWritten(Error::EntryTooLarge { bytes, limit }));
        }
        self.intake.accept(payload).await
    }

    /// Appends an entry. When this returns, the entry survives a power cut.
    pub async fn append(&self, payload: impl AsRef<[u8]>) -> Result<EntryId, AppendError> {
        self.send(payload).await?.await
    }

    /// Waits for every accepted entry, then closes the ledger. Once polled, it goes on even if the
    /// future is dropped.
    ///
    /// If an entry failed, this returns why, and leaves it to
    /// [recovery](crate::OpenLedger::recover) to find the ledger's end.
    pub async fn close(mut self) -> Result<LedgerMetadata> {
        self.intake.end(Ending::Close);
        (&mut self.closed).await.unwrap_or(Err(Error::ClientClosed))
    }
}

impl Drop for Writer {
    fn drop(&mut self) {
        self.intake.end(Ending::LeaveOpen);
    }
}

impl fmt::Debug for Writer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Writer").field("id", &self.id()).finish_non_exhaustive()
    }
}
