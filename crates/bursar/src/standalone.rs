use std::io::{self, Write};
use std::pin::pin;

use anyhow::Result;
use bursar_admin::Admin;
use bursar_http::Subject;
use bursar_local::Cluster;
use bursar_repair::AutorecoveryConfig;

use crate::exit::{CannotStart, DiskFailed};
use crate::signals::stop_requested;
use crate::{http, open_files};

/// Where the standalone keeps its data, and where other commands look for it.
pub const DIRECTORY: &str = "bursar-data";
/// In that directory: opens the guarded admin routes.
const TOKEN_FILE: &str = "http-token";

#[derive(clap::Args)]
pub struct Args {
    /// How many bookies to run [default: as many as last time, or 3]
    #[arg(long, value_name = "N")]
    bookies: Option<usize>,
    /// Keep the metadata there, such as zk://localhost:2181/ledgers [default: as last time, or an
    /// SQLite file with the data]
    #[arg(long, value_name = "URI")]
    metadata: Option<String>,
    /// Serve the status page, the metrics and the admin routes on this loopback port [default: a
    /// free one]
    #[arg(long, value_name = "PORT")]
    http_port: Option<u16>,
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
    let token_file = cluster.directory().join(TOKEN_FILE);
    let port = http::bind_private(args.http_port.unwrap_or(0), &token_file).await?;
    let (client, page) = (cluster.client().await?, port.url());
    let admin = Admin::new(client.clone(), client.metadata_store().clone(), client.env().clone());
    let server = port.serve(Subject { admin, bookies: cluster.monitors() });
    cluster.autorecovery().into_iter().for_each(|repair| server.include_repair(repair));
    // The cluster is of use even if nobody is listening.
    let _ = greet(&cluster, &page, &mut io::stdout().lock());
    let outcome = tokio::select! {
        biased;
        reason = cluster.failed() => Err(DiskFailed(reason).into()),
        () = stop => Ok(()),
    };
    drop(server);
    client.close().await;
    cluster.stop().await;
    outcome
}

fn greet(cluster: &Cluster, page: &str, out: &mut impl Write) -> io::Result<()> {
    writeln!(out, "Bursar is ready.\n")?;
    writeln!(out, "  data      {}", cluster.directory().display())?;
    writeln!(out, "  metadata  {}", cluster.metadata_uri())?;
    writeln!(out, "  status    {page}")?;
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
