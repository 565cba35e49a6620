use bursar_metadata::Quorum;
use bursar_protocol::Status;

use super::scan::{Recovered, Scan, Verdict};
use crate::fault::Fault;
use crate::fixtures::TIMED_OUT;

const BATCH_SIZE: usize = 1024;
const ABSENT: Fault = Fault::Refused(Status::NoEntry);

fn scan_from_10(write: usize, ack: usize) -> Scan {
    let mut scan = Scan::new(Quorum { ensemble: write, write, ack }, 10, BATCH_SIZE);
    assert_eq!((scan.next_to_ask(0), scan.next_to_ask(0)), (Some(10), Some(11)));
    scan
}

fn copy(bytes: usize) -> Recovered {
    Recovered { body: vec![0; bytes].into(), ledger_bytes: 0 }
}

#[test]
fn one_copy_keeps_an_entry_that_another_bookie_lacks() {
    let mut scan = scan_from_10(3, 2);
    scan.record(10, 0, || Err(ABSENT));
    assert_eq!(scan.next_verdict(), None);
    scan.record(10, 2, || Ok(copy(1)));
    assert_eq!(scan.next_verdict(), Some(Verdict::Found(copy(1))));
    assert_eq!(scan.head(), 11);
}

#[test]
fn the_end_takes_enough_absents_to_rule_out_an_ack_quorum() {
    for (write, ack, needed) in [(3, 2, 2), (2, 2, 1), (3, 1, 3), (5, 3, 3)] {
        let mut scan = scan_from_10(write, ack);
        for index in 0..needed {
            assert_eq!(scan.next_verdict(), None);
            scan.record(10, index, || Err(ABSENT));
        }
        assert_eq!(scan.next_verdict(), Some(Verdict::End));
    }
}

#[test]
fn no_error_counts_as_absent() {
    let refusals = [Status::Io, Status::Unknown, Status::TooManyRequests].map(Fault::Refused);
    for error in refusals.into_iter().chain([Fault::BadCopy, TIMED_OUT]) {
        let mut scan = scan_from_10(3, 2);
        let faults = vec![(0, ABSENT), (1, error), (2, TIMED_OUT)];
        for (index, fault) in faults.clone() {
            assert_eq!(scan.next_verdict(), None);
            scan.record(10, index, || Err(fault));
        }
        assert_eq!(scan.next_verdict(), Some(Verdict::Unknown(faults)));
    }
}

#[test]
fn an_entry_past_a_gap_is_left_out() {
    let mut scan = scan_from_10(2, 2);
    scan.record(11, 0, || Ok(copy(1)));
    assert_eq!(scan.next_verdict(), None);
    scan.record(10, 0, || Err(ABSENT));
    assert_eq!((scan.next_verdict(), scan.head()), (Some(Verdict::End), 10));
}

#[test]
fn the_window_grows_only_as_far_as_its_bytes_allow() {
    for (bytes, widest) in [(10, BATCH_SIZE), (1 << 20, 2), (5 << 20, 1)] {
        let (mut scan, copy) = (scan_from_10(3, 2), copy(bytes));
        let mut asked = 2;
        for entry in 10..2000 {
            scan.record(entry, 0, || Ok(copy.clone()));
            assert!(matches!(scan.next_verdict(), Some(Verdict::Found(_))));
            asked = asked - 1 + std::iter::from_fn(|| scan.next_to_ask(8 << 20)).count();
        }
        assert_eq!(asked, widest);
    }
}

/// Lets place `index` answer `count` single reads.
fn find_singly(scan: &mut Scan, index: usize, count: usize) {
    for _ in 0..count {
        while scan.next_to_ask(usize::MAX).is_some() {}
        scan.record(scan.head(), index, || Ok(copy(1)));
        assert!(matches!(scan.next_verdict(), Some(Verdict::Found(_))));
    }
}

#[test]
fn a_long_tail_is_fetched_in_batches_but_single_reads_decide_its_end() {
    let mut scan = scan_from_10(3, 2);
    find_singly(&mut scan, 1, 7);
    assert_eq!(scan.next_batch(), None);
    find_singly(&mut scan, 1, 1);
    assert_eq!((scan.next_batch(), scan.next_batch()), (Some(1), None));
    find_singly(&mut scan, 2, 3);
    scan.record_batch(18, 1, Ok((18..118).map(copy).collect()));
    for entry in 21..118 {
        assert_eq!(scan.next_verdict(), Some(Verdict::Found(copy(entry))));
    }
    assert_eq!(scan.next_batch(), Some(1));
    assert_eq!(std::iter::from_fn(|| scan.next_to_ask(usize::MAX)).collect::<Vec<_>>(), [118, 119]);

    scan.record_batch(118, 1, Err(ABSENT));
    scan.record(118, 0, || Err(ABSENT));
    assert_eq!((scan.next_verdict(), scan.next_batch()), (None, None));
    scan.record(118, 1, || Err(ABSENT));
    assert_eq!(scan.next_verdict(), Some(Verdict::End));
}

#[test]
fn a_batch_that_hangs_or_fails_is_asked_of_another_bookie() {
    let mut scan = scan_from_10(3, 2);
    find_singly(&mut scan, 0, 8);
    assert_eq!(scan.next_batch(), Some(0));
    find_singly(&mut scan, 2, 63);
    assert_eq!(scan.next_batch(), None);
    find_singly(&mut scan, 2, 1);
    assert_eq!(scan.next_batch(), Some(2));

    scan.record_batch(18, 0, Err(TIMED_OUT));
    find_singly(&mut scan, 0, 100);
    assert_eq!(scan.next_batch(), None, "a bookie that failed a batch gets no other");
}

#[test]
fn a_batch_size_of_one_reads_one_entry_at_a_time() {
    let mut scan = Scan::new(Quorum { ensemble: 3, write: 3, ack: 2 }, 0, 1);
    find_singly(&mut scan, 0, 100);
    assert_eq!((scan.next_to_ask(usize::MAX), scan.next_to_ask(usize::MAX)), (Some(100), None));
    assert_eq!(scan.next_batch(), None);
}

#[test]
fn an_answer_without_room_decides_nothing_and_is_asked_for_again_in_its_turn() {
    let mut scan = scan_from_10(2, 2);
    scan.record(11, 0, || Ok(copy(100)));
    assert_eq!([10, 11].map(|entry| scan.has_room(entry, 100)), [true, false]);
    scan.record_dropped(10, 0);
    scan.record(10, 1, || Err(TIMED_OUT));
    assert_eq!(scan.next_verdict(), None);
    assert_eq!((scan.take_dropped(), scan.take_dropped()), (vec![0], vec![]));
    scan.record(10, 0, || Ok(copy(1)));
    for bytes in [1, 100] {
        assert_eq!(scan.next_verdict(), Some(Verdict::Found(copy(bytes))));
    }
    assert!(scan.has_room(13, 1));
}
