//! `bursar status`.

use std::io;

use anyhow::{Result, ensure};
use bursar_admin::{Bookie, JobStatus, Status};
use bytesize::ByteSize;

use crate::exit::Unhealthy;
use crate::jobs::{describe, describe_rate};
use crate::site::SiteArgs;
use crate::table::{Cell, Field, Printer};

pub async fn run(site: SiteArgs) -> Result<()> {
    site.run(async |admin, out| {
        let status = admin.status().await?;
        if out.json { out.value(&status) } else { show(&status, out) }?;
        ensure!(status.healthy, Unhealthy);
        Ok(())
    })
    .await
}

fn show(status: &Status, out: &mut Printer) -> io::Result<()> {
    let [free, total] = [status.space.free_bytes, status.space.total_bytes].map(ByteSize);
    let switch = if status.autorecovery_enabled { "enabled" } else { "disabled" };
    let auditor = status.auditor.as_ref().map_or("no auditor".into(), |id| format!("auditor {id}"));
    out.record([
        ("cluster", Cell::text(&status.metadata)),
        ("health", Cell::of(if status.healthy { "healthy" } else { "UNHEALTHY" })),
        ("space", Cell::of(format!("{free} free of {total}"))),
        ("autorecovery", Cell::of(format!("{switch}, {auditor}"))),
        ("repair_rate", Cell::of(describe_rate(status.repair_bytes_per_second))),
        ("under-replicated", Cell::of(status.underreplicated_ledgers)),
    ])?;
    if !status.bookies.is_empty() {
        out.line("")?;
    }
    status.bookies.iter().try_for_each(|bookie| out.row(bookie_fields(bookie, true)))?;

    let jobs = status.jobs.iter().flat_map(|job: &JobStatus| {
        let blockers = job.blockers.iter().map(|(id, why)| format!("  ledger {id} waits: {why}"));
        [format!("{}: {}", job.job, describe(job))].into_iter().chain(blockers)
    });
    let problems = status.problems.iter().map(|problem| format!("problem: {problem}"));
    let warnings = status.warnings.iter().map(|warning| format!("warning: {warning}"));
    for paragraph in [Vec::from_iter(jobs), problems.chain(warnings).collect()] {
        if !paragraph.is_empty() {
            out.line("")?;
        }
        paragraph.iter().try_for_each(|line| out.line(line))?;
    }
    Ok(())
}

pub fn bookie_fields(bookie: &Bookie, with_space: bool) -> Vec<Field> {
    let state = bookie.state.to_string();
    let shown = if bookie.draining { format!("{state}, draining") } else { state.clone() };
    let address = bookie.host.clone().zip(bookie.port);
    let address = address.map(|(host, port)| bursar_metadata::BookieAddress { host, port });
    let mut fields = vec![
        ("bookie", Cell::text(&bookie.id)),
        ("state", Cell::new(shown, state)),
        ("address", Cell::of(address.map(|address| address.to_string()))),
    ];
    if with_space {
        let used = bookie.space.and_then(|space| {
            let used = u128::from(space.total_bytes.saturating_sub(space.free_bytes));
            Some((100 * used).checked_div(space.total_bytes.into())? as u64)
        });
        fields.extend([
            ("free_bytes", Cell::bytes(bookie.space.map(|space| space.free_bytes))),
            ("total_bytes", Cell::bytes(bookie.space.map(|space| space.total_bytes))),
            ("percent_used", Cell::of(used)),
        ]);
    }
    fields
}
