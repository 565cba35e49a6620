//! Checks that a cluster left in peace finishes its chores.

use std::time::Duration;

use futures::TryStreamExt;
use tokio::time::{Instant, sleep};

use super::{BookieNode, Cluster, Layout};

const TIME_LIMIT: Duration = Duration::from_secs(120);

impl Cluster {
    /// Deletes every ledger. Then each bookie must free all its sealed segments, keep no ledger
    /// in its catalog, and finish retiring its directories.
    pub async fn audit_collection(&self) {
        let ledgers: Vec<_> =
            self.metadata().list_ledgers().try_collect().await.expect("no faults");
        for ledger in ledgers {
            self.delete(ledger).await;
        }
        let deadline = Instant::now() + TIME_LIMIT;
        while let Some(chore) = self.bookies.iter().find_map(unfinished_chore) {
            if Instant::now() >= deadline {
                return self.world().fail(chore);
            }
            sleep(Duration::from_secs(1)).await;
        }
    }
}

fn unfinished_chore(bookie: &BookieNode) -> Option<String> {
    let (machine, files) = (bookie.machine(), bookie.drive().files());
    let is_left = |path: &&std::path::PathBuf| {
        Layout::is_sealed(path)
            || path.ends_with("RETIRE") && !files.contains(&path.with_file_name("RETIRED"))
    };
    match files.iter().find(is_left) {
        Some(path) => Some(format!("{machine} has not got rid of {}", path.display())),
        None => {
            (bookie.drive().ledger_rows() > 0).then(|| format!("{machine} still lists ledgers"))
        }
    }
}
