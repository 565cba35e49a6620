//! One bookie on a real disk and real sockets, spoken to frame by frame.

mod handshake;
mod identity;
mod metrics;
mod operations;
mod pressure;
mod requests;
mod rig;
mod secured_client;
