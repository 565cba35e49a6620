//! Where callers' entries get their ids and their one encoding, and wait for the writer's task.
//!
//! An entry that an advanced writer sends early stays here until all before it have come. So the
//! task and the bookies see one order from both kinds of writer, each entry carries the ledger's
//! true length, and nothing past a gap is ever stored.

use std::collections::BTreeMap;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bursar_metadata::Quorum;
use bursar_protocol::{EntryHeader, EntryId, MAX_ID, Op};
use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit};

use super::receipt::{Progress, Receipt};
use crate::cluster::Cluster;
use crate::keys::Keys;
use crate::memory::{Memory, Reservation};
use crate::replicate::{OpenBatch, Position};
use crate::{AppendError, Error, Result};

/// Enough for the header, the longest digest and the largest wrapping by any client.
const FRAME_OVERHEAD_BYTES: usize = 256;

const BATCH_BYTES: usize = 256 * 1024;
/// What an entry takes beyond its payload and digest: its frame's header, and our records of it.
const ENTRY_OVERHEAD_BYTES: usize = 96;

/// An entry carries the last add confirmed from when it was accepted, and recovery rewrites all
/// that follows that. These limits keep recovery short, and leave memory to other writers.
const MAX_UNCONFIRMED_ENTRIES: u64 = 65_536;
const MAX_UNCONFIRMED_BYTES: u64 = 16 << 20;

/// With this many entries out, replies will soon wake the task anyway, and larger batches are worth
/// more than an early start.
const BULK_ENTRIES: u64 = 4096;

/// How the caller has let go of the writer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    Close,
    LeaveOpen,
}

/// What has gathered since the task last looked.
pub(super) struct Handover {
    pub(super) batches: Vec<OpenBatch<Reservation>>,
    pub(super) end: Position,
    /// Callers are waiting for the entries below this to be synced.
    pub(super) force_below: EntryId,
    pub(super) ending: Option<Ending>,
}

pub(super) struct Intake {
    pub(super) keys: Keys,
    pub(super) max_entry_bytes: usize,
    /// How far entries are acknowledged.
    pub(super) progress: Arc<Progress>,
    /// How far they are durable, which readers may know. Without deferred sync it is `progress`.
    pub(super) synced: Arc<Progress>,
    /// How far an advanced writer's entries have come without a gap.
    in_line: Arc<Progress>,
    patience: Duration,
    /// Wakes the writer's task.
    pub(super) work: Notify,
    /// Wakes callers that are waiting for confirmations, or for the writer to fail.
    room: Notify,
    memory: Memory,
    /// How many buffers hold each entry.
    copies: usize,
    state: Mutex<State>,
}

struct Early {
    payload: Box<[u8]>,
    reservation: Reservation,
    _allowance: OwnedSemaphorePermit,
}

#[derive(Default)]
struct State {
    batches: Vec<OpenBatch<Reservation>>,
    end: Position,
    early: BTreeMap<EntryId, Early>,
    /// The highest entry that was ever early.
    furthest: Option<EntryId>,
    force_below: EntryId,
    /// At or a little before the first unconfirmed entry.
    confirmed: Position,
    /// The next batch is likely to be as large as the last.
    last_batch_bytes: usize,
    /// A batch has filled up since a caller last gave other tasks a turn.
    turn_is_over: bool,
    body: Vec<u8>,
    ending: Option<Ending>,
    failure: Option<Error>,
}

impl State {
    fn has_room(&self) -> bool {
        self.end.entry - self.confirmed.entry < MAX_UNCONFIRMED_ENTRIES
            && self.end.ledger_bytes - self.confirmed.ledger_bytes < MAX_UNCONFIRMED_BYTES
    }

    fn check(&self) -> Result<(), AppendError> {
        self.failure.clone().map_or(Ok(()), |cause| Err(AppendError::refused(cause)))
    }
}

impl Intake {
    pub(super) fn new(
        cluster: &Cluster,
        keys: Keys,
        striping: Quorum,
        deferred_sync: bool,
    ) -> Self {
        let progress = Arc::<Progress>::default();
        let max_frame_bytes = cluster.settings.transport.max_frame_bytes;
        Self {
            keys,
            max_entry_bytes: max_frame_bytes.saturating_sub(FRAME_OVERHEAD_BYTES),
            synced: if deferred_sync { Arc::default() } else { progress.clone() },
            progress,
            in_line: Arc::default(),
            patience: cluster.settings.append_timeout,
            work: Notify::new(),
            room: Notify::new(),
            memory: cluster.memory.clone(),
            copies: if striping.is_striped() || deferred_sync { 1 + striping.write } else { 1 },
            state: Mutex::default(),
        }
    }

