use std::io::Write;

use crate::support::{CLUSTER, Process, Sandbox, seq};

/// A running `bursar write`, its input and its ledger's id.
fn writer(sandbox: &Sandbox, flags: &str) -> (Process, impl Write + use<>, String) {
    let mut writer = sandbox.spawn(&format!("write {flags}"));
    let (id, input) = (writer.wait_for(""), writer.stdin());
    (writer, input, id)
}

/// The next line that `tail` prints must be the one that is written.
#[track_caller]
fn assert_passes(input: &mut impl Write, tail: &mut Process, line: &str) {
    writeln!(input, "{line}").unwrap();
    assert_eq!(tail.wait_for(""), line);
}

#[test]
fn each_line_is_printed_as_it_is_written_until_the_ledger_closes() {
    let sandbox = Sandbox::new();
    let _standalone = sandbox.standalone("");
    let (_writer, mut input, id) = writer(&sandbox, "");
    let mut tail = sandbox.spawn(&format!("tail {id}"));
    for line in ["one", "", "three"] {
        assert_passes(&mut input, &mut tail, line);
    }
    drop(input);
    assert_eq!(tail.exit_code(), Some(0));
}

#[test]
fn a_closed_ledger_is_printed_from_the_chosen_entry() {
    let sandbox = Sandbox::new();
    let _standalone = sandbox.standalone("");
    let id = sandbox.write("--password sesame", &seq(20_000));
    let run = |line: &str| sandbox.run(&format!("BURSAR_PASSWORD=sesame {line} {id}"));
    assert!(run("tail").bytes() == seq(20_000));
    assert_eq!(run("tail --from 19998").text(), "19999\n20000\n");
    assert_eq!(run("read --from 19999").text(), "20000\n");
    assert_eq!(run("tail --from 18446744073709551615").text(), "");
    sandbox.run(&format!("tail {id}")).assert_refused(1, &["wrong password", "--password"]);
    sandbox.run("tail 999").assert_refused(1, &["ledger 999 does not exist"]);
}

#[test]
fn it_outlives_kill_9_of_its_only_bookie() {
    let sandbox = Sandbox::new();
    sandbox.configure_bookie();
    let bookie = sandbox.bookie();
    let (_writer, mut input, id) =
        writer(&sandbox, &format!("--metadata {CLUSTER} --quorum 1,1,1"));
    let mut tail = sandbox.spawn(&format!("tail --metadata {CLUSTER} {id}"));
    assert_passes(&mut input, &mut tail, "before");
    drop(bookie);
    let _bookie = sandbox.bookie();
    assert_passes(&mut input, &mut tail, "after");
}

#[test]
fn it_ends_when_a_dead_writers_ledger_is_recovered() {
    let sandbox = Sandbox::new();
    let _standalone = sandbox.standalone("");
    let (writer, mut input, id) = writer(&sandbox, "");
    let mut tail = sandbox.spawn(&format!("tail {id}"));
    assert_passes(&mut input, &mut tail, "last words");
    drop(writer);
    assert_eq!(sandbox.run(&format!("read --recover {id}")).text(), "last words\n");
    assert_eq!(tail.exit_code(), Some(0));
}

#[test]
fn it_fails_when_the_ledger_is_deleted() {
    let sandbox = Sandbox::new();
    sandbox.configure_bookie();
    let _bookie = sandbox.bookie();
    let (_writer, mut input, id) =
        writer(&sandbox, &format!("--metadata {CLUSTER} --quorum 1,1,1"));
    let mut tail = sandbox.spawn(&format!("tail --metadata {CLUSTER} {id}"));
    assert_passes(&mut input, &mut tail, "doomed");
    sandbox.with_metadata(async |store| store.delete_ledger(id.parse().unwrap()).await.unwrap());
    tail.wait_for(&format!("error: ledger {id} does not exist"));
    assert_eq!(tail.exit_code(), Some(1));
}
