//! The two kinds of bookie cannot read each other's files. One that started on the other's
//! directories would come up empty, and say "absent" of entries that its id has acknowledged.

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use bursar_interop::{Bookie, Cluster, Kind, Protocol, Quorum};
use bursar_protocol::DigestType;

use crate::entries::{self, PASSWORD, assert_java_reads};

/// Every path in the bookie's directories, with the bytes of each file.
fn contents(bookie: &Bookie) -> BTreeMap<PathBuf, Option<Vec<u8>>> {
    let read = |path: PathBuf| (path.clone(), path.is_file().then(|| fs::read(path).unwrap()));
    bookie.paths().into_iter().map(read).collect()
}

/// Starts `intruder` on the directories of a killed `owner`, with and without storage expansion:
/// under the owner's id, then under one that has no cookie in ZooKeeper. It must give up, say the
/// reason for that id, and leave all as it was.
fn assert_refused(owner: Kind, intruder: Kind, reasons: [&str; 2]) {
    let mut cluster = Cluster::running(&[owner]);
    let client = cluster.java_client(Protocol::V3);
    let writer = client.create(Quorum(1, 1, 1), DigestType::Crc32c, PASSWORD);
    let written = entries::small(writer.id, 100);
    writer.append(&written);
    writer.close().unwrap();
    cluster.kill();

    let bookie = &mut cluster.bookies[0];
    let before = contents(bookie);
    let owners_id = bookie.id();
    bookie.kind = intruder;
    for (id, reason) in [&owners_id, "newcomer"].into_iter().zip(reasons) {
        for expansion in [true, false] {
            bookie.set("bookieId", id).set("allowStorageExpansion", expansion).spawn();
            let exit = bookie.wait_for_exit();
            assert!(exit.status.code().is_some_and(|code| code != 0), "{}", exit.status);
            assert!(exit.output.contains(reason), "no {reason:?} in:\n{}", exit.output);
            let after = contents(bookie);
            let paths = before.keys().chain(after.keys());
            let changed: Vec<_> =
                paths.filter(|&path| before.get(path) != after.get(path)).collect();
            assert!(changed.is_empty(), "changed: {changed:?}");
        }
    }

    bookie.set("bookieId", owners_id).kind = owner;
    cluster.start();
    assert_java_reads(&cluster.java_client(Protocol::V3), writer.id, &written);
}

#[test]
fn a_java_bookie_refuses_our_directories() {
    assert_refused(Kind::Bursar, Kind::Java, ["is not matching with", "cannot parse cookie"]);
}

#[test]
fn our_bookie_refuses_javas_directories() {
    assert_refused(Kind::Java, Kind::Bursar, ["holds an Apache BookKeeper bookie's data"; 2]);
}
