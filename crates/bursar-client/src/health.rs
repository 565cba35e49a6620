//! What this client has lately learned about each bookie. Every verdict lapses by itself.

use std::ops::RangeInclusive;
use std::time::Duration;

use bursar_metadata::BookieId;
use bursar_runtime::HashMap;
use parking_lot::Mutex;
use tokio::time::Instant;

/// The shortest is about as long as a dead bookie stays registered.
const SUSPECT_FOR: RangeInclusive<Duration> = Duration::from_secs(10)..=Duration::from_secs(300);
/// A bookie before 4.17 hangs up on a batch read, which looks just like a restart. So a restart
/// costs a second of single reads, and an old bookie a new connection every few minutes.
const UNBATCHED_FOR: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_secs(300);

#[derive(Debug, Default)]
pub(crate) struct Health {
    slow: Penalties,
    failing: Penalties,
    unbatched: Penalties,
}

impl Health {
    pub(crate) fn note_failure(&self, bookie: &BookieId, now: Instant) {
        self.failing.impose(bookie, SUSPECT_FOR, now);
    }

    /// Another bookie, asked later, has answered first.
    pub(crate) fn note_slow(&self, bookie: &BookieId, now: Instant) {
        self.slow.impose(bookie, SUSPECT_FOR, now);
    }

    /// The bookies to ask last and to keep out of new ensembles, from bad to worse.
    pub(crate) fn suspects(&self) -> Vec<BookieId> {
        let (mut suspects, failing) = (self.slow.in_force(), self.failing.in_force());
        suspects.retain(|bookie| !failing.contains(bookie));
        suspects.extend(failing);
        suspects
    }

    /// The connection broke under a batch read.
    pub(crate) fn note_lost_batch(&self, bookie: &BookieId, now: Instant) {
        self.unbatched.impose(bookie, UNBATCHED_FOR, now);
    }

    pub(crate) fn note_batch(&self, bookie: &BookieId) {
        self.unbatched.0.lock().remove(bookie);
    }

    /// The bookies to read one entry at a time.
    pub(crate) fn unbatched(&self) -> Vec<BookieId> {
        self.unbatched.in_force()
    }
}

#[derive(Debug, Default)]
struct Penalties(Mutex<HashMap<BookieId, Penalty>>);

#[derive(Debug)]
struct Penalty {
    term: Duration,
    until: Instant,
}

impl Penalties {
    /// A relapse doubles the term. A clean record for the longest term wipes the slate.
    fn impose(&self, bookie: &BookieId, terms: RangeInclusive<Duration>, now: Instant) {
        let (shortest, longest) = terms.into_inner();
        let mut penalties = self.0.lock();
        penalties.retain(|_, penalty| now < penalty.until + longest);
        let term = match penalties.get(bookie) {
            None => shortest,
            Some(penalty) if now < penalty.until => penalty.term,
            Some(penalty) => (penalty.term * 2).min(longest),
        };
        penalties.insert(bookie.clone(), Penalty { term, until: now + term });
    }

    /// Those that end sooner come first.
    fn in_force(&self) -> Vec<BookieId> {
        let penalties = self.0.lock();
        let mut current: Vec<_> =
            penalties.iter().filter(|(_, penalty)| Instant::now() < penalty.until).collect();
        current.sort_by_key(|(_, penalty)| penalty.until);
        current.into_iter().map(|(bookie, _)| bookie.clone()).collect()
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;
    use crate::fixtures::bookies;

    const SECOND: Duration = Duration::from_secs(1);

    #[tokio::test(start_paused = true)]
    async fn failing_bookies_rank_below_slow_ones_until_both_are_forgiven() {
        let (health, ids) = (Health::default(), bookies("abc"));
        health.note_failure(&ids[0], Instant::now());
        advance(SECOND).await;
        health.note_failure(&ids[1], Instant::now());
        health.note_slow(&ids[1], Instant::now());
        health.note_slow(&ids[2], Instant::now());
        assert_eq!(health.suspects(), bookies("cab"));
        advance(*SUSPECT_FOR.start()).await;
        assert_eq!(health.suspects(), []);
    }

    #[tokio::test(start_paused = true)]
    async fn batches_are_tried_ever_more_rarely_until_one_works() {
        let (health, ids) = (Health::default(), bookies("a"));
        let seconds_after_a_loss = async || {
            // Every batch in flight is lost together.
            (0..8).for_each(|_| health.note_lost_batch(&ids[0], Instant::now()));
            let start = Instant::now();
            while health.unbatched() == ids {
                advance(SECOND).await;
            }
            start.elapsed().as_secs()
        };
        for expected in [1, 2, 4, 8, 16, 32, 64, 128, 256, 300, 300] {
            assert_eq!(seconds_after_a_loss().await, expected);
        }
        health.note_batch(&ids[0]);
        assert_eq!(seconds_after_a_loss().await, 1);
        advance(*UNBATCHED_FOR.end()).await;
        assert_eq!(seconds_after_a_loss().await, 1);
    }
}
