use bursar_runtime::metrics::{Counter, Exposition, Gauge, Summary};

/// What one daemon has done.
#[derive(Default)]
pub(crate) struct Metrics {
    pub is_auditor: Gauge,
    pub queued: Gauge,
    pub misplaced: Gauge,
    pub audits: Counter,
    pub marked_per_audit: Summary,
    pub ledgers_checked: Counter,
    pub ledgers_repaired: Counter,
    pub failed_attempts: Counter,
    pub entries_written: Counter,
    pub bytes_written: Counter,
    entries_read: Counter,
    batches_read: Summary,
    batches_written: Summary,
}

impl Metrics {
    pub fn note_read(&self, entries: usize, bytes: usize) {
        self.entries_read.add(entries as u64);
        self.batches_read.record(bytes as u64, 1);
    }

    pub fn note_written(&self, entries: usize, bytes: usize) {
        self.entries_written.add(entries as u64);
        self.bytes_written.add(bytes as u64);
        self.batches_written.record(bytes as u64, 1);
    }

    /// Upper-case names are BookKeeper's.
    pub fn export(&self, out: &mut Exposition) {
        out.scoped("auditor_", &[], |out| {
            out.gauge("elected", "1 on the auditor", self.is_auditor.get() as f64);
            let help = "Ledgers found to name a lost bookie, by audit";
            out.summary("NUM_UNDER_REPLICATED_LEDGERS", help, &self.marked_per_audit);
            let help = "Ledgers in the queue for repair";
            out.gauge("NUM_UNDER_REPLICATED_LEDGERS_GUAGE", help, self.queued.get() as f64);
            let name = "NUM_LEDGERS_NOT_ADHERING_TO_PLACEMENT_POLICY";
            out.gauge(name, "As of the last placement check", self.misplaced.get() as f64);
            out.counter("ledgers_checked", "By periodic checks", self.ledgers_checked.get());
        });
        out.scoped("replication_worker_", &[], |out| {
            let name = "NUM_FULL_OR_PARTIAL_LEDGERS_REPLICATED";
            out.counter(name, "Ledgers taken off the queue", self.ledgers_repaired.get());
            out.counter("NUM_ENTRIES_READ", "Entries read to be copied", self.entries_read.get());
            out.counter("NUM_ENTRIES_WRITTEN", "Entries copied", self.entries_written.get());
            out.summary("NUM_BYTES_READ", "Payload bytes read, by batch", &self.batches_read);
            out.summary(
                "NUM_BYTES_WRITTEN",
                "Payload bytes copied, by batch",
                &self.batches_written,
            );
            out.counter("failed_attempts", "Repairs that were put off", self.failed_attempts.get());
        });
    }
}
