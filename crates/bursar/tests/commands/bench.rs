use std::fs;

use bursar_metadata::LedgerState;
use futures::StreamExt;

use crate::support::{CLUSTER, Outcome, Sandbox};

fn bench(sandbox: &Sandbox, flags: &str) -> Outcome {
    sandbox.run(&format!("bench --metadata {CLUSTER} --json {flags}"))
}

/// Each phase as `name entries bytes`.
#[track_caller]
fn phases(bench: Outcome) -> Vec<String> {
    let summary = |line: &str| {
        let fields =
            line.split(',').map(|field| field.split_once(':').unwrap().1.trim_matches('"'));
        fields.take(3).collect::<Vec<_>>().join(" ")
    };
    bench.text().lines().map(summary).collect()
}

fn ledger_count(sandbox: &Sandbox) -> usize {
    sandbox.with_metadata(async |metadata| metadata.list_ledgers().count().await)
}

#[test]
fn through_the_client_it_runs_three_phases_and_leaves_no_ledger() {
    let sandbox = Sandbox::new();
    let _standalone = sandbox.standalone(&format!("--metadata {CLUSTER}"));
    let run = bench(&sandbox, "--ledgers 3 --count 100 --size 10 --window 7");
    let phases = phases(run);
    assert_eq!(phases[..2], ["add 100 1000", "read 100 1000"]);
    // A slow machine ends this one early.
    assert!(phases[2].starts_with("latency "));
    assert!(sandbox.run("bench --count 10").text().contains("entries/s"));
    assert_eq!(ledger_count(&sandbox), 0);
}

#[test]
fn straight_at_a_bookie_it_reads_back_all_that_it_adds() {
    let sandbox = Sandbox::new();
    sandbox.configure_bookie();
    let _bookie = sandbox.bookie();
    for flags in ["", "--protocol v3", "--batch 64", "--rate 20000 --window 50"] {
        let run = bench(&sandbox, &format!("--bookie one --ledgers 7 --count 2000 {flags}"));
        assert_eq!(phases(run), ["add 2000 2048000", "read 2000 2048000"], "{flags}");
    }
    let cut_batches = bench(&sandbox, "--bookie one --size 1000000 --count 10 --batch 10");
    assert_eq!(phases(cut_batches), ["add 10 10000000", "read 10 10000000"]);
    assert_eq!(ledger_count(&sandbox), 0);
}

#[test]
fn kept_ledgers_are_read_after_a_restart_and_a_difference_is_noticed() {
    let sandbox = Sandbox::new();
    sandbox.configure_bookie();
    let bookie = sandbox.bookie();
    let flags = "--bookie one --ledgers 2 --count 101 --size 10 --no-read --keep ids";
    assert_eq!(phases(bench(&sandbox, flags)), ["add 101 1010"]);
    drop(bookie);

    let _bookie = sandbox.bookie();
    assert_eq!(phases(bench(&sandbox, "--bookie one --from ids")), ["read 101 1010"]);

    let ids = fs::read_to_string(sandbox.path().join("ids")).unwrap();
    let first = ids.lines().next().unwrap();
    sandbox.file("ids", first);
    sandbox.with_metadata(async |metadata| {
        let mut ledger = metadata.ledger(first.parse().unwrap()).await.unwrap().unwrap();
        ledger.value.state = LedgerState::Closed { last_entry: Some(50), length: 51 * 9 };
        metadata.update_ledger(&ledger.value, ledger.version).await.unwrap();
    });
    bench(&sandbox, "--bookie one --from ids").assert_refused(1, &["not what was written"]);

    bench(&sandbox, "--quorum 1,1,1 --count 10 --keep ids").text();
    bench(&sandbox, "--bookie one --from ids").assert_refused(1, &["written through a client"]);
}

#[test]
fn a_refused_add_fails_the_run_and_leaves_no_ledger() {
    let sandbox = Sandbox::new();
    sandbox.configure_bookie();
    let mut bookie = sandbox.spawn("BK_forceReadOnlyBookie=true bookie --conf bk_server.conf");
    bookie.wait_for("is registered");
    bench(&sandbox, "--bookie one --count 10").assert_refused(1, &["refused an add"]);
    assert_eq!(ledger_count(&sandbox), 0);
}
