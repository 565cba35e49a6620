//! Paced adds: by themselves, beside catch-up readers, and beside compaction.

use std::thread;

use bursar_interop::{Usage, drop_page_cache};
use bursar_protocol::{LedgerId, Op, Status};

use crate::rig::{LEDGERS, MIB, RECLAIM_BOUND, Rig, median, seconds_until};
use crate::verdicts::Verdicts;

const BACKLOG_ENTRIES: u64 = 4_000_000;
const BACKLOG_LEDGERS: u64 = 100;
const ADDS_PER_SECOND: u64 = 20_000;
const PACED_SECONDS: u64 = 3;
const READERS: usize = 8;
/// Their replies are more than a socket buffers.
const STALLED_READS: u64 = 20_000;
/// Leaves the most that compaction has to copy while it still takes on every segment.
const DELETED_LEDGERS: usize = 50;

pub fn measure(rig: &mut Rig, verdicts: &mut Verdicts) {
    let (_, backlog) = rig.add(BACKLOG_LEDGERS, rig.shrunk(BACKLOG_ENTRIES), "");
    // Empties the bookie's own caches.
    rig.solo.restart();
    let quiet_run = |_| {
        Usage::once_idle(&rig.solo.bookie);
        paced_p99_us(rig)
    };
    let quiet = median((0..3).map(quiet_run));
    verdicts.note(&format!("Quiet: p99 at {ADDS_PER_SECOND} adds/s, µs"), quiet);

    let reading = during_cold_reads(rig, &backlog, verdicts);
    verdicts.note("Cold reads: add p99, µs", reading);
    verdicts.at_most("Cold reads: add p99 over the quiet one", reading / quiet, 2.0);

    let compacting = during_compaction(rig, &backlog[..DELETED_LEDGERS], verdicts);
    verdicts.note("Compaction: add p99, µs", compacting);
    verdicts.at_most("Compaction: add p99 over the quiet one", compacting / quiet, 2.0);
}

fn paced_p99_us(rig: &Rig) -> f64 {
    let count = rig.shrunk(ADDS_PER_SECOND * PACED_SECONDS);
    rig.add(10, count, &format!("--rate {ADDS_PER_SECOND}")).0.get("p99_us")
}

fn during_cold_reads(rig: &Rig, backlog: &[LedgerId], verdicts: &mut Verdicts) -> f64 {
    let before = Usage::once_idle(&rig.solo.bookie);
    drop_page_cache(&rig.solo.bookie);
    let read = |entry| Op::Read { ledger: backlog[0], entry: Some(entry), fence: None };
    let mut stalled = rig.solo.peer();
    let stalled_reads = Vec::from_iter((0..rig.shrunk(STALLED_READS)).map(read));
    stalled.send(&stalled_reads);

    let (p99, served) = thread::scope(|scope| {
        let adds = scope.spawn(|| paced_p99_us(rig));
        // Each reader goes through its share of the ledgers again until the adds have ended.
        let catch_up = |reader: usize| {
            let (name, mut bytes) = (format!("reader-{reader}"), 0.0);
            while bytes == 0.0 || !adds.is_finished() {
                bytes +=
                    rig.read(&name, backlog[1 + reader..].iter().step_by(READERS)).get("bytes");
                drop_page_cache(&rig.solo.bookie);
            }
            bytes
        };
        let served = thread::scope(|scope| {
            let readers = Vec::from_iter((0..READERS).map(|n| scope.spawn(move || catch_up(n))));
            readers.into_iter().map(|reader| reader.join().expect("it reads")).sum::<f64>()
        });
        (adds.join().expect("the adds succeed"), served)
    });
    verdicts.note(&format!("Cold reads: MiB served to {READERS} readers"), served / MIB);
    let from_disk = (rig.usage().read_bytes - before.read_bytes) as f64;
    verdicts.at_most("Cold reads: disk bytes read per byte served", from_disk / served, 2.0);
    p99
}

fn during_compaction(rig: &Rig, doomed: &[LedgerId], verdicts: &mut Verdicts) -> f64 {
    Usage::once_idle(&rig.solo.bookie);
    rig.solo.session.delete_ledgers(doomed.iter().copied());
    let (mut peer, last) = (rig.solo.peer(), doomed[doomed.len() - 1]);
    let is_dropped = || peer.last_entry(last).status() == Status::NoLedger;
    assert!(seconds_until(RECLAIM_BOUND, is_dropped).is_finite(), "nothing was collected");
    let idle = rig.usage().written_bytes;
    let has_begun = || rig.usage().written_bytes > idle + rig.shrunk(1 << 20);
    seconds_until(RECLAIM_BOUND / 10, has_begun);

    let p99 = paced_p99_us(rig);
    // Unless compaction outlasted the adds, some of them had the disk to themselves.
    let left = rig.disk_bytes(LEDGERS) - rig.settled_bytes(LEDGERS);
    verdicts.at_least("Compaction: MiB still to free when the adds ended", left / MIB, 1.0);
    p99
}
