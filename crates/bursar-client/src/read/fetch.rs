//! Connects a [`ReadPlan`] to bookies and the clock.

use std::ops::Range;
use std::task::{Context, Poll, ready};

use bursar_metadata::BookieId;
use bursar_protocol::{EntryId, Op, Reply};
use bursar_transport::{Connection, Delivery, Frame, Mailbox, Version};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::Instant;

use super::meter::Meter;
use super::plan::{Ask, Attempt, BATCH_BYTES, ReadPlan, Run};
use super::{Entry, Reader};
use crate::alarm::Alarm;
use crate::fault::Fault;
use crate::memory::Reservation;
use crate::{Error, ErrorKind, Result};

const READ_AHEAD_BYTES: usize = 8 << 20;
/// Without spare memory: one batch at a time, or as much in single entries.
const MIN_WINDOW_BYTES: usize = BATCH_BYTES / 2;
/// After asking for this much, the stream lets the sockets' tasks send the requests.
const TURN_BYTES: usize = 1 << 20;

/// Where replies start to be dropped, in the mailbox and in the plan. Only entries far larger than
/// those before them get there.
fn limit_bytes(window_bytes: usize) -> usize {
    2 * window_bytes.max(BATCH_BYTES)
}

pub(super) struct Fetcher {
    reader: Reader,
    plan: ReadPlan,
    /// Tags count entries from here, which leaves room in them for the rest of a request's name.
    origin: EntryId,
    /// Each with whether it is for batches.
    connections: Vec<(BookieId, bool, Connection)>,
    mailbox: Mailbox,
    deliveries: Vec<Delivery>,
    read_ahead: Option<Reservation>,
    asked_this_turn_bytes: usize,
    /// Since when the caller has waited for the current attempt at the next entries.
    waiting_since: Option<Instant>,
    alarm: Alarm,
    meter: Meter,
}

/// The sound entries at the start of a reply.
struct Verified {
    head: Entry,
    tail: Vec<Entry>,
    lac: Option<EntryId>,
}

impl Fetcher {
    pub(super) fn new(reader: Reader, entries: Range<EntryId>) -> Self {
        let (view, suspects) = (reader.view(), reader.0.cluster.health.suspects());
        let mailbox = Mailbox::default();
        mailbox.set_limit(limit_bytes(MIN_WINDOW_BYTES));
        Self {
            origin: entries.start,
            plan: ReadPlan::new(view.metadata, entries, view.confirmed, suspects),
            reader,
            connections: Vec::new(),
            mailbox,
            deliveries: Vec::new(),
            read_ahead: None,
            asked_this_turn_bytes: 0,
            waiting_since: None,
            alarm: Alarm::new(),
            meter: Meter::default(),
        }
    }

