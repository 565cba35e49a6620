//! An operator's say in compaction, and the record of what it has done.
//!
//! There is one compactor, but BookKeeper's tools know two kinds. A compaction is *minor* if every
//! segment that it rewrites is nearly all garbage, and *major* otherwise. Whatever is suspended,
//! dead segments are still removed, damaged ones replaced and retiring directories emptied.

use std::collections::BTreeMap;

use bursar_runtime::metrics::Exposition;
use parking_lot::Mutex;

use crate::Store;
use crate::catalog::Usage;
use crate::error::DiskError;
use crate::format::SegmentId;
use crate::store::Shared;

/// The live shares below which a forced compaction of each kind takes a segment.
const MINOR_BELOW: f64 = 0.2;
const FORCED_MAJOR_BELOW: f64 = 0.95;

/// How much garbage a compaction is after.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum CompactionKind {
    /// Segments that are less than a fifth live.
    Minor,
    /// Any others.
    Major,
}

/// One kind of compaction, since the store was opened.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CompactionState {
    /// It does not start by itself.
    pub is_suspended: bool,
    /// One is under way.
    pub is_running: bool,
    /// How many have finished.
    pub count: u64,
    /// When the last one did, in milliseconds since 1970; 0 if none has.
    pub last_millis: u64,
}

#[derive(Default)]
pub(crate) struct Compaction(Mutex<State>);

#[derive(Default)]
struct State {
    /// By `CompactionKind`.
    kinds: [CompactionState; 2],
    ordered: Option<CompactionKind>,
    /// The order in force until the compactor next runs out of work.
    forced: Option<CompactionKind>,
    compacted_bytes: u64,
    deleted_bytes: u64,
}

impl Compaction {
    /// The live share below which a segment is due, given the compactor's `usual` one.
    pub fn threshold(&self, usual: f64) -> f64 {
        let state = self.0.lock();
        let [minor, major] = state.kinds.map(|kind| !kind.is_suspended);
        match state.forced {
            Some(CompactionKind::Major) => FORCED_MAJOR_BELOW,
            _ if major => usual,
            forced if minor || forced.is_some() => MINOR_BELOW,
            _ => 0.0,
        }
    }

    /// The compactor has nothing to do. An order waits for this, so that it gets a whole round.
    pub fn note_idle(&self) {
        let mut state = self.0.lock();
        state.forced = state.ordered.take();
    }

    pub fn export(&self, out: &mut Exposition) {
        let State { kinds: [minor, major], compacted_bytes, deleted_bytes, .. } = *self.0.lock();
        for (name, help, total) in [
            ("MINOR_COMPACTION_TOTAL", "Rewrites of segments under a fifth live", minor.count),
            ("MINOR_COMPACTION_COUNT", "The same, by its older name", minor.count),
            ("MAJOR_COMPACTION_TOTAL", "Other rewrites of segments", major.count),
            ("RECLAIMED_COMPACTION_SPACE_BYTES", "Bytes freed by rewrites", compacted_bytes),
            ("RECLAIMED_DELETION_SPACE_BYTES", "Bytes of dead segments removed", deleted_bytes),
        ] {
            out.counter(name, help, total);
        }
    }
}

impl Shared {
    /// Runs `compact`, which says whether it replaced any of `victims`, and records it.
    pub async fn record_compaction(
        &self,
        segments: &BTreeMap<SegmentId, Usage>,
        victims: &[(SegmentId, u64)],
        compact: impl Future<Output = Result<bool, DiskError>>,
    ) -> Result<bool, DiskError> {
        let kind_of = |(id, live): &(SegmentId, u64)| match *live as f64 / segments[id].total as f64
        {
            _ if *live == 0 => None,
            ..MINOR_BELOW => Some(CompactionKind::Minor),
            _ => Some(CompactionKind::Major),
        };
        let kind = victims.iter().filter_map(kind_of).max().map(|kind| kind as usize);
        if let Some(kind) = kind {
            self.compaction.0.lock().kinds[kind].is_running = true;
        }
        let outcome = compact.await;

        let left = self.catalog.segments();
        let gone = victims.iter().filter(|(id, _)| !left.contains_key(id));
        let freed_bytes: u64 = gone.map(|(id, live)| segments[id].total - live).sum();
        let state = &mut *self.compaction.0.lock();
        match kind.map(|kind| &mut state.kinds[kind]) {
            None => state.deleted_bytes += freed_bytes,
            Some(kind) => {
                state.compacted_bytes += freed_bytes;
                kind.is_running = false;
                if matches!(outcome, Ok(true)) {
                    (kind.count, kind.last_millis) = (kind.count + 1, self.env.unix_millis());
                }
            }
        }
        outcome
    }
}

impl Store {
    /// How one kind of compaction stands.
    pub fn compaction(&self, kind: CompactionKind) -> CompactionState {
        self.0.compaction.0.lock().kinds[kind as usize]
    }

    /// Keeps a kind from starting by itself until the next start, or lets it again. Major
    /// compaction also takes the segments that minor would.
    pub fn suspend_compaction(&self, kind: CompactionKind, suspended: bool) {
        self.0.compaction.0.lock().kinds[kind as usize].is_suspended = suspended;
    }

    /// Has every segment of that kind compacted soon, even if it is suspended. A major one then
    /// takes any segment that is more than a twentieth garbage.
    pub fn force_compaction(&self, kind: CompactionKind) {
        let mut state = self.0.compaction.0.lock();
        state.ordered = state.ordered.max(Some(kind));
    }

    /// Whether [`Self::force_compaction`] has work left.
    pub fn is_forcing_compaction(&self) -> bool {
        let state = self.0.compaction.0.lock();
        state.ordered.or(state.forced).is_some()
    }
}
