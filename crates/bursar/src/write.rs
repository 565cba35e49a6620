use std::io::{self, BufReader, Write};

use anyhow::{Context, Result};
use bursar_client::{Error, Writer};

use crate::records::{BUFFER_BYTES, Format};
use crate::target::{PasswordArgs, QuorumArgs, TargetArgs};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    password: PasswordArgs,
    #[command(flatten)]
    quorum: QuorumArgs,
    #[command(flatten)]
    format: Format,
}

pub async fn run(args: Args) -> Result<()> {
    let target = args.target.resolve()?;
    let quorum = args.quorum.resolve(&target)?;
    target
        .with_client(async |client| {
            let create = client.create().quorum(quorum.ensemble, quorum.write, quorum.ack);
            let writer = create.password(args.password.bytes()).await?;
            let id = writer.id();
            let appended = append_input(&writer, args.format).await;
            writer.close().await.with_context(|| {
                format!(
                    "ledger {id} is incomplete (`bursar read {id} --recover` shows what it has)"
                )
            })?;
            appended
        })
        .await
}

async fn append_input(writer: &Writer, format: Format) -> Result<()> {
    let id = writer.id();
    writeln!(io::stdout(), "{id}").with_context(|| format!("cannot print ledger {id}'s id"))?;

    let mut input = BufReader::with_capacity(BUFFER_BYTES, io::stdin().lock());
    let (mut entry, limit, noun) = (Vec::new(), writer.max_entry_bytes(), format.noun());
    for number in 1u64.. {
        let stopped = || format!("ledger {id} is closed with everything before {noun} {number}");
        if !format.read(&mut input, limit, &mut entry).with_context(stopped)? {
            break;
        }
        // Closing waits for every receipt.
        writer.send(&entry).await.map_err(Error::from)?;
    }
    Ok(())
}
