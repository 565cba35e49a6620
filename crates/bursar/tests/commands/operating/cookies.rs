use std::fs;

use serde_json::json;

use super::{FAILED, Fleet};
use crate::support::seq;

#[test]
fn a_cookie_is_generated_stored_replaced_and_deleted() {
    let fleet = Fleet::of("");
    fleet.ok("cookie_generate -j /j -l /l1,/l2 -o first x:1");
    fleet.shell("cookie_update -cf first x:1").assert_refused(FAILED, &["has no cookie"]);
    fleet.shell("cookie_create -cf first y:1").assert_refused(FAILED, &["of bookie x:1, not y:1"]);
    fleet.ok("cookie_create -cf first x:1");
    fleet.shell("cookie_create -cf first x:1").assert_refused(FAILED, &["cookie_update"]);
    let expected = json!({
        "bookie": "x:1", "journal_dirs": ["/j"], "ledger_dirs": ["/l1", "/l2"], "index_dirs": null,
        "instance_id": fleet.ok("whatisinstanceid").trim_end(),
    });
    assert_eq!(fleet.json("cookie_get x:1"), [expected]);

    fleet.ok("cookie_generate --journal-dirs /j -l /l -ix /i -i other -o second x:1");
    let text = fs::read_to_string(fleet.path().join("second")).unwrap();
    fleet.file("second", format!("\u{feff}{}", text.trim_end().replace('\n', "\r\n")));
    fleet.ok("cookie_update --cookie-file second x:1");
    assert_eq!(fleet.json("cookie_get x:1")[0]["index_dirs"], json!(["/i"]));
    fleet.ok("cookie_delete x:1");
    fleet.shell("cookie_get x:1").assert_refused(FAILED, &["has no cookie"]);
}

#[test]
fn a_cookie_that_guards_data_goes_only_by_force() {
    let mut fleet = Fleet::of("a");
    let id = fleet.store("1,1,1", &seq(1));
    fleet.ok("cookie_generate -j /j -l /l -o other a");
    fleet.shell("cookie_update -cf other a").assert_refused(FAILED, &["is running", "--force"]);
    fleet.kill("a");
    let named = format!("named by ledger {id}");
    fleet.shell("cookie_delete a").assert_refused(FAILED, &[&named, "--force"]);
    fleet.shell("updatecookie -d force").assert_refused(FAILED, &["holds data"]);
    assert_eq!(fleet.json("updatecookie -list").len(), 3);
    fleet.ok("cookie_delete a -force");
    assert!(!fleet.has_cookie("a"));
}
