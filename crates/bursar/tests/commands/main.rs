//! The real binary, on real disks, with SQLite metadata.

mod bad_input;
mod bench;
mod bookie;
mod directories;
mod fixture;
mod http;
mod kill_9;
mod ledgers;
mod operating;
mod orders;
mod rot;
mod security;
mod settings;
mod standalone;
mod support;
mod tail;
mod write_read;
mod zookeeper_keys;
