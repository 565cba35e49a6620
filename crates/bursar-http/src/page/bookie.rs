//! The page's parts about one bookie.

use bursar_bookie::Mode;
use bursar_store::DirectoryState;
use maud::{Markup, html};

use super::plot::{Line, Plot, Scale};
use super::{Tone, alert, badge, bar, units};
use crate::history::Sample;
use crate::site::LocalBookie;
use crate::survey::usage;

/// The headline rates are means over this many seconds.
const HEADLINE_SECONDS: usize = 5;
/// A disk this close to its limit is shown as a warning.
const NEARLY_FULL: f64 = 0.1;

const PLOTS: [Plot; 4] = [
    Plot {
        title: "Entries per second",
        format: units::count,
        scale: Scale::linear,
        lines: [
            Line { name: "Added", class: "adds", value: |it| Some(it.adds.entries_per_second) },
            Line { name: "Read", class: "reads", value: |it| Some(it.reads.entries_per_second) },
        ],
    },
    Plot {
        title: "Throughput",
        format: units::byte_rate,
        scale: Scale::linear,
        lines: [
            Line { name: "Added", class: "adds", value: |it| Some(it.adds.bytes_per_second) },
            Line { name: "Read", class: "reads", value: |it| Some(it.reads.bytes_per_second) },
        ],
    },
    Plot {
        title: "Add latency",
        format: units::micros,
        scale: Scale::logarithmic,
        lines: [
            Line { name: "Median", class: "adds", value: |it| it.adds.median_micros },
            Line { name: "99%", class: "adds tail", value: |it| it.adds.p99_micros },
        ],
    },
    Plot {
        title: "Read latency",
        format: units::micros,
        scale: Scale::logarithmic,
        lines: [
            Line { name: "Median", class: "reads", value: |it| it.reads.median_micros },
            Line { name: "99%", class: "reads tail", value: |it| it.reads.p99_micros },
        ],
    },
];

pub(super) fn alerts(LocalBookie { monitor, .. }: &LocalBookie) -> Markup {
    html! {
        @if monitor.mode() == Mode::Full {
            (alert(Tone::Bad, "this bookie's disks are full; delete ledgers or add space"))
        }
        @if monitor.is_damaged() {
            (alert(Tone::Bad, "this bookie has lost records, and is finding out whose"))
        }
    }
}

pub(super) fn traffic(LocalBookie { monitor, history, holdings, .. }: &LocalBookie) -> Markup {
    let samples = history.samples();
    let latest = &samples[samples.len().saturating_sub(HEADLINE_SECONDS)..];
    let mean = |value: fn(&Sample) -> f64| {
        latest.iter().fold(0.0, |sum, sample| sum + value(sample)) / latest.len().max(1) as f64
    };
    let contents = holdings.census.lock().map_or("not counted yet".to_owned(), |census| {
        let entries = units::several(census.entries, "entry", "entries");
        format!("{entries} in {}", units::several(census.ledgers, "ledger", "ledgers"))
    });
    let metrics = monitor.metrics();
    let tiles = [
        (
            "Adds",
            units::count(mean(|it| it.adds.entries_per_second)) + "/s",
            units::byte_rate(mean(|it| it.adds.bytes_per_second)),
        ),
        (
            "Reads",
            units::count(mean(|it| it.reads.entries_per_second)) + "/s",
            units::byte_rate(mean(|it| it.reads.bytes_per_second)),
        ),
        ("Stored", monitor.stored_bytes().map_or("–".to_owned(), units::bytes), contents),
        ("Connections", metrics.connections.get().to_string(), "open now".to_owned()),
    ];
    html! {
        dl.tiles {
            @for (name, figure, detail) in tiles {
                div.card { dt { (name) } dd.figure { (figure) } dd.detail { (detail) } }
            }
        }
        div.columns { @for plot in &PLOTS { (plot.draw(&samples)) } }
    }
}

pub(super) fn disks(LocalBookie { monitor, holdings, .. }: &LocalBookie) -> Markup {
    let directories = holdings.directories.read(Vec::clone);
    html! {
        section.card #disks {
            h2 { "Disks" }
            @for directory in &directories { (disk(directory, monitor.config().full_above)) }
        }
    }
}

fn disk(directory: &DirectoryState, full_above: f64) -> Markup {
    let limit = (!directory.is_journal).then_some(full_above);
    html! {
        div.item {
            p.row {
                b { @if directory.is_journal { "Journal" } @else { "Ledgers" } }
                code { (directory.path.display()) }
                @if directory.failure.is_some() { (badge(Tone::Bad, "failed")) }
                @if directory.is_retiring { (badge(Tone::Warning, "retiring")) }
            }
            @if let (Some(volume), Some(used)) = (directory.volume, usage(directory)) {
                (bar(used, limit, fullness(used, limit.unwrap_or(1.0))))
                p.detail {
                    (format!("{:.0}% used · ", used * 100.0))
                    (units::bytes(volume.free_bytes)) " free of " (units::bytes(volume.total_bytes))
                    @if let Some(limit) = limit { " · full at " ((limit * 1e3).round() / 10.0) "%" }
                }
            } @else {
                p.detail { "Its file system does not answer." }
            }
            @if let Some(failure) = &directory.failure { p.detail { (failure) } }
        }
    }
}

pub(super) fn fullness(used: f64, limit: f64) -> Tone {
    match limit - used {
        ..0.0 => Tone::Bad,
        ..NEARLY_FULL => Tone::Warning,
        _ => Tone::Good,
    }
}
