use bursar_interop::wait_until;
use bursar_metadata::backend::{self, NewKey};
use bursar_runtime::Env;
use serde_json::json;

use super::{FAILED, Fleet, assert_has, failed, numbers, objects, succeeded, texts};
use crate::support::{CLUSTER, Sandbox, seq};

#[test]
fn the_helm_charts_first_steps_tell_a_missing_cluster_by_the_exit_code() {
    let sandbox = Sandbox::new();
    // No address of a bookie is needed, so none is refused for being a loopback one.
    let shell = |line| sandbox.run(&format!("BK_metadataServiceUri={CLUSTER} shell {line}"));
    shell("whatisinstanceid").assert_refused(FAILED, &["no cluster"]);
    shell("initnewcluster").text();
    let id = shell("whatisinstanceid").text();
    assert_eq!(id.trim_end().len(), 36);
    shell("initnewcluster").assert_refused(FAILED, &["already"]);
    assert_eq!(shell("whatisinstanceid").text(), id);
}

#[test]
fn flags_take_one_dash_or_two_and_any_mistake_gives_255() {
    let fleet = Fleet::of("a");
    let listing = fleet.ok("listbookies -rw");
    assert!(listing.starts_with("BOOKIE  STATE     ADDRESS\na       writable  127.0.0.1:"));
    for flag in ["--rw", "-readwrite", "--readwrite", "-a", "-all"] {
        assert_eq!(fleet.run(&format!("shell listbookies {flag} --conf=a.conf")).text(), listing);
    }
    assert_has(&fleet.ok("listbookies -rw -h"), "HOSTNAME");
    assert_has(&fleet.ok("help recover"), "--skipOpenLedgers");
    for mistake in ["", "nosuchcommand", "listbookies", "listbookies -rw -ro", "listledgers -x"] {
        failed(fleet.shell(mistake), FAILED, "Usage");
    }
    for command in ["convert-to-db-storage", "regenerate-interleaved-storage-index-file -l 1"] {
        fleet.shell(command).assert_refused(FAILED, &["does not apply"]);
    }
    assert_has(&fleet.run("completions bash").text(), "decommissionbookie");
}

#[test]
fn a_variable_for_other_commands_does_not_redirect_the_settings() {
    let fleet = Fleet::of("");
    fleet.run("init --metadata sqlite:other.db").text();
    let with = |flags| {
        fleet.run(&format!("BURSAR_METADATA=sqlite:other.db shell {flags} whatisinstanceid")).text()
    };
    assert_eq!(with("-conf a.conf"), fleet.ok("whatisinstanceid"));
    assert_ne!(with(""), fleet.ok("whatisinstanceid"));
    let both =
        fleet.run("BURSAR_METADATA=sqlite:other.db BOOKIE_CONF=a.conf shell deleteledger -f -l 0");
    both.assert_refused(FAILED, &["choose with --conf or --metadata"]);
    assert_eq!(fleet.run("BOOKIE_CONF=a.conf shell whatisinstanceid").text(), with("-conf a.conf"));
}

#[test]
fn metaformat_spares_a_live_cluster_and_needs_consent() {
    let mut fleet = Fleet::of("a");
    let (id, instance) = (fleet.store("1,1,1", &seq(3)), fleet.ok("whatisinstanceid"));
    fleet.shell("metaformat -n -f").assert_refused(FAILED, &["bookie a is running"]);
    fleet.kill("a");
    fleet.feed("shell -conf a.conf metaformat", b"y\n").assert_refused(FAILED, &["--force"]);
    fleet.answering("y\n", "metaformat -nonInteractive").assert_refused(FAILED, &["--force"]);
    for refusal in ["n\n", "\n", "\x04"] {
        fleet.answering(refusal, "metaformat").assert_refused(FAILED, &["nothing was changed"]);
    }
    assert_eq!(fleet.ledgers_on("a"), [id]);

    succeeded(fleet.answering("y\n", "metaformat"));
    assert_eq!((fleet.ok("listledgers"), fleet.has_cookie("a")), (String::new(), false));
    assert_ne!(fleet.ok("whatisinstanceid"), instance);
    failed(fleet.run("bookie --conf a.conf"), 2, "belongs to cluster");
}

