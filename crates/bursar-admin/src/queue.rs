//! The ledgers that wait for repair, and the auditor that finds them.

use std::collections::BTreeMap;
use std::future::ready;
use std::time::Duration;

use bursar_metadata::{BookieId, Check, Underreplicated};
use bursar_protocol::LedgerId;
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use serde::Serialize;

use crate::{Admin, Result};

/// How far BookKeeper's shell backdates a check, which is longer than any usual interval.
const LONG_AGO: Duration = Duration::from_hours(21 * 24);

/// As many records as one request reads.
const SHORT: usize = 1000;

/// Which queued ledgers to list.
#[derive(Clone, Debug, Default)]
pub struct QueueFilter {
    /// Only those that lack this bookie's copies.
    pub missing: Option<BookieId>,
    /// None that lack this bookie's copies.
    pub not_missing: Option<BookieId>,
}

/// A ledger that waits for repair.
#[derive(Clone, Debug, Serialize)]
pub struct Queued {
    /// Its id.
    pub ledger: LedgerId,
    /// The bookies that were found to lack their copies.
    pub missing: Vec<String>,
    /// When the last of them was found, in milliseconds since 1970.
    pub marked_ms: Option<u64>,
    /// Who has it locked, which may be an empty name.
    pub worker: Option<String>,
}

impl Admin {
    /// The queue in id order, fetched as the stream is read.
    pub async fn underreplicated(
        &self,
        QueueFilter { missing, not_missing }: QueueFilter,
    ) -> Result<BoxStream<'static, Result<Queued>>> {
        let mut locks: BTreeMap<_, _> = self.metadata.ledger_locks().await?;
        let is_wanted = move |(_, record): &(LedgerId, Underreplicated)| {
            let lacks = |bookie: &BookieId| record.missing.contains(bookie);
            ready(missing.as_ref().is_none_or(lacks) && !not_missing.as_ref().is_some_and(lacks))
        };
        let describe = move |(ledger, record): (LedgerId, Underreplicated)| Queued {
            ledger,
            missing: record.missing.iter().map(ToString::to_string).collect(),
            marked_ms: record.marked_millis,
            worker: locks.remove(&ledger),
        };
        let queue = self.metadata.underreplicated_ledgers();
        Ok(queue.try_filter(is_wanted).map_ok(describe).err_into().boxed())
    }

    /// A long queue is counted by its directories, at one request for thousands of ledgers. A crash
    /// may leave a few of those empty, so a short one is counted by its records.
    pub(crate) async fn queue_length(&self) -> bursar_metadata::Result<u64> {
        let first: Vec<_> = self.metadata.list_underreplicated().take(SHORT).try_collect().await?;
        let all = if first.len() < SHORT { first } else { self.metadata.watch_queue().await?.0 };
        Ok(all.len() as u64)
    }

    /// Makes one of the auditor's periodic checks due: at once for ours, and for Java's when it next
    /// starts. A check whose interval is 0 stays off.
    pub async fn force_check(&self, check: Check) -> Result<()> {
        let long_ago = self.env.unix_millis().saturating_sub(LONG_AGO.as_millis() as u64);
        Ok(self.metadata.set_last_check_millis(check, long_ago).await?)
    }
}
