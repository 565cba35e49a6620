//! The measurements behind `bench/endurance`: what a bookie on its defaults does under strain.

mod first_use;
mod flood;
mod interference;
mod reclaim;
mod rig;
mod scale;
mod verdicts;

use std::process::ExitCode;

use clap::{Parser, ValueEnum, value_parser};

use crate::rig::Rig;
use crate::verdicts::Verdicts;

/// Measures one Bursar bookie against its stated bounds, and fails if it misses one.
#[derive(Parser)]
#[command(name = "bench/endurance", bin_name = "bench/endurance")]
struct Arguments {
    /// The parts to run, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    parts: Vec<Part>,
    /// Divides every load by this, to try the program itself out
    #[arg(long, default_value_t = 1, value_parser = value_parser!(u64).range(1..=1000))]
    shrink: u64,
}

#[derive(Clone, Copy, Debug, ValueEnum)]
enum Part {
    /// 2 GB over 100 ledgers, 90 of them deleted: how soon the space returns
    Reclaim,
    /// Eight senders with no window: memory
    Flood,
    /// 20 GB over a million ledgers, beside a tenth of that
    Scale,
    /// Add latency during cold reads, and during compaction
    Interference,
    /// Starting a local cluster and a standalone, and a million lines through that
    FirstUse,
}

fn main() -> ExitCode {
    let Arguments { parts, shrink } = Arguments::parse();
    let mut verdicts = Verdicts::default();
    for part in if parts.is_empty() { Part::value_variants() } else { &parts } {
        println!("{part:?}");
        let measure = match part {
            Part::Reclaim => reclaim::measure,
            Part::Flood => flood::measure,
            Part::Scale => scale::measure,
            Part::Interference => interference::measure,
            Part::FirstUse => first_use::measure,
        };
        measure(&mut Rig::start(shrink), &mut verdicts);
    }
    verdicts.conclude()
}
