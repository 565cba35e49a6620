//! The requests that await replies on one socket.
//!
//! A call is one request, or a run of adds that were sent together. Calls are numbered in order.
//! Version 3 replies and batch reads carry that number. Other version 2 replies name only an
//! operation, a ledger and an entry, and go to the oldest request with that key. A request that has
//! timed out keeps its place in that line, so that its late reply cannot pass for a later one's.
//!
//! Time is counted in sweeps: a request costs no timer and no look at the clock, and a pause of
//! the whole process times nothing out.

use std::collections::{BTreeMap, VecDeque};

use bursar_protocol::{EntryId, LedgerId, Reply, Response, Status, Wire};
use bursar_runtime::HashMap;

use crate::mailbox::Post;
use crate::{Error, Frame, Mailbox, Outcome};

pub(crate) const SWEEPS_PER_TIMEOUT: u64 = 10;

/// How long a timed-out request keeps its place before the socket is given up.
const LATE_REPLY_SWEEPS: u64 = 4 * SWEEPS_PER_TIMEOUT;

/// Version 2 requests whose replies can be mistaken for one another.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Line {
    Adds(LedgerId),
    Reads(LedgerId),
}

#[derive(Debug)]
struct Call {
    /// Gone once the caller has had an outcome for every request.
    mailbox: Option<Mailbox>,
    tag: u64,
    unanswered: usize,
    due_sweep: u64,
    kind: Kind,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Kind {
    Numbered,
    InLine,
    Adds,
}

#[derive(Debug)]
struct Place {
    entry: Option<EntryId>,
    call: u64,
}

/// A reply that has found its call, and must go there as a frame.
#[derive(Debug)]
pub(crate) struct Addressee {
    mailbox: Mailbox,
    tag: u64,
}

impl Addressee {
    pub(crate) fn post(self, frame: Frame, post: &mut Post) {
        post.push(self.mailbox, self.tag, Outcome::Replied(frame));
    }
}

#[derive(Debug, Default)]
pub(crate) struct Calls {
    calls: VecDeque<Call>,
    first_number: u64,
    /// Long polls, by number. In `calls`, one would keep every later call's slot while it waits.
    parked: BTreeMap<u64, Call>,
    lines: HashMap<Line, VecDeque<Place>>,
    /// Calls below this number have left for the bookie in full.
    written_below: u64,
    sweeps: u64,
    last_heard_sweep: u64,
}

impl Calls {
    pub(crate) fn is_empty(&self) -> bool {
        self.calls.is_empty() && self.parked.is_empty()
    }

    pub(crate) fn next_number(&self) -> u64 {
        self.first_number + self.calls.len() as u64
    }

    /// Expects a reply that carries [`Calls::next_number`].
    pub(crate) fn expect_numbered(&mut self, mailbox: &Mailbox, tag: u64) {
        self.push(Kind::Numbered, 1, mailbox, tag);
    }

    /// The same, for a reply that the bookie may hold back for `extra_sweeps`.
    pub(crate) fn expect_parked(&mut self, extra_sweeps: u64, mailbox: &Mailbox, tag: u64) {
        let mut call = self.new_call(Kind::Numbered, 1, mailbox, tag);
        call.due_sweep = call.due_sweep.saturating_add(extra_sweeps);
        let used_up = Call { mailbox: None, unanswered: 0, ..call };
        self.parked.insert(self.next_number(), call);
        self.calls.push_back(used_up);
        self.drop_finished();
    }

    pub(crate) fn expect_in_line(
        &mut self,
        line: Line,
        entry: Option<EntryId>,
        mailbox: &Mailbox,
        tag: u64,
    ) {
        let call = self.next_number();
        self.lines.entry(line).or_default().push_back(Place { entry, call });
        self.push(Kind::InLine, 1, mailbox, tag);
    }

    pub(crate) fn expect_adds(
        &mut self,
        ledger: LedgerId,
        entries: impl Iterator<Item = EntryId>,
        mailbox: &Mailbox,
        tag: u64,
    ) {
        let call = self.next_number();
        let line = self.lines.entry(Line::Adds(ledger)).or_default();
        let before = line.len();
        line.extend(entries.map(|entry| Place { entry: Some(entry), call }));
        let requests = line.len() - before;
        if requests > 0 {
            self.push(Kind::Adds, requests, mailbox, tag);
        }
    }

    fn push(&mut self, kind: Kind, requests: usize, mailbox: &Mailbox, tag: u64) {
        self.calls.push_back(self.new_call(kind, requests, mailbox, tag));
    }

    fn new_call(&self, kind: Kind, requests: usize, mailbox: &Mailbox, tag: u64) -> Call {
        // The next sweep may be due at once, so it does not count.
        let due_sweep = self.sweeps + 1 + SWEEPS_PER_TIMEOUT;
        Call { mailbox: Some(mailbox.clone()), tag, unanswered: requests, due_sweep, kind }
    }

