use crate::support::{LOOPBACK, Outcome, Sandbox};

/// Enough to pass. Later lines for a key give way to earlier ones, so tests put theirs first.
const BASE: &str = "zkServers=zk:2181\nadvertisedAddress=127.0.0.1\nallowLoopback=true\n";

fn check_file(variables: &str, file: impl AsRef<[u8]>) -> Outcome {
    let sandbox = Sandbox::new();
    sandbox.file("bk.conf", file);
    sandbox.run(&format!("{variables} bookie --conf bk.conf --check"))
}

fn check(lines: &str) -> Outcome {
    check_file("", format!("{lines}\n{BASE}"))
}

#[track_caller]
fn assert_gives(outcome: Outcome, lines: &[&str]) {
    assert!(outcome.0.status.success(), "{}", outcome.stderr());
    let output = String::from_utf8(outcome.0.stdout).unwrap();
    for line in lines {
        assert!(output.lines().any(|found| found == *line), "{line:?} is not in:\n{output}");
    }
}

const FULL: &str = "\
bookiePort=3182
# As for a Pulsar cluster, in C:\\users \\
bookieId=bookie-7
advertisedAddress=127.0.0.1
allowLoopback=true
metadataServiceUri=
zkServers=zk1:2181,zk2:2181
zkLedgersRootPath=/pulsar/ledgers
zkTimeout=30000
journalDirectory=data/journal
ledgerDirectories=data/a,data/données
indexDirectories=data/index
nettyMaxFrameSizeBytes=5253120
gcWaitTime=900000
forceReadOnlyBookie=true
memoryLimitMb=512
";

const FULL_IN_EFFECT: &str = "\
bookie id: bookie-7
advertised address: 127.0.0.1:3182
listening on: 0.0.0.0
metadata: zk://zk1:2181;zk2:2181/pulsar/ledgers
session timeout: 30s
journal directory: data/journal
ledger directory: data/a
ledger directory: data/données
index directory: data/index
memory limit: 512 MiB
largest frame: 5253120 bytes
longest wait between collections: 900s
read-only: true
";

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    for file in [
        FULL.to_owned(),
        format!("\u{feff}{FULL}"),
        FULL.replace('\n', "\r\n"),
        FULL.replace('\n', "\r"),
        FULL.replace('\n', " \t\n\n  ").replace('=', " = ").replace(',', " , "),
        FULL.replace('=', ": "),
        FULL.replace('=', " "),
        FULL.replace(":2181", "\\:2181").replace('é', "\\u00e9"),
        FULL.replace("a,data", "a,\\\n   data").replace("3182", "0xC6E").replace("true", "YES"),
        FULL.trim_end().to_owned(),
    ] {
        assert_eq!(check_file("", &file).text(), FULL_IN_EFFECT, "{file}");
    }
    let marked = format!("\u{feff}{FULL}");
    let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(check_file("", utf16).text(), FULL_IN_EFFECT);
}

#[test]
fn unset_keys_have_bookkeepers_defaults() {
    let defaults = [
        "bookie id: 127.0.0.1:3181",
        "metadata: zk://zk:2181/ledgers",
        "journal directory: /tmp/bk-txn",
        "ledger directory: /tmp/bk-data",
    ];
    assert_gives(check(""), &defaults);
}

#[test]
fn a_repeated_key_keeps_its_first_value_or_grows_its_list_with_a_warning() {
    let outcome = check("bookiePort=1\nbookiePort=2\nledgerDirectories=a\nledgerDirectories=b");
    assert!(
        outcome.stderr().contains("bk.conf:2: bookiePort=2 gives way to the value at bk.conf:1")
    );
    assert!(outcome.stderr().contains("ledgerDirectories=b adds to"));
    assert_gives(
        outcome,
        &["bookie id: 127.0.0.1:1", "ledger directory: a", "ledger directory: b"],
    );
}

#[test]
fn variables_override_the_file_even_through_an_older_key() {
    let file = format!("{BASE}bookiePort=1\njournalDirectories=a\nmetadataServiceUri=zk://a/b");
    assert_gives(check_file("", &file), &["journal directory: a", "metadata: zk://a/b"]);
    let variables = "BK_HOME=/opt BK_bookiePort=2 BK_journalDirectory=b BK_zkServers=c:1";
    let outcome = check_file(variables, &file);
    assert_eq!(outcome.stderr(), "");
    let lines = ["bookie id: 127.0.0.1:2", "journal directory: b", "metadata: zk://c:1/ledgers"];
    assert_gives(outcome, &lines);
}

