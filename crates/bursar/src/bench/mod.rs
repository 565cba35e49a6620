//! A load generator. Entry `i` of the load goes to ledger `i mod n`.

mod adds;
mod direct;
mod link;
mod payloads;
mod reads;
mod report;
mod socket;
mod via_client;

use std::path::PathBuf;

use anyhow::Result;
use bursar_metadata::BookieId;
use bursar_protocol::DEFAULT_MAX_FRAME_BYTES;
use clap::value_parser;
use futures::{StreamExt, TryStreamExt, stream};

use crate::target::{QuorumArgs, TargetArgs};

/// Leaves room in a frame for what surrounds a payload.
const MAX_SIZE: u64 = DEFAULT_MAX_FRAME_BYTES as u64 - 256;
/// How many ledgers are created, closed or deleted at a time.
const METADATA_CONCURRENCY: usize = 512;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    quorum: QuorumArgs,
    #[command(flatten)]
    load: Load,
    /// Skip the client, and load this one bookie, Bursar's or BookKeeper's
    #[arg(long, value_name = "ID", conflicts_with = "quorum", help_heading = ONE_BOOKIE)]
    bookie: Option<BookieId>,
    #[command(flatten)]
    direct: direct::Args,
}

const ONE_BOOKIE: &str = "Straight at one bookie";

#[derive(clap::Args)]
struct Load {
    /// How many ledgers to interleave
    #[arg(long, value_name = "N", default_value_t = 1)]
    #[arg(value_parser = value_parser!(u64).range(1..=1_000_000))]
    ledgers: u64,
    /// Each entry's payload
    #[arg(long, value_name = "BYTES", default_value_t = 1024)]
    #[arg(value_parser = value_parser!(u64).range(..=MAX_SIZE))]
    size: u64,
    /// How many entries to add in all
    #[arg(long, value_name = "N", default_value_t = 200_000)]
    #[arg(value_parser = value_parser!(u64).range(1..=1 << 40))]
    count: u64,
    /// The most adds in flight
    #[arg(long, value_name = "N", default_value_t = 10_000)]
    #[arg(value_parser = value_parser!(u64).range(1..))]
    window: u64,
    /// Do not read the entries back
    #[arg(long)]
    no_read: bool,
    /// Keep the ledgers instead of deleting them, and write their ids to FILE
    #[arg(long, value_name = "FILE")]
    keep: Option<PathBuf>,
    /// Print one JSON object for each phase
    #[arg(long)]
    json: bool,
}

impl Load {
    /// How many entries the ledger of this index gets.
    fn entries_of(&self, index: usize) -> u64 {
        self.count.saturating_sub(index as u64).div_ceil(self.ledgers)
    }
}

pub async fn run(args: Args) -> Result<()> {
    let target = args.target.resolve()?;
    match args.bookie {
        Some(bookie) => direct::run(&target.cluster, &bookie, &args.load, &args.direct).await,
        None => {
            let quorum = args.quorum.resolve(&target)?;
            target
                .with_client(async |client| via_client::run(client, quorum, &args.load).await)
                .await
        }
    }
}

/// Does a piece of metadata work for each item, many at a time, and keeps the items' order.
async fn for_each<I, T, E, F>(
    items: impl IntoIterator<Item = I>,
    work: impl FnMut(I) -> F,
) -> Result<Vec<T>>
where
    F: Future<Output = Result<T, E>>,
    E: Into<anyhow::Error>,
{
    let outcomes = stream::iter(items).map(work).buffered(METADATA_CONCURRENCY);
    outcomes.try_collect().await.map_err(Into::into)
}
