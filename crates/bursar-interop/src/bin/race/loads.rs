//! What is measured. The loads on one bookie are here: each gets its own, driven by `bursar bench`.

use std::fs;
use std::path::PathBuf;
use std::time::Instant;

use bursar_interop::{
    Cluster, Keytool, Report, Tool, Usage, drop_page_cache, tls_settings, wait_until,
};
use clap::{Args, ValueEnum, value_parser};

use crate::system::System;
use crate::table::Row;
use crate::{repair, tailing, whole};

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum Load {
    /// 100 B adds
    Small,
    /// 1 KiB adds: rate, latency, CPU, memory and disk bytes
    Standard,
    /// 1 KiB adds on protocol v3
    V3,
    /// 1 KiB adds over TLS: rate and CPU
    Tls,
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
    /// Three bookies: appends and streaming reads of 100 B and 1 KiB
    Streams,
    /// Three bookies: create, append once and close
    Churn,
    /// Three bookies: recovery of 10,000 unconfirmed entries
    Recovery,
    /// Four bookies: autorecovery restores a dead one's 410 MB
    Repair,
    /// Listing 100,000 ledgers
    Listing,
    /// Three bookies: from an append to a tailing reader
    Tailing,
    /// 10,000 tailing readers with nothing to read
    IdleTailers,
}

#[derive(Args)]
pub struct Plan {
    /// Measured runs of each load, after one to warm up
    #[arg(long, default_value_t = 3, value_parser = value_parser!(u64).range(1..=5))]
    pub runs: u64,
    /// Divides every load by this, to try the benchmark itself out
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u64).range(1..=1000))]
    pub shrink: u64,
}

pub type Figures = Vec<(Row, f64)>;

/// One run of adds.
#[derive(Clone, Copy)]
struct Adds {
    count: u64,
    size: u64,
    ledgers: u64,
    window: u64,
    flags: &'static [&'static str],
}

const USUAL: Adds = Adds { count: 2_000_000, size: 1024, ledgers: 100, window: 10_000, flags: &[] };
const SMALL: Adds = Adds { count: 3_000_000, size: 100, ..USUAL };
const ON_V3: Adds = Adds { count: 1_500_000, flags: &["--protocol", "v3"], ..USUAL };
const WIDE: Adds = Adds { count: 1_500_000, ledgers: 10_000, ..USUAL };
const LARGE: Adds = Adds { count: 32_000, size: 65_536, ledgers: 10, window: 256, ..USUAL };
const LONE: Adds = Adds { count: 2_000, ledgers: 1, window: 1, ..USUAL };
const PACED: Adds = Adds { count: 200_000, flags: &["--rate", "50000"], ..USUAL };
const COLD: Adds = Adds { count: 3_000_000, ..USUAL };

/// What one run of adds took.
struct Outcome {
    report: Report,
    cpu_us_per_add: f64,
    disk_bytes_per_byte: f64,
    peak_memory_mib: f64,
}

impl Load {
    pub fn only_reads(self) -> bool {
        matches!(self, Self::Cold | Self::ColdWide | Self::Listing | Self::IdleTailers)
    }

