//! A stream of entries. It has no task: polling it sends requests and takes in replies.

use std::fmt;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bursar_metadata::BookieId;
use bursar_protocol::{EntryId, Op, Reply};
use bursar_transport::{Connection, Delivery, Frame, Mailbox, Version};
use futures::future::BoxFuture;
use futures::stream::FusedStream;
use futures::{FutureExt, Stream};
use tokio::time::Instant;

use super::plan::{Ask, BATCH_BYTES, ReadPlan, Run};
use super::{Entry, Reader};
use crate::fault::Fault;
use crate::memory::Reservation;
use crate::{Error, Result};

const READ_AHEAD_BYTES: usize = 8 << 20;
/// Without spare memory: one batch at a time, or as much in single entries.
const MIN_WINDOW_BYTES: usize = BATCH_BYTES / 2;
/// After asking for this much, the stream lets the sockets' tasks send the requests.
const TURN_BYTES: usize = 1 << 20;

/// A ledger's entries in order, checked against their digests. It ends after an error.
///
/// A bookie that fails, lacks an entry or has a bad copy is read around.
#[must_use = "nothing is read until this is polled"]
pub struct Entries {
    run: Option<Run>,
    phase: Phase,
}

enum Phase {
    Planning(BoxFuture<'static, Result<Fetcher>>),
    Fetching(Box<Fetcher>),
    Ended,
}

impl Entries {
    /// Without an `end`, it reads up to the last confirmed entry.
    pub(super) fn new(reader: Reader, start: EntryId, end: Option<EntryId>) -> Self {
        let planning = async move {
            if end.is_none_or(|end| end > reader.view().confirmed) {
                reader.refresh_if_open().await?;
            }
            let (ledger, confirmed) = (reader.id(), reader.view().confirmed);
            match end {
                Some(end) if end > confirmed && end > start => {
                    Err(Error::PastEnd { ledger, entry: start.max(confirmed) })
                }
                _ => Ok(Fetcher::new(reader, start..end.unwrap_or(confirmed))),
            }
        };
        Self { run: None, phase: Phase::Planning(planning.boxed()) }
    }

    fn poll_run(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Run>>> {
        loop {
            self.phase = match &mut self.phase {
                Phase::Ended => return Poll::Ready(Ok(None)),
                Phase::Planning(planning) => {
                    Phase::Fetching(Box::new(ready!(planning.poll_unpin(context))?))
                }
                Phase::Fetching(fetcher) => match ready!(fetcher.poll_run(context)) {
                    Ok(run) => return Poll::Ready(Ok(run)),
                    Err(error) => Phase::Planning(fetcher.replan(error)),
                },
            };
        }
    }
}

impl Stream for Entries {
    type Item = Result<Entry>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if let Some(entry) = self.run.as_mut().and_then(Iterator::next) {
                return Poll::Ready(Some(Ok(entry)));
            }
            match ready!(self.poll_run(context)) {
                Ok(Some(run)) => self.run = Some(run),
                last => {
                    *self = Self { run: None, phase: Phase::Ended };
                    return Poll::Ready(last.err().map(Err));
                }
            }
        }
    }
}

impl FusedStream for Entries {
    fn is_terminated(&self) -> bool {
        matches!(self.phase, Phase::Ended)
    }
}

impl fmt::Debug for Entries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entries").finish_non_exhaustive()
    }
}

/// Connects a [`ReadPlan`] to bookies.
struct Fetcher {
    reader: Reader,
    plan: ReadPlan,
    connections: Vec<(BookieId, Connection)>,
    mailbox: Mailbox,
    deliveries: Vec<Delivery>,
    read_ahead: Option<Reservation>,
    asked_this_turn_bytes: usize,
}

impl Fetcher {
    fn new(reader: Reader, entries: Range<EntryId>) -> Self {
        let suspects = reader.0.cluster.health.suspects();
        Self {
            plan: ReadPlan::new(reader.view().metadata, entries, suspects),
            reader,
            connections: Vec::new(),
            mailbox: Mailbox::default(),
            deliveries: Vec::new(),
            read_ahead: None,
            asked_this_turn_bytes: 0,
        }
    }

