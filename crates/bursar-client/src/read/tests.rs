use std::ops::Range;
use std::sync::Arc;

use bursar_metadata::{BookieId, Fragment, LedgerMetadata};
use bursar_protocol::{EntryId, Status};
use bytes::Bytes;

use super::Entry;
use super::plan::{Attempt, ReadPlan};
use crate::fault::Fault;
use crate::fixtures::{TIMED_OUT, bookies, ledger};
use crate::{Error, Result};

const WINDOW_BYTES: usize = 8 << 20;
const ABSENT: Fault = Fault::Refused(Status::NoEntry);

type Asked = (String, Range<EntryId>);

fn plan(ledger: LedgerMetadata, entries: Range<EntryId>) -> ReadPlan {
    ReadPlan::new(Arc::new(ledger), entries.clone(), entries.end, Vec::new())
}

fn asks(plan: &mut ReadPlan, window_bytes: usize) -> Vec<Asked> {
    asks_around(plan, window_bytes, &[])
}

fn asks_around(plan: &mut ReadPlan, window_bytes: usize, unbatched: &[BookieId]) -> Vec<Asked> {
    let next = || {
        let ask = plan.next_ask(window_bytes, unbatched)?;
        let first = ask.attempt.first;
        Some((plan.bookie(ask.attempt).to_string(), first..first + u64::from(ask.count)))
    };
    std::iter::from_fn(next).collect()
}

fn attempt(plan: &ReadPlan, bookie: &str, first: EntryId) -> Attempt {
    let ensemble = &plan.metadata().fragment_of(first).ensemble;
    Attempt { first, index: ensemble.iter().position(|id| id.as_str() == bookie).unwrap() }
}

/// Returns the places that were overtaken.
fn reply(
    plan: &mut ReadPlan,
    bookie: &str,
    entries: Range<EntryId>,
    payload: &Bytes,
) -> Vec<usize> {
    let index = attempt(plan, bookie, entries.start).index;
    let mut entries = entries.map(|id| Entry { id, payload: payload.clone() });
    plan.received(index, entries.next().unwrap(), entries.collect())
}

fn fail(plan: &mut ReadPlan, bookie: &str, first: EntryId, fault: Fault) {
    plan.failed(attempt(plan, bookie, first), fault);
}

fn next_ids(plan: &mut ReadPlan) -> Vec<EntryId> {
    plan.next_run().unwrap().unwrap().map(|entry| entry.id).collect()
}

/// Reads to the end, with replies in reverse order. `holds` says what a bookie does about an entry.
fn read_all(
    plan: &mut ReadPlan,
    holds: impl Fn(&str, EntryId) -> Result<(), Fault>,
) -> (Vec<EntryId>, Vec<Asked>, Option<Error>) {
    let (mut read, mut asked) = (Vec::new(), Vec::new());
    while !plan.remaining().is_empty() {
        let round = asks(plan, WINDOW_BYTES);
        assert!(!round.is_empty(), "reading hangs at {:?}", plan.remaining());
        for (bookie, entries) in round.iter().rev() {
            let held = entries.clone().take_while(|&entry| holds(bookie, entry).is_ok()).count();
            match holds(bookie, entries.start) {
                Ok(()) => {
                    reply(plan, bookie, entries.start..entries.start + held as u64, &Bytes::new());
                }
                Err(fault) => fail(plan, bookie, entries.start, fault),
            }
        }
        asked.extend(round);
        while let Some(run) = plan.next_run() {
            match run {
                Ok(run) => read.extend(run.map(|entry| entry.id)),
                Err(error) => return (read, asked, Some(error)),
            }
        }
    }
    (read, asked, None)
}

#[test]
fn batches_stop_at_the_end_of_a_fragment() {
    let mut ledger = ledger(3, 3, 2);
    ledger.fragments.push(Fragment { first_entry: 7, ensemble: bookies("dbc") });
    let (read, asked, _) = read_all(&mut plan(ledger, 2..20), |_, _| Ok(()));
    assert_eq!(asked, [("a".into(), 2..7), ("d".into(), 7..20)]);
    assert!(read.into_iter().eq(2..20));
}

#[test]
fn a_striped_ledger_is_read_an_entry_at_a_time_from_all_of_its_bookies() {
    let (read, asked, _) = read_all(&mut plan(ledger(3, 2, 2), 0..4), |_, _| Ok(()));
    assert_eq!(
        asked,
        [("a", 0..1), ("b", 1..2), ("c", 2..3), ("a", 3..4)].map(|(a, b)| (a.into(), b))
    );
    assert_eq!(read, [0, 1, 2, 3]);
}

#[test]
fn holes_and_bad_copies_are_read_around() {
    for (ensemble, write) in [(3, 3), (3, 2)] {
        let holds = |bookie: &str, entry: EntryId| match (bookie, entry % 7) {
            ("a", 1) | ("c", 2) => Err(ABSENT),
            ("b", 3) => Err(Fault::BadCopy),
            _ => Ok(()),
        };
        let (read, _, error) = read_all(&mut plan(ledger(ensemble, write, 2), 0..2000), holds);
        assert_eq!(error, None);
        assert!(read.into_iter().eq(0..2000));
    }
}

