//! The ledgers that one job has in hand, and how far it has got.

use std::collections::{BTreeMap, BTreeSet};

use bursar_client::{EntryId, LedgerId};
use bursar_runtime::Watched;

use crate::checker::Depth;
use crate::part::Part;
use crate::{Obstacle, Progress};

/// How many blockers a [`Progress`] names.
const BLOCKERS_SHOWN: usize = 20;

pub(crate) struct Tracker(Watched<State>);

#[derive(Default)]
struct State {
    /// Only the fields that are not derived from the rest.
    progress: Progress,
    /// Each with the bytes left to copy, once those have been estimated.
    pending: BTreeMap<LedgerId, Option<u64>>,
    estimated_bytes: u64,
    unestimated: u64,
    blocked: BTreeMap<LedgerId, Obstacle>,
    history: BTreeMap<LedgerId, History>,
    /// Copied or checked, since the last look at the speed.
    recent_bytes: u64,
}

/// What attempts at a ledger have learned, for the next one.
#[derive(Default)]
struct History {
    /// The entries at which copies have failed, each with the place that it was for.
    unreadable: BTreeSet<(usize, EntryId)>,
    findings: Vec<Finding>,
}

/// How a check of a part, and the mending of its holes, left it.
#[derive(Clone)]
pub(crate) struct Finding {
    pub part: Part,
    pub depth: Depth,
    pub is_whole: bool,
}

impl Finding {
    /// An open part may have grown since.
    fn is_about(&self, part: &Part) -> bool {
        let Part { entries, place, bookie } = &self.part;
        (entries.start, *place, bookie) == (part.entries.start, part.place, &part.bookie)
    }
}

impl State {
    fn remove(&mut self, ledger: LedgerId) -> Option<Option<u64>> {
        let bytes = self.pending.remove(&ledger)?;
        self.estimated_bytes -= bytes.unwrap_or(0);
        self.unestimated -= u64::from(bytes.is_none());
        Some(bytes)
    }

    fn insert(&mut self, ledger: LedgerId, bytes: Option<u64>) {
        let earlier = self.remove(ledger).flatten();
        // No length in a ledger's metadata may overflow the total.
        let bytes = bytes.or(earlier).map(|bytes| bytes.min(1 << 42));
        self.estimated_bytes += bytes.unwrap_or(0);
        self.unestimated += u64::from(bytes.is_none());
        self.pending.insert(ledger, bytes);
    }
}

impl Tracker {
    pub fn new(job: String) -> Self {
        let progress = Progress { job, ..Progress::default() };
        Self(Watched::new(State { progress, ..State::default() }))
    }

    /// Takes a ledger in hand.
    pub fn expect(&self, ledger: LedgerId, bytes: Option<u64>) {
        self.0.update(|state| state.insert(ledger, bytes));
    }

    /// Says how much is left of a ledger, if it is still in hand.
    pub fn revise(&self, ledger: LedgerId, bytes: u64) {
        self.0.update(|state| {
            if state.pending.contains_key(&ledger) {
                state.insert(ledger, Some(bytes));
            }
        });
    }

    pub fn note_traffic(&self, bytes: usize) {
        self.0.update(|state| state.recent_bytes += bytes as u64);
    }

    pub fn note_copied(&self, ledger: LedgerId, bytes: usize) {
        self.0.update(|state| {
            state.progress.bytes_done += bytes as u64;
            if let Some(&Some(left)) = state.pending.get(&ledger) {
                state.insert(ledger, Some(left.saturating_sub(bytes as u64)));
            }
        });
    }

    pub fn note_unreadable(&self, ledger: LedgerId, part: &Part, entry: EntryId) {
        self.0.update(|state| {
            state.history.entry(ledger).or_default().unreadable.insert((part.place, entry))
        });
    }

    pub fn take_unreadable(&self, ledger: LedgerId, part: &Part) -> Vec<EntryId> {
        let range = (part.place, part.entries.start)..(part.place, part.entries.end);
        self.0.update(|state| {
            let Some(history) = state.history.get_mut(&ledger) else { return Vec::new() };
            history.unreadable.extract_if(range, |_| true).map(|(_, entry)| entry).collect()
        })
    }

    pub fn note_finding(&self, ledger: LedgerId, finding: Finding) {
        self.0.update(|state| {
            let findings = &mut state.history.entry(ledger).or_default().findings;
            findings.retain(|earlier| !earlier.is_about(&finding.part));
            findings.push(finding);
        });
    }

    pub fn finding(&self, ledger: LedgerId, part: &Part, depth: Depth) -> Option<Finding> {
        self.0.read(|state| {
            let findings = &state.history.get(&ledger)?.findings;
            findings.iter().find(|it| it.is_about(part) && it.depth == depth).cloned()
        })
    }

    pub fn has_findings(&self, ledger: LedgerId) -> bool {
        self.0.read(|state| state.history.get(&ledger).is_some_and(|it| !it.findings.is_empty()))
    }

    pub fn forget_findings(&self, ledger: LedgerId) {
        self.0.update(|state| state.history.remove(&ledger));
    }

    /// Returns whether that is news.
    pub fn block(&self, ledger: LedgerId, obstacle: &Obstacle) -> bool {
        self.0.update(|state| {
            state.blocked.insert(ledger, obstacle.clone()).as_ref() != Some(obstacle)
        })
    }

    pub fn finish(&self, ledger: LedgerId) {
        self.0.update(|state| {
            state.progress.ledgers_done += u64::from(state.remove(ledger).is_some());
            state.blocked.remove(&ledger);
            state.history.remove(&ledger);
        });
    }

    /// Starts the counts afresh, if nothing is in hand.
    pub fn restart_if_idle(&self) {
        self.0.update(|State { progress, pending, .. }| {
            if pending.is_empty() {
                (progress.ledgers_done, progress.bytes_done) = (0, 0);
            }
        });
    }

    /// Works out the speed, given the time since the last call.
    pub fn note_tick(&self, seconds: f64) {
        self.0.update(|state| {
            let latest = (std::mem::take(&mut state.recent_bytes) as f64 / seconds) as u64;
            let speed = &mut state.progress.bytes_per_second;
            *speed = match *speed {
                _ if state.pending.is_empty() => 0,
                0 => latest,
                earlier => earlier.midpoint(latest),
            };
        });
    }

    pub fn is_idle(&self) -> bool {
        self.0.read(|state| state.pending.is_empty())
    }

    pub async fn wait_for_work(&self) {
        self.0.wait_for(|state| (!state.pending.is_empty()).then_some(())).await;
    }

    pub fn progress(&self) -> Progress {
        self.0.read(|state| {
            let Progress { ledgers_done, bytes_done, .. } = state.progress;
            let mean_bytes = bytes_done.checked_div(ledgers_done).unwrap_or(0);
            let blockers = state.blocked.iter().take(BLOCKERS_SHOWN);
            Progress {
                ledgers_total: ledgers_done + state.pending.len() as u64,
                bytes_total: bytes_done + state.estimated_bytes + state.unestimated * mean_bytes,
                ledgers_blocked: state.blocked.len() as u64,
                blockers: blockers.map(|(ledger, why)| (*ledger, why.to_string())).collect(),
                ..state.progress.clone()
            }
        })
    }
}
