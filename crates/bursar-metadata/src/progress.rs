//! How far each running repair has got, for other processes to show.

use std::time::Duration;

use bursar_protocol::LedgerId;

use crate::backend::{NewKey, child_key};
use crate::text::{Fields, Printer};
use crate::{Metadata, Result};

const PROGRESS: &str = "underreplication/bursar/progress";

/// The state of one worker, drain, rebalance, recovery or refill.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct RepairProgress {
    /// What it is, such as `drain of bookie-3`.
    pub job: String,
    /// Ledgers that it has finished with.
    pub ledgers_done: u64,
    /// Those, and the ones that it knows to be left.
    pub ledgers_total: u64,
    /// Payload bytes copied.
    pub bytes_done: u64,
    /// Those, and an estimate of what is left. An open ledger's bytes count only as they are copied.
    pub bytes_total: u64,
    /// What it has lately been copying or checking.
    pub bytes_per_second: u64,
    /// How many ledgers it cannot finish for now.
    pub ledgers_blocked: u64,
    /// The first few of them, each with the reason.
    pub blockers: Vec<(LedgerId, String)>,
}

impl RepairProgress {
    /// How long the bytes that are left will take at the present speed, unless nothing is moving.
    pub fn time_left(&self) -> Option<Duration> {
        let left = self.bytes_total.saturating_sub(self.bytes_done);
        left.checked_div(self.bytes_per_second).map(Duration::from_secs)
    }

    fn encode(&self) -> Vec<u8> {
        let mut text = Printer::default();
        text.quoted("job", [&self.job]);
        text.word("ledgersDone", Some(self.ledgers_done));
        text.word("ledgersTotal", Some(self.ledgers_total));
        text.word("bytesDone", Some(self.bytes_done));
        text.word("bytesTotal", Some(self.bytes_total));
        text.word("bytesPerSecond", Some(self.bytes_per_second));
        text.word("ledgersBlocked", Some(self.ledgers_blocked));
        for (ledger, reason) in &self.blockers {
            text.message("blocker", |text| {
                text.word("ledger", Some(ledger));
                text.quoted("reason", [reason]);
            });
        }
        text.finish().into_bytes()
    }

    fn decode(bytes: &[u8]) -> Result<Self, String> {
        let fields = Fields::parse(bytes)?;
        let count = |name| fields.integer(name).map(Option::unwrap_or_default);
        Ok(Self {
            job: fields.string("job")?.unwrap_or_default(),
            ledgers_done: count("ledgersDone")?,
            ledgers_total: count("ledgersTotal")?,
            bytes_done: count("bytesDone")?,
            bytes_total: count("bytesTotal")?,
            bytes_per_second: count("bytesPerSecond")?,
            ledgers_blocked: count("ledgersBlocked")?,
            blockers: fields.messages("blocker", |blocker| {
                let ledger = blocker.integer("ledger")?.unwrap_or_default();
                Ok((ledger, blocker.string("reason")?.unwrap_or_default()))
            })?,
        })
    }
}

/// Where one job shows its progress. What it shows goes when it is dropped or its session ends.
#[derive(Debug)]
pub struct ProgressBoard {
    metadata: Metadata,
    key: String,
}

impl Metadata {
    /// A new board, with nothing on it yet.
    pub fn progress_board(&self) -> ProgressBoard {
        let key = child_key(PROGRESS, &format!("{:016x}", self.shared.env.random()));
        ProgressBoard { metadata: self.clone(), key }
    }

    /// Every job of Bursar's that has work in hand, about a second old. Java's workers show only
    /// their [locks](Self::ledger_locks).
    pub async fn repair_progress(&self) -> Result<Vec<RepairProgress>> {
        let names = self.retry(|| self.backend.children(PROGRESS)).await?;
        let keys = names.iter().map(|name| child_key(PROGRESS, name)).collect();
        let nodes = self.get_all_up_to_date(keys).await?.into_iter().flatten().flatten();
        let mut all: Vec<_> = nodes.flat_map(|node| RepairProgress::decode(&node.value)).collect();
        all.sort_by(|a, b| a.job.cmp(&b.job));
        Ok(all)
    }
}

impl ProgressBoard {
    /// Replaces what is shown.
    pub async fn show(&self, progress: &RepairProgress) -> Result<()> {
        let (Self { metadata, key }, value) = (self, progress.encode());
        let step = || async {
            let owner = Some(metadata.backend.session().await?);
            let new = [NewKey { key: key.clone(), value: value.clone(), owner }];
            match metadata.get_up_to_date(key).await? {
                Some(node) => metadata.backend.put(key, &value, node.version).await,
                None => metadata.backend.create(&new).await,
            }
        };
        metadata.retry_races(step).await.map(drop)
    }
}

impl Drop for ProgressBoard {
    fn drop(&mut self) {
        // Without a runtime the session is ending, and takes the key along.
        if tokio::runtime::Handle::try_current().is_ok() {
            let (metadata, key) = (self.metadata.clone(), std::mem::take(&mut self.key));
            let delete = async move { drop(metadata.delete_settled(&key, None).await) };
            self.metadata.shared.env.spawn(delete).detach();
        }
    }
}
