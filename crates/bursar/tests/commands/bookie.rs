use std::io::Write;
use std::net::{TcpListener, TcpStream};

use bursar_protocol::{Op, Request, Response, Status, Wire};
use rustix::process::Signal;

use crate::support::{CLUSTER, Sandbox, connect, next_frame};

const START: &str = "bookie --conf bk_server.conf";

#[test]
fn sigterm_stops_a_bookie_cleanly_and_its_entries_stay() {
    let sandbox = Sandbox::new();
    sandbox.configure_bookie();
    let (mut bookie, _) = sandbox.bookie();
    let id = sandbox.write(&format!("--metadata {CLUSTER} --quorum 1,1,1"), b"line\n");
    bookie.signal(Signal::TERM);
    assert_eq!(bookie.exit_code(), Some(0));
    assert_eq!(sandbox.with_metadata(async |m| m.writable_bookies().await.unwrap()), []);

    let _bookie = sandbox.bookie();
    assert_eq!(sandbox.run(&format!("BURSAR_METADATA={CLUSTER} read {id}")).text(), "line\n");
}

#[test]
fn a_bookie_that_loses_its_disk_names_it_and_exits_with_5() {
    let sandbox = Sandbox::new();
    sandbox.configure_bookie();
    let (mut bookie, _) = sandbox.bookie();
    std::fs::rename(sandbox.path().join("journal"), sandbox.path().join("gone")).unwrap();
    let load = format!("bench --metadata {CLUSTER} --bookie one --size 100000 --count 500");
    sandbox.run(&load).assert_refused(1, &["bookie"]);
    assert!(bookie.wait_for("error: ").contains("journal"));
    assert_eq!(bookie.exit_code(), Some(5));
}

fn assert_serves(socket: &mut TcpStream) {
    let (op, mut frame) = (Op::Read { ledger: 1, entry: None, fence: None }, Vec::new());
    Request { wire: Wire::V3 { txn: 1 }, high_priority: false, op }.encode(&mut frame);
    socket.write_all(&frame).unwrap();
    assert_eq!(Response::decode(&next_frame(socket).unwrap()).unwrap().status, Status::NoLedger);
}

#[test]
fn an_oversized_or_garbled_frame_closes_only_its_connection() {
    let sandbox = Sandbox::new();
    sandbox.configure_bookie();
    let (_bookie, port) = sandbox.bookie();
    let mut bystander = connect(port);
    assert_serves(&mut bystander);
    for bad in [
        &b"\x00\x4f\xff\xfd"[..],
        b"\xff\xff\xff\xff",
        b"\0\0\0\0",
        b"\0\0\0\x04\x02\x63\0\0",
        b"\0\0\0\x03\x0a\x7f\x08",
        b"GET / HTTP/1.1\r\n\r\n",
    ] {
        let mut offender = connect(port);
        offender.write_all(bad).unwrap();
        assert_eq!(next_frame(&mut offender), None, "{bad:?}");
        assert_serves(&mut bystander);
    }
    assert_serves(&mut connect(port));
}

#[test]
fn a_busy_port_is_named() {
    let sandbox = Sandbox::new();
    sandbox.configure_bookie();
    let occupant = TcpListener::bind("127.0.0.1:0").unwrap();
    let port = occupant.local_addr().unwrap().port();
    let start = sandbox.run(&format!("BK_bookiePort={port} {START}"));
    start.assert_refused(2, &[&format!("cannot listen on 127.0.0.1:{port}")]);
}

#[test]
fn a_second_bookie_on_the_same_directories_is_refused() {
    let sandbox = Sandbox::new();
    sandbox.configure_bookie();
    let (_bookie, port) = sandbox.bookie();
    sandbox.run(START).assert_refused(2, &["in use by another bookie"]);
    assert_serves(&mut connect(port));
}

#[test]
fn a_bookie_does_not_create_a_cluster() {
    let sandbox = Sandbox::new();
    sandbox.configure_bookie();
    let start = sandbox.run(&format!("BK_metadataServiceUri=sqlite:typo.db {START}"));
    start.assert_refused(2, &["no cluster", "`bursar init`"]);
    let start = sandbox.run(&format!("BK_metadataServiceUri=nonsense {START}"));
    start.assert_refused(1, &["metadataServiceUri"]);
}

#[test]
fn initialising_again_changes_nothing() {
    let sandbox = Sandbox::new();
    let instance_after_init = || {
        sandbox.run(&format!("init --metadata {CLUSTER}")).text();
        sandbox.with_metadata(async |metadata| metadata.instance_id().await.unwrap().unwrap())
    };
    assert_eq!(instance_after_init(), instance_after_init());
}
