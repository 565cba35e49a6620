//! Several directories: their order, their comings and goings, and whose they are.

use std::cell::Cell;
use std::path::Path;

use bursar_metadata::Backend;
use bursar_protocol::LedgerId;
use bursar_sim::{BookieState, Call, Cluster, Layout, Tear};

use crate::probe::*;
use crate::script::*;
use crate::stock::*;

/// Two fenced ledgers, one on each journal, with entries in all directories.
async fn spread(cluster: &Cluster) -> Vec<LedgerId> {
    let ledgers = stocked_ledgers(cluster, 2, 12, 12_000).await;
    for ledger in &ledgers {
        assert_eq!(Probe::new(cluster).fence(*ledger).await, OK);
    }
    settle().await;
    let bookie = &cluster.bookies()[0];
    for root in bookie.roots() {
        assert!(bookie.drive().bytes(|it| it.starts_with(&root) && Layout::is_segment(it)) > 0);
    }
    ledgers
}

/// The ledgers are open in the metadata, so only their fences can refuse an add.
async fn assert_whole(cluster: &Cluster, ledgers: &[LedgerId]) {
    let probe = Probe::new(cluster);
    for ledger in ledgers {
        assert_eq!(probe.add(*ledger, 12, 100).await, FENCED);
        assert_eq!(probe.read(*ledger, 12).await, NO_ENTRY);
    }
    cluster.audit_bookie(&cluster.bookies()[0]).await;
}

#[test]
fn checkpoints_do_not_pass_a_slow_journal_or_name_a_journal_file_that_is_gone() {
    let tiny = |layout| Layout { segment_bytes: 16 << 10, ..double(layout) };
    play_once(1, tiny, async |cluster| {
        let (world, bookie) = (cluster.world(), &cluster.bookies()[0]);
        for step in 1..=12 {
            let (slow, busy) = (stocked_ledger(cluster, 1, 100).await, open_ledger(cluster).await);
            let (probe, mut entry) = (Probe::new(cluster), 0);
            // A checkpoint that comes every 16 segments, or at once after a drop.
            let checkpoint = bookie.drive().stall(|call, _| call == Call::Apply);
            if step > 1 {
                cluster.delete(slow - 1).await;
            }
            while checkpoint.strikes() == 0 {
                drop(probe.add(busy, entry, 8000));
                tokio::time::sleep(std::time::Duration::from_millis(200)).await;
                entry += 1;
            }
            let reached = stall_at_step(bookie, step);
            checkpoint.lift();
            drop(probe.add(busy, entry, 8000));
            settle().await;
            bookie.cut_power(world.pick(&Tear::ALL));
            reached.lift();

            bookie.start().await;
            let probe = Probe::new(cluster);
            assert_eq!((probe.read(slow, 0).await, probe.read(slow, 1).await), (OK, NO_ENTRY));
            cluster.audit_bookie(bookie).await;
        }
    });
}

#[test]
fn entries_and_fences_are_found_after_directories_are_reordered_or_added() {
    play_once(1, double, async |cluster| {
        let (bookie, mut ledgers) = (&cluster.bookies()[0], spread(cluster).await);
        // The second time brings back the first directory's catalog, which is out of date by then.
        for _ in 0..2 {
            let garbage = stocked_ledger(cluster, 1, 100).await;
            cluster.delete(garbage).await;
            until("there is a catalog", async || bookie.drive().ledger_rows() > 0).await;
            bookie.reconfigure(|config| {
                config.journal_dirs.reverse();
                config.ledger_dirs.reverse();
            });
            bookie.start().await;
            ledgers.extend(spread(cluster).await);
            assert_whole(cluster, &ledgers).await;
        }
        bookie.reconfigure(|config| {
            config.journal_dirs.insert(0, "/journal-new".into());
            config.ledger_dirs.insert(0, "/ledgers-new".into());
        });
        bookie.start().await;
        assert_whole(cluster, &ledgers).await;
    });
}

