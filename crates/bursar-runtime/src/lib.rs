//! What Bursar asks of its surroundings: network, tasks, threads, clock and randomness.
//!
//! Everything goes through an [`Env`], so that the simulator can run the real code. Monotonic
//! time is `tokio::time`, which the simulator pauses and advances itself.

mod env;
pub mod metrics;
mod system;
mod task;
mod watched;

pub use env::{Env, Host, Listener, Stream};
pub use foldhash::fast::FixedState;
pub use task::Task;
pub use watched::Watched;

/// A hash map that iterates in the same order on every run.
#[expect(clippy::disallowed_types, reason = "the hasher is fixed")]
pub type HashMap<K, V> = std::collections::HashMap<K, V, FixedState>;

/// A hash set that iterates in the same order on every run.
#[expect(clippy::disallowed_types, reason = "the hasher is fixed")]
pub type HashSet<T> = std::collections::HashSet<T, FixedState>;