    pub(super) fn poll_run(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Run>>> {
        loop {
            if self.plan.remaining().is_empty() {
                return Poll::Ready(Ok(None));
            }
            self.ask();
            if self.asked_this_turn_bytes >= TURN_BYTES {
                self.asked_this_turn_bytes = 0;
                context.waker().wake_by_ref();
                return Poll::Pending;
            }
            if let Some(run) = self.plan.next_run() {
                self.waiting_since = None;
                self.meter.end_wait(&self.reader.0.cluster.metrics, run.is_ok());
                return Poll::Ready(run.map(Some));
            }
            if self.mailbox.poll_receive(context, &mut self.deliveries).is_ready() {
                self.take_in_deliveries();
            } else {
                self.meter.begin_wait();
                ready!(self.poll_overdue(context));
                self.reader.0.cluster.metrics.speculative_reads.add(1);
                self.plan.speculate();
            }
        }
    }

    fn poll_overdue(&mut self, context: &mut Context<'_>) -> Poll<()> {
        let patience = self.reader.0.cluster.settings.speculate_after;
        loop {
            let now = Instant::now();
            let deadline = self.waiting_since.get_or_insert(now).checked_add(patience);
            if deadline.is_some_and(|deadline| deadline <= now) {
                self.waiting_since = None;
                return Poll::Ready(());
            }
            self.alarm.set(deadline);
            ready!(self.alarm.poll(context));
        }
    }

    fn window_bytes(&self) -> usize {
        self.read_ahead.as_ref().map_or(0, Reservation::num_permits).max(MIN_WINDOW_BYTES)
    }

    fn ask(&mut self) {
        let (cluster, ledger) = (&self.reader.0.cluster, self.reader.id());
        let remaining = self.plan.remaining();
        if self.read_ahead.is_none() && remaining.end - remaining.start > 1 {
            self.read_ahead = cluster.memory.try_reserve_spare(READ_AHEAD_BYTES);
            if self.read_ahead.is_some() {
                self.mailbox.set_limit(limit_bytes(self.window_bytes()));
            }
        }
        let window_bytes = self.window_bytes();
        let max_bytes = (2 * BATCH_BYTES).min(cluster.settings.transport.max_frame_bytes) as u64;
        let is_striped = self.plan.metadata().quorum.is_striped();
        let unbatched = if is_striped { Vec::new() } else { cluster.health.unbatched() };
        while let Some(ask) = self.plan.next_ask(window_bytes, &unbatched) {
            let Ask { attempt, count: max_count, expected_bytes } = ask;
            let (first, fence, is_batch) = (Some(attempt.first), None, max_count > 1);
            let op = match is_batch {
                true => Op::BatchRead { ledger, first, request_id: 0, max_count, max_bytes, fence },
                false => Op::Read { ledger, entry: first, fence },
            };
            let (known, tag) = (self.connect(attempt, is_batch), self.tag(attempt, is_batch));
            self.connections[known].2.send(op, false, &self.mailbox, tag);
            self.asked_this_turn_bytes += expected_bytes;
            if attempt.first == remaining.start {
                self.waiting_since = None;
            }
        }
    }

    /// Returns a position in `connections`.
    fn connect(&mut self, attempt: Attempt, is_batch: bool) -> usize {
        let (pool, bookie) = (&self.reader.0.cluster.pool, self.plan.bookie(attempt));
        let mut known = self.connections.iter();
        known.position(|known| known.0 == *bookie && known.1 == is_batch).unwrap_or_else(|| {
            let connection = if is_batch {
                // An old bookie hangs up on a batch read, which must not cost a writer its adds.
                pool.side_connection(bookie, Version::V2)
            } else if self.plan.metadata().is_closed() {
                pool.connection(bookie, Version::V2)
            } else {
                // Only this version's replies carry the bookie's last add confirmed.
                pool.side_connection(bookie, Version::V3)
            };
            self.connections.push((bookie.clone(), is_batch, connection));
            self.connections.len() - 1
        })
    }

    fn tag(&self, Attempt { first, index }: Attempt, is_batch: bool) -> u64 {
        let places = self.plan.metadata().quorum.ensemble as u64;
        ((first - self.origin) * places + index as u64) * 2 + u64::from(is_batch)
    }

    fn untag(&self, tag: u64) -> (Attempt, bool) {
        let (number, places) = (tag / 2, self.plan.metadata().quorum.ensemble as u64);
        let (first, index) = (self.origin + number / places, (number % places) as usize);
        (Attempt { first, index }, tag % 2 == 1)
    }

    fn take_in_deliveries(&mut self) {
        let mut deliveries = std::mem::take(&mut self.deliveries);
        let lac = deliveries.drain(..).map(|delivery| self.take_in(delivery)).max();
        self.reader.learn(lac.flatten());
        self.meter.publish(&self.reader.0.cluster.metrics);
        self.deliveries = deliveries;
    }

    /// Returns the last add confirmed that came with the reply.
    fn take_in(&mut self, Delivery { tag, outcome }: Delivery) -> Option<EntryId> {
        let (health, (attempt, is_batch)) = (&self.reader.0.cluster.health, self.untag(tag));
        match Fault::check(outcome).and_then(|frame| self.verify(&frame, attempt.first)) {
            Ok(Verified { head, tail, lac }) => {
                self.meter.tally(tail.iter().chain([&head]));
                if is_batch {
                    health.note_batch(self.plan.bookie(attempt));
                }
                if !self.plan.has_room(attempt.first, limit_bytes(self.window_bytes())) {
                    let bytes = tail.iter().chain([&head]).map(|entry| entry.payload.len()).sum();
                    self.plan.dropped(attempt, bytes);
                    return lac;
                }
                for index in self.plan.received(attempt.index, head, tail) {
                    health
                        .note_slow(self.plan.bookie(Attempt { index, ..attempt }), Instant::now());
                }
                return lac;
            }
            Err(Fault::NoReply(bursar_transport::Error::NoRoom { bytes })) => {
                self.plan.dropped(attempt, bytes);
            }
            Err(Fault::NoReply(bursar_transport::Error::Lost(_))) if is_batch => {
                health.note_lost_batch(self.plan.bookie(attempt), Instant::now());
                self.plan.lost_batch(attempt);
            }
            Err(fault) => {
                if fault.is_passing() {
                    health.note_failure(self.plan.bookie(attempt), Instant::now());
                }
                self.plan.failed(attempt, fault);
            }
        }
        None
    }

    fn verify(&self, frame: &Frame, first: EntryId) -> Result<Verified, Fault> {
        let mut lac = None;
        let mut verify = |body: &[u8], id| {
            let (header, payload) = self.reader.0.keys.verify(body, Some(id))?;
            lac = lac.max(header.lac);
            Ok(Entry { id, payload: frame.share(payload) })
        };
        match frame.response().reply {
            Reply::Read { body, max_lac, .. } => {
                let head = verify(body, first)?;
                Ok(Verified { head, tail: Vec::new(), lac: lac.max(max_lac.flatten()) })
            }
            Reply::BatchRead { entries, .. } => {
                let mut verified = entries.iter().zip(first..).map(|(body, id)| verify(body, id));
                let head = verified.next().unwrap_or(Err(Fault::BadCopy))?;
                let tail = verified.map_while(Result::ok).collect();
                Ok(Verified { head, tail, lac })
            }
            _ => Err(Fault::BadCopy),
        }
    }

    /// Before `error` stands, looks whether the entry has moved or its ledger has been deleted.
    pub(super) fn replan(&self, error: Error) -> BoxFuture<'static, Result<Self>> {
        let (reader, tried) = (self.reader.clone(), self.plan.metadata().clone());
        let entries = self.plan.remaining();
        async move {
            match reader.reload().await {
                Ok(now) if now.fragment_of(entries.start) != tried.fragment_of(entries.start) => {
                    Ok(Self::new(reader, entries))
                }
                Ok(_) => Err(error),
                // Any other verdict could rest on bookies that are no longer the entry's.
                Err(Error::Unreachable { .. }) if error.kind() == ErrorKind::Unavailable => {
                    Err(error)
                }
                Err(other) => Err(other),
            }
        }
        .boxed()
    }
}
