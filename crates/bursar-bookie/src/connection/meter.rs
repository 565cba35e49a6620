//! One connection's counting. Requests are tallied in plain fields, and reach the bookie's shared
//! instruments once per turn of the connection's loop, with one look at the clock.

use std::collections::VecDeque;
use std::mem::take;
use std::sync::Arc;

use bursar_protocol::{Op, Request, Status};
use bursar_runtime::metrics::Gauge;
use bytes::Bytes;
use tokio::time::Instant;

use crate::metrics::Metrics;

/// Past this many socket reads in flight, later adds are timed with the last of them.
const MAX_ARRIVALS: usize = 128;

/// Requests that arrived together and ended alike.
struct Answered {
    arrived: Instant,
    is_read: bool,
    succeeded: bool,
    requests: u64,
    entries: u64,
}

/// This connection's shares of the bookie's gauges.
#[derive(Clone, Copy, Default)]
struct Levels {
    adds: u64,
    reads: u64,
    writer_is_blocked: bool,
    reader_is_blocked: bool,
}

pub(super) struct Meter {
    metrics: Arc<Metrics>,
    /// When the request in hand came off the socket.
    pub arrived: Instant,
    /// Adds whose replies are held back, in the order of those replies.
    arrivals: VecDeque<(Instant, u64)>,
    held_adds: u64,
    answered: Vec<Answered>,
    written_bytes: u64,
    read_bytes: u64,
    cache_hits: u64,
    cache_misses: u64,
    published: Levels,
}

impl Meter {
    pub fn new(metrics: Arc<Metrics>) -> Self {
        metrics.connections.add(1);
        Self {
            metrics,
            arrived: Instant::now(),
            arrivals: VecDeque::new(),
            held_adds: 0,
            answered: Vec::new(),
            written_bytes: 0,
            read_bytes: 0,
            cache_hits: 0,
            cache_misses: 0,
            published: Levels::default(),
        }
    }

    /// The add in hand has had its reply queued, and `stored_bytes` of it staged.
    #[inline]
    pub fn add_held(&mut self, stored_bytes: usize) {
        self.written_bytes += stored_bytes as u64;
        self.held_adds += 1;
        let is_crowded = self.arrivals.len() >= MAX_ARRIVALS;
        match self.arrivals.back_mut() {
            Some((arrived, adds)) if *arrived == self.arrived || is_crowded => *adds += 1,
            _ => self.arrivals.push_back((self.arrived, 1)),
        }
    }

    /// The replies to the oldest adds have been let go.
    pub fn adds_released(&mut self, mut adds: u64, succeeded: bool) {
        self.held_adds -= adds;
        while adds > 0 {
            let (arrived, waiting) = self.arrivals.front_mut().expect("each was held");
            let (arrived, entries) = (*arrived, adds.min(*waiting));
            *waiting -= entries;
            adds -= entries;
            self.arrivals.pop_front_if(|(_, waiting)| *waiting == 0);
            self.tally(Answered { arrived, is_read: false, succeeded, requests: entries, entries });
        }
    }

    /// The request in hand, which is not an add, has been answered.
    #[inline]
    pub fn replied(&mut self, request: &Request<'_>, status: Status, found: &[Bytes], hit: bool) {
        let succeeded = status == Status::Ok;
        if succeeded {
            self.read_bytes += found.iter().map(|entry| entry.len() as u64).sum::<u64>();
        }
        if matches!(request.op, Op::Read { .. } | Op::BatchRead { .. }) {
            let (arrived, entries) = (self.arrived, found.len().max(1) as u64);
            *(if hit { &mut self.cache_hits } else { &mut self.cache_misses }) += entries;
            self.tally(Answered { arrived, is_read: true, succeeded, requests: 1, entries });
        }
    }

    #[inline]
    fn tally(&mut self, new: Answered) {
        let kind = |it: &Answered| (it.arrived, it.is_read, it.succeeded);
        match self.answered.last_mut() {
            Some(last) if kind(last) == kind(&new) => {
                last.requests += new.requests;
                last.entries += new.entries;
            }
            _ => self.answered.push(new),
        }
    }

    /// Passes on what has been tallied, and how the connection stands.
    pub fn publish(&mut self, reads: usize, writer_is_blocked: bool, reader_is_blocked: bool) {
        let (metrics, mut now) = (&*self.metrics, None);
        for Answered { arrived, is_read, succeeded, requests, entries } in self.answered.drain(..) {
            let elapsed = *now.get_or_insert_with(Instant::now) - arrived;
            if is_read {
                metrics.reads.record(succeeded, elapsed, entries);
                metrics.read_requests.record(succeeded, elapsed, requests);
            } else {
                metrics.adds.record(succeeded, elapsed, entries);
            }
        }
        let new = Levels {
            adds: self.held_adds,
            reads: reads as u64,
            writer_is_blocked,
            reader_is_blocked,
        };
        let old = std::mem::replace(&mut self.published, new);
        for (counter, amount) in [
            (&metrics.written_bytes, take(&mut self.written_bytes)),
            (&metrics.read_bytes, take(&mut self.read_bytes)),
            (&metrics.cache_hits, take(&mut self.cache_hits)),
            (&metrics.cache_misses, take(&mut self.cache_misses)),
            (&metrics.throttles, u64::from(writer_is_blocked && !old.writer_is_blocked)),
        ] {
            if amount > 0 {
                counter.add(amount);
            }
        }
        shift(&metrics.adds_in_progress, old.adds, new.adds);
        shift(&metrics.reads_in_progress, old.reads, new.reads);
        shift(&metrics.blocked_writers, old.writer_is_blocked.into(), writer_is_blocked.into());
        shift(&metrics.blocked_readers, old.reader_is_blocked.into(), reader_is_blocked.into());
    }
}

impl Drop for Meter {
    fn drop(&mut self) {
        self.held_adds = 0;
        self.publish(0, false, false);
        self.metrics.connections.add(-1);
    }
}

fn shift(gauge: &Gauge, from: u64, to: u64) {
    if from != to {
        gauge.add(to as i64 - from as i64);
    }
}
