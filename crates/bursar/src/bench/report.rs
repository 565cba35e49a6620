//! Timing a phase, and printing how it went.

use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};
use bursar_protocol::LedgerId;
use hdrhistogram::Histogram;
use tokio::time::Instant;

const LONGEST_LATENCY_US: u64 = 3_600_000_000;

/// A phase in progress. Times are microseconds since it began.
pub struct Phase {
    name: &'static str,
    began: Instant,
    latencies: Histogram<u64>,
}

impl Phase {
    pub fn begin(name: &'static str) -> Self {
        let latencies =
            Histogram::new_with_max(LONGEST_LATENCY_US, 3).expect("the bounds are sound");
        Self { name, latencies, began: Instant::now() }
    }

    pub fn now_us(&self) -> u64 {
        self.began.elapsed().as_micros() as u64
    }

    pub fn record(&mut self, from_us: u64, to_us: u64) {
        self.latencies.saturating_record(to_us.saturating_sub(from_us));
    }

    pub fn end(self, entries: u64, size: u64, json: bool) -> Result<()> {
        let (name, seconds, bytes) =
            (self.name, self.began.elapsed().as_secs_f64(), entries * size);
        let per_second = entries as f64 / seconds;
        let latencies = [0.5, 0.99, 0.999, 1.0].map(|q| self.latencies.value_at_quantile(q));
        let line = if json {
            let [p50, p99, p999, max] = latencies;
            format!(
                "{{\"phase\":\"{name}\",\"entries\":{entries},\"bytes\":{bytes},\
                 \"seconds\":{seconds:.6},\"per_second\":{per_second:.0},\"p50_us\":{p50},\
                 \"p99_us\":{p99},\"p999_us\":{p999},\"max_us\":{max}}}"
            )
        } else {
            let megabytes = bytes as f64 / seconds / 1e6;
            let mut line = format!(
                "{name:<7} {entries:>9} x {size} B {per_second:>10.0} entries/s \
                 {megabytes:>8.1} MB/s"
            );
            if !self.latencies.is_empty() {
                let [p50, p99, p999, max] = latencies.map(Duration::from_micros);
                line +=
                    &format!("   p50 {p50:.1?}  p99 {p99:.1?}  p99.9 {p999:.1?}  max {max:.1?}");
            }
            line
        };
        writeln!(io::stdout(), "{line}").context("cannot write to standard output")
    }
}

/// Writes ledger ids, one a line.
pub fn save_ids(path: &Path, ids: &[LedgerId]) -> Result<()> {
    let text: String = ids.iter().map(|id| format!("{id}\n")).collect();
    let saved = File::create(path).and_then(|mut file| file.write_all(text.as_bytes()));
    saved.with_context(|| format!("cannot write {}", path.display()))
}

/// Reads what [`save_ids`] wrote.
pub fn load_ids(path: &Path) -> Result<Vec<LedgerId>> {
    let text =
        std::fs::read_to_string(path).with_context(|| format!("cannot read {}", path.display()))?;
    let ids = text.split_whitespace().map(str::parse).collect::<Result<_, _>>();
    ids.with_context(|| format!("{} must hold ledger ids, as --keep writes them", path.display()))
}
