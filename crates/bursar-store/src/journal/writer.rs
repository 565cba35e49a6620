//! A journal's thread: one write and one sync per batch.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;

use super::Journal;
use super::batch::Batch;
use super::supply::JournalFile;
use crate::error::{At, DiskError};
use crate::format::batch;
use crate::index::SegmentIndex;
use crate::recent::Chunk;
use crate::sealer::Closed;
use crate::store::Shared;

/// After this long without records, an empty batch proves that the last one was synced.
const IDLE: Duration = Duration::from_millis(50);
/// Below this, syncing over fresh blocks costs more than writing them twice would.
const SMALL_BATCH_BYTES: usize = 256 << 10;
/// How many batches show what a segment's load is like.
const SAMPLE_BATCHES: usize = 256;

pub(crate) struct Writer {
    shared: Arc<Shared>,
    number: usize,
    current: Segment,
    next: Option<JournalFile>,
    orders: mpsc::UnboundedSender<()>,
    ready: mpsc::UnboundedReceiver<JournalFile>,
    closed: mpsc::UnboundedSender<Closed>,
}

struct Segment {
    file: JournalFile,
    len: usize,
    index_bytes: usize,
    batches: usize,
    next_is_ordered: bool,
    /// No later batch says that the last one with records was synced.
    unproven: bool,
}

impl Segment {
    fn begin(file: JournalFile, shared: &Shared) -> Self {
        shared.recent.write().insert(file.name.id, file.file.clone(), SegmentIndex::default());
        Self { file, len: 0, index_bytes: 0, batches: 0, next_is_ordered: false, unproven: false }
    }

    fn has_small_batches(&self) -> bool {
        self.batches >= SAMPLE_BATCHES && self.len / self.batches < SMALL_BATCH_BYTES
    }

    async fn append(&mut self, blocks: &[u8]) -> Result<(), DiskError> {
        let file = &self.file.file;
        let outcome = async {
            file.write_at(self.len as u64, blocks).await?;
            file.sync().await
        };
        // The path is built only on failure.
        outcome.await.or_else(|error| Err(error).at(&self.file.path()))?;
        self.len += blocks.len();
        Ok(())
    }

    async fn prove_synced(&mut self) -> Result<(), DiskError> {
        if std::mem::take(&mut self.unproven) {
            let mut empty = batch::begin(0);
            batch::finish(&mut empty, self.file.name, self.len as u32, self.len as u32);
            self.append(&empty).await?;
        }
        Ok(())
    }
}

impl Writer {
    pub fn new(
        shared: Arc<Shared>,
        number: usize,
        first: JournalFile,
        orders: mpsc::UnboundedSender<()>,
        ready: mpsc::UnboundedReceiver<JournalFile>,
        closed: mpsc::UnboundedSender<Closed>,
    ) -> Self {
        let current = Segment::begin(first, &shared);
        Self { shared, number, current, next: None, orders, ready, closed }
    }

    pub async fn run(mut self) -> Result<(), DiskError> {
        let shared = self.shared.clone();
        let journal = &shared.journals[self.number];
        let mut batch = Batch::new(0, self.current.file.name);
        while self.wait_for_records(journal).await? && self.secure_next_file().await {
            let next = self.take(journal, &mut batch);
            self.commit(journal, &mut batch).await?;
            if let Some(next) = next {
                self.current.prove_synced().await?;
                let old = std::mem::replace(&mut self.current, Segment::begin(next, &shared));
                let _ = self.closed.send(Closed { file: old.file, len: old.len as u32 });
            }
        }
        self.current.prove_synced().await
    }

    /// False once the journal is closed and drained.
    async fn wait_for_records(&mut self, journal: &Journal) -> Result<bool, DiskError> {
        loop {
            let (empty, closed) = {
                let staging = journal.staging.lock();
                (staging.open.is_empty(), staging.closed)
            };
            if !empty || closed {
                return Ok(!empty);
            }
            if !self.current.unproven {
                journal.staged.notified().await;
            } else if tokio::time::timeout(IDLE, journal.staged.notified()).await.is_err() {
                self.current.prove_synced().await?;
            }
        }
    }

    /// Orders the next file in good time, and waits for it if this one is full. That wait is
    /// what slows senders when sealing falls behind. False if the supply has failed.
    async fn secure_next_file(&mut self) -> bool {
        let fill = self.fill(0, 0);
        let segment = &mut self.current;
        if !segment.next_is_ordered && (fill >= 0.125 || segment.batches >= SAMPLE_BATCHES) {
            segment.next_is_ordered = true;
            segment.file.supply.set_small_batches(segment.has_small_batches());
            let _ = self.orders.send(());
        }
        if self.next.is_none() {
            self.next =
                if fill >= 1.0 { self.ready.recv().await } else { self.ready.try_recv().ok() };
        }
        fill < 1.0 || self.next.is_some()
    }

    /// How full the segment would be with that much more.
    fn fill(&self, bytes: usize, index_bytes: usize) -> f64 {
        let sizes = &self.shared.sizes;
        let by_bytes = (self.current.len + bytes) as f64 / sizes.segment_bytes as f64;
        let index_bytes = self.current.index_bytes + index_bytes;
        by_bytes.max(index_bytes as f64 / sizes.segment_index_bytes as f64)
    }

    /// Takes the open batch. Its successor is salted for its segment as it fills, so a roll is
    /// decided here, and returns the file to move to after this batch.
    fn take(&mut self, journal: &Journal, batch: &mut Batch) -> Option<JournalFile> {
        let mut staging = journal.staging.lock();
        let index_bytes = staging.open.index_bytes();
        let full = self.fill(staging.open.bytes(), index_bytes) >= 1.0;
        let wants_seasoned = !self.current.file.seasoned && self.current.has_small_batches();
        let next = self.next.take_if(|next| full || wants_seasoned && next.seasoned);
        staging.rotate(batch, next.as_ref().unwrap_or(&self.current.file).name);
        drop(staging);
        self.current.index_bytes += index_bytes;
        journal.taken.update(|taken| *taken = batch.number.max(*taken));
        next
    }

    async fn commit(&mut self, journal: &Journal, batch: &mut Batch) -> Result<(), DiskError> {
        let offset = self.current.len as u32;
        let blocks = batch.lay_out(offset);
        self.current.append(&blocks).await?;
        self.current.batches += 1;
        self.current.unproven = true;

        let chunk = Chunk { offset, weight: blocks.weight(), bytes: blocks.freeze() };
        batch.index_into(self.shared.recent.write().extend(batch.segment.id, chunk));
        for group in &batch.groups {
            if group.facts.as_ref().is_some_and(|facts| facts.dropped) {
                self.shared.windows.forget(group.ledger);
            }
        }
        journal.progress.update(|progress| progress.synced = batch.number);
        self.shared.watchers.wake(batch.groups.iter().map(|group| group.ledger));
        batch.clear();
        Ok(())
    }
}
