use std::io::{self, Write};

use anyhow::Result;
use bursar_metadata::{ConnectOptions, Metadata};
use bursar_runtime::Env;

#[derive(clap::Args)]
pub struct Args {
    /// Where the metadata goes, such as zk://zk1:2181/ledgers
    #[arg(long, value_name = "URI", env = "BURSAR_METADATA")]
    metadata: String,
}

pub async fn run(args: Args) -> Result<()> {
    let options = ConnectOptions { create: true, ..ConnectOptions::default() };
    let metadata = Metadata::connect(&args.metadata, options, &Env::system()).await?;
    metadata.close().await;
    Ok(writeln!(io::stdout(), "The cluster at {} is ready for bookies.", metadata.location())?)
}
