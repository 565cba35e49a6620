//! BookKeeper's Java client, on each wire protocol, against Bursar bookies.

use std::sync::mpsc;
use std::thread;

use bursar_interop::{Cluster, JavaClient, JavaError, Protocol, Quorum};
use bursar_protocol::DigestType::{Crc32c, Mac};

use crate::control::kind_under_test;
use crate::entries::{
    self, DIGESTS, PASSWORD, SIZES, assert_java_fenced, assert_java_reads, assert_same,
};

const USUAL: Quorum = Quorum(3, 3, 2);
/// Each entry has one copy, so no bookie can cover for another's mistake.
const SINGLE_COPY: Quorum = Quorum(3, 1, 1);
const ALL_ACKS: Quorum = Quorum(3, 3, 3);
const STRIPED: Quorum = Quorum(3, 2, 2);

macro_rules! on_both_protocols {
    ($($test:ident),* $(,)?) => {
        mod v2 { $(#[test] fn $test() { super::$test(super::Protocol::V2) })* }
        mod v3 { $(#[test] fn $test() { super::$test(super::Protocol::V3) })* }
    };
}

on_both_protocols![
    every_digest_reads_back,
    entries_from_empty_to_five_megabytes_read_back,
    striped_entries_read_back,
    recovery_keeps_every_acknowledged_entry_and_fences_the_writer,
    an_empty_ledger_is_fenced,
    fencing_a_live_writer_loses_nothing_acknowledged,
    recovery_needs_only_two_of_three_bookies,
    a_fence_outlives_kill_9,
    a_wrong_password_neither_reads_nor_fences,
    an_open_ledger_is_read_up_to_its_last_add_confirmed,
    the_ensemble_changes_when_a_bookie_is_killed,
    entries_read_back_after_kill_9,
];

fn cluster_of(bookies: usize) -> Cluster {
    Cluster::running(&vec![kind_under_test(); bookies])
}

fn write_closed(client: &JavaClient, quorum: Quorum, payloads: &[Vec<u8>]) -> u64 {
    let writer = client.create(quorum, Crc32c, PASSWORD);
    writer.append(payloads);
    writer.close().unwrap();
    writer.id
}

fn assert_batches_read(client: &JavaClient, id: u64, written: &[Vec<u8>]) {
    let reader = client.open(id, PASSWORD).unwrap();
    let mut read = Vec::new();
    while read.len() < written.len() {
        let batch = reader.batch_read(read.len() as u64, 100, 0).unwrap();
        assert!(!batch.is_empty());
        read.extend(batch);
    }
    assert_same(&read, written);
}

fn every_digest_reads_back(protocol: Protocol) {
    let cluster = cluster_of(3);
    let client = cluster.java_client(protocol);
    for digest in DIGESTS {
        let writer = client.create(USUAL, digest, PASSWORD);
        let written = entries::small(writer.id, 300);
        writer.append(&written);
        writer.close().unwrap();
        assert_java_reads(&client, writer.id, &written);
    }
}

fn entries_from_empty_to_five_megabytes_read_back(protocol: Protocol) {
    let cluster = cluster_of(3);
    let client = cluster.java_client(protocol);
    for quorum in [USUAL, SINGLE_COPY] {
        let written = entries::sized(quorum.1.into(), SIZES);
        assert_java_reads(&client, write_closed(&client, quorum, &written), &written);
    }
}

fn striped_entries_read_back(protocol: Protocol) {
    let cluster = cluster_of(3);
    let client = cluster.java_client(protocol);
    for quorum in [STRIPED, SINGLE_COPY] {
        let written = entries::small(quorum.1.into(), 1000);
        assert_java_reads(&client, write_closed(&client, quorum, &written), &written);
    }
}

/// Only version 2 has batch reads. The client would fall back to single reads in silence, but
/// those ignore the byte limit.
#[test]
fn batch_reads_keep_to_their_limits() {
    let cluster = cluster_of(3);
    let client = cluster.java_client(Protocol::V2);
    let written = entries::sized(0, [1000; 500]);
    let reader = client.open(write_closed(&client, ALL_ACKS, &written), PASSWORD).unwrap();
    let batch =
        |first, max_count, max_bytes| reader.batch_read(first, max_count, max_bytes).unwrap();

    assert_same(&batch(0, 100, 1 << 20), &written[..100]);
    assert_same(&batch(450, 100, 1 << 20), &written[450..]);
    assert_same(&batch(7, 100, 10_500), &written[7..17]);
    assert_same(&batch(7, 100, 1), &written[7..8]);
}

#[test]
fn batch_reads_of_every_size_fit_the_frame() {
    let cluster = cluster_of(3);
    let client = cluster.java_client(Protocol::V2);
    let written = entries::sized(0, SIZES);
    assert_batches_read(&client, write_closed(&client, ALL_ACKS, &written), &written);
}

fn recovery_keeps_every_acknowledged_entry_and_fences_the_writer(protocol: Protocol) {
    let cluster = cluster_of(3);
    let (client, successor) = (cluster.java_client(protocol), cluster.java_client(protocol));
    for digest in DIGESTS {
        for quorum in [USUAL, STRIPED, SINGLE_COPY] {
            let writer = client.create(quorum, digest, PASSWORD);
            let written = entries::small(writer.id, 30);
            written.chunks(10).for_each(|chunk| writer.append(chunk));
            successor.recover(writer.id, PASSWORD).unwrap();
            assert_java_fenced(&writer);
            assert_java_reads(&successor, writer.id, &written);
        }
    }
}

fn an_empty_ledger_is_fenced(protocol: Protocol) {
    let cluster = cluster_of(3);
    let (client, successor) = (cluster.java_client(protocol), cluster.java_client(protocol));
    let writer = client.create(USUAL, Crc32c, PASSWORD);
    successor.recover(writer.id, PASSWORD).unwrap();
    assert_java_fenced(&writer);
    assert_java_reads(&successor, writer.id, &[]);
}

fn fencing_a_live_writer_loses_nothing_acknowledged(protocol: Protocol) {
    let cluster = cluster_of(3);
    let (client, successor) = (cluster.java_client(protocol), cluster.java_client(protocol));
    for quorum in [USUAL, STRIPED].repeat(5) {
        let writer = client.create(quorum, Crc32c, PASSWORD);
        let (under_way, wait_until_under_way) = mpsc::channel();
        let write_until_fenced = || {
            let (mut sent, mut acknowledged) = (Vec::new(), 0);
            for round in 0..5000 {
                let payloads = entries::small(writer.id << 32 | round, 20);
                let outcome = writer.try_append(&payloads);
                sent.extend(payloads);
                acknowledged += outcome.acknowledged;
                under_way.send(()).unwrap();
                if let Some(error) = outcome.error {
                    entries::assert_is_fenced_error(&error);
                    return (sent, acknowledged);
                }
            }
            panic!("the writer was never fenced");
        };
        let (sent, acknowledged) = thread::scope(|scope| {
            let writing = scope.spawn(write_until_fenced);
            wait_until_under_way.recv().unwrap();
            successor.recover(writer.id, PASSWORD).unwrap();
            writing.join().unwrap()
        });
        let kept = successor.metadata(writer.id).closed_at.unwrap().0 as usize;
        assert!(kept >= acknowledged, "{acknowledged} entries acknowledged, {kept} kept");
        // The length goes unchecked. A fenced Java writer may close the ledger itself, and then
        // sometimes counts the bytes of an add that it was sending, on Java bookies too.
        let read = successor.open(writer.id, PASSWORD).unwrap().read(0..kept as u64).unwrap();
        assert_same(&read, &sent[..kept]);
    }
}

fn recovery_needs_only_two_of_three_bookies(protocol: Protocol) {
    let mut cluster = cluster_of(4);
    let (client, successor) = (cluster.java_client(protocol), cluster.java_client(protocol));
    let writer = client.create(USUAL, Crc32c, PASSWORD);
    let written = entries::small(writer.id, 50);
    writer.append(&written);
    cluster.bookie(&client.metadata(writer.id).fragments[0].bookies[0]).kill();
    successor.recover(writer.id, PASSWORD).unwrap();
    assert_java_reads(&successor, writer.id, &written);
}

fn a_fence_outlives_kill_9(protocol: Protocol) {
    let mut cluster = cluster_of(3);
    let (client, successor) = (cluster.java_client(protocol), cluster.java_client(protocol));
    let writer = client.create(USUAL, Crc32c, PASSWORD);
    let written = entries::small(writer.id, 10);
    writer.append(&written);
    successor.recover(writer.id, PASSWORD).unwrap();
    cluster.kill();
    cluster.start();
    assert_java_reads(&cluster.java_client(protocol), writer.id, &written);
    assert_java_fenced(&writer);
}

fn a_wrong_password_neither_reads_nor_fences(protocol: Protocol) {
    let cluster = cluster_of(3);
    let (client, stranger) = (cluster.java_client(protocol), cluster.java_client(protocol));
    let writer = client.create(ALL_ACKS, Mac, PASSWORD);
    let written = entries::small(writer.id, 20);
    writer.append(&written[..10]);
    for attempt in [stranger.open(writer.id, "wrong"), stranger.recover(writer.id, "wrong")] {
        assert_eq!(attempt.err().unwrap().0, "BKUnauthorizedAccessException");
    }
    // The client checks that password itself. Sent past it, the bookies must check the key.
    let unauthorized = Err(JavaError("BKUnauthorizedAccessException".into()));
    for bookie in &cluster.bookies {
        assert_eq!(stranger.fence_on(&bookie.id(), writer.id, "wrong"), unauthorized);
    }
    writer.append(&written[10..]);
    writer.close().unwrap();
    assert_java_reads(&client, writer.id, &written);
}

fn an_open_ledger_is_read_up_to_its_last_add_confirmed(protocol: Protocol) {
    let cluster = cluster_of(3);
    let (client, follower) = (cluster.java_client(protocol), cluster.java_client(protocol));
    for quorum in [ALL_ACKS, SINGLE_COPY] {
        let writer = client.create(quorum, Crc32c, PASSWORD);
        let reader = follower.open(writer.id, PASSWORD).unwrap();
        assert_eq!(reader.read_confirmed_count(), Ok(0));
        let written = entries::small(writer.id, 10);
        // Each entry tells the bookies that the one before it is confirmed.
        for confirmed in 0..written.len() {
            writer.append(&written[confirmed..=confirmed]);
            assert_eq!(reader.read_confirmed_count(), Ok(confirmed as u64));
            assert_same(&reader.read(0..confirmed as u64).unwrap(), &written[..confirmed]);
        }
        assert_eq!(follower.metadata(writer.id).closed_at, None);
    }
}

fn the_ensemble_changes_when_a_bookie_is_killed(protocol: Protocol) {
    let mut cluster = cluster_of(4);
    let client = cluster.java_client(protocol);
    let writer = client.create(STRIPED, Crc32c, PASSWORD);
    let written = entries::small(writer.id, 400);
    writer.append(&written[..200]);
    let victim = client.metadata(writer.id).fragments[0].bookies[1].clone();
    cluster.bookie(&victim).kill();
    writer.append(&written[200..]);
    writer.close().unwrap();

    let fragments = client.metadata(writer.id).fragments;
    assert_eq!(fragments.len(), 2, "{fragments:?}");
    assert!(fragments[1].first_entry >= 200 && !fragments[1].bookies.contains(&victim));
    assert_java_reads(&client, writer.id, &written);
}

fn entries_read_back_after_kill_9(protocol: Protocol) {
    let mut cluster = cluster_of(3);
    let client = cluster.java_client(protocol);
    let large = entries::sized(0, SIZES);
    let closed = write_closed(&client, SINGLE_COPY, &large);
    let open = client.create(SINGLE_COPY, Crc32c, PASSWORD);
    let small = entries::small(open.id, 300);
    small.chunks(50).for_each(|chunk| open.append(chunk));

    // The second start finds what the first one's recovery left.
    for _ in 0..2 {
        cluster.kill();
        cluster.start();
        let successor = cluster.java_client(protocol);
        assert_java_reads(&successor, closed, &large);
        successor.recover(open.id, PASSWORD).unwrap();
        assert_java_reads(&successor, open.id, &small);
    }
}

/// More than a segment holds, so that the bookie has sealed and sorted some of it.
#[test]
fn interleaved_ledgers_read_back_from_older_files() {
    let mut cluster = cluster_of(1);
    let client = cluster.java_client(Protocol::V2);
    let writers = [(); 10].map(|()| client.create(Quorum(1, 1, 1), Crc32c, PASSWORD));
    let written = writers.each_ref().map(|writer| entries::sized(writer.id, [10_000; 800]));
    for first in (0..800).step_by(2) {
        for (writer, payloads) in writers.iter().zip(&written) {
            writer.append(&payloads[first..first + 2]);
        }
    }
    writers.iter().for_each(|writer| writer.close().unwrap());
    assert_java_reads(&client, writers[0].id, &written[0]);

    cluster.kill();
    cluster.start();
    let client = cluster.java_client(Protocol::V2);
    for (writer, payloads) in writers.iter().zip(&written) {
        assert_batches_read(&client, writer.id, payloads);
    }
}
