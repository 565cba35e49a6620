//! A ledger is dropped only on an up-to-date word from the right cluster.

use std::time::Duration;

use bursar_metadata::backend::NewKey;
use bursar_metadata::{Backend, LedgerMetadata};
use bursar_protocol::LedgerId;
use bursar_sim::{Call, Cluster, Tear};

use crate::probe::*;
use crate::script::*;
use crate::stock::*;

/// Takes a ledger's metadata away without freeing any bookie of it.
async fn hide(cluster: &Cluster, ledger: LedgerId) {
    assert_eq!(cluster.metadata().delete_ledger(ledger).await, Ok(true));
}

fn with_id(cluster: &Cluster, id: LedgerId) -> LedgerMetadata {
    let mut ledger = description(cluster);
    ledger.id = id;
    ledger
}

async fn unhide(cluster: &Cluster, ledger: LedgerId) {
    cluster.metadata().create_ledger_with_id(with_id(cluster, ledger)).await.unwrap();
}

async fn assert_is_kept(cluster: &Cluster, ledger: LedgerId) {
    linger().await;
    assert_eq!(Probe::new(cluster).read(ledger, 0).await, OK);
}

/// Collection is alive, and spares `kept`.
async fn assert_collects_around(cluster: &Cluster, kept: LedgerId) {
    let deleted = stocked_ledger(cluster, 1, 100).await;
    cluster.delete(deleted).await;
    until_read(&Probe::new(cluster), deleted, 0, NO_LEDGER).await;
    assert_eq!(Probe::new(cluster).read(kept, 0).await, OK);
}

#[test]
fn a_listing_that_shows_nothing_drops_no_live_ledger() {
    play_once(1, single, async |cluster| {
        let ledger = stocked_ledger(cluster, 1, 100).await;
        cluster.bookies()[0].link().set_empty_listings(true);
        assert_collects_around(cluster, ledger).await;
    });
}

#[test]
fn a_lagging_server_that_has_not_heard_of_a_ledger_does_not_get_it_dropped() {
    play_once(1, single, async |cluster| {
        let link = cluster.bookies()[0].link();
        link.set_stale_reads(true);
        link.set_empty_listings(true);
        let ledger = open_ledger(cluster).await;
        // Unlike an ordinary add, this does not bring the bookie's view forward.
        assert_eq!(Probe::new(cluster).recovery_add(ledger, 0, 100).await, OK);
        assert_is_kept(cluster, ledger).await;
    });
}

#[test]
fn an_unreachable_metadata_store_deletes_nothing() {
    play_once(1, single, async |cluster| {
        let (link, ledger) = (cluster.bookies()[0].link(), stocked_ledger(cluster, 1, 100).await);
        link.set_disconnected(true);
        // Past the time for which a request is retried.
        tokio::time::sleep(Duration::from_secs(30)).await;
        assert_is_kept(cluster, ledger).await;
        link.set_disconnected(false);
        assert_collects_around(cluster, ledger).await;
    });
}

/// Hides a ledger while `keys` are gone or have another value, then puts all back.
fn tamper_with(keys: &[&str], value: Option<&str>) {
    play_once(1, single, async |cluster| {
        let (tree, ledger) = (cluster.store().backend(), stocked_ledger(cluster, 1, 100).await);
        let link = cluster.bookies()[0].link();
        link.set_stalled(true);
        hide(cluster, ledger).await;
        let mut originals = Vec::new();
        for key in keys {
            originals.push(NewKey::lasting(*key, tree.get(key).await.unwrap().unwrap().value));
            tree.delete(key, None).await.unwrap();
            if let Some(value) = value {
                tree.create(&[NewKey::lasting(*key, value)]).await.unwrap();
            }
        }
        link.set_stalled(false);
        assert_is_kept(cluster, ledger).await;

        link.set_stalled(true);
        for key in keys.iter().filter(|_| value.is_some()) {
            tree.delete(key, None).await.unwrap();
        }
        tree.create(&originals).await.unwrap();
        unhide(cluster, ledger).await;
        link.set_stalled(false);
        assert_collects_around(cluster, ledger).await;
    });
}

#[test]
fn an_empty_metadata_tree_deletes_nothing() {
    tamper_with(&["INSTANCEID", "LAYOUT", "cookies/bookie-0:3181"], None);
}

