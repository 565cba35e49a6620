//! The cluster at a glance.

use bursar_metadata::RepairProgress;
use bursar_protocol::LedgerId;
use futures::TryStreamExt;
use serde::Serialize;

use crate::{Admin, Bookie, BookieState, Result, Space};

/// What BookKeeper's `clusterinfo` reports, under its names.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterInfo {
    /// Whether there is an auditor.
    pub auditor_elected: bool,
    /// Its id, or empty.
    pub auditor_id: String,
    /// Whether any ledger waits for repair.
    pub cluster_under_replicated: bool,
    /// Whether autorecovery is enabled.
    pub ledger_replication_enabled: bool,
    /// The sum of the next three.
    pub total_bookies_count: usize,
    /// Bookies that take new ledgers.
    pub writable_bookies_count: usize,
    /// Bookies that are running, and do not.
    pub readonly_bookies_count: usize,
    /// Bookies that have a cookie, and are not running.
    pub unavailable_bookies_count: usize,
}

/// The cluster's health.
#[derive(Clone, Debug, Serialize)]
pub struct Status {
    /// Whether there are no problems.
    pub healthy: bool,
    /// What needs an operator or is being repaired, a sentence each.
    pub problems: Vec<String>,
    /// What would keep the cluster from healing itself.
    pub warnings: Vec<String>,
    /// The metadata store.
    pub metadata: String,
    /// Every bookie, with its disks.
    pub bookies: Vec<Bookie>,
    /// The disks of those that answered.
    pub space: Space,
    /// Whether autorecovery is enabled.
    pub autorecovery_enabled: bool,
    /// The auditor, if one is elected.
    pub auditor: Option<String>,
    /// How many ledgers wait for repair.
    pub underreplicated_ledgers: u64,
    /// The limit on all of Bursar's repairs together, if one is set.
    pub repair_bytes_per_second: Option<u64>,
    /// Bursar's repairs, drains and refills that have work in hand.
    pub jobs: Vec<JobStatus>,
}

/// How far one job has got.
#[derive(Clone, Debug, Serialize)]
pub struct JobStatus {
    /// What it is, such as `drain of bookie-3`.
    pub job: String,
    /// Ledgers that it has finished with.
    pub ledgers_done: u64,
    /// Those, and the ones that are left.
    pub ledgers_total: u64,
    /// Bytes copied.
    pub bytes_done: u64,
    /// Those, and an estimate of what is left.
    pub bytes_total: u64,
    /// Its present speed.
    pub bytes_per_second: u64,
    /// Unless nothing is moving.
    pub seconds_left: Option<u64>,
    /// How many ledgers it cannot finish for now.
    pub ledgers_blocked: u64,
    /// The first few of them, each with the reason.
    pub blockers: Vec<(LedgerId, String)>,
}

impl From<RepairProgress> for JobStatus {
    fn from(progress: RepairProgress) -> Self {
        Self {
            seconds_left: progress.time_left().map(|left| left.as_secs()),
            job: progress.job,
            ledgers_done: progress.ledgers_done,
            ledgers_total: progress.ledgers_total,
            bytes_done: progress.bytes_done,
            bytes_total: progress.bytes_total,
            bytes_per_second: progress.bytes_per_second,
            ledgers_blocked: progress.ledgers_blocked,
            blockers: progress.blockers,
        }
    }
}

impl Admin {
    /// Counts and switches, from the metadata store alone.
    pub async fn cluster_info(&self) -> Result<ClusterInfo> {
        let (bookies, auditor) = (self.bookies().await?, self.metadata.auditor().await?);
        let count = |state| bookies.iter().filter(|bookie| bookie.state == state).count();
        let first_queued = self.metadata.list_underreplicated().try_next().await?;
        Ok(ClusterInfo {
            auditor_elected: auditor.is_some(),
            auditor_id: auditor.map(|id| id.to_string()).unwrap_or_default(),
            cluster_under_replicated: first_queued.is_some(),
            ledger_replication_enabled: self.metadata.autorecovery_enabled().await?,
            total_bookies_count: bookies.len(),
            writable_bookies_count: count(BookieState::Writable),
            readonly_bookies_count: count(BookieState::ReadOnly),
            unavailable_bookies_count: count(BookieState::Down),
        })
    }

    /// Asks every running bookie, and goes through the repair queue.
    pub async fn status(&self) -> Result<Status> {
        let metadata = &self.metadata;
        let repair = async {
            Ok(futures::try_join!(
                self.queue_length(),
                metadata.autorecovery_enabled(),
                metadata.auditor(),
                metadata.repair_rate(),
                metadata.repair_progress(),
            )?)
        };
        let (bookies, (queued, enabled, auditor, rate, jobs)) =
            futures::try_join!(self.bookies_with_space(), repair)?;

        let mut problems: Vec<_> = bookies.iter().filter_map(problem_of).collect();
        if !bookies.iter().any(|bookie| bookie.state == BookieState::Writable) {
            problems.push("no bookie is writable".to_owned());
        }
        match queued {
            0 => {}
            1 => problems.push("1 ledger is under-replicated".to_owned()),
            _ => problems.push(format!("{queued} ledgers are under-replicated")),
        }
        let warnings = [
            (!enabled, "autorecovery is disabled, so lost copies are not restored"),
            (auditor.is_none(), "no autorecovery is running, so a lost bookie goes unnoticed"),
        ];
        Ok(Status {
            healthy: problems.is_empty(),
            problems,
            warnings: warnings.iter().filter(|it| it.0).map(|it| it.1.to_owned()).collect(),
            metadata: metadata.location().to_owned(),
            space: Space::of(&bookies),
            bookies,
            autorecovery_enabled: enabled,
            auditor: auditor.map(|id| id.to_string()),
            underreplicated_ledgers: queued,
            repair_bytes_per_second: rate.map(Into::into),
            jobs: jobs.into_iter().map(Into::into).collect(),
        })
    }
}

fn problem_of(bookie: &Bookie) -> Option<String> {
    let id = &bookie.id;
    bookie.silence.clone().or(match bookie.state {
        BookieState::Down => Some(format!("bookie {id} is down")),
        BookieState::ReadOnly if !bookie.draining => Some(format!("bookie {id} is read-only")),
        _ => None,
    })
}
