//! Ledger metadata, the bookie registry and cookies, on SQLite or ZooKeeper.
//!
//! [`Metadata`] is one session with a cluster's metadata store. Its logic is written once, over
//! the small key-value [`Backend`] trait, and its keys and values are BookKeeper's.

mod autorecovery;
pub mod backend;
mod bookie;
mod cluster;
#[cfg(feature = "conformance")]
pub mod conformance;
mod connect;
mod cookie;
mod drain;
mod election;
mod error;
mod followed;
mod ids;
mod layout;
mod ledger;
mod ledgers;
mod listing;
mod lock;
mod metadata;
mod progress;
mod registry;
mod retry;
mod store_tag;
mod text;
mod underreplication;
mod uri;

pub use autorecovery::Check;
pub use backend::{Backend, SessionId, Version};
pub use bookie::{BookieAddress, BookieId, Endpoint};
pub use connect::{ConnectOptions, ZooKeeperSecurity};
pub use cookie::Cookie;
pub use election::Candidate;
pub use error::{Error, Result};
pub use followed::Followed;
pub use ledger::{Credentials, Format, Fragment, LedgerMetadata, LedgerState, Quorum};
pub use lock::LedgerLock;
pub use metadata::{Metadata, Versioned};
pub use progress::{ProgressBoard, RepairProgress};
pub use registry::Registry;
pub use underreplication::Underreplicated;
