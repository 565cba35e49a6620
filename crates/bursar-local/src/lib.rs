//! A Bursar cluster inside one process: real bookies, on real disks and free loopback ports.
//!
//! ```
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let mut cluster = bursar_local::Cluster::start(3).await?;
//! let client = cluster.client().await?;
//!
//! let writer = client.create().await?;
//! let entry = writer.append("on two disks at least").await?;
//! let ledger = writer.close().await?;
//!
//! cluster.kill(0).await;
//! let reader = client.open(ledger.id).await?;
//! assert_eq!(reader.read_entry(entry).await?.payload, "on two disks at least");
//! cluster.restart(0).await?;
//! # Ok(())
//! # }
//! ```

mod builder;
mod cluster;
mod directory;
mod error;
mod healer;
mod member;
mod monitors;

pub use builder::Builder;
pub use bursar_repair::AutorecoveryConfig;
pub use cluster::Cluster;
pub use directory::Saved;
pub use error::Error;