    fn poll_run(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Run>>> {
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
                return Poll::Ready(run.map(Some));
            }
            ready!(self.mailbox.poll_receive(context, &mut self.deliveries));
            let mut deliveries = std::mem::take(&mut self.deliveries);
            deliveries.drain(..).for_each(|delivery| self.take_in(delivery));
            self.deliveries = deliveries;
        }
    }

    fn ask(&mut self) {
        let (cluster, ledger) = (&self.reader.0.cluster, self.reader.id());
        let remaining = self.plan.remaining();
        if self.read_ahead.is_none() && remaining.end - remaining.start > 1 {
            self.read_ahead = cluster.memory.try_reserve_spare(READ_AHEAD_BYTES);
        }
        let window_bytes =
            self.read_ahead.as_ref().map_or(0, Reservation::num_permits).max(MIN_WINDOW_BYTES);
        let max_bytes = (2 * BATCH_BYTES).min(cluster.settings.transport.max_frame_bytes) as u64;
        while let Some(Ask { bookie, entries, expected_bytes }) = self.plan.next_ask(window_bytes) {
            let known = self.connections.iter().position(|(id, _)| id == bookie);
            let known = known.unwrap_or_else(|| {
                let connection = cluster.pool.connection(bookie, Version::V2);
                self.connections.push((bookie.clone(), connection));
                self.connections.len() - 1
            });
            let (first, fence) = (Some(entries.start), None);
            let op = match (entries.end - entries.start) as u32 {
                1 => Op::Read { ledger, entry: first, fence },
                max_count => {
                    Op::BatchRead { ledger, first, request_id: 0, max_count, max_bytes, fence }
                }
            };
            self.connections[known].1.send(op, false, &self.mailbox, entries.start);
            self.asked_this_turn_bytes += expected_bytes;
        }
    }

    fn take_in(&mut self, Delivery { tag: first, outcome }: Delivery) {
        match Fault::check(outcome).and_then(|frame| self.sound_entries(&frame, first)) {
            Ok((head, tail)) => self.plan.received(head, tail),
            Err(fault) => {
                let is_passing = fault.is_passing();
                let bookie = self.plan.failed(first, fault);
                if is_passing {
                    self.reader.0.cluster.health.note_failure(bookie, Instant::now());
                }
            }
        }
    }

    /// A reply's entries, up to the first bad one.
    fn sound_entries(&self, frame: &Frame, first: EntryId) -> Result<(Entry, Vec<Entry>), Fault> {
        let verify = |body: &[u8], id| {
            let (_, payload) = self.reader.0.keys.verify(body, Some(id))?;
            Ok(Entry { id, payload: frame.share(payload) })
        };
        match frame.response().reply {
            Reply::Read { body, .. } => Ok((verify(body, first)?, Vec::new())),
            Reply::BatchRead { entries, .. } => {
                let mut verified = entries.iter().zip(first..).map(|(body, id)| verify(body, id));
                let head = verified.next().unwrap_or(Err(Fault::BadCopy))?;
                Ok((head, verified.map_while(Result::ok).collect()))
            }
            _ => Err(Fault::BadCopy),
        }
    }

    /// Before `error` stands, looks whether the entry has moved or its ledger has been deleted.
    fn replan(&self, error: Error) -> BoxFuture<'static, Result<Self>> {
        let (reader, tried) = (self.reader.clone(), self.plan.metadata().clone());
        let entries = self.plan.remaining();
        async move {
            match reader.reload().await {
                Ok(now) if now.fragment_of(entries.start) != tried.fragment_of(entries.start) => {
                    Ok(Self::new(reader, entries))
                }
                Ok(_) | Err(Error::Unreachable { .. }) => Err(error),
                Err(other) => Err(other),
            }
        }
        .boxed()
    }
}
