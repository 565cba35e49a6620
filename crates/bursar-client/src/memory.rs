//! The client's one memory cap.
//!
//! Read-ahead is freed only when its caller reads on, and an entry sent early only when those before
//! it are sent. Either caller may be waiting to send. So read-ahead gets at most half of the cap,
//! early entries a quarter, and no entry needs more than the last quarter.

use std::sync::Arc;

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

#[derive(Clone, Debug)]
pub(crate) struct Memory {
    free: Arc<Semaphore>,
    /// What is left of the early entries' share.
    early: Arc<Semaphore>,
    cap_bytes: usize,
    /// Makes one step of looking for spare memory and taking it.
    taking_spare: Arc<Mutex<()>>,
}

/// Bytes counted against the cap until this is dropped.
pub(crate) type Reservation = OwnedSemaphorePermit;

impl Memory {
    pub(crate) fn new(cap_bytes: usize) -> Self {
        let cap_bytes = cap_bytes.clamp(4, Semaphore::MAX_PERMITS);
        Self {
            free: Arc::new(Semaphore::new(cap_bytes)),
            early: Arc::new(Semaphore::new(cap_bytes / 4)),
            cap_bytes,
            taking_spare: Arc::default(),
        }
    }

    pub(crate) fn in_use(&self) -> usize {
        self.cap_bytes - self.free.available_permits()
    }

    /// Whether what is merely nice to have should make way for new entries.
    pub(crate) fn is_tight(&self) -> bool {
        self.in_use() > self.cap_bytes / 2
    }

    /// Fails if others are waiting, so that nobody is overtaken for ever.
    pub(crate) fn try_reserve(&self, bytes: usize) -> Option<Reservation> {
        self.free.clone().try_acquire_many_owned(self.permits(bytes)).ok()
    }

    pub(crate) async fn reserve(&self, bytes: usize) -> Reservation {
        let granted = self.free.clone().acquire_many_owned(self.permits(bytes)).await;
        granted.expect("the semaphore is never closed")
    }

    /// Leave to [`Memory::reserve`] these bytes for an entry that cannot be sent yet.
    pub(crate) async fn allow_early(&self, bytes: usize) -> OwnedSemaphorePermit {
        let granted = self.early.clone().acquire_many_owned(self.permits(bytes)).await;
        granted.expect("the semaphore is never closed")
    }

    /// Up to `bytes`, for a use that can do without. It leaves half of the cap free.
    pub(crate) fn try_reserve_spare(&self, bytes: usize) -> Option<Reservation> {
        let _one_at_a_time = self.taking_spare.lock();
        let spare = (self.cap_bytes / 2).saturating_sub(self.in_use());
        let permits = u32::try_from(bytes.min(spare)).unwrap_or(u32::MAX);
        if spare == 0 { None } else { self.free.clone().try_acquire_many_owned(permits).ok() }
    }

    fn permits(&self, bytes: usize) -> u32 {
        u32::try_from(bytes.min(self.cap_bytes / 4)).unwrap_or(u32::MAX)
    }
}

/// Bytes that hold `reservation` for as long as anyone, such as a socket's queue, holds them.
pub(crate) fn counted<R: Send + 'static>(bytes: Vec<u8>, reservation: R) -> Bytes {
    struct Counted<R> {
        bytes: Vec<u8>,
        _reservation: R,
    }

    impl<R> AsRef<[u8]> for Counted<R> {
        fn as_ref(&self) -> &[u8] {
            &self.bytes
        }
    }

    Bytes::from_owner(Counted { bytes, _reservation: reservation })
}
