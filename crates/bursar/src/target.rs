//! The cluster that a client command talks to.

use std::ffi::OsString;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use anyhow::{Context, Error, Result, anyhow};
use bursar_client::{Client, ErrorKind};
use bursar_local::Saved;
use bursar_metadata::Quorum;
use bursar_runtime::Env;

use crate::settings::ClusterSettings;
use crate::standalone::DIRECTORY;

#[derive(clap::Args)]
pub struct TargetArgs {
    /// The cluster's metadata, such as zk://zk1:2181/ledgers [default: that in --conf, else
    /// BURSAR_METADATA, else that of the standalone in this directory]
    #[arg(long, value_name = "URI")]
    metadata: Option<String>,
    /// BookKeeper's settings, for the cluster, TLS and authentication; BK_<key> variables override it
    #[arg(long, value_name = "FILE")]
    conf: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct PasswordArgs {
    /// The ledger's password, which the variable keeps out of process lists [default: empty]
    #[arg(long, env = "BURSAR_PASSWORD", hide_env_values = true, allow_hyphen_values = true)]
    password: Option<OsString>,
}

impl PasswordArgs {
    pub fn bytes(&self) -> &[u8] {
        self.password.as_ref().map_or(&[], |password| password.as_bytes())
    }
}

#[derive(clap::Args)]
pub struct QuorumArgs {
    /// Ensemble size, write quorum and ack quorum [default: 3,3,2, or less on a smaller standalone]
    #[arg(long, value_name = "E,W,A")]
    quorum: Option<String>,
}

impl QuorumArgs {
    /// Only a standalone's size lowers the default: a real cluster that is short of bookies must
    /// not quietly keep fewer copies.
    pub fn resolve(&self, target: &Target) -> Result<Quorum> {
        let Some(text) = &self.quorum else {
            let size = target.standalone_bookies.unwrap_or(3).min(3);
            return Ok(Quorum::new(size, size, size.min(2))?);
        };
        let sizes: Result<Vec<_>, _> = text.split([',', '/']).map(|n| n.trim().parse()).collect();
        match sizes.as_deref() {
            Ok(&[ensemble, write, ack]) => Ok(Quorum::new(ensemble, write, ack)?),
            _ => Err(anyhow!("--quorum {text} must be three numbers, such as 3,3,2")),
        }
    }
}

pub struct Target {
    pub cluster: ClusterSettings,
    /// Set if the cluster is the standalone of the current directory.
    standalone_bookies: Option<usize>,
}

impl TargetArgs {
    /// The cluster, if a flag or a variable names one.
    pub fn named(&self) -> Result<Option<ClusterSettings>> {
        // A variable that was exported for other commands must not redirect one with a file.
        let exported = || std::env::var("BURSAR_METADATA").ok().filter(|_| self.conf.is_none());
        let uri = self.metadata.clone().or_else(exported);
        let is_named = uri.is_some() || self.conf.is_some();
        is_named.then(|| ClusterSettings::load(self.conf.as_deref(), uri)).transpose()
    }

    pub fn resolve(self) -> Result<Target> {
        if let Some(cluster) = self.named()? {
            return Ok(Target { cluster, standalone_bookies: None });
        }
        let saved = Saved::find(&std::env::current_dir()?.join(DIRECTORY))?.context(
            "there is no cluster in this directory; start one with `bursar standalone`, or name \
             one with --metadata URI",
        )?;
        let cluster = ClusterSettings::load(None, Some(saved.metadata_uri))?;
        Ok(Target { cluster, standalone_bookies: Some(saved.bookies.len()) })
    }
}

impl Target {
    /// Lends `work` a client, and closes it afterwards.
    pub async fn with_client(&self, work: impl AsyncFnOnce(&Client) -> Result<()>) -> Result<()> {
        let client = self.cluster.client(&Env::system()).await?;
        let outcome = work(&client).await;
        client.close().await;
        outcome.map_err(|error| self.advise(error))
    }

    /// Adds what to do at the command line.
    fn advise(&self, error: Error) -> Error {
        use bursar_client::Error::{AccessDenied, NotEnoughBookies, WrongPassword};
        let advice = match error.downcast_ref() {
            Some(WrongPassword { .. }) => "see --password",
            Some(AccessDenied { .. }) => "see --conf",
            Some(NotEnoughBookies { writable: 1.., .. }) => "see --quorum",
            Some(cause)
                if self.standalone_bookies.is_some() && cause.kind() == ErrorKind::Unavailable =>
            {
                "is `bursar standalone` running?"
            }
            _ => return error,
        };
        anyhow!("{error:#} ({advice})")
    }
}
