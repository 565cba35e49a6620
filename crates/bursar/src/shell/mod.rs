//! `bursar shell`, which has the commands, flags and exit codes of BookKeeper's.

mod bookies;
mod cluster;
mod cookies;
mod directories;
mod files;
mod ledgers;
mod recovery;
mod renaming;

use std::ffi::OsString;
use std::sync::Arc;

use anyhow::{Context, Result, bail};
use bursar_admin::Admin;
use bursar_bookie::{BookieConfig, Control};
use bursar_metadata::BookieId;
use bursar_runtime::Env;
use bursar_store::SystemDisk;

use crate::confirm::confirm;
use crate::settings::{EntryFormat, IdFormat, Settings, load_formats};
use crate::site::{self, COMMON, SiteArgs};
use crate::standalone::DIRECTORY;
use crate::table::Printer;

#[derive(clap::Args)]
#[command(subcommand_precedence_over_arg = true)]
#[command(after_help = "Every flag may be written with one dash or two.")]
pub struct Args {
    #[command(flatten)]
    site: SiteArgs,
    /// Use the standalone in this directory, and that bookie of it [default: its first]
    #[arg(long, value_name = "BOOKIE", num_args = 0..=1, help_heading = COMMON)]
    localbookie: Option<Option<BookieId>>,
    /// How ledger ids are written and read [default: long]
    #[arg(long, value_name = "FORMAT", global = true, help_heading = COMMON)]
    ledgeridformat: Option<IdFormat>,
    /// How entries are shown [default: string]
    #[arg(long, value_name = "FORMAT", global = true, help_heading = COMMON)]
    entryformat: Option<EntryFormat>,
    #[command(subcommand)]
    command: Command,
}

#[derive(clap::Subcommand)]
enum Command {
    #[command(flatten)]
    Cluster(cluster::Command),
    #[command(flatten)]
    Bookies(bookies::Command),
    #[command(flatten)]
    Ledgers(ledgers::Command),
    #[command(flatten)]
    Recovery(recovery::Command),
    #[command(flatten)]
    Cookies(cookies::Command),
    #[command(flatten)]
    Renaming(renaming::Command),
    #[command(flatten)]
    Directories(directories::Command),
    #[command(flatten)]
    Files(files::Command),
}

/// Gives a second dash to each flag that has one and is longer than a letter, such as `-conf` or
/// `-rw`. As in BookKeeper, single letters cannot be run together.
pub fn respell(words: &mut [OsString]) {
    for word in words.iter_mut().take_while(|word| *word != "--") {
        if let [b'-', first, second, ..] = word.as_encoded_bytes()
            && first.is_ascii_alphabetic()
            && second.is_ascii_alphabetic()
        {
            *word = OsString::from_iter(["-".into(), word.clone()]);
        }
    }
}

pub async fn run(args: Args) -> Result<()> {
    let Args { mut site, localbookie, ledgeridformat, entryformat, command } = args;
    if localbookie.is_some() {
        site.use_standalone()?;
    }
    let (ids, entries) = load_formats(site.file().as_deref(), (ledgeridformat, entryformat))?;
    let out = Printer::new(site.json);
    let mut shell = Shell { site, localbookie, ids, entries, out, admin: None };
    let outcome = match command {
        Command::Cluster(command) => command.run(&mut shell).await,
        Command::Bookies(command) => command.run(&mut shell).await,
        Command::Ledgers(command) => command.run(&mut shell).await,
        Command::Recovery(command) => command.run(&mut shell).await,
        Command::Cookies(command) => command.run(&mut shell).await,
        Command::Renaming(command) => command.run(&mut shell).await,
        Command::Directories(command) => command.run(&mut shell).await,
        Command::Files(command) => command.run(&mut shell).await,
    };
    if let Some(admin) = &shell.admin {
        admin.close().await;
    }
    site::conclude(outcome, &mut shell.out)
}

/// What every command has to hand.
struct Shell {
    site: SiteArgs,
    localbookie: Option<Option<BookieId>>,
    ids: IdFormat,
    entries: EntryFormat,
    out: Printer,
    admin: Option<Admin>,
}

/// The bookie that the settings describe.
struct Local {
    id: BookieId,
    config: BookieConfig,
    control: Control,
}

impl Local {
    /// Refuses directories that another id has stamped: the settings have then drifted from the
    /// bookie that ran here. With a `cluster`, only that one's stamps count.
    fn check_id(&self, cluster: Option<&str>) -> Result<()> {
        for (owner, theirs) in self.control.owners()? {
            if owner != self.id.as_str() && cluster.is_none_or(|cluster| cluster == theirs) {
                let id = &self.id;
                bail!(
                    "the settings make the id {id}, but the data is bookie {owner}'s; check them"
                );
            }
        }
        Ok(())
    }
}

/// Asks about a change to a cluster, and says which.
fn confirm_in(admin: &Admin, forced: bool, consequence: &str) -> Result<()> {
    confirm(forced, &format!("in the cluster at {}, {consequence}", admin.metadata().location()))
}

impl Shell {
    /// Connects when first asked, so that commands on local files need no cluster.
    async fn admin(&mut self) -> Result<Admin> {
        if self.admin.is_none() {
            self.admin = Some(self.site.settings()?.admin(&Env::system()).await?);
        }
        Ok(self.admin.clone().expect("it has just been set"))
    }

    /// As [`Self::admin`], but `None` if the metadata store holds no cluster.
    async fn admin_if_any(&mut self) -> Result<Option<Admin>> {
        match self.admin().await {
            Err(error)
                if matches!(error.downcast_ref(), Some(bursar_metadata::Error::NoCluster(_))) =>
            {
                Ok(None)
            }
            admin => admin.map(Some),
        }
    }

    fn local(&self) -> Result<Local> {
        let (id, config) = match &self.localbookie {
            Some(chosen) => standalone_bookie(chosen.as_ref())?,
            None if self.site.has_settings() => {
                let settings = Settings::load(self.site.file().as_deref())?;
                (settings.id().parse()?, settings.bookie)
            }
            None => bail!("name the bookie with --conf FILE, or a standalone's with --localbookie"),
        };
        let control = Control::new(config.clone(), Env::system(), Arc::new(SystemDisk));
        Ok(Local { id, config, control })
    }
}

fn standalone_bookie(chosen: Option<&BookieId>) -> Result<(BookieId, BookieConfig)> {
    let ids = site::standalone()?.bookies;
    let id = ids.iter().find(|id| chosen.is_none_or(|chosen| chosen == *id));
    let id =
        id.with_context(|| format!("the standalone's bookies are {ids:?}; name one of them"))?;
    let dir = std::env::current_dir()?.join(DIRECTORY).join(id.as_str());
    Ok((id.clone(), BookieConfig::new(dir.join("journal"), dir.join("ledgers"))))
}
