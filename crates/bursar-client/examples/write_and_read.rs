//! Writes a ledger with pipelined appends, closes it and reads it back.
//!
//!     cargo run -p bursar-client --example write_and_read

use bursar_client::Client;
use futures::TryStreamExt;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    // Three bookies in this process. For a real cluster, give a URI such as zk://zk1:2181/ledgers.
    let cluster = bursar_local::Cluster::start(3).await?;
    let client = Client::connect(cluster.metadata_uri()).await?;

    let writer = client.create().quorum(3, 3, 2).custom("app", "example").await?;
    writer.append("durable when this returns").await?;
    for number in 1..=5 {
        // This waits only for room. Await the receipt to know that the entry is durable.
        let _receipt = writer.send(format!("pipelined {number}")).await?;
    }
    // Closing waits for every entry, and fails if any did.
    let ledger = writer.close().await?;

    let mut entries = client.open(ledger.id).await?.read(..);
    while let Some(entry) = entries.try_next().await? {
        println!("{}: {}", entry.id, String::from_utf8_lossy(&entry.payload));
    }

    client.close().await;
    cluster.stop().await;
    Ok(())
}
