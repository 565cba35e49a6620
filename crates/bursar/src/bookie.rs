use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Error, Result, anyhow};
use bursar_bookie::Bookie;
use bursar_http::Subject;
use bursar_runtime::Env;
use bursar_store::SystemDisk;
use tracing::{info, warn};

use crate::autorecovery::Daemon;
use crate::exit::{CannotStart, DiskFailed, DisksFull};
use crate::http;
use crate::orders::Order;
use crate::settings::Settings;
use crate::signals::stop_requested;

#[derive(clap::Args)]
pub struct Args {
    /// BookKeeper's bk_server.conf or Pulsar's bookkeeper.conf; BK_<key> variables override it
    #[arg(long, short, value_name = "FILE", env = "BOOKIE_CONF", global = true)]
    conf: Option<PathBuf>,
    /// Print what each key does and the settings that result, and start nothing
    #[arg(long)]
    check: bool,
    #[command(subcommand)]
    order: Option<Order>,
}

pub async fn run(args: Args) -> Result<()> {
    let conf = args.conf.as_deref();
    match (args.order, args.check) {
        (None, false) => serve(Settings::load_to_serve(conf)?).await,
        (None, true) => check(conf),
        (Some(order), false) => order.give(Settings::load(conf)?).await,
        (Some(_), true) => Err(anyhow!("--check does not try out an order; leave one of them out")),
    }
}

fn check(conf: Option<&Path>) -> Result<()> {
    let (keys, settings) = Settings::load_explained(conf)?;
    write!(io::stdout(), "{keys}")?;
    let settings = settings?;
    settings.remarks.warnings.iter().for_each(|warning| warn!("{warning}"));
    Ok(write!(io::stdout(), "\n{settings}")?)
}

pub fn log_remarks(settings: &Settings) {
    let ignored = &settings.remarks.ignored;
    if !ignored.is_empty() {
        info!("ignoring settings that have no effect on Bursar: {}", ignored.join(", "));
    }
    settings.remarks.warnings.iter().for_each(|warning| warn!("{warning}"));
}

async fn serve(settings: Settings) -> Result<()> {
    log_remarks(&settings);
    let mut stop = pin!(stop_requested()?);
    let port = http::bind_if_asked(&settings.http).await?;
    let bookie = tokio::select! {
        biased;
        () = &mut stop => return Ok(()),
        bookie = start(&settings) => bookie?,
    };
    let server = port.map(|port| {
        let monitor = bookie.monitor();
        let admin = settings.cluster.admin_in(monitor.metadata().clone(), &Env::system());
        http::serve(port, Subject { admin, bookies: vec![monitor] })
    });
    let mut daemon = None;
    let announce = async {
        bookie.registered().await;
        // Any sooner, its auditor would take this very bookie for lost.
        if settings.runs_autorecovery {
            let daemon = daemon.insert(Daemon::start(&settings, bookie.id().clone()).await?);
            server.iter().for_each(|server| server.include_repair(daemon.autorecovery.monitor()));
        }
        info!("bookie {} is registered, and serving on port {}", bookie.id(), bookie.port());
        std::future::pending().await
    };
    let outcome = tokio::select! {
        biased;
        reason = bookie.failed() => Err(DiskFailed(reason).into()),
        () = bookie.full(), if !settings.may_be_read_only => Err(DisksFull.into()),
        () = stop => Ok(()),
        failure = announce => failure,
    };
    drop(server);
    if let Some(daemon) = daemon {
        daemon.stop().await;
    }
    bookie.stop().await;
    outcome.inspect(|()| info!("stopped"))
}

async fn start(settings: &Settings) -> Result<Bookie> {
    let env = Env::system();
    let metadata = settings.cluster.connect(&env).await.map_err(explain)?;
    let started =
        Bookie::start(settings.bookie.clone(), metadata.clone(), env, Arc::new(SystemDisk)).await;
    if started.is_err() {
        metadata.close().await;
    }
    Ok(started.map_err(|error| CannotStart(error.to_string()))?)
}

pub fn explain(error: bursar_metadata::Error) -> Error {
    match error {
        bursar_metadata::Error::Invalid(_) => anyhow!("metadataServiceUri: {error}"),
        bursar_metadata::Error::NoCluster(_) => {
            CannotStart(format!("{error} with `bursar init`")).into()
        }
        _ => CannotStart(error.to_string()).into(),
    }
}
