//! Where callers' entries get their ids and their one encoding, and wait for the writer's task.

use std::pin::pin;
use std::sync::Arc;

use bursar_metadata::Quorum;
use bursar_protocol::{EntryHeader, EntryId, Op, Request, Wire};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::batch::{OpenBatch, Position};
use super::receipt::{Progress, Receipt};
use crate::keys::Keys;
use crate::memory::{Memory, Reservation};
use crate::{AppendError, Error, Result};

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
    pub(super) batches: Vec<OpenBatch>,
    pub(super) end: Position,
    pub(super) ending: Option<Ending>,
}

pub(super) struct Intake {
    pub(super) keys: Keys,
    pub(super) progress: Arc<Progress>,
    /// Wakes the writer's task.
    pub(super) work: Notify,
    /// Wakes callers that are waiting for confirmations, or for the writer to fail.
    room: Notify,
    memory: Memory,
    /// How many buffers hold each entry.
    copies: usize,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    batches: Vec<OpenBatch>,
    end: Position,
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
    pub(super) fn new(keys: Keys, striping: Quorum, memory: Memory) -> Self {
        Self {
            keys,
            progress: Arc::default(),
            work: Notify::new(),
            room: Notify::new(),
            memory,
            copies: if striping.is_striped() { 1 + striping.write } else { 1 },
            state: Mutex::default(),
        }
    }

    /// Safe to cancel: the entry is accepted in the same step in which this returns.
    pub(super) async fn accept(&self, payload: &[u8]) -> Result<Receipt, AppendError> {
        let bytes =
            (payload.len() + self.keys.digester.overhead() + ENTRY_OVERHEAD_BYTES) * self.copies;
        let turn_is_over = {
            let mut state = self.state.lock();
            state.check()?;
            if !state.turn_is_over
                && state.has_room()
                && let Some(reservation) = self.memory.try_reserve(bytes)
            {
                return Ok(self.append(&mut state, payload, reservation));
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
        Ok(self.append(&mut state, payload, reservation))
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

    fn append(&self, state: &mut State, payload: &[u8], reservation: Reservation) -> Receipt {
        let State { batches, end, body, .. } = state;
        let (ledger, entry) = (self.keys.ledger, end.entry);
        let confirmed = self.progress.confirmed();
        let mut wake = false;
        let batch = match batches.last_mut() {
            Some(batch) if batch.frames.len() < BATCH_BYTES => {
                batch.reservation.merge(reservation);
                batch
            }
            _ => {
                wake = entry - state.confirmed.entry < BULK_ENTRIES;
                let likely_bytes = state.last_batch_bytes.min(2 * BATCH_BYTES);
                let frames = Vec::with_capacity(likely_bytes + likely_bytes / 16);
                batches.push_mut(OpenBatch { start: *end, frames, ends: Vec::new(), reservation })
            }
        };
        *end = Position { entry: entry + 1, ledger_bytes: end.ledger_bytes + payload.len() as u64 };

        let lac = confirmed.checked_sub(1);
        let header = EntryHeader { ledger, entry, lac, ledger_bytes: end.ledger_bytes };
        body.clear();
        self.keys.digester.write_entry(&header, payload, body);
        let key = self.keys.master;
        let op = Op::Add { ledger, entry, key, body, recovery: false, deferred_sync: false };
        Request { wire: Wire::V2 { version: 2 }, high_priority: false, op }
            .encode(&mut batch.frames);
        batch.ends.push(batch.frames.len());

        state.last_batch_bytes = batch.frames.len();
        if batch.frames.len() >= BATCH_BYTES {
            (state.turn_is_over, wake) = (true, true);
            body.clear();
            body.shrink_to(BATCH_BYTES / 16);
        }
        if wake {
            self.work.notify_one();
        }
        Receipt { progress: self.progress.clone(), entry }
    }

    /// Makes room for what was `confirmed`, and takes what has gathered.
    pub(super) fn hand_over(&self, confirmed: Position) -> Handover {
        let mut state = self.state.lock();
        let was_full = !state.has_room();
        state.confirmed = confirmed;
        let batches = std::mem::take(&mut state.batches);
        let handover = Handover { batches, end: state.end, ending: state.ending };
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
        drop(state);
        self.progress.fail(cause);
        self.room.notify_waiters();
    }

    pub(super) fn last_confirmed(&self) -> Option<EntryId> {
        self.progress.confirmed().checked_sub(1)
    }
}
