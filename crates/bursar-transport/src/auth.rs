//! Authentication plug-ins, for both ends of a connection.
//!
//! Once a connection is open, and encrypted if it is going to be, the client sends a token and the
//! two ends take turns until each is done. Every method but `plugin` runs on a pooled thread and
//! may block.

use std::fmt;

use bursar_runtime::Env;

/// The other end of a connection.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Peer {
    /// A bookie's host as it advertises it, or a client's IP address.
    pub host: String,
    /// Its port.
    pub port: u16,
    /// Whether the connection uses TLS. Even so, a bookie's first token may have come in plain
    /// text, which is how Java's client sends it.
    pub encrypted: bool,
    /// The verified chain that it showed, in DER, with its own certificate first.
    pub certificates: Vec<Vec<u8>>,
}

impl Peer {
    /// A peer on a plain connection.
    pub fn new(host: impl Into<String>, port: u16) -> Self {
        Self { host: host.into(), port, ..Self::default() }
    }
}

/// Proves to bookies who a client is.
pub trait ClientAuth: fmt::Debug + Send + Sync {
    /// The name sent with each token, which must be that of the bookie's plug-in.
    fn plugin(&self) -> &str;

    /// Begins a connection's exchange. Its first step is given an empty token.
    fn start(&self, bookie: &Peer) -> Result<Box<dyn Exchange>, AuthError>;
}

/// Decides which clients a bookie serves.
pub trait BookieAuth: fmt::Debug + Send + Sync {
    /// The name that a client's tokens must carry.
    fn plugin(&self) -> &str;

    /// Begins a connection's exchange, whose first step is given the client's first token. `None`
    /// admits the client without one, such as for its certificate.
    fn start(&self, client: &Peer) -> Result<Option<Box<dyn Exchange>>, AuthError>;
}

/// One end's part in authenticating one connection.
pub trait Exchange: Send {
    /// Takes the other end's token, which is under 64 KiB.
    fn step(&mut self, token: &[u8]) -> Result<Step, AuthError>;
}

/// What follows a token.
#[derive(Clone, PartialEq, Eq)]
pub enum Step {
    /// Send this, and wait for the next token.
    Continue(Vec<u8>),
    /// This end is satisfied, and sends a last token if it has one. A bookie admits the client; a
    /// client ignores any answer.
    Done(Option<Vec<u8>>),
}

impl fmt::Debug for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Continue(_) => "Continue(..)",
            Self::Done(_) => "Done(..)",
        })
    }
}

/// Why an exchange failed, in one line. It is logged, and a bookie tells it to the client, so it
/// must hold no secret.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum AuthError {
    /// The credentials are missing, wrong or not allowed. The client's operation fails at once.
    #[error("{0}")]
    Refused(String),
    /// They cannot be had or checked just now, as when a KDC is down. It counts as a failure to
    /// connect, and is tried again.
    #[error("{0}")]
    Unavailable(String),
}

/// Takes one step on a pooled thread, and gives the exchange back.
#[doc(hidden)]
pub async fn step(
    env: &Env,
    mut exchange: Box<dyn Exchange>,
    token: Vec<u8>,
) -> Result<(Box<dyn Exchange>, Step), AuthError> {
    env.run_blocking(async move { exchange.step(&token).map(|step| (exchange, step)) }).await
}
