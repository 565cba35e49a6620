use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use bursar_interop::wait_until;
use serde_json::json;

use super::{FAILED, Fleet, assert_has, failed, numbers, objects, texts};

/// A stopped bookie with two ledgers in its journal, and the segment that has them.
fn stopped() -> (Fleet, [u64; 2], u64) {
    let mut fleet = Fleet::of("a");
    let ids = [&b"alpha\nbeta\ngamma\n"[..], b"delta\n"].map(|input| fleet.store("1,1,1", input));
    fleet.kill("a");
    let segment = numbers(&fleet.json(&format!("ledger {}", ids[0])), "segment")[0];
    (fleet, ids, segment)
}

fn contents(fleet: &Fleet) -> BTreeMap<PathBuf, Vec<u8>> {
    let paths = ["a/journal", "a/ledgers"].into_iter().flat_map(|root| fleet.segments(root));
    paths.map(|path| (path.clone(), fs::read(path).unwrap())).collect()
}

#[test]
fn a_journal_is_read_without_the_cluster_and_without_a_change() {
    let (fleet, [first, second], segment) = stopped();
    let before = contents(&fleet);
    fleet.ok(&format!("deleteledger -f -l {first}"));
    assert_eq!(
        numbers(&fleet.json(&format!("activeledgers -logId {segment}")), "ledger"),
        [second]
    );
    fleet.configure("a", "metadataServiceUri=sqlite:gone.db");

    let all = fleet.json(&format!("readjournal -m {segment}"));
    assert_eq!(texts(&all, "payload"), ["alpha", "beta", "gamma", "delta"]);
    let one = fleet.json(&format!("-entryformat hex readlog -m -l {first} -e 1 {segment}"));
    assert_eq!(texts(&one, "payload"), ["62657461"]);
    let offset = &all[2]["offset"];
    let placed = fleet.json(&format!("readlog -m -sp {offset} -ep {offset} {segment}"));
    assert_eq!(texts(&placed, "payload"), ["gamma"]);
    assert_eq!(numbers(&fleet.json(&format!("readlogmetadata {segment}")), "entries"), [3, 1]);
    assert_eq!(numbers(&fleet.json(&format!("ledger -m {first}")), "last"), [2]);
    assert!(
        fleet.json("lastmark")[0]["segments_to_read"].as_array().unwrap().contains(&json!(segment))
    );
    assert!(numbers(&fleet.json("listfilesondisc -txn"), "segment").contains(&segment));
    assert_has(&fleet.ok("localconsistencycheck"), "Checked 4 entries");
    fleet.shell("ledger 99").assert_refused(FAILED, &["nothing of ledger 99"]);
    fleet.shell("readlog 99").assert_refused(FAILED, &["no segment 99"]);
    fleet.shell("readlog a.conf").assert_refused(FAILED, &["a.conf", "<id>-<salt>.segment"]);
    assert!(contents(&fleet) == before);

    fleet.configure("a", "journalDirectories=typo\nledgerDirectories=typo");
    fleet.shell("localconsistencycheck").assert_refused(FAILED, &["no bookie has run in typo"]);
}

#[test]
fn rot_in_a_sealed_segment_is_found_beside_the_running_bookie() {
    let (mut fleet, [first, _], _) = stopped();
    fleet.start("a");
    wait_until("the journal is sealed", || !fleet.json("listfilesondisc -log").is_empty());
    let path = fleet.segments("a/ledgers").remove(0);
    let by_name = fleet.run(&format!("shell readlog -m --json {}", path.display())).text();
    assert_eq!(texts(&objects(&by_name), "payload"), ["alpha", "beta", "gamma", "delta"]);
    assert_has(&fleet.ok("localconsistencycheck"), "journals were left out");

    let mut bytes = fs::read(&path).unwrap();
    let at = bytes.windows(4).position(|window| window == b"beta").unwrap();
    bytes[at] ^= 1;
    fs::write(&path, &bytes).unwrap();
    let found = objects(&failed(fleet.shell("localconsistencycheck --json"), FAILED, "damaged"));
    assert_eq!((numbers(&found, "ledger"), numbers(&found, "entry")), (vec![first], vec![1]));
    let read = format!("readlog -m --json {}", path.display());
    let shown = objects(&failed(fleet.shell(&read), FAILED, "damaged"));
    assert_eq!(texts(&shown, "payload"), ["alpha", "gamma", "delta"]);

    bytes[at] ^= 1;
    *bytes.last_mut().unwrap() ^= 1;
    fs::write(&path, &bytes).unwrap();
    assert_has(&failed(fleet.shell("localconsistencycheck"), FAILED, "damaged"), "its index");
}
