//! An async client for Bursar and Apache BookKeeper clusters.
//!
//! A ledger is a sequence of entries with one writer. An entry is acknowledged once an ack quorum
//! of bookies has synced it to disk, and every entry before it has been acknowledged.
//!
//! ```
//! use bursar_client::Client;
//! use futures::TryStreamExt;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let cluster = bursar_local::Cluster::start(3).await?;
//! # let uri = cluster.metadata_uri();
//! let client = Client::connect(uri).await?; // such as "zk://zk1:2181/ledgers"
//!
//! let writer = client.create().quorum(3, 3, 2).await?;
//! writer.append("durable when this returns").await?;
//! let receipt = writer.send("pipelined").await?;
//! receipt.await?;
//! let metadata = writer.close().await?;
//!
//! let reader = client.open(metadata.id).await?;
//! let mut entries = reader.read(0..);
//! while let Some(entry) = entries.try_next().await? {
//!     println!("{}: {:?}", entry.id, entry.payload);
//! }
//! client.close().await;
//! # Ok(())
//! # }
//! ```

mod address;
mod alarm;
pub mod blocking;
mod client;
mod cluster;
mod error;
mod fault;
#[cfg(test)]
mod fixtures;
mod health;
mod inspect;
mod keys;
mod memory;
mod metrics;
pub mod placement;
mod read;
mod recover;
pub mod replica;
mod replicate;
mod survey;
mod transition;
mod write;

pub use bursar_metadata::{
    BookieId, Fragment, LedgerMetadata, LedgerState, Quorum, Registry, ZooKeeperSecurity,
};
pub use bursar_protocol::{DigestType, EntryId, LedgerId};
pub use bursar_tls as tls;
pub use bursar_transport::auth;
pub use bytes::Bytes;
pub use client::{Client, ClientBuilder};
pub use error::{AppendError, Error, ErrorKind, Result};
pub use inspect::{BookieInfo, EntryList, LedgerIds, ListLedgers};
pub use metrics::Metrics;
pub use read::{Entries, Entry, OpenLedger, Reader, Tail};
pub use write::{AdvancedWriter, CreateLedger, Receipt, Writer};
