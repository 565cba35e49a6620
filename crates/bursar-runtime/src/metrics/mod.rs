//! Instruments, and their export as Prometheus text.
//!
//! Recording is a relaxed atomic add or two: no lock, no allocation and no clock. There is no
//! registry. Whoever counts keeps its instruments in a struct, and writes them to an
//! [`Exposition`] when asked, so that several bookies can share a process.

mod exposition;
mod summary;

use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicI64, AtomicU64};

pub use exposition::{Exposition, Labels};
pub use summary::{Distribution, Latency, Summary};

/// A total that only grows.
#[derive(Debug, Default)]
pub struct Counter(AtomicU64);

impl Counter {
    /// Adds to the total.
    #[inline]
    pub fn add(&self, amount: u64) {
        self.0.fetch_add(amount, Relaxed);
    }

    /// The total so far.
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

/// A level that rises and falls.
#[derive(Debug, Default)]
pub struct Gauge(AtomicI64);

impl Gauge {
    /// Replaces the level.
    #[inline]
    pub fn set(&self, level: i64) {
        self.0.store(level, Relaxed);
    }

    /// Raises the level, or with a negative `change` lowers it.
    #[inline]
    pub fn add(&self, change: i64) {
        self.0.fetch_add(change, Relaxed);
    }

    /// The level now.
    pub fn get(&self) -> i64 {
        self.0.load(Relaxed)
    }
}
