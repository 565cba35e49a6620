//! Works through the queue, many ledgers at once. One that fails waits by itself, unlocked.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bursar_client::LedgerId;
use bursar_metadata::Metadata;
use bursar_metadata::backend::Change;
use futures::stream::{self, FuturesUnordered};
use futures::{FutureExt, Stream, StreamExt, future};
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::heal::{Grace, heal};
use super::{Daemon, RETRY};
use crate::Obstacle;
use crate::context::LEDGERS_AT_ONCE;

/// The first waits: for a record that is about to be written, for another worker, and after a failure.
const RECORD_WAIT: Duration = Duration::from_millis(20);
const BUSY_WAIT: Duration = Duration::from_millis(250);
const FAILURE_WAIT: Duration = Duration::from_secs(1);
/// The longest wait for what others will soon see to.
const LONGEST_PASSING_WAIT: Duration = Duration::from_secs(10);

pub(super) async fn run(daemon: &Arc<Daemon>) {
    let context = &daemon.context;
    let mut queue =
        Queue { daemon, places: BTreeMap::new(), ready: Vec::new(), waiting: BTreeSet::new() };
    let (mut listings, mut running) =
        (listings(&context.metadata).boxed(), FuturesUnordered::new());
    let mut registries = context.metadata.watch_bookies();
    loop {
        while running.len() < LEDGERS_AT_ONCE
            && let Some((id, mut grace)) = queue.next_ready()
        {
            let daemon = daemon.clone();
            running.push(context.spawn(async move {
                daemon.pace.pay(1).await;
                let outcome = heal(&daemon, id, &mut grace).await;
                (id, grace, outcome)
            }));
        }
        let due = queue.waiting.first().map(|(until, _)| *until);
        tokio::select! {
            biased;
            Some((id, grace, outcome)) = running.next() => queue.note_attempt(id, grace, outcome).await,
            Some(ids) = listings.next() => queue.note_listing(&ids),
            // A bookie that has come or gone may be just what the waiting ledgers need.
            Some(registry) = registries.next() => if registry.is_ok() { queue.wake(|_| true) },
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                let now = Instant::now();
                queue.wake(|until| until <= now);
            }
            else => return,
        }
    }
}

/// The queue now and after changes. A long one is listed less often, to spare the metadata store.
fn listings(metadata: &Metadata) -> impl Stream<Item = Vec<LedgerId>> {
    let at_once: Change = future::ready(()).boxed();
    stream::unfold(at_once, move |pause| async move {
        pause.await;
        loop {
            let start = Instant::now();
            match metadata.watch_queue().await {
                Ok((ids, change)) => {
                    let (took, poll) = (start.elapsed(), if ids.is_empty() { 30 } else { 1 });
                    let pause = async move {
                        sleep((4 * took).min(LONGEST_PASSING_WAIT)).await;
                        let poll =
                            (50 * took).clamp(Duration::from_secs(poll), Duration::from_mins(1));
                        let _ = timeout(poll, change).await;
                    };
                    return Some((ids, pause.boxed()));
                }
                Err(error) => tracing::warn!(%error, "cannot list the ledgers that need repair"),
            }
            sleep(RETRY).await;
        }
    })
}

struct Queue<'a> {
    daemon: &'a Daemon,
    places: BTreeMap<LedgerId, Place>,
    /// In random order, so that workers seldom meet. These two may hold ledgers that have moved on.
    ready: Vec<LedgerId>,
    waiting: BTreeSet<(Instant, LedgerId)>,
}

struct Place {
    stage: Stage,
    last_wait: Duration,
    grace: Grace,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Ready,
    Running,
    Waiting(Instant),
    /// A listing that was already under way may still show it.
    Done,
}

impl Queue<'_> {
    fn note_listing(&mut self, ids: &[LedgerId]) {
        let context = &self.daemon.context;
        let mut earlier = std::mem::take(&mut self.places);
        for &id in ids {
            match earlier.remove(&id) {
                Some(Place { stage: Stage::Done, .. }) => {}
                Some(place) => drop(self.places.insert(id, place)),
                None => {
                    context.tracker.expect(id, None);
                    let place =
                        Place { stage: Stage::Ready, last_wait: Duration::ZERO, grace: None };
                    self.places.insert(id, place);
                    self.make_ready(id);
                }
            }
        }
        for (id, place) in earlier {
            match place.stage {
                Stage::Running => drop(self.places.insert(id, place)),
                _ => context.tracker.finish(id),
            }
        }
        context.metrics.queued.set(ids.len() as i64);
        if ids.is_empty() {
            context.tracker.restart_if_idle();
        }
    }

    fn make_ready(&mut self, id: LedgerId) {
        self.ready.push(id);
        let (last, random) = (self.ready.len() - 1, self.daemon.context.client.env().random());
        self.ready.swap(last, random as usize % (last + 1));
    }

    fn next_ready(&mut self) -> Option<(LedgerId, Grace)> {
        loop {
            let id = self.ready.pop()?;
            if let Some(place) = self.places.get_mut(&id).filter(|it| it.stage == Stage::Ready) {
                place.stage = Stage::Running;
                return Some((id, place.grace));
            }
        }
    }

    fn wake(&mut self, is_due: impl Fn(Instant) -> bool) {
        while let Some(&(until, id)) = self.waiting.first().filter(|(until, _)| is_due(*until)) {
            self.waiting.pop_first();
            if let Some(place) =
                self.places.get_mut(&id).filter(|it| it.stage == Stage::Waiting(until))
            {
                place.stage = Stage::Ready;
                self.make_ready(id);
            }
        }
    }

    async fn note_attempt(&mut self, id: LedgerId, grace: Grace, outcome: Result<bool, Obstacle>) {
        let Daemon { config, context, .. } = self.daemon;
        let place = self.places.get_mut(&id).expect("a running ledger keeps its place");
        let (first, longest) = match outcome {
            Ok(true) => {
                place.stage = Stage::Done;
                context.metrics.ledgers_repaired.add(1);
                return context.tracker.finish(id);
            }
            Ok(false) => {
                if place.last_wait > FAILURE_WAIT {
                    context.metadata.tidy_queue(id).await;
                }
                (RECORD_WAIT, LONGEST_PASSING_WAIT)
            }
            Err(Obstacle::Locked(_) | Obstacle::Changed) => (BUSY_WAIT, LONGEST_PASSING_WAIT),
            Err(obstacle @ Obstacle::Open(_)) => {
                context.tracker.block(id, &obstacle);
                (FAILURE_WAIT, LONGEST_PASSING_WAIT)
            }
            Err(obstacle) => {
                if context.tracker.block(id, &obstacle) {
                    tracing::warn!(ledger = id, %obstacle, "cannot repair a ledger yet");
                }
                context.metrics.failed_attempts.add(1);
                (FAILURE_WAIT, config.longest_backoff.clamp(RECORD_WAIT, Duration::from_hours(24)))
            }
        };
        place.last_wait = (2 * place.last_wait).max(first).min(longest);
        let grace_left =
            grace.and_then(|(since, _)| config.open_ledger_grace.checked_sub(since.elapsed()));
        let until = Instant::now() + place.last_wait.min(grace_left.unwrap_or(Duration::MAX));
        (place.stage, place.grace) = (Stage::Waiting(until), grace);
        self.waiting.insert((until, id));
    }
}

impl Drop for Queue<'_> {
    /// Autorecovery has been disabled or stopped, and has nothing in hand.
    fn drop(&mut self) {
        let tracker = &self.daemon.context.tracker;
        self.places.keys().for_each(|&id| tracker.finish(id));
        tracker.restart_if_idle();
    }
}
