//! The benchmark behind `bench/run`: each load on each system in turn, then one table.

mod contender;
mod loads;
mod repair;
mod system;
mod table;
mod tailing;
mod whole;

use clap::{Parser, ValueEnum};

use crate::loads::{Load, Plan};
use crate::system::System;
use crate::table::Table;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// Races Bursar against Apache BookKeeper, and prints a Markdown table.
#[derive(Parser)]
#[command(name = "bench/run", bin_name = "bench/run")]
struct Arguments {
    /// The loads to run, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    loads: Vec<Load>,
    /// The systems to run them on, separated by commas [default: all]
    #[arg(long, value_delimiter = ',')]
    systems: Vec<System>,
    #[command(flatten)]
    plan: Plan,
}

fn or_all<T: ValueEnum>(chosen: &[T]) -> &[T] {
    if chosen.is_empty() { T::value_variants() } else { chosen }
}

fn main() {
    let arguments = Arguments::parse();
    let systems = or_all(&arguments.systems);
    let mut table = Table::new(systems);
    for &load in or_all(&arguments.loads) {
        for &system in systems {
            // Java's two settings differ only in how they write.
            if load.only_reads() && system == System::JavaFlush && systems.contains(&System::Java) {
                continue;
            }
            eprintln!("{load:?} on {}", system.title());
            for (row, value) in load.measure(system, &arguments.plan) {
                eprintln!("    {}: {value:.2}", row.title);
                table.record(row, system, value);
            }
        }
    }
    print!("{table}");
}
