//! `bursar autorecovery`, frozen until ZooKeeper has expired its session.

use std::num::NonZeroU64;

use bursar_client::{BookieId, DigestType, LedgerId};
use bursar_interop::{Bookie, Cluster, Kind, Protocol, Quorum, wait_until};

use super::{Observer, Written, id_of};
use crate::entries::PASSWORD;

const ENTRIES: usize = 200;

#[test]
fn after_its_session_expires_autorecovery_gives_up_its_lock_and_its_lead_and_carries_on() {
    let mut cluster = Cluster::new(&[Kind::Bursar; 3]);
    let [_, lost, spare] = [0, 1, 2].map(|index| id_of(&cluster.bookies[index]));
    cluster.start_only(0..2);
    let (java, observer) = (cluster.java_client(Protocol::V3), Observer::connect(&cluster.uri()));
    let write =
        || Written::closed(&java.create(Quorum(2, 2, 2), DigestType::Crc32c, PASSWORD), ENTRIES);
    let (contested, later) = (write(), write());
    // This one is hidden from the first audit, and left for the one after the expiry.
    let hidden = observer.ledger(later.id);
    rename(&observer, later.id, &lost, &spare);
    cluster.start_only(2..3);

    let set_rate = |rate| observer.ask(async |store| store.set_repair_rate(rate).await);
    let copied = || {
        let list = observer.runtime.block_on(observer.client.entries_on(&spare, contested.id));
        list.unwrap().iter().count()
    };
    set_rate(NonZeroU64::new(1000));
    let mut daemon = Bookie::new(Kind::Bursar, &cluster.uri());
    daemon.set("zkTimeout", 4000).spawn_autorecovery();
    observer.wait_for_auditor(&daemon.id());
    cluster.lose(1);
    wait_until("the copy is under way", || copied() > 0);

    daemon.pause();
    wait_until("its session expires", || observer.auditor().is_none());
    let rival: BookieId = "rival:1".parse().unwrap();
    let lock = observer.ask(async |store| store.try_lock_ledger(contested.id, &rival).await);
    let lock = lock.expect("the lock went with the session");
    let mut candidate = observer.client.metadata_store().auditor_candidate(&rival);
    observer.runtime.block_on(candidate.elected()).unwrap();
    rename(&observer, later.id, &spare, &lost);
    assert_eq!(observer.ledger(later.id), hidden);
    set_rate(None);

    daemon.resume();
    wait_until("it steps down", || daemon.log().text().contains("no longer the auditor"));
    wait_until("the copy is complete", || copied() == ENTRIES);
    assert_eq!(observer.auditor().as_deref(), Some(rival.as_str()));
    assert_eq!(observer.queue(), [contested.id]);

    observer.runtime.block_on(candidate.resign()).unwrap();
    wait_until("it marks and repairs again", || !observer.ledger(later.id).names(&lost));
    observer.assert_holds_its_share(&spare, &later);
    assert!(observer.ledger(contested.id).names(&lost), "it used the lock that it had lost");
    assert!(observer.runtime.block_on(lock.is_held()), "it deleted its rival's lock");

    observer.runtime.block_on(lock.release());
    observer.wait_for_queue(&[]);
    observer.assert_holds_its_share(&spare, &contested);
    assert!(daemon.stop().status.success());
}

/// Changes a member in the metadata alone.
fn rename(observer: &Observer, id: LedgerId, from: &BookieId, to: &BookieId) {
    observer.ask(async |store| {
        let mut stored = store.ledger_up_to_date(id).await?.unwrap();
        let mut members = stored.value.fragments[0].ensemble.iter_mut();
        *members.find(|member| *member == from).unwrap() = to.clone();
        store.update_ledger(&stored.value, stored.version).await
    });
}
