//! The real binary, on real disks, with SQLite metadata.

mod bad_input;
mod bench;
mod bookie;
mod kill_9;
mod settings;
mod standalone;
mod support;
mod write_read;
