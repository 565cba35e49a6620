use std::thread;

use bursar_interop::wait_until;
use bursar_metadata::{Check, LedgerState};
use rustix::process::Signal;
use serde_json::json;

use super::{FAILED, Fleet, assert_has, failed, numbers, objects, texts};
use crate::support::seq;

#[test]
fn decommissioning_moves_all_that_can_move_and_names_what_cannot() {
    let mut fleet = Fleet::of("a");
    let only_copy = fleet.store("1,1,1", &seq(3));
    fleet.add("b", "");
    let [full, empty, deleted] =
        [seq(500), seq(0), vec![b'x'; 1 << 20]].map(|it| fleet.store("2,2,2", &it));
    let (_writer, open) = fleet.idle_writer("2,2,2");
    fleet.add("c", "");
    fleet.shell("decommissionbookie").assert_refused(FAILED, &["is running", "bursar drain"]);
    fleet.kill("a");

    // At this rate, the large ledger is still being copied when it is deleted.
    fleet.bursar("repair-rate 1KiB").text();
    let outcome = thread::scope(|scope| {
        let decommission = scope.spawn(|| fleet.shell("decommissionbookie --json"));
        wait_until("the status shows it", || fleet.status()["jobs"][0]["ledgers_total"] == 5);
        fleet.ok(&format!("deleteledger -f -l {deleted}"));
        fleet.bursar("repair-rate unlimited").text();
        decommission.join().unwrap()
    });
    let report = objects(&failed(outcome, FAILED, &format!("ledger {only_copy} is blocked")));
    assert_eq!(numbers(&report, "ledger"), [only_copy]);
    assert_eq!((fleet.ledgers_on("a"), fleet.has_cookie("a")), (vec![only_copy], true));
    assert_eq!(fleet.ledgers_on("c"), [full, empty, open]);

    fleet.ok(&format!("deleteledger -f -l {only_copy}"));
    assert_has(&fleet.ok("decommissionbookie -bookieid a"), "its cookie is deleted");
    assert!(!fleet.has_cookie("a"));
    fleet.kill("b");
    assert_eq!((fleet.fetch(full), fleet.fetch(open)), (seq(500), b"idle\n".to_vec()));
}

#[test]
fn recover_asks_first_and_keeps_to_its_flags() {
    let mut fleet = Fleet::of("ab");
    let [first, second] = [seq(5), seq(7)].map(|input| fleet.store("2,2,2", &input));
    let (_writer, open) = fleet.idle_writer("2,2,2");
    fleet.add("c", "");
    fleet.kill("a");
    fleet.shell("recover a").assert_refused(FAILED, &["--force"]);
    assert_eq!(numbers(&fleet.json("recover -q a,x"), "id"), [first, second, open]);
    let plan = fleet.json("recover -dr -sk -d a");
    assert_eq!(texts(&plan, "to"), ["c", "c"]);
    assert_eq!(fleet.ledgers_on("a"), [first, second, open]);

    fleet.ok(&format!("recover -f -l {second} -rate 10MiB a"));
    assert_eq!(fleet.ledgers_on("a"), [first, open]);
    failed(fleet.shell("recover -f -skipOpenLedgers -deleteCookie a"), FAILED, "cookie stays");
    assert_eq!((fleet.ledgers_on("a"), fleet.ledger(open).state), (vec![open], LedgerState::Open));
    fleet.ok("recover -f -d a");
    assert_eq!((fleet.ledgers_on("c"), fleet.has_cookie("a")), (vec![first, second, open], false));
}

#[test]
fn the_queue_is_listed_filtered_and_counted() {
    let fleet = Fleet::of("");
    let session = fleet.session();
    let _lock = session.with(async |metadata| {
        for (ledger, missing) in [(1, &["a"][..]), (2, &["a", "b"]), (70_000, &["b"])] {
            let missing = Vec::from_iter(missing.iter().map(|name| name.parse().unwrap()));
            metadata.mark_underreplicated(ledger, &missing).await.unwrap();
        }
        metadata.try_lock_ledger(2, &"worker".parse().unwrap()).await.unwrap()
    });
    let listed = |flags| numbers(&fleet.json(&format!("listunderreplicated {flags}")), "ledger");
    assert_eq!(listed(""), [1, 2, 70_000]);
    assert_eq!(listed("-mr b"), [2, 70_000]);
    assert_eq!(listed("-missingreplica a -emr b"), [1]);
    assert_eq!(fleet.ok("listunderreplicated -c -mr a"), "2\n");
    let second = &fleet.json("listunderreplicated -pmr -prw")[1];
    assert_eq!((&second["missing"], &second["worker"]), (&json!(["a", "b"]), &json!("worker")));
    assert_eq!(fleet.json("queryautorecoverystatus"), [json!({"ledger": 2, "worker": "worker"})]);
    let status = failed(fleet.run("status --conf a.conf"), 3, "unhealthy");
    assert_has(&status, "problem: 3 ledgers are under-replicated");

    fleet.ok("forceauditchecks -calc -rc");
    let is_set =
        |check| session.with(async |it| it.last_check_millis(check).await).unwrap().is_some();
    let checks = [Check::AllLedgers, Check::Placement, Check::Replicas];
    assert_eq!(checks.map(is_set), [true, false, true]);
}

