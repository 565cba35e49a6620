use std::ops::Range;
use std::sync::Arc;

use bursar_metadata::{Fragment, LedgerMetadata};
use bursar_protocol::{EntryId, Status};
use bytes::Bytes;

use super::Entry;
use super::plan::ReadPlan;
use crate::fault::Fault;
use crate::fixtures::{TIMED_OUT, bookies, ledger};
use crate::{Error, Result};

const WINDOW_BYTES: usize = 8 << 20;
const ABSENT: Fault = Fault::Refused(Status::NoEntry);

type Asked = (String, Range<EntryId>);

fn plan(ledger: LedgerMetadata, entries: Range<EntryId>) -> ReadPlan {
    ReadPlan::new(Arc::new(ledger), entries, Vec::new())
}

fn asks(plan: &mut ReadPlan, window_bytes: usize) -> Vec<Asked> {
    let next = || plan.next_ask(window_bytes).map(|ask| (ask.bookie.to_string(), ask.entries));
    std::iter::from_fn(next).collect()
}

fn reply(plan: &mut ReadPlan, entries: Range<EntryId>, payload: &Bytes) {
    let mut entries = entries.map(|id| Entry { id, payload: payload.clone() });
    plan.received(entries.next().unwrap(), entries.collect());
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
                Ok(()) => reply(plan, entries.start..entries.start + held as u64, &Bytes::new()),
                Err(fault) => _ = plan.failed(entries.start, fault),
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
    reply(&mut plan, 0..9, &Bytes::new());
    assert!(plan.next_run().unwrap().unwrap().map(|entry| entry.id).eq(0..3));
}

#[test]
fn read_ahead_stops_at_its_window_when_entries_turn_out_large() {
    let (mut plan, megabyte) = (plan(ledger(3, 3, 2), 0..1000), Bytes::from(vec![0; 1 << 20]));
    let mut received = 0;
    while let round @ [_, ..] = &asks(&mut plan, WINDOW_BYTES)[..] {
        for (_, entries) in round {
            reply(&mut plan, entries.start..entries.start + 1, &megabyte);
            received += 1;
        }
    }
    assert_eq!(received, 8);
}

#[test]
fn the_next_entries_are_asked_for_even_without_a_window() {
    let mut plan = plan(ledger(3, 2, 2), 0..10);
    assert_eq!(asks(&mut plan, 0), [("a".into(), 0..1)]);
    plan.failed(0, ABSENT);
    assert_eq!(asks(&mut plan, 0), [("b".into(), 0..1)]);
}
