use std::net::TcpListener;

use crate::support::{CLUSTER, Outcome, Sandbox};

const ENTRY_LIMIT: usize = 5_242_624;

#[test]
fn a_wrong_password_is_refused() {
    let sandbox = Sandbox::new();
    let _standalone = sandbox.standalone("");
    let id = sandbox.write("--password sesame", b"treasure\n");
    for flags in ["", "--password barley", "--password barley --recover"] {
        let read = sandbox.run(&format!("read {id} {flags}"));
        read.assert_refused(1, &["wrong password", "--password"]);
        assert!(read.0.stdout.is_empty() && !read.stderr().contains("sesame"));
    }
}

#[test]
fn a_missing_ledger_is_named() {
    let sandbox = Sandbox::new();
    let _standalone = sandbox.standalone("");
    sandbox.run("read 404").assert_refused(1, &["ledger 404 does not exist"]);
}

#[test]
fn a_quorum_that_cannot_be_had_is_refused() {
    let sandbox = Sandbox::new();
    let _standalone = sandbox.standalone("");
    sandbox.run("write --quorum 2,3,1").assert_refused(1, &["2/3/1 is impossible"]);
    sandbox.run("write --quorum 3,3").assert_refused(1, &["three numbers"]);
    sandbox.run("write --quorum 5,3,2").assert_refused(1, &["too few bookies", "--quorum"]);
}

#[test]
fn a_small_cluster_does_not_lower_the_default_quorum() {
    let sandbox = Sandbox::new();
    sandbox.configure_bookie();
    let _bookie = sandbox.bookie();
    sandbox.run(&format!("write --metadata {CLUSTER}")).assert_refused(1, &["too few bookies"]);
}

#[test]
fn an_oversized_line_closes_the_ledger_on_the_lines_before_it() {
    let sandbox = Sandbox::new();
    let _standalone = sandbox.standalone("");
    let kept = format!("first\n{}\n", "x".repeat(ENTRY_LIMIT));
    let input = format!("{kept}{}\nlast\n", "y".repeat(ENTRY_LIMIT + 1));
    let write = sandbox.feed("write", input.as_bytes());
    write.assert_refused(1, &["line 3", "5242624 bytes"]);
    let id = String::from_utf8(write.0.stdout).unwrap();
    assert!(sandbox.run(&format!("read {id}")).text() == kept);
}

#[test]
fn an_endless_line_is_refused() {
    let sandbox = Sandbox::new();
    let _standalone = sandbox.standalone("");
    let zeros = std::fs::File::open("/dev/zero").unwrap();
    let output = sandbox.command("write").stdin(zeros).output().unwrap();
    Outcome(output).assert_refused(1, &["line 1", "over the limit"]);
}

#[test]
fn a_broken_record_closes_the_ledger_on_the_records_before_it() {
    let sandbox = Sandbox::new();
    let _standalone = sandbox.standalone("");
    for (broken, phrase) in
        [(&b"\0\0"[..], "middle"), (b"\0\0\0\x05abc", "middle"), (b"text", "big-endian")]
    {
        let write = sandbox.feed("write --length-prefixed", &[b"\0\0\0\x02ok", broken].concat());
        write.assert_refused(1, &["record 2", phrase]);
        let id = String::from_utf8(write.0.stdout).unwrap();
        assert_eq!(sandbox.run(&format!("read {id}")).text(), "ok\n");
    }
}

#[test]
fn a_standalone_that_is_not_running_is_pointed_out() {
    let sandbox = Sandbox::new();
    sandbox.run("write").assert_refused(1, &["no cluster", "`bursar standalone`"]);
    let standalone = sandbox.standalone("");
    let id = sandbox.write("", b"line\n");
    drop(standalone);
    for command in ["write".to_owned(), format!("read {id}")] {
        sandbox.run(&command).assert_refused(1, &["is `bursar standalone` running?"]);
    }
}

#[test]
fn an_unreachable_cluster_is_named() {
    let sandbox = Sandbox::new();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let read = sandbox.run(&format!("read 1 --metadata zk://{address}/ledgers"));
    read.assert_refused(1, &["cannot reach", &address]);
    sandbox.run("write --metadata sqlite:typo.db").assert_refused(1, &["no cluster", "typo.db"]);
    assert!(!sandbox.path().join("typo.db").exists());
}

#[test]
fn a_second_standalone_on_a_directory_is_refused() {
    let sandbox = Sandbox::new();
    let _standalone = sandbox.standalone("");
    sandbox.run("standalone").assert_refused(2, &["bursar-data is in use"]);
    sandbox.write("", b"the first is unharmed\n");
}
