use std::io::{self, Write};
use std::path::PathBuf;
use std::pin::pin;
use std::sync::Arc;

use anyhow::{Error, Result, anyhow};
use bursar_bookie::Bookie;
use bursar_metadata::{ConnectOptions, Metadata};
use bursar_runtime::Env;
use bursar_store::SystemDisk;
use tracing::{info, warn};

use crate::exit::{CannotStart, DiskFailed};
use crate::settings::{Remarks, Settings};
use crate::signals::stop_requested;

#[derive(clap::Args)]
pub struct Args {
    /// BookKeeper's bk_server.conf or Pulsar's bookkeeper.conf; BK_<key> variables override it
    #[arg(long, short, value_name = "FILE", env = "BOOKIE_CONF")]
    conf: Option<PathBuf>,
    /// Print the settings that would take effect, and start nothing
    #[arg(long)]
    check: bool,
}

pub async fn run(args: Args) -> Result<()> {
    let settings = Settings::load(args.conf.as_deref())?;
    log(&settings.remarks);
    if args.check {
        return Ok(write!(io::stdout(), "{settings}")?);
    }

    let mut stop = pin!(stop_requested()?);
    let bookie = tokio::select! {
        biased;
        () = &mut stop => return Ok(()),
        bookie = start(settings) => bookie?,
    };
    let announce = async {
        bookie.registered().await;
        info!("bookie {} is registered, and serving on port {}", bookie.id(), bookie.port());
        std::future::pending().await
    };
    let outcome = tokio::select! {
        biased;
        reason = bookie.failed() => Err(DiskFailed(reason).into()),
        () = stop => Ok(()),
        never = announce => never,
    };
    bookie.stop().await;
    outcome.inspect(|()| info!("stopped"))
}

fn log(remarks: &Remarks) {
    if !remarks.ignored.is_empty() {
        info!("ignoring settings that have no effect on Bursar: {}", remarks.ignored.join(", "));
    }
    for warning in &remarks.warnings {
        warn!("{warning}");
    }
}

async fn start(settings: Settings) -> Result<Bookie> {
    let env = Env::system();
    let options = ConnectOptions {
        session_timeout: settings.session_timeout,
        connect_timeout: settings.session_timeout,
        ..ConnectOptions::default()
    };
    let metadata =
        Metadata::connect(&settings.metadata_uri, options, &env).await.map_err(explain)?;
    let started = Bookie::start(settings.bookie, metadata.clone(), env, Arc::new(SystemDisk)).await;
    if started.is_err() {
        metadata.close().await;
    }
    Ok(started.map_err(|error| CannotStart(error.to_string()))?)
}

fn explain(error: bursar_metadata::Error) -> Error {
    match error {
        bursar_metadata::Error::Invalid(_) => anyhow!("metadataServiceUri: {error}"),
        bursar_metadata::Error::NoCluster(_) => {
            CannotStart(format!("{error} with `bursar init`")).into()
        }
        _ => CannotStart(error.to_string()).into(),
    }
}
