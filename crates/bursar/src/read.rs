//! `bursar read` and `bursar tail`.

use std::io::{self, BufWriter, Write};

use anyhow::Result;
use bursar_client::{Client, DigestType, Entry, EntryId, LedgerId, OpenLedger};
use bursar_protocol::MAX_ID;
use futures::{FutureExt, Stream, StreamExt};

use crate::output::was_read;
use crate::records::{BUFFER_BYTES, Format};
use crate::target::{PasswordArgs, TargetArgs};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    source: Source,
    /// If the ledger is open, first fence its writer and close it
    #[arg(long)]
    recover: bool,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(clap::Args)]
pub struct TailArgs {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    target: TargetArgs,
}

#[derive(clap::Args)]
struct Source {
    /// The ledger, as `bursar write` printed it
    #[arg(value_parser = clap::value_parser!(u64).range(..=MAX_ID))]
    id: LedgerId,
    /// The first entry to print
    #[arg(long, value_name = "ENTRY", default_value_t = 0)]
    from: EntryId,
    /// The digest of a ledger whose metadata, in format 1, does not name it
    #[arg(long, value_enum, default_value_t = Digest::Crc32)]
    digest: Digest,
    #[command(flatten)]
    password: PasswordArgs,
    #[command(flatten)]
    format: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Digest {
    Crc32,
    Crc32c,
    Mac,
    Dummy,
}

impl Source {
    fn open(&self, client: &Client) -> OpenLedger {
        client.open(self.id).password(self.password.bytes()).digest(match self.digest {
            Digest::Crc32 => DigestType::Crc32,
            Digest::Crc32c => DigestType::Crc32c,
            Digest::Mac => DigestType::Mac,
            Digest::Dummy => DigestType::Dummy,
        })
    }
}

pub async fn run(Args { source, recover, target }: Args) -> Result<()> {
    let read = async |client: &Client| {
        let open = source.open(client);
        let reader = if recover { open.recover() } else { open }.await?;
        // Asked first: a ledger that closes during the read may have more than was printed.
        let was_closed = reader.is_closed();
        if print(reader.read(source.from..), source.format).await? && !was_closed {
            let advice = "more may follow; --recover stops its writer and closes it";
            writeln!(io::stderr(), "note: ledger {} is open, so {advice}", source.id)?;
        }
        Ok(())
    };
    target.resolve()?.with_client(read).await
}

pub async fn tail(TailArgs { source, target }: TailArgs) -> Result<()> {
    let follow = async |client: &Client| {
        let reader = source.open(client).await?;
        print(reader.tail(source.from), source.format).await.map(drop)
    };
    target.resolve()?.with_client(follow).await
}

/// False if whoever reads the output has gone.
async fn print(
    entries: impl Stream<Item = bursar_client::Result<Entry>> + Unpin,
    format: Format,
) -> Result<bool> {
    was_read(copy_out(entries, format).await)
}

/// Flushes whenever it has to wait.
async fn copy_out(
    mut entries: impl Stream<Item = bursar_client::Result<Entry>> + Unpin,
    format: Format,
) -> Result<()> {
    let mut output = BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock());
    loop {
        let next = match entries.next().now_or_never() {
            Some(next) => next,
            None => {
                output.flush()?;
                entries.next().await
            }
        };
        let Some(entry) = next else { return Ok(output.flush()?) };
        format.write(&mut output, &entry?.payload)?;
    }
}
