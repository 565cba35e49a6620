//! Keys, trust and certificates for both ends of a TLS connection.
//!
//! A [`TlsServer`] or [`TlsClient`] is made from files, and turns a socket into a [`TlsStream`].
//! Renewed files apply from the next connection on.

mod endpoint;
mod explain;
mod files;
mod pem;
mod policy;
mod renewing;
mod stores;
mod stream;
mod subject;
#[cfg(feature = "testing")]
pub mod testing;
mod verify;

pub use endpoint::{ClientCertificates, ClientOptions, ServerOptions, TlsClient, TlsServer};
pub use files::{KeyFiles, Password, StoreFile};
pub use policy::Policy;
pub use stream::TlsStream;
pub use subject::organizational_unit;

/// Why TLS cannot be set up, in one line that names the file or setting.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SetupError(String);

impl SetupError {
    fn in_file(path: &std::path::Path, problem: impl std::fmt::Display) -> Self {
        Self(format!("{}: {problem}", path.display()))
    }
}
