use std::io::{BufRead, BufReader, Write};

use crate::support::{Outcome, Process, Sandbox, seq};

#[test]
fn what_is_written_is_read_back() {
    let sandbox = Sandbox::new();
    let _standalone = sandbox.standalone("");
    let lines = seq(50_000);
    let id = sandbox.write("", &lines);
    assert!(sandbox.run(&format!("read {id}")).bytes() == lines);
}

#[test]
fn lines_keep_their_bytes_and_the_last_needs_no_newline() {
    let sandbox = Sandbox::new();
    let _standalone = sandbox.standalone("");
    for (input, output) in [
        (&b"dos\r\n\n\n \xff\0 \nlast"[..], &b"dos\r\n\n\n \xff\0 \nlast\n"[..]),
        (b"\n", b"\n"),
        (b"", b""),
    ] {
        let id = sandbox.write("", input);
        assert_eq!(sandbox.run(&format!("read {id}")).bytes(), output);
    }
}

#[test]
fn length_prefixed_entries_may_hold_newlines() {
    let sandbox = Sandbox::new();
    let _standalone = sandbox.standalone("");
    let records = b"\0\0\0\x03a\nb\0\0\0\0\0\0\0\x01\n";
    let id = sandbox.write("--length-prefixed", records);
    assert_eq!(sandbox.run(&format!("read {id} --length-prefixed")).bytes(), records);
    assert_eq!(sandbox.run(&format!("read {id}")).bytes(), b"a\nb\n\n\n\n");
}

#[test]
fn the_password_comes_from_a_flag_or_a_variable() {
    let sandbox = Sandbox::new();
    let _standalone = sandbox.standalone("");
    let id = sandbox.write("--password sesame", b"treasure\n");
    assert_eq!(sandbox.run(&format!("BURSAR_PASSWORD=sesame read {id}")).text(), "treasure\n");
    assert!(!sandbox.run("BURSAR_PASSWORD=sesame read --help").text().contains("sesame"));
}

/// Starts a writer, and returns once a reader sees its first line.
fn open_ledger(sandbox: &Sandbox) -> (Process, impl Write + use<>, String) {
    let mut writer = sandbox.spawn("write");
    let (id, mut input) = (writer.wait_for(""), writer.stdin());
    input.write_all(b"first\n").unwrap();
    let reads = (0..2000).map(|_| sandbox.run(&format!("read {id}")));
    let mut reads = reads.inspect(|read| {
        assert!(read.0.status.success() && read.stderr().contains("more may follow"));
    });
    assert!(reads.any(|read| read.0.stdout == b"first\n"));
    (writer, input, id)
}

#[test]
fn lines_can_be_read_before_the_input_ends() {
    let sandbox = Sandbox::new();
    let _standalone = sandbox.standalone("");
    let (mut writer, mut input, id) = open_ledger(&sandbox);
    input.write_all(b"second\n").unwrap();
    drop(input);
    assert_eq!(writer.exit_code(), Some(0));
    assert_eq!(sandbox.run(&format!("read {id}")).text(), "first\nsecond\n");
}

#[test]
fn recovery_closes_the_ledger_and_fails_its_writer() {
    let sandbox = Sandbox::new();
    let _standalone = sandbox.standalone("");
    let (mut writer, mut input, id) = open_ledger(&sandbox);
    assert_eq!(sandbox.run(&format!("read {id} --recover")).text(), "first\n");
    input.write_all(b"too late\n").unwrap();
    drop(input);
    writer.wait_for("fenced");
    assert_eq!(writer.exit_code(), Some(1));
    assert_eq!(sandbox.run(&format!("read {id}")).text(), "first\n");
}

#[test]
fn reading_into_a_closed_pipe_ends_quietly() {
    let sandbox = Sandbox::new();
    let _standalone = sandbox.standalone("");
    let line = format!("{}\n", "x".repeat(1000));
    let id = sandbox.write("", line.repeat(2000).as_bytes());
    let mut read = sandbox.command(&format!("read {id}")).spawn().unwrap();
    let head = BufReader::new(read.stdout.take().unwrap()).lines().next();
    assert_eq!(head.unwrap().unwrap(), line.trim_end());
    Outcome(read.wait_with_output().unwrap()).bytes();
}
