//! The cluster that an operator's command works on.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, bail, ensure};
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
    /// [default: BOOKIE_CONF]
    #[arg(long, value_name = "FILE", global = true, help_heading = COMMON)]
    conf: Option<PathBuf>,
    /// The cluster's metadata [default: the settings', else BURSAR_METADATA, else that of the
    /// standalone in this directory]
    #[arg(long, value_name = "URI", global = true, help_heading = COMMON)]
    metadata: Option<String>,
    /// Print JSON, an object a line
    #[arg(long, global = true, help_heading = COMMON)]
    pub json: bool,
}

impl SiteArgs {
    pub fn settings(&self) -> Result<ClusterSettings> {
        let file = self.file();
        if self.metadata.is_some() || self.conf.is_some() {
            return ClusterSettings::load(file.as_deref(), self.metadata.clone());
        }
        // This is the cluster that `bursar ls` and `bursar show` would have shown.
        let nearby =
            env::var("BURSAR_METADATA").or_else(|_| standalone().map(|it| it.metadata_uri));
        if !self.has_settings() {
            return ClusterSettings::load(None, Some(nearby?));
        }
        let settings = ClusterSettings::load(file.as_deref(), None)?;
        if nearby.is_ok_and(|uri| uri != settings.metadata_uri) {
            bail!(
                "BOOKIE_CONF or BK_ variables name one cluster, and BURSAR_METADATA or the standalone \
                 here another; choose with --conf or --metadata"
            );
        }
        Ok(settings)
    }

    pub fn file(&self) -> Option<PathBuf> {
        self.conf.clone().or_else(|| env::var_os("BOOKIE_CONF").map(Into::into))
    }

    /// Whether a file or variables describe a cluster.
    pub fn has_settings(&self) -> bool {
        let is_set = |name| env::var_os(name).is_some();
        self.file().is_some() || is_set("BK_metadataServiceUri") || is_set("BK_zkServers")
    }

    pub fn use_standalone(&mut self) -> Result<()> {
        let is_free = self.conf.is_none() && self.metadata.is_none();
        ensure!(is_free, "--localbookie names the cluster; leave out --conf and --metadata");
        self.metadata = Some(standalone()?.metadata_uri);
        Ok(())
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
