//! Most of a bookie's ledgers are deleted, from all over its files.

use std::thread;
use std::time::Duration;

use crate::rig::seconds_until;
use crate::rig::{ENTRY_BYTES, JOURNAL, LEDGERS, MIB, RECLAIM_BOUND, Rig};
use crate::verdicts::Verdicts;

const ENTRIES: u64 = 2_000_000;
/// The allowance that docs/storage.md states.
const JOURNAL_BOUND_MIB: f64 = 640.0;
const SAMPLING: Duration = Duration::from_millis(10);

pub fn measure(rig: &mut Rig, verdicts: &mut Verdicts) {
    let rig = &*rig;
    let journal_peak = thread::scope(|scope| {
        let work = scope.spawn(|| delete_nine_tenths(rig, verdicts));
        let mut peak = 0_f64;
        while !work.is_finished() {
            peak = peak.max(rig.disk_bytes(JOURNAL));
            thread::sleep(SAMPLING);
        }
        peak
    });
    verdicts.at_most("Journal directory at its peak, MiB", journal_peak / MIB, JOURNAL_BOUND_MIB);
}

fn delete_nine_tenths(rig: &Rig, verdicts: &mut Verdicts) {
    let count = rig.shrunk(ENTRIES);
    let (_, ledgers) = rig.add(100, count, "");
    let (live, doomed) = ledgers.split_at(10);
    let ratio = |bytes: f64| bytes / (count * ENTRY_BYTES / 10) as f64;
    verdicts.note("Ledger directory over live bytes, at first", ratio(rig.disk_bytes(LEDGERS)));

    rig.solo.session.delete_ledgers(doomed.iter().copied());
    let seconds = seconds_until(RECLAIM_BOUND, || ratio(rig.disk_bytes(LEDGERS)) < 2.0);
    verdicts.at_most("Seconds until that is under 2", seconds, RECLAIM_BOUND.as_secs_f64());
    verdicts.at_most("The same ratio in the end", ratio(rig.settled_bytes(LEDGERS)), 2.0);
    let reserve = rig.disk_bytes("ledgers/current/ledgers/RESERVE");
    verdicts.note("The reserve file's part of it", ratio(reserve));
    let verified = rig.read("live", live.iter()).get("entries");
    verdicts.at_least("Live entries read back", verified, (count / 10) as f64);
}
