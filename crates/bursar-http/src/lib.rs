//! BookKeeper's admin routes, Prometheus metrics and a status page, on one port.
//!
//! [`HttpPort::bind`] claims the port, so that a taken one fails a start early, and
//! [`HttpPort::serve`] answers for a [`Subject`] once that is running.

mod config;
mod errand;
mod guard;
mod history;
mod metrics;
mod page;
mod routes;
mod server;
mod site;
mod survey;
mod token;

pub use config::{HttpConfig, StartError};
pub use server::{HttpPort, HttpServer};
pub use site::Subject;
