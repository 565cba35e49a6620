use std::ops::Range;
use std::time::Duration;

use bursar_metadata::Quorum;
use bursar_protocol::{EntryId, Status};
use tokio::time::Instant;

use super::lane::{MAX_BACKOFF, SAFE_WINDOW};
use super::quorum::{Action, Replicator, Seat};
use crate::fault::Fault;
use crate::fixtures::TIMED_OUT;

const PATIENCE: Duration = Duration::from_secs(30);

/// A machine, a clock, and what each place has been sent and has not answered.
struct Rig {
    machine: Replicator,
    striping: Quorum,
    now: Instant,
    in_flight: Vec<Vec<(Seat, EntryId)>>,
    /// Actions other than sends.
    others: Vec<Action>,
}

impl Rig {
    fn new(ensemble: usize, write: usize, ack: usize, entries: EntryId) -> Self {
        let (striping, now) = (Quorum { ensemble, write, ack }, Instant::now());
        let machine = Replicator::new(striping, 0, PATIENCE, now);
        let in_flight = vec![Vec::new(); ensemble];
        let mut rig = Self { machine, striping, now, in_flight, others: Vec::new() };
        rig.extend_to(entries);
        rig
    }

    fn poll(&mut self) {
        while !self.others.contains(&Action::GiveUp)
            && let Some(action) = self.machine.poll(self.now)
        {
            match action {
                Action::Send { seat, entries } => {
                    let share = self.striping.share(seat.index, entries);
                    self.in_flight[seat.index].extend(share.map(|entry| (seat, entry)));
                }
                other => self.others.push(other),
            }
        }
    }

    fn extend_to(&mut self, end: EntryId) {
        self.machine.extend_to(end, self.now);
        self.poll();
    }

    fn wait(&mut self, time: Duration) {
        self.now += time;
        self.poll();
    }

    fn sent(&self, index: usize) -> Vec<EntryId> {
        self.in_flight[index].iter().map(|sent| sent.1).collect()
    }

    fn store(&mut self, index: usize, entries: Range<EntryId>) {
        for (seat, entry) in self.in_flight[index].extract_if(.., |sent| entries.contains(&sent.1))
        {
            self.machine.stored(seat, &[entry], self.now);
        }
        self.poll();
    }

    fn fail(&mut self, index: usize, entries: Range<EntryId>, fault: &Fault) {
        for (seat, _) in self.in_flight[index].extract_if(.., |sent| entries.contains(&sent.1)) {
            self.machine.failed(seat, 1, fault.clone(), self.now);
        }
        self.poll();
    }

    /// Answers the search that must be under way for `places`.
    fn search(&mut self, places: &[usize], found: bool) -> Option<EntryId> {
        let search = self.others.pop();
        assert!(
            matches!(&search, Some(Action::FindSpares { places: asked, .. }) if asked == places)
        );
        self.machine.begin_change(found, self.now)
    }

    fn end_change(&mut self, places: &[usize]) {
        self.machine.end_change(places.iter().copied(), self.now);
        self.poll();
    }
}

#[test]
fn entries_are_confirmed_in_order_at_their_ack_quorum() {
    let mut rig = Rig::new(3, 3, 2, 3);
    rig.store(0, 0..3);
    rig.store(1, 1..3);
    assert_eq!(rig.machine.confirmed(), 0);
    rig.store(2, 0..1);
    assert_eq!(rig.machine.confirmed(), 3);
}

#[test]
fn a_striped_entry_goes_to_its_write_set_only() {
    let rig = Rig::new(3, 2, 2, 5);
    assert_eq!(
        [rig.sent(0), rig.sent(1), rig.sent(2)],
        [vec![0, 2, 3], vec![0, 1, 3, 4], vec![1, 2, 4]]
    );
}

#[test]
fn entries_are_kept_until_a_slow_bookie_has_them() {
    let mut rig = Rig::new(3, 3, 2, 4);
    rig.store(0, 0..4);
    rig.store(1, 0..4);
    rig.store(2, 0..1);
    rig.machine.forgive_failing(true, rig.now);
    assert_eq!((rig.machine.oldest_needed(), rig.machine.is_fully_copied()), (1, false));
    rig.store(2, 1..4);
    assert_eq!((rig.machine.oldest_needed(), rig.machine.is_fully_copied()), (4, true));
}

