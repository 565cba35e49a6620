//! Gets a run of entries onto an ensemble. It deals in ids and places, without I/O.
//!
//! Invariants:
//! - Entries are confirmed in order, each once an ack quorum of the bookies that now hold its
//!   places have stored it.
//! - Nothing is confirmed between [`Replicator::begin_change`] and [`Replicator::end_change`]. So
//!   a new fragment starts at the first unconfirmed entry, and no confirmation rests on an ensemble
//!   that is not stored.
//! - A replaced bookie's acknowledgements stop counting, even if it later returns to its place.
//!
//! A failing bookie is replaced if there is a spare. If not, it is retried, and the others carry on
//! for as long as they make a quorum. With delayed changes, that comes first even if there is one.

use std::ops::Range;
use std::time::Duration;

use bursar_metadata::Quorum;
use bursar_protocol::{EntryId, Status};
use tokio::time::Instant;

use super::lane::{Lane, MAX_BACKOFF};
use crate::fault::Fault;
use crate::placement::AckSpread;

/// Keeps a cluster in which every bookie fails from rewriting the metadata in a tight loop.
const LAST_RESORT_INTERVAL: Duration = Duration::from_millis(250);

/// One bookie's time at one place in the ensemble.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Seat {
    pub(crate) index: usize,
    generation: u32,
}

impl Seat {
    pub(crate) fn to_tag(self) -> u64 {
        u64::from(self.generation) << 32 | self.index as u64
    }

