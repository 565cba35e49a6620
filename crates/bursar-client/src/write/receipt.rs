//! Tells callers what became of their entries, through one watermark that they all share.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, Waker};

use bursar_protocol::EntryId;
use parking_lot::Mutex;

use crate::{AppendError, Error};

/// The future acknowledgement of an entry that a [`Writer`](crate::Writer) has accepted.
///
/// Receipts settle in the order of their entries, so the last one speaks for all before it.
/// Dropping one does not affect its entry.
#[derive(Debug)]
pub struct Receipt {
    pub(super) progress: Arc<Progress>,
    pub(super) entry: EntryId,
}

impl Receipt {
    /// The entry's id.
    pub fn entry_id(&self) -> EntryId {
        self.entry
    }
}

impl Future for Receipt {
    type Output = Result<EntryId, AppendError>;

    fn poll(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { progress, entry } = &*self;
        if *entry < progress.confirmed() {
            return Poll::Ready(Ok(*entry));
        }
        let mut state = progress.state.lock();
        // The watermark moves before the lock is taken to wake waiters, so look again.
        if *entry < progress.confirmed() {
            return Poll::Ready(Ok(*entry));
        }
        if let Some(cause) = &state.failure {
            return Poll::Ready(Err(AppendError::unconfirmed(cause.clone())));
        }
        // Several tasks may wait for one entry.
        let after = state.waiters.partition_point(|waiter| waiter.0 <= *entry);
        let mut peers = state.waiters.range(..after).rev().take_while(|waiter| waiter.0 == *entry);
        if !peers.any(|waiter| waiter.1.will_wake(context.waker())) {
            state.waiters.insert(after, (*entry, context.waker().clone()));
        }
        Poll::Pending
    }
}

#[derive(Debug, Default)]
pub(super) struct Progress {
    /// Entries below this are confirmed.
    confirmed: AtomicU64,
    state: Mutex<State>,
}

#[derive(Debug, Default)]
struct State {
    /// Receipts that have been polled, by entry.
    waiters: VecDeque<(EntryId, Waker)>,
    failure: Option<Error>,
}

impl Progress {
    pub(super) fn confirmed(&self) -> EntryId {
        self.confirmed.load(Ordering::Acquire)
    }

    /// Waits until every entry below `end` is confirmed.
    pub(super) async fn reach(self: &Arc<Self>, end: EntryId) -> Result<(), Error> {
        if let Some(entry) = end.checked_sub(1) {
            Receipt { progress: self.clone(), entry }.await?;
        }
        Ok(())
    }

    pub(super) fn confirm(&self, below: EntryId) {
        if below == self.confirmed() {
            return;
        }
        self.confirmed.store(below, Ordering::Release);
        let mut state = self.state.lock();
        let settled = state.waiters.partition_point(|waiter| waiter.0 < below);
        let waiters: Vec<_> = state.waiters.drain(..settled).collect();
        drop(state);
        waiters.into_iter().for_each(|(_, waker)| waker.wake());
    }

    /// Fails every unconfirmed entry. The first cause stands.
    pub(super) fn fail(&self, cause: &Error) {
        let mut state = self.state.lock();
        state.failure.get_or_insert_with(|| cause.clone());
        let waiters = std::mem::take(&mut state.waiters);
        drop(state);
        waiters.into_iter().for_each(|(_, waker)| waker.wake());
    }
}
