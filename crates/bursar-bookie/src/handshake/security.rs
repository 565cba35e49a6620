use std::sync::Arc;

use bursar_tls::TlsServer;
use bursar_transport::auth::BookieAuth;

/// Whom a bookie serves, and how. The default is everybody, in plain text.
#[derive(Clone, Debug, Default)]
pub struct Security {
    /// Offered by STARTTLS. Plain clients are served too, unless it asks for certificates.
    pub tls: Option<TlsServer>,
    /// Every client must satisfy it, after showing any certificate that TLS asks for.
    pub auth: Option<Arc<dyn BookieAuth>>,
    /// Also serves clients that lack a certificate or do not try to authenticate, and counts them.
    /// Wrong credentials are still refused.
    pub admit_unauthenticated: bool,
}

impl Security {
    /// Whether a client must show a certificate or pass a plug-in.
    pub fn turns_strangers_away(&self) -> bool {
        (self.asks_for_certificates() || self.auth.is_some()) && !self.admit_unauthenticated
    }

    pub(crate) fn is_on(&self) -> bool {
        self.tls.is_some() || self.auth.is_some()
    }

    pub(crate) fn asks_for_certificates(&self) -> bool {
        self.tls.as_ref().is_some_and(TlsServer::asks_for_certificates)
    }

    /// What it adds to each connection's memory.
    pub(crate) fn connection_bytes(&self) -> usize {
        self.tls.as_ref().map_or(0, |_| TlsServer::CONNECTION_BYTES)
    }
}