#[test]
fn another_clusters_metadata_tree_deletes_nothing() {
    tamper_with(&["INSTANCEID"], Some("another cluster"));
}

#[test]
fn a_metadata_tree_without_the_bookies_cookie_deletes_nothing() {
    tamper_with(&["cookies/bookie-0:3181"], None);
}

#[test]
fn a_metadata_tree_restored_from_an_old_backup_deletes_nothing() {
    play_once(1, single, async |cluster| {
        let ledger = stocked_ledgers(cluster, 3, 1, 100).await.into_iter().max().unwrap();
        linger().await;
        cluster.store().set_counter("idgen", 1).unwrap();
        hide(cluster, ledger).await;
        assert_is_kept(cluster, ledger).await;
        cluster.bookies()[0].cut_power(Tear::Dropped);
        cluster.bookies()[0].start().await;
        assert_is_kept(cluster, ledger).await;
        // New ledgers bring the counter back to where it was.
        cluster.store().set_counter("idgen", 100).unwrap();
        assert_is_kept(cluster, ledger).await;
    });
}

#[test]
fn a_deposed_leader_that_answers_reads_but_takes_no_write_gets_nothing_dropped() {
    play_on(1, single, async |cluster| {
        let (link, ledger) = (cluster.bookies()[0].link(), stocked_ledger(cluster, 1, 100).await);
        link.set_changes_stalled(true);
        hide(cluster, ledger).await;
        assert_is_kept(cluster, ledger).await;
        // The read that decides must come after the write, and so finds the ledger.
        unhide(cluster, ledger).await;
        link.set_changes_stalled(false);
        assert_collects_around(cluster, ledger).await;
    });
}

#[test]
fn a_ledger_created_again_at_any_moment_of_its_collection_keeps_only_its_new_entries() {
    play_once(1, single, async |cluster| {
        let (bookie, probe) = (&cluster.bookies()[0], Probe::new(cluster));
        bookie.link().set_latency(Duration::from_millis(20));
        for delay_ms in (0..).step_by(15) {
            let ledger = stocked_ledger(cluster, 3, 100).await;
            assert_eq!(probe.fence(ledger).await, OK);
            bookie.link().set_changes_stalled(true);
            cluster.delete(ledger).await;
            tokio::time::sleep(Duration::from_secs(3)).await;
            // The collector has chosen it, and waits to write.
            let noting = bookie
                .drive()
                .watch(|call, path| call == Call::Look && path.ends_with("NEWEST_LEDGER"));
            bookie.link().set_changes_stalled(false);
            noting.struck(1).await;
            tokio::time::sleep(Duration::from_millis(delay_ms)).await;
            let was_dropped = probe.read(ledger, 2).await == NO_LEDGER;

            cluster.reuse_id(with_id(cluster, ledger)).await;
            assert_eq!(probe.add(ledger, 0, 200).await, OK);
            settle().await;
            assert_eq!(probe.payload_len(ledger, 0).await, Some(200));
            assert_eq!(probe.read(ledger, 1).await, NO_ENTRY);
            if was_dropped {
                assert!(delay_ms > 0, "it was never caught in time");
                break;
            }
        }
    });
}

#[test]
fn an_old_ledgers_sealed_entries_are_not_served_under_its_reused_id() {
    play_on(1, single, async |cluster| {
        let (bookie, ledger) = (&cluster.bookies()[0], stocked_ledger(cluster, 3, 100).await);
        // This keeps the old entries' segment from being compacted.
        stocked_ledger(cluster, 1, 10_000).await;
        seal(bookie).await;
        assert_eq!(Probe::new(cluster).read(ledger, 0).await, OK);
        bookie.link().set_changes_stalled(true);
        cluster.delete(ledger).await;
        cluster.reuse_id(with_id(cluster, ledger)).await;
        assert_eq!(Probe::new(cluster).add(ledger, 0, 200).await, OK);

        for loses_catalog in [false, true, false] {
            let probe = Probe::new(cluster);
            assert_eq!(probe.payload_len(ledger, 0).await, Some(200));
            assert_eq!(probe.read(ledger, 1).await, NO_ENTRY);
            bookie.cut_power(Tear::Dropped);
            if loses_catalog {
                bookie.drive().lose_tables();
            }
            seal(bookie).await;
        }
    });
}
