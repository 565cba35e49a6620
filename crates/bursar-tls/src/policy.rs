use std::sync::Arc;

use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::{SupportedCipherSuite, SupportedProtocolVersion, version};

use crate::SetupError;

/// Narrows what is offered, by Java's names. An empty list leaves all that there is, and names of
/// what is not offered anyway are passed over.
#[derive(Clone, Debug, Default)]
pub struct Policy {
    /// Of `TLSv1.2` and `TLSv1.3`.
    pub protocols: Vec<String>,
    /// Such as `TLS_AES_128_GCM_SHA256`.
    pub cipher_suites: Vec<String>,
}

impl Policy {
    pub(crate) fn provider(&self) -> Result<Arc<CryptoProvider>, SetupError> {
        let mut provider = aws_lc_rs::default_provider();
        let allows = |names: &[String], name: &str| {
            names.is_empty() || names.iter().any(|allowed| allowed.eq_ignore_ascii_case(name))
        };
        provider.cipher_suites.retain(|suite| {
            allows(&self.protocols, protocol_name(suite.version()))
                && allows(&self.cipher_suites, &suite_name(suite))
        });
        if provider.cipher_suites.is_empty() {
            return Err(SetupError(
                "the enabled TLS protocols and cipher suites leave nothing to offer; \
                 allow TLSv1.3 or TLSv1.2, with AES-GCM or ChaCha20"
                    .into(),
            ));
        }
        // The fastest of them.
        provider.cipher_suites.sort_by_key(|suite| !suite_name(suite).contains("AES_128"));
        Ok(Arc::new(provider))
    }
}

/// The versions that `provider` has a suite for.
pub(crate) fn versions(provider: &CryptoProvider) -> Vec<&'static SupportedProtocolVersion> {
    let has_suite = |version: &_| provider.cipher_suites.iter().any(|s| s.version() == *version);
    rustls::ALL_VERSIONS.iter().copied().filter(has_suite).collect()
}

fn protocol_name(protocol: &SupportedProtocolVersion) -> &'static str {
    if *protocol == version::TLS13 { "TLSv1.3" } else { "TLSv1.2" }
}

fn suite_name(suite: &SupportedCipherSuite) -> String {
    suite.suite().as_str().unwrap_or_default().replace("TLS13_", "TLS_")
}
