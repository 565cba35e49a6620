//! `ls`, `show` and `rm`, which need only the metadata store.

use std::io::{self, BufWriter, Write};

use anyhow::{Result, ensure};
use bursar_client::{
    BookieId, Client, DigestType, Error, Fragment, LedgerId, LedgerMetadata, LedgerState, Quorum,
};
use bursar_metadata::Format;
use bursar_protocol::MAX_ID;
use futures::TryStreamExt;
use serde_json::{Map, Value, json};

use crate::output::was_read;
use crate::table::timestamp;
use crate::target::TargetArgs;

#[derive(clap::Args)]
pub struct Args {
    /// Print JSON, an object a line
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(clap::Args)]
pub struct LedgerArgs {
    /// The ledger, as `bursar ls` prints it
    #[arg(value_parser = clap::value_parser!(u64).range(..=MAX_ID))]
    id: LedgerId,
    #[command(flatten)]
    common: Args,
}

impl Args {
    /// Lends `work` a client and standard output. What it printed before an error is kept.
    async fn run(
        self,
        work: impl AsyncFnOnce(&Client, &mut dyn Write) -> Result<()>,
    ) -> Result<()> {
        let print = async |client: &Client| {
            let mut output = BufWriter::new(io::stdout().lock());
            work(client, &mut output).await?;
            Ok(output.flush()?)
        };
        self.target
            .resolve()?
            .with_client(async |client| was_read(print(client).await).map(drop))
            .await
    }
}

pub async fn list(args: Args) -> Result<()> {
    let json = args.json;
    args.run(async |client, output| {
        let mut ids = client.list_ledgers().await?;
        while let Some(id) = ids.try_next().await? {
            if json {
                writeln!(output, "{}", json!({ "id": id }))
            } else {
                writeln!(output, "{id}")
            }?;
        }
        Ok(())
    })
    .await
}

pub async fn show(LedgerArgs { id, common }: LedgerArgs) -> Result<()> {
    let json = common.json;
    common
        .run(async |client, output| {
            let ledger = client.ledger_metadata(id).await?;
            Ok(if json {
                writeln!(output, "{}", to_json(&ledger))
            } else {
                describe(&ledger, &id.to_string(), output)
            }?)
        })
        .await
}

pub async fn remove(LedgerArgs { id, common }: LedgerArgs) -> Result<()> {
    let json = common.json;
    common
        .run(async |client, output| {
            ensure!(client.delete(id).await?, Error::NoSuchLedger { ledger: id });
            if json {
                writeln!(output, "{}", json!({ "id": id, "deleted": true }))?;
            }
            Ok(())
        })
        .await
}

pub fn describe(ledger: &LedgerMetadata, id: &str, output: &mut dyn Write) -> io::Result<()> {
    let mut line = |label: &str, value: &str| writeln!(output, "{label:<9} {value}");
    line("ledger", id)?;
    line("state", state_name(ledger.state))?;
    if let Some((entries, bytes)) = extent(ledger.state) {
        line("entries", &entries.to_string())?;
        line("bytes", &bytes.to_string())?;
    }
    let Quorum { ensemble, write, ack } = ledger.quorum;
    line("quorum", &format!("{ensemble},{write},{ack}"))?;
    line("digest", digest_name(ledger).unwrap_or("not recorded"))?;
    if let Some(created) = timestamp(ledger.created_millis) {
        line("created", &created)?;
    }
    for fragment in &ledger.fragments {
        line(
            "bookies",
            &format!("from entry {}: {}", fragment.first_entry, names(fragment).join(" ")),
        )?;
    }
    // Escaped, since anybody may have written them and a terminal would obey their controls.
    for (key, value) in &ledger.custom {
        let value = match str::from_utf8(value) {
            Ok(text) => format!("{text:?}"),
            Err(_) => format!("0x{}", hex::encode(value)),
        };
        line("custom", &format!("{} = {value}", key.escape_debug()))?;
    }
    Ok(())
}

pub fn to_json(ledger: &LedgerMetadata) -> Value {
    let Quorum { ensemble, write, ack } = ledger.quorum;
    let (entries, bytes) = extent(ledger.state).unzip();
    let fragment = |it: &Fragment| json!({ "first_entry": it.first_entry, "bookies": names(it) });
    let custom = ledger.custom.iter().map(|(key, value)| match str::from_utf8(value) {
        Ok(text) => (key.clone(), json!(text)),
        Err(_) => (key.clone(), json!({ "hex": hex::encode(value) })),
    });
    json!({
        "id": ledger.id,
        "state": state_name(ledger.state),
        "entries": entries,
        "bytes": bytes,
        "quorum": { "ensemble": ensemble, "write": write, "ack": ack },
        "digest": digest_name(ledger),
        "format": match ledger.format {
            Format::V1 => 1,
            Format::V2 => 2,
            Format::V3 => 3,
        },
        "created_ms": ledger.created_millis,
        "fragments": ledger.fragments.iter().map(fragment).collect::<Vec<_>>(),
        "custom": custom.collect::<Map<_, _>>(),
    })
}

pub fn state_name(state: LedgerState) -> &'static str {
    match state {
        LedgerState::Open => "open",
        LedgerState::InRecovery => "in-recovery",
        LedgerState::Closed { .. } => "closed",
    }
}

/// A closed ledger's number of entries, and their bytes.
pub fn extent(state: LedgerState) -> Option<(u64, u64)> {
    let LedgerState::Closed { last_entry, length } = state else { return None };
    Some((last_entry.map_or(0, |last| last + 1), length))
}

fn digest_name(ledger: &LedgerMetadata) -> Option<&'static str> {
    Some(match ledger.credentials.as_ref()?.digest {
        DigestType::Crc32 => "crc32",
        DigestType::Crc32c => "crc32c",
        DigestType::Mac => "mac",
        DigestType::Dummy => "dummy",
    })
}

fn names(fragment: &Fragment) -> Vec<&str> {
    fragment.ensemble.iter().map(BookieId::as_str).collect()
}
