use std::fs;
use std::net::TcpListener;

use bursar_metadata::{LedgerMetadata, Quorum};
use bursar_protocol::DigestType;
use serde_json::json;

use super::{FAILED, Fleet, assert_has, failed, succeeded, texts};
use crate::support::seq;

#[test]
fn bookieformat_spares_a_running_bookie_and_what_is_not_its_data() {
    let mut fleet = Fleet::of("a");
    fleet.file("a/ledgers/notes", "an operator's");
    fleet.shell("bookieformat -n -f").assert_refused(FAILED, &["stop it first"]);
    fleet.kill("a");
    fleet.shell("initbookie").assert_refused(FAILED, &["there is data in /", "a/journal, /"]);
    fleet.shell("bookieformat -n").assert_refused(FAILED, &["--force"]);
    fleet.answering("\n", "bookieformat").assert_refused(FAILED, &["nothing was changed"]);
    assert!(!fleet.segments("a/journal").is_empty());

    succeeded(fleet.answering("y\n", "bookieformat"));
    assert!(
        fleet.segments("a/journal").is_empty() && fleet.path().join("a/ledgers/notes").exists()
    );
    fleet.shell("initbookie").assert_refused(FAILED, &["has a cookie"]);
    for _ in 0..2 {
        fleet.ok("bookieformat -nonInteractive -force -deleteCookie");
    }
    fleet.ok("initbookie");
    fleet.start("a");
}

#[test]
fn bookieformat_never_wipes_bookkeepers_directories() {
    let mut fleet = Fleet::of("a");
    fleet.kill("a");
    fleet.configure("a", "ledgerDirectories=java");
    fs::create_dir_all(fleet.path().join("java/current")).unwrap();
    for (name, content) in [("VERSION", "4\nbookieHost: \"a\"\n"), ("0.log", "BKLO")] {
        let path = format!("java/current/{name}");
        fleet.file(&path, content);
        fleet.shell("bookieformat -n -f -d").assert_refused(FAILED, &["java holds data of Apache"]);
        fs::remove_file(fleet.path().join(path)).unwrap();
    }
    assert!(!fleet.segments("a/journal").is_empty() && fleet.has_cookie("a"));
}

#[test]
fn a_formatted_bookie_that_ledgers_name_never_denies_their_entries() {
    let mut fleet = Fleet::of("a");
    let id = fleet.store("1,1,1", &seq(3));
    fleet.kill("a");
    assert_has(&fleet.ok("bookieformat -n -f -d"), "Its cookie is deleted");
    fleet.start("a");
    let refusal = fleet.shell(&format!("readledger -l {id} -b a"));
    refusal.assert_refused(FAILED, &["bookie a did not answer"]);
}

#[test]
fn formatting_the_wrong_directories_asks_first_and_leaves_the_data_usable() {
    let mut fleet = Fleet::of("a");
    let id = fleet.store("1,1,1", &seq(3));
    fleet.kill("a");
    fleet.configure("a", "journalDirectories=typo\nledgerDirectories=typo");
    fleet.shell("bookieformat -d").assert_refused(FAILED, &["cookie of bookie a", "--force"]);
    fleet.ok("bookieformat -d -f");
    fleet.add("a", "");
    assert_eq!(fleet.fetch(id), seq(3));
}

#[test]
fn expandstorage_adds_directories_but_stands_in_for_none() {
    let mut fleet = Fleet::of("a");
    let id = fleet.store("1,1,1", &seq(3));
    fleet.configure("a", "ledgerDirectories=a/ledgers,a/more");
    fleet.shell("expandstorage").assert_refused(FAILED, &["stop it first"]);
    fleet.kill("a");
    assert_eq!(fleet.json("updatecookie -expandstorage"), [json!({"added": ["a/more"]})]);
    assert_eq!(fleet.json("cookie_get a")[0]["ledger_dirs"], json!(["a/ledgers", "a/more"]));

    fleet.configure("a", "ledgerDirectories=a/unmounted,a/more");
    fleet.shell("expandstorage").assert_refused(FAILED, &["missing or empty"]);
    fleet.add("a", "ledgerDirectories=a/ledgers,a/more");
    assert_eq!(fleet.fetch(id), seq(3));
}

#[test]
fn a_bookie_keeps_its_ledgers_when_its_id_changes_from_address_to_name() {
    let mut fleet = Fleet::of("");
    let port = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let at = |host| format!("bookieId=\nbookiePort={port}\nadvertisedAddress={host}");
    fleet.add("a", &at("127.0.0.1"));
    let id = fleet.store("1,1,1", &seq(3));
    fleet.shell("updatecookie -b hostname").assert_refused(FAILED, &["useHostNameAsBookieID=true"]);
    fleet.configure("a", &at("localhost"));
    fleet.shell("updatecookie -b hostname").assert_refused(FAILED, &["stop it first"]);
    fleet.kill("a");
    failed(fleet.run("bookie --conf a.conf"), 2, "belongs to bookie 127.0.0.1");

    fleet.shell("updateledgers -bookieId hostname").assert_refused(FAILED, &["updatecookie -b"]);
    fleet.shell("decommissionbookie").assert_refused(FAILED, &["data is bookie 127.0.0.1"]);
    fleet.shell("bookieformat -f -d").assert_refused(FAILED, &["data is bookie 127.0.0.1"]);

    // A ledger that cannot be renamed cuts it short, after which neither id may start.
    let [old, new] = ["127.0.0.1", "localhost"].map(|host| format!("{host}:{port}"));
    let ensemble = vec![old.parse().unwrap(), new.parse().unwrap()];
    let both = LedgerMetadata::new(Quorum::new(2, 1, 1).unwrap(), ensemble, DigestType::Dummy, b"");
    let both = fleet.with_metadata(async |it| it.create_ledger(both).await).unwrap().value.id;
    fleet.shell("updatecookie -b hostname").assert_refused(FAILED, &["copies on both"]);
    for host in ["127.0.0.1", "localhost"] {
        fleet.configure("a", &at(host));
        failed(fleet.run("bookie -conf a.conf"), 2, "half renamed");
    }
    fleet.ok(&format!("deleteledger -f -l {both}"));
    fleet.ok("updatecookie -bookieId hostname");
    assert_eq!(fleet.json("updateledgers -bookieId hostname"), [json!({"updated": 0})]);
    assert_eq!(fleet.ledgers_on(&new), [id]);
    assert_eq!(texts(&fleet.json("listbookies -a"), "bookie"), [format!("localhost:{port}")]);

    fleet.configure("a", &at("127.0.0.1"));
    fleet.ok("updatecookie -b ip");
    assert_eq!(fleet.ledgers_on(&format!("127.0.0.1:{port}")), [id]);
    fleet.start("a");
    assert_eq!(fleet.fetch(id), seq(3));
}