#[test]
fn a_long_queue_is_counted_and_a_closed_pipe_hides_no_verdict() {
    let fleet = Fleet::of("");
    let missing = ["a".parse().unwrap()];
    fleet.with_metadata(async |metadata| {
        let marks = (0..1001).map(|ledger| metadata.mark_underreplicated(ledger, &missing));
        futures::future::try_join_all(marks).await.unwrap();
    });
    assert_eq!(fleet.status()["underreplicated_ledgers"], 1001);
    for (command, code) in [("status", 3), ("shell listunderreplicated", 0)] {
        let (_, unread) = std::io::pipe().unwrap();
        let ended = fleet.command(&format!("{command} --conf a.conf")).stdout(unread).output();
        assert_eq!(ended.unwrap().status.code(), Some(code), "{command}");
    }
}

#[test]
fn the_daemon_waits_out_the_delay_until_an_audit_is_triggered() {
    let mut fleet = Fleet::of("ab");
    let id = fleet.store("2,2,2", &seq(100));
    fleet.add("c", "");
    fleet.shell("whoisauditor").assert_refused(FAILED, &["no auditor"]);
    fleet.shell("triggeraudit").assert_refused(FAILED, &["no auditor"]);
    fleet.configure("mender", "lostBookieRecoveryDelay=86400");
    let mut daemon = fleet.spawn("autorecovery --conf mender.conf");
    wait_until("it has seeded the delay", || {
        fleet.shell("lostbookierecoverydelay -g").0.status.success()
    });
    wait_until("it is elected", || fleet.shell("whoisauditor").0.stdout == b"mender\n");
    assert_eq!(fleet.ok("lostbookierecoverydelay -get"), "86400\n");
    assert_eq!(fleet.ok("lostbookierecoverydelay -set 90000"), "90000\n");

    assert_eq!(fleet.ok("autorecovery -disable"), "Autorecovery is disabled.\n");
    fleet.kill("b");
    fleet.shell("triggeraudit").assert_refused(FAILED, &["disabled"]);
    assert_eq!(fleet.json("autorecovery -e"), [json!({"enabled": true})]);
    assert_eq!(fleet.ledgers_on("b"), [id]);
    fleet.ok("triggeraudit");
    wait_until("the copy is restored", || fleet.ledgers_on("c") == [id]);
    daemon.signal(Signal::TERM);
    assert_eq!(daemon.exit_code(), Some(0));
    fleet.shell("whoisauditor").assert_refused(FAILED, &["no auditor"]);
}

#[test]
fn a_bookie_repairs_for_the_cluster_if_its_settings_say_so() {
    let mut fleet = Fleet::of("ab");
    let id = fleet.store("2,2,2", &seq(100));
    fleet.add("c", "autoRecoveryDaemonEnabled=true");
    fleet.kill("b");
    wait_until("the copy is restored", || fleet.ledgers_on("c") == [id]);
    fleet.kill("a");
    assert_eq!(fleet.fetch(id), seq(100));
}

#[test]
fn a_policy_that_bursar_lacks_stops_only_what_would_place_copies() {
    let mut fleet = Fleet::of("");
    for key in ["ensemblePlacementPolicy", "reppDnsResolverClass"] {
        let line = format!("{key}=com.example.Ours");
        fleet.add("a", &line);
        fleet.ok("listbookies -a");
        for command in ["drain a", "rebalance", "autorecovery"] {
            fleet.run(&format!("{command} --conf a.conf")).assert_refused(1, &[&line, "lacks"]);
        }
        for command in ["recover -f a", "simpletest -e 1 -w 1 -a 1"] {
            fleet.shell(command).assert_refused(FAILED, &[&line, "lacks"]);
        }
        fleet.kill("a");
        let embedded = fleet.run("BK_autoRecoveryDaemonEnabled=true bookie --conf a.conf");
        embedded.assert_refused(1, &[&line, "lacks"]);
    }
}

#[test]
fn a_bad_value_for_repair_or_placement_is_refused_by_its_key() {
    let fleet = Fleet::of("");
    let policy = |name| {
        format!(
            "ensemblePlacementPolicy=org.apache.bookkeeper.client.{name}EnsemblePlacementPolicy"
        )
    };
    for (context, key) in [
        ("", "lostBookieRecoveryDelay"),
        ("", "auditorPeriodicCheckInterval"),
        ("", "openLedgerRereplicationGracePeriod"),
        ("", "replicationRateByBytes"),
        ("", "minNumRacksPerWriteQuorum"),
        (&policy("Zoneaware"), "minNumZonesPerWriteQuorum"),
        (&policy("RegionAware"), "reppEnableDurabilityEnforcementInReplace"),
        ("diskWeightBasedPlacementEnabled=true", "getBookieInfoIntervalSeconds"),
    ] {
        fleet.configure("a", &format!("{context}\n{key}=many"));
        fleet.bursar("autorecovery").assert_refused(1, &[&format!("{key}=many must be")]);
    }
}
