//! Every party at once, with Kerberos inside mutual TLS towards bookies and ZooKeeper alike.

use bursar_interop::{Kdc, Kind, SecuredZooKeeper, Tool, cache_section, tls_settings};
use bursar_metadata::conformance::watch_until;
use bursar_metadata::{LedgerMetadata, Versioned};
use bursar_tls::testing::{Authority, Profile};

use super::site::{Port, Site, sasl_bookie, sasl_client, settings};

#[tokio::test(flavor = "multi_thread")]
async fn autorecovery_repairs_a_ledger_and_commands_work() {
    let kdc = Kdc::shared();
    let jaas = [
        kdc.bookie.section("Bookie"),
        kdc.bookie.section("Auditor"),
        kdc.bookie.section("Client"),
        cache_section("BookKeeper", &kdc.kinit(&kdc.add("bookkeeper-operator"), &[])),
        kdc.add("visitor").section("Visitor"),
    ];
    let site = Site::new(SecuredZooKeeper::kerberos(), Port::Tls, &jaas.concat()).await;
    let home = site.directory.path();
    let authority = Authority::new(home, "ca");
    let mutual_tls = |name| {
        tls_settings(Some(&authority.issue(name, Profile::LOOPBACK)), &authority.trust(), true)
    };
    let member = [mutual_tls("bookie"), sasl_bookie(), sasl_client("BookKeeper")].concat();
    // Repair must log in as `Auditor`, whatever the section for clients is.
    let own = settings(&[
        ("zkTimeout", "3000"),
        ("advertisedAddress", "127.0.0.1"),
        ("allowLoopback", "true"),
    ]);
    let repair = [mutual_tls("repair"), sasl_client("Visitor"), own];
    site.write_conf("repair.conf", &repair.concat());
    site.write_conf("user.conf", &[mutual_tls("user"), sasl_client("BookKeeper")].concat());
    site.write_conf("no-login.conf", &mutual_tls("user"));
    site.write_conf("visitor.conf", &[mutual_tls("user"), sasl_client("Visitor")].concat());
    let run = |script: &str| Tool::shell(home, script).output();

    let mut first = site.bookie(Kind::Bursar, &member).await;
    let mut second = site.bookie(Kind::Bursar, &member).await;
    assert_eq!(run("seq 1000 | bursar write --conf user.conf --quorum 2,2,2"), "0\n");
    let third = site.bookie(Kind::Bursar, &member).await;
    let mut ledger = site.metadata.watch_ledger(0);
    let mut moved_off = async |lost: String| {
        let lost = lost.parse().unwrap();
        let has_moved = |found: &Option<Versioned<LedgerMetadata>>| {
            !found.as_ref().unwrap().value.last_fragment().ensemble.contains(&lost)
        };
        watch_until(&mut ledger, has_moved).await;
    };

    // Once by a process of its own, and once by a bookie's daemon.
    let autorecovery = Tool::shell(home, "exec bursar autorecovery --conf repair.conf");
    assert!(first.stop().status.success());
    moved_off(first.id()).await;
    drop(autorecovery);
    let daemon = [member, settings(&[("autoRecoveryDaemonEnabled", "true")])].concat();
    let fourth = site.bookie(Kind::Bursar, &daemon).await;
    assert!(second.stop().status.success());
    moved_off(second.id()).await;

    assert_eq!(run("bursar read --conf user.conf 0"), run("seq 1000"));
    let shown = run("bursar shell -conf user.conf ledgermetadata -ledgerid 0");
    assert!(shown.contains(&third.id()) && shown.contains(&fourth.id()), "{shown}");
    run("bursar shell -conf user.conf simpletest -e 2 -w 2 -a 2 -n 10");
    run("bursar shell -conf user.conf bookieinfo && bursar init --conf user.conf");
    assert!(run("bursar ls --conf user.conf").starts_with("0\n"));

    for (command, cause) in [
        ("bursar read --conf no-login.conf 0", "requires authentication"),
        ("bursar read --conf visitor.conf 0", "\"visitor@EXAMPLE.COM\" is not allowed"),
        ("bursar rm --metadata $URI 0", "ACL denies access"),
    ] {
        let plain_uri = site.server.plain.uri(&site.root);
        let exit = Tool::shell(home, &format!("URI={plain_uri}; {command}")).exit();
        assert!(!exit.status.success() && exit.output.contains(cause), "{command}: {exit:?}");
    }
    let nodes = site.nodes_of_one_owner().await;
    assert!(nodes.iter().any(|path| path.contains("/auditorelection/")), "{nodes:?}");
}