#[test]
fn nukeexistingcluster_needs_the_root_the_instance_id_and_no_live_bookie() {
    let mut fleet = Fleet::of("a");
    fleet.store("1,1,1", &seq(3));
    let instance = fleet.ok("whatisinstanceid");
    let nuke = format!("nukeexistingcluster -p cluster.db -i {instance}");
    fleet.shell(&nuke).assert_refused(FAILED, &["bookie a is running"]);
    fleet.kill("a");
    fleet.shell("nukeexistingcluster -p /ledgers -f").assert_refused(FAILED, &["not /ledgers"]);
    fleet.shell("nukeexistingcluster -p cluster.db -i x").assert_refused(FAILED, &["instance id"]);
    failed(fleet.shell("nukeexistingcluster -p cluster.db"), FAILED, "--force");
    assert_eq!(fleet.ledgers_on("a").len(), 1);

    fleet.ok(&nuke);
    fleet.shell("whatisinstanceid").assert_refused(FAILED, &["no cluster"]);
    fleet.ok("initnewcluster");
    assert_eq!(fleet.ok("listledgers") + &fleet.ok("listbookies -a"), "");
}

#[test]
fn bookies_are_listed_counted_and_judged_by_their_state() {
    let mut fleet = Fleet::of("abc");
    assert_has(&fleet.run("status --conf a.conf").text(), "warning: no autorecovery is running");
    fleet.ok("simpletest -numEntries 50");
    fleet.ok("bookiesanity -t 60");
    assert_eq!(texts(&fleet.json("endpointinfo -b b"), "protocol"), ["bookie-rpc"]);

    fleet.run("bookie read-only --conf a.conf").text();
    fleet.kill("c");
    fleet.shell("bookiesanity").assert_refused(FAILED, &["bookie a is read-only"]);
    fleet.shell("simpletest").assert_refused(FAILED, &["too few bookies"]);
    fleet.shell("endpointinfo -b c").assert_refused(FAILED, &["not registered"]);
    assert_eq!(fleet.ok("listledgers"), "", "the trials leave no ledger behind");
    assert_eq!(texts(&fleet.json("listbookies -a"), "state"), ["read-only", "writable", "down"]);
    assert_eq!(texts(&fleet.json("listbookies -ro"), "bookie"), ["a"]);
    let free = numbers(&fleet.json("bookieinfo"), "free_bytes");
    assert!(free.len() == 2 && !free.contains(&0), "{free:?}");
    let info = &fleet.json("clusterinfo")[0];
    let counts = ["total", "writable", "readonly", "unavailable"]
        .map(|kind| info[format!("{kind}BookiesCount")].as_u64().unwrap());
    assert_eq!(counts, [3, 1, 1, 1]);

    let status = objects(&failed(fleet.run("status --conf a.conf --json"), 3, "unhealthy"));
    assert_eq!(status[0]["problems"], json!(["bookie a is read-only", "bookie c is down"]));
}

#[test]
fn a_standalone_runs_autorecovery_and_needs_no_settings() {
    let sandbox = Sandbox::new();
    let _standalone = sandbox.standalone("");
    wait_until("it has an auditor", || sandbox.run("shell whoisauditor").0.status.success());
    assert!(!sandbox.run("status").text().contains("warning"));
    sandbox.run("shell -localbookie bookiesanity -t 60").text();
    sandbox.run("shell lastmark").assert_refused(FAILED, &["--localbookie"]);
    sandbox.run("shell -localbookie bookieformat -f").assert_refused(FAILED, &["stop it first"]);
}

#[test]
fn nukeexistingcluster_spares_a_root_that_holds_something_else() {
    let fleet = Fleet::of("");
    let uri = format!("sqlite:{}", fleet.path().join("cluster.db").display());
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let store = backend::connect(&uri, &Default::default(), &Env::system()).await.unwrap();
        store.create(&[NewKey::lasting("brokers", "")]).await.unwrap();
        store.close().await;
    });
    fleet.shell("nukeexistingcluster -p cluster.db -f").assert_refused(FAILED, &["\"brokers\""]);
    fleet.ok("whatisinstanceid");
}