#[test]
fn a_start_without_a_directory_or_with_roles_swapped_is_refused_and_changes_nothing() {
    play_once(1, double, async |cluster| {
        let (bookie, ledgers) = (&cluster.bookies()[0], spread(cluster).await);
        let right = bookie.config();
        bookie.reconfigure(|config| drop(config.ledger_dirs.pop()));
        assert!(refusal(bookie).await.contains("that is not configured as such"));
        bookie.reconfigure(|config| {
            (config.journal_dirs, config.ledger_dirs) =
                (right.ledger_dirs.clone(), right.journal_dirs.clone());
        });
        assert!(refusal(bookie).await.contains("that is not configured as such"));
        bookie.reconfigure(|config| *config = right);
        bookie.start().await;
        assert_whole(cluster, &ledgers).await;
    });
}

#[test]
fn retired_directories_can_be_taken_away_and_nothing_is_lost() {
    play_on(1, double, async |cluster| {
        let (bookie, ledgers) = (&cluster.bookies()[0], spread(cluster).await);
        let (control, roots) = (bookie.control(), bookie.roots());
        for root in [&roots[0], &roots[2]] {
            control.set_retiring(root, true).await.unwrap();
            until("it is retired", async || control.is_retired(root).await.unwrap()).await;
        }
        assert!(control.set_retiring(&roots[1], true).await.is_err(), "it is the last journal");
        control.accept_loss().await.unwrap();
        until("orders are still followed", async || !control.is_accepting_loss().await.unwrap())
            .await;

        bookie.cut_power(Tear::Dropped);
        bookie.reconfigure(|config| {
            config.journal_dirs.remove(0);
            config.ledger_dirs.remove(0);
        });
        bookie.start().await;
        assert_whole(cluster, &ledgers).await;
    });
}

#[test]
fn a_power_cut_in_the_middle_of_a_retirement_loses_nothing_and_the_retirement_goes_on() {
    for root in ["/journal-0", "/ledgers-0"].map(Path::new) {
        let is_past_the_last_step = Cell::new(false);
        for step in (1..).step_by(5).take_while(|_| !is_past_the_last_step.get()) {
            play_once(1, double, async |cluster| {
                let (bookie, ledgers) =
                    (&cluster.bookies()[0], stocked_ledgers(cluster, 2, 1, 100).await);
                seal(bookie).await;
                stock(cluster, &ledgers, 1..2, 100).await;
                bookie.control().set_retiring(root, true).await.unwrap();
                let reached = stall_at_step(bookie, step);
                tokio::time::sleep(std::time::Duration::from_secs(5)).await;
                bookie.cut_power([Tear::Dropped, Tear::Reordered][step % 2]);
                is_past_the_last_step.set(reached.strikes() == 0);
                reached.lift();

                bookie.start().await;
                until("it is retired", async || bookie.control().is_retired(root).await.unwrap())
                    .await;
                bookie.start().await;
                assert_eq!(Probe::new(cluster).read(ledgers[0], 2).await, NO_ENTRY);
            });
        }
    }
}

/// Fails matching calls in one directory under load. The other of its kind must take over.
fn carries_on_without(root: &'static str, fails: fn(Call) -> bool) {
    play_once(1, double, async |cluster| {
        let (bookie, ledgers) = (&cluster.bookies()[0], stocked_ledgers(cluster, 2, 1, 100).await);
        let failure = bookie.drive().fail(move |call, path| path.starts_with(root) && fails(call));
        let probe = Probe::new(cluster);
        for entry in 1..16 {
            for ledger in &ledgers {
                until("the add is taken", async || probe.add(*ledger, entry, 12_000).await == OK)
                    .await;
            }
        }
        assert!(failure.strikes() > 0);
        assert_eq!(bookie.state(), BookieState::Serving);
        cluster.audit_bookie(bookie).await;
        bookie.cut_power(Tear::Garbled);
        failure.lift();
        bookie.start().await;
        assert_eq!(Probe::new(cluster).read(ledgers[0], 16).await, NO_ENTRY);
    });
}

#[test]
fn a_journal_directory_that_fails_leaves_its_ledgers_to_another() {
    carries_on_without("/journal-0", |_| true);
    carries_on_without("/journal-0", |call| call == Call::Sync);
    carries_on_without("/journal-1", |call| call == Call::SyncDir);
    carries_on_without("/journal-1", |call| call == Call::Name);
}

#[test]
fn a_ledger_directory_that_fails_leaves_new_segments_to_another() {
    carries_on_without("/ledgers-1", |call| !matches!(call, Call::Look | Call::Read));
}

