//! Watches, for backends that learn by themselves which keys have changed.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::oneshot;

use super::{Change, split_key};

/// One session's unfired watches.
#[derive(Clone, Default)]
pub(super) struct Watchers(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    /// Dropping a sender fires its watch.
    waiting: BTreeMap<(String, u64), oneshot::Sender<()>>,
    next_id: u64,
}

/// Forgets a watch that is dropped before it fires.
struct Registration {
    watchers: Watchers,
    slot: (String, u64),
}

impl Drop for Registration {
    fn drop(&mut self) {
        self.watchers.0.lock().waiting.remove(&self.slot);
    }
}

impl Watchers {
    /// Watches `key` and its children.
    pub(super) fn add(&self, key: &str) -> Change {
        let (sender, fired) = oneshot::channel();
        let mut state = self.0.lock();
        state.next_id += 1;
        let slot = (key.to_owned(), state.next_id);
        state.waiting.insert(slot.clone(), sender);
        let registration = Registration { watchers: self.clone(), slot };
        Box::pin(async move {
            let _registration = registration;
            let _ = fired.await;
        })
    }

    /// Fires the watches of `key` and of its parent.
    pub(super) fn changed(&self, key: &str) {
        let mut state = self.0.lock();
        for key in [key, split_key(key).0] {
            let slots = (key.to_owned(), 0)..=(key.to_owned(), u64::MAX);
            state.waiting.extract_if(slots, |_, _| true).for_each(drop);
        }
    }

    #[cfg(feature = "sqlite")]
    pub(super) fn is_empty(&self) -> bool {
        self.0.lock().waiting.is_empty()
    }

    #[cfg(feature = "memory")]
    pub(super) fn len(&self) -> usize {
        self.0.lock().waiting.len()
    }

    pub(super) fn fire_all(&self) {
        self.0.lock().waiting.clear();
    }
}
