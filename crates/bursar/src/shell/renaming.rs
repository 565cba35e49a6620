//! Giving a bookie's data another id.

use std::io::{self, Write};
use std::net::{IpAddr, ToSocketAddrs};
use std::num::NonZeroU32;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use bursar_admin::{Admin, Renaming};
use bursar_metadata::BookieId;
use futures::TryStreamExt;
use serde_json::json;
use tokio::time::Instant;

use super::{Local, Shell, confirm_in};

#[derive(clap::Subcommand)]
pub enum Command {
    /// In all ledgers, write this bookie's id for its id of the other form
    #[command(name = "updateledgers")]
    Own {
        /// The form that the settings now give
        #[arg(short = 'b', long = "bookieId", value_name = "FORM")]
        form: Form,
        #[command(flatten)]
        pace: Pace,
    },
    /// In all ledgers, write one bookie's id for another's; nothing is copied
    #[command(name = "updateBookieInLedger")]
    Any {
        /// The id to replace
        #[arg(long = "srcBookie", visible_alias = "sb", value_name = "BOOKIE")]
        old: BookieId,
        /// The id that has its data now
        #[arg(long = "destBookie", visible_alias = "db", value_name = "BOOKIE")]
        new: BookieId,
        /// Do not ask first
        #[arg(short, long)]
        force: bool,
        #[command(flatten)]
        pace: Pace,
    },
}

/// What a bookie's id is made of, unless `bookieId` sets it.
#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Form {
    Hostname,
    Ip,
}

#[derive(clap::Args)]
pub struct Pace {
    /// The most ledgers to change in a second
    #[arg(short = 's', long, value_name = "N", default_value = "5")]
    updatespersec: NonZeroU32,
    /// Has no effect: metadata is read in batches
    #[arg(short = 'r', long = "maxOutstandingReads", value_name = "N")]
    max_outstanding_reads: Option<NonZeroU32>,
    /// The most ledgers to change in all
    #[arg(short, long, value_name = "N")]
    limit: Option<NonZeroU32>,
    /// Whether to report progress
    #[arg(short, long, value_name = "BOOL", action = clap::ArgAction::Set, default_value_t = false)]
    verbose: bool,
    /// How often to report it
    #[arg(short, long, value_name = "SECONDS", default_value_t = 10)]
    printprogress: u64,
}

impl Command {
    pub(super) async fn run(self, shell: &mut Shell) -> Result<()> {
        let (old, new, pace) = match self {
            Self::Own { form, pace } => {
                let local = shell.local()?;
                (form.other_id(&local)?, local.id, pace)
            }
            Self::Any { old, new, force, pace } => {
                confirm_in(
                    &shell.admin().await?,
                    force,
                    &format!("this loses the copies on {old}, unless {new} has them"),
                )?;
                (old, new, pace)
            }
        };
        let how = Renaming {
            per_second: Some(pace.updatespersec),
            limit: pace.limit.map(|limit| limit.get() as usize),
        };
        let every = pace.verbose.then_some(Duration::from_secs(pace.printprogress));
        let count = rename(&shell.admin().await?, &old, &new, how, every).await?;
        let sentence = format!("Ledgers that now name {new} instead of {old}: {count}.");
        Ok(shell.out.say(&sentence, json!({ "updated": count }))?)
    }
}

async fn rename(
    admin: &Admin,
    old: &BookieId,
    new: &BookieId,
    how: Renaming,
    report_every: Option<Duration>,
) -> Result<u64> {
    let mut changed = admin.rename_bookie(old, new, how).await?;
    let (mut count, mut reported) = (0, Instant::now());
    while changed.try_next().await?.is_some() {
        count += 1;
        if report_every.is_some_and(|interval| reported.elapsed() >= interval) {
            let _ = writeln!(io::stderr(), "{count} ledgers so far");
            reported = Instant::now();
        }
    }
    Ok(count)
}

/// `updatecookie -b`.
pub(super) async fn rename_local(shell: &mut Shell, form: Form) -> Result<()> {
    let (local, admin) = (shell.local()?, shell.admin().await?);
    form.check(&local)?;
    let new = &local.id;
    let in_ledgers =
        async |old: &BookieId| rename(&admin, old, new, Renaming::default(), None).await.map(drop);
    let old = local.control.rename(new, admin.metadata(), in_ledgers).await?;
    let old = old.with_context(|| format!("the directories are bookie {new}'s already"))?;
    let sentence = format!("Bookie {old} is now {new}, in its directories, cookie and ledgers.");
    Ok(shell.out.say(&sentence, json!({ "old": old.as_str(), "new": new.as_str() }))?)
}

impl Form {
    fn check(self, Local { id, config, .. }: &Local) -> Result<()> {
        ensure!(config.id.is_none(), "the bookie's id is fixed as {id}, and has no other form");
        let is_name = config.advertised_host.parse::<IpAddr>().is_err();
        ensure!(
            is_name == (self == Self::Hostname),
            "the settings make the id {id}; set useHostNameAsBookieID={} first",
            !is_name
        );
        Ok(())
    }

    fn other_id(self, local: &Local) -> Result<BookieId> {
        self.check(local)?;
        let (host, port) = (local.config.advertised_host.as_str(), local.config.port);
        let addresses = (host, port).to_socket_addrs().into_iter().flatten();
        let ip = addresses.map(|address| address.ip()).min_by_key(|ip| ip.is_ipv6());
        let other = match self {
            Self::Hostname => ip.map(|ip| ip.to_string()),
            Self::Ip => ip.and_then(|ip| dns_lookup::lookup_addr(&ip).ok()),
        };
        let other =
            other.with_context(|| format!("cannot look up {host}; use updateBookieInLedger"))?;
        Ok(format!("{other}:{port}").parse()?)
    }
}
