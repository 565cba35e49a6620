//! What it takes to work on a cluster from any machine: no address or directory of a bookie.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, anyhow};
use bursar_admin::Admin;
use bursar_client::{Client, ClientBuilder};
use bursar_metadata::{ConnectOptions, Metadata, ZooKeeperSecurity};
use bursar_runtime::Env;
use bursar_transport::Security;

use super::security::{self, Role};
use super::values::Values;
use super::{JAVA_INT_MAX, keys, metadata_uri, placement, read, zookeeper};

/// BookKeeper's default.
const SESSION_TIMEOUT_MS: u64 = 10_000;

#[derive(Clone)]
pub struct ClusterSettings {
    pub metadata_uri: String,
    pub session_timeout: Duration,
    /// Towards bookies.
    pub security: Security,
    pub(super) client: ClientBuilder,
    zookeeper: ZooKeeperSecurity,
    /// Why the client cannot place anything.
    placement_fault: Option<String>,
}

impl ClusterSettings {
    /// Reads the file, if there is one, and this process's variables. `uri` overrides theirs.
    pub fn load(file: Option<&Path>, uri: Option<String>) -> Result<Self> {
        let values = read(file)?;
        keys::review(&values)?;
        Self::of(&values, uri, Role::User)
    }

    pub(super) fn of(values: &Values, uri: Option<String>, role: Role) -> Result<Self> {
        let timeout_ms = values.number("zkTimeout", 1..=JAVA_INT_MAX)?;
        let mut client = Client::builder().placement(placement::read(values)?);
        if let Some(bytes) = values.number("nettyMaxFrameSizeBytes", 1024..=JAVA_INT_MAX)? {
            client = client.max_frame_bytes(bytes as usize);
        }
        let security = security::client(values, role)?;
        client = security.tls.clone().into_iter().fold(client, ClientBuilder::tls);
        client = security.auth.clone().into_iter().fold(client, ClientBuilder::auth);
        Ok(Self {
            metadata_uri: uri.map_or_else(|| metadata_uri(values), Ok)?,
            session_timeout: Duration::from_millis(timeout_ms.unwrap_or(SESSION_TIMEOUT_MS)),
            security,
            zookeeper: zookeeper::security(values)?,
            client,
            placement_fault: placement::check(values).err().map(|fault| fault.to_string()),
        })
    }

    /// Refuses a placement policy or a source of racks that Bursar lacks.
    pub fn check_placement(&self) -> Result<()> {
        self.placement_fault.clone().map_or(Ok(()), |fault| Err(anyhow!(fault)))
    }

    /// Opens a session with the cluster.
    pub async fn connect(&self, env: &Env) -> bursar_metadata::Result<Metadata> {
        self.open(false, env).await
    }

    /// As [`Self::connect`], but creates the cluster if there is none.
    pub async fn create(&self, env: &Env) -> bursar_metadata::Result<Metadata> {
        self.open(true, env).await
    }

    /// Connects a client, in a session of its own.
    pub async fn client(&self, env: &Env) -> bursar_client::Result<Client> {
        Ok(self.client.clone().with_metadata(self.connect(env).await?, env.clone()))
    }

    /// The same, with an operator's tasks.
    pub async fn admin(&self, env: &Env) -> bursar_metadata::Result<Admin> {
        Ok(self.admin_in(self.connect(env).await?, env))
    }

    /// The same, in a session that is open already.
    pub fn admin_in(&self, metadata: Metadata, env: &Env) -> Admin {
        let client = self.client.clone().with_metadata(metadata.clone(), env.clone());
        Admin::new(client, metadata, env.clone())
    }

    async fn open(&self, create: bool, env: &Env) -> bursar_metadata::Result<Metadata> {
        let options = ConnectOptions {
            session_timeout: self.session_timeout,
            connect_timeout: self.session_timeout,
            create,
            zookeeper: self.zookeeper.clone(),
            ..ConnectOptions::default()
        };
        Metadata::connect(&self.metadata_uri, options, env).await
    }
}
