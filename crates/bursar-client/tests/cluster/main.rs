//! The client against real bookies.

mod failures;
mod lifecycle;
mod reading;
mod recovery;
mod support;
mod writing;
