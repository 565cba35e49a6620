//! One bookie's disks. No network, no metadata.
//!
//! Connections stage entries in a journal's open batch. The journal's thread writes and syncs the
//! batch, then shows it to readers and to those who wait to acknowledge. Full segments are sealed
//! into a ledger directory and listed in the catalog.
//!
//! - Nothing is acknowledged or read before it is synced.
//! - No entry is served from disk without its checksum and ids being verified.
//! - "Absent" is answered only if every index was read and nothing is known to be lost.

mod blocks;
mod catalog;
mod config;
pub mod disk;
mod error;
mod facts;
mod format;
mod health;
mod index;
pub mod inspect;
mod journal;
mod manifest;
mod pace;
mod read;
mod recent;
mod recovery;
mod salvage;
mod sealed;
pub mod small_file;
mod space;
mod stats;
mod store;
mod system_disk;
mod upkeep;
mod watchers;
mod workers;

pub use config::StoreConfig;
pub use error::{At, DiskError};
pub use facts::{Facts, Flaw};
pub use journal::{Appender, Entry, Loaded, NotStaged, Ticket};
pub use manifest::Marks;
pub use read::Limit;
pub use stats::{Census, DirectoryState};
pub use store::Store;
pub use system_disk::SystemDisk;
pub use upkeep::compaction::{CompactionKind, CompactionState};
pub use workers::Workers;
