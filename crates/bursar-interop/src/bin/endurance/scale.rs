//! One bookie grows to a million ledgers, is measured at a tenth and at the end, and is emptied.

use bursar_interop::{Usage, drop_page_cache, wait_until};
use bursar_protocol::{LedgerId, Status};

use crate::rig::{ENTRY_BYTES, LEDGERS, MEMORY_BOUND_MIB, MIB, RECLAIM_BOUND, Rig};
use crate::rig::{median, now, quantile, seconds_until};
use crate::verdicts::Verdicts;

const STEPS: usize = 50;
const LEDGERS_PER_STEP: u64 = 20_000;
const ENTRIES_PER_LEDGER: u64 = 20;
const LEDGERS_PER_READ_RUN: u64 = 5_000;
const READ_RUNS: usize = 5;
const KILL_AFTER_BYTES: u64 = 200 << 20;
/// Runs of one load differ by this much.
const SAME_RATE: f64 = 0.9;
const UNKNOWN_READS: u64 = 1000;
const CATALOG: &str = "ledgers/current/catalog";

struct Figures {
    adds_per_second: f64,
    reads_per_second: f64,
    peak_memory_mib: f64,
    restart_seconds: f64,
}

pub fn measure(rig: &mut Rig, verdicts: &mut Verdicts) {
    let mut ledgers = Vec::new();
    let small = grow(rig, &mut ledgers, STEPS / 10);
    verdicts.note("At a tenth: adds/s", small.adds_per_second);
    verdicts.note("At a tenth: cold reads/s", small.reads_per_second);
    verdicts.note("At a tenth: peak resident memory, MiB", small.peak_memory_mib);
    verdicts.note("At a tenth: seconds to serve again after kill -9", small.restart_seconds);

    let full = grow(rig, &mut ledgers, STEPS - STEPS / 10);
    verdicts.note("Ledgers", ledgers.len() as f64);
    verdicts.note("Ledger directory, GB", rig.disk_bytes(LEDGERS) / 1e9);
    verdicts.note("Adds/s", full.adds_per_second);
    verdicts.note("Cold reads/s", full.reads_per_second);
    let adds = full.adds_per_second / small.adds_per_second;
    verdicts.at_least("Add rate over that at a tenth", adds, SAME_RATE);
    let reads = full.reads_per_second / small.reads_per_second;
    verdicts.at_least("Read rate over that at a tenth", reads, SAME_RATE);
    verdicts.at_most("Peak resident memory, MiB", full.peak_memory_mib, MEMORY_BOUND_MIB);
    verdicts.at_most("Seconds to serve again after kill -9", full.restart_seconds, 1.0);
    delete_all(rig, &ledgers, verdicts);
}

/// The add rate is that of the last tenth of all steps. Reads take ledgers at random.
fn grow(rig: &mut Rig, ledgers: &mut Vec<LedgerId>, steps: usize) -> Figures {
    let mut add_rates = Vec::new();
    for _ in 0..steps {
        let count = rig.shrunk(LEDGERS_PER_STEP);
        let (report, ids) = rig.add(count, count * ENTRIES_PER_LEDGER, "");
        add_rates.push(report.get("per_second"));
        ledgers.extend(ids);
    }
    let peak_before_kill = rig.peak_memory_mib();
    let restart_seconds = restart_under_load(rig);
    Usage::once_idle(&rig.solo.bookie);
    // In id order, a sample of the smaller store would be the denser, and share its index blocks.
    let read_run = |run| {
        drop_page_cache(&rig.solo.bookie);
        let mut shuffled = ledgers.clone();
        fastrand::Rng::with_seed(run as u64).shuffle(&mut shuffled);
        let sample = shuffled.iter().take(rig.shrunk(LEDGERS_PER_READ_RUN) as usize);
        rig.read("sample", sample).get("per_second")
    };
    Figures {
        adds_per_second: median(add_rates.into_iter().rev().take(STEPS / 10)),
        reads_per_second: median((0..READ_RUNS).map(read_run)),
        peak_memory_mib: peak_before_kill.max(rig.peak_memory_mib()),
        restart_seconds,
    }
}

/// From the launch to the first reply.
fn restart_under_load(rig: &mut Rig) -> f64 {
    let bytes = rig.shrunk(KILL_AFTER_BYTES);
    let under_way = Usage::once_idle(&rig.solo.bookie).written_bytes + bytes;
    let load = rig.start_adds(&format!("--ledgers 100 --count {}", 100 * bytes / ENTRY_BYTES));
    wait_until("the load is under way", || rig.usage().written_bytes >= under_way);
    // Left to see the bookie die, the load would delete its ledgers.
    drop(load);
    rig.solo.bookie.kill();
    let launch = now();
    rig.solo.restart();
    launch.elapsed().as_secs_f64()
}

fn delete_all(rig: &Rig, ledgers: &[LedgerId], verdicts: &mut Verdicts) {
    let (session, mut peer) = (&rig.solo.session, rig.solo.peer());
    let before = rig.disk_bytes(CATALOG);
    verdicts.note("Catalog, MiB", before / MIB);
    let newest = session.with(async |metadata| metadata.newest_ledger_id().await);
    session.delete_ledgers(0..=newest.expect("the newest id").expect("there are ledgers"));

    let last = *ledgers.last().expect("there are ledgers");
    let is_gone = || peer.last_entry(last).status() == Status::NoLedger;
    let seconds = seconds_until(RECLAIM_BOUND, is_gone);
    verdicts.at_most("All deleted: seconds to forget them", seconds, RECLAIM_BOUND.as_secs_f64());
    verdicts.note("All deleted: ledger directory, MiB", rig.settled_bytes(LEDGERS) / MIB);
    let after = rig.settled_bytes(CATALOG);
    verdicts.note("All deleted: catalog, MiB", after / MIB);
    verdicts.at_most("All deleted: catalog over what it was", after / before, 0.5);
    let ask = |nth| {
        let asked = now();
        assert_eq!(peer.last_entry(last * nth / UNKNOWN_READS).status(), Status::NoLedger);
        asked.elapsed().as_secs_f64() * 1e3
    };
    if seconds.is_finite() {
        let p99 = quantile((0..UNKNOWN_READS).map(ask), 0.99);
        verdicts.at_most("All deleted: reply for an unknown ledger, p99, ms", p99, 10.0);
    }
    let peak = rig.peak_memory_mib();
    verdicts.at_most("All deleted: peak resident memory, MiB", peak, MEMORY_BOUND_MIB);
}