    /// Takes the next entry. Safe to cancel: it is accepted in the same step in which this returns.
    pub(super) async fn accept(&self, payload: &[u8]) -> Result<Receipt, AppendError> {
        let append = |state: &mut _, reservation| Ok(self.append(state, payload, reservation));
        self.with_room(self.cost(payload)?, append).await.map(|entry| self.receipt(entry))
    }

    /// Takes the entry of this id. As safe to cancel.
    pub(super) async fn accept_as(
        &self,
        entry: EntryId,
        payload: &[u8],
    ) -> Result<Receipt, AppendError> {
        if entry > MAX_ID {
            return Err(AppendError::NotWritten(Error::IdTooLarge { id: entry }));
        }
        let bytes = self.cost(payload)?;
        let is_next = self.is_next(&self.state.lock(), entry)?;
        let allowance = if is_next { None } else { self.wait_if_too_early(entry, bytes).await? };
        let place = |state: &mut State, reservation| {
            if self.is_next(state, entry)? {
                self.append(state, payload, reservation);
                while let Some(early) = state.early.remove(&state.end.entry) {
                    self.append(state, &early.payload, early.reservation);
                }
                self.in_line.confirm(state.end.entry);
            } else {
                let _allowance = allowance.expect("without one, its turn has come");
                let early = Early { payload: payload.into(), reservation, _allowance };
                state.early.insert(entry, early);
                state.furthest = state.furthest.max(Some(entry));
            }
            Ok(entry)
        };
        self.with_room(bytes, place).await.map(|entry| self.receipt(entry))
    }

    fn is_next(&self, state: &State, entry: EntryId) -> Result<bool, AppendError> {
        state.check()?;
        if entry < state.end.entry || state.early.contains_key(&entry) {
            let ledger = self.keys.ledger;
            return Err(AppendError::NotWritten(Error::DuplicateEntry { ledger, entry }));
        }
        Ok(entry == state.end.entry)
    }

    /// Waits for leave to hold an early entry, or else for its turn. The caller who waits here may
    /// be the one who would send the missing entry, so a gap that stands still ends the wait.
    async fn wait_if_too_early(
        &self,
        entry: EntryId,
        bytes: usize,
    ) -> Result<Option<OwnedSemaphorePermit>, AppendError> {
        let stalled = async {
            loop {
                let missing = self.in_line.confirmed();
                tokio::time::sleep(self.patience).await;
                if self.in_line.confirmed() == missing {
                    return Error::TooFarAhead { ledger: self.keys.ledger, entry, missing };
                }
            }
        };
        tokio::select! {
            biased;
            allowance = self.memory.allow_early(bytes) => Ok(Some(allowance)),
            turn = self.in_line.reach(entry) => turn.map(|()| None).map_err(AppendError::refused),
            cause = stalled => Err(AppendError::NotWritten(cause)),
        }
    }

    /// The memory that an entry takes.
    fn cost(&self, payload: &[u8]) -> Result<usize, AppendError> {
        let (bytes, limit) = (payload.len(), self.max_entry_bytes);
        if bytes > limit {
            return Err(AppendError::NotWritten(Error::EntryTooLarge { bytes, limit }));
        }
        Ok((bytes + self.keys.digester.overhead() + ENTRY_OVERHEAD_BYTES) * self.copies)
    }

    fn receipt(&self, entry: EntryId) -> Receipt {
        Receipt { progress: self.progress.clone(), entry }
    }

    async fn with_room(
        &self,
        bytes: usize,
        place: impl FnOnce(&mut State, Reservation) -> Result<EntryId, AppendError>,
    ) -> Result<EntryId, AppendError> {
        let turn_is_over = {
            let mut state = self.state.lock();
            state.check()?;
            if !state.turn_is_over
                && state.has_room()
                && let Some(reservation) = self.memory.try_reserve(bytes)
            {
                return place(&mut state, reservation);
            }
            std::mem::take(&mut state.turn_is_over)
        };
        if turn_is_over {
            // A caller that never waits would keep the writer's task off this thread.
            tokio::task::yield_now().await;
        }
        let reservation = self.wait_for_room(bytes).await?;
        let mut state = self.state.lock();
        state.check()?;
        place(&mut state, reservation)
    }

