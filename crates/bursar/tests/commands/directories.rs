//! Directories that are added, retired and lost, and a bookie that moves.

use std::fs;
use std::net::TcpListener;

use bursar_interop::{Peer, Sample, wait_until};
use bursar_protocol::Status;

use crate::support::{CLUSTER, Sandbox};

const START: &str = "bookie --conf bk_server.conf";

/// Adds more than a segment to each of two journals, and fences the first ledger.
fn load(sandbox: &Sandbox, port: u16) -> Vec<Sample> {
    let samples = Sample::rows(&sandbox.ledgers(8), 0..40, 64 << 10);
    let mut peer = Peer::connect(port);
    peer.add_all(&samples);
    assert_eq!(peer.fence(samples[0].ledger).status(), Status::Ok);
    samples
}

#[track_caller]
fn assert_holds(port: u16, loaded: &[Sample]) {
    let mut peer = Peer::connect(port);
    peer.assert_holds(loaded);
    let late = Sample::new(loaded[0].ledger, 1000, 10);
    assert_eq!(peer.call(late.add(false)).status(), Status::Fenced);
}

#[test]
fn added_and_reordered_directories_are_used_and_lose_nothing() {
    let sandbox = Sandbox::with_bookie();
    let (bookie, port) = sandbox.bookie();
    let old = load(&sandbox, port);
    drop(bookie);

    sandbox.set("journalDirectories", "journal-2,journal");
    sandbox.set("ledgerDirectories", "ledgers-2,ledgers");
    let (bookie, port) = sandbox.bookie();
    assert_holds(port, &old);
    let new = load(&sandbox, port);
    wait_until("the new directory is used", || !sandbox.segments("ledgers-2").is_empty());
    assert!(!sandbox.segments("journal-2").is_empty());
    drop(bookie);

    let (bookie, port) = sandbox.bookie();
    assert_holds(port, &old);
    assert_holds(port, &new);
    drop(bookie);
    sandbox.set("ledgerDirectories", "ledgers");
    sandbox.run(START).assert_refused(2, &["bring it back"]);
}

#[test]
fn retired_directories_can_be_taken_away() {
    let sandbox = Sandbox::with_bookie();
    let (bookie, port) = sandbox.bookie();
    let old = load(&sandbox, port);
    sandbox.order("retire ledgers").assert_refused(1, &["last directory of its kind"]);
    sandbox.order("retire elsewhere").assert_refused(1, &["not a journal or ledger directory"]);
    drop(bookie);

    sandbox.set("journalDirectories", "journal,journal-2");
    sandbox.set("ledgerDirectories", "ledgers,ledgers-2");
    let (bookie, port) = sandbox.bookie();
    let recent = load(&sandbox, port);
    assert!(!sandbox.segments("ledgers").is_empty() && !sandbox.segments("journal").is_empty());
    assert!(sandbox.order("retire ./journal/").text().ends_with("it may be unmounted.\n"));
    fs::remove_dir_all(sandbox.path().join("journal")).unwrap();
    sandbox.set("journalDirectories", "journal-2");
    assert!(sandbox.order("retire ledgers").text().contains("holds the catalog"));
    sandbox.order("retire ledgers --cancel").assert_refused(1, &["retired already"]);
    let new = load(&sandbox, port);
    assert!(sandbox.segments("ledgers").is_empty());
    drop(bookie);

    fs::remove_dir_all(sandbox.path().join("ledgers")).unwrap();
    sandbox.set("ledgerDirectories", "ledgers-2");
    let (_bookie, port) = sandbox.bookie();
    for loaded in [&old, &recent, &new] {
        assert_holds(port, loaded);
    }
    let unwritten = Sample::new(old[1].ledger, 1000, 0);
    assert_eq!(Peer::connect(port).call(unwritten.read()).status(), Status::NoEntry);
}

#[test]
fn a_retirement_that_is_called_off_fails_its_waiter_and_keeps_the_directory() {
    let sandbox = Sandbox::with_bookie();
    sandbox.set("journalDirectories", "journal,journal-2");
    drop(sandbox.bookie());
    let mut waiter = sandbox.spawn(&format!("{START} retire journal"));
    waiter.wait_for("Waiting for it to start");
    assert_eq!(sandbox.order("retire journal --cancel").text(), "journal stays in use.\n");
    waiter.wait_for("was called off");
    assert_eq!(waiter.exit_code(), Some(1));

    let (_bookie, port) = sandbox.bookie();
    load(&sandbox, port);
    assert!(!sandbox.segments("journal").is_empty());
}

#[test]
fn a_wiped_directory_loses_only_its_own_entries_and_denies_none() {
    let sandbox = Sandbox::with_bookie();
    let (bookie, port) = sandbox.bookie();
    let lost = load(&sandbox, port);
    wait_until("some are sealed", || !sandbox.segments("ledgers").is_empty());
    // These push the others out of the journal.
    load(&sandbox, port);
    drop(bookie);
    sandbox.set("ledgerDirectories", "ledgers-2,ledgers");
    let (bookie, port) = sandbox.bookie();
    let recent = Sample::rows(&sandbox.ledgers(1), 0..10, 100);
    Peer::connect(port).add_all(&recent);
    drop(bookie);
    fs::remove_dir_all(sandbox.path().join("ledgers")).unwrap();

    let (_bookie, port) = sandbox.bookie();
    let mut peer = Peer::connect(port);
    peer.assert_holds(&recent);
    let mut unknown = 0;
    for (sample, answer) in lost.iter().zip(peer.call_all(lost.iter().map(Sample::read))) {
        match answer.entry() {
            Ok(body) => assert!(body == sample.body),
            Err(Status::Unknown) => unknown += 1,
            Err(status) => panic!("entry {} is {status:?}", sample.entry),
        }
    }
    assert!(unknown > 0);
    let session = sandbox.session();
    let queued = || session.with(async |metadata| metadata.underreplicated(lost[0].ledger).await);
    wait_until("the ledger is queued for repair", || queued().unwrap().is_some());
    peer.add_all(&Sample::rows(&sandbox.ledgers(1), 0..1, 100));
}

#[test]
fn clients_follow_a_fixed_id_to_a_new_port_and_another_id_is_refused() {
    let sandbox = Sandbox::with_bookie();
    let (bookie, old_port) = sandbox.bookie();
    let id = sandbox.write(&format!("--metadata {CLUSTER} --quorum 1,1,1"), b"line\n");
    drop(bookie);
    sandbox.run(&format!("BK_bookieId=two {START}")).assert_refused(2, &["bookie one, not two"]);

    // If this fails, something else has taken the port, which does as well.
    let _occupant = TcpListener::bind(("127.0.0.1", old_port));
    let (_bookie, port) = sandbox.bookie();
    assert_ne!(port, old_port);
    assert_eq!(sandbox.run(&format!("read {id} --metadata {CLUSTER}")).text(), "line\n");
}
