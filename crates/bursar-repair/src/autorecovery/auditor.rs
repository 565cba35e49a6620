//! Queues the ledgers that name a lost bookie.

use std::collections::BTreeSet;
use std::time::Duration;

use bursar_client::{BookieId, LedgerId, LedgerMetadata, Registry};
use bursar_metadata::{Result, Versioned};
use futures::stream::FuturesUnordered;
use futures::{StreamExt, TryStreamExt, future};
use tokio::time::{Instant, sleep, sleep_until};

use super::{Daemon, RETRY};
use crate::context::LEDGERS_AT_ONCE;

pub(super) async fn run(daemon: &Daemon) {
    let metadata = &daemon.context.metadata;
    let (mut schedule, mut registry) = loop {
        let look = async {
            let (known, delay) = (metadata.known_bookies(), metadata.lost_bookie_delay());
            tokio::try_join!(biased; known, metadata.bookies(), async { Ok(delay.await.ok()) })
        };
        match look.await {
            Ok((known, registry, delay)) => {
                let delay = delay.flatten().unwrap_or_default();
                break (Schedule::new(known, &registry, delay, Instant::now()), registry);
            }
            Err(error) => tracing::warn!(%error, "cannot tell which bookies are lost"),
        }
        sleep(RETRY).await;
    };
    let (mut registries, mut delays) =
        (metadata.watch_bookies(), metadata.watch_lost_bookie_delay());
    let (mut written, mut running) = (None, FuturesUnordered::new());
    loop {
        let due = schedule.due().filter(|_| running.is_empty());
        tokio::select! {
            biased;
            Some(latest) = registries.next() => if let Ok(latest) = latest {
                schedule.note_registry(&latest, Instant::now());
                registry = latest;
            },
            Some(delay) = delays.next() => if let Ok(Some(Versioned { value, version })) = delay {
                let is_order = written.replace(version).is_some_and(|before| before != version);
                if is_order || value != schedule.delay {
                    schedule.note_delay(value, Instant::now());
                }
            },
            Some(outcome) = running.next() => {
                let pause = match outcome {
                    Ok(()) => daemon.config.bookie_check_interval,
                    Err(error) => {
                        tracing::warn!(%error, "an audit failed");
                        Some(RETRY)
                    }
                };
                schedule.audit_by(pause.and_then(|pause| Instant::now().checked_add(pause)));
            }
            () = sleep_until(due.unwrap_or_else(Instant::now)), if due.is_some() => {
                let spared = schedule.begin(Instant::now());
                running.push(audit(daemon, registry.clone(), spared));
            }
            else => return,
        }
    }
}

/// When to audit, and for whom.
#[derive(Debug)]
struct Schedule {
    delay: Duration,
    alive: BTreeSet<BookieId>,
    /// The one lost bookie that is being waited for, and since when.
    awaited: Option<(BookieId, Instant)>,
    audit_at: Option<Instant>,
}

impl Schedule {
    /// A new auditor cannot know how long a bookie has been away, and gives it the whole delay.
    fn new(known: Vec<BookieId>, registry: &Registry, delay: Duration, now: Instant) -> Self {
        let alive = known.into_iter().collect();
        let mut schedule = Self { delay, alive, awaited: None, audit_at: Some(now) };
        schedule.note_registry(registry, now);
        schedule
    }

    fn note_registry(&mut self, registry: &Registry, now: Instant) {
        self.awaited.take_if(|(bookie, _)| registry.contains(bookie));
        let lost: Vec<_> = self.alive.iter().filter(|id| !registry.contains(id)).cloned().collect();
        self.alive = registry.writable.iter().chain(&registry.read_only).cloned().collect();
        if !lost.is_empty() {
            tracing::warn!(bookies = ?lost, "lost");
        }
        match (&lost[..], &self.awaited) {
            ([], _) => {}
            ([bookie], None) => self.awaited = Some((bookie.clone(), now)),
            _ => self.stop_waiting(now),
        }
    }

    /// The delay has been written. BookKeeper's shell orders an audit by writing the same value.
    fn note_delay(&mut self, delay: Duration, now: Instant) {
        if delay == self.delay || delay.is_zero() {
            self.stop_waiting(now);
        } else if let Some((_, since)) = &mut self.awaited {
            *since = now;
        }
        self.delay = delay;
    }

    fn stop_waiting(&mut self, now: Instant) {
        self.awaited = None;
        self.audit_by(Some(now));
    }

    fn audit_by(&mut self, time: Option<Instant>) {
        self.audit_at = self.audit_at.into_iter().chain(time).min();
    }

