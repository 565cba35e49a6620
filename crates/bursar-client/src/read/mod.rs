//! Opening a ledger and reading it.

mod entries;
mod plan;
#[cfg(test)]
mod tests;

use std::fmt;
use std::ops::{Bound, RangeBounds};
use std::sync::Arc;

use bursar_metadata::{LedgerMetadata, LedgerState, Version, Versioned};
use bursar_protocol::{EntryId, LedgerId};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;

pub use self::entries::Entries;
use crate::cluster::Cluster;
use crate::keys::Keys;
use crate::recover::recover;
use crate::survey::{Question, survey};
use crate::transition::is_closed;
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
    recover: bool,
}

impl OpenLedger {
    pub(crate) fn new(cluster: Arc<Cluster>, id: LedgerId) -> Self {
        Self { cluster, id, password: Vec::new(), recover: false }
    }

    /// The password that the ledger was created with; empty by default.
    pub fn password(mut self, password: impl AsRef<[u8]>) -> Self {
        self.password = password.as_ref().to_vec();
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
        let keys = Keys::new(&ledger.value, &self.password)?;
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
#[derive(Clone)]
pub struct Reader(Arc<Shared>);

struct Shared {
    cluster: Arc<Cluster>,
    keys: Keys,
    view: Mutex<View>,
}

/// What a reader knows. The metadata is new enough to place every confirmed entry.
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
        is_closed(&self.view().metadata)
    }

    /// A closed ledger's last entry, or an open one's last add confirmed as last seen.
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
    pub fn read(&self, range: impl RangeBounds<EntryId>) -> Entries {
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
        Entries::new(self.clone(), start, end)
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
        let latest = View::of(self.0.cluster.ledger(self.id()).await?);
        let mut view = self.0.view.lock();
        if latest.version > view.version {
            *view = View { confirmed: latest.confirmed.max(view.confirmed), ..latest };
        }
        Ok(view.metadata.clone())
    }

    /// Reads the metadata after the bookies: only that shows that they were the right ones to ask.
    async fn refresh_if_open(&self) -> Result<()> {
        let Shared { cluster, keys, view } = &*self.0;
        let mut asked = self.view().metadata;
        while !is_closed(&asked) {
            let confirmed = survey(cluster, &asked, keys, Question::LastConfirmed).await;
            let latest = self.reload().await?;
            if !is_closed(&latest) && latest.last_fragment() == asked.last_fragment() {
                let mut view = view.lock();
                view.confirmed = view.confirmed.max(confirmed?);
                break;
            }
            asked = latest;
        }
        Ok(())
    }
}

impl fmt::Debug for Reader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reader").field("id", &self.id()).finish_non_exhaustive()
    }
}
