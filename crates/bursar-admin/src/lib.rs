//! Each of an operator's tasks as one typed function, for the shell, `bursar status` and HTTP.
//!
//! ```no_run
//! # async fn example(admin: bursar_admin::Admin) -> bursar_admin::Result<()> {
//! for bookie in admin.bookies().await? {
//!     println!("{} is {}", bookie.id, bookie.state);
//! }
//! # Ok(()) }
//! ```

mod bookies;
mod error;
mod ledgers;
mod queue;
mod removal;
mod status;
mod trials;

use bursar_client::Client;
use bursar_metadata::Metadata;
use bursar_runtime::Env;

pub use self::bookies::{Bookie, BookieState, Space};
pub use self::error::{Error, Result};
pub use self::ledgers::Renaming;
pub use self::queue::{QueueFilter, Queued};
pub use self::status::{ClusterInfo, JobStatus, Status};

/// An operator's connection to a cluster. Clones are cheap, and share it.
#[derive(Clone)]
pub struct Admin {
    client: Client,
    metadata: Metadata,
    env: Env,
}

impl Admin {
    /// `client` must have been made on `metadata`. Its security and placement settings apply.
    pub fn new(client: Client, metadata: Metadata, env: Env) -> Self {
        Self { client, metadata, env }
    }

    /// The client, for what it does by itself, such as listing ledgers' ids.
    pub fn client(&self) -> &Client {
        &self.client
    }

    /// The metadata session, for what it does by itself, such as reading cookies.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// Ends the client and its session, for every clone.
    pub async fn close(&self) {
        self.client.close().await;
    }
}

fn as_text<S: serde::Serializer>(value: &impl std::fmt::Display, to: S) -> Result<S::Ok, S::Error> {
    to.collect_str(value)
}
