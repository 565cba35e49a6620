//! The read-ahead cache: stretches of a ledger that were read from disk and verified.
//!
//! It only ever says that an entry is there. A miss proves nothing.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use bursar_protocol::{EntryId, LedgerId, Status};
use bursar_runtime::HashMap;
use bytes::Bytes;
use futures::future::{BoxFuture, FutureExt, Shared, WeakShared};
use parking_lot::Mutex;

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

#[derive(Default)]
struct State {
    by_first: BTreeMap<Key, Arc<Window>>,
    /// Oldest first. A window that was replaced or forgotten is still counted until its turn.
    order: VecDeque<(Key, usize)>,
    bytes: usize,
    /// Windows being read ahead. Each is driven by a task of its own.
    coming: HashMap<Key, WeakShared<Fetch>>,
    /// Counts dropped ledgers, so that a window read before a drop is not cached after it.
    epoch: u64,
}

impl Windows {
    pub fn new(limit_bytes: usize) -> Self {
        Self { limit_bytes, state: Mutex::default() }
    }

    pub fn covering(&self, ledger: LedgerId, entry: EntryId) -> Option<Arc<Window>> {
        let state = self.state.lock();
        let (_, window) = state.by_first.range((ledger, 0)..=(ledger, entry)).next_back()?;
        (entry <= window.last()).then(|| window.clone())
    }

    pub fn epoch(&self) -> u64 {
        self.state.lock().epoch
    }

    pub fn insert(&self, ledger: LedgerId, window: &Arc<Window>, epoch: u64) {
        let mut state = self.state.lock();
        if state.epoch != epoch {
            return;
        }
        let key = (ledger, window.entries[0].0);
        state.by_first.insert(key, window.clone());
        state.order.push_back((key, window.weight));
        state.bytes += window.weight;
        while state.bytes > self.limit_bytes
            && let Some((key, weight)) = state.order.pop_front()
        {
            state.by_first.remove(&key);
            state.bytes -= weight;
        }
    }

    pub fn forget(&self, ledger: LedgerId) {
        let mut state = self.state.lock();
        state.epoch += 1;
        state.by_first.extract_if((ledger, 0)..=(ledger, EntryId::MAX), |_, _| true).for_each(drop);
    }

    /// Lets readers wait for `fetch` instead of repeating it, until `arrived`.
    pub fn expect(&self, key: Key, fetch: Fetch) -> Shared<Fetch> {
        let fetch = fetch.shared();
        self.state.lock().coming.extend(fetch.downgrade().map(|weak| (key, weak)));
        fetch
    }

    pub fn arrived(&self, key: Key) {
        self.state.lock().coming.remove(&key);
    }

    pub fn coming(&self, key: Key) -> Option<Shared<Fetch>> {
        self.state.lock().coming.get(&key)?.upgrade()
    }
}
