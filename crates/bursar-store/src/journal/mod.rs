//! A journal: connections stage records under its lock, and its thread writes and syncs whatever
//! has gathered. There is no timer: the sync in progress is the wait.

mod batch;
mod spares;
mod staging;
pub(crate) mod supply;
pub(crate) mod writer;

use std::ops::RangeInclusive;

use bursar_protocol::{LedgerId, MasterKey, Status};
use bursar_runtime::Watched;
use parking_lot::{Mutex, MutexGuard};
use tokio::sync::Notify;

use self::batch::Batch;
use self::staging::Staging;
pub use self::staging::{Entry, Loaded, NotStaged};
use crate::config::Sizes;
use crate::format::SegmentName;

/// A point in one journal. What was staged before it is durable and readable once it is synced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket {
    pub(crate) journal: u32,
    pub(crate) batch: u64,
}

#[derive(Default)]
struct Progress {
    synced: u64,
    /// Batches that a failed write took with it.
    lost: Vec<RangeInclusive<u64>>,
    /// No later batch will ever be synced.
    ended: bool,
}

impl Progress {
    fn outcome(&self, ticket: Ticket) -> Option<Result<(), Status>> {
        if self.lost.iter().any(|lost| lost.contains(&ticket.batch)) {
            Some(Err(Status::Io))
        } else if ticket.batch <= self.synced {
            Some(Ok(()))
        } else {
            self.ended.then_some(Err(Status::Io))
        }
    }
}

pub(crate) struct Journal {
    number: u32,
    batch_bytes: usize,
    staging: Mutex<Staging>,
    staged: Notify,
    /// The number of the last batch that the writer has taken.
    taken: Watched<u64>,
    progress: Watched<Progress>,
}

impl Journal {
    pub fn new(number: usize, first: SegmentName, sizes: &Sizes) -> Self {
        Self {
            number: number as u32,
            batch_bytes: sizes.batch_bytes,
            staging: Mutex::new(Staging::new(first, sizes.loaded_ledgers)),
            staged: Notify::new(),
            taken: Watched::default(),
            progress: Watched::default(),
        }
    }

    pub fn lock(&self, journals: usize) -> Appender<'_> {
        let staging = self.staging.lock();
        let urgency = staging.call();
        Appender { journal: self, journals: journals as u64, staging: Some(staging), urgency }
    }

    pub fn synced_batch(&self) -> u64 {
        self.progress.read(|progress| progress.synced)
    }

    pub fn outcome(&self, ticket: Ticket) -> Option<Result<(), Status>> {
        self.progress.read(|progress| progress.outcome(ticket))
    }

    pub async fn synced(&self, ticket: Ticket) -> Result<(), Status> {
        self.progress.wait_for(|progress| progress.outcome(ticket)).await
    }

    pub async fn taken(&self, ticket: Ticket) {
        self.taken.wait_for(|&taken| (taken >= ticket.batch).then_some(())).await;
    }

    /// Has an idle writer look at its directory and its next file.
    pub fn nudge(&self) {
        self.staged.notify_one();
    }

    /// Fails all that is not synced, and refuses records until `resume`. False if the journal
    /// cannot go on: a drop that may or may not be on disk would end whatever came after it.
    fn abandon(&self, in_hand: &mut Batch) -> bool {
        let mut staging = self.staging.lock();
        let may_go_on = in_hand.drops().chain(staging.open.drops()).next().is_none();
        in_hand.clear();
        let last_lost = staging.abandon();
        drop(staging);
        self.progress.update(|progress| {
            progress.lost.push(progress.synced + 1..=last_lost);
            progress.synced = last_lost + 1;
        });
        self.taken.update(|taken| *taken = last_lost.max(*taken));
        may_go_on
    }

    fn resume(&self, segment: SegmentName) {
        self.staging.lock().resume(segment);
    }

    /// Refuses further records. The writer ends once it has synced those it has.
    pub fn close(&self) {
        self.staging.lock().closed = true;
        self.staged.notify_one();
    }

    /// Fails every ticket that is not synced.
    pub fn end(&self) {
        self.close();
        self.progress.update(|progress| progress.ended = true);
        self.taken.update(|taken| *taken = u64::MAX);
    }
}

/// One journal's lock. Take it once for many entries, and never across a wait.
pub struct Appender<'a> {
    journal: &'a Journal,
    journals: u64,
    /// `None` only while dropping.
    staging: Option<MutexGuard<'a, Staging>>,
    urgency: (bool, bool),
}

impl Appender<'_> {
    /// Whether this is the journal that `ledger` uses.
    #[inline]
    pub fn serves(&self, ledger: LedgerId) -> bool {
        self.journals == 1 || ledger % self.journals == u64::from(self.journal.number)
    }

    /// Stages an entry of a ledger that this journal serves.
    #[inline]
    pub fn add(
        &mut self,
        entry: &Entry<'_>,
        key: &MasterKey,
        recovery: bool,
    ) -> Result<Ticket, NotStaged> {
        debug_assert!(self.serves(entry.ids().0));
        self.staging().add(entry, key, recovery).map(|batch| self.ticket(batch))
    }

    /// If the open batch is full: the sender must wait on [`Store::room`](crate::Store::room)
    /// before it brings more.
    pub fn fullness(&mut self) -> Option<Ticket> {
        let limit = self.journal.batch_bytes;
        let open = &self.staging().open;
        (open.bytes() >= limit).then_some(open.number).map(|batch| self.ticket(batch))
    }

    /// Has what is staged synced at once.
    pub(crate) fn hurry(&mut self) {
        let open = &mut self.staging().open;
        open.urgent |= !open.is_empty();
    }

    #[inline]
    pub(crate) fn ticket(&self, batch: u64) -> Ticket {
        Ticket { journal: self.journal.number, batch }
    }

    #[inline]
    pub(crate) fn staging(&mut self) -> &mut Staging {
        self.staging.as_mut().expect("held until dropped")
    }
}

impl Drop for Appender<'_> {
    /// Unlocks first, or the writer would wake only to wait for the lock.
    fn drop(&mut self) {
        if self.staging.take().is_some_and(|staging| staging.call() > self.urgency) {
            self.journal.staged.notify_one();
        }
    }
}
