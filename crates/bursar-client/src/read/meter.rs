//! Tallies a reader's entries, and passes them on once for many replies.

use std::mem::take;

use tokio::time::Instant;

use super::Entry;
use crate::Metrics;

#[derive(Default)]
pub(super) struct Meter {
    entries: u64,
    bytes: u64,
    waiting_since: Option<Instant>,
}

impl Meter {
    pub(super) fn tally<'a>(&mut self, entries: impl IntoIterator<Item = &'a Entry>) {
        for entry in entries {
            self.entries += 1;
            self.bytes += entry.payload.len() as u64;
        }
    }

    pub(super) fn publish(&mut self, metrics: &Metrics) {
        metrics.read_entries.add(take(&mut self.entries));
        metrics.read_bytes.add(take(&mut self.bytes));
    }

    /// For the entry that may come with a long poll's reply.
    pub(super) fn count(entry: &Option<Entry>, metrics: &Metrics) {
        let mut meter = Self::default();
        meter.tally(entry);
        meter.publish(metrics);
    }

    pub(super) fn begin_wait(&mut self) {
        self.waiting_since.get_or_insert_with(Instant::now);
    }

    pub(super) fn end_wait(&mut self, metrics: &Metrics, succeeded: bool) {
        if let Some(since) = self.waiting_since.take() {
            metrics.read_waits.record(succeeded, since.elapsed(), 1);
        }
    }
}
