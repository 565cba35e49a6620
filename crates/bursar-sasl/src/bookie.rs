use std::sync::Arc;

use bursar_transport::auth::{AuthError, BookieAuth, Exchange, Peer};

use crate::allowed::AllowedIds;
use crate::{Error, Jaas, digest, kerberos};

/// A bookie's end of SASL.
#[derive(Debug)]
pub struct SaslBookie {
    mechanism: Mechanism,
    allowed: AllowedIds,
}

#[derive(Debug)]
enum Mechanism {
    Kerberos(kerberos::Keytab),
    Digest(Arc<digest::Users>),
}

impl SaslBookie {
    /// BookKeeper's default for `saslJaasClientAllowedIds`.
    pub const DEFAULT_ALLOWED_IDS: &str = ".*bookkeeper.*";

    /// Takes the keytab, or else the `user_<name>` passwords, of `section`, usually `Bookie`.
    /// Only clients whose whole principal or user name matches the regular expression
    /// `allowed_ids` are admitted.
    pub fn new(jaas: &Jaas, section: &str, allowed_ids: &str) -> Result<Self, Error> {
        let section = jaas.section(section)?;
        let mechanism = match section.kerberos() {
            Some(module) => Mechanism::Kerberos(kerberos::Keytab::for_accepting(&module)?),
            None => Mechanism::Digest(Arc::new(digest::Users::of(&section)?)),
        };
        Ok(Self { mechanism, allowed: AllowedIds::new(allowed_ids)? })
    }
}

impl BookieAuth for SaslBookie {
    fn plugin(&self) -> &str {
        crate::PLUGIN
    }

    fn start(&self, _: &Peer) -> Result<Option<Box<dyn Exchange>>, AuthError> {
        let allowed = self.allowed.clone();
        Ok(Some(match &self.mechanism {
            Mechanism::Kerberos(keytab) => Box::new(kerberos::Acceptor::new(keytab, allowed)?),
            Mechanism::Digest(users) => {
                Box::new(digest::Server::new(Arc::clone(users), allowed, digest::nonce()?))
            }
        }))
    }
}
