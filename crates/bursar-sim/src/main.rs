//! Runs a range of seeds, and stops at the first that breaks a promise.

use std::io::Write;
use std::ops::Range;
use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};

use bursar_sim::{Counts, Tracer, run_seed};
use clap::Parser;

/// Runs a whole Bursar cluster under seeded faults, and checks its promises.
#[derive(Parser)]
struct Arguments {
    /// The seeds to run: A..B leaves out B, and A alone is one seed.
    #[arg(long, value_name = "A..B", value_parser = parse_seeds)]
    seeds: Range<u64>,
    /// Print every event, with the cluster's own logs.
    #[arg(long)]
    trace: bool,
}

fn parse_seeds(text: &str) -> Result<Range<u64>, &'static str> {
    let seeds = match text.split_once("..") {
        Some((start, end)) => start.parse().ok().zip(end.parse().ok()),
        None => text.parse().ok().map(|seed: u64| (seed, seed.saturating_add(1))),
    };
    let seeds = seeds.map(|(start, end)| start..end).filter(|seeds| !seeds.is_empty());
    seeds.ok_or("give one seed, or a range such as 0..1000 that is not empty")
}

/// For the panic hook: a release build aborts before the seed's failure can be returned.
static CURRENT_SEED: AtomicU64 = AtomicU64::new(0);

fn main() -> ExitCode {
    let Arguments { seeds, trace } = Arguments::parse();
    let report_panic = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        eprintln!("seed {} panicked", CURRENT_SEED.load(Ordering::Relaxed));
        report_panic(panic);
    }));
    if trace {
        let logs = tracing_subscriber::fmt().without_time().with_ansi(false);
        logs.with_max_level(tracing::Level::DEBUG).init();
    }

    let mut totals = Counts::new();
    for seed in seeds.clone() {
        CURRENT_SEED.store(seed, Ordering::Relaxed);
        match run_seed(seed, trace.then(|| Box::new(print) as Tracer)) {
            Ok(counts) => {
                counts.into_iter().for_each(|(event, n)| *totals.entry(event).or_default() += n);
            }
            Err(failure) => {
                eprintln!("{failure}\nreplay it with --seeds {seed} --trace");
                return ExitCode::FAILURE;
            }
        }
    }
    print(&format!("seeds {seeds:?} passed"));
    totals.iter().for_each(|(event, count)| print(&format!("{count:>12} {event}")));
    ExitCode::SUCCESS
}

/// A reader that has gone, as `head` does, ends the run without a verdict.
fn print(line: &str) {
    if writeln!(std::io::stdout(), "{line}").is_err() {
        std::process::exit(2);
    }
}
