//! Listing bookies, and trying them out.

use std::time::Duration;

use anyhow::{Result, bail, ensure};
use bursar_admin::{BookieState, Space};
use bursar_metadata::{BookieId, Quorum};
use bytesize::ByteSize;
use serde_json::json;

use super::Shell;
use crate::status::bookie_fields;
use crate::table::Cell;

#[derive(clap::Subcommand)]
#[command(rename_all = "lower")]
pub enum Command {
    /// List the bookies
    #[command(disable_help_flag = true, group = clap::ArgGroup::new("which").required(true))]
    ListBookies {
        /// Those that take new ledgers
        #[arg(long, visible_alias = "rw", group = "which")]
        readwrite: bool,
        /// Those that are running, and do not
        #[arg(long, visible_alias = "ro", group = "which")]
        readonly: bool,
        /// Those that are down too
        #[arg(short, long, group = "which")]
        all: bool,
        /// Look up their host names
        #[arg(short, long)]
        hostnames: bool,
        /// Print help
        #[arg(long, action = clap::ArgAction::Help)]
        help: Option<bool>,
    },
    /// Show the free and total disk space of each running bookie
    BookieInfo,
    /// List the services that a bookie announces
    EndpointInfo {
        /// The bookie
        #[arg(short, long, value_name = "BOOKIE")]
        bookieid: BookieId,
    },
    /// Write a ledger to this bookie, read it back and delete it
    BookieSanity {
        /// How many entries
        #[arg(short, long, value_name = "N", default_value_t = 10)]
        entries: u64,
        /// How long the writes may take, and then the reads
        #[arg(short, long, value_name = "SECONDS", default_value_t = 1)]
        timeout: u64,
    },
    /// Write a ledger to the cluster, read it back and delete it
    SimpleTest {
        /// The ensemble size
        #[arg(short, long, value_name = "N", default_value_t = 3)]
        ensemble: usize,
        /// The write quorum
        #[arg(short, long = "writeQuorum", value_name = "N", default_value_t = 2)]
        write: usize,
        /// The ack quorum
        #[arg(short, long = "ackQuorum", value_name = "N", default_value_t = 2)]
        ack: usize,
        /// How many entries
        #[arg(short = 'n', long = "numEntries", value_name = "N", default_value_t = 1000)]
        entries: u64,
    },
}

impl Command {
    pub(super) async fn run(self, shell: &mut Shell) -> Result<()> {
        match self {
            Self::ListBookies { readwrite, all, hostnames, .. } => {
                let state = if readwrite { BookieState::Writable } else { BookieState::ReadOnly };
                list(shell, (!all).then_some(state), hostnames).await
            }
            Self::BookieInfo => space(shell).await,
            Self::EndpointInfo { bookieid } => endpoints(shell, &bookieid).await,
            Self::BookieSanity { entries, timeout } => {
                let id = shell.local()?.id;
                shell
                    .admin()
                    .await?
                    .check_sanity(&id, entries, Duration::from_secs(timeout))
                    .await?;
                let sentence = format!("Bookie {id} stored {entries} entries and returned them.");
                Ok(shell.out.say(&sentence, json!({ "passed": true }))?)
            }
            Self::SimpleTest { ensemble, write, ack, entries } => {
                let quorum = Quorum::new(ensemble, write, ack)?;
                let id = shell.admin().await?.simple_test(quorum, entries).await?;
                let shown = shell.ids.show(id);
                let sentence = format!("Wrote {entries} entries to ledger {shown}, and read them.");
                Ok(shell.out.say(&sentence, json!({ "passed": true, "ledger": id }))?)
            }
        }
    }
}

async fn list(shell: &mut Shell, only: Option<BookieState>, hostnames: bool) -> Result<()> {
    let bookies = shell.admin().await?.bookies().await?;
    for bookie in bookies.iter().filter(|bookie| only.is_none_or(|state| state == bookie.state)) {
        let name = |host: &String| match host.parse() {
            Ok(address) => dns_lookup::lookup_addr(&address).ok(),
            Err(_) => Some(host.clone()),
        };
        let name = hostnames.then(|| ("hostname", Cell::of(bookie.host.as_ref().and_then(name))));
        shell.out.row(bookie_fields(bookie, false).into_iter().chain(name))?;
    }
    Ok(())
}

async fn space(shell: &mut Shell) -> Result<()> {
    let mut bookies = shell.admin().await?.bookies_with_space().await?;
    bookies.retain(|bookie| bookie.state != BookieState::Down);
    bookies.iter().try_for_each(|bookie| shell.out.row(bookie_fields(bookie, true)))?;
    let Space { free_bytes, total_bytes } = Space::of(&bookies);
    shell.out.line(&format!(
        "In all, {} free of {}.",
        ByteSize(free_bytes),
        ByteSize(total_bytes)
    ))?;
    if let Some(silence) = bookies.into_iter().find_map(|bookie| bookie.silence) {
        bail!(silence);
    }
    Ok(())
}

async fn endpoints(shell: &mut Shell, bookie: &BookieId) -> Result<()> {
    let endpoints = shell.admin().await?.metadata().bookie_endpoints(bookie).await?;
    ensure!(!endpoints.is_empty(), "bookie {bookie} is too old to announce its services");
    for endpoint in endpoints {
        shell.out.row([
            ("id", Cell::of(endpoint.id)),
            ("protocol", Cell::of(endpoint.protocol)),
            ("host", Cell::of(endpoint.host)),
            ("port", Cell::of(endpoint.port)),
            ("auth", Cell::of(endpoint.auth)),
            ("extensions", Cell::of(endpoint.extensions)),
        ])?;
    }
    Ok(())
}
