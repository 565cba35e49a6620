//! TLS and authentication, from settings files.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use bursar_interop::wait_until;
use bursar_tls::testing::{Authority, Profile};
use rustix::fs::Mode;
use rustix::process::umask;

use crate::support::{CLUSTER, Sandbox, seq};

const TLS: &str = "tlsProviderFactoryClass=org.apache.bookkeeper.tls.TLSContextFactory\n";
const MUTUAL: &str = "tlsClientAuthentication=true\n";
const TRUST: &str = "tlsTrustStore=ca.crt\n";
const ROLES: &str = "bookieAuthProviderFactoryClass=org.apache.bookkeeper.tls.BookieAuthZFactory\n";
const SASL: &str = "java.security.auth.login.config=jaas.conf
    bookieAuthProviderFactoryClass=org.apache.bookkeeper.sasl.SASLBookieAuthProviderFactory
    clientAuthProviderFactoryClass=org.apache.bookkeeper.sasl.SASLClientProviderFactory\n";
const JAAS: &str = r#"
    Bookie { org.apache.zookeeper.server.auth.DigestLoginModule required
        user_app="hunter2" user_repair="hunter3"; };
    BookKeeper { org.apache.zookeeper.server.auth.DigestLoginModule required
        username="app" password="hunter2"; };
    Auditor { org.apache.zookeeper.server.auth.DigestLoginModule required
        username="repair" password="hunter3"; };"#;

fn keys(name: &str) -> String {
    format!("tlsKeyStore={name}.key\ntlsCertificatePath={name}.crt\n")
}

/// A configured bookie with `settings` added, an authority, and keys for `bookie` and `app`.
fn secured(settings: &[&str]) -> (Sandbox, Authority) {
    let sandbox = Sandbox::with_bookie();
    let authority = Authority::new(sandbox.path(), "ca");
    authority.issue("bookie", Profile::LOOPBACK);
    authority.issue("app", Profile { unit: Some("0:writer"), ..Profile::LOOPBACK });
    let usual = fs::read_to_string(sandbox.path().join("bk_server.conf")).unwrap();
    sandbox.file("bk_server.conf", usual + &settings.concat());
    sandbox.file("jaas.conf", JAAS);
    (sandbox, authority)
}

fn configure_client(sandbox: &Sandbox, settings: &[&str]) {
    sandbox.file("client.conf", format!("metadataServiceUri={CLUSTER}\n{}", settings.concat()));
}

const WRITE: &str = "write --conf client.conf --quorum 1,1,1";

