//! What a newcomer waits for: a cluster in a test, the standalone, and a million lines through it.

use std::path::Path;

use bursar_interop::Tool;
use bursar_local::Cluster;
use tokio::runtime::Runtime;

use crate::rig::{Rig, median, now};
use crate::verdicts::Verdicts;

const LINES: u64 = 1_000_000;
const RUNS: usize = 5;

pub fn measure(rig: &mut Rig, verdicts: &mut Verdicts) {
    // Only the rig's directory is of use here.
    rig.solo.bookie.kill();
    let runtime = Runtime::new().expect("a runtime");
    let start_local = |_| timed(|| runtime.block_on(Cluster::start(3)).expect("it starts")).1;
    let seconds = median((0..RUNS).map(start_local));
    verdicts.at_most("Three bookies in this process: ms to start", seconds * 1e3, 200.0);

    let home = &rig.solo.bookie.data_directory();
    let (standalone, seconds) = timed(|| start_standalone(home));
    verdicts.at_most("A new standalone: seconds until ready", seconds, 1.0);
    let lines = rig.shrunk(LINES);
    let write = format!("seq 1 {lines} | bursar write");
    let (id, seconds) = timed(|| Tool::shell(home, &write).output());
    verdicts.note(&format!("`{write}`, seconds"), seconds);
    let read = format!("bursar read {} > lines", id.trim());
    verdicts.note("`bursar read`, seconds", timed(|| Tool::shell(home, &read).output()).1);

    drop(standalone);
    let (_standalone, seconds) = timed(|| start_standalone(home));
    verdicts.at_most("After kill -9 with that data: seconds until ready", seconds, 1.0);
    let compare = format!("seq 1 {lines} | cmp - lines");
    Tool::shell(home, &format!("{compare} && {read} && {compare}")).output();
}

fn start_standalone(home: &Path) -> Tool {
    let mut standalone = Tool::shell(home, "exec bursar standalone");
    standalone.wait_for("Bursar is ready");
    standalone
}

/// What `work` gave, and the seconds that it took.
fn timed<T>(work: impl FnOnce() -> T) -> (T, f64) {
    let start = now();
    (work(), start.elapsed().as_secs_f64())
}
