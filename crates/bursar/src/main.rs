//! The `bursar` command.

mod autorecovery;
mod bench;
mod bookie;
mod confirm;
mod exit;
mod http;
mod init;
mod jobs;
mod ledgers;
mod moves;
mod open_files;
mod orders;
mod output;
mod read;
mod records;
mod settings;
mod shell;
mod signals;
mod site;
mod standalone;
mod status;
mod table;
mod target;
mod write;

use std::io::{self, IsTerminal, Write};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, Parser};
use tracing_subscriber::EnvFilter;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// A replicated log store that speaks Apache BookKeeper's protocol.
#[derive(Parser)]
#[command(name = "bursar", version)]
enum Command {
    /// Run a cluster on this machine, with its data in ./bursar-data
    Standalone(standalone::Args),
    /// Append each line of standard input to a new ledger, and print the ledger's id
    Write(write::Args),
    /// Print a ledger's entries, a line each
    Read(read::Args),
    /// Print a ledger's entries as they are written, until it is closed
    Tail(read::TailArgs),
    /// List the ledgers' ids
    Ls(ledgers::Args),
    /// Print a ledger's metadata
    Show(ledgers::LedgerArgs),
    /// Delete a ledger
    Rm(ledgers::LedgerArgs),
    /// Run one bookie of a cluster, or give it an order
    Bookie(bookie::Args),
    /// Create a new cluster's metadata, unless it exists
    Init(init::Args),
    /// Show the cluster's bookies, space and repairs, and exit with 3 if it is unhealthy
    Status(site::SiteArgs),
    /// Run an auditor and a worker, which restore lost copies
    Autorecovery(autorecovery::Args),
    /// Move all data off bookies while they still serve
    Drain(moves::DrainArgs),
    /// Move data from the fullest bookies to the emptiest
    Rebalance(moves::Args),
    /// Print or set how fast all repairs together may copy, also while they run
    RepairRate(moves::RateArgs),
    /// Run one of the commands of BookKeeper's shell
    Shell(shell::Args),
    /// Print a script that completes these commands in your shell
    Completions { shell: clap_complete::Shell },
    /// Measure adds, reads and latency
    Bench(bench::Args),
}

/// The allocator would keep freed memory for seconds, which under load measured as much again as
/// the memory cap. Its huge pages, which did the like, are turned off by a cargo feature. That
/// turns them off for the whole process, but the store's large buffers need theirs.
#[expect(unsafe_code, reason = "the allocator's options are a C interface")]
fn return_freed_memory_promptly() {
    // SAFETY: it only stores a number, and no other thread exists yet.
    unsafe { mimalloc::sys::mi_option_set(mimalloc::sys::mi_option_purge_delay, 25) };
    #[cfg(target_os = "linux")]
    let _ = rustix::thread::disable_transparent_huge_pages(false);
}

fn main() -> ExitCode {
    return_freed_memory_promptly();
    let mut words = Vec::from_iter(std::env::args_os());
    let is_shell = words.get(1).is_some_and(|word| word == "shell");
    if is_shell {
        shell::respell(&mut words[2..]);
    } else if let [_, command, flag, ..] = &mut words[..]
        && (command == "bookie" || command == "autorecovery")
        && flag == "-conf"
    {
        *flag = "--conf".into();
    }
    let fail = |code| if is_shell { ExitCode::from(exit::SHELL_FAILURE) } else { code };
    let command = match Command::try_parse_from(words) {
        Ok(command) => command,
        Err(usage) => {
            let _ = usage.print();
            return if usage.use_stderr() { fail(ExitCode::FAILURE) } else { ExitCode::SUCCESS };
        }
    };
    start_logging(match command {
        Command::Bookie(_) | Command::Autorecovery(_) => "bursar=info",
        Command::Standalone(_) => "bursar=warn",
        _ => "off",
    });
    match run(command) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            let _ = writeln!(io::stderr(), "error: {error:#}");
            fail(exit::code_of(&error))
        }
    }
}

/// Commands run on the main thread and their tasks on the runtime's, so a command may block.
fn run(command: Command) -> Result<()> {
    tokio::runtime::Runtime::new()?.block_on(async {
        match command {
            Command::Standalone(args) => standalone::run(args).await,
            Command::Write(args) => write::run(args).await,
            Command::Read(args) => read::run(args).await,
            Command::Tail(args) => read::tail(args).await,
            Command::Ls(args) => ledgers::list(args).await,
            Command::Show(args) => ledgers::show(args).await,
            Command::Rm(args) => ledgers::remove(args).await,
            Command::Bookie(args) => bookie::run(args).await,
            Command::Init(args) => init::run(args).await,
            Command::Status(args) => status::run(args).await,
            Command::Autorecovery(args) => autorecovery::run(args).await,
            Command::Drain(args) => moves::drain(args).await,
            Command::Rebalance(args) => moves::rebalance(args).await,
            Command::RepairRate(args) => moves::rate(args).await,
            Command::Shell(args) => shell::run(args).await,
            Command::Completions { shell } => complete(shell),
            Command::Bench(args) => bench::run(args).await,
        }
    })
}

fn complete(shell: clap_complete::Shell) -> Result<()> {
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Command::command(), "bursar", &mut script);
    output::was_read(io::stdout().write_all(&script).map_err(Into::into)).map(drop)
}

fn start_logging(default_filter: &str) {
    tracing_subscriber::fmt()
        .with_env_filter(EnvFilter::try_from_default_env().unwrap_or(default_filter.into()))
        .with_writer(io::stderr)
        .with_ansi(io::stderr().is_terminal())
        .with_target(false)
        .log_internal_errors(false)
        .init();
}
