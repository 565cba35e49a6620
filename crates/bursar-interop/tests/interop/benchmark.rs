//! The benchmark, shrunk a thousandfold: it must keep working, but its figures mean nothing here.

use std::process::Command;

#[test]
fn the_benchmark_drives_both_kinds_of_bookie() {
    assert_rows_have_ratios("v3,tls,cold,restart", 6);
}

#[test]
fn the_benchmark_drives_both_clients_on_three_bookies() {
    assert_rows_have_ratios("streams,churn,recovery,repair,listing,tailing,idle-tailers", 14);
}

fn assert_rows_have_ratios(loads: &str, rows: usize) {
    let flags = format!("--shrink 1000 --runs 1 --systems java,bursar --loads {loads}");
    let race = Command::new(env!("CARGO_BIN_EXE_race")).args(flags.split(' ')).output().unwrap();
    assert!(race.status.success(), "{}", String::from_utf8_lossy(&race.stderr));

    let table = String::from_utf8(race.stdout).unwrap();
    let rows_with_a_ratio = table.lines().filter(|row| row.ends_with("x |"));
    assert_eq!(rows_with_a_ratio.count(), rows, "{table}");
}
