//! The client's end of a connection to a bookie.
//!
//! A [`Connection`] takes any number of requests at once, writes whatever has gathered in one go,
//! and hands the replies of each socket read to their [`Mailbox`] together. Every request gets
//! exactly one outcome, in bounded time. A [`Pool`] keeps the connections to each bookie.

pub mod auth;
mod calls;
mod connection;
mod frame;
mod framed;
mod handshake;
mod mailbox;
mod pool;
mod socket;

use std::sync::Arc;
use std::time::Duration;

pub use connection::Connection;
pub use frame::Frame;
pub use framed::{Framed, MAX_HANDSHAKE_FRAME_BYTES};
pub use handshake::Security;
pub use mailbox::{Delivery, Mailbox, Outcome};
pub use pool::{Pool, Resolver};

/// The encoding that a connection speaks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Version {
    /// The fixed binary layout: adds, reads and batch reads only.
    V2,
    /// Protobuf: everything but batch reads.
    V3,
}

/// A connection's limits and protection.
#[derive(Clone, Debug)]
pub struct Options {
    /// How long a request may go unanswered, connecting included.
    pub request_timeout: Duration,
    /// The bookies' frame limit.
    pub max_frame_bytes: usize,
    /// TLS and authentication.
    pub security: Security,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            request_timeout: Duration::from_secs(5),
            max_frame_bytes: bursar_protocol::DEFAULT_MAX_FRAME_BYTES,
            security: Security::default(),
        }
    }
}

/// Why a request got no reply. The bookie may still have carried it out.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The bookie's address is unknown, or it took no connection.
    #[error("cannot connect ({0})")]
    Connect(Arc<str>),
    /// One end does not accept the other's certificate or credentials, and will not on a retry.
    #[error("access denied: {0}")]
    Denied(Arc<str>),
    /// The connection broke, or the bookie sent nonsense.
    #[error("connection lost ({0})")]
    Lost(Arc<str>),
    /// The request timeout passed.
    #[error("no reply in time")]
    TimedOut,
    /// The connection or its pool was closed.
    #[error("connection closed")]
    Closed,
    /// The reply came, but its mailbox was [full](Mailbox::set_limit).
    #[error("no room for a reply of {bytes} bytes")]
    NoRoom {
        /// The reply's size.
        bytes: usize,
    },
}

impl Error {
    fn lost(cause: impl ToString) -> Self {
        Self::Lost(cause.to_string().into())
    }
}