#[test]
fn nothing_is_confirmed_while_a_new_ensemble_is_being_stored() {
    let mut rig = Rig::new(3, 3, 2, 4);
    rig.fail(2, 0..4, &TIMED_OUT);
    rig.store(0, 0..1);
    rig.store(1, 0..1);
    assert_eq!(rig.search(&[2], true), Some(1), "a search holds nothing up");
    rig.store(0, 1..4);
    rig.store(1, 1..4);
    assert_eq!(rig.machine.confirmed(), 1);
    rig.end_change(&[2]);
    assert_eq!((rig.machine.confirmed(), rig.sent(2)), (4, vec![1, 2, 3]));
}

#[test]
fn a_replaced_bookies_acknowledgements_stop_counting() {
    let mut rig = Rig::new(3, 2, 2, 4);
    rig.store(1, 1..4);
    rig.store(0, 0..4);
    rig.store(2, 0..4);
    rig.fail(1, 0..1, &TIMED_OUT);
    assert_eq!(rig.search(&[1], true), Some(0));
    rig.end_change(&[1]);
    assert_eq!(rig.sent(1), [0, 1, 3]);
    rig.store(1, 0..1);
    assert_eq!(rig.machine.confirmed(), 1);
    rig.store(1, 1..4);
    assert_eq!(rig.machine.confirmed(), 4);
}

#[test]
fn late_replies_from_an_earlier_seat_are_ignored() {
    let mut rig = Rig::new(2, 2, 2, 3);
    rig.store(0, 0..3);
    rig.fail(1, 0..1, &TIMED_OUT);
    let late = std::mem::take(&mut rig.in_flight[1]);
    rig.search(&[1], true);
    rig.end_change(&[1]);
    rig.machine.stored(late[0].0, &[1], rig.now);
    rig.machine.failed(late[1].0, 1, TIMED_OUT, rig.now);
    rig.store(1, 0..1);
    assert_eq!((rig.machine.confirmed(), rig.machine.faults()), (1, vec![]));
}

#[test]
fn a_failure_during_a_change_starts_another() {
    let mut rig = Rig::new(3, 3, 3, 2);
    rig.fail(0, 0..2, &TIMED_OUT);
    rig.search(&[0], true);
    rig.fail(1, 0..2, &TIMED_OUT);
    assert_eq!(rig.others, []);
    rig.end_change(&[0]);
    rig.wait(MAX_BACKOFF);
    assert_eq!(rig.search(&[1], true), Some(0));
    rig.end_change(&[1]);
    (0..3).for_each(|index| rig.store(index, 0..2));
    assert_eq!(rig.machine.confirmed(), 2);
}

#[test]
fn without_a_spare_writing_goes_on_and_a_returning_bookie_catches_up() {
    let mut rig = Rig::new(3, 3, 2, 5);
    rig.fail(2, 0..5, &TIMED_OUT);
    assert_eq!(rig.search(&[2], false), None);
    rig.store(0, 0..5);
    rig.store(1, 0..5);
    assert_eq!((rig.machine.confirmed(), rig.sent(2)), (5, vec![]));
    rig.wait(rig.machine.deadline(rig.now).unwrap() - rig.now);
    assert_eq!(rig.sent(2), [0]);
    rig.store(2, 0..1);
    assert_eq!(rig.sent(2), [1, 2, 3, 4]);
    assert_eq!(rig.others, [], "an idle ledger keeps its ensemble");
}

#[test]
fn copies_owed_to_a_failing_bookie_give_way_but_unconfirmed_entries_do_not() {
    for (tight, away, oldest) in
        [(false, MAX_BACKOFF, 0), (true, MAX_BACKOFF, 3), (false, PATIENCE, 3)]
    {
        let mut rig = Rig::new(3, 3, 2, 5);
        rig.fail(2, 0..5, &TIMED_OUT);
        rig.store(0, 0..5);
        rig.store(1, 0..3);
        rig.machine.forgive_failing(tight, rig.now + away);
        assert_eq!((rig.machine.oldest_needed(), rig.machine.confirmed()), (oldest, 3));
        rig.wait(MAX_BACKOFF);
        assert_eq!(rig.sent(2), [oldest]);
    }
}

