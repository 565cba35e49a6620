//! Times a writer's entries by the batch.

use std::collections::VecDeque;
use std::sync::Arc;

use bursar_protocol::EntryId;
use tokio::time::Instant;

use super::receipt::Progress;
use crate::cluster::Cluster;
use crate::replicate::Position;

pub(super) struct Meter {
    cluster: Arc<Cluster>,
    progress: Arc<Progress>,
    /// Where each unacknowledged batch ends, and when it was sent.
    batches: VecDeque<(EntryId, Instant)>,
    /// The entries below this are recorded.
    recorded: EntryId,
    sent: Position,
}

impl Meter {
    pub(super) fn new(cluster: Arc<Cluster>, progress: Arc<Progress>) -> Self {
        Self { cluster, progress, batches: VecDeque::new(), recorded: 0, sent: Position::default() }
    }

    /// Records what has been acknowledged, and notes that all up to `end` is being sent.
    pub(super) fn advance(&mut self, end: Position, now: Instant) {
        self.record(self.progress.confirmed(), true, now);
        if end.entry > self.sent.entry {
            self.cluster.metrics.appended_bytes.add(end.ledger_bytes - self.sent.ledger_bytes);
            self.batches.push_back((end.entry, now));
            self.sent = end;
        }
    }

    fn record(&mut self, below: EntryId, succeeded: bool, now: Instant) {
        while self.recorded < below
            && let Some(&(end, sent_at)) = self.batches.front()
        {
            let entries = end.min(below) - self.recorded;
            self.cluster.metrics.appends.record(succeeded, now - sent_at, entries);
            self.recorded += entries;
            self.batches.pop_front_if(|_| end <= below);
        }
    }
}

/// Whatever is unacknowledged when the writer ends has failed.
impl Drop for Meter {
    fn drop(&mut self) {
        let now = Instant::now();
        self.record(self.progress.confirmed(), true, now);
        self.record(self.sent.entry, false, now);
    }
}
