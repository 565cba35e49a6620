//! The last few minutes of a bookie's traffic, a second at a time, for the status page.

use std::collections::VecDeque;
use std::time::Duration;

use bursar_bookie::Metrics;
use bursar_runtime::metrics::{Counter, Distribution, Latency};
use parking_lot::Mutex;
use tokio::time::{Instant, MissedTickBehavior, interval_at};

pub(crate) const SECONDS_KEPT: usize = 300;
const STEP: Duration = Duration::from_secs(1);

/// One second.
#[derive(Clone, Copy, Default)]
pub(crate) struct Sample {
    pub adds: Flow,
    pub reads: Flow,
}

/// What succeeded of one kind of request.
#[derive(Clone, Copy, Default)]
pub(crate) struct Flow {
    pub entries_per_second: f64,
    pub bytes_per_second: f64,
    pub median_micros: Option<f64>,
    pub p99_micros: Option<f64>,
}

#[derive(Default)]
pub(crate) struct History(Mutex<VecDeque<Sample>>);

impl History {
    /// Oldest first.
    pub fn samples(&self) -> Vec<Sample> {
        self.0.lock().iter().copied().collect()
    }

    pub async fn follow(&self, metrics: &Metrics) {
        let mut adds = Totals::of(&metrics.adds, &metrics.written_bytes);
        let mut reads = Totals::of(&metrics.reads, &metrics.read_bytes);
        let mut ticks = interval_at(Instant::now() + STEP, STEP);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            let sample = Sample {
                adds: adds.advance(Totals::of(&metrics.adds, &metrics.written_bytes)),
                reads: reads.advance(Totals::of(&metrics.reads, &metrics.read_bytes)),
            };
            let mut samples = self.0.lock();
            if samples.len() == SECONDS_KEPT {
                samples.pop_front();
            }
            samples.push_back(sample);
        }
    }
}

struct Totals {
    latencies: Distribution,
    bytes: u64,
    at: Instant,
}

impl Totals {
    fn of(latency: &Latency, bytes: &Counter) -> Self {
        Self { latencies: latency.succeeded.total(), bytes: bytes.get(), at: Instant::now() }
    }

    fn advance(&mut self, now: Self) -> Flow {
        let latencies = now.latencies.clone().since(&self.latencies);
        let seconds = (now.at - self.at).as_secs_f64();
        let flow = Flow {
            entries_per_second: latencies.count() as f64 / seconds,
            bytes_per_second: (now.bytes - self.bytes) as f64 / seconds,
            median_micros: latencies.quantile(0.5).map(|micros| micros as f64),
            p99_micros: latencies.quantile(0.99).map(|micros| micros as f64),
        };
        *self = now;
        flow
    }
}