    fn due(&self) -> Option<Instant> {
        let patience_ends = self.awaited.as_ref().map(|(_, since)| *since + self.delay);
        self.audit_at.into_iter().chain(patience_ends).min()
    }

    /// An audit begins. Returns the bookie that it must not count as lost yet.
    fn begin(&mut self, now: Instant) -> Option<BookieId> {
        self.audit_at = None;
        self.awaited.take_if(|(_, since)| *since + self.delay <= now);
        self.awaited.as_ref().map(|(bookie, _)| bookie.clone())
    }
}

/// A bookie is lost if it is missing from `registry` and has not been seen since.
async fn audit(daemon: &Daemon, registry: Registry, spared: Option<BookieId>) -> Result<()> {
    let Daemon { context, pace, .. } = daemon;
    let suspects = |(id, ledger): (LedgerId, Result<LedgerMetadata>)| {
        let ledger = ledger.inspect_err(|error| tracing::warn!(%error, "cannot audit a ledger"));
        let members = ledger.into_iter().flat_map(|it| it.fragments).flat_map(|it| it.ensemble);
        let lost: BTreeSet<_> =
            members.filter(|id| !registry.contains(id) && spared.as_ref() != Some(id)).collect();
        future::ready(Ok((!lost.is_empty()).then_some((id, lost))))
    };
    let mark = |(id, lost): (LedgerId, BTreeSet<BookieId>)| async move {
        pace.pay(1).await;
        let latest = context.registry().await?;
        let lost: Vec<_> = lost.into_iter().filter(|id| !latest.contains(id)).collect();
        if !lost.is_empty() {
            context.metadata.mark_underreplicated(id, &lost).await?;
        }
        Ok(u64::from(!lost.is_empty()))
    };
    let marks = context.metadata.scan_ledgers().try_filter_map(suspects).map_ok(mark);
    let marks = marks.try_buffer_unordered(LEDGERS_AT_ONCE);
    let marked = marks.try_fold(0, |sum, marked| future::ready(Ok(sum + marked))).await?;
    if marked > 0 {
        tracing::info!(ledgers = marked, "queued the ledgers that name a lost bookie");
    }
    context.metrics.marked_per_audit.record(marked, 1);
    context.metrics.audits.add(1);
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const DELAY: Duration = Duration::from_secs(60);
    const SECOND: Duration = Duration::from_secs(1);

    fn alive(names: &str) -> Registry {
        let writable = names.chars().map(|name| name.to_string().parse().unwrap()).collect();
        Registry { writable, read_only: Vec::new() }
    }

    /// Its first audit is over, and then `c` has gone.
    fn waiting_for_c(now: Instant) -> Schedule {
        let mut schedule = Schedule::new(alive("abc").writable, &alive("abc"), DELAY, now);
        assert_eq!((schedule.due(), schedule.begin(now), schedule.due()), (Some(now), None, None));
        schedule.note_registry(&alive("ab"), now);
        assert_eq!(schedule.due(), Some(now + DELAY));
        schedule
    }

    #[test]
    fn one_lost_bookie_is_spared_until_the_delay_is_over_or_it_returns() {
        let now = Instant::now();
        let mut schedule = waiting_for_c(now);
        assert_eq!(schedule.begin(now + SECOND), "c".parse().ok());
        assert_eq!((schedule.begin(now + DELAY), schedule.due()), (None, None));

        let mut schedule = waiting_for_c(now);
        schedule.note_registry(&alive("abc"), now);
        assert_eq!(schedule.due(), None);
    }

    #[test]
    fn a_second_loss_or_an_order_ends_the_wait() {
        let now = Instant::now();
        let events: [&dyn Fn(&mut Schedule); _] = [
            &|schedule| schedule.note_registry(&alive("a"), now),
            &|schedule| schedule.note_delay(DELAY, now),
            &|schedule| schedule.note_delay(Duration::ZERO, now),
        ];
        for event in events {
            let mut schedule = waiting_for_c(now);
            event(&mut schedule);
            assert_eq!((schedule.due(), schedule.begin(now)), (Some(now), None));
        }
    }

    #[test]
    fn another_delay_or_another_auditor_starts_the_wait_again() {
        let now = Instant::now();
        let mut schedule = waiting_for_c(now);
        schedule.note_delay(2 * DELAY, now + SECOND);
        assert_eq!(schedule.due(), Some(now + SECOND + 2 * DELAY));

        let mut schedule = Schedule::new(alive("abc").writable, &alive("ab"), DELAY, now);
        assert_eq!((schedule.begin(now), schedule.due()), ("c".parse().ok(), Some(now + DELAY)));
    }
}
