use std::collections::BTreeMap;
use std::io;
use std::path::PathBuf;

use bursar_tls::{ServerOptions, SetupError};

/// How the server is set up.
#[derive(Clone, Debug)]
pub struct HttpConfig {
    /// The address to bind.
    pub host: String,
    /// The port to bind; 0 picks a free one.
    pub port: u16,
    /// Serves `/metrics` and nothing else.
    pub metrics_only: bool,
    /// Holds the bearer token that opens the guarded routes to any peer.
    pub token_file: Option<PathBuf>,
    /// Whether a program on this host may use the guarded routes without the token.
    pub trusts_loopback: bool,
    /// Speaks HTTPS instead of HTTP. Without `token_file`, a client certificate that it has verified
    /// opens the guarded routes.
    pub tls: Option<ServerOptions>,
    /// What `config/server_config` shows, which must hold no secret.
    pub shown_settings: BTreeMap<String, String>,
    /// Whether a bookie may be told to turn read-only.
    pub allows_read_only: bool,
    /// Why the client cannot place copies, for which a recovery is then refused.
    pub placement_fault: Option<String>,
}

impl Default for HttpConfig {
    /// Every route, on a free loopback port.
    fn default() -> Self {
        Self {
            host: "127.0.0.1".into(),
            port: 0,
            metrics_only: false,
            token_file: None,
            trusts_loopback: true,
            tls: None,
            shown_settings: BTreeMap::new(),
            allows_read_only: true,
            placement_fault: None,
        }
    }
}

/// Why the server cannot start.
#[derive(Debug, thiserror::Error)]
pub enum StartError {
    /// The port is taken, or the address is not this host's.
    #[error("cannot serve HTTP on {address}: {cause}; free the port or choose another")]
    Listen {
        /// The host and port.
        address: String,
        /// What the system said.
        cause: io::Error,
    },
    /// The token file is missing or unfit.
    #[error("the token file {} {problem}", path.display())]
    Token {
        /// The file.
        path: PathBuf,
        /// What is wrong with it, in words that do not quote it.
        problem: String,
    },
    /// The key store is missing or unfit.
    #[error("cannot serve HTTPS: {0}")]
    Tls(#[from] SetupError),
}
