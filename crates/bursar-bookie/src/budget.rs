//! The connections' share of the memory cap.

use std::sync::Arc;

use futures::future::BoxFuture;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

/// Pools are apart so that memory which is freed unaided never waits on memory that is not.
pub(crate) struct Budget {
    /// Larger socket buffers for busy connections. Nobody waits for these.
    pub socket_buffers: Arc<Pool>,
    /// Frames that do not fit their connection's buffer. They have a deadline.
    pub large_frames: Arc<Pool>,
    /// Requests that wait for metadata, the disk or their turn.
    pub parked: Arc<Pool>,
    pub replies: Arc<Pool>,
    pub long_polls: Arc<Pool>,
}

impl Budget {
    pub fn new(memory_bytes: usize) -> Self {
        let share = |sixty_fourths: usize| Arc::new(Pool::new(memory_bytes / 64 * sixty_fourths));
        Self {
            socket_buffers: share(2),
            large_frames: share(3),
            parked: share(2),
            replies: share(3),
            long_polls: share(2),
        }
    }
}

pub(crate) struct Pool {
    bytes: usize,
    free: Arc<Semaphore>,
    /// Shared with each who is waiting.
    queue: Arc<()>,
}

/// Bytes of a pool, given back on drop.
pub(crate) type Lease = OwnedSemaphorePermit;

impl Pool {
    fn new(bytes: usize) -> Self {
        let bytes = bytes.min(u32::MAX as usize);
        Self { bytes, free: Arc::new(Semaphore::new(bytes)), queue: Arc::default() }
    }

    pub fn try_lease(&self, bytes: usize) -> Option<Lease> {
        self.free.clone().try_acquire_many_owned(bytes.try_into().ok()?).ok()
    }

    pub fn is_wanted(&self) -> bool {
        Arc::strong_count(&self.queue) > 1
    }

    /// Waits its turn. Asking for more than the pool has takes all of it.
    pub async fn lease(self: Arc<Self>, bytes: usize) -> Lease {
        let _waiting = Arc::clone(&self.queue);
        self.free
            .clone()
            .acquire_many_owned(bytes.min(self.bytes) as u32)
            .await
            .expect("never closed")
    }
}

/// What one connection may use: a small base, and what it has leased on top.
pub(crate) struct Allowance {
    pool: Arc<Pool>,
    base_bytes: usize,
    lease: Option<Lease>,
}

impl Allowance {
    pub fn new(pool: &Arc<Pool>, base_bytes: usize) -> Self {
        Self { pool: pool.clone(), base_bytes, lease: None }
    }

    pub fn bytes(&self) -> usize {
        self.base_bytes + self.lease.as_ref().map_or(0, Lease::num_permits)
    }

    /// Grows to `bytes` if the pool has that much now. All of the pool covers anything.
    pub fn covers(&mut self, bytes: usize) -> bool {
        let most = self.base_bytes + self.pool.bytes;
        if bytes.min(most) > self.bytes() {
            let missing =
                (bytes - self.bytes()).next_multiple_of(16 << 10).min(most - self.bytes());
            let Some(more) = self.pool.try_lease(missing) else { return false };
            self.add(more);
        }
        true
    }

    /// Waits for `bytes`, holding nothing meanwhile, or two that wait could deadlock.
    pub fn queue_for(&mut self, bytes: usize) -> BoxFuture<'static, Lease> {
        self.release();
        Box::pin(self.pool.clone().lease(bytes))
    }

    pub fn add(&mut self, more: Lease) {
        match &mut self.lease {
            Some(lease) => lease.merge(more),
            None => self.lease = Some(more),
        }
    }

    /// Whether others are waiting for the pool.
    pub fn is_wanted(&self) -> bool {
        self.pool.is_wanted()
    }

    pub fn is_leasing(&self) -> bool {
        self.lease.is_some()
    }

    pub fn release(&mut self) {
        self.lease = None;
    }
}
