//! The cluster that an operator's command works on.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result};
use bursar_admin::Admin;
use bursar_local::Saved;
use bursar_runtime::Env;

use crate::output::was_read;
use crate::settings::ClusterSettings;
use crate::standalone::DIRECTORY;
use crate::table::Printer;

/// Keeps these apart from a command's own flags in its help.
pub const COMMON: &str = "Common options";

#[derive(clap::Args)]
pub struct SiteArgs {
    /// BookKeeper's bk_server.conf or Pulsar's bookkeeper.conf; BK_<key> variables override it
    #[arg(long, value_name = "FILE", env = "BOOKIE_CONF", global = true, help_heading = COMMON)]
    pub conf: Option<PathBuf>,
    /// The cluster's metadata [default: the settings', else BURSAR_METADATA, else that of the
    /// standalone in this directory]
    #[arg(long, value_name = "URI", global = true, help_heading = COMMON)]
    pub metadata: Option<String>,
    /// Print JSON, an object a line
    #[arg(long, global = true, help_heading = COMMON)]
    pub json: bool,
}

impl SiteArgs {
    pub fn settings(&self) -> Result<ClusterSettings> {
        let uri = match &self.metadata {
            Some(uri) => Some(uri.clone()),
            // A variable that was exported for other commands must not redirect this one.
            None if self.has_settings() => None,
            None => Some(
                env::var("BURSAR_METADATA").or_else(|_| standalone().map(|it| it.metadata_uri))?,
            ),
        };
        ClusterSettings::load(self.conf.as_deref(), uri)
    }

    /// Whether a file or variables describe a cluster.
    pub fn has_settings(&self) -> bool {
        let is_set = |name| env::var_os(name).is_some();
        self.conf.is_some() || is_set("BK_metadataServiceUri") || is_set("BK_zkServers")
    }

    /// Lends `work` a connection and standard output. What it printed before an error is kept.
    pub async fn run(
        &self,
        work: impl AsyncFnOnce(&Admin, &mut Printer) -> Result<()>,
    ) -> Result<()> {
        let admin = self.settings()?.admin(&Env::system()).await?;
        let mut out = Printer::new(self.json);
        let outcome = work(&admin, &mut out).await;
        admin.close().await;
        conclude(outcome, &mut out)
    }
}

/// A failure stands even if nobody reads the output.
pub fn conclude(outcome: Result<()>, out: &mut Printer) -> Result<()> {
    let flushed = out.flush();
    was_read(outcome.and_then(|()| Ok(flushed?))).map(drop)
}

pub fn standalone() -> Result<Saved> {
    Saved::find(&env::current_dir()?.join(DIRECTORY))?.context(
        "there is no cluster in this directory; name one with --conf FILE or --metadata URI, or \
         start one with `bursar standalone`",
    )
}
