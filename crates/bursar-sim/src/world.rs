//! What all parts of one simulation share: the clock, the dice, the trace and the verdict.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bursar_runtime::Watched;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

/// A simulation still going after this much simulated time has hung.
const TIME_LIMIT: Duration = Duration::from_secs(2 * 3600);

/// This many polls with the clock standing still mean that some task is spinning.
const SPIN_LIMIT: u64 = 2_000_000;

/// Receives each line of a trace.
pub type Tracer = Box<dyn Fn(&str) + Send + Sync>;

/// How often each kind of event happened.
pub type Counts = BTreeMap<&'static str, u64>;

/// A broken promise.
#[derive(Clone, Debug)]
pub struct Failure {
    /// The seed that replays it.
    pub seed: u64,
    /// When it was noticed, in simulated time.
    pub at: Duration,
    /// What went wrong.
    pub reason: String,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "seed {} failed at {:.3} s: {}", self.seed, self.at.as_secs_f64(), self.reason)
    }
}

/// Runs `story` on a fresh, paused, single-threaded runtime, until it ends or a checker objects.
pub fn simulate(
    seed: u64,
    tracer: Option<Tracer>,
    story: impl AsyncFnOnce(World),
) -> Result<Counts, Failure> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build()
        .expect("a runtime without I/O needs nothing that can be missing");
    runtime.block_on(async {
        let world = World::new(seed, tracer);
        tokio::select! {
            biased;
            () = world.0.failure.wait_for(|failure| failure.as_ref().map(|_| ())) => {}
            () = sleep(TIME_LIMIT) => world.fail("the simulation hung"),
            () = story(world.clone()) => {}
        }
        match world.0.failure.read(Clone::clone) {
            Some(failure) => Err(failure),
            None => Ok(world.0.counts.lock().clone()),
        }
    })
}

/// A cheap handle to one simulation.
#[derive(Clone)]
pub struct World(Arc<Shared>);

struct Shared {
    seed: u64,
    start: Instant,
    dice: Mutex<fastrand::Rng>,
    tracer: Option<Tracer>,
    counts: Mutex<Counts>,
    failure: Watched<Option<Failure>>,
    polls_at: Mutex<(Instant, u64)>,
}

impl World {
    fn new(seed: u64, tracer: Option<Tracer>) -> Self {
        let start = Instant::now();
        Self(Arc::new(Shared {
            seed,
            start,
            dice: Mutex::new(fastrand::Rng::with_seed(seed)),
            tracer,
            counts: Mutex::default(),
            failure: Watched::new(None),
            polls_at: Mutex::new((start, 0)),
        }))
    }

    /// Simulated time since the start.
    pub fn elapsed(&self) -> Duration {
        self.0.start.elapsed()
    }

    /// A number from `range`.
    pub fn number(&self, range: RangeInclusive<u64>) -> u64 {
        self.0.dice.lock().u64(range)
    }

    /// A size or count from `range`.
    pub fn size(&self, range: RangeInclusive<usize>) -> usize {
        self.number(*range.start() as u64..=*range.end() as u64) as usize
    }

    /// A duration from `range`, in milliseconds.
    pub fn millis(&self, range: RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.number(range))
    }

    /// True once in `times`, on average.
    pub fn one_in(&self, times: u64) -> bool {
        self.number(1..=times) == 1
    }

    /// One of `choices`, which must not be empty.
    pub fn pick<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.size(0..=choices.len() - 1)].clone()
    }

    pub(crate) fn scramble(&self, bytes: &mut [u8]) {
        self.0.dice.lock().fill(bytes);
    }

    /// Takes up to `most_ms`. Timers count whole milliseconds, so less than one is a yield.
    pub(crate) async fn take_time(&self, most_ms: u64) {
        match self.millis(0..=most_ms) {
            Duration::ZERO => tokio::task::yield_now().await,
            time => sleep(time).await,
        }
    }

    /// Adds a line to the trace, if one is being kept.
    pub fn trace(&self, event: fmt::Arguments<'_>) {
        if let Some(tracer) = &self.0.tracer {
            tracer(&format!("{:9.3} {event}", self.elapsed().as_secs_f64()));
        }
    }

    /// Counts an event, and traces it with its subject.
    pub(crate) fn record(&self, event: &'static str, subject: impl fmt::Display) {
        *self.0.counts.lock().entry(event).or_default() += 1;
        self.trace(format_args!("{event}: {subject}"));
    }

    /// Ends the simulation as a failure. The first reason given is kept.
    pub fn fail(&self, reason: impl fmt::Display) {
        self.trace(format_args!("FAILED: {reason}"));
        let failure = Failure { seed: self.0.seed, at: self.elapsed(), reason: reason.to_string() };
        self.0.failure.update(|first| {
            first.get_or_insert(failure);
        });
    }

    /// The clock moves only when every task waits, so a busy loop would outlast any time limit.
    pub(crate) fn note_poll(&self, process: &str) {
        let now = Instant::now();
        let mut polls_at = self.0.polls_at.lock();
        *polls_at = (now, if polls_at.0 == now { polls_at.1 + 1 } else { 0 });
        if polls_at.1 == SPIN_LIMIT {
            self.fail(format_args!("tasks are spinning, the latest in {process}"));
        }
    }
}
