use bursar_metadata::LedgerMetadata;
use bursar_protocol::{EntryId, LedgerId};

use super::{Receipt, Writer};
use crate::{AppendError, Result};

/// A [`Writer`] whose caller numbers the entries, from 0, and may send them in any order.
///
/// An entry waits in memory until all before it have been sent, and is acknowledged after them.
/// Such early entries may fill a quarter of the client's memory cap.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let cluster = bursar_local::Cluster::start(3).await?;
/// # let client = cluster.client().await?;
/// let writer = client.create().id(1 << 40).advanced().await?;
/// let second = writer.send(1, "second").await?;
/// writer.append(0, "first").await?;
/// second.await?;
/// writer.close().await?;
///
/// assert_eq!(client.open(1 << 40).await?.read_entry(1).await?.payload, "second");
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct AdvancedWriter(pub(super) Writer);

impl AdvancedWriter {
    /// The ledger's id.
    pub fn id(&self) -> LedgerId {
        self.0.id()
    }

    /// The largest payload that it takes.
    pub fn max_entry_bytes(&self) -> usize {
        self.0.max_entry_bytes()
    }

    /// As [`Writer::last_confirmed`].
    pub fn last_confirmed(&self) -> Option<EntryId> {
        self.0.last_confirmed()
    }

    /// Accepts an entry, waiting only for room. If the future is dropped first, nothing is written.
    ///
    /// There is always room, in time, for the first missing entry. A later one that finds none
    /// fails with [`Error::TooFarAhead`](crate::Error::TooFarAhead) once the gap has stood still
    /// for the [append timeout](crate::ClientBuilder::append_timeout), and may be sent again. Neither
    /// that nor [`Error::DuplicateEntry`](crate::Error::DuplicateEntry) harms the writer.
    pub async fn send(
        &self,
        entry: EntryId,
        payload: impl AsRef<[u8]>,
    ) -> Result<Receipt, AppendError> {
        self.0.intake.accept_as(entry, payload.as_ref()).await
    }

    /// Sends an entry and waits for its acknowledgement. If one before it is missing, that takes
    /// until another task has sent it.
    pub async fn append(
        &self,
        entry: EntryId,
        payload: impl AsRef<[u8]>,
    ) -> Result<EntryId, AppendError> {
        self.send(entry, payload).await?.await
    }

    /// As [`Writer::force`], for the entries before the first missing one.
    pub async fn force(&self) -> Result<Option<EntryId>> {
        self.0.force().await
    }

    /// As [`Writer::close`]. If an entry is missing, the ledger is closed just before it, and this
    /// and the later entries' receipts fail with [`Error::Gap`](crate::Error::Gap).
    pub async fn close(self) -> Result<LedgerMetadata> {
        self.0.close().await
    }
}
