//! BookKeeper's Java client against Bursar bookies.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use bursar_interop::{Cluster, JavaClient, JavaLedger, Protocol, Quorum, wait_until};
use bursar_protocol::DigestType::{Crc32c, Mac};
use tokio::time::Instant;

use crate::control::kind_under_test;
use crate::entries::{self, PASSWORD, assert_same};

/// Long enough for no poll to run out, and within the client's read timeout.
const LONG: Duration = Duration::from_secs(50);
const SHORT: Duration = Duration::from_millis(200);

fn cluster_of(bookies: usize) -> Cluster {
    Cluster::running(&vec![kind_under_test(); bookies])
}

fn client_with_explicit_lac(cluster: &Cluster) -> JavaClient {
    JavaClient::with(&cluster.uri(), Protocol::V3, &[("explicitLacInterval", "10")])
}

#[track_caller]
fn assert_poll_is_held(reader: &JavaLedger<'_>, entry: u64) {
    let start = Instant::now();
    assert_eq!(reader.poll(entry, SHORT), Ok((entry, None)));
    // BookKeeper's timer may ring a tick early.
    assert!(start.elapsed() >= SHORT * 9 / 10, "the bookie did not wait");
}

#[test]
fn a_long_poll_waits_and_then_brings_its_entry() {
    let cluster = cluster_of(3);
    let (client, follower) = (cluster.java_client(Protocol::V2), cluster.java_client(Protocol::V3));
    let writer = client.create(Quorum(3, 3, 3), Mac, PASSWORD);
    let written = entries::sized(writer.id, [100, 0, 70_000, 5, 1]);
    writer.append(&written[..1]);
    let reader = follower.open(writer.id, PASSWORD).unwrap();
    for entry in 0..written.len() - 1 {
        assert_poll_is_held(&reader, entry as u64);
        let found = thread::scope(|scope| {
            let polling = scope.spawn(|| reader.poll(entry as u64, LONG));
            // The next entry is what confirms this one.
            writer.append(&written[entry + 1..entry + 2]);
            polling.join().unwrap()
        });
        assert_eq!(found, Ok((entry as u64 + 1, Some(written[entry].clone()))));
    }
}

#[test]
fn a_read_brings_the_last_add_confirmed() {
    let cluster = cluster_of(3);
    let (client, follower) = (cluster.java_client(Protocol::V2), cluster.java_client(Protocol::V3));
    let writer = client.create(Quorum(3, 3, 3), Crc32c, PASSWORD);
    let written = entries::small(writer.id, 10);
    written[..2].chunks(1).for_each(|entry| writer.append(entry));
    let reader = follower.open(writer.id, PASSWORD).unwrap();
    written[2..].chunks(1).for_each(|entry| writer.append(entry));
    assert_eq!(reader.known_confirmed_count(), 1);
    assert_same(&reader.read(0..1).unwrap(), &written[..1]);
    assert_eq!(reader.known_confirmed_count(), 9);
}

#[test]
fn an_explicit_lac_wakes_polls_and_survives_kill_9() {
    let mut cluster = cluster_of(1);
    let (client, follower) =
        (client_with_explicit_lac(&cluster), cluster.java_client(Protocol::V3));
    let writer = client.create(Quorum(1, 1, 1), Mac, PASSWORD);
    let written = entries::small(writer.id, 3);
    writer.append(&written[..2]);
    let reader = follower.open(writer.id, PASSWORD).unwrap();
    writer.append(&written[2..]);
    assert_eq!(reader.poll(2, LONG), Ok((3, Some(written[2].clone()))));
    // Java does not say when its explicit LAC is acknowledged, but a later add's sync covers it.
    client.create(Quorum(1, 1, 1), Mac, PASSWORD).append(&written);

    cluster.kill();
    cluster.start();
    let follower = cluster.java_client(Protocol::V3);
    let reader = follower.open(writer.id, PASSWORD).unwrap();
    assert_eq!(reader.read_explicit_count(), Ok(3));
    assert_same(&reader.read(0..3).unwrap(), &written);
}

