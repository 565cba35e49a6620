//! Decides when a tailing reader asks each bookie of the last ensemble for news, without I/O.
//!
//! Each bookie has at most one request out, and all have one while the reader waits: the first
//! answer wins, and a bookie that hangs or is down delays nothing. A bookie that answers at once
//! without news, as for a ledger that it has not heard of, is asked again after a growing pause.

use std::time::Duration;

use bursar_metadata::Quorum;
use bursar_protocol::EntryId;
use tokio::time::Instant;

use crate::fault::Fault;

pub(super) const FIRST_PAUSE: Duration = Duration::from_millis(2);
pub(super) const MAX_PAUSE: Duration = Duration::from_secs(1);
/// The limit for a bookie that is not needed, since the others would hear of any news.
const MAX_SPARE_PAUSE: Duration = Duration::from_secs(10);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Question {
    /// Comes first, and after a bookie may have restarted: BookKeeper's forgets the last add
    /// confirmed that wakes polls, and would park one although it has news.
    LastConfirmed,
    /// A long poll for this entry.
    Entry(EntryId),
}

#[derive(Debug)]
struct Place {
    out: Option<Question>,
    sent: Instant,
    /// How long after `sent` the next request may go.
    pause: Duration,
    is_in_touch: bool,
    /// What was wrong with the last long poll.
    fault: Option<Fault>,
}

#[derive(Debug)]
pub(super) struct Polls {
    striping: Quorum,
    places: Vec<Place>,
    wanted: EntryId,
}

impl Polls {
    pub(super) fn new(striping: Quorum, now: Instant) -> Self {
        let place = |_| Place {
            out: None,
            sent: now,
            pause: Duration::ZERO,
            is_in_touch: false,
            fault: None,
        };
        Self { striping, places: (0..striping.ensemble).map(place).collect(), wanted: 0 }
    }

