//! One connection's requests, from frames to replies, without the socket.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bursar_protocol::{
    DecodeError, EntryId, FRAME_PREFIX_BYTES, LedgerId, MasterKey, Op, Reply, Request, Response,
    Status, Wire, frame_len,
};
use bursar_store::{Appender, Entry, NotStaged, Ticket};
use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use tokio::time::Instant;

use super::acks::Acks;
use super::lanes::{Lane, Lanes};
use super::meter::Meter;
use super::outbox::Outbox;
use crate::admission::Verdict;
use crate::service::{Found, Service, respond};

/// Lanes other than adds' that one connection may have waiting on the store.
const MAX_PERFORMING: usize = 64;
/// Bounds how long a journal's lock is held, and how far parked adds can pass their allowance.
const MAX_ADDS_AT_ONCE: usize = 1024;
/// What a request costs while it waits outside the lanes.
const WAIT_BYTES: usize = 512;

/// The end of a wait.
pub(super) enum Woken {
    /// A ledger was loaded, and perhaps its writer judged.
    Gate(LedgerId, Result<Option<Verdict>, Status>),
    /// The first request of a lane was performed.
    Performed(Lane, Status, Found),
    /// A long poll is due.
    Poll(Bytes),
    /// An explicit LAC was synced, or lost.
    Lac(Response<'static>),
}

struct Add<'a> {
    frame: &'a [u8],
    wire: Wire,
    ledger: LedgerId,
    id: EntryId,
    key: MasterKey,
    recovery: bool,
    body_bytes: usize,
    entry: Result<Entry<'a>, Status>,
}

impl<'a> Add<'a> {
    #[inline]
    fn new(frame: &'a [u8], request: &Request<'a>, read_only: bool) -> Option<Self> {
        let Op::Add { ledger, entry: id, key, body, recovery, .. } = request.op else {
            return None;
        };
        let entry = match read_only && !request.high_priority {
            true => Err(Status::ReadOnly),
            false => Entry::new(body)
                .filter(|entry| entry.ids() == (ledger, id))
                .ok_or(Status::BadRequest),
        };
        Some(Self {
            frame,
            wire: request.wire,
            ledger,
            id,
            key,
            recovery,
            body_bytes: body.len(),
            entry,
        })
    }

    #[inline]
    fn stage(&self, appender: &mut Appender<'_>) -> Result<Ticket, NotStaged> {
        let entry = self.entry.as_ref().map_err(|status| NotStaged::Refused(*status))?;
        appender.add(entry, &self.key, self.recovery)
    }

    #[inline]
    fn answer(&self, outcome: Result<Ticket, Status>, acks: &mut Acks) {
        let reply = Reply::Add { ledger: self.ledger, entry: self.id };
        let status = outcome.err().unwrap_or(Status::Ok);
        acks.push(&Response { wire: self.wire, status, reply }, outcome.ok());
    }
}

pub(super) struct Requests {
    service: Arc<Service>,
    pub outbox: Outbox,
    pub acks: Acks,
    pub lanes: Lanes,
    pub waits: FuturesUnordered<BoxFuture<'static, Woken>>,
    /// A batch that our adds found full.
    pub full_batch: Option<Ticket>,
    /// Open lanes that wait only for room in the outbox or among `performing`.
    runnable: VecDeque<Lane>,
    performing: usize,
    found: Found,
    meter: Meter,
}

impl Requests {
    pub fn new(service: Arc<Service>) -> Self {
        Self {
            outbox: Outbox::new(&service.budget),
            acks: Acks::new(&service.budget),
            lanes: Lanes::new(&service.budget),
            waits: FuturesUnordered::new(),
            full_batch: None,
            runnable: VecDeque::new(),
            performing: 0,
            found: Found::default(),
            meter: Meter::new(service.metrics.clone()),
            service,
        }
    }

    /// False while more requests would take memory past this connection's share.
    pub fn wants_more(&mut self) -> bool {
        self.full_batch.is_none()
            && !self.acks.is_full()
            && !self.lanes.is_full()
            && !self.outbox.is_full()
    }

    /// Handles whole frames in `bytes` for as long as there is room, and returns their length.
    pub fn receive(&mut self, bytes: &[u8]) -> Result<usize, DecodeError> {
        let (mut adds, read_only) = (Vec::new(), self.service.is_read_only());
        self.meter.arrived = Instant::now();
        let mut rest = bytes;
        let mut has_room = true;
        while has_room
            && let Some(len) = frame_len(rest, self.service.max_frame_bytes)?
            && let Some(frame) = rest.get(FRAME_PREFIX_BYTES..len)
        {
            let request = Request::decode(frame)?;
            match Add::new(frame, &request, read_only) {
                Some(add) => {
                    if adds.is_empty() {
                        adds.reserve(MAX_ADDS_AT_ONCE.min(rest.len() / len));
                    }
                    adds.push(add);
                    has_room = adds.len() < MAX_ADDS_AT_ONCE;
                }
                None => {
                    self.receive_other(frame, &request);
                    has_room = !self.lanes.is_full() && !self.outbox.is_full();
                }
            }
            rest = &rest[len..];
        }
        if !adds.is_empty() {
            self.stage(&adds);
        }
        Ok(bytes.len() - rest.len())
    }

