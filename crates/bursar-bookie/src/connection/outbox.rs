//! Replies on their way to the socket.

use std::io;

use futures::future::BoxFuture;
use tokio::io::{AsyncWrite, AsyncWriteExt};

use crate::budget::{Allowance, Budget, Lease};

const BASE_BYTES: usize = 16 << 10;
/// Nothing more is served or read until this much has been sent.
const FULL_BYTES: usize = 256 << 10;

/// An entry that there was no memory for.
#[derive(PartialEq, Eq)]
enum LargeEntry {
    None,
    AwaitsEmptying,
    AwaitsLease,
    HasLease,
}

pub(super) struct Outbox {
    pub bytes: Vec<u8>,
    sent: usize,
    allowance: Allowance,
    large_entry: LargeEntry,
    /// Kept across cancelled sends, so that it keeps its place in the queue.
    queued: Option<BoxFuture<'static, Lease>>,
    /// Calls of `tidy` since the peer last took anything.
    stalled_ticks: u32,
}

impl Outbox {
    pub fn new(budget: &Budget) -> Self {
        Self {
            bytes: Vec::new(),
            sent: 0,
            allowance: Allowance::new(&budget.replies, BASE_BYTES),
            large_entry: LargeEntry::None,
            queued: None,
            stalled_ticks: 0,
        }
    }

    pub fn is_busy(&self) -> bool {
        !self.bytes.is_empty() || self.queued.is_some()
    }

    pub fn is_full(&mut self) -> bool {
        self.bytes.len() >= FULL_BYTES || !self.allowance.covers(self.bytes.len() + 1)
    }

    /// Whether a read may be served now.
    pub fn takes_entries(&mut self) -> bool {
        matches!(self.large_entry, LargeEntry::None | LargeEntry::HasLease) && !self.is_full()
    }

    /// How many bytes the next reply may take, of which it needs `least` and would like `most`.
    /// After `None`, `work` sees to it that there is room later.
    pub fn room(&mut self, least: usize, most: usize) -> Option<usize> {
        if !self.takes_entries() {
            return None;
        }
        let mut tries = [most, most.min(FULL_BYTES).max(least), least].into_iter();
        let leased = tries.find(|bytes| self.allowance.covers(self.bytes.len() + bytes));
        let room = leased.or((least <= BASE_BYTES).then_some(BASE_BYTES));
        self.large_entry = match room {
            Some(_) => LargeEntry::None,
            None if !self.bytes.is_empty() => LargeEntry::AwaitsEmptying,
            None => {
                self.queued = Some(self.allowance.queue_for(least));
                LargeEntry::AwaitsLease
            }
        };
        room
    }

    /// Sends some, or takes delivery of memory. Safe to cancel.
    pub async fn work(&mut self, socket: &mut (impl AsyncWrite + Unpin)) -> io::Result<()> {
        let queued = futures::future::OptionFuture::from(self.queued.as_mut());
        let send = async {
            if self.sent < self.bytes.len() {
                match socket.write(&self.bytes[self.sent..]).await? {
                    0 => return Err(io::ErrorKind::WriteZero.into()),
                    sent => (self.sent, self.stalled_ticks) = (self.sent + sent, 0),
                }
            }
            // TLS holds back what it has taken last.
            if self.sent == self.bytes.len() { socket.flush().await } else { Ok(()) }
        };
        tokio::select! {
            biased;
            Some(lease) = queued => {
                self.allowance.add(lease);
                (self.queued, self.large_entry) = (None, LargeEntry::HasLease);
                return Ok(());
            }
            sent = send, if !self.bytes.is_empty() => sent?,
        }
        if self.sent == self.bytes.len() {
            self.sent = 0;
            self.bytes.clear();
            if self.large_entry == LargeEntry::AwaitsEmptying {
                self.large_entry = LargeEntry::None;
            }
            if self.allowance.is_wanted() && self.large_entry != LargeEntry::HasLease {
                self.shrink();
            }
        }
        Ok(())
    }

    pub fn is_leasing(&self) -> bool {
        self.allowance.is_leasing()
    }

    /// Gives back what is not in use. An error if the peer has stopped reading and others are
    /// waiting for the memory that it ties up.
    pub fn tidy(&mut self) -> io::Result<()> {
        if self.bytes.is_empty() {
            self.shrink();
            return Ok(());
        }
        self.stalled_ticks += 1;
        if self.stalled_ticks > 1 && self.is_leasing() && self.allowance.is_wanted() {
            return Err(io::Error::other("the peer has stopped reading its replies"));
        }
        Ok(())
    }

    fn shrink(&mut self) {
        self.bytes = Vec::new();
        self.allowance.release();
    }
}
