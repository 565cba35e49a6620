//! What the tasks of one job share.

use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use bursar_client::{BookieId, Client, LedgerMetadata, Registry};
use bursar_metadata::{Followed, Metadata};
use bursar_runtime::HashMap;
use futures::StreamExt;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, oneshot};
use tokio::time::{Instant, sleep};

use crate::metrics::Metrics;
use crate::part::Part;
use crate::throttle::{Rate, Throttle, slower};
use crate::tracker::Tracker;
use crate::{Obstacle, Progress};

/// Enough to hide the metadata store's latency when ledgers are small.
pub(crate) const LEDGERS_AT_ONCE: usize = 64;
/// How many of them read at once. More would only evict one another's read-ahead.
const STREAMS: usize = 16;
/// The most that has been sent to bookies and not yet acknowledged.
pub(crate) const WRITE_BYTES: usize = 24 << 20;
const BATCH_BYTES: usize = 512 << 10;

/// How often progress is published, and the cluster's rate shared out again.
const TICK: Duration = Duration::from_secs(1);
/// Progress that has not changed is published again, in case its session has ended.
const REFRESH: Duration = Duration::from_secs(30);

pub(crate) struct Context {
    pub client: Client,
    pub metadata: Metadata,
    /// The name on this job's locks.
    pub holder: BookieId,
    pub tracker: Tracker,
    pub metrics: Arc<Metrics>,
    pub streams: Semaphore,
    pub write_room: Semaphore,
    /// Which bookies are Bursar's, as far as that has been looked up.
    pub is_bursar: Mutex<HashMap<BookieId, bool>>,
    registry: Followed<Registry>,
    throttle: Throttle,
    own_rate: Rate,
}

impl Context {
    pub fn new(
        client: &Client,
        job: String,
        holder: BookieId,
        own_rate: Rate,
        metrics: Arc<Metrics>,
    ) -> Arc<Self> {
        let metadata = client.metadata_store().clone();
        Arc::new(Self {
            client: client.clone(),
            registry: metadata.follow_bookies(),
            metadata,
            holder,
            tracker: Tracker::new(job),
            metrics,
            streams: Semaphore::new(STREAMS),
            write_room: Semaphore::new(WRITE_BYTES),
            is_bursar: Mutex::default(),
            throttle: Throttle::new(None),
            own_rate,
        })
    }

    pub async fn registry(&self) -> bursar_metadata::Result<Arc<Registry>> {
        self.registry.latest().await
    }

    /// How much to read at once: under a tight rate, about a tenth of a second's worth.
    pub async fn batch_bytes(&self) -> usize {
        let share = self.throttle.rate().await.map_or(u64::MAX, |rate| rate.get() / 10);
        share.min(BATCH_BYTES as u64) as usize
    }

    /// Waits until the rate allows for `bytes` more.
    pub async fn pay(&self, bytes: usize) {
        self.throttle.pay(bytes).await;
        self.tracker.note_traffic(bytes);
    }

    /// The policy's choice of a bookie for `part`, other than those in `exclude`.
    pub async fn spare_for(
        &self,
        ledger: &LedgerMetadata,
        part: &Part,
        exclude: &[BookieId],
    ) -> Result<BookieId, Obstacle> {
        let mut candidates = self.registry().await?.writable.clone();
        candidates.retain(|candidate| !exclude.contains(candidate));
        let ensemble = part.ensemble(ledger);
        let choice =
            self.client.choose_replacement_among(ledger, ensemble, part.place, &candidates);
        let no_spare = |reason| Obstacle::NoSpare { bookie: part.bookie.clone(), reason };
        choice.await.map_err(|error| match error {
            bursar_client::Error::NotEnoughBookies { .. } => no_spare("none is spare".to_owned()),
            bursar_client::Error::Placement { reason } => no_spare(reason),
            error => error.into(),
        })
    }

    /// Whether the fragment would be placed no worse with `bookie` in the place of `part`.
    pub async fn keeps_standing(
        &self,
        ledger: &LedgerMetadata,
        part: &Part,
        bookie: &BookieId,
    ) -> Result<bool, Obstacle> {
        let after = self.client.standing(ledger, &part.ensemble_with(ledger, bookie)).await?;
        Ok(after.is_as_good_as(&self.client.standing(ledger, part.ensemble(ledger)).await?))
    }

    /// Runs `work` as a task of its own, which ends if the future is dropped.
    pub fn spawn<T, F>(&self, work: F) -> impl Future<Output = T> + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let (sender, result) = oneshot::channel();
        let task = self.client.env().spawn(async move { drop(sender.send(work.await)) });
        async move {
            task.await;
            match result.await {
                Ok(value) => value,
                // The runtime is going down, and takes the caller with it.
                Err(_) => std::future::pending().await,
            }
        }
    }

    /// Runs `work` while following the cluster's rate and publishing progress. Nothing is copied
    /// without this, and nothing is watched or shown while the tracker has no ledger.
    pub async fn attend<T>(&self, work: impl Future<Output = T>) -> T {
        let attend = async {
            loop {
                self.tracker.wait_for_work().await;
                self.attend_until_idle().await;
                self.throttle.set(None);
            }
        };
        tokio::select! {
            biased;
            outcome = work => outcome,
            never = attend => never,
        }
    }

    async fn attend_until_idle(&self) {
        let sharing = Mutex::new(Sharing { total: None, jobs: 1 });
        let apply = |change: &dyn Fn(&mut Sharing)| {
            let mut sharing = sharing.lock();
            change(&mut sharing);
            self.throttle.set(sharing.share().map(|share| slower(share, self.own_rate)));
        };
        let follow = async {
            let mut rates = self.metadata.watch_repair_rate();
            while let Some(rate) = rates.next().await {
                let rate = rate.inspect_err(|error| tracing::warn!(%error, "no repair rate")).ok();
                apply(&|sharing| sharing.total = rate.or(sharing.total).or(Some(None)));
            }
            // The client is closed, as copies must be free to find out.
            apply(&|sharing| sharing.total = Some(None));
            std::future::pending().await
        };
        let publish = async {
            let (board, mut shown) = (self.metadata.progress_board(), None::<(Progress, Instant)>);
            while !self.tracker.is_idle() {
                let (start, progress) = (Instant::now(), self.tracker.progress());
                let is_moving = progress.bytes_per_second > 0;
                if shown.as_ref().is_none_or(|(old, at)| *old != progress || at.elapsed() > REFRESH)
                {
                    shown = board.show(&progress).await.ok().map(|()| (progress, start));
                }
                let is_limited = sharing.lock().total != Some(None);
                if is_limited && let Ok(jobs) = self.metadata.repair_progress().await {
                    let moving = jobs.iter().filter(|job| job.bytes_per_second > 0).count() as u64;
                    apply(&|sharing| sharing.jobs = (moving + u64::from(!is_moving)).max(1));
                }
                sleep(TICK).await;
                self.tracker.note_tick(start.elapsed().as_secs_f64());
            }
        };
        tokio::select! {
            biased;
            () = follow => {}
            () = publish => {}
        }
    }
}

/// The cluster's rate, once known, and how many jobs are using it.
struct Sharing {
    total: Option<Rate>,
    jobs: u64,
}

impl Sharing {
    fn share(&self) -> Option<Rate> {
        let share = |total: NonZeroU64| NonZeroU64::new(total.get() / self.jobs);
        Some(self.total?.map(|total| share(total).unwrap_or(NonZeroU64::MIN)))
    }
}