    fn stage(&mut self, adds: &[Add<'_>]) {
        let service = self.service.clone();
        for mut appender in service.store.appenders() {
            for add in adds {
                let lane = Lane::Adds(add.ledger);
                if !appender.serves(add.ledger) {
                    continue;
                }
                if self.lanes.has(lane) || !self.try_stage(add, &mut appender, Ok(None)) {
                    self.lanes.park(lane, add.frame, self.meter.arrived);
                }
            }
            self.full_batch = self.full_batch.or(appender.fullness());
        }
    }

    /// False if the add must wait, for something that is then under way. `gate` is how the last
    /// such wait ended.
    #[inline]
    fn try_stage(
        &mut self,
        add: &Add<'_>,
        appender: &mut Appender<'_>,
        gate: Result<Option<Verdict>, Status>,
    ) -> bool {
        let outcome = match (add.stage(appender), gate) {
            (Ok(ticket), _) => Ok(ticket),
            (Err(NotStaged::Refused(status)), _) => Err(status),
            (Err(NotStaged::Doubtful(status)), Ok(Some(_)) | Err(_)) => Err(status),
            (Err(NotStaged::NotAdmitted), Ok(Some(verdict))) if Some(add.id) > verdict.through => {
                Err(verdict.refusal)
            }
            (Err(_), Err(status)) => Err(status),
            (Err(obstacle), Ok(_)) => {
                self.open_gate(add, obstacle);
                return false;
            }
        };
        add.answer(outcome, &mut self.acks);
        self.meter.add_held(outcome.map_or(0, |_| add.body_bytes));
        true
    }

    fn open_gate(&mut self, add: &Add<'_>, obstacle: NotStaged) {
        let (service, ledger) = (self.service.clone(), add.ledger);
        let first = add.entry.as_ref().is_ok_and(Entry::lacks_lac).then_some(add.id);
        self.waits.push(Box::pin(async move {
            let Service { store, admission, .. } = &*service;
            let outcome = match obstacle {
                NotStaged::NotLoaded => store.load(ledger).await.map(|_| None),
                _ => admission.admit(store, ledger, first).await.map(Some),
            };
            Woken::Gate(ledger, outcome)
        }));
    }

    fn release_adds(&mut self, ledger: LedgerId, gate: Result<Option<Verdict>, Status>) {
        let service = self.service.clone();
        let read_only = service.is_read_only();
        let mut appender = service.store.appender(ledger);
        while let Some(frame) = self.front(Lane::Adds(ledger)) {
            let add = Add::new(&frame, &decoded(&frame), read_only).expect("it is an add");
            if !self.try_stage(&add, &mut appender, gate) {
                break;
            }
            self.lanes.pop(Lane::Adds(ledger));
        }
        self.full_batch = self.full_batch.or(appender.fullness());
    }

    fn receive_other(&mut self, frame: &[u8], request: &Request<'_>) {
        if let Op::LongPoll { ledger, previous_lac, timeout_ms: Some(timeout_ms), .. } = request.op
        {
            return self.park_poll(frame, request, ledger, previous_lac, timeout_ms);
        }
        if self.stage_lac(request).is_some() {
            return;
        }
        let lane = lane_of(&request.op);
        if self.lanes.has(lane) || self.answer_from_memory(request) != Some(true) {
            self.park(lane, frame);
        }
    }

    /// Keeps an explicit LAC out of the lanes if it can, where it would hold up the next one and
    /// the reads that it wakes.
    fn stage_lac(&mut self, request: &Request<'_>) -> Option<()> {
        let (Op::WriteLac { ledger, key, body, .. }, wire) = (request.op, request.wire) else {
            return None;
        };
        let service = self.service.clone();
        let lease =
            service.budget.long_polls.try_lease(WAIT_BYTES).filter(|_| !service.is_read_only())?;
        let ticket = service.store.stage_lac(key, body).ok()?;
        self.waits.push(Box::pin(async move {
            let _lease = lease;
            let status = service.store.synced(ticket).await.err().unwrap_or(Status::Ok);
            Woken::Lac(Response { wire, status, reply: Reply::WriteLac { ledger } })
        }));
        Some(())
    }

    fn park(&mut self, lane: Lane, frame: &[u8]) {
        if self.lanes.park(lane, frame, self.meter.arrived) {
            self.runnable.push_back(lane);
        }
    }

    /// Takes a lane's first request in hand.
    fn front(&mut self, lane: Lane) -> Option<Bytes> {
        let frame;
        (frame, self.meter.arrived) = self.lanes.front(lane)?;
        Some(frame)
    }

    /// Polls are in no lane while they wait: only version 3 has them, and its replies are matched
    /// by transaction.
    fn park_poll(
        &mut self,
        frame: &[u8],
        request: &Request<'_>,
        ledger: LedgerId,
        previous_lac: Option<EntryId>,
        timeout_ms: u64,
    ) {
        let Some(lease) = self.service.budget.long_polls.try_lease(WAIT_BYTES + frame.len()) else {
            return respond(request, Status::TooManyRequests, &self.found, &mut self.outbox.bytes);
        };
        let (service, frame) = (self.service.clone(), Bytes::copy_from_slice(frame));
        self.waits.push(Box::pin(async move {
            let _lease = lease;
            let moved = service.store.await_lac(ledger, previous_lac);
            let _ = tokio::time::timeout(Duration::from_millis(timeout_ms), moved).await;
            Woken::Poll(frame)
        }));
    }

    /// Answers a plain read whose first entry is cached. `None` if it is not, and false if there
    /// is no room for the reply yet.
    fn answer_from_memory(&mut self, request: &Request<'_>) -> Option<bool> {
        if !self.outbox.takes_entries() {
            return Some(false);
        }
        let (Op::Read { ledger, entry: Some(first), fence: None }
        | Op::BatchRead { ledger, first: Some(first), fence: None, .. }) = request.op
        else {
            return None;
        };
        let (limit, found) = (self.service.limit(&request.op), &mut self.found);
        found.lac = self.service.store.read_cached(ledger, first, limit, &mut found.entries);
        let count = |entries: &[Bytes]| self.meter.replied(request, Status::Ok, entries, true);
        (!found.entries.is_empty())
            .then(|| answer(&mut self.outbox, request, Status::Ok, found, count))
    }

    /// Does all that can be done without waiting.
    pub fn advance(&mut self) {
        self.acks.release(&self.service.store, &mut self.outbox.bytes, &mut self.meter);
        while self.performing < MAX_PERFORMING
            && self.outbox.takes_entries()
            && let Some(lane) = self.runnable.pop_front()
        {
            self.serve(lane);
        }
        self.meter.publish(self.performing, self.full_batch.is_some(), !self.runnable.is_empty());
    }

    fn serve(&mut self, lane: Lane) {
        while let Some(frame) = self.front(lane) {
            match self.answer_from_memory(&decoded(&frame)) {
                Some(true) => self.lanes.pop(lane),
                Some(false) => return self.runnable.push_back(lane),
                None => {
                    self.performing += 1;
                    let service = self.service.clone();
                    return self.waits.push(Box::pin(async move {
                        let mut found = Found::default();
                        let outcome = service.perform(&decoded(&frame), &mut found).await;
                        Woken::Performed(lane, outcome.err().unwrap_or(Status::Ok), found)
                    }));
                }
            }
        }
    }

    pub fn wake(&mut self, woken: Woken) {
        match woken {
            Woken::Gate(ledger, gate) => self.release_adds(ledger, gate),
            Woken::Performed(lane, status, mut found) => {
                self.performing -= 1;
                let frame = self.front(lane).expect("it stays first until answered");
                let request = decoded(&frame);
                let count =
                    |entries: &[Bytes]| self.meter.replied(&request, status, entries, false);
                // Entries are not held for a peer that is not reading: the request is repeated.
                if answer(&mut self.outbox, &request, status, &mut found, count) {
                    self.lanes.pop(lane);
                }
                if self.lanes.has(lane) {
                    self.runnable.push_back(lane);
                }
            }
            Woken::Lac(response) => response.encode(&mut self.outbox.bytes),
            Woken::Poll(frame) => self.park(lane_of(&decoded(&frame).op), &frame),
        }
    }
}

/// Replies with as many of the entries as there is room for, unless that is none. Either way it
/// lets go of them.
fn answer(
    outbox: &mut Outbox,
    request: &Request<'_>,
    status: Status,
    found: &mut Found,
    count: impl FnOnce(&[Bytes]),
) -> bool {
    let framed = |entry: &Bytes| FRAME_PREFIX_BYTES + entry.len();
    let mut bytes: usize = found.entries.iter().map(framed).sum();
    let room = found.entries.first().map_or(Some(0), |first| outbox.room(framed(first), bytes));
    if let Some(room) = room {
        while bytes > room {
            bytes -= found.entries.pop().as_ref().map_or(0, framed);
        }
        respond(request, status, found, &mut outbox.bytes);
        count(&found.entries);
    }
    found.entries.clear();
    room.is_some()
}

fn decoded(parked: &[u8]) -> Request<'_> {
    Request::decode(parked).expect("it was decoded before it was parked")
}

fn lane_of(op: &Op<'_>) -> Lane {
    match *op {
        Op::Add { ledger, .. } => Lane::Adds(ledger),
        Op::Read { ledger, .. }
        | Op::BatchRead { ledger, .. }
        | Op::LongPoll { ledger, .. }
        | Op::WriteLac { ledger, .. }
        | Op::ReadLac { ledger }
        | Op::Force { ledger }
        | Op::ListEntries { ledger } => Lane::Others(ledger),
        Op::BookieInfo { .. } | Op::Auth { .. } | Op::StartTls | Op::Refused { .. } => {
            Lane::Others(LedgerId::MAX)
        }
    }
}
