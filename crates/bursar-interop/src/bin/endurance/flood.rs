//! Senders that never wait for an acknowledgement.

use bursar_interop::Tool;

use crate::rig::{MEMORY_BOUND_MIB, Rig};
use crate::verdicts::Verdicts;

const SENDERS: usize = 8;
const ENTRIES_EACH: u64 = 2_500;

pub fn measure(rig: &mut Rig, verdicts: &mut Verdicts) {
    let count = rig.shrunk(ENTRIES_EACH);
    // Each fails at its first refused add, or if anything does not read back unchanged.
    let flags = format!("--size 200000 --count {count} --window {count}");
    let senders = [(); SENDERS].map(|()| rig.solo.bench(flags.split(' ')));
    let exits = senders.map(Tool::exit);
    let failures = exits.iter().filter(|exit| !exit.status.success());
    let failures = failures.inspect(|exit| eprint!("{}", exit.output)).count();
    verdicts.note("Entries of 200 KB sent", (SENDERS as u64 * count) as f64);
    verdicts.at_most("Senders with an entry refused or lost", failures as f64, 0.0);
    verdicts.at_most("Peak resident memory, MiB", rig.peak_memory_mib(), MEMORY_BOUND_MIB);
}
