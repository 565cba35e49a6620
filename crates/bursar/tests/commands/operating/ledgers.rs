use std::fs;
use std::os::unix::fs::PermissionsExt;

use bursar_metadata::{LedgerMetadata, LedgerState, Quorum};
use bursar_protocol::DigestType;
use futures::future::try_join_all;
use serde_json::json;

use super::{FAILED, Fleet, assert_has, failed, numbers, objects, succeeded, texts};
use crate::support::{CLUSTER, seq};

#[test]
fn entries_are_read_without_the_password_as_text_or_hex() {
    let fleet = Fleet::of("a");
    let flags = format!("--metadata {CLUSTER} --quorum 1,1,1 --password sesame");
    let id = fleet.write(&flags, b"zero\n\x1b[2J\n\xff\x00\nthree\n");
    assert_eq!(
        fleet.ok(&format!("readledger -l {id} -m -fe 1 -le 2")),
        "ENTRY  SIZE  PAYLOAD\n1      4     \\u{1b}[2J\n2      2     \\xff\\x00\n"
    );
    let all = fleet.json(&format!("readledger -ledgerid {id} -msg -lastentryid -1"));
    assert_eq!((&all[0]["payload"], &all[2]["payload"]), (&json!("zero"), &json!({"hex": "ff00"})));
    let hex = fleet.json(&format!("-entryformat hex readledger -l {id} -m -fe 3 -le 99"));
    assert_eq!(texts(&hex, "payload"), ["7468726565"]);
    for command in [format!("ledgermetadata -l {id}"), "listledgers -m --json".to_owned()] {
        let shown = fleet.ok(&command);
        assert!(shown.contains("closed") && !shown.contains("sesame"), "{shown}");
    }
    fleet.shell("readledger -l 99").assert_refused(FAILED, &["ledger 99 does not exist"]);
}

#[test]
fn one_bookies_copies_are_read_and_its_gaps_are_named() {
    let fleet = Fleet::of("ab");
    let id = fleet.store("2,1,1", &seq(6));
    let mut ledger = fleet.ledger(id);
    let second = ledger.fragments[0].ensemble[1].clone();
    let read = format!("readledger -l {id} -b {second} -m");
    assert_eq!(texts(&fleet.json(&read), "payload"), ["2", "4", "6"]);

    ledger.state = LedgerState::Closed { last_entry: Some(9), length: 10 };
    fleet.file("longer", ledger.encode().unwrap());
    fleet.ok(&format!("ledgermetadata -l {id} -restorefromfile longer -update -f"));
    fleet.shell(&read).assert_refused(FAILED, &["lacks 2", "the first is 7"]);
}

#[test]
fn an_open_ledger_is_fenced_only_on_request() {
    let fleet = Fleet::of("a");
    let (_writer, id) = fleet.idle_writer("1,1,1");
    assert_eq!(numbers(&fleet.json(&format!("readledger -l {id} -b a")), "entry"), [0]);
    assert_eq!(fleet.ledger(id).state, LedgerState::Open);
    fleet.ok(&format!("ledgermetadata -l {id} -dumptofile open"));
    fleet.ok(&format!("readledger -l {id} -force-recovery"));
    let reopen = format!("ledgermetadata -l {id} -restorefromfile open -update");
    fleet.shell(&reopen).assert_refused(FAILED, &[CLUSTER, "from closed with 1 entries to open"]);
    fleet.shell("ledgermetadata -l 9 -restorefromfile open").assert_refused(FAILED, &["to open"]);
    assert_eq!(fleet.ledger(id).state, LedgerState::Closed { last_entry: Some(0), length: 4 });
}

#[test]
fn saved_metadata_brings_a_deleted_ledger_back() {
    let mut fleet = Fleet::of("a");
    let id = fleet.store("1,1,1", &seq(5));
    // It would collect the ledger meanwhile.
    fleet.kill("a");
    fleet.ok(&format!("ledgermetadata -l {id} -dumptofile saved"));
    let mode = fs::metadata(fleet.path().join("saved")).unwrap().permissions().mode();
    assert_eq!(mode & 0o077, 0, "it holds the password");
    let restore = format!("ledgermetadata -l {id} -restorefromfile saved");
    fleet.shell(&restore).assert_refused(FAILED, &["--update"]);
    fleet.shell(&format!("{restore} -update")).assert_refused(FAILED, &["--force"]);
    fleet.shell("ledgermetadata -l 7 -restorefromfile a.conf").assert_refused(FAILED, &["a.conf"]);

    let delete = format!("deleteledger -l {id}");
    fleet
        .feed(&format!("shell -conf a.conf {delete}"), b"y\n")
        .assert_refused(FAILED, &["--force"]);
    succeeded(fleet.answering("yes\n", &delete));
    assert_has(&fleet.ok(&format!("{delete} -f")), "does not exist");
    fleet.ok(&restore);
    fleet.start("a");
    assert_eq!(fleet.fetch(id), seq(5));
}