#[test]
fn an_entry_without_a_quorum_is_given_up_on_in_bounded_time() {
    let mut rig = Rig::new(3, 3, 2, 0);
    rig.wait(2 * PATIENCE);
    let start = rig.now;
    rig.extend_to(1);
    rig.store(0, 0..1);
    let mut attempts = 0;
    while rig.others.last() != Some(&Action::GiveUp) {
        if rig.others.pop().is_some() {
            rig.machine.begin_change(false, rig.now);
        }
        attempts += rig.sent(1).len();
        rig.fail(1, 0..1, &TIMED_OUT);
        rig.fail(2, 0..1, &TIMED_OUT);
        rig.wait(rig.machine.deadline(rig.now).unwrap() - rig.now);
    }
    assert_eq!(rig.now - start, PATIENCE);
    assert!(
        (30..45).contains(&attempts),
        "{attempts} attempts: it should back off to one a second"
    );
}

#[test]
fn suspects_are_a_last_resort_for_when_the_quorum_is_lost() {
    let mut rig = Rig::new(3, 3, 2, 1);
    rig.fail(0, 0..1, &TIMED_OUT);
    assert_eq!(rig.others, [Action::FindSpares { places: vec![0], last_resort: false }]);
    rig.search(&[0], false);
    rig.fail(1, 0..1, &TIMED_OUT);
    rig.wait(MAX_BACKOFF);
    assert_eq!(rig.others, [Action::FindSpares { places: vec![0, 1], last_resort: true }]);
}

#[test]
fn an_overloaded_bookie_is_sent_less_rather_than_replaced() {
    let mut rig = Rig::new(1, 1, 1, 100_000);
    assert_eq!(rig.sent(0).len(), SAFE_WINDOW);
    rig.fail(0, 10..100_000, &Fault::Refused(Status::TooManyRequests));
    rig.wait(MAX_BACKOFF);
    assert_eq!(rig.sent(0).len(), 10, "what is in flight is answered first");
    rig.store(0, 0..10);
    assert_eq!((rig.sent(0)[0], rig.sent(0).len()), (10, SAFE_WINDOW / 2 + 1));
    assert_eq!(rig.others, []);
}

#[test]
fn a_bookie_that_stays_overloaded_counts_as_failing() {
    let mut rig = Rig::new(1, 1, 1, 1);
    for _ in 0..8 {
        assert_eq!(rig.others, []);
        rig.fail(0, 0..1, &Fault::Refused(Status::TooManyRequests));
        rig.wait(MAX_BACKOFF);
    }
    assert_eq!(rig.search(&[0], true), Some(0));
}

#[test]
fn with_delayed_changes_a_failing_bookie_stays_until_an_entry_needs_it() {
    let mut rig = Rig::new(3, 3, 2, 4);
    rig.machine.delays_changes = true;
    rig.fail(0, 0..4, &TIMED_OUT);
    rig.store(1, 0..2);
    rig.store(2, 0..4);
    rig.wait(MAX_BACKOFF);
    assert_eq!((rig.machine.confirmed(), &rig.others[..]), (2, &[][..]));
    rig.fail(1, 2..4, &TIMED_OUT);
    assert_eq!(rig.search(&[0, 1], true), Some(2));
}

#[test]
fn with_delayed_changes_failures_count_by_write_set() {
    let mut rig = Rig::new(4, 2, 1, 3);
    rig.machine.delays_changes = true;
    rig.fail(2, 0..3, &TIMED_OUT);
    rig.fail(3, 0..3, &TIMED_OUT);
    assert_eq!(rig.others, []);
    rig.store(1, 0..2);
    assert_eq!(rig.search(&[2, 3], true), Some(2));
}

#[test]
fn a_change_is_not_delayed_for_a_read_only_bookie() {
    let mut rig = Rig::new(3, 3, 2, 1);
    rig.machine.delays_changes = true;
    rig.fail(0, 0..1, &Fault::Refused(Status::ReadOnly));
    assert_eq!(rig.search(&[0], true), Some(0));
}

#[test]
fn a_bookie_stays_short_of_forgiven_copies_after_it_has_caught_up() {
    let mut rig = Rig::new(3, 3, 2, 3);
    rig.fail(2, 0..3, &TIMED_OUT);
    rig.store(0, 0..3);
    rig.store(1, 0..3);
    rig.machine.forgive_failing(true, rig.now);
    rig.extend_to(4);
    rig.wait(MAX_BACKOFF);
    rig.store(2, 3..4);
    rig.store(0, 3..4);
    assert_eq!([0, 1, 2].map(|index| rig.machine.is_short(index)), [false, true, true]);
    rig.store(1, 3..4);
    assert_eq!([0, 1, 2].map(|index| rig.machine.is_short(index)), [false, false, true]);
}
