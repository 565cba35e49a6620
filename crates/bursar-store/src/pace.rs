//! Makes large reads and background writes give way to light adds on the same disk, where a sync
//! would otherwise queue behind megabytes of them. Heavy adds get no such favour, or a reader that has
//! fallen behind could never catch up.

use std::io;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio::time::{Instant, sleep};

use crate::disk::File;

/// A smaller read is never held back.
const LARGE_READ_BYTES: usize = 64 << 10;
/// While giving way, this much is read at once, and followed by a rest.
const IN_FLIGHT_BYTES: usize = 512 << 10;
const REST: Duration = Duration::from_millis(1);
/// What is written at once while giving way.
const GENTLE_WRITE_BYTES: usize = 128 << 10;
/// How long after the last small batch others go on giving way.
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

    pub fn applies_to(&self, window_bytes: usize) -> bool {
        window_bytes >= LARGE_READ_BYTES && self.has_light_adds()
    }

    fn has_light_adds(&self) -> bool {
        self.last_small_batch.lock().is_some_and(|at| at.elapsed() < MEMORY)
    }

    /// Writes in the background, gently for as long as the work `can_wait`. A journal's sync
    /// flushes the whole drive's cache, so it takes as long as what others have left there. Blocks.
    pub async fn write(
        &self,
        file: &dyn File,
        mut offset: u64,
        mut blocks: &[u8],
        can_wait: impl Fn() -> bool,
    ) -> io::Result<()> {
        while !blocks.is_empty() && self.has_light_adds() && can_wait() {
            let piece = blocks.split_off(..blocks.len().min(GENTLE_WRITE_BYTES)).expect("in range");
            file.write_at(offset, piece).await?;
            offset += piece.len() as u64;
            sleep(REST / 2).await;
        }
        if blocks.is_empty() { Ok(()) } else { file.write_at(offset, blocks).await }
    }

    pub async fn give_way<T>(&self, bytes: usize, read: impl Future<Output = T>) -> T {
        let _turn = self.in_flight.acquire_many(bytes.min(IN_FLIGHT_BYTES) as u32).await;
        let outcome = read.await;
        sleep(REST).await;
        outcome
    }
}
