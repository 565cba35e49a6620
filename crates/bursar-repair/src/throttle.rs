use std::num::NonZeroU64;
use std::time::Duration;

use bursar_runtime::Watched;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep_until};

/// How much unused allowance is kept.
const BURST: Duration = Duration::from_millis(100);

/// Units a second. `None` is no limit.
pub(crate) type Rate = Option<NonZeroU64>;

/// The tighter of two rates.
pub(crate) fn slower(a: Rate, b: Rate) -> Rate {
    a.into_iter().chain(b).min()
}

/// Lets callers through in turn, at a rate that may change while they wait.
pub(crate) struct Throttle {
    /// While this is unknown, everybody waits.
    rate: Watched<Option<Rate>>,
    /// The allowance is spent up to this time.
    spent: Mutex<Instant>,
}

impl Throttle {
    pub fn new(rate: Option<Rate>) -> Self {
        Self { rate: Watched::new(rate), spent: Mutex::new(Instant::now()) }
    }

    pub fn set(&self, rate: Option<Rate>) {
        self.rate.update(|current| *current = rate);
    }

    pub async fn rate(&self) -> Rate {
        self.rate.wait_for(|rate| *rate).await
    }

    pub async fn pay(&self, units: usize) {
        let (mut spent, mut owed) = (self.spent.lock().await, units as f64);
        while let Some(rate) = self.rate().await {
            let now = Instant::now();
            let start = now - BURST.min(now.saturating_duration_since(*spent));
            let due = start + Duration::from_secs_f64(owed / rate.get() as f64);
            tokio::select! {
                biased;
                () = self.rate.wait_for(|now| (*now != Some(Some(rate))).then_some(())) => {}
                () = sleep_until(due), if due > now => {}
                () = std::future::ready(()), if due <= now => {}
            }
            *spent = due.min(Instant::now());
            if *spent == due {
                return;
            }
            owed = (due - *spent).as_secs_f64() * rate.get() as f64;
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    fn per_second(units: u64) -> Option<Rate> {
        Some(NonZeroU64::new(units))
    }

    #[tokio::test(start_paused = true)]
    async fn callers_share_the_rate_and_idleness_earns_little() {
        let throttle = Throttle::new(per_second(1000));
        sleep(Duration::from_secs(60)).await;
        let start = Instant::now();
        futures::future::join_all((0..20).map(|_| throttle.pay(500))).await;
        assert_eq!(start.elapsed(), Duration::from_secs(10) - BURST);
    }

    #[tokio::test(start_paused = true)]
    async fn a_new_rate_reaches_a_caller_that_is_waiting() {
        for (rate, seconds) in [(1000, 10), (0, 1)] {
            let (throttle, start) = (Throttle::new(per_second(100)), Instant::now());
            let change = async {
                sleep(Duration::from_secs(1)).await;
                throttle.set(per_second(rate));
            };
            tokio::join!(throttle.pay(9100), change);
            assert_eq!(start.elapsed().as_secs(), seconds);
        }
    }
}