fn create(
    fleet: &Fleet,
    ids: std::ops::Range<u64>,
    bookies: impl Fn(u64) -> &'static [&'static str],
) {
    fleet.with_metadata(async |metadata| {
        let create = |id| {
            let ensemble = Vec::from_iter(bookies(id).iter().map(|name| name.parse().unwrap()));
            let quorum = Quorum::new(ensemble.len(), 1, 1).unwrap();
            let mut ledger = LedgerMetadata::new(quorum, ensemble, DigestType::Dummy, b"");
            ledger.id = id;
            metadata.create_ledger_with_id(ledger)
        };
        try_join_all(ids.map(create)).await.unwrap();
    });
}

#[test]
fn a_long_listing_is_whole_and_in_order() {
    let fleet = Fleet::of("");
    create(&fleet, 0..1200, |id| if id % 100 == 0 { &["rare"] } else { &["common"] });
    let table = fleet.ok("listledgers -meta");
    let ids = table.lines().skip(1).map(|line| line.split(' ').next().unwrap().parse().unwrap());
    assert_eq!(ids.collect::<Vec<u64>>(), Vec::from_iter(0..1200));
    assert_eq!(fleet.ledgers_on("rare"), Vec::from_iter((0..1200).step_by(100)));
    fleet.ok("metaformat -f");
    assert_eq!(fleet.ok("listledgers"), "");
}

#[test]
fn ledger_ids_are_read_as_they_are_written() {
    let fleet = Fleet::of("");
    create(&fleet, 10..17, |_| &["a"]);
    let uuid = "00000000-0000-0000-0000-00000000000b";
    assert_has(&fleet.ok("-ledgeridformat uuid listledgers"), uuid);
    fleet.ok(&format!("-ledgeridformat uuid deleteledger -f -l {uuid}"));
    let class = "org.apache.bookkeeper.util.LedgerIdFormatter$HexLedgerIdFormatter";
    fleet.configure("a", &format!("ledgerIdFormatterClass={class}"));
    fleet.ok("deleteledger -f -l 10");
    assert_eq!(fleet.ok("listledgers"), "LEDGER\na\nc\nd\ne\nf\n");
    fleet.shell("deleteledger -f -l 0x").assert_refused(FAILED, &["not a ledger id"]);
}

#[test]
fn a_bookie_is_renamed_in_ledgers_unless_it_runs_or_would_hold_two_places() {
    let mut fleet = Fleet::of("a");
    create(&fleet, 0..4, |id| if id < 3 { &["a", "b"] } else { &["a", "z"] });
    let rename = "updateBookieInLedger -sb a -db z -s 1000";
    fleet.shell(&format!("{rename} -f")).assert_refused(FAILED, &["bookie a is running"]);
    fleet.kill("a");
    fleet.shell(rename).assert_refused(FAILED, &["--force"]);
    fleet.shell(&format!("{rename} -f")).assert_refused(FAILED, &["bookie z has no cookie"]);
    fleet.ok("cookie_generate -j /j -l /l -o cookie z");
    fleet.ok("cookie_create -cf cookie z");
    fleet.shell(&format!("{rename} -f")).assert_refused(FAILED, &["does not hold the data of a"]);
    // Without a cookie of Bursar's, both pass for BookKeeper's, whose files can change hands.
    fleet.ok("cookie_delete -f a");
    assert_eq!(objects(&fleet.ok(&format!("{rename} -f -l 2 --json"))), [json!({"updated": 2})]);
    failed(fleet.shell(&format!("{rename} -f")), FAILED, "ledger 3 has copies on both");
    assert_eq!((fleet.ledgers_on("a"), fleet.ledgers_on("z")), (vec![3], vec![0, 1, 2, 3]));
}
