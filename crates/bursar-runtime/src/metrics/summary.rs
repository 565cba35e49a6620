use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

/// Each doubling is cut into 16 buckets, so a bucket's middle is within 3.2% of its values.
const STEP_BITS: u32 = 4;
/// Twelve days in microseconds. Larger values share the last bucket.
const LARGEST: u64 = (1 << 40) - 1;
const BUCKETS: usize = bucket(LARGEST) + 1;
/// Recent quantiles reach back between one and two of these.
const WINDOW: Duration = Duration::from_secs(30);

const fn bucket(value: u64) -> usize {
    let shift = (value | 1 << STEP_BITS).ilog2() - STEP_BITS;
    ((shift as usize) << STEP_BITS) + (value >> shift) as usize
}

fn middle(bucket: usize) -> u64 {
    let shift = (bucket >> STEP_BITS).saturating_sub(1);
    (((bucket - (shift << STEP_BITS)) as u64) << shift) + (1 << shift) / 2
}

/// Counts values by size, for their quantiles.
pub struct Summary {
    buckets: Box<[AtomicU64]>,
    sum: AtomicU64,
    /// Only readers take this lock.
    marks: Mutex<Marks>,
}

/// What the summary held at the starts of the last two windows.
#[derive(Default)]
struct Marks {
    older: Distribution,
    newer: Distribution,
    newer_at: Option<Instant>,
}

impl Summary {
    /// Records `value` as seen `times` times, at the cost of once.
    #[inline]
    pub fn record(&self, value: u64, times: u64) {
        self.buckets[bucket(value.min(LARGEST))].fetch_add(times, Relaxed);
        self.sum.fetch_add(value.wrapping_mul(times), Relaxed);
    }

    /// All that was ever recorded.
    pub fn total(&self) -> Distribution {
        let counts = self.buckets.iter().map(|count| count.load(Relaxed)).collect();
        Distribution { counts, sum: self.sum.load(Relaxed) }
    }

    /// What was recorded in the last 30 to 60 seconds, or since the last call if that is longer.
    pub fn recent(&self) -> Distribution {
        let mut marks = self.marks.lock();
        let (total, now) = (self.total(), Instant::now());
        if marks.newer_at.is_none_or(|at| now >= at + WINDOW) {
            marks.older = std::mem::replace(&mut marks.newer, total.clone());
            marks.newer_at = Some(now);
        }
        total.since(&marks.older)
    }
}

impl Default for Summary {
    fn default() -> Self {
        let buckets = (0..BUCKETS).map(|_| AtomicU64::new(0)).collect();
        Self { buckets, sum: AtomicU64::new(0), marks: Mutex::default() }
    }
}

impl fmt::Debug for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Summary").field("count", &self.total().count()).finish_non_exhaustive()
    }
}

/// How long operations took, in microseconds, by outcome.
#[derive(Debug, Default)]
pub struct Latency {
    /// Those that succeeded.
    pub succeeded: Summary,
    /// The rest.
    pub failed: Summary,
}

impl Latency {
    /// Records a batch of `operations` that each took `elapsed`.
    #[inline]
    pub fn record(&self, succeeded: bool, elapsed: Duration, operations: u64) {
        let summary = if succeeded { &self.succeeded } else { &self.failed };
        summary.record(elapsed.as_micros() as u64, operations);
    }
}

/// The values that a [`Summary`] recorded over some time.
#[derive(Clone, Debug, Default)]
pub struct Distribution {
    /// By bucket. Missing ones are empty.
    counts: Vec<u64>,
    sum: u64,
}

impl Distribution {
    /// How many values there are.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }

    /// Their exact sum.
    pub fn sum(&self) -> u64 {
        self.sum
    }

    /// The value, to within 3.2%, that `share` of them do not exceed. `None` if there are none.
    pub fn quantile(&self, share: f64) -> Option<u64> {
        let rank = ((self.count() as f64 * share).ceil() as u64).max(1);
        let mut seen = 0;
        let reaches_rank = |count: &u64| {
            seen += count;
            seen >= rank
        };
        self.counts.iter().position(reaches_rank).map(middle)
    }

    /// Leaves out what an `earlier` total of the same summary held.
    #[must_use]
    pub fn since(mut self, earlier: &Self) -> Self {
        self.counts.iter_mut().zip(&earlier.counts).for_each(|(count, before)| *count -= before);
        self.sum = self.sum.wrapping_sub(earlier.sum);
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_value_is_reported_within_its_stated_error() {
        let edges = (5..40).flat_map(|bit| [(1 << bit) - 1, 1 << bit, (1 << bit) + 1]);
        for value in (0..70_000).chain(edges).chain([LARGEST]) {
            let reported = middle(bucket(value));
            assert!(reported.abs_diff(value) as f64 <= value as f64 * 0.032, "{value}: {reported}");
        }
    }

    #[test]
    fn a_batch_weighs_as_much_as_its_members() {
        let summary = Summary::default();
        summary.record(10, 990);
        summary.record(20, 9);
        summary.record(LARGEST + 1, 1);
        let total = summary.total();
        assert_eq!((total.count(), total.sum()), (1000, 10_081 + LARGEST));
        let quantiles = [0.5, 0.99, 0.999, 1.0].map(|share| total.quantile(share).unwrap());
        assert_eq!(quantiles, [10, 10, 20, middle(BUCKETS - 1)]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_spike_leaves_the_recent_quantiles_but_not_the_total() {
        let summary = Summary::default();
        assert_eq!(summary.recent().quantile(1.0), None);
        summary.record(30, 1);
        let mut highest = Vec::new();
        for _ in 0..4 {
            tokio::time::advance(WINDOW / 2).await;
            summary.record(1, 1);
            highest.extend(summary.recent().quantile(1.0));
        }
        assert_eq!(highest, [30, 30, 30, 1]);
        assert_eq!(summary.total().quantile(1.0), Some(30));
    }
}
