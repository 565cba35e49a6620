//! Restoring lost copies, by hand and through autorecovery.

use std::future::ready;
use std::time::Duration;

use anyhow::{Result, bail};
use bursar_admin::{QueueFilter, Queued};
use bursar_metadata::{BookieId, Check};
use bursar_repair::Recover;
use futures::TryStreamExt;
use serde_json::json;

use super::{Shell, confirm_in, ledgers};
use crate::jobs::{Rate, conclude, follow};
use crate::table::Cell;

#[derive(clap::Subcommand)]
#[command(rename_all = "lower")]
pub enum Command {
    /// Copy what lost bookies held to others, closing their open ledgers
    Recover(RecoverArgs),
    /// Copy what a stopped bookie held to others, then delete its cookie
    DecommissionBookie {
        /// The bookie [default: the one in the settings]
        #[arg(long, value_name = "BOOKIE")]
        bookieid: Option<BookieId>,
    },
    /// Say whether autorecovery is enabled, or switch it for the whole cluster
    Autorecovery {
        /// Resume it
        #[arg(short, long, conflicts_with = "disable")]
        enable: bool,
        /// Pause it
        #[arg(short, long)]
        disable: bool,
    },
    /// List the ledgers that workers are repairing now
    QueryAutorecoveryStatus,
    /// List the ledgers that wait for repair
    ListUnderreplicated(QueueArgs),
    /// Print the auditor's id, and fail if there is none
    WhoIsAuditor,
    /// Print or set how long the auditor waits for a lost bookie to return
    #[command(group = clap::ArgGroup::new("action").required(true))]
    LostBookieRecoveryDelay {
        /// Print it
        #[arg(short, long, group = "action")]
        get: bool,
        /// Set it
        #[arg(short, long, value_name = "SECONDS", group = "action")]
        set: Option<u64>,
    },
    /// Have the auditor look for lost bookies now
    TriggerAudit,
    /// Make the auditor's periodic checks due
    #[command(group = clap::ArgGroup::new("checks").required(true).multiple(true))]
    ForceAuditChecks {
        /// The check of every copy
        #[arg(long, visible_alias = "calc", group = "checks")]
        checkallledgerscheck: bool,
        /// The check of placement
        #[arg(long, visible_alias = "ppc", group = "checks")]
        placementpolicycheck: bool,
        /// The check of bookies' entry lists
        #[arg(long, visible_alias = "rc", group = "checks")]
        replicascheck: bool,
    },
}

#[derive(clap::Args)]
pub struct RecoverArgs {
    /// The lost bookies, with commas between them
    #[arg(required = true, value_name = "BOOKIE", value_delimiter = ',')]
    bookies: Vec<BookieId>,
    /// Only list the ledgers that name them
    #[arg(short, long)]
    query: bool,
    /// Print what would move, and change nothing
    #[arg(long, visible_alias = "dr")]
    dryrun: bool,
    /// Do not ask first
    #[arg(short, long)]
    force: bool,
    /// Only this ledger
    #[arg(short, long)]
    ledger: Option<String>,
    /// Leave open ledgers alone
    #[arg(long = "skipOpenLedgers", visible_alias = "sk")]
    skip_open: bool,
    /// Succeed although some ledgers have no other copy
    #[arg(long = "skipUnrecoverableLedgers", visible_alias = "sku")]
    skip_unrecoverable: bool,
    /// Afterwards delete the bookies' cookies, unless a ledger still names them
    #[arg(short, long = "deleteCookie")]
    delete_cookie: bool,
    /// The most bytes to copy in a second, such as 50MiB
    #[arg(long = "replicationRate", visible_alias = "rate", value_name = "BYTES")]
    #[arg(allow_negative_numbers = true)]
    rate: Option<Rate>,
}

#[derive(clap::Args)]
pub struct QueueArgs {
    /// Only those that lack this bookie's copies
    #[arg(long, visible_alias = "mr", value_name = "BOOKIE")]
    missingreplica: Option<BookieId>,
    /// None that lack this bookie's copies
    #[arg(long, visible_alias = "emr", value_name = "BOOKIE")]
    excludingmissingreplica: Option<BookieId>,
    /// With the bookies whose copies are missing
    #[arg(long, visible_alias = "pmr")]
    printmissingreplica: bool,
    /// With the workers that have them in hand
    #[arg(long, visible_alias = "prw")]
    printreplicationworkerid: bool,
    /// Only count them
    #[arg(short = 'c', long)]
    onlydisplayledgercount: bool,
}

