//! Follows a recovery, a drain or a rebalance at the command line.

use std::collections::BTreeMap;
use std::io::{self, IsTerminal, Write};
use std::num::NonZeroU64;
use std::pin::pin;
use std::time::Duration;

use anyhow::{Result, anyhow, bail};
use bursar_admin::JobStatus;
use bursar_repair::{Job, Report};
use bytesize::ByteSize;
use indicatif::{ProgressBar, ProgressStyle};
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::settings::IdFormat;
use crate::signals::stop_requested;
use crate::table::{Cell, Printer, harmless};

const REFRESH: Duration = Duration::from_millis(200);
/// How often progress gets a line of its own, where there is no terminal for a bar.
const LOG_INTERVAL: Duration = Duration::from_secs(5);

/// A limit in bytes a second, or none.
#[derive(Clone, Copy, Default)]
pub struct Rate(pub Option<NonZeroU64>);

impl std::str::FromStr for Rate {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> Result<Self> {
        // BookKeeper says -1.
        if matches!(text, "unlimited" | "-1") {
            return Ok(Self(None));
        }
        let bytes = text.trim_end_matches("/s").parse::<ByteSize>();
        let bytes =
            bytes.map_err(|_| anyhow!("give bytes a second, such as 50MiB, or unlimited"))?;
        Ok(Self(NonZeroU64::new(bytes.0)))
    }
}

pub fn describe_rate(bytes_per_second: Option<u64>) -> String {
    bytes_per_second.map_or("unlimited".to_owned(), |rate| format!("{}/s", ByteSize(rate)))
}

pub fn describe(job: &JobStatus) -> String {
    let [done, total, speed] =
        [job.bytes_done, job.bytes_total, job.bytes_per_second].map(ByteSize);
    let mut text = format!(
        "{done} of {total}, {} of {} ledgers, {speed}/s",
        job.ledgers_done, job.ledgers_total
    );
    if let Some(seconds) = job.seconds_left {
        text += &format!(", {} left", humantime::format_duration(Duration::from_secs(seconds)));
    }
    if job.ledgers_blocked > 0 {
        text += &format!(", {} blocked", job.ledgers_blocked);
    }
    text
}

/// Starts a job and shows its progress on standard error, until it ends or a signal stops it.
pub async fn follow(start: impl FnOnce() -> Job, ids: IdFormat) -> Result<Report> {
    let (mut stop, mut job) = (pin!(stop_requested()?), start());
    let style = ProgressStyle::with_template("[{wide_bar}] {msg}")?.progress_chars("=> ");
    let bar = ProgressBar::new(1).with_style(style);
    let (mut named, mut logged) = (BTreeMap::new(), Instant::now());
    let outcome = loop {
        tokio::select! {
            biased;
            () = &mut stop => break None,
            report = job.finished() => break Some(report),
            () = sleep(REFRESH) => {}
        }
        let progress = JobStatus::from(job.progress());
        let tell =
            |line: String| drop(bar.suspend(|| writeln!(io::stderr(), "{}", harmless(&line))));
        for (ledger, reason) in &progress.blockers {
            if named.insert(*ledger, reason.clone()).as_ref() != Some(reason) {
                tell(format!("ledger {} waits: {reason}", ids.show(*ledger)));
            }
        }
        bar.set_length(progress.bytes_total.max(1));
        bar.set_position(progress.bytes_done);
        bar.set_message(describe(&progress));
        if !io::stderr().is_terminal() && logged.elapsed() >= LOG_INTERVAL {
            tell(format!("{}: {}", progress.job, describe(&progress)));
            logged = Instant::now();
        }
    };
    bar.finish_and_clear();
    let Some(report) = outcome else {
        job.stop().await;
        bail!("stopped; what has been moved stays moved, and the same command resumes");
    };
    Ok(report?)
}

/// Prints a plan, or what was done. Fails if any ledger blocked the job.
pub fn conclude(report: &Report, dry_run: bool, ids: IdFormat, out: &mut Printer) -> Result<()> {
    print(report, dry_run, ids, out)?;
    if let Some(first) = report.blocked.first() {
        let (count, ledger) = (report.blocked.len(), ids.show(first.ledger));
        let others =
            if count > 1 { format!(", and so are {} more", count - 1) } else { String::new() };
        bail!(
            "ledger {ledger} is blocked ({}){others}; mend that and run it again",
            first.obstacle
        );
    }
    Ok(())
}

fn print(report: &Report, dry_run: bool, ids: IdFormat, out: &mut Printer) -> io::Result<()> {
    for step in report.moves.iter().filter(|_| dry_run) {
        out.row([
            ("ledger", ids.cell(step.ledger)),
            ("first_entry", Cell::of(step.first_entry)),
            ("from", Cell::text(&step.from)),
            ("to", Cell::text(&step.to)),
            ("size_bytes", Cell::bytes(step.bytes)),
        ])?;
    }
    out.flush()?;
    for load in &report.loads {
        out.row([
            ("bookie", Cell::text(&load.bookie)),
            ("before_bytes", Cell::bytes(load.bytes_before)),
            ("after_bytes", Cell::bytes(load.bytes_after)),
        ])?;
    }
    out.flush()?;
    for (outcome, ledgers) in [("blocked", &report.blocked), ("skipped", &report.skipped)] {
        for left in ledgers {
            out.row([
                ("ledger", ids.cell(left.ledger)),
                ("outcome", Cell::of(outcome)),
                ("reason", Cell::text(&left.obstacle)),
            ])?;
        }
    }
    let (copies, fenced) = (report.moves.len(), report.fenced.len());
    let bytes: u64 = report.moves.iter().map(|step| step.bytes).sum();
    let (moved, closed) = if dry_run { ("Would move", "close") } else { ("Moved", "closed") };
    let plural = |count: usize| if count == 1 { "" } else { "s" };
    let mut sentence = format!("{moved} {copies} fragment{} ({})", plural(copies), ByteSize(bytes));
    if fenced > 0 {
        sentence += &format!(", and {closed} {fenced} open ledger{}", plural(fenced));
    }
    let facts = json!({
        "dry_run": dry_run,
        "moved_fragments": copies,
        "moved_bytes": bytes,
        "fenced": report.fenced,
        "blocked": report.blocked.len(),
        "skipped": report.skipped.len(),
    });
    out.say(&format!("{sentence}."), facts)
}
