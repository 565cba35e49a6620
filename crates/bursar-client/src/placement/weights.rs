//! Weighting bookies by their free disk space.

use std::sync::Arc;
use std::time::Duration;

use bursar_runtime::HashMap;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::Bookie;
use crate::cluster::Cluster;
use crate::{BookieId, Result};

/// How long a choice waits to hear from bookies that have never been asked.
const FIRST_ANSWER_WAIT: Duration = Duration::from_millis(500);
/// A bookie that has not answered is asked again this soon.
const RETRY_AFTER: Duration = Duration::from_secs(60);

/// Makes a bookie's chance follow its free disk space, among those that suit the policy equally.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct DiskWeights {
    max_multiple: u32,
    refresh_interval: Duration,
}

impl Default for DiskWeights {
    fn default() -> Self {
        Self { max_multiple: 3, refresh_interval: Duration::from_secs(3600) }
    }
}

impl DiskWeights {
    /// Caps weights at this many times the median, so that a new, empty bookie is not swamped.
    /// The default is 3.
    pub fn max_multiple(self, multiple: u32) -> Self {
        Self { max_multiple: multiple.max(1), ..self }
    }

    /// How old a bookie's figure may be before a choice has it refreshed in the background. The
    /// default is an hour.
    pub fn refresh_interval(self, refresh_interval: Duration) -> Self {
        Self { refresh_interval, ..self }
    }

    /// A full bookie weighs as much as the lightest other, and a silent one as the median.
    pub(super) fn weigh(self, free_bytes: &[Option<u64>]) -> Vec<f64> {
        let mut sizes: Vec<_> = free_bytes.iter().flatten().copied().filter(|&n| n > 0).collect();
        sizes.sort_unstable();
        let Some(&least) = sizes.first() else { return vec![1.0; free_bytes.len()] };
        let median = sizes[(sizes.len() - 1) / 2].midpoint(sizes[sizes.len() / 2]);
        let most = median.saturating_mul(self.max_multiple.into());
        let weight = |free: &Option<u64>| free.unwrap_or(median).clamp(least, most) as f64;
        free_bytes.iter().map(|free| weight(free) / median as f64).collect()
    }
}

/// What bookies have said of their disks.
#[derive(Default)]
pub(super) struct FreeSpace(Mutex<HashMap<BookieId, Report>>);

struct Report {
    free_bytes: Option<u64>,
    asked: Instant,
}

impl Cluster {
    pub(super) async fn weigh(
        self: &Arc<Self>,
        bookies: &mut [Bookie],
        weights: DiskWeights,
    ) -> Result<()> {
        let (mut due, mut has_strangers, now) = (Vec::new(), false, Instant::now());
        {
            let mut reports = self.placer.free_space.0.lock();
            for Bookie { id, .. } in &*bookies {
                let is_fresh = |report: &Report| {
                    let age = now - report.asked;
                    age < weights.refresh_interval
                        && (report.free_bytes.is_some() || age < RETRY_AFTER)
                };
                let report = reports.get(id);
                if !report.is_some_and(is_fresh) {
                    has_strangers |= report.is_none();
                    let free_bytes = report.and_then(|report| report.free_bytes);
                    reports.insert(id.clone(), Report { free_bytes, asked: now });
                    due.push(id.clone());
                }
            }
        }
        if !due.is_empty() {
            let (cluster, (running, finished)) = (self.clone(), oneshot::channel::<()>());
            self.spawn(async move {
                join_all(due.iter().map(|bookie| cluster.refresh_free_space(bookie))).await;
                drop(running);
            })?;
            if has_strangers {
                let _ = timeout(FIRST_ANSWER_WAIT, finished).await;
            }
        }
        let reports = self.placer.free_space.0.lock();
        let free: Vec<_> = bookies.iter().map(|bookie| reports[&bookie.id].free_bytes).collect();
        for (bookie, weight) in bookies.iter_mut().zip(weights.weigh(&free)) {
            bookie.weight = weight;
        }
        Ok(())
    }

    async fn refresh_free_space(&self, bookie: &BookieId) {
        if let Ok(info) = self.bookie_info(bookie).await
            && let Some(report) = self.placer.free_space.0.lock().get_mut(bookie)
        {
            report.free_bytes = Some(info.free_bytes);
        }
    }
}
