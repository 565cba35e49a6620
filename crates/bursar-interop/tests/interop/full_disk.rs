//! A bookie on small, real file systems. These tests need root, to mount them.

use std::process::Command;

use bursar_interop::{Sample, Solo, Tool, Usage, Volume, wait_until};
use bursar_local::Cluster;
use bursar_protocol::{LedgerId, Status};

const VOLUME_BYTES: u64 = 128 << 20;
const ENTRY_BYTES: usize = 32 << 10;
const LEDGERS: usize = 20;
/// Fills a little over half of the volume.
const HALF_ROWS: u64 = 100;
const JOURNAL: &str = "journalDirectories";
const DATA: &str = "ledgerDirectories";

#[derive(Clone, Copy, PartialEq)]
enum Filler {
    Adds,
    AnotherWriter,
    /// Adds, until they are refused, and then another writer.
    Both,
}

fn await_mode(solo: &Solo, writable: bool) {
    let expected = (usize::from(writable), usize::from(!writable));
    let what = if writable { "the bookie is writable" } else { "the bookie is read-only" };
    wait_until(what, || solo.session.registered() == expected);
}

fn order(solo: &Solo, words: &[&str]) -> Tool {
    let conf = solo.bookie.data_directory().with_file_name("bk_server.conf");
    Tool::bursar(["bookie", "--conf", conf.to_str().unwrap()].iter().chain(words))
}

/// Returns what was acknowledged before the first row with a refusal had been answered.
fn add_until_refused(solo: &Solo, ledgers: &[LedgerId], rows: u64) -> Vec<Sample> {
    let (mut peer, mut acknowledged) = (solo.peer(), Vec::new());
    for entry in 0..rows {
        let row = Sample::rows(ledgers, entry..entry + 1, ENTRY_BYTES);
        let answers = peer.call_all(row.iter().map(|sample| sample.add(false)));
        for (sample, answer) in row.into_iter().zip(&answers) {
            assert!(matches!(answer.status(), Status::Ok | Status::ReadOnly));
            acknowledged.extend((answer.status() == Status::Ok).then_some(sample));
        }
        if answers.iter().any(|answer| answer.status() != Status::Ok) {
            break;
        }
    }
    acknowledged
}

/// `keys` name the directories that are on the small volume.
fn fill_and_recover(keys: &[&str], filler: Filler, restart: bool) {
    let volume = Volume::mount(VOLUME_BYTES);
    let mut solo = Solo::stopped();
    for key in keys {
        solo.bookie.set(key, volume.path().join(key).display());
    }
    // The share in use is left no say, so that the bookie goes as far as it dares.
    solo.bookie.set("diskUsageThreshold", 0.999).set("gcWaitTime", 500);
    solo.restart();
    let ledgers = solo.session.create_ledgers(&solo.bookie.id(), LEDGERS);
    let open = solo.session.create_ledgers(&solo.bookie.id(), 2);
    solo.peer().add_all(&Sample::rows(&open, 0..3, 5));

    let rows = if filler == Filler::AnotherWriter { HALF_ROWS } else { 4 * HALF_ROWS };
    let mut held = add_until_refused(&solo, &ledgers, rows);
    assert!(held.len() >= HALF_ROWS as usize * LEDGERS, "only {} adds were taken", held.len());
    let await_full = |solo: &Solo| {
        // Sealing gives journal files back, which the other writer takes too.
        wait_until("no room is left", || {
            filler == Filler::Adds || {
                volume.fill();
                Usage::once_idle(&solo.bookie);
                volume.free_bytes() < 1 << 20
            }
        });
        await_mode(solo, false);
    };
    await_full(&solo);
    if restart {
        solo.bookie.kill();
        if filler != Filler::Adds {
            volume.fill();
        }
        solo.restart();
        await_full(&solo);
    }

    let (mut peer, late) = (solo.peer(), Sample::new(open[0], 3, 5));
    assert_eq!(peer.call(late.add(false)).status(), Status::ReadOnly);
    peer.assert_holds(&held);
    assert_eq!(peer.fence(open[0]).status(), Status::Ok);
    let id = open[1].to_string();
    let recovered = Tool::bursar(["read", "--recover", "--metadata", &solo.uri, &id]).output();
    assert_eq!(
        recovered,
        String::from_iter((0..3).map(|n| format!("{:.5}\n", format!("<{id}:{n}>"))))
    );

    if keys.contains(&DATA) {
        solo.session.delete_ledgers(ledgers.into_iter().filter(|ledger| ledger % 2 == 0));
        held.retain(|sample| sample.ledger % 2 == 1);
    } else {
        // No ledger has anything to give back there.
        volume.unfill();
    }
    await_mode(&solo, true);
    let fresh = solo.session.create_ledgers(&solo.bookie.id(), 1);
    wait_until("adds are taken", || add_until_refused(&solo, &fresh, 100).len() == 100);
    held.extend(Sample::rows(&fresh, 0..100, ENTRY_BYTES));
    peer.assert_holds(&held);

    solo.restart();
    await_mode(&solo, true);
    solo.peer().assert_holds(&held);
    assert_eq!(solo.peer().call(late.add(false)).status(), Status::Fenced);
}