#[test]
fn clients_follow_a_bookie_with_a_fixed_id_to_a_new_address() {
    play(1, async |cluster| {
        let (bookie, client) = (&cluster.bookies()[0], cluster.client().await);
        let mut writer = client.create(1, 1, 1).await.unwrap();
        writer.append(100).await.unwrap();
        let ledger = writer.close().await.unwrap().id;
        bookie.reconfigure(|config| config.port += 1);
        bookie.start().await;
        until("the client follows", async || client.read(ledger, 0).await.is_ok()).await;
    });
}

#[test]
fn a_bookie_with_one_empty_volume_serves_the_rest_and_asks_for_repair() {
    for root in ["/journal-0", "/ledgers-0", "/ledgers-1"] {
        play_once(1, double, async |cluster| {
            let (bookie, ledgers) = (&cluster.bookies()[0], spread(cluster).await);
            bookie.kill();
            bookie.wipe(Path::new(root));
            let copies = |ledger, entry| {
                bookie.drive().find(&bursar_sim::payload(ledger, entry, 12_000)[..32])
            };
            let mut expected = Vec::new();
            for (ledger, entry) in ledgers.iter().flat_map(|it| (0..13).map(|entry| (*it, entry))) {
                expected.push((
                    ledger,
                    entry,
                    if copies(ledger, entry).is_empty() { UNKNOWN } else { OK },
                ));
            }
            bookie.start().await;
            until_marked(cluster, ledgers[0]).await;
            let probe = Probe::new(cluster);
            for (ledger, entry, status) in expected {
                assert_eq!(probe.read(ledger, entry).await, status, "{ledger}:{entry}");
            }
        });
    }
}

#[test]
fn a_volume_that_was_not_mounted_for_one_run_brings_its_entries_and_fences_back() {
    for place in 0..4 {
        play_once(1, double, async |cluster| {
            let (bookie, ledgers) = (&cluster.bookies()[0], spread(cluster).await);
            // Otherwise the fences could be sealed into the stand-in, and go with it.
            if place >= 2 {
                seal(bookie).await;
            }
            let (right, garbage) = (bookie.config(), stocked_ledger(cluster, 1, 100).await);
            cluster.delete(garbage).await;
            until("there is a catalog", async || bookie.drive().ledger_rows() > 0).await;
            bookie.kill();
            bookie.reconfigure(|config| match place {
                0 | 1 => config.journal_dirs[place] = "/journal-bare".into(),
                _ => config.ledger_dirs[place - 2] = "/ledgers-bare".into(),
            });
            bookie.expect_damage();
            bookie.start().await;
            until_read(&Probe::new(cluster), 1 << 40, 0, NO_LEDGER).await;
            let meanwhile = stocked_ledgers(cluster, 2, 12, 12_000).await;

            bookie.kill();
            ["/journal-bare", "/ledgers-bare"].iter().for_each(|root| bookie.wipe(Path::new(root)));
            bookie.reconfigure(|config| *config = right);
            seal(bookie).await;
            let probe = Probe::new(cluster);
            for (old, new) in ledgers.into_iter().zip(meanwhile) {
                until_marked(cluster, new).await;
                assert_eq!(probe.read(old, 0).await, OK);
                assert_eq!(probe.add(old, 12, 100).await, FENCED);
            }
            cluster.audit_bookie(bookie).await;
            cluster.audit_collection().await;
        });
    }
}

#[test]
fn a_start_against_another_cluster_is_refused_with_both_named() {
    play_once(1, double, async |cluster| {
        let (bookie, ledgers) = (&cluster.bookies()[0], spread(cluster).await);
        let (tree, ours) = (cluster.store().backend(), cluster.metadata().instance_id().await);
        let ours = ours.unwrap().unwrap();
        let version = tree.get("INSTANCEID").await.unwrap().unwrap().version;
        let version = tree.put("INSTANCEID", b"elsewhere", version).await.unwrap();
        let reason = refusal(bookie).await;
        assert!(reason.contains(&ours) && reason.contains("elsewhere"), "{reason}");
        tree.put("INSTANCEID", ours.as_bytes(), version).await.unwrap();
        bookie.start().await;
        assert_whole(cluster, &ledgers).await;
    });
}
