//! The page's parts about the cluster.

use bursar_admin::{Bookie, BookieState, JobStatus, Status};
use maud::{Markup, html};

use super::bookie::fullness;
use super::{Tone, alert, badge, bar, units};
use crate::site::Site;
use crate::survey::Sighting;

const MAX_ALERTS: usize = 4;
/// A sighting older than this says so.
const FRESH_SECONDS: u64 = 10;

pub(super) fn alerts(sighting: &Sighting) -> Markup {
    if let Some(failure) = &sighting.failure {
        return alert(Tone::Bad, &format!("cannot see the cluster: {failure}"));
    }
    let Some((status, _)) = &sighting.status else {
        return alert(Tone::Warning, "waiting for the metadata store and the other bookies");
    };
    let Status { problems, warnings, .. } = &**status;
    html! {
        @for problem in problems.iter().take(MAX_ALERTS) { (alert(Tone::Bad, problem)) }
        @if problems.len() > MAX_ALERTS {
            (alert(Tone::Bad, &format!("and {} more", problems.len() - MAX_ALERTS)))
        }
        @for warning in warnings { (alert(Tone::Warning, warning)) }
    }
}

pub(super) fn sections(sighting: &Sighting, site: &Site) -> Markup {
    html! {
        @if let Some((status, at)) = &sighting.status {
            @let seconds = at.elapsed().as_secs();
            @let age = html! {
                @if seconds > FRESH_SECONDS { small { (units::duration(seconds)) " ago" } }
            };
            section.card.wide[site.bookies.is_empty()] #repair {
                h2 { "Repair" (age) }
                (repair(status, site))
            }
            section.card.wide #bookies { h2 { "Bookies" (age) } (bookies(status, site)) }
        }
    }
}

fn repair(status: &Status, site: &Site) -> Markup {
    let queued = status.underreplicated_ledgers;
    html! {
        dl.facts {
            dt { "Under-replicated" }
            dd {
                @if queued == 0 { (badge(Tone::Good, "none")) }
                @else { (badge(Tone::Bad, &units::several(queued, "ledger", "ledgers"))) }
            }
            dt { "Autorecovery" }
            dd {
                @if status.autorecovery_enabled { "enabled" } @else { "disabled" }
                @if let Some(rate) = status.repair_bytes_per_second {
                    ", up to " (units::byte_rate(rate as f64))
                }
            }
            dt { "Auditor" }
            dd { (status.auditor.as_deref().unwrap_or("none")) }
            @if let Some(stats) = site.repair.lock().as_ref().map(bursar_repair::Monitor::stats) {
                dt { "Repaired from here" }
                dd {
                    (units::several(stats.ledgers_repaired, "ledger", "ledgers")) ", "
                    (units::bytes(stats.bytes_copied))
                }
            }
        }
        @for status in &status.jobs { (job(status)) }
    }
}

fn job(job: &JobStatus) -> Markup {
    let (done, total) = match job.bytes_total {
        0 => (job.ledgers_done, job.ledgers_total.max(1)),
        total => (job.bytes_done, total),
    };
    html! {
        div.item {
            p.row {
                b.sentence { (job.job) }
                @if job.ledgers_blocked > 0 {
                    (badge(Tone::Warning, &format!("{} blocked", job.ledgers_blocked)))
                }
            }
            (bar(done as f64 / total as f64, None, Tone::Good))
            p.detail {
                (job.ledgers_done) " of " (job.ledgers_total) " ledgers · "
                (units::bytes(job.bytes_done)) " of " (units::bytes(job.bytes_total))
                @if let Some(seconds) = job.seconds_left {
                    " · " (units::byte_rate(job.bytes_per_second as f64))
                    " · " (units::duration(seconds)) " left"
                }
            }
        }
    }
}

fn bookies(status: &Status, site: &Site) -> Markup {
    html! {
        table {
            thead { tr {
                th { "Bookie" } th.roomy { "Address" } th { "State" }
                th.roomy.usage { "Disks" } th.number { "Free" }
            } }
            tbody { @for bookie in &status.bookies { (row(bookie, site)) } }
        }
    }
}

fn row(bookie: &Bookie, site: &Site) -> Markup {
    let state = match bookie.state {
        BookieState::Down => badge(Tone::Bad, "down"),
        _ if bookie.silence.is_some() => badge(Tone::Bad, "silent"),
        _ if bookie.draining => badge(Tone::Warning, "draining"),
        BookieState::ReadOnly => badge(Tone::Warning, "read-only"),
        BookieState::Writable => badge(Tone::Good, "writable"),
    };
    let space = bookie.space.filter(|space| space.total_bytes > 0);
    html! {
        tr {
            th scope="row" {
                (bookie.id)
                @if site.bookie(Some(bookie.id.as_str())).is_some() { small { "here" } }
            }
            td.roomy {
                @if let (Some(host), Some(port)) = (&bookie.host, bookie.port) {
                    code { (host) ":" (port) }
                }
            }
            td { (state) }
            td.roomy {
                @if let Some(space) = space {
                    @let used = 1.0 - space.free_bytes as f64 / space.total_bytes as f64;
                    (bar(used, None, fullness(used, 1.0)))
                }
            }
            td.number { (space.map_or("–".to_owned(), |space| units::bytes(space.free_bytes))) }
        }
    }
}
