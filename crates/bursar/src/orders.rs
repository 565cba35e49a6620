//! An operator's orders to a bookie, given on its machine and with its settings.

use std::fs;
use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bursar_bookie::Control;
use bursar_metadata::{BookieId, Metadata};
use bursar_runtime::Env;
use bursar_store::SystemDisk;
use tokio::time::{Instant, sleep};

use crate::confirm::confirm;
use crate::settings::Settings;

const POLL: Duration = Duration::from_millis(100);
/// A bookie looks for orders every second, and then has its registration to change.
const PATIENCE: Duration = Duration::from_secs(10);

#[derive(clap::Subcommand)]
pub enum Order {
    /// Take no more adds other than recovery's, also after a restart
    ReadOnly,
    /// Undo `read-only`
    Writable,
    /// Move a journal or ledger directory's data to the others, and wait until that is done
    Retire {
        /// One of the directories in the settings
        directory: PathBuf,
        /// Call it off, and use the directory again
        #[arg(long)]
        cancel: bool,
    },
    /// Give up on entries that this bookie has lost, so that their ledgers can be recovered
    AcceptLoss {
        /// Do not ask first
        #[arg(long, short)]
        force: bool,
    },
}

impl Order {
    pub async fn give(self, settings: Settings) -> Result<()> {
        let (id, config) = (settings.id(), settings.bookie.clone());
        let roots = [&config.journal_dirs[..], &config.ledger_dirs].concat();
        ensure!(
            roots.iter().any(|root| root.join("current").is_dir()),
            "no bookie has run in {}; use the --conf, variables and working directory that it has",
            roots[0].display()
        );
        let control = Control::new(config, Env::system(), Arc::new(SystemDisk));
        let bookie = Subject { id, roots, settings, control };
        let outcome = match self {
            Self::ReadOnly => bookie.set_mode(Mode::ReadOnly).await,
            Self::Writable => bookie.set_mode(Mode::Writable).await,
            Self::Retire { directory, cancel: false } => bookie.retire(&directory).await,
            Self::Retire { directory, cancel: true } => bookie.keep(&directory).await,
            Self::AcceptLoss { force } => bookie.accept_loss(force).await,
        };
        Ok(writeln!(io::stdout(), "{}", outcome?)?)
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Mode {
    Writable,
    ReadOnly,
}

/// The bookie that gets the order. Each order returns the line that says how it went.
struct Subject {
    id: String,
    roots: Vec<PathBuf>,
    settings: Settings,
    control: Control,
}

impl Subject {
    async fn set_mode(&self, mode: Mode) -> Result<String> {
        let (id, settings) = (&self.id, &self.settings);
        let (name, obstacle) = match mode {
            Mode::ReadOnly if !settings.may_be_read_only => {
                bail!("readOnlyModeEnabled is false; remove that key and restart the bookie first")
            }
            Mode::Writable if settings.bookie.read_only => {
                bail!("forceReadOnlyBookie is true; remove that key and restart the bookie first")
            }
            Mode::ReadOnly => ("read-only", "it may have just crashed"),
            Mode::Writable => ("writable", "its disks are probably full"),
        };
        self.control.set_read_only(mode == Mode::ReadOnly).await?;
        match self.registered_mode(Some(mode)).await.context("the order stands, unconfirmed")? {
            None => Ok(format!("Bookie {id} is not running. It will be {name} when it starts.")),
            Some(now) if now == mode => Ok(format!("Bookie {id} is {name}.")),
            Some(_) => bail!("the order stands, but bookie {id} is not {name} yet; {obstacle}"),
        }
    }

    async fn retire(&self, directory: &Path) -> Result<String> {
        let (root, control) = (self.root_of(directory), &self.control);
        let path = root.display();
        control.set_retiring(root, true).await?;
        if !control.is_retired(root).await? && matches!(self.registered_mode(None).await, Ok(None))
        {
            writeln!(io::stderr(), "Bookie {} is not running. Waiting for it to start.", self.id)?;
        }
        while !control.is_retired(root).await? && control.is_retiring(root).await? {
            show_progress(&format!("{path}: {} MiB left to move", data_bytes(root) >> 20));
            sleep(POLL).await;
        }
        show_progress("");
        ensure!(control.is_retired(root).await?, "retiring {path} was called off");
        Ok(if control.is_still_used(root).await? {
            format!(
                "{path} is retired, but holds the catalog: take it out of the settings and \
                 restart the bookie before you unmount it."
            )
        } else {
            format!("{path} is retired: take it out of the settings, and it may be unmounted.")
        })
    }

    async fn keep(&self, directory: &Path) -> Result<String> {
        let root = self.root_of(directory);
        self.control.set_retiring(root, false).await?;
        Ok(format!("{} stays in use.", root.display()))
    }

    async fn accept_loss(&self, force: bool) -> Result<String> {
        let id = &self.id;
        let harm = "a ledger may be closed without acknowledged ones, which cannot be undone";
        confirm(force, &format!("bookie {id} will deny the entries that it has lost, so {harm}"))?;
        // An order left waiting could come to cover losses that nobody has seen yet.
        let is_running = self.registered_mode(None).await?.is_some();
        ensure!(is_running, "bookie {id} is not running; start it first");
        self.control.accept_loss().await?;
        while self.control.is_accepting_loss().await? {
            show_progress("Waiting for the bookie to go through its ledgers");
            sleep(POLL).await;
        }
        show_progress("");
        Ok(format!("Bookie {id} has accepted its losses."))
    }

    /// A directory as the settings spell it.
    fn root_of<'a>(&'a self, directory: &'a Path) -> &'a Path {
        let real = fs::canonicalize(directory).ok();
        let is_it = |root: &&PathBuf| real.is_some() && fs::canonicalize(root).ok() == real;
        self.roots.iter().find(is_it).map_or(directory, PathBuf::as_path)
    }

    /// How the bookie is registered, if it is, once it has had time to reach an `awaited` mode.
    async fn registered_mode(&self, awaited: Option<Mode>) -> Result<Option<Mode>> {
        let (id, metadata) =
            (self.id.parse()?, self.settings.cluster.connect(&Env::system()).await?);
        let deadline = Instant::now() + PATIENCE;
        let mut mode = mode_of(&id, &metadata).await;
        let is_running = matches!(mode, Ok(Some(_)));
        while is_running
            && awaited.is_some()
            && mode.as_ref().is_ok_and(|mode| *mode != awaited)
            && Instant::now() < deadline
        {
            sleep(POLL).await;
            mode = mode_of(&id, &metadata).await;
        }
        metadata.close().await;
        mode
    }
}

async fn mode_of(id: &BookieId, metadata: &Metadata) -> Result<Option<Mode>> {
    let registry = metadata.bookies().await?;
    let read_only = registry.read_only.contains(id).then_some(Mode::ReadOnly);
    Ok(registry.writable.contains(id).then_some(Mode::Writable).or(read_only))
}

/// Replaces the terminal's last line.
fn show_progress(line: &str) {
    if io::stderr().is_terminal() {
        let _ = write!(io::stderr(), "\r{line}\x1b[K");
    }
}

/// The size of a directory's segments. Any may go while they are counted.
fn data_bytes(root: &Path) -> u64 {
    let list = |dir: PathBuf| fs::read_dir(dir).into_iter().flatten().flatten();
    let files = list(root.join("current")).flat_map(|role| list(role.path()));
    let segments = files.filter(|file| file.path().extension().is_some_and(|end| end == "segment"));
    segments.flat_map(|file| file.metadata()).map(|file| file.len()).sum()
}
