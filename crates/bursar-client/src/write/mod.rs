//! Creating a ledger and appending to it.

mod advanced;
mod create;
mod force;
mod idle_lac;
mod intake;
mod meter;
mod receipt;
mod task;

use std::fmt;
use std::sync::Arc;

use bursar_metadata::LedgerMetadata;
use bursar_protocol::{EntryId, LedgerId};
use tokio::sync::oneshot;

pub use self::advanced::AdvancedWriter;
pub use self::create::CreateLedger;
use self::intake::{Ending, Intake};
pub use self::receipt::Receipt;
use crate::{AppendError, Error, Result};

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
}

impl Writer {
    /// The ledger's id.
    pub fn id(&self) -> LedgerId {
        self.intake.keys.ledger
    }

    /// The largest payload that it takes.
    pub fn max_entry_bytes(&self) -> usize {
        self.intake.max_entry_bytes
    }

    /// The last entry that has been acknowledged and, with deferred sync, forced.
    pub fn last_confirmed(&self) -> Option<EntryId> {
        self.intake.last_confirmed()
    }

    /// Accepts an entry, waiting only for room. Its place in the ledger is fixed when this returns.
    /// If the future is dropped before that, nothing is written.
    pub async fn send(&self, payload: impl AsRef<[u8]>) -> Result<Receipt, AppendError> {
        self.intake.accept(payload.as_ref()).await
    }

    /// Appends an entry. When this returns, the entry survives a power cut, unless sync is
    /// [deferred](CreateLedger::deferred_sync).
    pub async fn append(&self, payload: impl AsRef<[u8]>) -> Result<EntryId, AppendError> {
        self.send(payload).await?.await
    }

    /// Waits until every entry accepted so far survives a power cut, and returns
    /// [`Writer::last_confirmed`]. With deferred sync, every bookie of the ensemble must answer.
    ///
    /// ```
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = bursar_local::Cluster::start(3).await?;
    /// # let client = cluster.client().await?;
    /// let writer = client.create().deferred_sync().await?;
    /// writer.append("acknowledged, perhaps not synced").await?;
    /// assert_eq!(writer.last_confirmed(), None);
    /// assert_eq!(writer.force().await?, Some(0));
    /// # Ok(()) }
    /// ```
    pub async fn force(&self) -> Result<Option<EntryId>> {
        self.intake.force().await
    }

    /// Waits until every accepted entry is durable, then closes the ledger. Once polled, it goes on even if the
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