    pub(crate) fn mark_written(&mut self, below: u64) {
        self.written_below = below;
    }

    /// Matches a reply to its call. Acknowledged adds go straight into `post`; a late reply is
    /// dropped. An error means that the socket cannot be trusted any more.
    pub(crate) fn answer(
        &mut self,
        response: &Response<'_>,
        post: &mut Post,
    ) -> Result<Option<Addressee>, Error> {
        self.last_heard_sweep = self.sweeps;
        let (number, numbered) = match (response.wire, response.reply) {
            (Wire::V3 { txn }, _) => (txn, true),
            (_, Reply::BatchRead { request_id, .. }) => (request_id, true),
            (_, Reply::Add { ledger, entry }) => {
                (self.leave_line(Line::Adds(ledger), Some(entry))?, false)
            }
            (_, Reply::Read { ledger, entry, .. }) => {
                (self.leave_line(Line::Reads(ledger), entry)?, false)
            }
            _ => return Err(unrequested()),
        };
        if numbered && let Some(call) = self.parked.remove(&number) {
            return Ok(call.mailbox.map(|mailbox| Addressee { mailbox, tag: call.tag }));
        }
        let Some(index) = number.checked_sub(self.first_number) else { return Ok(None) };
        let call = self.calls.get_mut(index as usize).ok_or_else(unrequested)?;
        if numbered != (call.kind == Kind::Numbered) {
            return Err(unrequested());
        }
        call.unanswered = call.unanswered.saturating_sub(1);
        let addressee = call.address(response, post);
        self.drop_finished();
        Ok(addressee)
    }

    fn leave_line(&mut self, line: Line, entry: Option<EntryId>) -> Result<u64, Error> {
        let places = self.lines.get_mut(&line).ok_or_else(unrequested)?;
        let index = places.iter().position(|place| place.entry == entry);
        index.and_then(|index| places.remove(index)).map(|place| place.call).ok_or_else(unrequested)
    }

    fn drop_finished(&mut self) {
        while self.calls.pop_front_if(|call| call.unanswered == 0).is_some() {
            self.first_number += 1;
        }
    }

    /// Times out overdue calls. An error means that the socket should be given up: the bookie has
    /// gone silent, has stopped reading, or has skipped a version 2 reply.
    pub(crate) fn sweep(&mut self, post: &mut Post) -> Result<(), Error> {
        self.sweeps += 1;
        let silent = self.sweeps - self.last_heard_sweep > SWEEPS_PER_TIMEOUT;
        let parked = self.parked.iter_mut().map(|(&number, call)| (call, number));
        for (call, number) in self.calls.iter_mut().zip(self.first_number..).chain(parked) {
            if call.unanswered == 0 || call.due_sweep > self.sweeps {
                continue;
            }
            if silent || number >= self.written_below || call.mailbox.is_none() {
                return Err(Error::TimedOut);
            }
            call.fail(&Error::TimedOut, post);
            match call.kind {
                Kind::Numbered => call.unanswered = 0,
                Kind::InLine | Kind::Adds => call.due_sweep = self.sweeps + LATE_REPLY_SWEEPS,
            }
        }
        self.drop_finished();
        self.parked.retain(|_, call| call.unanswered > 0);
        self.lines.retain(|_, places| !places.is_empty());
        Ok(())
    }

    /// Fails every call, leaving a clean slate for the next socket.
    pub(crate) fn fail_all(&mut self, error: &Error, post: &mut Post) {
        let Self { calls, parked, .. } = std::mem::take(self);
        for mut call in calls.into_iter().chain(parked.into_values()) {
            call.fail(error, post);
        }
    }
}

impl Call {
    fn address(&mut self, response: &Response<'_>, post: &mut Post) -> Option<Addressee> {
        let tag = self.tag;
        if let (Kind::Adds, Status::Ok, Reply::Add { entry, .. }) =
            (self.kind, response.status, response.reply)
        {
            let mailbox = self.mailbox.as_ref()?;
            match post.latest_for(mailbox, tag) {
                Some(Outcome::Added(entries)) => entries.push(entry),
                _ => {
                    let mut entries = Vec::with_capacity(self.unanswered + 1);
                    entries.push(entry);
                    post.push(mailbox.clone(), tag, Outcome::Added(entries));
                }
            }
            self.mailbox.take_if(|_| self.unanswered == 0);
            return None;
        }
        let mailbox = if self.unanswered == 0 { self.mailbox.take() } else { self.mailbox.clone() };
        mailbox.map(|mailbox| Addressee { mailbox, tag })
    }

    fn fail(&mut self, error: &Error, post: &mut Post) {
        if let Some(mailbox) = self.mailbox.take() {
            let outcome = Outcome::Failed { error: error.clone(), requests: self.unanswered };
            post.push(mailbox, self.tag, outcome);
        }
    }
}

fn unrequested() -> Error {
    Error::lost("the bookie answered a request that was never sent")
}
