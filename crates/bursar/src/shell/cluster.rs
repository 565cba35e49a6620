//! Creating, describing and wiping a cluster.

use anyhow::{Result, bail, ensure};
use bursar_runtime::Env;
use serde_json::json;

use super::Shell;
use crate::confirm::confirm;
use crate::table::Cell;

#[derive(clap::Subcommand)]
#[command(rename_all = "lower")]
pub enum Command {
    /// Create a cluster's metadata, and fail if there is one
    InitNewCluster,
    /// Delete every ledger and cookie, or create the cluster if there is none
    MetaFormat(Consent),
    /// Delete the cluster's metadata, root and all
    #[command(group = clap::ArgGroup::new("proof").required(true))]
    NukeExistingCluster {
        /// The cluster's root, or SQLite file, which must be the one in the settings
        #[arg(short = 'p', long, value_name = "PATH")]
        zkledgersrootpath: String,
        /// The cluster's instance id, which must match
        #[arg(short, long, value_name = "ID", group = "proof")]
        instanceid: Option<String>,
        /// Do without the instance id
        #[arg(short, long, group = "proof")]
        force: bool,
    },
    /// Print the cluster's instance id
    WhatIsInstanceId,
    /// Count the bookies, and show the state of autorecovery
    ClusterInfo,
}

#[derive(clap::Args)]
pub struct Consent {
    /// Never ask: without --force, fail if there is anything to delete
    #[arg(short, long = "nonInteractive")]
    non_interactive: bool,
    /// Do not ask first
    #[arg(short, long)]
    force: bool,
}

impl Consent {
    pub fn obtain(&self, consequence: &str) -> Result<()> {
        ensure!(self.force || !self.non_interactive, "{consequence}; add --force to go ahead");
        confirm(self.force, consequence)
    }
}

impl Command {
    pub(super) async fn run(self, shell: &mut Shell) -> Result<()> {
        match self {
            Self::InitNewCluster => match shell.admin_if_any().await? {
                Some(admin) => {
                    bail!("there is a cluster at {} already", admin.metadata().location())
                }
                None => create(shell).await,
            },
            Self::MetaFormat(consent) => format(shell, &consent).await,
            Self::NukeExistingCluster { zkledgersrootpath, instanceid, .. } => {
                nuke(shell, &zkledgersrootpath, instanceid).await
            }
            Self::WhatIsInstanceId => {
                let id = shell.admin().await?.metadata().instance_id().await?;
                let text = id.as_deref().unwrap_or("The cluster has no instance id.");
                Ok(shell.out.say(text, json!({ "instance_id": id }))?)
            }
            Self::ClusterInfo => describe(shell).await,
        }
    }
}

async fn create(shell: &mut Shell) -> Result<()> {
    let metadata = shell.site.settings()?.create(&Env::system()).await?;
    let id = metadata.instance_id().await;
    metadata.close().await;
    let sentence = format!("The cluster at {} is ready for bookies.", metadata.location());
    Ok(shell.out.say(&sentence, json!({ "instance_id": id? }))?)
}

async fn format(shell: &mut Shell, consent: &Consent) -> Result<()> {
    let Some(admin) = shell.admin_if_any().await? else { return create(shell).await };
    let (metadata, location) = (admin.metadata(), admin.metadata().location());
    metadata.check_no_bookie_runs().await?;
    consent.obtain(&format!("this deletes every ledger of the cluster at {location} for good"))?;
    let id = metadata.format_cluster().await?;
    let sentence = format!("The cluster at {location} is empty. Format its bookies too.");
    Ok(shell.out.say(&sentence, json!({ "instance_id": id }))?)
}

async fn nuke(shell: &mut Shell, root: &str, instance_id: Option<String>) -> Result<()> {
    let Some(admin) = shell.admin_if_any().await? else {
        return Ok(shell.out.say("There is no cluster to delete.", json!({ "deleted": false }))?);
    };
    let (metadata, location) = (admin.metadata(), admin.metadata().location());
    let actual = match location.strip_prefix("zk://") {
        Some(rest) => rest.find('/').map(|slash| &rest[slash..]),
        None => location.strip_prefix("sqlite:"),
    };
    ensure!(actual == Some(root), "the cluster is at {location}, not {root}; check the settings");
    ensure!(
        instance_id.is_none() || instance_id == metadata.instance_id().await?,
        "the cluster at {location} has another instance id; check the settings"
    );
    metadata.erase_cluster().await?;
    Ok(shell.out.say(&format!("The cluster at {location} is gone."), json!({ "deleted": true }))?)
}

async fn describe(shell: &mut Shell) -> Result<()> {
    let info = shell.admin().await?.cluster_info().await?;
    if shell.out.json {
        return Ok(shell.out.value(&info)?);
    }
    Ok(shell.out.record([
        ("bookies", Cell::of(info.total_bookies_count)),
        ("writable", Cell::of(info.writable_bookies_count)),
        ("read-only", Cell::of(info.readonly_bookies_count)),
        ("down", Cell::of(info.unavailable_bookies_count)),
        ("auditor", Cell::of(info.auditor_elected.then_some(info.auditor_id))),
        ("autorecovery_enabled", Cell::of(info.ledger_replication_enabled)),
        ("under-replicated", Cell::of(info.cluster_under_replicated)),
    ])?)
}