#[test]
fn a_silent_bookie_is_asked_last_from_then_on() {
    let holds = |bookie: &str, _| if bookie == "a" { Err(TIMED_OUT) } else { Ok(()) };
    let (read, asked, _) = read_all(&mut plan(ledger(3, 2, 2), 0..100), holds);
    assert_eq!(read.len(), 100);
    assert_eq!(asked.iter().filter(|ask| ask.0 == "a").count(), 1);
}

#[test]
fn an_entry_that_is_bad_everywhere_is_an_error_after_those_before_it() {
    let holds = |_: &str, entry| if entry == 5 { Err(Fault::BadCopy) } else { Ok(()) };
    let (read, _, error) = read_all(&mut plan(ledger(3, 3, 2), 0..10), holds);
    assert_eq!(read, [0, 1, 2, 3, 4]);
    let reason = "a: bad digest; b: bad digest; c: bad digest".to_owned();
    assert_eq!(error, Some(Error::Damaged { ledger: 0, entry: 5, reason }));
}

#[test]
fn an_entry_is_not_called_damaged_while_a_bookie_is_away() {
    let holds = |bookie: &str, _| Err(if bookie == "b" { TIMED_OUT } else { ABSENT });
    let (_, _, error) = read_all(&mut plan(ledger(3, 3, 2), 0..10), holds);
    assert!(matches!(error, Some(Error::BookiesUnavailable { .. })), "{error:?}");
}

#[test]
fn entries_beyond_the_request_are_dropped() {
    let mut plan = plan(ledger(1, 1, 1), 0..3);
    asks(&mut plan, WINDOW_BYTES);
    reply(&mut plan, "a", 0..9, &Bytes::new());
    assert!(plan.next_run().unwrap().unwrap().map(|entry| entry.id).eq(0..3));
}

#[test]
fn read_ahead_stops_at_its_window_when_entries_turn_out_large() {
    let (mut plan, megabyte) = (plan(ledger(3, 3, 2), 0..1000), Bytes::from(vec![0; 1 << 20]));
    let mut received = 0;
    while let round @ [_, ..] = &asks(&mut plan, WINDOW_BYTES)[..] {
        for (bookie, entries) in round {
            reply(&mut plan, bookie, entries.start..entries.start + 1, &megabyte);
            received += 1;
        }
    }
    assert_eq!(received, 8);
}

#[test]
fn the_next_entries_are_asked_for_even_without_a_window() {
    let mut plan = plan(ledger(3, 2, 2), 0..10);
    assert_eq!(asks(&mut plan, 0), [("a".into(), 0..1)]);
    fail(&mut plan, "a", 0, ABSENT);
    assert_eq!(asks(&mut plan, 0), [("b".into(), 0..1)]);
}

#[test]
fn suspects_are_asked_last_and_the_worst_last_of_all() {
    let mut plan = ReadPlan::new(Arc::new(ledger(3, 3, 2)), 0..1, 1, bookies("ba"));
    let (_, asked, _) = read_all(&mut plan, |_, _| Err(TIMED_OUT));
    assert_eq!(asked, ["c", "b", "a"].map(|bookie| (bookie.into(), 0..1)));
}

#[test]
fn all_that_a_slow_bookie_owes_is_asked_elsewhere_and_its_late_answers_are_dropped() {
    let mut plan = plan(ledger(3, 3, 2), 0..600);
    let owed = asks(&mut plan, WINDOW_BYTES);
    let [(_, first), (_, second)] = &owed[..] else { panic!("{owed:?}") };
    plan.speculate();
    assert_eq!(asks(&mut plan, WINDOW_BYTES), [first, second].map(|ids| ("b".into(), ids.clone())));
    assert_eq!(reply(&mut plan, "b", first.clone(), &Bytes::new()), [0]);
    assert_eq!(reply(&mut plan, "a", first.clone(), &Bytes::new()), [0; 0]);
    assert!(next_ids(&mut plan).into_iter().eq(first.clone()));
    fail(&mut plan, "a", first.start, TIMED_OUT);

    assert_eq!(reply(&mut plan, "a", second.clone(), &Bytes::new()), [0; 0], "b was asked later");
    assert!(next_ids(&mut plan).into_iter().eq(second.clone()));
    assert!(plan.remaining().is_empty() && asks(&mut plan, WINDOW_BYTES).is_empty());
}

#[test]
fn a_slow_bookie_is_waited_for_when_the_others_have_failed() {
    let mut plan = plan(ledger(2, 2, 2), 0..1);
    asks(&mut plan, WINDOW_BYTES);
    plan.speculate();
    assert_eq!(asks(&mut plan, WINDOW_BYTES), [("b".into(), 0..1)]);
    plan.speculate();
    fail(&mut plan, "b", 0, ABSENT);
    plan.speculate();
    assert!(asks(&mut plan, WINDOW_BYTES).is_empty() && plan.next_run().is_none());
    reply(&mut plan, "a", 0..1, &Bytes::new());
    assert_eq!(next_ids(&mut plan), [0]);
}

