use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bursar_metadata::{ConnectOptions, Metadata, ZooKeeperSecurity};
use bursar_protocol::LedgerId;
use bursar_runtime::Env;
use bursar_tls::TlsClient;
use bursar_transport::auth::ClientAuth;

use crate::cluster::{Cluster, Settings};
use crate::placement::Placement;
use crate::{CreateLedger, OpenLedger, Result};

/// A connection to a cluster. Clones are cheap, and share sockets and one memory cap.
///
/// Its tasks, sockets and metadata session end with [`Client::close`], or once it and all its
/// writers and readers have been dropped.
#[derive(Clone)]
pub struct Client(pub(crate) Arc<Cluster>);

impl Client {
    /// Connects with the default settings. `uri` names the metadata store, as in
    /// `zk://zk1:2181;zk2:2181/ledgers` or `sqlite:PATH`.
    pub async fn connect(uri: &str) -> Result<Self> {
        Self::builder().connect(uri).await
    }

    /// Starts from the default settings.
    pub fn builder() -> ClientBuilder {
        ClientBuilder::default()
    }

    /// Creates a ledger when awaited.
    pub fn create(&self) -> CreateLedger {
        CreateLedger::new(self.0.clone())
    }

    /// Opens a ledger for reading when awaited.
    pub fn open(&self, id: LedgerId) -> OpenLedger {
        OpenLedger::new(self.0.clone(), id)
    }

    /// Deletes a ledger, open or closed, and returns whether it existed. Bookies free its space
    /// later.
    pub async fn delete(&self, id: LedgerId) -> Result<bool> {
        Ok(self.0.metadata.delete_ledger(id).await?)
    }

    /// The bytes now counted against [`ClientBuilder::memory_bytes`].
    pub fn memory_in_use(&self) -> usize {
        self.0.memory.in_use()
    }

    /// Ends the client's tasks, sockets and metadata session, for every clone.
    ///
    /// Close writers first: an entry that is still unacknowledged fails with
    /// [`AppendError::OutcomeUnknown`](crate::AppendError::OutcomeUnknown), and its ledger stays open.
    pub async fn close(&self) {
        self.0.close().await;
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Client").field(&self.0.metadata.location()).finish()
    }
}

/// A [`Client`]'s settings.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct ClientBuilder(Settings, ZooKeeperSecurity);

impl ClientBuilder {
    /// Caps the memory for entries on their way to bookies, copies owed to slow ones included, and
    /// for read-ahead. Past it, senders wait, and each read or recovery makes do with about 1 MiB.
    /// An entry counts for a quarter of the cap at most. The default is 64 MiB.
    pub fn memory_bytes(mut self, bytes: usize) -> Self {
        self.0.memory_bytes = bytes;
        self
    }

    /// The bookies' frame limit, `nettyMaxFrameSizeBytes`. The default is 5 MiB.
    pub fn max_frame_bytes(mut self, bytes: usize) -> Self {
        self.0.transport.max_frame_bytes = bytes.min(i32::MAX as usize);
        self
    }

    /// How long one bookie may take over one request before it counts as failed. The default is 5 s.
    pub fn request_timeout(mut self, timeout: Duration) -> Self {
        self.0.transport.request_timeout = timeout;
        self
    }

    /// How long a reader waits for one bookie before it asks another as well. A bookie that is
    /// overtaken that way is asked last, and kept out of new ensembles, for a while. The default is
    /// 250 ms; `Duration::MAX` turns it off.
    pub fn speculate_after(mut self, delay: Duration) -> Self {
        self.0.speculate_after = delay.max(Duration::from_millis(1));
        self
    }

    /// How long a writer's first unacknowledged entry may wait for its ack quorum, through retries
    /// and changes of bookie, before the writer fails. The default is 30 s.
    pub fn append_timeout(mut self, timeout: Duration) -> Self {
        self.0.append_timeout = timeout;
        self
    }

    /// How bookies are chosen for new ledgers, and for the places of failed ones.
    pub fn placement(mut self, placement: Placement) -> Self {
        self.0.placement = placement;
        self
    }

    /// Whether a failing bookie keeps its place for as long as the others make an ack quorum. That
    /// spares the metadata store, and leaves entries with fewer copies meanwhile. A read-only
    /// bookie is replaced either way. The default is off.
    pub fn delay_ensemble_change(mut self, delay: bool) -> Self {
        self.0.delay_ensemble_change = delay;
        self
    }

    /// The most entries that a recovery asks one bookie for at once, memory allowing. The default
    /// is 1,024; with 1, it reads one entry at a time.
    pub fn recovery_batch_size(mut self, entries: usize) -> Self {
        self.0.recovery_batch_size = entries.clamp(1, i32::MAX as usize);
        self
    }

    /// Encrypts every connection to a bookie. One that offers no TLS, or whose certificate does not
    /// pass, is not used. The default is plain text.
    pub fn tls(mut self, tls: TlsClient) -> Self {
        self.0.transport.security.tls = Some(tls);
        self
    }

    /// Authenticates to every bookie that asks for it, inside TLS if that is on.
    pub fn auth(mut self, auth: Arc<dyn ClientAuth>) -> Self {
        self.0.transport.security.auth = Some(auth);
        self
    }

    /// How [`ClientBuilder::connect`] gets into ZooKeeper, and who may touch the nodes it makes.
    pub fn zookeeper(mut self, security: ZooKeeperSecurity) -> Self {
        self.1 = security;
        self
    }

    /// Connects to the cluster whose metadata store is at `uri`.
    pub async fn connect(self, uri: &str) -> Result<Client> {
        let env = Env::system();
        let options = ConnectOptions { zookeeper: self.1.clone(), ..ConnectOptions::default() };
        let metadata = Metadata::connect(uri, options, &env).await?;
        Ok(self.with_metadata(metadata, env))
    }

    /// Takes over a metadata session, which [`Client::close`] will end.
    pub fn with_metadata(self, metadata: Metadata, env: Env) -> Client {
        Client(Arc::new(Cluster::new(metadata, env, self.0)))
    }
}
