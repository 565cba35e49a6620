//! A write-ahead log changes hands: the new leader fences the old one, replays its ledger and goes
//! on in a new one.
//!
//!     cargo run -p bursar-client --example failover

use bursar_client::AppendError;
use futures::TryStreamExt;

#[tokio::main]
async fn main() -> Result<(), Box<dyn std::error::Error>> {
    let cluster = bursar_local::Cluster::start(3).await?;
    let (old_leader, new_leader) = (cluster.client().await?, cluster.client().await?);

    let old_log = old_leader.create().await?;
    old_log.append("set x = 1").await?;
    old_log.append("set y = 2").await?;

    // From here on the ledger's end is fixed, at or past all that its writer had acknowledged.
    let recovered = new_leader.open(old_log.id()).recover().await?;
    let mut entries = recovered.read(..);
    while let Some(entry) = entries.try_next().await? {
        println!("replaying: {}", String::from_utf8_lossy(&entry.payload));
    }
    let new_log = new_leader.create().custom("follows", old_log.id().to_string()).await?;
    new_log.append("set x = 3").await?;

    match old_log.append("set x = 4").await {
        Err(AppendError::Fenced(cause)) => println!("the old leader steps down: {cause}"),
        other => return Err(format!("expected a fence, not {other:?}").into()),
    }

    new_log.close().await?;
    cluster.stop().await;
    Ok(())
}
