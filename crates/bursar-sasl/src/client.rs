use std::sync::Arc;

use bursar_transport::auth::{AuthError, ClientAuth, Exchange, Peer};

use crate::{Error, Jaas, digest, kerberos};

/// A client's end of SASL, towards bookies or ZooKeeper.
///
/// Making one reads no more than files. A keytab's tickets are fetched when a connection needs
/// them, and again once half their life is over. A ticket cache is read for each connection, and
/// renewed with `kinit -R` for as long as this value or a clone of it lives.
#[derive(Clone, Debug)]
#[must_use]
pub struct SaslClient {
    mechanism: Mechanism,
    service: kerberos::Service,
    digest_uri: &'static str,
}

#[derive(Clone, Debug)]
enum Mechanism {
    Kerberos(Arc<kerberos::Login>),
    Digest(digest::User),
}

impl SaslClient {
    /// Logs in to bookies as `section` says, which is usually `BookKeeper`. With Kerberos, a
    /// bookie must be `bookkeeper/<its advertised host>`.
    pub fn for_bookies(jaas: &Jaas, section: &str) -> Result<Self, Error> {
        Self::new(jaas, section, "bookkeeper", digest::BOOKIE_URI)
    }

    /// Logs in to ZooKeeper as `section` says, which is usually `Client`. With Kerberos, a server
    /// must be `zookeeper/<its canonical host name>`.
    pub fn for_zookeeper(jaas: &Jaas, section: &str) -> Result<Self, Error> {
        Ok(Self::new(jaas, section, "zookeeper", "zookeeper/zk-sasl-md5")?.canonical_hosts(true))
    }

    fn new(
        jaas: &Jaas,
        section: &str,
        service: &str,
        digest_uri: &'static str,
    ) -> Result<Self, Error> {
        let section = jaas.section(section)?;
        let mechanism = match section.kerberos() {
            Some(module) => Mechanism::Kerberos(Arc::new(kerberos::Login::new(&module)?)),
            None => Mechanism::Digest(digest::User::of(&section)?),
        };
        Ok(Self { mechanism, service: kerberos::Service::new(service), digest_uri })
    }

    /// The part of each server's Kerberos principal that comes before its host.
    pub fn service_name(mut self, name: impl Into<String>) -> Self {
        self.service.name = name.into();
        self
    }

    /// One Kerberos principal for every server, whatever its host.
    pub fn service_principal(mut self, principal: impl Into<String>) -> Self {
        self.service.principal = Some(principal.into());
        self
    }

    /// Whether the host in a server's Kerberos principal is the name that its address resolves
    /// back to, rather than the one that was dialled.
    pub fn canonical_hosts(mut self, canonical: bool) -> Self {
        self.service.canonical_hosts = canonical;
        self
    }
}

impl ClientAuth for SaslClient {
    fn plugin(&self) -> &str {
        crate::PLUGIN
    }

    fn start(&self, server: &Peer) -> Result<Box<dyn Exchange>, AuthError> {
        Ok(match &self.mechanism {
            Mechanism::Kerberos(login) => Box::new(login.approach(&self.service, &server.host)?),
            Mechanism::Digest(user) => {
                Box::new(digest::Client::new(user.clone(), self.digest_uri, digest::nonce()?))
            }
        })
    }
}
