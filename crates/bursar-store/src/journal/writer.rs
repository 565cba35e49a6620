//! A journal's thread: one write and one sync per batch.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::Journal;
use super::batch::Batch;
use super::spares::Spares;
use super::supply::JournalFile;
use crate::error::{At, DiskError};
use crate::format::batch;
use crate::index::SegmentIndex;
use crate::recent::Chunk;
use crate::space::{Claim, RETRY, Role};
use crate::store::Shared;
use crate::upkeep::sealer::Closed;
use crate::watchers::ENDED;

/// After this long without records, an empty batch proves that the last one was synced.
const IDLE: Duration = Duration::from_millis(50);
/// How long a batch that is not urgent waits for company.
const LINGER: Duration = Duration::from_millis(10);
/// Below this, syncing over fresh blocks costs more than writing them twice would.
const SMALL_BATCH_BYTES: usize = 256 << 10;
/// How many batches show what a segment's load is like.
const SAMPLE_BATCHES: usize = 256;

/// A writer's ends of the channels to its supply and to the sealer.
pub(crate) struct Channels {
    pub orders: mpsc::UnboundedSender<()>,
    pub ready: mpsc::UnboundedReceiver<JournalFile>,
    pub closed: mpsc::UnboundedSender<Closed>,
}

pub(crate) struct Writer {
    shared: Arc<Shared>,
    number: usize,
    current: Segment,
    next: Option<JournalFile>,
    next_is_ordered: bool,
    spares: Spares,
    channels: Channels,
}

struct Segment {
    file: JournalFile,
    len: usize,
    index_bytes: usize,
    batches: usize,
    /// No later batch says that the last one with records was synced.
    unproven: bool,
}

impl Segment {
    fn begin(file: JournalFile, shared: &Shared) -> Self {
        shared.recent.write().insert(file.name.id, file.file.clone(), SegmentIndex::default(), 0);
        Self { file, len: 0, index_bytes: 0, batches: 0, unproven: false }
    }

    fn close(self) -> Closed {
        Closed { file: self.file, len: self.len as u32, replayed: false }
    }

    fn has_small_batches(&self) -> bool {
        self.batches >= SAMPLE_BATCHES && self.len / self.batches < SMALL_BATCH_BYTES
    }

    async fn append(&mut self, blocks: &[u8], shared: &Shared) -> Result<(), DiskError> {
        shared.space.check(self.file.dir)?;
        let file = &self.file.file;
        let outcome = async {
            // Unlike a failed sync, a write that found no room can safely be repeated.
            while let Err(error) = file.write_at(self.len as u64, blocks).await {
                if error.kind() != std::io::ErrorKind::StorageFull {
                    return Err(error);
                }
                shared.space.make_room(self.file.dir, blocks.len() as u64, Claim::Urgent).await;
                tokio::time::sleep(RETRY).await;
            }
            file.sync().await
        };
        // The path is built only on failure.
        outcome.await.or_else(|error| Err(error).at(&self.file.path(shared)))?;
        self.len += blocks.len();
        Ok(())
    }

    async fn prove_synced(&mut self, shared: &Shared) -> Result<(), DiskError> {
        if std::mem::take(&mut self.unproven) {
            let mut empty = batch::begin(0);
            batch::finish(&mut empty, self.file.name, self.len as u32, self.len as u32);
            self.append(&empty, shared).await?;
        }
        Ok(())
    }
}

impl Writer {
    pub fn new(shared: Arc<Shared>, number: usize, first: JournalFile, channels: Channels) -> Self {
        let current = Segment::begin(first, &shared);
        let spares = Spares::default();
        Self { shared, number, current, next: None, next_is_ordered: false, spares, channels }
    }

    pub async fn run(mut self) -> Result<(), DiskError> {
        let shared = self.shared.clone();
        let journal = &shared.journals[self.number];
        let mut batch = Batch::new(0, self.current.file.name);
        while let Err(error) = self.write(journal, &mut batch).await {
            shared.space.blame(self.current.file.dir, &error);
            shared.space.check_any(Role::Journal)?;
            if !journal.abandon(&mut batch) || !self.secure_next_file(true).await {
                return Err(error);
            }
            let next = self.next.take().expect("it was secured");
            let name = next.name;
            self.roll(next);
            journal.resume(name);
        }
        Ok(())
    }

    /// Ends when the journal is closed and drained, or its file can take no more.
    async fn write(&mut self, journal: &Journal, batch: &mut Batch) -> Result<(), DiskError> {
        while self.wait_for_work(journal).await? {
            let must_roll = self.fill(0, 0) >= 1.0 || self.must_leave();
            if must_roll && !self.secure_next_file(true).await {
                break;
            }
            let next = self.take(journal, batch, must_roll);
            let mut outcome = self.commit(journal, batch).await;
            if next.is_some() && outcome.is_ok() {
                outcome = self.current.prove_synced(&self.shared).await;
            }
            match (next, &outcome) {
                (Some(next), Ok(())) => self.roll(next),
                (Some(next), Err(_)) => self.next = Some(next),
                (None, _) => {}
            }
            outcome?;
        }
        self.current.prove_synced(&self.shared).await
    }

