//! The random workload.

use std::sync::Arc;

use bursar_sim::{Counts, run_seed};
use parking_lot::Mutex;

fn trace(seed: u64) -> Vec<String> {
    let lines = Arc::new(Mutex::new(Vec::new()));
    let sink = lines.clone();
    let outcome = run_seed(seed, Some(Box::new(move |line| sink.lock().push(line.to_owned()))));
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
    std::mem::take(&mut lines.lock())
}

#[test]
fn one_seed_gives_the_same_trace_twice_and_another_seed_a_different_one() {
    let mut previous = Vec::new();
    for seed in 0..2 {
        let (first, second) = (trace(seed), trace(seed));
        assert!(first.len() > 100);
        assert_eq!(first.iter().zip(&second).find(|(one, other)| one != other), None);
        assert_eq!(first.len(), second.len());
        assert!(first != previous);
        previous = first;
    }
}

#[test]
fn a_range_of_seeds_keeps_every_promise() {
    let mut totals = Counts::new();
    for seed in 0..8 {
        let counts = run_seed(seed, None).unwrap_or_else(|failure| panic!("{failure}"));
        counts.into_iter().for_each(|(event, n)| *totals.entry(event).or_default() += n);
    }
    let expected = [
        "entry acknowledged",
        "entry read",
        "append failed",
        "ensemble changed",
        "ledger recovered",
        "ledger deleted",
        "segment freed",
        "connection cut",
        "unsynced write torn",
    ];
    for event in expected {
        assert!(totals.contains_key(event), "no {event} in {totals:?}");
    }
}
