//! `bursar drain`, `rebalance` and `repair-rate`.

use std::time::Duration;

use anyhow::Result;
use bursar_admin::Admin;
use bursar_metadata::BookieId;
use bursar_repair::{Drain, Rebalance, cancel_drain};
use serde_json::json;

use crate::jobs::{Rate, conclude, describe_rate, follow};
use crate::settings::IdFormat;
use crate::site::SiteArgs;
use crate::table::Printer;

#[derive(clap::Args)]
pub struct DrainArgs {
    /// The bookies to empty, as `bursar status` names them
    #[arg(required = true, value_name = "BOOKIE", value_delimiter = ',')]
    bookies: Vec<BookieId>,
    /// Fence and close an open ledger that has had no add for this long, such as 5m [default: wait
    /// for its writer]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    fence_idle: Option<Duration>,
    /// Stop waiting for writers after this long, and fail [default: wait]
    #[arg(long, value_name = "TIME", value_parser = humantime::parse_duration)]
    give_up_after: Option<Duration>,
    /// Move a copy even if that leaves its ledger on fewer racks, or outside its primary isolation
    /// groups
    #[arg(long)]
    allow_worse_placement: bool,
    /// Move nothing more, and let the bookies take new ledgers again
    #[arg(long, conflicts_with_all = ["fence_idle", "give_up_after", "dry_run", "rate"])]
    cancel: bool,
    #[command(flatten)]
    common: Args,
}

#[derive(clap::Args)]
pub struct Args {
    /// Print what would move, and change nothing
    #[arg(long)]
    dry_run: bool,
    /// The most bytes to copy in a second, such as 50MiB; `bursar repair-rate` applies too
    #[arg(long, value_name = "BYTES")]
    rate: Option<Rate>,
    #[command(flatten)]
    site: SiteArgs,
}

#[derive(clap::Args)]
pub struct RateArgs {
    /// Bytes a second, such as 50MiB, or `unlimited` [default: print the rate]
    rate: Option<Rate>,
    #[command(flatten)]
    site: SiteArgs,
}

pub async fn drain(args: DrainArgs) -> Result<()> {
    let DrainArgs { bookies, fence_idle, give_up_after, allow_worse_placement, cancel, common } =
        args;
    let Args { dry_run, rate, site } = common;
    if cancel {
        return site.run(async |admin, out| call_off(admin, &bookies, out).await).await;
    }
    site.settings()?.check_placement()?;
    let plan = Drain {
        bookies: bookies.clone(),
        fence_idle_after: fence_idle,
        give_up_after,
        allow_worse_placement,
        dry_run,
        bytes_per_second: rate.unwrap_or_default().0,
    };
    site.run(async |admin, out| {
        let report = follow(|| plan.start(admin.client()), IdFormat::Long).await?;
        conclude(&report, dry_run, IdFormat::Long, out)?;
        for bookie in bookies.iter().filter(|_| !dry_run) {
            out.line(&format!(
                "No ledger names bookie {bookie}. Stop it, then run `bursar shell \
                 decommissionbookie -bookieid {bookie}`."
            ))?;
        }
        Ok(())
    })
    .await
}

async fn call_off(admin: &Admin, bookies: &[BookieId], out: &mut Printer) -> Result<()> {
    for bookie in bookies {
        cancel_drain(admin.client(), bookie).await?;
        let facts = json!({ "bookie": bookie.as_str(), "draining": false });
        out.say(&format!("Bookie {bookie} may take new ledgers again."), facts)?;
    }
    Ok(())
}

pub async fn rebalance(Args { dry_run, rate, site }: Args) -> Result<()> {
    site.settings()?.check_placement()?;
    let plan = Rebalance { dry_run, bytes_per_second: rate.unwrap_or_default().0 };
    site.run(async |admin, out| {
        let report = follow(|| plan.start(admin.client()), IdFormat::Long).await?;
        conclude(&report, dry_run, IdFormat::Long, out)
    })
    .await
}

pub async fn rate(RateArgs { rate, site }: RateArgs) -> Result<()> {
    site.run(async |admin, out| {
        if let Some(Rate(rate)) = rate {
            admin.metadata().set_repair_rate(rate).await?;
        }
        let rate = admin.metadata().repair_rate().await?.map(u64::from);
        Ok(out.say(&describe_rate(rate), json!({ "bytes_per_second": rate }))?)
    })
    .await
}
