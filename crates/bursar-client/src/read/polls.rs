//! Decides when a tailing reader asks each bookie of the last ensemble for news, without I/O.
//!
//! Each bookie has at most one request out, and all have one while the reader waits: the first
//! answer wins, and a bookie that hangs or is down delays nothing. A bookie that answers a long poll
//! at once without news is asked again after a growing pause.
//!
//! BookKeeper's bookie wakes a poll only at the first change to its cached last add confirmed (LAC).
//! If that falls short of what the poll waits for, or merely fills the cache, the poll sleeps out
//! its time. So a poll waits for no more than the next step of that bookie's own LAC, and a probe,
//! which does not wait, goes first to learn that LAC and to have it cached.

use std::time::Duration;

use bursar_metadata::Quorum;
use bursar_protocol::EntryId;
use tokio::time::Instant;

use crate::fault::Fault;

pub(super) const FIRST_PAUSE: Duration = Duration::from_millis(2);
pub(super) const MAX_PAUSE: Duration = Duration::from_secs(1);
/// The limit for a bookie that is not needed, since the others would hear of any news.
const MAX_SPARE_PAUSE: Duration = Duration::from_secs(10);

const FULL_WAIT: Duration = Duration::from_secs(60);
/// For a bookie that has not heard of the ledger, and so has nothing to cache yet.
const FIRST_BLIND_WAIT: Duration = Duration::from_secs(2);
/// BookKeeper's bookie evicts a LAC that nobody has asked about for ten minutes.
const OUT_OF_TOUCH_AFTER: Duration = Duration::from_secs(300);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Question {
    /// After a restart, only this finds an explicit LAC on BookKeeper's bookie.
    LastConfirmed,
    /// The LAC, and `entry` if it is confirmed. Without a `wait` for that, it is a probe.
    Poll { entry: EntryId, wait: Option<Duration> },
}

/// What to ask a bookie next.
#[derive(Clone, Copy, Debug)]
enum Step {
    Greet,
    Probe,
    WaitBlind,
    /// It knows that the entries below this are confirmed.
    Wait(EntryId),
}

#[derive(Debug)]
struct Place {
    step: Step,
    out: Option<Question>,
    sent: Instant,
    /// How long after `sent` the next request may go.
    pause: Duration,
    /// The last pause, until there is news.
    backoff: Duration,
    blind_wait: Duration,
    /// What was wrong with the last poll.
    fault: Option<Fault>,
}

#[derive(Debug)]
pub(super) struct Polls {
    striping: Quorum,
    places: Vec<Place>,
    wanted: EntryId,
    /// Since when every bookie of the wanted entry has refused.
    refused_since: Option<Instant>,
}

impl Polls {
    pub(super) fn new(striping: Quorum, now: Instant) -> Self {
        let place = |_| Place {
            step: Step::Greet,
            out: None,
            sent: now,
            pause: Duration::ZERO,
            backoff: Duration::ZERO,
            blind_wait: FIRST_BLIND_WAIT,
            fault: None,
        };
        let places = (0..striping.ensemble).map(place).collect();
        Self { striping, places, wanted: 0, refused_since: None }
    }

    /// The next request to send while waiting for entry `wanted`, with its place.
    pub(super) fn next_ask(&mut self, wanted: EntryId, now: Instant) -> Option<(usize, Question)> {
        if std::mem::replace(&mut self.wanted, wanted) != wanted {
            self.refused_since = None;
            // The ledger has moved on, so those that could not help may have something now.
            for place in &mut self.places {
                if place.fault.take_if(|fault| !fault.is_passing()).is_some() {
                    place.pause = Duration::ZERO;
                }
            }
        }
        let (index, _) = self.due_times().find(|&(_, due)| due <= now)?;
        let place = &mut self.places[index];
        let step = if now - place.sent < OUT_OF_TOUCH_AFTER { place.step } else { Step::Greet };
        let question = match step {
            Step::Greet => Question::LastConfirmed,
            Step::Probe => Question::Poll { entry: wanted, wait: None },
            Step::WaitBlind => Question::Poll { entry: 0, wait: Some(place.blind_wait) },
            Step::Wait(known) => Question::Poll { entry: wanted.min(known), wait: Some(FULL_WAIT) },
        };
        (place.step, place.out, place.sent) = (step, Some(question), now);
        Some((index, question))
    }

    /// When [`Polls::next_ask`] will have something without any answer.
    pub(super) fn deadline(&self) -> Option<Instant> {
        self.due_times().map(|(_, due)| due).min()
    }

    /// What place `index` has been asked.
    pub(super) fn question(&self, index: usize) -> Question {
        self.places[index].out.expect("every answer has its request")
    }

