//! The keys for a secured ZooKeeper, as far as they can be judged without one.

use bursar_tls::testing::Authority;

use crate::support::{Outcome, Sandbox};

const JAAS: &str = "java.security.auth.login.config=jaas.conf\n";
const SECURE: &str = "zookeeper.client.secure=true\n";
const TRUST: &str = "zookeeper.ssl.trustStore.location=ca.crt\n";
const ACLS: &str = "zkEnableSecurity=true\n";

fn check(lines: &[&str]) -> Outcome {
    let sandbox = Sandbox::new();
    Authority::new(sandbox.path(), "ca");
    sandbox.file("jaas.conf", "Client { DigestLoginModule required username=a password=b; };");
    let usual = "zkServers=zk:2181\nadvertisedAddress=127.0.0.1\nallowLoopback=true\n";
    sandbox.file("bk.conf", lines.concat() + usual);
    sandbox.run("bookie --conf bk.conf --check")
}

#[test]
fn protection_that_lacks_its_means_is_refused() {
    check(&[ACLS, JAAS, SECURE, TRUST]).text();
    for (lines, advice) in [
        (&[ACLS][..], "needs a ZooKeeper identity"),
        (&[ACLS, SECURE, TRUST], "needs a ZooKeeper identity"),
        (&[ACLS, JAAS, "zookeeper.sasl.client=false\n"], "needs a ZooKeeper identity"),
        (&[JAAS, "zookeeper.sasl.clientconfig=Other\n"], "has no section Other"),
        (&["zookeeper.sasl.clientconfig=Other\n"], "needs java.security.auth.login.config"),
        (&[SECURE], "needs zookeeper.ssl.trustStore.location"),
        (&["zookeeper.client.secure=false\n", SECURE, TRUST], "contradicts"),
        (&[SECURE, TRUST, "zookeeper.ssl.crl=true\n"], "which Bursar lacks"),
    ] {
        check(lines).assert_refused(1, &[advice]);
    }
}

#[test]
fn a_stores_password_is_never_printed() {
    let repeated = "hunter2\nzookeeper.ssl.trustStore.password=hunter22";
    for value in ["hunter2", repeated, "\"hunter2\"", "hunter2 # old", "${hunter2}"] {
        let lines = format!("zookeeper.ssl.trustStore.password={value}\n");
        let Outcome(output) = check(&[SECURE, TRUST, &lines]);
        let printed = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
        assert!(
            printed.contains("trustStore.password") && !printed.contains("hunter2"),
            "{printed}"
        );
    }
}
