use std::fmt;

use bursar_runtime::metrics::{Counter, Exposition, Latency};

use crate::Client;

/// What a client's writers and readers have done since it connected. `Display` prints it as
/// Prometheus text, for a `/metrics` page of your own.
///
/// ```
/// # #[tokio::main] async fn main() -> Result<(), Box<dyn std::error::Error>> {
/// # let cluster = bursar_local::Cluster::start(3).await?;
/// # let client = cluster.client().await?;
/// let writer = client.create().await?;
/// writer.append("counted").await?;
/// writer.close().await?;
///
/// let appends = client.metrics().appends.succeeded.total();
/// assert_eq!(appends.count(), 1);
/// println!("median: {:?} µs", appends.quantile(0.5));
/// assert!(client.metrics().to_string().contains("bookkeeper_client_WRITE_BYTES 7\n"));
/// # Ok(())
/// # }
/// ```
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Metrics {
    /// Entries, from when they are sent until they are acknowledged or their writer fails.
    pub appends: Latency,
    /// The payload bytes of the entries sent, each counted once.
    pub appended_bytes: Counter,
    /// How often a writer has set out to replace bookies.
    pub ensemble_changes: Counter,
    /// Readers' waits for bookies. Entries that were read ahead in time cause none.
    pub read_waits: Latency,
    /// Sound entries received from bookies.
    pub read_entries: Counter,
    /// Their payload bytes.
    pub read_bytes: Counter,
    /// How often a reader has asked another bookie because one was slow.
    pub speculative_reads: Counter,
}

impl fmt::Display for Metrics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut out = Exposition::default();
        out.scoped("bookkeeper_client_", &[], |out| {
            out.latency("ADD_ENTRY", "Appends", &self.appends);
            out.latency("READ_ENTRY", "Readers' waits for bookies", &self.read_waits);
            for (name, help, counter) in [
                ("WRITE_BYTES", "Payload bytes sent", &self.appended_bytes),
                ("NUM_ENSEMBLE_CHANGE", "Changes of bookies", &self.ensemble_changes),
                ("READ_ENTRIES", "Entries received", &self.read_entries),
                ("READ_BYTES", "Payload bytes received", &self.read_bytes),
                ("SPECULATIVE_READ_COUNT", "Reads around slow bookies", &self.speculative_reads),
            ] {
                out.counter(name, help, counter.get());
            }
        });
        out.fmt(f)
    }
}

impl Client {
    /// What this client and its clones have done so far.
    pub fn metrics(&self) -> &Metrics {
        &self.0.metrics
    }
}
