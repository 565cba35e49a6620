//! The load straight at one bookie, and the metadata that it needs.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use bursar_metadata::{BookieId, LedgerMetadata, LedgerState, Metadata, Quorum, Versioned};
use bursar_protocol::{DigestType, Wire};
use bursar_runtime::Env;
use clap::value_parser;

use super::link::Link;
use super::reads::Span;
use super::report::{load_ids, save_ids};
use super::{Load, MAX_SIZE, ONE_BOOKIE, adds, for_each, reads};
use crate::settings::ClusterSettings;

#[derive(clap::Args)]
#[group(id = "direct", requires = "bookie")]
#[command(next_help_heading = ONE_BOOKIE)]
pub struct Args {
    /// The wire protocol
    #[arg(long, value_enum, default_value_t = Protocol::V2)]
    pub protocol: Protocol,
    /// Pace the adds, and count latency from when each was due
    #[arg(long, value_name = "PER_SECOND", value_parser = value_parser!(u64).range(1..))]
    pub rate: Option<u64>,
    /// Read in batches of this many entries; v2 only
    #[arg(long, value_name = "N", value_parser = value_parser!(u32).range(1..=i32::MAX.into()))]
    pub batch: Option<u32>,
    /// The most read requests in flight
    #[arg(long, value_name = "N", default_value_t = 100)]
    #[arg(value_parser = value_parser!(u32).range(1..))]
    pub read_window: u32,
    /// Add nothing, and read the kept ledgers whose ids are in FILE
    #[arg(long, value_name = "FILE", conflicts_with_all = ["keep", "no_read", "rate"])]
    from: Option<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Protocol {
    V2,
    V3,
}

impl Protocol {
    pub fn wire(self, txn: u64) -> Wire {
        match self {
            Self::V2 => Wire::V2 { version: 2 },
            Self::V3 => Wire::V3 { txn },
        }
    }
}

pub async fn run(
    cluster: &ClusterSettings,
    bookie: &BookieId,
    load: &Load,
    args: &Args,
) -> Result<()> {
    ensure!(
        args.batch.is_none() || args.protocol == Protocol::V2,
        "only protocol v2 has batch reads; leave out --batch or --protocol"
    );
    let metadata = cluster.connect(&Env::system()).await?;
    let outcome = async {
        let address = metadata.bookie_address(bookie).await?;
        let link = Link::connect(&address, &cluster.security);
        match &args.from {
            Some(path) => read_kept(&metadata, link, path, load, args).await,
            None => load_new(&metadata, bookie, link, load, args).await,
        }
    };
    let outcome = outcome.await;
    metadata.close().await;
    outcome
}

async fn load_new(
    metadata: &Metadata,
    bookie: &BookieId,
    link: impl Future<Output = Result<Link>>,
    load: &Load,
    args: &Args,
) -> Result<()> {
    let new =
        LedgerMetadata::new(Quorum::new(1, 1, 1)?, vec![bookie.clone()], DigestType::Dummy, b"");
    let mut ledgers = for_each(0..load.ledgers, |_| metadata.create_ledger(new.clone())).await?;
    ledgers.sort_by_key(|ledger| ledger.value.id);
    let ids: Vec<_> = ledgers.iter().map(|ledger| ledger.value.id).collect();
    let span = |(index, &ledger)| Span { ledger, first: 0, count: load.entries_of(index) };
    let spans: Vec<_> = ids.iter().enumerate().map(span).collect();

    let outcome = async {
        let mut link = link.await?;
        adds::run(&mut link, &ids, load, args)?;
        if !load.no_read {
            reads::run(&mut link, &spans, load.size, args, load.json)?;
        }
        if let Some(path) = &load.keep {
            let ends = ledgers.into_iter().zip(&spans);
            for_each(ends, |(ledger, span)| close(metadata, ledger, span.count, load.size)).await?;
            save_ids(path, &ids)?;
        }
        Ok(())
    };
    let outcome: Result<()> = outcome.await;
    if outcome.is_ok() && load.keep.is_some() {
        return outcome;
    }
    outcome.and(for_each(ids, |id| metadata.delete_ledger(id)).await.map(drop))
}

async fn close(
    metadata: &Metadata,
    mut ledger: Versioned<LedgerMetadata>,
    entries: u64,
    size: u64,
) -> Result<()> {
    let (last_entry, length) = (entries.checked_sub(1), entries * size);
    ledger.value.state = LedgerState::Closed { last_entry, length };
    metadata.update_ledger(&ledger.value, ledger.version).await?;
    Ok(())
}

async fn read_kept(
    metadata: &Metadata,
    link: impl Future<Output = Result<Link>>,
    path: &Path,
    load: &Load,
    args: &Args,
) -> Result<()> {
    let ids = load_ids(path)?;
    let ledgers = for_each(&ids, |&id| metadata.ledger(id)).await?;
    let (mut spans, mut size) = (Vec::new(), None);
    for (id, ledger) in ids.into_iter().zip(ledgers) {
        let Some(LedgerMetadata {
            state: LedgerState::Closed { last_entry, length },
            quorum,
            credentials,
            ..
        }) = ledger.map(|found| found.value)
        else {
            bail!("ledger {id} is missing or open; give --from the ids that --keep wrote");
        };
        ensure!(
            quorum.ensemble == 1 && credentials.is_some_and(|c| c.digest == DigestType::Dummy),
            "ledger {id} was written through a client; --from reads only those kept with --bookie"
        );
        if let Some(count) = last_entry.map(|last| last + 1) {
            spans.push(Span { ledger: id, first: 0, count });
            size = Some(MAX_SIZE.min(length / count));
        }
    }
    let size = size.with_context(|| format!("{} names no entries to read", path.display()))?;
    reads::run(&mut link.await?, &spans, size, args, load.json)
}