    async fn wait_for_room(&self, bytes: usize) -> Result<Reservation, AppendError> {
        // Kept across rounds, so that it keeps its place in the queue for memory.
        let mut reserve = pin!(self.memory.reserve(bytes));
        let mut had_room = false;
        loop {
            let changed = self.room.notified();
            {
                let state = self.state.lock();
                state.check()?;
                had_room |= state.has_room();
            }
            tokio::select! {
                biased;
                reservation = &mut reserve, if had_room => return Ok(reservation),
                () = changed => {}
            }
        }
    }

    fn append(&self, state: &mut State, payload: &[u8], reservation: Reservation) -> EntryId {
        let State { batches, end, body, .. } = state;
        let (ledger, entry) = (self.keys.ledger, end.entry);
        let confirmed = self.synced.confirmed();
        let mut wake = false;
        let batch = match batches.last_mut() {
            Some(batch) if batch.frames.len() < BATCH_BYTES => {
                batch.reservation.merge(reservation);
                batch
            }
            _ => {
                wake = entry - state.confirmed.entry < BULK_ENTRIES;
                let likely_bytes = state.last_batch_bytes.min(2 * BATCH_BYTES);
                batches.push_mut(OpenBatch::new(
                    *end,
                    likely_bytes + likely_bytes / 16,
                    reservation,
                ))
            }
        };
        *end = Position { entry: entry + 1, ledger_bytes: end.ledger_bytes + payload.len() as u64 };

        let lac = confirmed.checked_sub(1);
        let header = EntryHeader { ledger, entry, lac, ledger_bytes: end.ledger_bytes };
        body.clear();
        self.keys.digester.write_entry(&header, payload, body);
        let key = self.keys.master;
        let op = Op::Add { ledger, entry, key, body, recovery: false, deferred_sync: false };
        batch.push(op, false);

        state.last_batch_bytes = batch.frames.len();
        if batch.frames.len() >= BATCH_BYTES {
            (state.turn_is_over, wake) = (true, true);
            body.clear();
            body.shrink_to(BATCH_BYTES / 16);
        }
        if wake {
            self.work.notify_one();
        }
        entry
    }

    /// Waits until every entry accepted so far, short of a gap, is durable.
    pub(super) async fn force(&self) -> Result<Option<EntryId>> {
        let below = {
            let mut state = self.state.lock();
            state.force_below = state.end.entry;
            state.force_below
        };
        self.work.notify_one();
        self.synced.reach(below).await?;
        Ok(self.last_confirmed())
    }

    /// The error for early entries that never got their turn, if there are any.
    pub(super) fn gap(&self) -> Option<Error> {
        let state = self.state.lock();
        let (ledger, missing) = (self.keys.ledger, state.end.entry);
        (state.furthest > Some(missing)).then_some(Error::Gap { ledger, missing })
    }

    /// Makes room for what was `confirmed`, and takes what has gathered.
    pub(super) fn hand_over(&self, confirmed: Position) -> Handover {
        let mut state = self.state.lock();
        let was_full = !state.has_room();
        state.confirmed = confirmed;
        let batches = std::mem::take(&mut state.batches);
        let State { end, force_below, ending, .. } = *state;
        let handover = Handover { batches, end, force_below, ending };
        drop(state);
        if was_full {
            self.room.notify_waiters();
        }
        handover
    }

    /// The first ending stands.
    pub(super) fn end(&self, ending: Ending) {
        self.state.lock().ending.get_or_insert(ending);
        self.work.notify_one();
    }

    /// Waits until the caller lets go. Returns how, and where the accepted entries end.
    pub(super) async fn ended(&self) -> (Ending, Position) {
        loop {
            if let State { ending: Some(ending), end, .. } = *self.state.lock() {
                return (ending, end);
            }
            self.work.notified().await;
        }
    }

    /// Fails unconfirmed entries, and refuses later ones. The first cause stands.
    pub(super) fn fail(&self, cause: &Error) {
        let mut state = self.state.lock();
        state.failure.get_or_insert_with(|| cause.clone());
        state.batches.clear();
        state.early.clear();
        drop(state);
        for watermark in [&self.progress, &self.synced, &self.in_line] {
            watermark.fail(cause);
        }
        self.room.notify_waiters();
    }

    pub(super) fn last_confirmed(&self) -> Option<EntryId> {
        self.synced.confirmed().checked_sub(1)
    }
}