#[test]
fn a_bookie_that_hangs_up_on_a_batch_is_read_singly_until_it_may_take_batches_again() {
    let (mut plan, old) = (plan(ledger(1, 1, 1), 0..100), bookies("a"));
    assert_eq!(asks(&mut plan, WINDOW_BYTES), [("a".into(), 0..100)]);
    plan.lost_batch(attempt(&plan, "a", 0));
    assert_eq!(
        asks_around(&mut plan, WINDOW_BYTES, &old),
        [("a".into(), 0..1), ("a".into(), 1..2)]
    );
    reply(&mut plan, "a", 0..1, &Bytes::new());
    assert_eq!(asks(&mut plan, WINDOW_BYTES), [("a".into(), 2..100)]);
}

#[test]
fn a_bookie_with_batch_reads_is_preferred() {
    let mut plan = plan(ledger(3, 3, 2), 0..100);
    assert_eq!(asks_around(&mut plan, WINDOW_BYTES, &bookies("ab")), [("c".into(), 0..100)]);
}

#[test]
fn unconfirmed_entries_end_only_where_no_ack_quorum_can_have_the_next() {
    for (silent, is_the_end) in [("", true), ("a", true), ("ab", false)] {
        let mut plan = ReadPlan::new(Arc::new(ledger(3, 3, 2)), 0..1 << 63, 2, Vec::new());
        let holds = |bookie: &str, entry| match entry {
            _ if silent.contains(bookie) => Err(TIMED_OUT),
            ..5 if bookie == "c" => Ok(()),
            _ => Err(ABSENT),
        };
        let (read, _, error) = read_all(&mut plan, holds);
        assert_eq!(read, [0, 1, 2, 3, 4]);
        assert_eq!(error == Some(Error::PastEnd { ledger: 0, entry: 5 }), is_the_end, "{error:?}");
    }
}

/// Answers, faults, lost batches and speculation in any order. One bookie is sound throughout.
#[test]
fn no_order_of_events_loses_repeats_or_strands_an_entry() {
    for seed in 0..300 {
        let mut random = fastrand::Rng::with_seed(seed);
        let mut plan = plan(ledger(3, 3, 2), 0..1500);
        let (mut read, mut out) = (Vec::new(), Vec::new());
        while !plan.remaining().is_empty() {
            let unbatched = bookies(["", "a", "abc"][random.usize(..3)]);
            out.extend(asks_around(&mut plan, random.usize(..1 << 20), &unbatched));
            assert!(!out.is_empty(), "seed {seed} hangs at {:?}", plan.remaining());
            let (bookie, entries) = out.swap_remove(random.usize(..out.len()));
            match random.u8(..5) {
                0 => {
                    plan.speculate();
                    out.push((bookie, entries));
                }
                1 if bookie != "c" => fail(&mut plan, &bookie, entries.start, TIMED_OUT),
                2 if entries.end - entries.start > 1 => {
                    plan.lost_batch(attempt(&plan, &bookie, entries.start));
                }
                _ => {
                    let end = random.u64(entries.start..entries.end) + 1;
                    reply(&mut plan, &bookie, entries.start..end, &Bytes::new());
                }
            }
            while let Some(run) = plan.next_run() {
                read.extend(run.unwrap().map(|entry| entry.id));
            }
        }
        assert!(read.into_iter().eq(0..1500), "seed {seed}");
    }
}

#[test]
fn replies_far_larger_than_expected_are_dropped_past_the_limit_and_asked_for_again() {
    const LIMIT_BYTES: usize = 2 * WINDOW_BYTES;
    let (small, large) = (Bytes::from(vec![0; 100]), Bytes::from(vec![0; 4 << 20]));
    let mut plan = plan(ledger(3, 2, 2), 0..4000);
    let (mut next, mut drops) = (0, 0);
    while next < 4000 {
        let (round, mut kept_bytes) = (asks(&mut plan, WINDOW_BYTES), 0);
        assert!(!round.is_empty(), "reading hangs at {next}");
        for (bookie, entries) in round.into_iter().rev() {
            let payload = if entries.start < 3000 { &small } else { &large };
            if plan.has_room(entries.start, LIMIT_BYTES) {
                reply(&mut plan, &bookie, entries, payload);
                kept_bytes += payload.len();
            } else {
                plan.dropped(attempt(&plan, &bookie, entries.start), payload.len());
                drops += 1;
            }
        }
        assert!(kept_bytes <= LIMIT_BYTES + 2 * large.len(), "{kept_bytes}");
        while let Some(run) = plan.next_run() {
            assert_eq!(run.unwrap().map(|entry| entry.id).collect::<Vec<_>>(), [next]);
            next += 1;
        }
    }
    assert!((100..1100).contains(&drops), "{drops}");
}
