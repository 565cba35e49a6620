//! Opening a ledger and reading it.

mod entries;
mod fetch;
mod meter;
mod plan;
mod polls;
mod tail;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use bursar_metadata::{LedgerMetadata, LedgerState, Version, Versioned};
use bursar_protocol::{DigestType, EntryId, LedgerId};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;

pub use self::entries::Entries;
use self::entries::Reach;
pub use self::tail::Tail;
use crate::cluster::Cluster;
use crate::keys::Keys;
use crate::recover::recover;
use crate::survey::{Question, survey};
use crate::{Error, Result};

/// One entry of a ledger.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Entry {
    /// Its position, from 0.
    pub id: EntryId,
    /// Its bytes. They share the buffer of the reply that they came in, so copy what you keep long.
    pub payload: Bytes,
}

/// A ledger to open. Await it for the [`Reader`].
#[must_use = "nothing is opened until this is awaited"]
pub struct OpenLedger {
    cluster: Arc<Cluster>,
    id: LedgerId,
    password: Vec<u8>,
    digest: Option<DigestType>,
    recover: bool,
}

impl OpenLedger {
    pub(crate) fn new(cluster: Arc<Cluster>, id: LedgerId) -> Self {
        Self { cluster, id, password: Vec::new(), digest: None, recover: false }
    }

    /// The password that the ledger was created with; empty by default.
    pub fn password(mut self, password: impl AsRef<[u8]>) -> Self {
        self.password = password.as_ref().to_vec();
        self
    }

    /// The digest of a ledger whose metadata does not name it, as format 1 never does; CRC32 by
    /// default. Other ledgers ignore this.
    pub fn digest(mut self, digest: DigestType) -> Self {
        self.digest = Some(digest);
        self
    }

    /// Fences the ledger's writer, and closes the ledger at or past the last entry that it had
    /// acknowledged. If that fails or is cancelled, it is safe to try again.
    pub fn recover(mut self) -> Self {
        self.recover = true;
        self
    }

    async fn open(self) -> Result<Reader> {
        let cluster = self.cluster;
        let mut ledger = cluster.ledger(self.id).await?;
        let keys = Keys::assuming(&ledger.value, &self.password, self.digest)?;
        if self.recover {
            ledger = recover(&cluster, ledger, &keys).await?;
        }
        let reader = Reader(Arc::new(Shared { cluster, keys, view: Mutex::new(View::of(ledger)) }));
        reader.refresh_if_open().await?;
        Ok(reader)
    }
}

impl IntoFuture for OpenLedger {
    type Output = Result<Reader>;
    type IntoFuture = BoxFuture<'static, Self::Output>;

    fn into_future(self) -> Self::IntoFuture {
        self.open().boxed()
    }
}

impl fmt::Debug for OpenLedger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OpenLedger").field("id", &self.id).finish_non_exhaustive()
    }
}

/// Reads a closed ledger, or an open one up to its last add confirmed. Clones are cheap.
///
/// It follows the ledger's entries when they move to other bookies, however long it stays open.
#[derive(Clone)]
pub struct Reader(Arc<Shared>);

struct Shared {
    cluster: Arc<Cluster>,
    keys: Keys,
    view: Mutex<View>,
}

/// What a reader knows. The metadata may be too old to place the latest confirmed entries. That is
/// safe, since an entry id only ever has one payload: a read that misses looks again.
#[derive(Clone)]
struct View {
    metadata: Arc<LedgerMetadata>,
    version: Version,
    /// Entries below this may be read.
    confirmed: EntryId,
}

impl View {
    fn of(ledger: Versioned<LedgerMetadata>) -> Self {
        let confirmed = match ledger.value.state {
            LedgerState::Closed { last_entry, .. } => last_entry.map_or(0, |last| last + 1),
            _ => ledger.value.last_fragment().first_entry,
        };
        Self { metadata: Arc::new(ledger.value), version: ledger.version, confirmed }
    }

    fn confirm(&mut self, below: EntryId) {
        if !self.metadata.is_closed() {
            self.confirmed = self.confirmed.max(below);
        }
    }
}

impl Reader {
    /// The ledger's id.
    pub fn id(&self) -> LedgerId {
        self.0.keys.ledger
    }

    /// The ledger's metadata, as last seen.
    pub fn metadata(&self) -> LedgerMetadata {
        LedgerMetadata::clone(&self.view().metadata)
    }

    /// Whether the ledger was closed when last seen. If not, more entries may follow.
    pub fn is_closed(&self) -> bool {
        self.view().metadata.is_closed()
    }

    /// A closed ledger's last entry, or an open one's last add confirmed as last seen. Reading
    /// and tailing move it on, since bookies report it with their replies.
    pub fn last_confirmed(&self) -> Option<EntryId> {
        self.view().confirmed.checked_sub(1)
    }

    /// Looks at the metadata and the bookies again, and returns [`Reader::last_confirmed`].
    pub async fn refresh(&self) -> Result<Option<EntryId>> {
        if self.is_closed() {
            self.reload().await?;
        }
        self.refresh_if_open().await?;
        Ok(self.last_confirmed())
    }

