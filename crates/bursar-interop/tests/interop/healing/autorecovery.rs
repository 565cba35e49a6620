//! Both sides' auditors and workers, on one election, one queue and one set of locks.

use std::time::Duration;

use bursar_client::{DigestType, LedgerId};
use bursar_interop::{Bookie, Cluster, JavaClient, Kind, Protocol, Quorum, wait_until};
use bursar_repair::AutorecoveryConfig;
use zookeeper_client as zk;

use super::{DB_LEDGER_STORAGE, Observer, Written, id_of};
use crate::entries::{PASSWORD, assert_java_fenced, assert_java_reads};

/// Places in the cluster. The spares start late, so that each is the only one.
const FIRST_LOST: usize = 0;
const SECOND_LOST: usize = 1;
const JAVA_MEMBER: usize = 2;
const OUR_SPARE: usize = 3;
const JAVA_SPARE: usize = 4;

const NO_SUCH_LEDGER: LedgerId = 1_000_000;

#[test]
fn each_side_repairs_what_the_other_marks_and_respects_its_locks_and_votes() {
    let kinds = [Kind::Bursar, Kind::Bursar, Kind::Java, Kind::Bursar, Kind::Java];
    let mut cluster = Cluster::new(&kinds);
    for index in [JAVA_MEMBER, JAVA_SPARE] {
        cluster.bookies[index].set("ledgerStorageClass", DB_LEDGER_STORAGE);
    }
    cluster.start_only(0..OUR_SPARE);
    let observer = Observer::connect(&cluster.uri());

    let mut ledgers = closed_ledgers(&cluster.java_client(Protocol::V2));
    javas_worker_repairs_what_our_auditor_marks(&mut cluster, &observer, &ledgers);
    let java = cluster.java_client(Protocol::V3);
    ledgers.extend(closed_ledgers(&java));
    our_worker_repairs_what_javas_auditor_marks(&mut cluster, &observer, &java, &mut ledgers);

    // No bookie that was ever given an entry by a writer is left.
    cluster.lose(JAVA_MEMBER);
    cluster.lose(OUR_SPARE);
    for written in ledgers.iter().filter(|it| !observer.ledger(it.id).quorum.is_striped()) {
        assert_java_reads(&java, written.id, &written.payloads);
    }
}

/// Some of a striped ledger's lost entries survive only on Java's bookie.
fn closed_ledgers(java: &JavaClient) -> Vec<Written> {
    let shapes = [Quorum(3, 3, 3), Quorum(3, 2, 2)]
        .into_iter()
        .flat_map(|quorum| [DigestType::Mac, DigestType::Crc32c].map(|digest| (quorum, digest)));
    let write = |(quorum, digest)| Written::closed(&java.create(quorum, digest, PASSWORD), 200);
    shapes.map(write).collect()
}

fn javas_worker_repairs_what_our_auditor_marks(
    cluster: &mut Cluster,
    observer: &Observer,
    ledgers: &[Written],
) {
    let ids: Vec<_> = ledgers.iter().map(|written| written.id).collect();
    let [lost, spare] = [FIRST_LOST, OUR_SPARE].map(|index| id_of(&cluster.bookies[index]));
    cluster.start_only(OUR_SPARE..JAVA_SPARE);
    // At this rate our worker locks every ledger, and finishes none.
    let mut ours = Bookie::new(Kind::Bursar, &cluster.uri());
    ours.set("replicationRateByBytes", 1).spawn_autorecovery();
    observer.wait_for_auditor(&ours.id());
    cluster.lose(FIRST_LOST);
    observer.wait_for_queue(&ids);
    wait_until("our worker has locked them all", || observer.locked() == ids);

    // With ours frozen, only Java's worker can take these off the queue. Each time, it has gone
    // through the queue in a random order to find one that it may lock.
    let settings = [("zkTimeout", "60000"), ("readEntryTimeoutSec", "60")];
    let java = JavaClient::in_own_jvm(&cluster.uri(), &["-XX:TieredStopAtLevel=1"], &settings);
    ours.pause();
    java.start_worker();
    for _ in 0..5 {
        java.mark_underreplicated(NO_SUCH_LEDGER, lost.as_str());
        wait_until("Java's worker is at work", || !observer.queue().contains(&NO_SUCH_LEDGER));
    }
    assert_eq!(observer.queue(), ids);
    assert!(ids.iter().all(|&id| observer.ledger(id).names(&lost)));

    ours.resume();
    assert!(ours.stop().status.success());
    observer.wait_for_queue(&[]);
    wait_until("Java's worker has unlocked them", || observer.locked().is_empty());
    ledgers.iter().for_each(|written| observer.assert_holds_its_share(&spare, written));
}

fn our_worker_repairs_what_javas_auditor_marks(
    cluster: &mut Cluster,
    observer: &Observer,
    java: &JavaClient,
    ledgers: &mut Vec<Written>,
) {
    let [lost, spare] = [SECOND_LOST, JAVA_SPARE].map(|index| id_of(&cluster.bookies[index]));
    let writer = java.create(Quorum(3, 3, 3), DigestType::Mac, PASSWORD);
    let open = Written::open(&writer, 200);
    cluster.start_only(JAVA_SPARE..JAVA_SPARE + 1);
    let config = AutorecoveryConfig { open_ledger_grace: Duration::ZERO, ..Default::default() };

    let ours = observer.start_autorecovery(config.clone(), "ours:1");
    observer.wait_for_auditor("ours:1");
    java.stand_for_auditor("java:1");
    wait_until("Java has voted", || votes(cluster, observer) == 2);
    assert_eq!(java.auditor(), "ours:1");
    observer.runtime.block_on(ours.stop());
    observer.wait_for_auditor("java:1");

    // Only an auditor that has won marks anything.
    cluster.lose(SECOND_LOST);
    ledgers.push(open);
    observer.wait_for_queue(&Vec::from_iter(ledgers.iter().map(|written| written.id)));
    let locked = java.lock_queued_ledger();
    let before = observer.ledger(locked);

    let ours = observer.start_autorecovery(config, "ours:2");
    observer.wait_for_queue(&[locked]);
    wait_until("ours has voted", || votes(cluster, observer) == 2);
    let stats = ours.monitor().stats();
    assert_eq!((stats.is_auditor, stats.audits), (false, 0));
    assert_eq!((observer.ledger(locked), java.auditor()), (before, "java:1".to_owned()));
    java.unlock_ledger(locked);
    observer.wait_for_queue(&[]);
    for written in ledgers.iter() {
        assert!(!observer.ledger(written.id).names(&lost));
        observer.assert_holds_its_share(&spare, written);
    }
    assert_java_fenced(&writer);

    java.leave_election();
    wait_until("ours has audited", || ours.monitor().stats().audits > 0);
    assert_eq!(observer.auditor().as_deref(), Some("ours:2"));
    observer.runtime.block_on(ours.stop());
}

fn votes(cluster: &Cluster, observer: &Observer) -> usize {
    let uri = cluster.uri();
    observer.runtime.block_on(async {
        let admin = zk::Client::connect(uri.split_once("://").unwrap().1).await.unwrap();
        admin.list_children("/underreplication/auditorelection").await.unwrap().len()
    })
}
