use std::ops::RangeBounds;
use std::task::Poll;
use std::time::Duration;

use futures::{Stream, StreamExt};

use super::Hosted;
use crate::{
    DigestType, Entries, Entry, EntryId, LedgerId, LedgerIds, LedgerMetadata, Result, Tail,
};

wrapper!(
    #[must_use = "nothing is opened until `reader` is called"]
    OpenLedger
);

forward! { OpenLedger:
    set password(password: impl AsRef<[u8]>) -> Self;
    set digest(digest: DigestType) -> Self;
    set recover() -> Self;
}

impl OpenLedger {
    /// Opens the ledger.
    pub fn reader(self) -> Result<Reader> {
        self.0.consume(|open| open).transpose().map(Reader)
    }
}

wrapper!(
    #[derive(Clone)]
    Reader
);

forward! { Reader:
    now id() -> LedgerId;
    now metadata() -> LedgerMetadata;
    now is_closed() -> bool;
    now last_confirmed() -> Option<EntryId>;
    wait refresh() -> Result<Option<EntryId>>;
    wait read_entry(id: EntryId) -> Result<Entry>;
}

impl Reader {
    /// See [`crate::Reader::read`].
    pub fn read(&self, range: impl RangeBounds<EntryId>) -> Iter<Entries> {
        Iter(self.0.host(self.0.inner.read(range)))
    }

    /// See [`crate::Reader::read_unconfirmed`].
    pub fn read_unconfirmed(&self, range: impl RangeBounds<EntryId>) -> Iter<Entries> {
        Iter(self.0.host(self.0.inner.read_unconfirmed(range)))
    }

    /// See [`crate::Reader::tail`].
    pub fn tail(&self, from: EntryId) -> Iter<Tail> {
        Iter(self.0.host(self.0.inner.tail(from)))
    }
}

wrapper!(
    #[must_use = "nothing is listed until `ids` is called"]
    ListLedgers
);

impl ListLedgers {
    /// Starts the listing.
    pub fn ids(self) -> Result<Iter<LedgerIds>> {
        self.0.consume(|listing| listing).transpose().map(Iter)
    }
}

/// A stream as an iterator, whose `next` blocks.
#[derive(Debug)]
#[must_use = "nothing is fetched until this is iterated"]
pub struct Iter<S>(Hosted<S>);

impl<S: Stream + Unpin> Iter<S> {
    /// As `next`, but `Pending` if nothing comes in time. Nothing is lost by that.
    pub fn next_within(&mut self, timeout: Duration) -> Poll<Option<S::Item>> {
        let Hosted { inner, runtime } = &mut self.0;
        let next = runtime.block_on(async { tokio::time::timeout(timeout, inner.next()).await });
        next.map_or(Poll::Pending, Poll::Ready)
    }
}

impl<S: Stream + Unpin> Iterator for Iter<S> {
    type Item = S::Item;

    fn next(&mut self) -> Option<S::Item> {
        self.0.runtime.block_on(self.0.inner.next())
    }
}
