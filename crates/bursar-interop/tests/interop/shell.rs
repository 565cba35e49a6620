//! Each side's shell sees what the other has set.

use std::fs;

use bursar_interop::{
    Bookie, Cluster, Exit, Kind, Protocol, Quorum, Session, Tool, ZooKeeper, wait_until,
};
use bursar_protocol::DigestType;

use crate::entries::{self, PASSWORD, assert_java_reads};

fn try_ours(uri: &str, line: &str) -> Exit {
    Tool::bursar(["shell", "-metadata", uri].into_iter().chain(line.split(' '))).exit()
}

#[track_caller]
fn ours(uri: &str, line: &str) -> String {
    let Exit { status, output } = try_ours(uri, line);
    assert!(status.success(), "{line}: {output}");
    output.trim_end().to_owned()
}

fn java(bookie: &Bookie, line: &str) -> String {
    Tool::java_shell(bookie, &Vec::from_iter(line.split(' '))).output()
}

#[track_caller]
fn assert_shows(output: &str, expected: &str) {
    assert!(output.contains(expected), "no {expected:?} in:\n{output}");
}

fn start(cluster: &mut Cluster, index: usize) {
    cluster.bookies[index].spawn();
    cluster.bookies[index].wait_until_serving();
    wait_until("the bookie registers", || cluster.registration(index).is_some());
}

/// A closed ledger that Java's client has written to every running bookie.
fn store(cluster: &Cluster, copies: u32, count: usize) -> u64 {
    let client = cluster.java_client(Protocol::V3);
    let writer = client.create(Quorum(copies, copies, copies), DigestType::Mac, PASSWORD);
    writer.append(&entries::small(writer.id, count));
    writer.close().unwrap();
    writer.id
}

#[test]
fn each_shell_knows_and_wipes_the_cluster_that_the_other_has_made() {
    let root = ZooKeeper::shared().fresh_root();
    let uri = &ZooKeeper::shared().uri(&root);
    let settings = &Bookie::new(Kind::Java, uri);
    ours(uri, "initnewcluster");
    let id = ours(uri, "whatisinstanceid");
    // Java refuses to wipe a root that has children of ours.
    Tool::bursar(["repair-rate", "1MiB", "--metadata", uri]).output();
    java(settings, &format!("nukeexistingcluster -p {root} -i {id}"));
    assert_eq!(try_ours(uri, "whatisinstanceid").status.code(), Some(255));

    java(settings, "initnewcluster");
    assert_eq!(try_ours(uri, "initnewcluster").status.code(), Some(255));
    let ledger = Session::open(uri).create_ledgers("gone:3181", 1)[0];
    assert_eq!(ours(uri, "listledgers"), format!("LEDGER\n{ledger}"));
    let first_id = ours(uri, "whatisinstanceid");
    ours(uri, "metaformat -n -f");
    let id = ours(uri, "whatisinstanceid");
    assert!(id != first_id && ours(uri, "listledgers").is_empty());
    assert_shows(&java(settings, "whatisinstanceid"), &id);

    ours(uri, &format!("nukeexistingcluster -p {root} -i {id}"));
    // It fails if the root is still there.
    java(settings, "initnewcluster");
}

#[test]
fn each_shell_takes_the_others_cookies_and_saved_metadata() {
    let cluster = Cluster::running(&[Kind::Bursar]);
    let (uri, settings) = (&cluster.uri(), &cluster.bookies[0]);
    let [our_file, java_file] =
        ["ours", "javas"].map(|name| settings.data_directory().join(name).display().to_string());
    let recipe = "cookie_generate -j /j -l /l1,/l2 -ix /i1,/i2";
    ours(uri, &format!("{recipe} -o {our_file} x:1"));
    java(settings, &format!("{recipe} -o {java_file} x:1"));
    assert_eq!(fs::read_to_string(&our_file).unwrap(), fs::read_to_string(&java_file).unwrap());
    java(settings, &format!("cookie_create -cf {our_file} x:1"));
    assert_shows(&ours(uri, "cookie_get x:1"), "/l1,/l2");
    ours(uri, &format!("cookie_generate -j /other -l /l -o {our_file} x:1"));
    ours(uri, &format!("cookie_update -cf {our_file} x:1"));
    assert_shows(&java(settings, "cookie_get x:1"), "journalDir: \"/other\"");

    let id = store(&cluster, 1, 10);
    ours(uri, &format!("ledgermetadata -l {id} -dumptofile {our_file}"));
    java(settings, &format!("ledgermetadata -l 1000 -restorefromfile {our_file}"));
    java(settings, &format!("ledgermetadata -l 1000 -dumptofile {java_file}"));
    ours(uri, &format!("ledgermetadata -l {id} -restorefromfile {java_file} -update -f"));
    assert_java_reads(&cluster.java_client(Protocol::V3), id, &entries::small(id, 10));
}