    /// The next request to send while waiting for entry `wanted`, with its place.
    pub(super) fn next_ask(&mut self, wanted: EntryId, now: Instant) -> Option<(usize, Question)> {
        if std::mem::replace(&mut self.wanted, wanted) != wanted {
            // The ledger has moved on, so those that could not help may have something now.
            for place in &mut self.places {
                if place.fault.take_if(|fault| !fault.is_passing()).is_some() {
                    place.pause = Duration::ZERO;
                }
            }
        }
        let (index, _) = self.due_times().find(|&(_, due)| due <= now)?;
        let place = &mut self.places[index];
        let question =
            if place.is_in_touch { Question::Entry(wanted) } else { Question::LastConfirmed };
        (place.out, place.sent) = (Some(question), now);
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

    /// Takes the last add confirmed that place `index` has reported.
    pub(super) fn answered(
        &mut self,
        index: usize,
        lac: Result<Option<EntryId>, Fault>,
        now: Instant,
    ) {
        let question = self.question(index);
        let place = &mut self.places[index];
        place.out = None;
        place.is_in_touch = !matches!(lac, Err(Fault::NoReply(_)));
        let has_news = match question {
            Question::LastConfirmed if place.is_in_touch => {
                place.pause = Duration::ZERO;
                return;
            }
            Question::LastConfirmed => false,
            Question::Entry(entry) => lac.as_ref().is_ok_and(|&lac| lac >= Some(entry)),
        };
        place.pause = if has_news || now - place.sent >= MAX_PAUSE {
            Duration::ZERO
        } else {
            (place.pause * 2).clamp(FIRST_PAUSE, MAX_SPARE_PAUSE)
        };
        // A refusal of an earlier entry says nothing about this one.
        let is_current = question == Question::Entry(self.wanted);
        place.fault = lac.err().filter(|fault| is_current || fault.is_passing());
    }

    /// The faults of the wanted entry's bookies, if every one refuses for a reason that will last.
    pub(super) fn refusals(&self) -> Option<Vec<(usize, Fault)>> {
        let refusal = |index: usize| {
            let fault = self.places[index].fault.as_ref()?;
            (!fault.is_passing() && !fault.is_absent()).then(|| (index, fault.clone()))
        };
        self.striping.write_set(self.wanted).map(refusal).collect()
    }

    fn due_times(&self) -> impl Iterator<Item = (usize, Instant)> {
        let could_miss_news = self.striping.has_quorum_among(|at| self.places[at].out.is_none());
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

    fn asks(polls: &mut Polls, wanted: EntryId, now: Instant) -> Vec<(usize, Question)> {
        std::iter::from_fn(|| polls.next_ask(wanted, now)).collect()
    }

    /// Three bookies, each with a long poll for entry 5.
    fn parked(write: usize) -> (Polls, Instant) {
        let now = Instant::now();
        let mut polls = Polls::new(Quorum { ensemble: 3, write, ack: 2 }, now);
        assert_eq!(asks(&mut polls, 5, now), [0, 1, 2].map(|at| (at, Question::LastConfirmed)));
        (0..3).for_each(|index| polls.answered(index, Ok(Some(4)), now));
        assert_eq!(asks(&mut polls, 5, now), [0, 1, 2].map(|at| (at, Question::Entry(5))));
        (polls, now)
    }

    /// Answers at once for `places`, round after round, and returns the last pause.
    fn pause_after_many(
        polls: &mut Polls,
        places: &[usize],
        fault: Fault,
        now: &mut Instant,
    ) -> Duration {
        let mut pause = Duration::ZERO;
        for _ in 0..20 {
            places.iter().for_each(|&index| polls.answered(index, Err(fault.clone()), *now));
            assert_eq!(asks(polls, 5, *now), []);
            pause = polls.deadline().unwrap() - *now;
            *now += pause;
            assert_eq!(asks(polls, 5, *now).len(), places.len());
        }
        pause
    }

    #[test]
    fn a_waiting_reader_needs_no_timer_and_a_bookie_has_one_poll_at_most() {
        let (mut polls, now) = parked(3);
        assert_eq!(polls.deadline(), None);
        polls.answered(1, Ok(Some(5)), now);
        assert_eq!(asks(&mut polls, 6, now), [(1, Question::Entry(6))]);
        polls.answered(0, Ok(Some(5)), now);
        assert_eq!(asks(&mut polls, 6, now), [(0, Question::Entry(6))]);
    }

    #[test]
    fn a_poll_that_ran_its_time_is_renewed_at_once_and_an_empty_one_is_not() {
        let (mut polls, start) = parked(3);
        polls.answered(0, Ok(Some(4)), start);
        assert_eq!(asks(&mut polls, 5, start), []);
        assert_eq!(polls.deadline(), Some(start + FIRST_PAUSE));
        let later = start + Duration::from_secs(60);
        polls.answered(1, Ok(Some(4)), later);
        assert_eq!(asks(&mut polls, 5, later).len(), 2);
    }

    #[test]
    fn a_dead_bookie_is_seldom_asked_unless_it_is_needed() {
        let (mut polls, mut now) = parked(3);
        assert_eq!(pause_after_many(&mut polls, &[0], TIMED_OUT, &mut now), MAX_SPARE_PAUSE);
        polls.answered(0, Err(TIMED_OUT), now);
        polls.answered(1, Err(TIMED_OUT), now);
        assert_eq!(polls.next_ask(5, now + MAX_PAUSE), Some((0, Question::LastConfirmed)));
    }

    #[test]
    fn bookies_that_had_not_heard_of_the_ledger_are_asked_as_soon_as_it_moves() {
        let (mut polls, mut now) = parked(3);
        pause_after_many(&mut polls, &[0], UNHEARD_OF, &mut now);
        polls.answered(0, Err(UNHEARD_OF), now);
        assert_eq!(polls.refusals(), None);
        assert_eq!(asks(&mut polls, 6, now), [(0, Question::Entry(6))]);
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
    fn refusals_of_an_entry_that_was_read_elsewhere_do_not_count() {
        let (mut polls, now) = parked(2);
        polls.answered(0, Err(DISK_ERROR), now);
        asks(&mut polls, 6, now);
        polls.answered(1, Err(DISK_ERROR), now);
        polls.answered(0, Err(DISK_ERROR), now);
        assert_eq!(polls.refusals(), None);
    }
}
