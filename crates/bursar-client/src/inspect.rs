//! Questions about ledgers and bookies that need no ledger to be opened.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bursar_metadata::{BookieId, LedgerMetadata, Registry};
use bursar_protocol::{EntryId, LedgerId, Op, Reply, Status, entry_list};
use bursar_transport::{Connection, Frame, Outcome, Version};
use bytes::Bytes;
use futures::stream::BoxStream;
use futures::{Stream, StreamExt};

use crate::cluster::Cluster;
use crate::fault::Fault;
use crate::keys::Keys;
use crate::{Client, Entry, Error, Result};

const NOT_UNDERSTOOD: Fault = Fault::Refused(Status::BadRequest);

impl Client {
    /// Lists the cluster's ledgers when awaited.
    ///
    /// ```
    /// # use futures::TryStreamExt;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = bursar_local::Cluster::start(3).await?;
    /// # let client = cluster.client().await?;
    /// client.create().custom("topic", "orders").await?.close().await?;
    ///
    /// let mut ids = client.list_ledgers().await?;
    /// while let Some(id) = ids.try_next().await? {
    ///     let metadata = client.ledger_metadata(id).await?;
    ///     assert_eq!(metadata.custom["topic"], b"orders");
    /// }
    /// # Ok(()) }
    /// ```
    pub fn list_ledgers(&self) -> ListLedgers {
        ListLedgers(self.0.clone())
    }

    /// A ledger's metadata, with every change that finished before the call. It needs no password,
    /// and asks no bookie.
    pub async fn ledger_metadata(&self, id: LedgerId) -> Result<LedgerMetadata> {
        Ok(self.0.ledger(id).await?.value)
    }

    /// The bookies that are registered now.
    pub async fn bookies(&self) -> Result<Registry> {
        Ok(self.0.metadata.bookies().await?)
    }

    /// Asks a bookie about its disks.
    pub async fn bookie_info(&self, bookie: &BookieId) -> Result<BookieInfo> {
        self.0.bookie_info(bookie).await
    }

    /// Asks a bookie which entries of a ledger it holds, confirmed or not.
    ///
    /// Apache BookKeeper's `DbLedgerStorage` never answers this, so there it fails after the
    /// [request timeout](crate::ClientBuilder::request_timeout).
    pub async fn entries_on(&self, bookie: &BookieId, ledger: LedgerId) -> Result<EntryList> {
        // Silence ends a socket, and with it everybody's requests.
        let connection = self.0.pool.isolated_connection(bookie, Version::V3);
        let frame = match ask(&connection, Op::ListEntries { ledger }).await {
            Ok(frame) => frame,
            Err(fault) if fault.is_absent() => return Ok(EntryList(entry_list::encode([]).into())),
            Err(fault @ Fault::NoReply(bursar_transport::Error::TimedOut)) => {
                let reason =
                    format!("{fault}; Apache BookKeeper's DbLedgerStorage lists no entries");
                return Err(Error::BookieUnavailable { bookie: bookie.clone(), reason });
            }
            Err(fault) => return Err(unavailable(bookie, fault)),
        };
        match frame.response().reply {
            Reply::ListEntries { list, .. } if entry_list::decode(list).is_ok() => {
                Ok(EntryList(Bytes::copy_from_slice(list)))
            }
            _ => Err(unavailable(bookie, NOT_UNDERSTOOD)),
        }
    }

    /// One bookie's copy of an entry, confirmed or not, checked with the password in the ledger's
    /// metadata. `None` if the bookie says that it has none.
    pub async fn entry_on(
        &self,
        bookie: &BookieId,
        ledger: &LedgerMetadata,
        id: EntryId,
    ) -> Result<Option<Entry>> {
        let keys = Keys::new(ledger, ledger.password())?;
        let connection = self.0.pool.connection(bookie, Version::V3);
        let op = Op::Read { ledger: ledger.id, entry: Some(id), fence: None };
        let payload = ask(&connection, op).await.and_then(|frame| match frame.response().reply {
            Reply::Read { body, .. } => Ok(Bytes::copy_from_slice(keys.verify(body, Some(id))?.1)),
            _ => Err(NOT_UNDERSTOOD),
        });
        match payload {
            Ok(payload) => Ok(Some(Entry { id, payload })),
            Err(fault) if fault.is_absent() => Ok(None),
            Err(fault) => Err(unavailable(bookie, fault)),
        }
    }
}

impl Cluster {
    pub(crate) async fn bookie_info(&self, bookie: &BookieId) -> Result<BookieInfo> {
        let connection = self.pool.connection(bookie, Version::V3);
        let reply = ask(&connection, Op::BookieInfo { total: true, free: true }).await;
        match reply.map_err(|fault| unavailable(bookie, fault))?.response().reply {
            Reply::BookieInfo { total_bytes: Some(total_bytes), free_bytes: Some(free_bytes) } => {
                Ok(BookieInfo { total_bytes, free_bytes })
            }
            _ => Err(unavailable(bookie, NOT_UNDERSTOOD)),
        }
    }
}

pub(crate) async fn ask(connection: &Connection, op: Op<'_>) -> Result<Frame, Fault> {
    Fault::check(Outcome::Replied(connection.call(op, false).await.map_err(Fault::NoReply)?))
}

pub(crate) fn unavailable(bookie: &BookieId, fault: Fault) -> Error {
    match fault {
        Fault::NoReply(bursar_transport::Error::Closed) => Error::ClientClosed,
        fault if fault.is_denial() => Error::AccessDenied { reason: format!("{bookie}: {fault}") },
        fault => Error::BookieUnavailable { bookie: bookie.clone(), reason: fault.to_string() },
    }
}

/// The file systems that hold a bookie's ledger directories, taken together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BookieInfo {
    /// Their size.
    pub total_bytes: u64,
    /// What is left of it.
    pub free_bytes: u64,
}

/// The entries that one bookie holds of one ledger, kept as runs.
#[derive(Clone)]
pub struct EntryList(Bytes);

impl EntryList {
    /// Their ids, rising.
    pub fn iter(&self) -> impl Iterator<Item = EntryId> {
        entry_list::decode(&self.0).expect("it was checked when it arrived")
    }
}

impl fmt::Debug for EntryList {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EntryList").finish_non_exhaustive()
    }
}

/// A listing to make. Await it for the [`LedgerIds`].
#[must_use = "nothing is listed until this is awaited"]
pub struct ListLedgers(Arc<Cluster>);

impl IntoFuture for ListLedgers {
    type Output = Result<LedgerIds>;
    type IntoFuture = std::future::Ready<Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        std::future::ready(Ok(LedgerIds(self.0.metadata.list_ledgers())))
    }
}

impl fmt::Debug for ListLedgers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ListLedgers").finish_non_exhaustive()
    }
}

/// Ledger ids, rising, fetched a few directories at a time as they are read.
///
/// An error is the last item, so a stream that ends without one was complete. Ledgers created or
/// deleted meanwhile may or may not be in it. It has no task: dropping it frees all that it holds.
#[must_use = "nothing is listed until this is polled"]
pub struct LedgerIds(BoxStream<'static, bursar_metadata::Result<LedgerId>>);

impl Stream for LedgerIds {
    type Item = Result<LedgerId>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context).map_err(Error::from)
    }
}

impl fmt::Debug for LedgerIds {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("LedgerIds").finish_non_exhaustive()
    }
}