    pub(crate) fn from_tag(tag: u64) -> Self {
        Self { index: tag as u32 as usize, generation: (tag >> 32) as u32 }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub(crate) enum Action {
    /// Send the seat its share of these entries.
    Send { seat: Seat, entries: Range<EntryId> },
    /// Look for bookies to take these places, then call [`Replicator::begin_change`]. As a last
    /// resort, bookies that failed lately will do.
    FindSpares { places: Vec<usize>, last_resort: bool },
    /// The first unconfirmed entry has waited too long.
    GiveUp,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Change {
    /// Spares may be looked for from this time on.
    Idle(Instant),
    Searching,
    Storing,
}

#[derive(Debug)]
pub(crate) struct Replicator {
    striping: Quorum,
    /// What confirming an entry takes, besides an ack quorum.
    pub(crate) ack_spread: AckSpread,
    /// Whether failing bookies stay until they leave an entry without an ack quorum.
    pub(crate) delays_changes: bool,
    lanes: Vec<Lane>,
    generations: Vec<u32>,
    /// Entries below this are confirmed.
    confirmed: EntryId,
    /// Entries below this exist.
    end: EntryId,
    change: Change,
    last_resort: bool,
    patience: Duration,
    waiting_since: Instant,
}

impl Replicator {
    /// `patience` is how long the first unconfirmed entry may wait.
    pub(crate) fn new(striping: Quorum, first: EntryId, patience: Duration, now: Instant) -> Self {
        Self {
            striping,
            ack_spread: AckSpread::default(),
            delays_changes: false,
            lanes: (0..striping.ensemble).map(|index| Lane::new(striping, index, first)).collect(),
            generations: vec![0; striping.ensemble],
            confirmed: first,
            end: first,
            change: Change::Idle(now),
            last_resort: false,
            patience,
            waiting_since: now,
        }
    }

    pub(crate) fn confirmed(&self) -> EntryId {
        self.confirmed
    }

    pub(crate) fn has_unconfirmed(&self) -> bool {
        self.confirmed < self.end
    }

    pub(crate) fn is_storing_change(&self) -> bool {
        self.change == Change::Storing
    }

    /// No entry below this will be sent again.
    pub(crate) fn oldest_needed(&self) -> EntryId {
        self.lanes.iter().map(Lane::owed).fold(self.confirmed, EntryId::min)
    }

    /// Whether every bookie that is not failing has all of its share.
    pub(crate) fn is_fully_copied(&self) -> bool {
        self.lanes.iter().all(|lane| lane.owed() >= self.end || lane.failing().is_some())
    }

    /// Whether copies that the bookie at this place was owed have been given up.
    pub(crate) fn has_forgiven(&self, index: usize) -> bool {
        self.lanes[index].has_forgiven()
    }

    /// Whether it would be left without confirmed entries of its share, if it got no more.
    pub(crate) fn is_short(&self, index: usize) -> bool {
        self.has_forgiven(index) || self.lanes[index].owed() < self.confirmed
    }

    pub(crate) fn is_seated(&self, seat: Seat) -> bool {
        self.generations[seat.index] == seat.generation
    }

    pub(crate) fn is_failing(&self, index: usize) -> bool {
        self.lanes[index].failing().is_some()
    }

    pub(crate) fn faults(&self) -> Vec<(usize, Fault)> {
        let lanes = self.lanes.iter().enumerate();
        lanes.filter_map(|(index, lane)| Some((index, lane.failing()?.fault.clone()))).collect()
    }

    /// The entries below `end` now exist.
    pub(crate) fn extend_to(&mut self, end: EntryId, now: Instant) {
        if !self.has_unconfirmed() {
            self.waiting_since = now;
        }
        self.end = end;
    }

    pub(crate) fn stored(&mut self, seat: Seat, entries: &[EntryId], now: Instant) {
        if self.is_seated(seat) {
            self.lanes[seat.index].stored(entries);
            self.confirm(now);
        }
    }

    pub(crate) fn failed(&mut self, seat: Seat, requests: usize, fault: Fault, now: Instant) {
        if self.is_seated(seat) {
            self.lanes[seat.index].failed(requests, fault, now);
        }
    }

    /// Stops keeping confirmed entries for failing bookies: at once if `memory_is_tight`, and else
    /// once a bookie has been away for longer than a restart takes.
    pub(crate) fn forgive_failing(&mut self, memory_is_tight: bool, now: Instant) {
        for lane in &mut self.lanes {
            let away = lane.failing().map(|failing| now - failing.since);
            if away.is_some_and(|away| memory_is_tight || away >= self.patience) {
                lane.forgive(self.confirmed);
            }
        }
    }

    /// Ends a search. If it `found` spares, returns the first entry of the fragment to store.
    pub(crate) fn begin_change(&mut self, found: bool, now: Instant) -> Option<EntryId> {
        assert_eq!(self.change, Change::Searching);
        self.change = if found { Change::Storing } else { Change::Idle(now + MAX_BACKOFF) };
        found.then_some(self.confirmed)
    }

    /// The fragment is stored, with other bookies at `places`.
    pub(crate) fn end_change(&mut self, places: impl IntoIterator<Item = usize>, now: Instant) {
        assert_eq!(self.change, Change::Storing);
        for index in places {
            self.lanes[index] = Lane::new(self.striping, index, self.confirmed);
            self.generations[index] += 1;
        }
        let pause = if self.last_resort { LAST_RESORT_INTERVAL } else { Duration::ZERO };
        self.change = Change::Idle(now + pause);
        self.confirm(now);
    }

    /// The next thing to do. Call until it returns `None`, after every event and deadline.
    pub(crate) fn poll(&mut self, now: Instant) -> Option<Action> {
        if self.give_up_at().is_some_and(|due| due <= now) {
            return Some(Action::GiveUp);
        }
        for (index, lane) in self.lanes.iter_mut().enumerate() {
            if let Some(entries) = lane.take_sendable(self.end, now) {
                let seat = Seat { index, generation: self.generations[index] };
                return Some(Action::Send { seat, entries });
            }
        }
        self.search_at().filter(|&due| due <= now)?;
        self.change = Change::Searching;
        self.last_resort = self.is_blocked();
        let places = (0..self.lanes.len()).filter(|&index| self.is_failing(index)).collect();
        Some(Action::FindSpares { places, last_resort: self.last_resort })
    }

    /// When to poll again if nothing else happens.
    pub(crate) fn deadline(&self, now: Instant) -> Option<Instant> {
        // Entries kept for a hung bookie must be let go soon after memory gets tight.
        let keeps_entries = |lane: &Lane| lane.failing().is_some() && lane.owed() < self.confirmed;
        let review = self.lanes.iter().any(keeps_entries).then(|| now + MAX_BACKOFF);
        let own = [self.give_up_at(), self.search_at(), review];
        self.lanes.iter().map(Lane::deadline).chain(own).flatten().min()
    }

    fn give_up_at(&self) -> Option<Instant> {
        self.waiting_since.checked_add(self.patience).filter(|_| self.has_unconfirmed())
    }

    /// An idle ledger's ensemble is left alone: the bookie may be back before the next entry.
    fn search_at(&self) -> Option<Instant> {
        let Change::Idle(due) = self.change else { return None };
        // A read-only bookie is not about to come back.
        let must_go = |fault: &Fault| {
            !self.delays_changes || *fault == Fault::Refused(Status::ReadOnly) || self.is_blocked()
        };
        let mut failing = self.lanes.iter().filter_map(Lane::failing);
        (self.has_unconfirmed() && failing.any(|it| must_go(&it.fault))).then_some(due)
    }

    /// Whether the first unconfirmed entry cannot do without a failing bookie.
    fn is_blocked(&self) -> bool {
        self.is_blocked_by(|_| true)
    }

    /// The same, counting only such faults.
    pub(crate) fn is_blocked_by(&self, counts: impl Fn(&Fault) -> bool + Copy) -> bool {
        let is_out = |index: usize| self.lanes[index].failing().is_some_and(|it| counts(&it.fault));
        !self.is_quorum(self.striping.write_set(self.confirmed).filter(|&index| !is_out(index)))
    }

    fn confirm(&mut self, now: Instant) {
        while !self.is_storing_change() && self.has_unconfirmed() && self.has_quorum(self.confirmed)
        {
            self.confirmed += 1;
            self.waiting_since = now;
        }
    }

    fn has_quorum(&self, entry: EntryId) -> bool {
        let write_set = self.striping.write_set(entry);
        self.is_quorum(write_set.filter(|&index| self.lanes[index].has_stored(entry)))
    }

    fn is_quorum(&self, places: impl Iterator<Item = usize> + Clone) -> bool {
        places.clone().count() >= self.striping.ack && self.ack_spread.is_met_by(places)
    }
}
