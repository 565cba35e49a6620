//! What is measured, and how. Every load gets a bookie of its own, driven by `bursar bench`.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use bursar_interop::{Cluster, Tool, wait_until};
use clap::{Args, ValueEnum, value_parser};

use crate::system::System;
use crate::table::Row;
use crate::usage::{Usage, drop_page_cache};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Load {
    /// 100 B adds
    Small,
    /// 1 KiB adds: rate, latency, CPU, memory and disk bytes
    Standard,
    /// 1 KiB adds on protocol v3
    V3,
    /// 1 KiB adds to 10,000 ledgers
    Wide,
    /// 64 KiB adds: rate and disk bytes
    Large,
    /// One add at a time
    Lone,
    /// 50,000 adds a second
    Paced,
    /// Cold reads from 100 ledgers
    Cold,
    /// Cold reads from 10,000 ledgers
    ColdWide,
    /// Serving again after kill -9 under load
    Restart,
}

#[derive(Args)]
pub struct Plan {
    /// Measured runs of each load, after one to warm up
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u64).range(1..=5))]
    runs: u64,
    /// Divides every load by this, to try the benchmark itself out
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u64).range(1..=1000))]
    shrink: u64,
}

type Figures = Vec<(Row, f64)>;

/// One run of adds.
#[derive(Clone, Copy)]
struct Adds {
    count: u64,
    size: u64,
    ledgers: u64,
    window: u64,
    flags: &'static [&'static str],
}

/// What one run of adds took.
struct Outcome {
    report: Report,
    cpu_us_per_add: f64,
    disk_bytes_per_byte: f64,
    peak_memory_mib: f64,
}

impl Load {
    pub fn only_reads(self) -> bool {
        matches!(self, Self::Cold | Self::ColdWide)
    }

    /// Each of the load's rows, once per run.
    pub fn measure(self, system: System, plan: &Plan) -> Figures {
        let mut rig = Rig { cluster: system.start(), runs: plan.runs };
        let adds = self.adds().shrunk(plan.shrink);
        if matches!(self, Self::Lone | Self::Paced) {
            // These are too slow to warm a JIT by themselves.
            rig.add(Self::Standard.adds().shrunk(4 * plan.shrink));
        }
        match self {
            Self::Small => rig.time_adds(adds, |run| rate("Adds/s, 100 B", run)),
            Self::Standard => rig.time_adds(adds, |run| {
                vec![
                    (Row::higher("Adds/s, 1 KiB"), run.report.get("per_second")),
                    (Row::lower("p99 at that load, µs"), run.report.get("p99_us")),
                    (Row::lower("CPU per 1 KiB add, µs"), run.cpu_us_per_add),
                    (Row::lower("Peak memory, 1 KiB, MiB"), run.peak_memory_mib),
                    (Row::lower("Disk bytes per entry byte, 1 KiB"), run.disk_bytes_per_byte),
                ]
            }),
            Self::V3 => rig.time_adds(adds, |run| rate("Adds/s, 1 KiB, v3", run)),
            Self::Wide => rig.time_adds(adds, |run| rate("Adds/s, 1 KiB, 10,000 ledgers", run)),
            Self::Large => rig.time_adds(adds, |run| {
                vec![
                    (Row::higher("Adds/s, 64 KiB, 10 ledgers"), run.report.get("per_second")),
                    (Row::lower("Disk bytes per entry byte, 64 KiB"), run.disk_bytes_per_byte),
                ]
            }),
            Self::Lone => rig.time_adds(adds, |run| {
                vec![(Row::lower("A lone add, p50, µs"), run.report.get("p50_us"))]
            }),
            Self::Paced => rig.time_adds(adds, |run| {
                vec![
                    (Row::lower("At 50,000 adds/s, p50, µs"), run.report.get("p50_us")),
                    (Row::lower("At 50,000 adds/s, p99, µs"), run.report.get("p99_us")),
                    (Row::lower("At 50,000 adds/s, p99.9, µs"), run.report.get("p999_us")),
                ]
            }),
            Self::Cold => rig.time_cold_reads(
                adds,
                Row::higher("Cold 1 KiB reads/s, singly"),
                Row::higher("Cold 1 KiB reads/s, batches of 100"),
            ),
            Self::ColdWide => rig.time_cold_reads(
                adds,
                Row::higher("Cold 1 KiB reads/s, 10,000 ledgers, singly"),
                Row::higher("Cold 1 KiB reads/s, 10,000 ledgers, batches of 100"),
            ),
            Self::Restart => rig.time_restarts(adds, Row::lower("Serving again after kill -9, ms")),
        }
    }

    fn adds(self) -> Adds {
        let usual = Adds { count: 2_000_000, size: 1024, ledgers: 100, window: 10_000, flags: &[] };
        match self {
            Self::Small => Adds { count: 3_000_000, size: 100, ..usual },
            Self::Standard | Self::Restart => usual,
            Self::V3 => Adds { count: 1_500_000, flags: &["--protocol", "v3"], ..usual },
            Self::Wide => Adds { count: 1_500_000, ledgers: 10_000, ..usual },
            Self::Large => Adds { count: 32_000, size: 65_536, ledgers: 10, window: 256, ..usual },
            Self::Lone => Adds { count: 2_000, ledgers: 1, window: 1, ..usual },
            Self::Paced => Adds { count: 200_000, flags: &["--rate", "50000"], ..usual },
            Self::Cold => Adds { count: 3_000_000, ..usual },
            Self::ColdWide => Adds { count: 3_000_000, ledgers: 10_000, ..usual },
        }
    }
}

