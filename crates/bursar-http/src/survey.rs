//! Facts that take a disk or the metadata store to learn. They are gathered in the background, so
//! that a scrape or a page neither hangs with a disk nor loads the cluster by being asked often.

use std::sync::Arc;
use std::time::Duration;

use bursar_admin::{Admin, Status};
use bursar_bookie::Monitor;
use bursar_runtime::Watched;
use bursar_store::{Census, DirectoryState};
use parking_lot::Mutex;
use tokio::time::{Instant, sleep, timeout};

const DIRECTORIES_REST: Duration = Duration::from_secs(2);
const MIN_CENSUS_REST: Duration = Duration::from_secs(2);
/// Counting a large store takes a hundredth of one thread.
const CENSUS_REST_FACTOR: u32 = 100;
const MAX_CENSUS_REST: Duration = Duration::from_mins(5);
const MIN_CLUSTER_REST: Duration = Duration::from_secs(1);
const CLUSTER_REST_FACTOR: u32 = 5;
const MAX_CLUSTER_REST: Duration = Duration::from_secs(30);
const CLUSTER_TIMEOUT: Duration = Duration::from_secs(30);
/// How long a page waits for news of the cluster before it makes do with what is known.
const PAGE_PATIENCE: Duration = Duration::from_secs(1);

/// A bookie's directories and contents, as last seen.
#[derive(Default)]
pub(crate) struct Holdings {
    pub directories: Watched<Vec<DirectoryState>>,
    pub census: Mutex<Option<Census>>,
}

impl Holdings {
    /// Ends when the bookie stops.
    pub async fn follow(&self, monitor: &Monitor) {
        let look = async {
            while let Ok(directories) = monitor.directories().await {
                self.directories.update(|known| *known = directories);
                sleep(DIRECTORIES_REST).await;
            }
        };
        let count = async {
            loop {
                let began = Instant::now();
                let census = monitor.census().await;
                *self.census.lock() = census;
                let rest = began.elapsed() * CENSUS_REST_FACTOR;
                sleep(rest.clamp(MIN_CENSUS_REST, MAX_CENSUS_REST)).await;
            }
        };
        tokio::select! {
            biased;
            () = look => {}
            () = count => {}
        }
    }
}

/// The share of a directory's file system that is in use.
pub(crate) fn usage(directory: &DirectoryState) -> Option<f64> {
    let volume = directory.volume.filter(|volume| volume.total_bytes > 0)?;
    Some(1.0 - volume.free_bytes as f64 / volume.total_bytes as f64)
}

/// The cluster's status, fetched only while somebody looks at the page.
#[derive(Default)]
pub(crate) struct ClusterView(Watched<Viewing>);

#[derive(Default)]
struct Viewing {
    sighting: Sighting,
    good_until: Option<Instant>,
    is_wanted: bool,
}

#[derive(Clone, Default)]
pub(crate) struct Sighting {
    /// The last that was fetched, and when.
    pub status: Option<(Arc<Status>, Instant)>,
    /// Why a later one could not be.
    pub failure: Option<String>,
}

impl ClusterView {
    pub async fn follow(self: Arc<Self>, admin: Admin) {
        loop {
            self.0.wait_for(|viewing| viewing.is_wanted.then_some(())).await;
            let began = Instant::now();
            let status = match timeout(CLUSTER_TIMEOUT, admin.status()).await {
                Ok(status) => status.map_err(|error| error.to_string()),
                Err(_) => Err(format!("no answer in {CLUSTER_TIMEOUT:?}")),
            };
            let now = Instant::now();
            let rest =
                ((now - began) * CLUSTER_REST_FACTOR).clamp(MIN_CLUSTER_REST, MAX_CLUSTER_REST);
            self.0.update(|Viewing { sighting, good_until, is_wanted }| {
                match status {
                    Ok(status) => {
                        *sighting = Sighting { status: Some((status.into(), now)), failure: None }
                    }
                    Err(failure) => sighting.failure = Some(failure),
                }
                (*good_until, *is_wanted) = (Some(now + rest), false);
            });
        }
    }

    pub async fn latest(&self) -> Sighting {
        self.0.update(|viewing| viewing.is_wanted = viewing.good_until <= Some(Instant::now()));
        let fetched = self.0.wait_for(|viewing| (!viewing.is_wanted).then_some(()));
        let _ = timeout(PAGE_PATIENCE, fetched).await;
        self.0.read(|viewing| viewing.sighting.clone())
    }
}
