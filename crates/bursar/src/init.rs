use std::io::{self, Write};

use anyhow::{Context, Result};
use bursar_runtime::Env;

use crate::target::TargetArgs;

#[derive(clap::Args)]
#[command(mut_arg("metadata", |flag| flag.help(METADATA_HELP)))]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
}

const METADATA_HELP: &str = "Where the metadata goes, such as zk://zk1:2181/ledgers [default: that \
                             in --conf, else BURSAR_METADATA]";

pub async fn run(args: Args) -> Result<()> {
    let cluster = args.target.named()?.context("name the cluster with --metadata or --conf")?;
    let metadata = cluster.create(&Env::system()).await?;
    metadata.close().await;
    Ok(writeln!(io::stdout(), "The cluster at {} is ready for bookies.", metadata.location())?)
}
