//! A follower: it applies a ledger's entries to its own state as they are confirmed.
//!
//!     cargo run --example follower -- METADATA_URI LEDGER_ID [FIRST_ENTRY]
//!
//! To try it, run `bursar standalone`, which prints the URI, and type lines into `bursar write`,
//! which prints the id.

use std::error::Error;

use bursar_client::{Client, Entry, EntryId, LedgerId};
use futures::TryStreamExt;

/// Stands for your own state. Store `next` atomically with the rest: after a restart, each entry
/// is then applied exactly once.
struct Replica {
    next: EntryId,
    bytes: usize,
}

impl Replica {
    fn apply(&mut self, entry: &Entry) {
        println!("{}: {}", entry.id, String::from_utf8_lossy(&entry.payload));
        self.bytes += entry.payload.len();
        self.next = entry.id + 1;
    }
}

/// Returns when the ledger is closed. The stream outlasts failed and restarted bookies by itself,
/// so an error is not worth a retry.
async fn follow(client: &Client, id: LedgerId, replica: &mut Replica) -> bursar_client::Result<()> {
    // To take over from a writer that has died, open with `.recover()`: that closes the ledger.
    let reader = client.open(id).await?;
    let mut entries = reader.tail(replica.next);
    while let Some(entry) = entries.try_next().await? {
        replica.apply(&entry);
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<(), Box<dyn Error>> {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let (uri, id, next) = match &arguments[..] {
        [uri, id] => (uri, id.parse()?, 0),
        [uri, id, next] => (uri, id.parse()?, next.parse()?),
        _ => return Err("usage: follower METADATA_URI LEDGER_ID [FIRST_ENTRY]".into()),
    };
    let mut replica = Replica { next, bytes: 0 };
    let client = Client::connect(uri).await?;
    let outcome = follow(&client, id, &mut replica).await;
    client.close().await;
    outcome?;
    println!("closed before entry {}; applied {} bytes", replica.next, replica.bytes);
    Ok(())
}
