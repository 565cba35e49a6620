//! Restores and moves ledgers' copies.
//!
//! [`Autorecovery`] is the daemon. [`Recover`], [`Drain`] and [`Rebalance`] are an operator's jobs,
//! and [`Refill`] is how a bookie mends its own damage. Each works through the caller's
//! [`Client`](bursar_client::Client), with its security settings and placement policy.
//!
//! All of them keep the same rules:
//!
//! - A ledger is worked on under its lock, which Java's workers and every bookie respect.
//! - Metadata names a new member only once that has synced a whole, verified copy.
//! - The last fragment of a ledger that is not closed is never edited.
//!
//! So any of them may be stopped at any point, and run again.
//!
//! ```
//! use bursar_repair::Drain;
//!
//! # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let cluster = bursar_local::Cluster::start(4).await?;
//! # let client = cluster.client().await?;
//! let ledger = client.create().await?.close().await?;
//! let leaving = ledger.fragments[0].ensemble[0].clone();
//!
//! let drain = Drain { bookies: vec![leaving.clone()], ..Drain::default() };
//! let report = drain.start(&client).finished().await?;
//! assert!(report.blocked.is_empty());
//! assert!(!client.ledger_metadata(ledger.id).await?.names(&leaving));
//! # Ok(()) }
//! ```

mod autorecovery;
mod checker;
mod context;
mod copier;
mod error;
mod held;
mod job;
mod mend;
mod metrics;
mod part;
mod refill;
mod throttle;
mod tracker;

pub use autorecovery::{Autorecovery, AutorecoveryConfig, Monitor, Stats};
pub use bursar_metadata::RepairProgress as Progress;
pub use error::{Blocker, Error, Obstacle};
pub use job::{Drain, Job, Load, Move, Rebalance, Recover, Report, cancel_drain, ledgers_on};
pub use refill::Refill;
