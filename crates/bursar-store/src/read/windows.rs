//! The read-ahead cache: stretches of a ledger that were read from disk and verified.
//!
//! It only ever says that an entry is there. A miss proves nothing.

use std::collections::BTreeMap;
use std::ops::Bound::{Excluded, Included};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bursar_protocol::{EntryId, LedgerId, Status};
use bytes::Bytes;
use futures::future::{BoxFuture, FutureExt, Shared, WeakShared};
use parking_lot::Mutex;

use super::FIRST_WINDOW_BYTES;

pub(crate) struct Window {
    /// Ascending, and never empty.
    pub entries: Vec<(EntryId, Bytes)>,
    pub lac: Option<EntryId>,
    /// The memory held.
    pub weight: usize,
    /// The ledger goes on, and nobody has read ahead from here yet.
    pub has_sequel: AtomicBool,
}

impl Window {
    pub fn entries_from(&self, first: EntryId) -> &[(EntryId, Bytes)] {
        let without_gaps = first.saturating_sub(self.entries[0].0) as usize;
        let start = match self.entries.get(without_gaps) {
            Some((entry, _)) if *entry == first => without_gaps,
            _ => self.entries.partition_point(|(entry, _)| *entry < first),
        };
        &self.entries[start..]
    }

    pub fn last(&self) -> EntryId {
        self.entries[self.entries.len() - 1].0
    }
}

type Key = (LedgerId, EntryId);
type Fetch = BoxFuture<'static, Result<Arc<Window>, Status>>;

pub(crate) struct Windows {
    limit_bytes: usize,
    state: Mutex<State>,
}

/// The order of eviction: windows that were read to their end, then the oldest.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Rank {
    is_unread: bool,
    age: u64,
}

#[derive(Default)]
struct State {
    by_first: BTreeMap<Key, (Arc<Window>, Rank)>,
    by_rank: BTreeMap<Rank, Key>,
    inserted: u64,
    bytes: usize,
    /// Those of large windows that nobody has finished. Small ones are mostly random reads'.
    unread_bytes: usize,
    /// Windows being read ahead, with where each is expected to end. Each has a task of its own.
    coming: BTreeMap<Key, (EntryId, WeakShared<Fetch>)>,
    /// Counts dropped ledgers, so that a window read before a drop is not cached after it.
    epoch: u64,
}

impl Windows {
    pub fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, state: Mutex::default() }
    }

    pub fn covering(&self, ledger: LedgerId, entry: EntryId) -> Option<Arc<Window>> {
        let state = self.state.lock();
        let (_, (window, _)) = state.by_first.range((ledger, 0)..=(ledger, entry)).next_back()?;
        (entry <= window.last()).then(|| window.clone())
    }

    /// Where the ledger's next window after `entry` starts, whether it is here or coming.
    pub fn next_start(&self, ledger: LedgerId, entry: EntryId) -> Option<EntryId> {
        let state = self.state.lock();
        let later = (Excluded((ledger, entry)), Included((ledger, EntryId::MAX)));
        let here = state.by_first.range(later).map(|(key, _)| key.1).take(1);
        here.chain(state.coming.range(later).map(|(key, _)| key.1).take(1)).min()
    }

    pub fn bytes(&self) -> usize {
        self.state.lock().bytes
    }

    pub fn epoch(&self) -> u64 {
        self.state.lock().epoch
    }

    pub fn insert(&self, ledger: LedgerId, window: &Arc<Window>, epoch: u64) {
        let mut state = self.state.lock();
        if state.epoch != epoch {
            return;
        }
        state.inserted += 1;
        let rank = Rank { is_unread: true, age: state.inserted };
        state.put((ledger, window.entries[0].0), window.clone(), rank);
        while state.bytes > self.limit_bytes
            && let Some((_, &key)) = state.by_rank.first_key_value()
        {
            state.remove(key);
        }
    }

    /// A reader has come to the window's end.
    pub fn finish(&self, ledger: LedgerId, window: &Window) {
        let (mut state, key) = (self.state.lock(), (ledger, window.entries[0].0));
        if let Some((window, rank)) = state.remove(key) {
            state.put(key, window, Rank { is_unread: false, ..rank });
        }
    }

    /// How large a window may be without pushing out others before they are read.
    pub fn room(&self) -> usize {
        let state = self.state.lock();
        self.limit_bytes.saturating_sub(state.unread_bytes) / (4 + 2 * state.coming.len())
    }

    pub fn forget(&self, ledger: LedgerId) {
        let mut state = self.state.lock();
        state.epoch += 1;
        let windows = state.by_first.range((ledger, 0)..=(ledger, EntryId::MAX));
        for key in Vec::from_iter(windows.map(|(key, _)| *key)) {
            state.remove(key);
        }
    }

    /// Lets readers of about these entries wait for `fetch` instead of repeating it, until `arrived`.
    pub fn expect(&self, ledger: LedgerId, entries: Range<EntryId>, fetch: Fetch) -> Shared<Fetch> {
        let (fetch, key) = (fetch.shared(), (ledger, entries.start));
        self.state.lock().coming.extend(fetch.downgrade().map(|weak| (key, (entries.end, weak))));
        fetch
    }

    pub fn arrived(&self, key: Key) {
        self.state.lock().coming.remove(&key);
    }

    pub fn coming(&self, ledger: LedgerId, entry: EntryId) -> Option<Shared<Fetch>> {
        let state = self.state.lock();
        let (_, (end, fetch)) = state.coming.range((ledger, 0)..=(ledger, entry)).next_back()?;
        (entry < *end).then(|| fetch.upgrade())?
    }
}

impl State {
    fn put(&mut self, key: Key, window: Arc<Window>, rank: Rank) {
        self.remove(key);
        self.bytes += window.weight;
        self.unread_bytes += unread_bytes(&window, rank);
        self.by_rank.insert(rank, key);
        self.by_first.insert(key, (window, rank));
    }

    fn remove(&mut self, key: Key) -> Option<(Arc<Window>, Rank)> {
        let (window, rank) = self.by_first.remove(&key)?;
        self.by_rank.remove(&rank);
        self.bytes -= window.weight;
        self.unread_bytes -= unread_bytes(&window, rank);
        Some((window, rank))
    }
}

fn unread_bytes(window: &Window, rank: Rank) -> usize {
    if rank.is_unread && window.weight > 2 * FIRST_WINDOW_BYTES { window.weight } else { 0 }
}
