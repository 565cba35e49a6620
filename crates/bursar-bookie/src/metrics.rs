//! What a bookie's connections count.

use bursar_runtime::metrics::{Counter, Exposition, Gauge, Latency};

/// A bookie's traffic since it started. Latencies run from the socket read that brought a request
/// to the moment when its reply is ready to send.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Metrics {
    /// Adds, until they are synced or refused.
    pub adds: Latency,
    /// Reads, once for each entry returned. Long polls are left out.
    pub reads: Latency,
    /// The same, once for each request.
    pub read_requests: Latency,
    /// The bytes of the entries taken, with their headers and digests.
    pub written_bytes: Counter,
    /// Those of the entries returned.
    pub read_bytes: Counter,
    /// Open connections.
    pub connections: Gauge,
    /// Connections let in without credentials while a cluster is being secured.
    pub unauthenticated_connections: Counter,
    /// Connections refused for their credentials, or for having none.
    pub refused_handshakes: Counter,
    pub(crate) cache_hits: Counter,
    pub(crate) cache_misses: Counter,
    pub(crate) throttles: Counter,
    pub(crate) adds_in_progress: Gauge,
    pub(crate) reads_in_progress: Gauge,
    pub(crate) blocked_writers: Gauge,
    pub(crate) blocked_readers: Gauge,
}

impl Metrics {
    /// An add is staged in the step that reads it, and a reply is queued in the step that makes
    /// it. So several of BookKeeper's stages are one here.
    pub(crate) fn export(&self, out: &mut Exposition) {
        for (name, help, latency) in [
            ("bookkeeper_server_ADD_ENTRY", "Adds", &self.adds),
            ("bookkeeper_server_ADD_ENTRY_REQUEST", "Adds", &self.adds),
            ("bookie_journal_JOURNAL_ADD_ENTRY", "Adds", &self.adds),
            ("bookkeeper_server_READ_ENTRY", "Reads, by entry", &self.reads),
            ("bookie_read_entry", "Reads, by entry", &self.reads),
            ("bookkeeper_server_READ_ENTRY_REQUEST", "Reads, by request", &self.read_requests),
        ] {
            out.latency(name, help, latency);
        }
        for (name, help, counter) in [
            ("bookie_WRITE_BYTES", "Bytes of entries taken", &self.written_bytes),
            ("bookie_READ_BYTES", "Bytes of entries returned", &self.read_bytes),
            ("bookie_read_cache_hits", "Entries read from memory", &self.cache_hits),
            ("bookie_read_cache_misses", "Entries that waited for the disk", &self.cache_misses),
            ("bookie_throttled_write_requests", "Pauses for a full batch", &self.throttles),
            (
                "bookie_unauthenticated_connections",
                "Let in without credentials",
                &self.unauthenticated_connections,
            ),
            (
                "bookie_refused_handshakes",
                "Connections refused at the handshake",
                &self.refused_handshakes,
            ),
        ] {
            out.counter(name, help, counter.get());
        }
        let queued = self.adds_in_progress.get() as f64;
        out.gauge("bookie_journal_JOURNAL_QUEUE_SIZE", "Adds not yet synced", queued);
        out.scoped("bookkeeper_server_", &[], |out| {
            for (name, help, gauge) in [
                ("ADD_ENTRY_IN_PROGRESS", "Adds not yet synced", &self.adds_in_progress),
                ("READ_ENTRY_IN_PROGRESS", "Requests waiting on disk", &self.reads_in_progress),
                ("ADD_ENTRY_BLOCKED", "Connections paused by a journal", &self.blocked_writers),
                ("READ_ENTRY_BLOCKED", "Connections with reads held back", &self.blocked_readers),
                ("ACTIVE_CHANNEL_COUNT", "Open connections", &self.connections),
            ] {
                out.gauge(name, help, gauge.get() as f64);
            }
        });
    }
}