#[test]
fn every_client_command_takes_its_certificate_from_conf() {
    let bookie = [TLS, MUTUAL, TRUST, &keys("bookie"), ROLES, "authorizedRoles=other, writer\n"];
    let (sandbox, _) = secured(&bookie);
    let _bookie = sandbox.bookie();
    configure_client(&sandbox, &[TLS, TRUST, &keys("app")]);
    let run =
        |words: &str| sandbox.run(&format!("BURSAR_METADATA=elsewhere {words} --conf client.conf"));

    run("init").text();
    let id = sandbox.write("--conf client.conf --quorum 1,1,1", &seq(100));
    assert_eq!(run(&format!("read {id}")).bytes(), seq(100));
    assert_eq!(run(&format!("tail {id}")).bytes(), seq(100));
    assert!(run(&format!("show {id}")).text().contains("closed"));
    assert!(run("ls").text().contains(&id.to_string()));
    for target in ["--quorum 1,1,1", "--bookie one", "--bookie one --protocol v3"] {
        let phases = run(&format!("bench --json --count 2000 {target}")).text();
        assert!(phases.matches(r#""entries":2000,"#).count() >= 2, "{phases}");
    }
    for words in [&format!("read {id}"), &format!("tail {id}"), "bench --bookie one"] {
        let plain = sandbox.run(&format!("{words} --metadata {CLUSTER}"));
        plain.assert_refused(1, &["requires TLS with a client certificate"]);
    }
    run("shell simpletest -e 1 -w 1 -a 1 -n 5").text();
    let status = run("status").text();
    assert!(!status.contains("denied"), "{status}");
    run(&format!("rm {id}")).text();
}

#[test]
fn a_secured_bookie_refills_itself_from_another() {
    let (sandbox, _) = secured(&[TLS, MUTUAL, TRUST, &keys("bookie"), SASL]);
    sandbox.set("saslJaasClientAllowedIds", "app|repair");
    let two = "BK_bookieId=two BK_journalDirectories=two BK_ledgerDirectories=two";
    let mut two = sandbox.spawn(&format!("{two} bookie --conf bk_server.conf"));
    two.wait_for("is registered");
    let one = sandbox.bookie();
    let id = sandbox.write("--conf bk_server.conf --quorum 2,2,2", &seq(100));
    drop(one);

    sandbox.run("shell bookieformat -nonInteractive -force --conf bk_server.conf").text();
    assert!(sandbox.segments("journal").is_empty() && sandbox.segments("ledgers").is_empty());
    let _one = sandbox.bookie();
    let copies = format!("shell readledger -ledgerid {id} -bookie one --conf bk_server.conf");
    wait_until("it has its copies again", || sandbox.run(&copies).0.status.success());
}

#[test]
fn a_running_bookie_takes_up_a_renewed_certificate() {
    let (sandbox, authority) = secured(&[TLS, &keys("bookie")]);
    authority.issue("bookie", Profile { expired: true, ..Profile::LOOPBACK });
    let _bookie = sandbox.bookie();
    configure_client(&sandbox, &[TLS, TRUST]);
    let refused = sandbox.feed(WRITE, b"x");
    assert!(refused.stderr().contains("certificate has expired"), "{}", refused.stderr());
    authority.issue("bookie", Profile::LOOPBACK);
    sandbox.feed(WRITE, b"x").text();
}

#[test]
fn while_a_cluster_is_being_secured_clients_without_a_certificate_are_logged_and_served() {
    let lenient = "allowUnauthenticatedClients=true\n";
    let (sandbox, _) = secured(&[TLS, MUTUAL, TRUST, &keys("bookie"), lenient]);
    let (mut bookie, _) = sandbox.bookie();
    for client in [&[][..], &[TLS, TRUST]] {
        configure_client(&sandbox, client);
        sandbox.feed(WRITE, b"x").text();
        bookie.wait_for("admitted a client that did not authenticate");
    }
    Authority::new(sandbox.path(), "other").issue("stranger", Profile::LOOPBACK);
    configure_client(&sandbox, &[TLS, TRUST, &keys("stranger")]);
    assert!(sandbox.feed(WRITE, b"x").stderr().contains("does not trust the authority"));
}

#[test]
fn the_client_role_picks_the_jaas_section() {
    let (sandbox, _) =
        secured(&[TLS, TRUST, &keys("bookie"), SASL, "saslJaasClientAllowedIds=app"]);
    let _bookie = sandbox.bookie();
    configure_client(&sandbox, &[TLS, TRUST, SASL]);
    sandbox.feed(WRITE, b"x").text();
    let as_repair = sandbox.feed(&format!("BK_clientRole=system {WRITE}"), b"x");
    let error = as_repair.stderr();
    assert!(error.contains("repair") && error.contains("saslJaasClientAllowedIds"), "{error}");

    let check = sandbox.run("bookie --check --conf bk_server.conf");
    let printed = check.stderr().to_owned() + &check.text();
    assert!(printed.contains("sasl; serves authenticated clients"), "{printed}");
    assert!(!printed.contains("hunter") && !error.contains("hunter"));
}

#[test]
fn settings_that_would_protect_less_than_they_say_are_refused() {
    let own = &keys("bookie");
    for (settings, fault) in [
        (&[MUTUAL][..], "needs tlsProviderFactoryClass"),
        (&[TLS], "needs tls"),
        (&[TLS, own, MUTUAL], "needs tlsTrustStore"),
        (&[TLS, own, TRUST, "tlsClientAuthentication=false\n", MUTUAL], "contradicts"),
        (&[TLS, own, TRUST, MUTUAL, "authorizedRoles=a"], "needs bookieAuthProviderFactoryClass"),
        (&[TLS, own, TRUST, MUTUAL, ROLES], "needs authorizedRoles"),
        (&[TLS, own, ROLES, "authorizedRoles=a"], "needs tlsClientAuthentication=true"),
        (&["bookieAuthProviderFactoryClass=com.example.Mine"], "is a class that Bursar lacks"),
        (&[TLS, own, "tlsEnabledProtocols=TLSv1.3\ntlsEnabledProtocols=TLSv1.2"], "contradicts"),
        (&[SASL, "saslJaasClientAllowedIds="], "would admit nobody"),
        (&["tlsClientAuthenticaton=true"], "correct it to tlsClientAuthentication"),
        (&[TLS, &keys("missing")], "missing.crt: cannot be read"),
    ] {
        secured(settings).0.run("bookie --conf bk_server.conf").assert_refused(1, &[fault]);
    }
}

#[test]
fn a_blank_variable_or_a_typo_does_not_turn_a_clients_tls_off() {
    let (sandbox, _) = secured(&[]);
    configure_client(&sandbox, &[TLS, TRUST]);
    let blank = sandbox.run("BK_tlsProviderFactoryClass= ls --conf client.conf");
    blank.assert_refused(1, &["variable BK_tlsProviderFactoryClass", "contradicts"]);
    configure_client(&sandbox, &[&TLS.replacen("Class", "class", 1), TRUST]);
    sandbox.run("ls --conf client.conf").assert_refused(1, &["correct it to"]);
}

#[test]
fn only_a_bookie_that_serves_needs_its_own_key() {
    let (sandbox, _) = secured(&[TLS, TRUST, &keys("bookie")]);
    let _bookie = sandbox.bookie();
    sandbox.set("tlsKeyStore", "");
    sandbox.order("read-only").text();
    sandbox.order("--check").assert_refused(1, &["needs tlsKeyStore"]);
}

#[test]
fn data_is_private_to_its_user_whatever_the_umask() {
    // Other tests in this process make nothing that depends on it.
    umask(Mode::empty());
    let sandbox = Sandbox::with_bookie();
    let (_bookie, _standalone) = (sandbox.bookie(), sandbox.standalone(""));
    sandbox.write(&format!("--metadata {CLUSTER} --quorum 1,1,1"), b"secret");

    let made = fs::read_dir(sandbox.path()).unwrap().map(|entry| entry.unwrap().path());
    let made: Vec<_> = made.filter(|path| !path.ends_with("bk_server.conf")).collect();
    assert!(made.len() >= 6, "{made:?}");
    for path in made {
        let mode = fs::metadata(&path).unwrap().permissions().mode();
        assert_eq!(mode & 0o077, 0, "{} is {mode:o}", path.display());
    }
}
