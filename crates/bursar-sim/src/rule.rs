//! The handle to a scripted fault, on the network or on a disk.

use std::sync::Arc;

use bursar_runtime::Watched;

/// How many times a rule has applied.
pub(crate) type Strikes = Arc<Watched<usize>>;

/// A fault that stays in force until this is dropped.
#[must_use = "dropping a rule lifts it"]
pub struct Rule {
    strikes: Strikes,
    lift: Option<Box<dyn FnOnce() + Send + Sync>>,
}

impl Rule {
    pub(crate) fn new(strikes: Strikes, lift: impl FnOnce() + Send + Sync + 'static) -> Self {
        Self { strikes, lift: Some(Box::new(lift)) }
    }

    /// How many times it has applied.
    pub fn strikes(&self) -> usize {
        self.strikes.read(|count| *count)
    }

    /// Waits until it has applied `times` times.
    pub async fn struck(&self, times: usize) {
        self.strikes.wait_for(|count| (*count >= times).then_some(())).await;
    }

    /// Ends the fault, and lets go of whatever it held up.
    pub fn lift(self) {}
}

impl Drop for Rule {
    fn drop(&mut self) {
        if let Some(lift) = self.lift.take() {
            lift();
        }
    }
}