    /// Takes the LAC that place `index` has reported.
    pub(super) fn answered(
        &mut self,
        index: usize,
        lac: Result<Option<EntryId>, Fault>,
        now: Instant,
    ) {
        let entry = match self.question(index) {
            Question::LastConfirmed => None,
            Question::Poll { entry, .. } => Some(entry),
        };
        let place = &mut self.places[index];
        let (step, is_stuck) = match (place.step, &lac) {
            (_, Err(Fault::NoReply(_))) => (Step::Greet, true),
            (Step::Greet, _) => (Step::Probe, false),
            (Step::Probe, Err(fault)) if fault.is_absent() => (Step::WaitBlind, false),
            (_, Err(_)) => (Step::Probe, true),
            (asked, &Ok(lac)) => {
                let known = lac.map_or(0, |lac| lac.saturating_add(1));
                (Step::Wait(known), !matches!(asked, Step::Probe) && lac < entry)
            }
        };
        let has_waited = now - place.sent >= MAX_PAUSE;
        if has_waited && matches!(place.step, Step::WaitBlind) {
            place.blind_wait = (place.blind_wait * 2).min(FULL_WAIT);
        }
        if has_waited || entry.is_some() && lac.as_ref().is_ok_and(|&lac| lac >= entry) {
            place.backoff = Duration::ZERO;
        } else if is_stuck {
            place.backoff = (place.backoff * 2).clamp(FIRST_PAUSE, MAX_SPARE_PAUSE);
        }
        place.pause = if is_stuck { place.backoff } else { Duration::ZERO };
        (place.step, place.out) = (step, None);
        // A refusal of another entry says nothing about this one.
        let is_current = entry == Some(self.wanted);
        place.fault = lac.err().filter(|fault| {
            is_current
                || matches!(fault, Fault::NoReply(_))
                || fault.is_passing()
                || fault.is_absent()
        });
        self.refused_since = self.refusals().map(|_| self.refused_since.unwrap_or(now));
    }

    /// The faults of the wanted entry's bookies, once every one has refused for all of `grace`.
    pub(super) fn lasting_refusals(
        &self,
        grace: Duration,
        now: Instant,
    ) -> Option<Vec<(usize, Fault)>> {
        self.refused_since.filter(|&since| now - since >= grace).and_then(|_| self.refusals())
    }

    /// The same at once. Faults that pass by themselves, and absence, are no refusals.
    fn refusals(&self) -> Option<Vec<(usize, Fault)>> {
        let refusal = |index: usize| {
            let fault = self.places[index].fault.as_ref()?;
            (!fault.is_passing() && !fault.is_absent()).then(|| (index, fault.clone()))
        };
        self.striping.write_set(self.wanted).map(refusal).collect()
    }

    fn due_times(&self) -> impl Iterator<Item = (usize, Instant)> {
        let is_listening =
            |at: usize| matches!(self.places[at], Place { step: Step::Wait(_), out: Some(_), .. });
        let could_miss_news = self.striping.has_quorum_among(|at| !is_listening(at));
        let limit = if could_miss_news { MAX_PAUSE } else { MAX_SPARE_PAUSE };
        let idle = self.places.iter().enumerate().filter(|(_, place)| place.out.is_none());
        idle.map(move |(index, place)| (index, place.sent + place.pause.min(limit)))
    }
}

#[cfg(test)]
mod tests {
    use bursar_protocol::Status;

    use super::*;
    use crate::fixtures::TIMED_OUT;

    const UNHEARD_OF: Fault = Fault::Refused(Status::NoLedger);
    const DISK_ERROR: Fault = Fault::Refused(Status::Io);

    fn probe(entry: EntryId) -> Question {
        Question::Poll { entry, wait: None }
    }

    fn poll(entry: EntryId) -> Question {
        Question::Poll { entry, wait: Some(FULL_WAIT) }
    }

    fn asks(polls: &mut Polls, wanted: EntryId, now: Instant) -> Vec<(usize, Question)> {
        std::iter::from_fn(|| polls.next_ask(wanted, now)).collect()
    }

    /// Three bookies, each with a long poll for entry 5.
    fn parked(write: usize) -> (Polls, Instant) {
        let now = Instant::now();
        let mut polls = Polls::new(Quorum { ensemble: 3, write, ack: 2 }, now);
        for question in [Question::LastConfirmed, probe(5)] {
            assert_eq!(asks(&mut polls, 5, now), [0, 1, 2].map(|at| (at, question)));
            (0..3).for_each(|index| polls.answered(index, Ok(Some(4)), now));
        }
        assert_eq!(asks(&mut polls, 5, now), [0, 1, 2].map(|at| (at, poll(5))));
        (polls, now)
    }

    /// Fails place 0 at once, time after time, and returns its longest pause.
    fn longest_pause(polls: &mut Polls, fault: Fault, now: &mut Instant) -> Duration {
        let fail = |_| {
            polls.answered(0, Err(fault.clone()), *now);
            let pause = polls.deadline().unwrap() - *now;
            *now += pause;
            assert_eq!(asks(polls, 5, *now).len(), 1);
            pause
        };
        (0..30).map(fail).max().unwrap()
    }

    #[test]
    fn a_waiting_reader_needs_no_timer_and_a_bookie_has_one_poll_at_most() {
        let (mut polls, now) = parked(3);
        assert_eq!(polls.deadline(), None);
        for index in [1, 0] {
            polls.answered(index, Ok(Some(5)), now);
            assert_eq!(asks(&mut polls, 6, now), [(index, poll(6))]);
        }
    }