#[test]
fn polls_follow_a_ledger_through_an_ensemble_change() {
    let mut cluster = cluster_of(3);
    let (client, follower) =
        (client_with_explicit_lac(&cluster), cluster.java_client(Protocol::V3));
    let writer = client.create(Quorum(2, 2, 2), Crc32c, PASSWORD);
    let written = entries::small(writer.id, 40);
    let reader = follower.open(writer.id, PASSWORD).unwrap();
    let follow = |entries: Range<usize>| {
        for entry in entries {
            writer.append(&written[entry..=entry]);
            // Java leaves it to the caller to poll again.
            wait_until("the entry comes", || match reader.poll(entry as u64, SHORT) {
                Ok((_, Some(payload))) => {
                    assert_eq!(payload, written[entry]);
                    true
                }
                _ => false,
            });
        }
    };
    follow(0..20);
    let first = client.metadata(writer.id).fragments.remove(0).bookies;
    cluster.bookie(&first[0]).kill();
    follow(20..39);

    // Only the newcomer is left to answer.
    writer.append(&written[39..]);
    cluster.bookie(&first[1]).kill();
    wait_until("the last entry comes", || {
        reader.poll(39, SHORT) == Ok((40, Some(written[39].clone())))
    });
}

#[test]
fn polls_on_a_fenced_ledger_wait_and_bring_nothing_unconfirmed() {
    let cluster = cluster_of(1);
    let (client, follower) = (cluster.java_client(Protocol::V3), cluster.java_client(Protocol::V3));
    let writer = client.create(Quorum(1, 1, 1), Crc32c, PASSWORD);
    entries::small(writer.id, 3).chunks(1).for_each(|entry| writer.append(entry));
    let reader = follower.open(writer.id, PASSWORD).unwrap();
    assert_poll_is_held(&reader, 2);
    let found = thread::scope(|scope| {
        // Nothing tells when the poll has arrived. If the fence is first, the poll runs out.
        let polling = scope.spawn(|| reader.poll(2, 10 * SHORT));
        client.fence_on(&cluster.bookies[0].id(), writer.id, PASSWORD).unwrap();
        polling.join().unwrap()
    });
    assert_eq!(found, Ok((2, None)));
    assert_poll_is_held(&reader, 2);
}

#[test]
fn unconfirmed_entries_are_read_on_request() {
    let cluster = cluster_of(3);
    let client = cluster.java_client(Protocol::V2);
    for follower in [Protocol::V2, Protocol::V3].map(|protocol| cluster.java_client(protocol)) {
        let writer = client.create(Quorum(3, 2, 2), Crc32c, PASSWORD);
        let reader = follower.open(writer.id, PASSWORD).unwrap();
        let written = entries::small(writer.id, 20);
        writer.append(&written);
        assert_eq!(reader.read(0..20).unwrap_err().0, "BKReadException");
        assert_same(&reader.read_unconfirmed(0..20).unwrap(), &written);
        assert_eq!(reader.read_unconfirmed(20..21).unwrap_err().0, "BKNoSuchEntryException");
    }
}

#[test]
fn speculative_reads_get_around_a_frozen_bookie() {
    let cluster = cluster_of(3);
    let speculating =
        [("firstSpeculativeReadTimeout", "50"), ("reorderReadSequenceEnabled", "false")];
    let client = JavaClient::with(&cluster.uri(), Protocol::V3, &speculating);
    let writer = client.create(Quorum(3, 3, 3), Crc32c, PASSWORD);
    let written = entries::small(writer.id, 30);
    writer.append(&written);
    writer.close().unwrap();
    let reader = client.open(writer.id, PASSWORD).unwrap();
    cluster.bookies[0].pause();
    let start = Instant::now();
    assert_same(&reader.read(0..30).unwrap(), &written);
    assert!(start.elapsed() < LONG, "the reads waited for their timeout");
}

#[test]
fn a_frozen_bookie_gets_no_new_ledger_once_reads_have_timed_out_on_it() {
    let cluster = cluster_of(3);
    let watchful = [
        ("readEntryTimeoutSec", "1"),
        ("bookieHealthCheckEnabled", "true"),
        ("bookieHealthCheckIntervalSeconds", "1"),
        ("bookieErrorThresholdPerInterval", "1"),
    ];
    let client = JavaClient::with(&cluster.uri(), Protocol::V3, &watchful);
    let writer = client.create(Quorum(3, 3, 3), Crc32c, PASSWORD);
    let written = entries::small(writer.id, 30);
    writer.append(&written);
    writer.close().unwrap();
    let reader = client.open(writer.id, PASSWORD).unwrap();
    let frozen = cluster.bookies[0].id();
    let is_chosen = || {
        let ledger = client.create(Quorum(2, 2, 2), Crc32c, PASSWORD);
        client.metadata(ledger.id).fragments[0].bookies.contains(&frozen)
    };
    wait_until("the bookie is chosen while it is well", is_chosen);

    cluster.bookies[0].pause();
    assert_same(&reader.read(0..30).unwrap(), &written);
    // By chance, it would be in two ensembles of three.
    wait_until("the bookie is passed over", || !(0..30).any(|_| is_chosen()));
    assert!(cluster.registration(0).is_some(), "it has left the registry instead");
}
