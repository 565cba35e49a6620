use std::thread;
use std::time::{Duration, Instant};

/// How long anything may take before it counts as hung. JVMs start slowly on a busy machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// Polls `condition` until it holds, and panics, naming `what`, if it never does.
#[expect(clippy::disallowed_methods, reason = "real processes run on the real clock")]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        let waited = start.elapsed();
        assert!(waited < PATIENCE, "gave up waiting until {what}");
        // Overshooting by at most a fiftieth lets the benchmark time a wait.
        thread::sleep((waited / 50).max(Duration::from_millis(1)));
    }
}