    /// Each of the load's rows, once per run.
    pub fn measure(self, system: System, plan: &Plan) -> Figures {
        let rig = || Rig::new(system, plan, None);
        match self {
            Self::Small => rig().time_adds(SMALL, |run| rate("Adds/s, 100 B", run)),
            Self::Standard => rig().time_adds(USUAL, |run| {
                vec![
                    (Row::higher("Adds/s, 1 KiB"), run.report.get("per_second")),
                    (Row::lower("p99 at that load, µs"), run.report.get("p99_us")),
                    (Row::lower("CPU per 1 KiB add, µs"), run.cpu_us_per_add),
                    (Row::lower("Peak memory, 1 KiB, MiB"), run.peak_memory_mib),
                    (Row::lower("Disk bytes per entry byte, 1 KiB"), run.disk_bytes_per_byte),
                ]
            }),
            Self::V3 => rig().time_adds(ON_V3, |run| rate("Adds/s, 1 KiB, v3", run)),
            Self::Tls => Rig::new(system, plan, Some(Keytool::default())).time_adds(USUAL, |run| {
                vec![
                    (Row::higher("Adds/s, 1 KiB, TLS"), run.report.get("per_second")),
                    (Row::lower("CPU per 1 KiB add, TLS, µs"), run.cpu_us_per_add),
                ]
            }),
            Self::Wide => rig().time_adds(WIDE, |run| rate("Adds/s, 1 KiB, 10,000 ledgers", run)),
            Self::Large => rig().time_adds(LARGE, |run| {
                vec![
                    (Row::higher("Adds/s, 64 KiB, 10 ledgers"), run.report.get("per_second")),
                    (Row::lower("Disk bytes per entry byte, 64 KiB"), run.disk_bytes_per_byte),
                ]
            }),
            Self::Lone => rig().warmed().time_adds(LONE, |run| {
                vec![(Row::lower("A lone add, p50, µs"), run.report.get("p50_us"))]
            }),
            Self::Paced => rig().warmed().time_adds(PACED, |run| {
                vec![
                    (Row::lower("At 50,000 adds/s, p50, µs"), run.report.get("p50_us")),
                    (Row::lower("At 50,000 adds/s, p99, µs"), run.report.get("p99_us")),
                    (Row::lower("At 50,000 adds/s, p99.9, µs"), run.report.get("p999_us")),
                ]
            }),
            Self::Cold => rig().time_cold_reads(
                COLD,
                Row::higher("Cold 1 KiB reads/s, singly"),
                Row::higher("Cold 1 KiB reads/s, batches of 100"),
            ),
            Self::ColdWide => rig().time_cold_reads(
                Adds { ledgers: 10_000, ..COLD },
                Row::higher("Cold 1 KiB reads/s, 10,000 ledgers, singly"),
                Row::higher("Cold 1 KiB reads/s, 10,000 ledgers, batches of 100"),
            ),
            Self::Restart => {
                rig().time_restarts(USUAL, Row::lower("Serving again after kill -9, ms"))
            }
            Self::Streams => whole::streams(system, plan),
            Self::Churn => whole::churn(system, plan),
            Self::Recovery => whole::recovery(system, plan),
            Self::Repair => repair::restore(system, plan),
            Self::Listing => whole::listing(system, plan),
            Self::Tailing => tailing::latency(system, plan),
            Self::IdleTailers => tailing::idle(system, plan),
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

/// One bookie under test.
struct Rig {
    cluster: Cluster,
    runs: u64,
    shrink: u64,
    /// Holds the keys, if the load is over TLS.
    keytool: Option<Keytool>,
}

impl Rig {
    /// With TLS, Java's bookie is on its default provider, the native BoringSSL.
    fn new(system: System, plan: &Plan, keytool: Option<Keytool>) -> Self {
        let tls = keytool.as_ref().map(|keytool| {
            let keys = keytool.self_signed("bookie.p12", "CN=bookie");
            tls_settings(Some(&keys), &keys.store, false)
        });
        let cluster = system.start_with(1, &tls.unwrap_or_default());
        Self { cluster, runs: plan.runs, shrink: plan.shrink, keytool }
    }

    /// For loads that are too slow to warm a JIT by themselves.
    fn warmed(self) -> Self {
        self.add(USUAL.shrunk(4 * self.shrink));
        self
    }

    fn time_adds(&self, adds: Adds, figures: impl Fn(&Outcome) -> Figures) -> Figures {
        let adds = adds.shrunk(self.shrink);
        self.add(adds.shrunk(2));
        (0..self.runs).flat_map(|_| figures(&self.add(adds))).collect()
    }

    /// Runs alternate between two halves of the ledgers. Each half is larger than either bookie's
    /// own caches, so reading one evicts the other.
    fn time_cold_reads(&mut self, adds: Adds, singly: Row, batched: Row) -> Figures {
        self.add(adds.shrunk(self.shrink));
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
        let (adds, runs) = (adds.shrunk(self.shrink), self.runs);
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
        let conf = self.keytool.as_ref().map(|_| self.cluster.bookies[0].write_conf());
        let conf = conf.iter().flat_map(|conf| ["--conf", conf.to_str().expect("a UTF-8 path")]);
        Tool::bursar(target.iter().chain(flags).copied().chain(conf))
    }

    fn kept_ledgers(&self) -> PathBuf {
        self.cluster.bookies[0].data_directory().with_file_name("ledger-ids")
    }
}
