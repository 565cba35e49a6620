//! Makes large cold reads give way to light adds on the same disk, where a sync would otherwise
//! queue behind megabytes of read-ahead. Heavy adds get no such favour, or a reader that has
//! fallen behind could never catch up.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

/// A smaller read is never held back.
const LARGE_READ_BYTES: usize = 64 << 10;
/// While giving way, this much is read at once, and followed by a rest.
const IN_FLIGHT_BYTES: usize = 512 << 10;
const REST: Duration = Duration::from_millis(1);
/// How long after the last small batch reads go on giving way.
const MEMORY: Duration = Duration::from_millis(100);

pub(crate) struct Pace {
    shares_a_disk: bool,
    last_small_batch: Mutex<Option<Instant>>,
    in_flight: Semaphore,
}

impl Pace {
    pub fn new(shares_a_disk: bool) -> Self {
        let in_flight = Semaphore::new(IN_FLIGHT_BYTES);
        Self { shares_a_disk, last_small_batch: Mutex::new(None), in_flight }
    }

    pub fn note_small_batch(&self) {
        *self.last_small_batch.lock() = self.shares_a_disk.then(Instant::now);
    }

    pub(super) fn applies_to(&self, window_bytes: usize) -> bool {
        window_bytes >= LARGE_READ_BYTES
            && self.last_small_batch.lock().is_some_and(|at| at.elapsed() < MEMORY)
    }

    pub(super) async fn give_way<T>(&self, bytes: usize, read: impl Future<Output = T>) -> T {
        let _turn = self.in_flight.acquire_many(bytes.min(IN_FLIGHT_BYTES) as u32).await;
        let outcome = read.await;
        sleep(REST).await;
        outcome
    }
}
