//! The server on loopback, in front of real bookies and a metadata store in memory.

mod bookie;
mod guard;
mod ledgers;
mod limits;
mod page;
mod repair;
mod rig;
mod tls;