#[test]
fn includes_and_references_are_followed() {
    let sandbox = Sandbox::new();
    std::fs::create_dir(sandbox.path().join("conf")).unwrap();
    sandbox.file("conf/base.conf", format!("{BASE}bookieId=${{env:POD}}"));
    let main = "include=base.conf\nincludeoptional=none\nledgerDirectories=/data/${bookieId}/a";
    sandbox.file("conf/main.conf", main);
    let outcome = sandbox.run("POD=pod-1 bookie --conf conf/main.conf --check");
    assert_gives(outcome, &["bookie id: pod-1", "ledger directory: /data/pod-1/a"]);

    check("include=none.conf").assert_refused(1, &["cannot read none.conf"]);
    check("include=bk.conf").assert_refused(1, &["includes itself"]);
}

#[test]
fn a_wrong_value_is_refused_with_its_line_and_key() {
    for (line, advice) in [
        ("bookiePort=70000", "from 0 to 65535"),
        ("bookiePort=3,181", "whole number"),
        ("bookiePort=0", "allowEphemeralPorts"),
        ("memoryLimitMb=1G", "whole number"),
        ("nettyMaxFrameSizeBytes=999999999", "to 134217728"),
        ("forceReadOnlyBookie=maybe", "true or false"),
        ("bookieId=a/b", "not a bookie id"),
        ("bookieId=${bookieId}", "refers to itself"),
        ("ledgerDirectories=${env:UNSET}/a", "not set"),
        ("ledgerDirectories=\"/data\"", "quotes"),
        ("ledgerDirectories=/data # fast disk", "comment"),
        ("listeningInterface=nonesuch0", LOOPBACK),
        ("zkLedgersRootPath=ledgers", "start with /"),
    ] {
        check(line).assert_refused(1, &[&format!("bk.conf:1: {line} "), advice]);
    }
    check_file("BK_zkTimeout=10s", BASE).assert_refused(1, &["variable BK_zkTimeout"]);
    let latin_1 = [b"# \xe9\nledgerDirectories=donn\xe9es\n", BASE.as_bytes()].concat();
    check_file("", latin_1).assert_refused(1, &["bk.conf:2", "UTF-8"]);
    check_file("", "").assert_refused(1, &["metadataServiceUri is not set"]);
}

#[test]
fn protection_that_is_switched_on_is_refused_rather_than_dropped() {
    for line in [
        "tlsProviderFactoryClass=org.apache.bookkeeper.tls.TLSContextFactory",
        "tlsClientAuthentication=true",
        "bookieAuthProviderFactoryClass=org.apache.bookkeeper.sasl.SASLBookieAuthProviderFactory",
        "authorizedRoles=broker",
        "zkEnableSecurity=on",
        "enforceMinNumRacksPerWriteQuorum=true",
        "dataIntegrityChecking=true",
    ] {
        check(line).assert_refused(1, &[line, "which Bursar lacks"]);
    }
    check("zkEnableSecurity=false\nzkEnableSecurity=true").assert_refused(1, &["bk.conf:2"]);
    check_file("BK_zkEnableSecurity=true", BASE).assert_refused(1, &["BK_zkEnableSecurity"]);
    check("zkEnableSecurity=false\ntlsProviderFactoryClass=\nbookieAuthProviderFactoryClass=null")
        .text();
}

#[test]
fn keys_without_effect_are_reported_and_their_values_are_not() {
    let outcome = check(
        "numAddWorkerThreads=0\ndbStorage_writeCacheMaxSizeMb=\npasswd=sesame\npaswd=sesame\n\
         ledgerDirectorys=a\njournalSyncData=false\nautoRecoveryDaemonEnabled=true",
    );
    for remark in [
        "dbStorage_writeCacheMaxSizeMb, numAddWorkerThreads, passwd\n",
        "unknown key ledgerDirectorys; the nearest is ledgerDirectories",
        "journalSyncData=false is ignored",
        "autoRecoveryDaemonEnabled=true is ignored",
    ] {
        assert!(outcome.stderr().contains(remark), "{remark:?} is not in: {}", outcome.stderr());
    }
    assert!(outcome.0.status.success() && !outcome.stderr().contains("sesame"));
}

#[test]
fn identity_comes_from_the_advertised_address_or_else_the_interface() {
    let file = format!("zkServers=zk:2181\nlisteningInterface={LOOPBACK}\n");
    check_file("", &file).assert_refused(1, &["loopback", "allowLoopback=true"]);

    let by_address = check_file("BK_allowLoopback=true", &file);
    assert_gives(by_address, &["bookie id: 127.0.0.1:3181", "listening on: 127.0.0.1"]);
    let by_name = "BK_allowLoopback=true BK_useHostNameAsBookieID=true BK_useShortHostName=true";
    assert_gives(check_file(by_name, &file), &["bookie id: localhost:3181"]);
    let advertised = check_file(&format!("{by_name} BK_advertisedAddress=127.0.0.2"), &file);
    assert_gives(advertised, &["bookie id: 127.0.0.2:3181", "listening on: 127.0.0.1"]);
}
