//! `bursar bookie read-only`, `writable` and `accept-loss`.

use std::fs;

use bursar_interop::{Peer, Sample, wait_until};
use bursar_protocol::Status;
use rustix::process::Signal;

use crate::operating::at_a_terminal;
use crate::support::{Outcome, Sandbox};

#[test]
fn an_operators_read_only_refuses_adds_through_restarts_until_it_is_undone() {
    let sandbox = Sandbox::with_bookie();
    let (bookie, port) = sandbox.bookie();
    let ledger = sandbox.ledgers(1)[0];
    let [first, second] = [0, 1].map(|entry| [Sample::new(ledger, entry, 10)]);
    Peer::connect(port).add_all(&first);

    assert_eq!(sandbox.order("read-only").text(), "Bookie one is read-only.\n");
    assert_eq!(sandbox.session().registered(), (0, 1));
    assert_eq!(Peer::connect(port).call(second[0].add(false)).status(), Status::ReadOnly);

    drop(bookie);
    let (_bookie, port) = sandbox.bookie();
    let mut peer = Peer::connect(port);
    assert_eq!(peer.call(second[0].add(false)).status(), Status::ReadOnly);
    peer.assert_holds(&first);

    assert_eq!(sandbox.order("writable").text(), "Bookie one is writable.\n");
    peer.add_all(&second);
}

#[test]
fn a_stopped_bookie_takes_its_mode_when_it_starts_but_accepts_no_loss() {
    let sandbox = Sandbox::with_bookie();
    sandbox.order("writable").assert_refused(1, &["no bookie has run in journal"]);
    let (mut bookie, _) = sandbox.bookie();
    bookie.signal(Signal::TERM);
    assert_eq!(bookie.exit_code(), Some(0));

    sandbox.order("accept-loss --force").assert_refused(1, &["not running"]);
    assert!(sandbox.order("read-only").text().contains("It will be read-only when it starts"));
    let _bookie = sandbox.bookie();
    assert_eq!(sandbox.session().registered(), (0, 1));
}

#[test]
fn a_mode_that_the_settings_forbid_is_refused() {
    let sandbox = Sandbox::with_bookie();
    sandbox.set("forceReadOnlyBookie", "true");
    let _bookie = sandbox.bookie();
    assert_eq!(sandbox.session().registered(), (0, 1));
    sandbox.order("writable").assert_refused(1, &["forceReadOnlyBookie"]);

    sandbox.set("forceReadOnlyBookie", "false");
    sandbox.set("readOnlyModeEnabled", "false");
    sandbox.order("read-only").assert_refused(1, &["readOnlyModeEnabled"]);
}

#[test]
fn a_full_bookie_is_read_only_or_exits_with_5_if_it_may_not_be() {
    let sandbox = Sandbox::with_bookie();
    sandbox.set("diskUsageThreshold", "0.000000000001");
    let bookie = sandbox.bookie();
    wait_until("it is read-only", || sandbox.session().registered() == (0, 1));
    drop(bookie);

    sandbox.set("readOnlyModeEnabled", "false");
    let mut bookie = sandbox.spawn("bookie --conf bk_server.conf");
    bookie.wait_for("error: the disks are full");
    assert_eq!(bookie.exit_code(), Some(5));
}

fn accept_loss_at_a_terminal(sandbox: &Sandbox, typed: &str) -> Outcome {
    at_a_terminal(sandbox, "bookie accept-loss --conf bk_server.conf", typed)
}

#[test]
fn a_wiped_bookie_cannot_say_what_it_held_until_the_loss_is_accepted() {
    let sandbox = Sandbox::with_bookie();
    let (bookie, port) = sandbox.bookie();
    let lost = Sample::rows(&sandbox.ledgers(1), 0..3, 10);
    Peer::connect(port).add_all(&lost);
    drop(bookie);
    for directory in ["journal", "ledgers"] {
        fs::remove_dir_all(sandbox.path().join(directory)).unwrap();
    }

    let (_bookie, port) = sandbox.bookie();
    let mut peer = Peer::connect(port);
    sandbox.order("accept-loss").assert_refused(1, &["--force"]);
    accept_loss_at_a_terminal(&sandbox, "\n").assert_refused(1, &["[y/N]", "nothing was changed"]);
    assert_eq!(peer.call(lost[0].read()).status(), Status::Unknown);

    let agreed = accept_loss_at_a_terminal(&sandbox, "y\n");
    assert_eq!(agreed.0.stdout, b"Bookie one has accepted its losses.\n");
    let status = peer.call(lost[0].read()).status();
    assert!(matches!(status, Status::NoEntry | Status::NoLedger), "{status:?}");
    assert!(sandbox.order("accept-loss --force").text().contains("accepted"));
}
