//! An auditor and a worker, as `bursar autorecovery` or inside a bookie.

use std::path::PathBuf;
use std::pin::pin;

use anyhow::Result;
use bursar_admin::Admin;
use bursar_http::Subject;
use bursar_metadata::BookieId;
use bursar_repair::Autorecovery;
use bursar_runtime::Env;
use tracing::info;

use crate::bookie::{explain, log_remarks};
use crate::http;
use crate::settings::Settings;
use crate::signals::stop_requested;

#[derive(clap::Args)]
pub struct Args {
    /// BookKeeper's bk_server.conf or Pulsar's bookkeeper.conf; BK_<key> variables override it
    #[arg(long, short, value_name = "FILE", env = "BOOKIE_CONF")]
    conf: Option<PathBuf>,
}

pub async fn run(args: Args) -> Result<()> {
    let settings = Settings::load(args.conf.as_deref())?;
    settings.cluster.check_placement()?;
    log_remarks(&settings);
    let mut stop = pin!(stop_requested()?);
    let port = http::bind_if_asked(&settings.http).await?;
    let start = Daemon::start(&settings, settings.id().parse()?);
    let daemon = tokio::select! {
        biased;
        () = &mut stop => return Ok(()),
        daemon = start => daemon?,
    };
    let subject = Subject { admin: daemon.admin.clone(), bookies: Vec::new() };
    let server = port.map(|port| http::serve(port, subject));
    server.iter().for_each(|server| server.include_repair(daemon.autorecovery.monitor()));
    stop.await;
    drop(server);
    daemon.stop().await;
    info!("stopped");
    Ok(())
}

pub struct Daemon {
    pub autorecovery: Autorecovery,
    admin: Admin,
}

impl Daemon {
    pub async fn start(settings: &Settings, id: BookieId) -> Result<Self> {
        let admin = settings.cluster.admin(&Env::system()).await.map_err(explain)?;
        let autorecovery =
            Autorecovery::start(settings.autorecovery.clone(), admin.client(), id.clone());
        info!("autorecovery is running as {id}");
        Ok(Self { autorecovery, admin })
    }

    pub async fn stop(self) {
        self.autorecovery.stop().await;
        self.admin.close().await;
    }
}