    /// Streams a range of entries, reading ahead.
    ///
    /// An open ledger is refreshed first if the range goes past [`Reader::last_confirmed`]. A range
    /// with no end stops there; any other that still goes past it gives [`Error::PastEnd`].
    ///
    /// ```
    /// # use futures::TryStreamExt;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = bursar_local::Cluster::start(3).await?;
    /// # let client = cluster.client().await?;
    /// let writer = client.create().await?;
    /// for word in ["zero", "one", "two"] {
    ///     writer.send(word).await?;
    /// }
    /// let reader = client.open(writer.close().await?.id).await?;
    /// let words: Vec<_> = reader.read(1..).map_ok(|entry| entry.payload).try_collect().await?;
    /// assert_eq!(words, ["one", "two"]);
    /// # Ok(()) }
    /// ```
    pub fn read(&self, range: impl RangeBounds<EntryId>) -> Entries {
        let (start, end) = bounds(range);
        Entries::new(self.clone(), start, end, Reach::Confirmed)
    }

    /// As [`Reader::read`], but an open ledger is read past its last add confirmed, up to the first
    /// entry that no bookie has.
    ///
    /// An entry past [`Reader::last_confirmed`] may never be acknowledged, and the ledger may close
    /// before it. Use this when the writer has told you by other means how far it has got.
    ///
    /// ```
    /// # use futures::TryStreamExt;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = bursar_local::Cluster::start(3).await?;
    /// # let client = cluster.client().await?;
    /// let writer = client.create().await?;
    /// let reader = client.open(writer.id()).await?;
    /// let id = writer.append("acknowledged").await?;
    /// let entry = reader.read_unconfirmed(id..=id).try_next().await?;
    /// assert_eq!(entry.unwrap().payload, "acknowledged");
    /// # Ok(()) }
    /// ```
    pub fn read_unconfirmed(&self, range: impl RangeBounds<EntryId>) -> Entries {
        let (start, end) = bounds(range);
        Entries::new(self.clone(), start, end, Reach::Stored)
    }

    /// Streams the entries from `from` on as they are confirmed, until the ledger is closed.
    ///
    /// ```
    /// # use futures::TryStreamExt;
    /// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
    /// # let cluster = bursar_local::Cluster::start(3).await?;
    /// # let client = cluster.client().await?;
    /// let writer = client.create().await?;
    /// let mut live = client.open(writer.id()).await?.tail(0);
    ///
    /// writer.append("news").await?;
    /// assert_eq!(live.try_next().await?.unwrap().payload, "news");
    /// writer.close().await?;
    /// assert_eq!(live.try_next().await?, None);
    /// # Ok(()) }
    /// ```
    pub fn tail(&self, from: EntryId) -> Tail {
        Tail::new(self.clone(), from)
    }

    /// Reads one entry.
    pub async fn read_entry(&self, id: EntryId) -> Result<Entry> {
        let entry = self.read(id..=id).next().await;
        entry.unwrap_or(Err(Error::PastEnd { ledger: self.id(), entry: id }))
    }

    fn view(&self) -> View {
        self.0.view.lock().clone()
    }

    async fn reload(&self) -> Result<Arc<LedgerMetadata>> {
        self.adopt(self.0.cluster.ledger(self.id()).await?)
    }

    /// Returns the newest metadata seen.
    fn adopt(&self, ledger: Versioned<LedgerMetadata>) -> Result<Arc<LedgerMetadata>> {
        let mut view = self.0.view.lock();
        if ledger.value.created_millis != view.metadata.created_millis {
            // Ours was deleted, and this one has taken its id.
            return Err(Error::NoSuchLedger { ledger: self.id() });
        }
        if ledger.version > view.version {
            let confirmed = view.confirmed;
            *view = View::of(ledger);
            view.confirm(confirmed);
        }
        Ok(view.metadata.clone())
    }

    /// Takes in a last add confirmed that a bookie has reported.
    fn learn(&self, lac: Option<EntryId>) {
        if let Some(lac) = lac {
            self.0.view.lock().confirm(lac.saturating_add(1));
        }
    }

    /// Reads the metadata after the bookies: only that shows that they were the right ones to ask.
    async fn refresh_if_open(&self) -> Result<()> {
        let Shared { cluster, keys, view } = &*self.0;
        let mut asked = self.view().metadata;
        while !asked.is_closed() {
            let confirmed = survey(cluster, &asked, keys, Question::LastConfirmed).await;
            let latest = self.reload().await?;
            if !latest.is_closed() && latest.last_fragment() == asked.last_fragment() {
                let confirmed = confirmed?;
                view.lock().confirm(confirmed);
                break;
            }
            asked = latest;
        }
        Ok(())
    }
}

/// A range's first entry, and the one after its last.
fn bounds(range: impl RangeBounds<EntryId>) -> (EntryId, Option<EntryId>) {
    let start = match range.start_bound() {
        Bound::Included(&start) => start,
        Bound::Excluded(&before) => before.saturating_add(1),
        Bound::Unbounded => 0,
    };
    let end = match range.end_bound() {
        Bound::Included(&last) => Some(last.saturating_add(1)),
        Bound::Excluded(&end) => Some(end),
        Bound::Unbounded => None,
    };
    (start, end)
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("id", &self.id()).finish_non_exhaustive()
    }
}