    #[test]
    fn a_lagging_bookie_is_polled_for_its_own_next_step() {
        let (mut polls, now) = parked(3);
        polls.answered(0, Ok(Some(9)), now);
        polls.answered(1, Ok(Some(6)), now);
        assert_eq!(asks(&mut polls, 10, now), [(0, poll(10)), (1, poll(7))]);
        polls.answered(1, Ok(Some(7)), now);
        assert_eq!(asks(&mut polls, 10, now), [(1, poll(8))]);
    }

    #[test]
    fn a_poll_that_ran_its_time_is_renewed_at_once_and_an_empty_one_is_not() {
        let (mut polls, start) = parked(3);
        polls.answered(0, Ok(Some(4)), start);
        assert_eq!(asks(&mut polls, 5, start), []);
        assert_eq!(polls.deadline(), Some(start + FIRST_PAUSE));
        polls.answered(1, Ok(Some(4)), start + FULL_WAIT);
        assert_eq!(asks(&mut polls, 5, start + FULL_WAIT), [(0, poll(5)), (1, poll(5))]);
    }

    #[test]
    fn a_reader_that_was_long_away_starts_over() {
        let (mut polls, start) = parked(3);
        let now = start + OUT_OF_TOUCH_AFTER;
        polls.answered(0, Ok(Some(4)), now);
        assert_eq!(asks(&mut polls, 5, now), [(0, Question::LastConfirmed)]);
    }

    #[test]
    fn a_dead_bookie_is_seldom_asked_unless_it_is_needed() {
        let (mut polls, mut now) = parked(3);
        assert_eq!(longest_pause(&mut polls, TIMED_OUT, &mut now), MAX_SPARE_PAUSE);
        polls.answered(0, Err(TIMED_OUT), now);
        polls.answered(1, Err(TIMED_OUT), now);
        assert_eq!(polls.next_ask(5, now + MAX_PAUSE), Some((0, Question::LastConfirmed)));
    }

    #[test]
    fn a_bookie_that_had_not_heard_of_the_ledger_is_asked_as_soon_as_it_moves() {
        let (mut polls, mut now) = parked(3);
        assert_eq!(longest_pause(&mut polls, UNHEARD_OF, &mut now), MAX_SPARE_PAUSE);
        assert_eq!(polls.question(0), Question::Poll { entry: 0, wait: Some(FIRST_BLIND_WAIT) });
        polls.answered(0, Err(UNHEARD_OF), now);
        assert_eq!((polls.refusals(), asks(&mut polls, 5, now)), (None, Vec::new()));
        assert_eq!(asks(&mut polls, 6, now), [(0, probe(6))]);
    }

    #[test]
    fn a_bookie_that_holds_polls_for_an_unknown_ledger_holds_them_ever_longer() {
        let mut now = Instant::now();
        let mut polls = Polls::new(Quorum { ensemble: 1, write: 1, ack: 1 }, now);
        let mut waits = Vec::new();
        while waits.len() < 7 {
            if let (_, Question::Poll { wait: Some(wait), .. }) = polls.next_ask(0, now).unwrap() {
                now += wait;
                waits.push(wait.as_secs());
            }
            polls.answered(0, Err(UNHEARD_OF), now);
        }
        assert_eq!(waits, [2, 4, 8, 16, 32, 60, 60]);
    }

    #[test]
    fn it_gives_up_once_every_holder_of_the_entry_refuses() {
        let (mut polls, now) = parked(2);
        polls.answered(2, Err(DISK_ERROR), now);
        assert_eq!(polls.refusals(), None);
        polls.answered(0, Err(DISK_ERROR), now);
        assert_eq!(polls.refusals(), Some(vec![(2, DISK_ERROR), (0, DISK_ERROR)]));
    }

    #[test]
    fn refusals_count_only_once_they_have_outlasted_the_grace_without_a_break() {
        const GRACE: Duration = Duration::from_secs(30);
        let (mut polls, mut now) = parked(2);
        polls.answered(2, Err(DISK_ERROR), now);
        for _ in 0..2 {
            polls.answered(0, Err(DISK_ERROR), now);
            assert_eq!(polls.lasting_refusals(GRACE, now + GRACE / 2), None);
            now += GRACE;
            asks(&mut polls, 5, now);
            polls.answered(0, Err(DISK_ERROR), now);
            assert_eq!(polls.lasting_refusals(GRACE, now).map(|faults| faults.len()), Some(2));
            now += MAX_PAUSE;
            asks(&mut polls, 5, now);
            polls.answered(0, Ok(Some(4)), now);
            assert_eq!(polls.lasting_refusals(GRACE, now), None);
            asks(&mut polls, 5, now);
        }
    }

    #[test]
    fn refusals_of_an_entry_that_was_read_elsewhere_do_not_count() {
        let (mut polls, now) = parked(2);
        polls.answered(0, Err(DISK_ERROR), now);
        asks(&mut polls, 6, now);
        polls.answered(1, Err(DISK_ERROR), now);
        polls.answered(0, Err(DISK_ERROR), now);
        assert_eq!(polls.refusals(), None);
    }
}