macro_rules! scenarios {
    ($($name:ident: $keys:expr, $filler:ident;)*) => {$(
        mod $name {
            use super::*;

            #[test]
            fn recovers_while_running() {
                fill_and_recover(&$keys, Filler::$filler, false);
            }

            #[test]
            fn recovers_after_starting_full() {
                fill_and_recover(&$keys, Filler::$filler, true);
            }
        }
    )*};
}

scenarios! {
    data_disk_filled_by_adds: [DATA], Adds;
    data_disk_filled_by_another_writer: [DATA], AnotherWriter;
    journal_disk_filled_by_another_writer: [JOURNAL], AnotherWriter;
    only_disk_filled_by_adds: [JOURNAL, DATA], Adds;
    only_disk_filled_by_adds_and_another_writer: [JOURNAL, DATA], Both;
}

/// A bookie whose second ledger directory is on `volume`, and that directory.
fn with_second_disk(volume: &Volume) -> (Solo, String) {
    let mut solo = Solo::stopped();
    let first = solo.bookie.data_directory().join("ledgers");
    let second = volume.path().join("ledgers").display().to_string();
    solo.bookie.set(DATA, format!("{},{second}", first.display()));
    (solo, second)
}

#[test]
fn one_full_disk_of_two_makes_a_bookie_read_only_only_if_the_settings_say_so() {
    let volume = Volume::mount(VOLUME_BYTES);
    let (mut solo, _) = with_second_disk(&volume);
    solo.restart();
    volume.fill();
    let ledgers = solo.session.create_ledgers(&solo.bookie.id(), 2);
    solo.peer().add_all(&Sample::rows(&ledgers, 0..HALF_ROWS, ENTRY_BYTES));

    solo.bookie.set("readOnlyModeOnAnyDiskFullEnabled", true);
    solo.restart();
    await_mode(&solo, false);
    let refusal = order(&solo, &["writable"]).exit();
    assert!(!refusal.status.success() && refusal.output.contains("full"), "{refusal:?}");
    volume.unfill();
    await_mode(&solo, true);
}

#[test]
fn a_retired_disk_can_be_unmounted_under_a_running_bookie() {
    let volume = Volume::mount(VOLUME_BYTES);
    let (mut solo, data) = with_second_disk(&volume);
    let journal = volume.path().join("journal").display().to_string();
    let (home, index) = (solo.bookie.data_directory(), solo.bookie.data_directory().join("index"));
    let both = |name, other| format!("{},{other}", home.join(name).display());
    // All data starts on the volume, and the catalog elsewhere.
    solo.bookie.set(DATA, &data).set(JOURNAL, &journal).set("indexDirectories", index.display());
    solo.restart();
    let ledgers = solo.session.create_ledgers(&solo.bookie.id(), 4);
    let samples = Sample::rows(&ledgers, 0..2 * HALF_ROWS, ENTRY_BYTES);
    let (before, rest) = samples.split_at(samples.len() / 3);
    let (during, after) = rest.split_at(rest.len() / 2);
    solo.peer().add_all(before);
    solo.bookie.set(DATA, both("ledgers", &data)).set(JOURNAL, both("journal", &journal));
    solo.restart();
    solo.peer().add_all(during);
    solo.peer().assert_holds(before);

    for directory in [&data, &journal] {
        assert!(order(&solo, &["retire", directory]).output().contains("may be unmounted"));
    }
    volume.unmount();
    solo.peer().add_all(after);
    solo.peer().assert_holds(&samples);
}

/// A temporary cluster goes where `TMPDIR` says, so this test starts itself again with that set.
#[tokio::test]
async fn a_temporary_cluster_works_on_a_nearly_full_disk() {
    const NAME: &str = "full_disk::a_temporary_cluster_works_on_a_nearly_full_disk";
    if std::env::var_os("ON_A_FULL_DISK").is_some() {
        let cluster = Cluster::start(3).await.unwrap();
        let bench = ["bench", "--metadata", cluster.metadata_uri(), "--count", "3000"];
        assert!(Tool::bursar(bench).output().contains("latency"));
        return;
    }
    let volume = Volume::mount(2 << 30);
    volume.fill_but(60 << 20);
    let mut again = Command::new(std::env::current_exe().unwrap());
    again.args(["--exact", NAME]).env("ON_A_FULL_DISK", "1").env("TMPDIR", volume.path());
    let output = String::from_utf8(again.output().unwrap().stdout).unwrap();
    assert!(output.contains("ok. 1 passed"), "{output}");
}
