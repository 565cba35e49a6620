use std::io::{self, BufWriter, ErrorKind, Write};

use anyhow::Result;
use bursar_client::{LedgerId, Reader};
use bursar_protocol::MAX_ID;
use futures::{FutureExt, StreamExt};

use crate::records::{BUFFER_BYTES, Format};
use crate::target::{PasswordArgs, TargetArgs};

#[derive(clap::Args)]
pub struct Args {
    /// The ledger, as `bursar write` printed it
    #[arg(value_parser = clap::value_parser!(u64).range(..=MAX_ID))]
    id: LedgerId,
    /// If the ledger is open, first fence its writer and close it
    #[arg(long)]
    recover: bool,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    password: PasswordArgs,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args) -> Result<()> {
    let target = args.target.resolve()?;
    target
        .with_client(async |client| {
            let open = client.open(args.id).password(args.password.bytes());
            let reader = if args.recover { open.recover() } else { open }.await?;
            // Asked first: a ledger that closes during the read may have more than was printed.
            let was_closed = reader.is_closed();
            if let Err(error) = print(&reader, args.format).await {
                return match error.downcast_ref::<io::Error>().map(io::Error::kind) {
                    Some(ErrorKind::BrokenPipe) => Ok(()),
                    Some(_) => Err(error.context("cannot write to standard output")),
                    None => Err(error),
                };
            }
            if !was_closed {
                let advice = "more may follow; --recover stops its writer and closes it";
                writeln!(io::stderr(), "note: ledger {} is open, so {advice}", args.id)?;
            }
            Ok(())
        })
        .await
}

async fn print(reader: &Reader, format: Format) -> Result<()> {
    let mut output = BufWriter::with_capacity(BUFFER_BYTES, io::stdout().lock());
    let mut entries = reader.read(0..);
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
