//! The two ends of a handshake. Neither resumes sessions, so every connection is checked against
//! the clock and the trust store as they are now.

use std::io;
use std::sync::Arc;

use bursar_runtime::{Env, Stream};
use rustls::client::Resumption;
use rustls::pki_types::ServerName;
use rustls::server::NoServerSessionStorage;
use rustls::sign::SingleCertAndKey;
use rustls::{ClientConfig, ClientConnection, ServerConfig, ServerConnection};

use crate::renewing::Renewing;
use crate::verify::{ClientVerifier, ServerVerifier, Trust};
use crate::{KeyFiles, Policy, SetupError, StoreFile, TlsStream, policy};

/// What is encrypted ahead of the socket. A server has many connections, and a client few.
const SERVER_SEND_BYTES: usize = 64 << 10;
const CLIENT_SEND_BYTES: usize = 256 << 10;

/// What a server asks of clients.
#[derive(Clone, Debug, Default)]
pub enum ClientCertificates {
    /// Nothing.
    #[default]
    NotAsked,
    /// A certificate that this store vouches for, or none at all.
    Optional(StoreFile),
    /// A certificate that this store vouches for.
    Required(StoreFile),
}

/// How a [`TlsServer`] is set up.
#[derive(Clone, Debug)]
pub struct ServerOptions {
    /// Its key and chain.
    pub keys: KeyFiles,
    /// What it asks of clients.
    pub clients: ClientCertificates,
    /// Its versions and ciphers.
    pub policy: Policy,
}

impl ServerOptions {
    /// Asks nothing of clients.
    pub fn new(keys: KeyFiles) -> Self {
        Self { keys, clients: ClientCertificates::NotAsked, policy: Policy::default() }
    }
}

/// The accepting end.
#[derive(Clone, Debug)]
pub struct TlsServer {
    config: Renewing<ServerConfig>,
    asks_for_certificates: bool,
}

impl TlsServer {
    /// The most that one of its connections holds in buffers and state.
    pub const CONNECTION_BYTES: usize = SERVER_SEND_BYTES + (64 << 10);

    /// Reads and checks the files.
    pub fn new(options: ServerOptions) -> Result<Self, SetupError> {
        let provider = options.policy.provider()?;
        let (trust, required) = match options.clients {
            ClientCertificates::NotAsked => (None, false),
            ClientCertificates::Optional(trust) => (Some(trust), false),
            ClientCertificates::Required(trust) => (Some(trust), true),
        };
        let asks_for_certificates = trust.is_some();
        let config = Renewing::new(trust, Some(options.keys), move |trusted, identity| {
            let builder = ServerConfig::builder_with_provider(provider.clone())
                .with_protocol_versions(&policy::versions(&provider))
                .expect("each version has a suite");
            let builder = if asks_for_certificates {
                let trust = Trust::new(trusted, &provider)?;
                let verifier = ClientVerifier::new(trust, provider.clone(), required);
                builder.with_client_cert_verifier(Arc::new(verifier))
            } else {
                builder.with_no_client_auth()
            };
            let key = SingleCertAndKey::from(identity.expect("keys were named"));
            let mut config = builder.with_cert_resolver(Arc::new(key));
            config.ignore_client_order = true;
            config.session_storage = Arc::new(NoServerSessionStorage {});
            config.send_tls13_tickets = 0;
            Ok(config)
        })?;
        Ok(Self { config, asks_for_certificates })
    }

    /// Whether clients are asked for a certificate.
    pub fn asks_for_certificates(&self) -> bool {
        self.asks_for_certificates
    }

    /// Shakes hands with a client, for as long as that takes: the caller sets the deadline.
    pub async fn accept(&self, env: &Env, socket: Box<dyn Stream>) -> io::Result<TlsStream> {
        let session = ServerConnection::new(self.config.current(env).await);
        let session = session.map_err(io::Error::other)?.into();
        TlsStream::open(socket, session, SERVER_SEND_BYTES).await
    }
}

/// How a [`TlsClient`] is set up.
#[derive(Clone, Debug)]
pub struct ClientOptions {
    /// Vouches for servers.
    pub trust: StoreFile,
    /// Shown to servers that ask for a certificate.
    pub keys: Option<KeyFiles>,
    /// Whether a server's certificate must name the host that was dialled.
    pub check_host_name: bool,
    /// Its versions and ciphers.
    pub policy: Policy,
}

impl ClientOptions {
    /// Checks host names, and has no certificate of its own.
    pub fn new(trust: StoreFile) -> Self {
        Self { trust, keys: None, check_host_name: true, policy: Policy::default() }
    }
}

/// The dialling end.
#[derive(Clone, Debug)]
pub struct TlsClient(Renewing<ClientConfig>);

impl TlsClient {
    /// Reads and checks the files.
    pub fn new(options: ClientOptions) -> Result<Self, SetupError> {
        let (provider, checks_host) = (options.policy.provider()?, options.check_host_name);
        let config = Renewing::new(Some(options.trust), options.keys, move |trusted, identity| {
            let verifier = ServerVerifier { trust: Trust::new(trusted, &provider)?, checks_host };
            let builder = ClientConfig::builder_with_provider(provider.clone())
                .with_protocol_versions(&policy::versions(&provider))
                .expect("each version has a suite")
                .dangerous()
                .with_custom_certificate_verifier(Arc::new(verifier));
            let mut config = match identity.map(SingleCertAndKey::from) {
                Some(key) => builder.with_client_cert_resolver(Arc::new(key)),
                None => builder.with_no_client_auth(),
            };
            config.resumption = Resumption::disabled();
            Ok(config)
        });
        config.map(Self)
    }

    /// Shakes hands with `host`. In TLS 1.3, its refusal of this end's certificate comes only with
    /// the first read.
    pub async fn connect(
        &self,
        env: &Env,
        host: &str,
        socket: Box<dyn Stream>,
    ) -> io::Result<TlsStream> {
        let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
        let session = ClientConnection::new(self.0.current(env).await, name);
        let session = session.map_err(io::Error::other)?.into();
        TlsStream::open(socket, session, CLIENT_SEND_BYTES).await
    }
}
