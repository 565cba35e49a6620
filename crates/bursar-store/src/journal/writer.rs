//! A journal's thread: one write and one sync per batch. Syncs go one at a time and in order, but
//! a heavy batch's overlaps the write of the next.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::mpsc;
use tokio::time::Instant;

use super::Journal;
use super::batch::Batch;
use super::spares::Spares;
use super::supply::JournalFile;
use super::written::Written;
use crate::error::{At, DiskError};
use crate::format::batch;
use crate::index::SegmentIndex;
use crate::recent::Chunk;
use crate::space::{Claim, RETRY, Role};
use crate::store::Shared;
use crate::upkeep::sealer::Closed;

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
    /// The sync of the batch that ends at `current.len`, which gives the batch back.
    syncing: Option<BoxFuture<'static, io::Result<Batch>>>,
    idle_batch: Option<Batch>,
    channels: Channels,
}

struct Segment {
    file: JournalFile,
    len: usize,
    synced_len: usize,
    index_bytes: usize,
    batches: usize,
    /// No later batch says that the last one with records was synced.
    unproven: bool,
}

impl Segment {
    fn begin(file: JournalFile, shared: &Shared) -> Self {
        shared.recent.write().insert(file.name.id, file.file.clone(), SegmentIndex::default(), 0);
        Self { file, len: 0, synced_len: 0, index_bytes: 0, batches: 0, unproven: false }
    }

    fn close(self) -> Closed {
        Closed { file: self.file, len: self.synced_len as u32, replayed: false }
    }

    fn has_small_batches(&self) -> bool {
        self.batches >= SAMPLE_BATCHES && self.len / self.batches < SMALL_BATCH_BYTES
    }

    /// Names the file in an error. The path is built only then.
    fn explain<T>(&self, outcome: io::Result<T>, shared: &Shared) -> Result<T, DiskError> {
        outcome.or_else(|error| Err(error).at(&self.file.path(shared)))
    }

    /// Writes after the last batch.
    async fn write(&self, blocks: &[u8], shared: &Shared) -> Result<(), DiskError> {
        shared.space.check(self.file.dir)?;
        // Unlike a failed sync, a write that found no room can safely be repeated.
        loop {
            match self.file.file.write_at(self.len as u64, blocks).await {
                Err(error) if error.kind() == io::ErrorKind::StorageFull => {}
                outcome => return self.explain(outcome, shared),
            }
            shared.space.make_room(self.file.dir, blocks.len() as u64, Claim::Urgent).await;
            tokio::time::sleep(RETRY).await;
        }
    }

    /// No sync may be under way.
    async fn prove_synced(&mut self, shared: &Shared) -> Result<(), DiskError> {
        if std::mem::take(&mut self.unproven) {
            let mut empty = batch::begin(0);
            batch::finish(&mut empty, self.file.name, self.len as u32, self.synced_len as u32);
            self.write(&empty, shared).await?;
            self.explain(self.file.file.sync().await, shared)?;
            self.len += empty.len();
            self.synced_len = self.len;
        }
        Ok(())
    }
}

impl Writer {
    pub fn new(shared: Arc<Shared>, number: usize, first: JournalFile, channels: Channels) -> Self {
        let current = Segment::begin(first, &shared);
        Self {
            shared,
            number,
            current,
            next: None,
            next_is_ordered: false,
            spares: Spares::default(),
            syncing: None,
            idle_batch: None,
            channels,
        }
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
            let mut outcome = self.commit(journal, batch, next.is_none()).await;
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
        self.finish_sync().await?;
        self.current.prove_synced(&self.shared).await
    }

    /// Waits for the sync that is under way, if any. Safe to cancel.
    async fn finish_sync(&mut self) -> Result<(), DiskError> {
        if let Some(syncing) = &mut self.syncing {
            let outcome = syncing.await;
            self.syncing = None;
            self.idle_batch = Some(self.current.explain(outcome, &self.shared)?);
            self.current.synced_len = self.current.len;
        }
        Ok(())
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
            let ((urgent, has_records), is_ripe, closed) = {
                let mut staging = journal.staging.lock();
                (staging.cramped, staging.dozing) = (cramped, self.current.unproven);
                (staging.open.urgency(), journal.is_ripe(&staging.open), staging.closed)
            };
            if self.syncing.is_some() && !is_ripe {
                tokio::select! {
                    biased;
                    outcome = self.finish_sync() => outcome?,
                    () = journal.staged.notified() => {}
                }
                continue;
            }
            if urgent || is_ripe || closed {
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

    /// With `may_overlap`, it may return before the batch is synced. After an error, no sync is
    /// under way.
    async fn commit(
        &mut self,
        journal: &Journal,
        batch: &mut Batch,
        may_overlap: bool,
    ) -> Result<(), DiskError> {
        let (shared, offset) = (self.shared.clone(), self.current.len as u32);
        // A LAC is true whether or not it is synced here, so pollers need not wait for that.
        shared.watchers.announce(batch.lacs());
        let blocks = batch.lay_out(offset, self.current.synced_len as u32, &self.spares);
        let outcome = self.current.write(&blocks, &shared).await;
        self.finish_sync().await.and(outcome)?;
        let len = blocks.len();
        if len < SMALL_BATCH_BYTES {
            shared.pace.note_small_batch();
        }
        self.current.len += len;
        self.current.batches += 1;
        self.current.unproven = true;

        let chunk = Chunk { offset, weight: blocks.weight(), bytes: self.spares.lend(blocks) };
        let file = self.current.file.file.clone();
        let written = Written { shared, journal: self.number, file, chunk };
        // A drop stays in hand, since a journal that may have lost one must not go on.
        if may_overlap && len >= journal.heavy_bytes() && batch.drops().next().is_none() {
            let idle = self.idle_batch.take().unwrap_or_else(|| Batch::new(0, batch.segment));
            let mut batch = std::mem::replace(batch, idle);
            let publish = async move { written.publish(&mut batch).await.map(|()| batch) };
            self.syncing = Some(self.shared.env.run_blocking(publish).boxed());
        } else {
            self.current.explain(written.publish(batch).await, &self.shared)?;
            self.current.synced_len = self.current.len;
        }
        Ok(())
    }
}
