//! What one place in the ensemble has been sent, and what it has stored.

use std::collections::BTreeSet;
use std::ops::Range;
use std::time::Duration;

use bursar_metadata::Quorum;
use bursar_protocol::{EntryId, Status};
use tokio::time::Instant;

use crate::fault::Fault;

/// Java's bookie refuses adds once 10,000 are queued, so a window starts below that, and stays
/// below it after a refusal.
pub(super) const SAFE_WINDOW: usize = 8192;
const MAX_WINDOW: usize = 65_536;
/// The window grows by an eighth in each round trip.
const ACKS_PER_GROWTH: usize = 8;

const FIRST_BACKOFF: Duration = Duration::from_millis(10);
pub(super) const MAX_BACKOFF: Duration = Duration::from_secs(1);
/// After this many rounds of nothing but "overloaded", a bookie counts as failing.
const MAX_OVERLOADED_ROUNDS: u32 = 8;

#[derive(Debug)]
pub(super) struct Lane {
    striping: Quorum,
    index: usize,
    /// The first entry of this lane's share that is neither stored nor forgiven.
    owed: EntryId,
    /// Entries past `owed` that are stored.
    early: BTreeSet<EntryId>,
    has_forgiven: bool,
    unsent: EntryId,
    in_flight: usize,
    /// The limit on `in_flight`, times [`ACKS_PER_GROWTH`].
    scaled_window: usize,
    max_window: usize,
    failed_rounds: u32,
    /// After a fault, sending starts again from `owed`, once this time has come and every request
    /// in flight has had its outcome.
    resume_at: Option<Instant>,
    failing: Option<Failing>,
}

/// A bookie that has failed, and has not stored an entry on a later attempt.
#[derive(Debug)]
pub(super) struct Failing {
    pub(super) since: Instant,
    pub(super) fault: Fault,
}

impl Lane {
    pub(super) fn new(striping: Quorum, index: usize, from: EntryId) -> Self {
        let owed = striping.next_held(index, from);
        Self {
            striping,
            index,
            owed,
            early: BTreeSet::new(),
            has_forgiven: false,
            unsent: owed,
            in_flight: 0,
            scaled_window: SAFE_WINDOW * ACKS_PER_GROWTH,
            max_window: MAX_WINDOW,
            failed_rounds: 0,
            resume_at: None,
            failing: None,
        }
    }

    pub(super) fn owed(&self) -> EntryId {
        self.owed
    }

    pub(super) fn has_forgiven(&self) -> bool {
        self.has_forgiven
    }

    pub(super) fn failing(&self) -> Option<&Failing> {
        self.failing.as_ref()
    }

    /// Valid for unconfirmed entries of this lane's share, since only confirmed ones are forgiven.
    pub(super) fn has_stored(&self, entry: EntryId) -> bool {
        entry < self.owed || self.early.contains(&entry)
    }

    /// When [`Lane::take_sendable`] may have something without any other event.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.resume_at.filter(|_| self.in_flight == 0)
    }

    /// A range whose share is now counted as sent.
    pub(super) fn take_sendable(&mut self, end: EntryId, now: Instant) -> Option<Range<EntryId>> {
        if self.resume_at.is_some() {
            self.deadline().filter(|&due| due <= now)?;
            self.resume_at = None;
            self.unsent = self.owed;
        }
        // One entry is enough to find out whether a failing bookie is back.
        let window = if self.failing.is_some() { 1 } else { self.scaled_window / ACKS_PER_GROWTH };
        let start = self.unsent;
        let share = self.striping.share(self.index, start..end);
        let (count, last) = (1..).zip(share.take(window.saturating_sub(self.in_flight))).last()?;
        self.in_flight += count;
        self.unsent = last + 1;
        Some(start..self.unsent)
    }

    pub(super) fn stored(&mut self, entries: &[EntryId]) {
        self.in_flight -= entries.len();
        for &entry in entries {
            if entry == self.owed {
                self.owe_from(entry + 1);
            } else if entry > self.owed {
                self.early.insert(entry);
            }
        }
        self.scaled_window =
            (self.scaled_window + entries.len()).min(self.max_window * ACKS_PER_GROWTH);
        // What was in flight when a bookie failed says nothing about its being back.
        if self.resume_at.is_none() || self.failing.is_none() {
            self.failing = None;
            self.failed_rounds = 0;
        }
    }

    pub(super) fn failed(&mut self, requests: usize, fault: Fault, now: Instant) {
        self.in_flight -= requests;
        let overloaded = fault == Fault::Refused(Status::TooManyRequests);
        if self.resume_at.is_none() {
            let backoff = FIRST_BACKOFF.saturating_mul(2u32.saturating_pow(self.failed_rounds));
            self.resume_at = Some(now + backoff.min(MAX_BACKOFF));
            self.failed_rounds = self.failed_rounds.saturating_add(1);
            if overloaded {
                self.max_window = SAFE_WINDOW;
                self.scaled_window =
                    (self.scaled_window / 2).clamp(ACKS_PER_GROWTH, SAFE_WINDOW * ACKS_PER_GROWTH);
            }
        }
        if !overloaded || self.failed_rounds >= MAX_OVERLOADED_ROUNDS {
            let since = self.failing.as_ref().map_or(now, |failing| failing.since);
            self.failing = Some(Failing { since, fault });
        }
    }

    /// Gives up on this lane's copies of the entries below `confirmed`.
    pub(super) fn forgive(&mut self, confirmed: EntryId) {
        if self.owed < confirmed {
            self.has_forgiven = true;
            self.early = self.early.split_off(&confirmed);
            self.owe_from(confirmed);
        }
    }

    fn owe_from(&mut self, entry: EntryId) {
        self.owed = self.striping.next_held(self.index, entry);
        while self.early.first() == Some(&self.owed) {
            self.early.pop_first();
            self.owed = self.striping.next_held(self.index, self.owed + 1);
        }
        self.unsent = self.unsent.max(self.owed);
    }
}
