//! A bookie: serves one store over BookKeeper's wire protocol.

mod acceptor;
mod admission;
mod bookie;
mod budget;
mod collector;
mod config;
mod connection;
mod error;
mod identity;
mod registration;
mod service;

pub use bookie::Bookie;
pub use config::BookieConfig;
pub use error::StartError;
