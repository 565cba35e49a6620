use std::time::Duration;

use bursar_metadata::BookieId;
use bursar_runtime::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

/// About as long as a dead bookie stays registered.
const SUSPECT_FOR: Duration = Duration::from_secs(10);

/// Which bookies have failed this client lately.
#[derive(Debug, Default)]
pub(crate) struct Health(Mutex<HashMap<BookieId, Instant>>);

impl Health {
    pub(crate) fn note_failure(&self, bookie: &BookieId, now: Instant) {
        self.0.lock().insert(bookie.clone(), now);
    }

    pub(crate) fn suspects(&self) -> Vec<BookieId> {
        let mut failures = self.0.lock();
        failures.retain(|_, failed| failed.elapsed() < SUSPECT_FOR);
        failures.keys().cloned().collect()
    }
}
