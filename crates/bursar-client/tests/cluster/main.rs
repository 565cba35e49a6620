//! The client against real bookies.

mod advanced;
mod blocking;
mod deferred_sync;
mod failures;
mod inspecting;
mod lifecycle;
mod metrics;
mod overflow;
mod placement;
mod proxied;
mod reading;
mod recovery;
mod slow_and_old;
mod support;
mod tailing;
mod writing;
