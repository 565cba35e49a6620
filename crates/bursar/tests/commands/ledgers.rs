//! `ls`, `show` and `rm`.

use bursar_metadata::{Fragment, LedgerMetadata, LedgerState, Quorum};
use bursar_protocol::DigestType;
use serde_json::{Value, json};

use crate::support::{CLUSTER, Outcome, Sandbox};

/// A cluster without bookies, whose ledgers are `edit`'s versions of one on bookies a and b.
fn cluster_with(ids: &[u64], edit: impl Fn(&mut LedgerMetadata)) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("init --metadata {CLUSTER}")).text();
    sandbox.with_metadata(async |metadata| {
        for &id in ids {
            let ensemble = vec!["a".parse().unwrap(), "b".parse().unwrap()];
            let quorum = Quorum::new(2, 2, 1).unwrap();
            let mut ledger = LedgerMetadata::new(quorum, ensemble, DigestType::Mac, b"hunter2");
            ledger.id = id;
            edit(&mut ledger);
            metadata.create_ledger_with_id(ledger).await.unwrap();
        }
    });
    sandbox
}

fn run(sandbox: &Sandbox, line: &str) -> Outcome {
    sandbox.run(&format!("{line} --metadata {CLUSTER}"))
}

#[test]
fn a_written_ledger_is_listed_shown_and_removed() {
    let sandbox = Sandbox::new();
    let _standalone = sandbox.standalone("");
    assert_eq!(sandbox.run("ls").text(), "");
    let id = sandbox.write("--password hunter2", b"one\nthree\n");
    assert_eq!(sandbox.run("ls").text(), format!("{id}\n"));
    let shown = sandbox.run(&format!("show {id}")).text();
    assert!(shown.contains("entries   2\nbytes     8\nquorum    3,3,2\n"), "{shown}");

    assert_eq!(sandbox.run(&format!("rm {id}")).text(), "");
    assert_eq!(sandbox.run("ls").text(), "");
    for command in ["show", "rm", "rm --json", "read"] {
        let outcome = sandbox.run(&format!("{command} {id}"));
        outcome.assert_refused(1, &[&format!("ledger {id} does not exist")]);
        assert_eq!(outcome.0.stdout, b"");
    }
}

#[test]
fn ids_come_in_order_as_text_or_json() {
    let sandbox = cluster_with(&[1 << 40, 10_000, 9], |_| {});
    assert_eq!(run(&sandbox, "ls").text(), "9\n10000\n1099511627776\n");
    assert_eq!(run(&sandbox, "rm 10000 --json").text(), "{\"deleted\":true,\"id\":10000}\n");
    assert_eq!(run(&sandbox, "ls --json").text(), "{\"id\":9}\n{\"id\":1099511627776}\n");
}

#[test]
fn show_prints_everything_but_the_password() {
    let sandbox = cluster_with(&[7], |ledger| {
        let ensemble = vec!["a".parse().unwrap(), "c".parse().unwrap()];
        ledger.fragments.push(Fragment { first_entry: 3, ensemble });
        ledger.state = LedgerState::Closed { last_entry: Some(4), length: 50 };
        ledger.custom.insert("raw".into(), vec![0, 255]);
        ledger.custom.insert("te\nxt".into(), "é\x1b[2J".into());
    });
    let shown: Value = serde_json::from_str(&run(&sandbox, "show 7 --json").text()).unwrap();
    let created = sandbox.with_metadata(async |it| it.ledger(7).await.unwrap().unwrap());
    let created = created.value.created_millis;
    let expected = json!({
        "id": 7, "state": "closed", "entries": 5, "bytes": 50, "digest": "mac", "format": 3,
        "quorum": { "ensemble": 2, "write": 2, "ack": 1 },
        "created_ms": created,
        "fragments": [
            { "first_entry": 0, "bookies": ["a", "b"] },
            { "first_entry": 3, "bookies": ["a", "c"] },
        ],
        "custom": { "raw": { "hex": "00ff" }, "te\nxt": "é\x1b[2J" },
    });
    assert_eq!(shown, expected);

    let created = std::time::UNIX_EPOCH + std::time::Duration::from_millis(created);
    let created = humantime::format_rfc3339_millis(created);
    let expected = format!(
        r#"ledger    7
state     closed
entries   5
bytes     50
quorum    2,2,1
digest    mac
created   {created}
bookies   from entry 0: a b
bookies   from entry 3: a c
custom    raw = 0x00ff
custom    te\nxt = "é\u{{1b}}[2J"
"#
    );
    assert_eq!(run(&sandbox, "show 7").text(), expected);
}

#[test]
fn an_open_ledger_is_shown_without_an_end() {
    let sandbox = cluster_with(&[7], |_| {});
    let shown: Value = serde_json::from_str(&run(&sandbox, "show 7 --json").text()).unwrap();
    assert_eq!([&shown["state"], &shown["entries"]], [&json!("open"), &Value::Null]);
    assert!(run(&sandbox, "show 7").text().contains("state     open\nquorum"));
}

#[test]
fn a_reader_that_has_gone_away_is_no_failure() {
    let sandbox = cluster_with(&[7], |_| {});
    for line in ["ls", "ls --json", "show 7"] {
        let (_, closed_pipe) = std::io::pipe().unwrap();
        let mut command = sandbox.command(&format!("{line} --metadata {CLUSTER}"));
        Outcome(command.stdout(closed_pipe).output().unwrap()).text();
    }
}

#[test]
fn without_a_cluster_nothing_passes_for_an_empty_list() {
    let sandbox = Sandbox::new();
    sandbox.run("ls").assert_refused(1, &["there is no cluster"]);
    run(&sandbox, "ls").assert_refused(1, &["there is no cluster"]);
}
