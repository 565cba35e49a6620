//! The calls into Repair.java. What they start runs until it is stopped, or the JVM ends.

use super::JavaClient;
use crate::driver::{Call, Results};

fn command(name: &str) -> Call {
    Call::new("repair").text(name)
}

impl JavaClient {
    /// Votes as `id`, in the background, and audits whenever that vote leads. It starts no worker.
    pub fn stand_for_auditor(&self, id: &str) {
        self.repair(command("stand").text(id));
    }

    /// Who leads the election, as that candidate sees it.
    pub fn auditor(&self) -> String {
        self.repair(command("auditor")).take()
    }

    /// Stops that candidate, and withdraws its vote.
    pub fn leave_election(&self) {
        self.repair(command("resign"));
    }

    /// Starts a replication worker, and no auditor. Asking one to stop can hang, so give this
    /// client [a JVM of its own](Self::in_own_jvm).
    pub fn start_worker(&self) {
        self.repair(command("start-worker"));
    }

    /// Waits for a queued ledger and locks it, as a worker does.
    pub fn lock_queued_ledger(&self) -> u64 {
        self.repair(command("lock")).take()
    }

    /// Releases that lock.
    pub fn unlock_ledger(&self, id: u64) {
        self.repair(command("unlock").text(id));
    }

    fn repair(&self, call: Call) -> Results {
        self.0.call(call).expect("BookKeeper's autorecovery does as it is told")
    }
}
