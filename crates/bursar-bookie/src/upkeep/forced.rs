//! A collection that an operator asks for, and the compaction that follows it.

use std::time::Duration;

use bursar_runtime::Watched;
use bursar_store::{CompactionKind, Store};

#[derive(Default)]
pub(crate) struct ForcedCollection(Watched<State>);

/// Each order is for a pass of the collector, and then perhaps a compaction.
#[derive(Default)]
struct State {
    ordered: Option<Option<CompactionKind>>,
    under_way: Option<Option<CompactionKind>>,
}

impl ForcedCollection {
    pub fn order(&self, then: Option<CompactionKind>) {
        self.0.update(|state| state.ordered = state.ordered.max(Some(then)));
    }

    pub fn is_pending(&self) -> bool {
        self.0.read(|state| state.ordered.or(state.under_way).is_some())
    }

    /// The collector's rest between two passes, which an order cuts short.
    pub async fn rest(&self, store: &Store, longest: Duration) {
        self.0.update(|state| {
            if let Some(Some(kind)) = state.under_way.take() {
                store.force_compaction(kind);
            }
        });
        let _ = tokio::time::timeout(longest, self.0.wait_for(|state| state.ordered)).await;
        self.0.update(|state| state.under_way = state.ordered.take());
    }
}
