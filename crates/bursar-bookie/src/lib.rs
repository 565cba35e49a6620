//! A bookie: serves one store over BookKeeper's wire protocol.

mod acceptor;
mod admission;
mod bookie;
mod budget;
mod config;
mod connection;
mod control;
mod error;
mod handshake;
mod identity;
mod metrics;
mod monitor;
mod registration;
mod service;
mod upkeep;

pub use bookie::Bookie;
pub use config::BookieConfig;
pub use control::{Control, ControlError, DataFile, FileKind};
pub use error::StartError;
pub use handshake::{CertificateRoles, Security};
pub use metrics::Metrics;
pub use monitor::{Mode, Monitor, Stopped};
