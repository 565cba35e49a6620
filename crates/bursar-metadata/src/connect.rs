//! From a URI to a session.

use std::sync::Arc;
use std::time::Duration;

use bursar_runtime::Env;
use bursar_tls::TlsClient;
use bursar_transport::auth::ClientAuth;

use crate::uri::Uri;
use crate::{Metadata, Result, backend};

/// How to connect to a metadata store.
#[derive(Clone, Debug)]
pub struct ConnectOptions {
    /// How long ZooKeeper keeps the session of a silent process: 10 s.
    pub session_timeout: Duration,
    /// How long connecting may take: 5 s, and more where some of several servers may be down.
    pub connect_timeout: Duration,
    /// How long each request is retried: 30 s.
    pub request_timeout: Duration,
    /// Whether to create the cluster, and an SQLite file for it, if there is none: false.
    pub create: bool,
    /// How to get into ZooKeeper, and whom to let at new nodes: in the clear, and anyone.
    pub zookeeper: ZooKeeperSecurity,
}

/// How connections to ZooKeeper, and the nodes made through them, are protected.
///
/// A connection that cannot have all of this is never used.
#[derive(Clone, Debug, Default)]
pub struct ZooKeeperSecurity {
    /// Logs in on each connection. `bursar_sasl::SaslClient::for_zookeeper` makes one.
    pub sasl: Option<Arc<dyn ClientAuth>>,
    /// Encrypts each connection. The URI must then name the servers' secure ports.
    pub tls: Option<TlsClient>,
    /// Whether only this SASL user or certificate may read or change the nodes that it creates, as
    /// with BookKeeper's `zkEnableSecurity`.
    pub creator_only: bool,
}

impl Default for ConnectOptions {
    fn default() -> Self {
        Self {
            session_timeout: Duration::from_secs(10),
            connect_timeout: Duration::from_secs(5),
            request_timeout: Duration::from_secs(30),
            create: false,
            zookeeper: ZooKeeperSecurity::default(),
        }
    }
}

impl Metadata {
    /// Connects to the cluster at `uri`, which is one of:
    ///
    /// - `sqlite:PATH`
    /// - `zk://HOST:PORT;HOST:PORT/ROOT`, in whichever layout the cluster has
    /// - the same with `zk+hierarchical`, `zk+longhierarchical` or `zk+flat`, in that layout
    /// - `metadata-store:zk:HOST:PORT;HOST:PORT[/CHROOT]`, as Pulsar writes it
    ///
    /// If there is none, this fails with [`NoCluster`](crate::Error::NoCluster), unless the
    /// options say to create it.
    pub async fn connect(uri: &str, options: ConnectOptions, env: &Env) -> Result<Self> {
        let layout = match Uri::parse(uri)? {
            Uri::ZooKeeper { layout, .. } => layout,
            Uri::Sqlite(_) => None,
        };
        let metadata =
            Self::new(backend::connect(uri, &options, env).await?, layout, &options, env);
        let ready = if options.create {
            metadata.init_cluster().await
        } else {
            metadata.check_cluster().await.map(drop)
        };
        if ready.is_err() {
            metadata.close().await;
        }
        ready.map(|()| metadata)
    }
}