fn rate(title: &'static str, run: &Outcome) -> Figures {
    vec![(Row::higher(title), run.report.get("per_second"))]
}

impl Adds {
    fn shrunk(self, divisor: u64) -> Self {
        let count = self.count / divisor;
        Self { count, ledgers: self.ledgers.min(count.div_ceil(10)), ..self }
    }

    fn bytes(self) -> u64 {
        self.count * self.size
    }
}

/// The line that `bursar bench --json` prints for a phase.
struct Report(serde_json::Value);

impl Report {
    fn of(bench: Tool) -> Self {
        let output = bench.output();
        let report = output.lines().find_map(|line| serde_json::from_str(line).ok());
        Self(report.unwrap_or_else(|| panic!("no report in:\n{output}")))
    }

    fn get(&self, field: &str) -> f64 {
        self.0[field].as_f64().unwrap_or_else(|| panic!("no {field} in {}", self.0))
    }
}

/// One bookie under test.
struct Rig {
    cluster: Cluster,
    runs: u64,
}

impl Rig {
    fn time_adds(&self, adds: Adds, figures: impl Fn(&Outcome) -> Figures) -> Figures {
        self.add(adds.shrunk(2));
        (0..self.runs).flat_map(|_| figures(&self.add(adds))).collect()
    }

    /// Runs alternate between two halves of the ledgers. Each half is larger than either bookie's
    /// own caches, so reading one evicts the other.
    fn time_cold_reads(&mut self, adds: Adds, singly: Row, batched: Row) -> Figures {
        self.add(adds);
        let ids = fs::read_to_string(self.kept_ledgers()).expect("the ids of the kept ledgers");
        let ids: Vec<_> = ids.lines().collect();
        let mut halves = [0, 1].into_iter().cycle().map(|parity| {
            ids.iter().skip(parity).step_by(2).map(|id| format!("{id}\n")).collect::<String>()
        });
        self.cluster.bookies[0].stop();
        self.cluster.start();

        let mut figures = Vec::new();
        for (row, flags) in [(singly, &[][..]), (batched, &["--batch", "100"])] {
            for (run, half) in (0..=self.runs).zip(&mut halves) {
                fs::write(self.kept_ledgers(), half).expect("the ids to read are written");
                drop_page_cache(&self.cluster.bookies[0]);
                let report = Report::of(self.bench("--from", flags));
                figures.extend((run > 0).then_some((row, report.get("per_second"))));
            }
        }
        figures
    }

    /// Kills the bookie halfway through the adds, and times it from launch to its first reply.
    #[expect(clippy::disallowed_methods, reason = "a benchmark reads the real clock")]
    fn time_restarts(&mut self, adds: Adds, row: Row) -> Figures {
        let runs = self.runs;
        let mut restart = || {
            let written = || Usage::of(&self.cluster.bookies[0]).written_bytes;
            let halfway =
                Usage::once_idle(&self.cluster.bookies[0]).written_bytes + adds.bytes() / 2;
            let load = self.start_adds(adds);
            wait_until("the load is under way", || written() >= halfway);
            self.cluster.kill();
            drop(load);
            let launch = Instant::now();
            self.cluster.bookies[0].spawn();
            self.cluster.bookies[0].wait_until_serving();
            (row, launch.elapsed().as_secs_f64() * 1e3)
        };
        (0..=runs).map(|_| restart()).skip(1).collect()
    }

    /// What Java's write cache still holds when it goes idle is charged to the next run, as the
    /// previous run's remainder is to this one.
    fn add(&self, adds: Adds) -> Outcome {
        let bookie = &self.cluster.bookies[0];
        let before = Usage::of(bookie);
        let report = Report::of(self.start_adds(adds));
        let after = Usage::once_idle(bookie);
        let written_bytes = after.written_bytes - before.written_bytes;
        Outcome {
            cpu_us_per_add: (after.cpu - before.cpu).as_secs_f64() * 1e6 / report.get("entries"),
            disk_bytes_per_byte: written_bytes as f64 / report.get("bytes"),
            peak_memory_mib: after.peak_memory_bytes as f64 / f64::from(1 << 20),
            report,
        }
    }

    /// The ledgers are kept: deleting them would spare the bookie its background work.
    fn start_adds(&self, adds: Adds) -> Tool {
        let Adds { count, size, ledgers, window, flags } = adds;
        let shape = format!("--count {count} --size {size} --ledgers {ledgers} --window {window}");
        let flags: Vec<_> = shape.split(' ').chain(["--no-read"]).chain(flags.to_vec()).collect();
        self.bench("--keep", &flags)
    }

    /// `file_flag` says whether the list of kept ledgers is written or read.
    fn bench(&self, file_flag: &str, flags: &[&str]) -> Tool {
        let (uri, bookie) = (self.cluster.uri(), self.cluster.bookies[0].id());
        let file = self.kept_ledgers();
        let file = file.to_str().expect("a UTF-8 path");
        let target = ["bench", "--json", "--metadata", &uri, "--bookie", &bookie, file_flag, file];
        Tool::bursar(target.iter().chain(flags))
    }

    fn kept_ledgers(&self) -> PathBuf {
        self.cluster.bookies[0].data_directory().with_file_name("ledger-ids")
    }
}