    fn roll(&mut self, next: JournalFile) {
        let old = std::mem::replace(&mut self.current, Segment::begin(next, &self.shared));
        let _ = self.channels.closed.send(old.close());
        self.next_is_ordered = false;
    }

    fn must_leave(&self) -> bool {
        !self.shared.space.is_usable(self.current.file.dir)
    }

    /// False once the journal is closed and drained.
    async fn wait_for_work(&mut self, journal: &Journal) -> Result<bool, DiskError> {
        let mut linger_until = None;
        loop {
            self.secure_next_file(false).await;
            let cramped = self.next.is_none()
                && self.fill(0, 0) >= 0.5
                && self.shared.space.full.read(|full| *full);
            let ((urgent, has_records), closed) = {
                let mut staging = journal.staging.lock();
                (staging.cramped, staging.dozing) = (cramped, self.current.unproven);
                (staging.open.urgency(), staging.closed)
            };
            if urgent || closed {
                return Ok(has_records);
            }
            if has_records
                && *linger_until.get_or_insert_with(|| Instant::now() + LINGER) <= Instant::now()
                || self.must_leave()
            {
                return Ok(true);
            }
            if let Some(deadline) = linger_until {
                let _ = tokio::time::timeout_at(deadline, journal.staged.notified()).await;
            } else if !self.current.unproven {
                journal.staged.notified().await;
            } else if tokio::time::timeout(IDLE, journal.staged.notified()).await.is_err() {
                if !journal.staging.lock().open.is_empty() {
                    return Ok(true);
                }
                self.spares.clear();
                self.current.prove_synced(&self.shared).await?;
            }
        }
    }

    /// Orders the next file in good time, and waits for it if it is `needed` now. That wait is
    /// what slows senders when sealing falls behind. False if the supply has failed.
    async fn secure_next_file(&mut self, needed: bool) -> bool {
        loop {
            let is_time =
                needed || self.fill(0, 0) >= 0.125 || self.current.batches >= SAMPLE_BATCHES;
            if is_time && !std::mem::replace(&mut self.next_is_ordered, true) {
                self.current.file.supply.set_season(self.current.has_small_batches());
                let _ = self.channels.orders.send(());
            }
            if self.next.is_none() {
                if needed || self.fill(0, 0) >= 0.75 {
                    self.current.file.supply.set_season(false);
                }
                let ready = &mut self.channels.ready;
                self.next = if needed { ready.recv().await } else { ready.try_recv().ok() };
            }
            let Some(stranded) = self.next.take_if(|next| !self.shared.space.is_usable(next.dir))
            else {
                return !needed || self.next.is_some();
            };
            let _ = self.channels.closed.send(Segment::begin(stranded, &self.shared).close());
            self.next_is_ordered = false;
        }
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
    fn take(
        &mut self,
        journal: &Journal,
        batch: &mut Batch,
        must_roll: bool,
    ) -> Option<JournalFile> {
        let mut staging = journal.staging.lock();
        let index_bytes = staging.open.index_bytes();
        let full = must_roll || self.fill(staging.open.bytes(), index_bytes) >= 1.0;
        let wants_seasoned = !self.current.file.seasoned && self.current.has_small_batches();
        let next = self.next.take_if(|next| full || wants_seasoned && next.seasoned);
        staging.rotate(batch, next.as_ref().unwrap_or(&self.current.file).name);
        drop(staging);
        self.current.index_bytes += index_bytes;
        journal.taken.update(|taken| *taken = batch.number.max(*taken));
        next
    }

    async fn commit(&mut self, journal: &Journal, batch: &mut Batch) -> Result<(), DiskError> {
        let (shared, offset) = (&self.shared, self.current.len as u32);
        // A LAC is true whether or not it is synced here, so pollers need not wait for that.
        shared.watchers.announce(batch.lacs());
        let blocks = batch.lay_out(offset, &self.spares);
        shared.stats.syncs[self.number].time(self.current.append(&blocks, shared)).await?;
        if blocks.len() < SMALL_BATCH_BYTES {
            shared.pace.note_small_batch();
        }
        self.current.batches += 1;
        self.current.unproven = true;

        let chunk = Chunk { offset, weight: blocks.weight(), bytes: self.spares.lend(blocks) };
        batch.index_into(shared.recent.write().extend(batch.segment.id, chunk));
        for (ledger, facts) in batch.drops() {
            shared.windows.forget(ledger);
            shared.catalog.note_drop(ledger, facts);
        }
        journal.progress.update(|progress| progress.synced = batch.number);
        shared.watchers.announce(batch.lacs().chain(batch.ended().map(|id| (id, ENDED))));
        batch.clear();
        Ok(())
    }
}
