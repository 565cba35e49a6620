use std::fs::{self, Permissions};
use std::io::{BufRead, BufReader};
use std::os::unix::fs::PermissionsExt;

use bursar_interop::wait_until;
use bursar_metadata::LedgerState;
use rustix::process::Signal;

use super::{Fleet, assert_has, failed, numbers, objects, succeeded, terminal, texts};
use crate::support::seq;

#[test]
fn a_drain_is_planned_stopped_sped_up_and_resumed() {
    let mut fleet = Fleet::of("a");
    let input = [vec![b'x'; 1023], vec![b'\n']].concat().repeat(500);
    let ids = Vec::from_iter((0..4).map(|_| fleet.store("1,1,1", &input)));
    fleet.add("b", "");
    fleet.bursar("drain typo").assert_refused(1, &["no bookie typo"]);
    let plan = objects(&succeeded(fleet.bursar("drain a --dry-run --json")));
    assert_eq!((numbers(&plan, "ledger"), texts(&plan, "to")), (ids.clone(), vec!["b"; 4]));
    assert_eq!((fleet.ledgers_on("a"), fleet.session().registered()), (ids.clone(), (2, 0)));

    // At this rate it would take over half an hour.
    assert_eq!(fleet.bursar("repair-rate 1KiB").text(), "1.0 KiB/s\n");
    let is_under_way = || fleet.status()["jobs"][0]["ledgers_total"] == 4;
    let mut drain = fleet.spawn("drain a --conf a.conf");
    wait_until("the status shows it", is_under_way);
    drain.signal(Signal::INT);
    drain.wait_for("the same command resumes");
    assert_eq!(drain.exit_code(), Some(1));
    assert!(!fleet.ledgers_on("a").is_empty());
    let status = fleet.status();
    assert!(status["bookies"][0]["draining"] == true && status["healthy"] == true, "{status}");

    let mut drain = fleet.spawn("drain a --conf a.conf");
    wait_until("the status shows it again", is_under_way);
    assert_eq!(fleet.bursar("repair-rate unlimited").text(), "unlimited\n");
    drain.wait_for("No ledger names bookie a");
    assert_eq!(drain.exit_code(), Some(0));
    fleet.kill("a");
    fleet.ok("decommissionbookie -bookieid a");
    assert!(ids.iter().all(|&id| fleet.fetch(id) == input));
    succeeded(fleet.bursar("status"));
}

#[test]
fn at_a_terminal_a_drain_shows_a_bar_with_bytes_and_time_left() {
    let mut fleet = Fleet::of("a");
    fleet.store("1,1,1", &[vec![b'x'; 1024], vec![b'\n']].concat().repeat(1000));
    fleet.add("b", "");
    let (screen, terminal) = terminal();
    let line = "TERM=xterm drain a --conf a.conf --rate 200KiB";
    let mut drain = fleet.command(line).stderr(terminal).spawn().unwrap();
    let frames = BufReader::new(&screen).split(b'\r').map_while(Result::ok);
    let mut frames = frames.map(|frame| String::from_utf8(frame).unwrap());
    let is_shown = frames
        .any(|frame| ["[=", " of 1000.0 KiB", "s left"].iter().all(|part| frame.contains(part)));
    drain.kill().and_then(|()| drain.wait()).unwrap();
    assert!(is_shown);
}

#[test]
fn a_drain_names_an_idle_writer_and_fences_it_only_on_request() {
    let mut fleet = Fleet::of("a");
    let (_writer, id) = fleet.idle_writer("1,1,1");
    fleet.add("b", "");
    let mut drain = fleet.spawn("drain a --conf a.conf");
    drain.wait_for(&format!("ledger {id} waits: "));
    drop(drain);
    failed(fleet.bursar("drain a --give-up-after 100ms"), 1, &format!("ledger {id} is blocked"));
    assert_eq!(fleet.ledger(id).state, LedgerState::Open);
    fleet.bursar("drain a --cancel").text();
    wait_until("it is writable again", || fleet.session().registered() == (2, 0));

    assert_has(&succeeded(fleet.bursar("drain a --fence-idle 100ms")), "closed 1 open ledger");
    fleet.kill("a");
    assert_eq!(fleet.fetch(id), b"idle\n");
}

#[test]
fn a_drain_obeys_the_rack_keys() {
    let mut fleet = Fleet::of("ab");
    let id = fleet.store("2,2,2", &seq(10));
    fleet.add("c", "");
    fleet.file("racks", "#!/bin/sh\nfor address; do echo /only; done\n");
    fs::set_permissions(fleet.path().join("racks"), Permissions::from_mode(0o700)).unwrap();
    let script = "networkTopologyScriptFileName=./racks\nenforceMinNumRacksPerWriteQuorum=true";
    fleet.configure("a", script);
    let blocked = format!("ledger {id} is blocked");
    assert_has(&failed(fleet.bursar("drain a --dry-run"), 1, &blocked), "racks");
    fleet.configure("a", &format!("{script}\nminNumRacksPerWriteQuorum=1"));
    succeeded(fleet.bursar("drain a --dry-run"));
}

#[test]
fn a_rebalance_fills_a_new_bookie() {
    let mut fleet = Fleet::of("a");
    let ids = Vec::from_iter((0..6).map(|_| fleet.store("1,1,1", &seq(1000))));
    fleet.add("b", "");
    let plan = objects(&succeeded(fleet.bursar("rebalance --dry-run --json")));
    assert_eq!((texts(&plan, "to"), fleet.ledgers_on("b")), (vec!["b"; 3], vec![]));
    assert_has(&succeeded(fleet.bursar("rebalance")), "Moved 3 fragments");
    assert_eq!(fleet.ledgers_on("b").len(), 3);
    assert!(ids.iter().all(|&id| fleet.fetch(id) == seq(1000)));
}
