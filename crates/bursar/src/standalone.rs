use std::io::{self, Write};
use std::pin::pin;

use anyhow::Result;
use bursar_local::Cluster;
use bursar_repair::AutorecoveryConfig;

use crate::exit::{CannotStart, DiskFailed};
use crate::open_files;
use crate::signals::stop_requested;

/// Where the standalone keeps its data, and where other commands look for it.
pub const DIRECTORY: &str = "bursar-data";

#[derive(clap::Args)]
pub struct Args {
    /// How many bookies to run [default: as many as last time, or 3]
    #[arg(long, value_name = "N")]
    bookies: Option<usize>,
    /// Keep the metadata there, such as zk://localhost:2181/ledgers [default: as last time, or an
    /// SQLite file with the data]
    #[arg(long, value_name = "URI")]
    metadata: Option<String>,
}

pub async fn run(args: Args) -> Result<()> {
    open_files::raise_limit()?;
    let mut builder = Cluster::builder()
        .directory(std::env::current_dir()?.join(DIRECTORY))
        .autorecovery(AutorecoveryConfig::default());
    if let Some(count) = args.bookies {
        builder = builder.bookies(count);
    }
    if let Some(uri) = args.metadata {
        builder = builder.metadata(uri);
    }

    let mut stop = pin!(stop_requested()?);
    let cluster = tokio::select! {
        biased;
        () = &mut stop => return Ok(()),
        cluster = builder.start() => cluster.map_err(|error| CannotStart(error.to_string()))?,
    };
    // The cluster is of use even if nobody is listening.
    let _ = greet(&cluster, &mut io::stdout().lock());
    let outcome = tokio::select! {
        biased;
        reason = cluster.failed() => Err(DiskFailed(reason).into()),
        () = stop => Ok(()),
    };
    cluster.stop().await;
    outcome
}

fn greet(cluster: &Cluster, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "Bursar is ready.\n")?;
    writeln!(out, "  data      {}", cluster.directory().display())?;
    writeln!(out, "  metadata  {}", cluster.metadata_uri())?;
    for (id, port) in cluster.bookies() {
        writeln!(out, "  bookie    {id} on 127.0.0.1:{port}")?;
    }
    writeln!(out, "\nIn another terminal, in this directory, try:\n")?;
    writeln!(out, "  seq 1 1000000 | bursar write    # prints the ledger's id")?;
    writeln!(out, "  bursar read ID")?;
    writeln!(out, "  bursar status")?;
    writeln!(out, "  bursar bench")?;
    writeln!(out, "\nPress Ctrl-C to stop.")
}