impl Command {
    pub(super) async fn run(self, shell: &mut Shell) -> Result<()> {
        let admin = shell.admin().await?;
        let (metadata, out) = (admin.metadata(), &mut shell.out);
        match self {
            Self::Recover(args) => recover(shell, args).await?,
            Self::DecommissionBookie { bookieid } => {
                let own =
                    || shell.local().and_then(|local| local.check_id(None).map(|()| local.id));
                let bookie = bookieid.map_or_else(own, Ok)?;
                let plan = Recover { bookies: vec![bookie], ..Recover::default() };
                carry_out(shell, plan, true).await?;
            }
            Self::Autorecovery { enable, disable } => {
                if enable || disable {
                    metadata.set_autorecovery_enabled(enable).await?;
                }
                let enabled = metadata.autorecovery_enabled().await?;
                let state = if enabled { "enabled" } else { "disabled" };
                out.say(&format!("Autorecovery is {state}."), json!({ "enabled": enabled }))?;
            }
            Self::QueryAutorecoveryStatus => {
                for (ledger, worker) in metadata.ledger_locks().await? {
                    out.row([("ledger", shell.ids.cell(ledger)), ("worker", Cell::of(worker))])?;
                }
            }
            Self::ListUnderreplicated(args) => list_queue(shell, args).await?,
            Self::WhoIsAuditor => {
                let Some(auditor) = metadata.auditor().await? else {
                    bail!("there is no auditor; start `bursar autorecovery`");
                };
                out.say(auditor.as_str(), json!({ "auditor": auditor.as_str() }))?;
            }
            Self::LostBookieRecoveryDelay { set, .. } => {
                if let Some(seconds) = set {
                    metadata.set_lost_bookie_delay(Duration::from_secs(seconds)).await?;
                }
                let Some(delay) = metadata.lost_bookie_delay().await? else {
                    bail!("the delay is not set, and no auditor has run; set it with --set");
                };
                out.say(&delay.as_secs().to_string(), json!({ "seconds": delay.as_secs() }))?;
            }
            Self::TriggerAudit => {
                metadata.trigger_audit().await?;
                out.say("The auditor will look for lost bookies.", json!({ "triggered": true }))?;
            }
            Self::ForceAuditChecks {
                checkallledgerscheck,
                placementpolicycheck,
                replicascheck,
            } => {
                let checks = [
                    (checkallledgerscheck, Check::AllLedgers),
                    (placementpolicycheck, Check::Placement),
                    (replicascheck, Check::Replicas),
                ];
                for (_, check) in checks.into_iter().filter(|(is_asked, _)| *is_asked) {
                    admin.force_check(check).await?;
                }
                let sentence = "Due now, unless its interval is 0. Java's auditor needs a restart.";
                out.say(sentence, json!({ "due": true }))?;
            }
        }
        Ok(())
    }
}

async fn recover(shell: &mut Shell, args: RecoverArgs) -> Result<()> {
    if args.query {
        return ledgers::list(shell, &args.bookies, true).await;
    }
    let plan = Recover {
        ledger: args.ledger.map(|text| shell.ids.parse(&text)).transpose()?,
        bookies: args.bookies,
        skip_open: args.skip_open,
        skip_unrecoverable: args.skip_unrecoverable,
        dry_run: args.dryrun,
        bytes_per_second: args.rate.unwrap_or_default().0,
    };
    let names = Vec::from_iter(plan.bookies.iter().map(BookieId::as_str)).join(", ");
    let fences = if plan.skip_open { "" } else { ", and closes the open ones" };
    confirm_in(
        &shell.admin().await?,
        args.force || args.dryrun,
        &format!("this takes {names} out of their ledgers{fences}"),
    )?;
    carry_out(shell, plan, args.delete_cookie && !args.dryrun).await
}

async fn carry_out(shell: &mut Shell, plan: Recover, delete_cookies: bool) -> Result<()> {
    shell.site.settings()?.check_placement()?;
    let (admin, dry_run) = (shell.admin().await?, plan.dry_run);
    let leaving = if delete_cookies { plan.bookies.clone() } else { Vec::new() };
    for bookie in &leaving {
        admin.check_stopped(bookie).await?;
    }
    let report = follow(|| plan.start(admin.client()), shell.ids).await?;
    conclude(&report, dry_run, shell.ids, &mut shell.out)?;
    for bookie in &leaving {
        let deleted = admin.forget_bookie(bookie).await?;
        let cookie = if deleted { "its cookie is deleted" } else { "it had no cookie" };
        let facts = json!({ "bookie": bookie.as_str(), "cookie_deleted": deleted });
        shell.out.say(&format!("No ledger names bookie {bookie}, and {cookie}."), facts)?;
    }
    Ok(())
}

async fn list_queue(shell: &mut Shell, args: QueueArgs) -> Result<()> {
    let filter =
        QueueFilter { missing: args.missingreplica, not_missing: args.excludingmissingreplica };
    let mut queue = shell.admin().await?.underreplicated(filter).await?;
    if args.onlydisplayledgercount {
        let count: u64 = queue.try_fold(0, |count, _| ready(Ok(count + 1))).await?;
        return Ok(shell.out.say(&count.to_string(), json!({ "count": count }))?);
    }
    shell.out.stop_when_unread();
    while let Some(Queued { ledger, missing, marked_ms, worker }) = queue.try_next().await? {
        let fields = [("ledger", shell.ids.cell(ledger)), ("marked_ms", Cell::time(marked_ms))];
        let worker = args.printreplicationworkerid.then(|| ("worker", Cell::of(worker)));
        let missing = args.printmissingreplica.then(|| ("missing", Cell::of(missing)));
        shell.out.row(fields.into_iter().chain(worker).chain(missing))?;
    }
    Ok(())
}
