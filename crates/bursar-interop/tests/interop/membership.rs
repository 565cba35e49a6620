//! A Bursar bookie as a member of BookKeeper's cluster: its registration and its cookie.

use bursar_interop::{Cluster, Kind, Protocol, Quorum, Tool, wait_until};
use bursar_protocol::DigestType;

use crate::entries::{self, PASSWORD, assert_java_reads};

fn assert_takes_a_new_ledger(cluster: &Cluster) {
    let client = cluster.java_client(Protocol::V3);
    let writer = client.create(Quorum(1, 1, 1), DigestType::Crc32c, PASSWORD);
    let written = entries::small(writer.id, 10);
    writer.append(&written);
    writer.close().unwrap();
    assert_java_reads(&client, writer.id, &written);
}

#[track_caller]
fn assert_shows(output: &str, expected: &str) {
    assert!(output.contains(expected), "no {expected:?} in:\n{output}");
}

#[test]
fn javas_shell_sees_the_registration() {
    let mut cluster = Cluster::new(&[Kind::Bursar]);
    // An id that is no address: the shell can only learn that from the registration's content.
    cluster.bookies[0].set("bookieId", "rack1-node7");
    cluster.start();
    let bookie = &cluster.bookies[0];
    let port = bookie.address().port();

    let listing = Tool::java_shell(bookie, &["listbookies", "-rw"]).output();
    assert_shows(&listing, &format!("BookieID:rack1-node7, IP:127.0.0.1, Port:{port}"));
    assert_takes_a_new_ledger(&cluster);
}

#[test]
fn javas_shell_parses_the_cookie() {
    let cluster = Cluster::running(&[Kind::Bursar]);
    let bookie = &cluster.bookies[0];
    let data = bookie.data_directory();

    let cookie = Tool::java_shell(bookie, &["cookie_get", &bookie.id()]).output();
    assert_shows(&cookie, &format!("bookieHost: \"{}\"", bookie.id()));
    assert_shows(&cookie, &format!("journalDir: \"{}\"", data.join("journal").display()));
    assert_shows(&cookie, &format!("ledgerDirs: \"1\\t{}\"", data.join("ledgers").display()));
    assert_shows(&cookie, "instanceId: \"");
}

#[test]
fn a_bookie_registers_again_after_its_session_expires() {
    let mut cluster = Cluster::new(&[Kind::Bursar]);
    cluster.bookies[0].set("zkTimeout", 4000);
    cluster.start();
    for _ in 0..2 {
        cluster.bookies[0].pause();
        wait_until("the session expires", || cluster.registration(0).is_none());
        cluster.bookies[0].resume();
        wait_until("the bookie registers again", || cluster.registration(0).is_some());
        assert_takes_a_new_ledger(&cluster);
    }
}

#[test]
fn a_bookie_registers_at_once_after_kill_9() {
    let mut cluster = Cluster::new(&[Kind::Bursar]);
    // Longer than any wait here, so sitting out the old session fails the test.
    cluster.bookies[0].set("zkTimeout", 600_000);
    cluster.start();
    for _ in 0..3 {
        let old = cluster.registration(0).unwrap();
        cluster.kill();
        assert_eq!(cluster.registration(0), Some(old));
        cluster.start();
        wait_until("a new session holds the registration", || {
            cluster.registration(0).is_some_and(|session| session != old)
        });
        assert_takes_a_new_ledger(&cluster);
    }
}

#[test]
fn sigterm_withdraws_the_registration() {
    let mut cluster = Cluster::running(&[Kind::Bursar]);
    let exit = cluster.bookies[0].stop();
    assert!(exit.status.success(), "{}", exit.status);
    assert_eq!(cluster.registration(0), None);
}