/// A ledger's only bookie, which will be lost, then one that runs autorecovery.
fn audited_by(kind: Kind) -> (Cluster, u64) {
    let mut cluster = Cluster::new(&[Kind::Bursar, kind]);
    start(&mut cluster, 0);
    let id = store(&cluster, 1, 10);
    cluster.bookies[1].set("autoRecoveryDaemonEnabled", true).set("lostBookieRecoveryDelay", 7777);
    start(&mut cluster, 1);
    let (uri, auditor) = (cluster.uri(), cluster.bookies[1].id());
    wait_until("it is elected", || try_ours(&uri, "whoisauditor").output.trim_end() == auditor);
    wait_until("it has seeded the delay", || {
        try_ours(&uri, "lostbookierecoverydelay -g").output == "7777\n"
    });
    (cluster, id)
}

#[test]
fn our_shell_steers_javas_auditor() {
    let (mut cluster, id) = audited_by(Kind::Java);
    let (uri, lost) = (&cluster.uri(), cluster.bookies[0].id());
    let auditor = &cluster.bookies[1];
    assert_shows(&ours(uri, &format!("endpointinfo -b {}", auditor.id())), "bookie-rpc");
    ours(uri, "lostbookierecoverydelay -s 86421");
    assert_shows(&java(auditor, "lostbookierecoverydelay -g"), "86421");
    ours(uri, "autorecovery -d");
    assert_shows(&java(auditor, "autorecovery"), "disabled");
    ours(uri, "autorecovery -e");

    cluster.bookies[0].stop();
    assert_eq!(ours(uri, "listunderreplicated -c"), "0");
    wait_until("the ledger is marked", || {
        ours(uri, "triggeraudit");
        ours(uri, "listunderreplicated -c") == "1"
    });
    let queue = ours(uri, "listunderreplicated -pmr --json");
    assert_shows(&queue, &format!("\"ledger\":{id},"));
    assert_shows(&queue, &format!("\"missing\":[\"{lost}\"]"));
}

#[test]
fn javas_shell_steers_our_auditor() {
    let (mut cluster, _) = audited_by(Kind::Bursar);
    let (uri, lost) = (&cluster.uri(), cluster.bookies[0].id());
    let auditor = &cluster.bookies[1];
    assert_shows(&java(auditor, "whoisauditor"), &auditor.id());
    java(auditor, "lostbookierecoverydelay -s 86421");
    assert_eq!(ours(uri, "lostbookierecoverydelay -g"), "86421");
    java(auditor, "autorecovery -d");
    assert_eq!(ours(uri, "autorecovery"), "Autorecovery is disabled.");
    ours(uri, "autorecovery -e");

    cluster.bookies[0].stop();
    assert_eq!(ours(uri, "listunderreplicated -c"), "0");
    java(&cluster.bookies[1], "triggeraudit");
    wait_until("the ledger is marked", || ours(uri, "listunderreplicated -c") == "1");
    assert_shows(&java(&cluster.bookies[1], "listunderreplicated -pmr"), &lost);
}

#[test]
fn decommissioning_a_java_bookie_moves_all_that_can_move_and_names_the_rest() {
    let mut cluster = Cluster::new(&[Kind::Java, Kind::Bursar, Kind::Bursar]);
    start(&mut cluster, 0);
    let only_copy = store(&cluster, 1, 10);
    start(&mut cluster, 1);
    let [full, empty, deleted] = [200, 0, 10].map(|count| store(&cluster, 2, count));
    start(&mut cluster, 2);
    let (uri, leaving) = (&cluster.uri(), cluster.bookies[0].id());
    let copies = ours(uri, &format!("readledger -l {full} -b {leaving} --json"));
    assert_eq!(copies.lines().count(), 200);
    let decommission = format!("decommissionbookie -bookieid {leaving}");
    assert_shows(&try_ours(uri, &decommission).output, "is running");
    cluster.bookies[0].stop();
    ours(uri, &format!("deleteledger -f -l {deleted}"));

    let blocked = try_ours(uri, &decommission);
    assert_eq!(blocked.status.code(), Some(255));
    assert_shows(&blocked.output, &format!("ledger {only_copy} is blocked"));
    let on = |bookie: &str| ours(uri, &format!("listledgers -bookieid {bookie}"));
    assert_eq!(on(&leaving), format!("LEDGER\n{only_copy}"));
    assert_eq!(on(&cluster.bookies[2].id()), format!("LEDGER\n{full}\n{empty}"));
    ours(uri, &format!("cookie_get {leaving}"));

    ours(uri, &format!("deleteledger -f -l {only_copy}"));
    assert_shows(&ours(uri, &decommission), "its cookie is deleted");
    cluster.bookies[1].stop();
    assert_java_reads(&cluster.java_client(Protocol::V3), full, &entries::small(full, 200));
}
