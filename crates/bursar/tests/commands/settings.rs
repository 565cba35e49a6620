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
memoryLimitMb=20
diskUsageThreshold=0.9
diskUsageLwmThreshold=0.85
readOnlyModeOnAnyDiskFullEnabled=true
gcOverreplicatedLedgerWaitTime=60000
localScrubInterval=86400
";

const FULL_IN_EFFECT: &str = "\
bookie id: bookie-7
advertised address: 127.0.0.1:3182
listening on: 0.0.0.0
metadata: zk://zk1:2181;zk2:2181/pulsar/ledgers
security: no TLS; serves anybody
session timeout: 30s
journal directory: data/journal
ledger directory: data/a
ledger directory: data/données
index directory: data/index
memory limit: 20 MiB
largest frame: 5253120 bytes
most connections: 320
longest wait between collections: 900s
look for surplus copies: every 60s
scrub: every 86400s
full: with any ledger directory over 90.0%, until 85.0%
when full: read-only
autorecovery: false
read-only: true
";

#[test]
fn a_file_means_the_same_however_it_was_saved() {
    let expected = check_file("", FULL).text();
    assert_eq!(expected.split_once("\n\n").unwrap().1, FULL_IN_EFFECT);
    for file in [
        FULL.replace("=0.9", "=.9f").replace("0.85", "8.5E-1"),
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
        assert_eq!(check_file("", &file).text(), expected, "{file}");
    }
    let marked = format!("\u{feff}{FULL}");
    let utf16: Vec<u8> = marked.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(check_file("", utf16).text(), expected);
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
        ("diskUsageThreshold=95", "between 0 and 1"),
        ("diskUsageThreshold=0,95", "such as 0.95"),
        ("diskUsageThreshold=NaN", "between 0 and 1"),
        ("diskUsageLwmThreshold=0.96", "at most diskUsageThreshold, 0.95"),
        ("localScrubInterval=7d", "whole number"),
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
    for line in ["disableServerSocketBind=on", "permittedStartupUsers=root"] {
        check(line).assert_refused(1, &[line, "which Bursar lacks"]);
    }
    check("zkEnableSecurity=false\nzkEnableSecurity=true").assert_refused(1, &["bk.conf:2"]);
    check("httpServerTrustLoopbak=false").assert_refused(1, &["httpServerTrustLoopback"]);
    check_file("BK_zkEnableSecurity=true", BASE).assert_refused(1, &["BK_zkEnableSecurity"]);
    check("zkEnableSecurity=false\ntlsProviderFactoryClass=\nbookieAuthProviderFactoryClass=null")
        .text();
}

#[test]
fn keys_without_effect_are_reported_and_their_values_are_not() {
    let outcome = check(
        "numAddWorkerThreads=0\ndbStorage_writeCacheMaxSizeMb=\npasswd=sesame\npaswd=sesame\n\
         ledgerDirectorys=a\njournalSyncData=false",
    );
    for remark in [
        "unknown key ledgerDirectorys; the nearest is ledgerDirectories",
        "journalSyncData=false is ignored",
    ] {
        assert!(outcome.stderr().contains(remark), "{remark:?} is not in: {}", outcome.stderr());
    }
    assert!(!outcome.stderr().contains("sesame"));
    assert!(!String::from_utf8_lossy(&outcome.0.stdout).contains("sesame"));
    let fates = [
        "dbStorage_writeCacheMaxSizeMb: ignored: Bursar has one storage engine, whose caches \
         share memoryLimitMb",
        "passwd: ignored: it is for clients, and a bookie does not use it",
        "paswd: unknown: the nearest key is passwd",
        "journalSyncData: ignored: Bursar always syncs before it acknowledges",
    ];
    assert_gives(outcome, &fates);
}

#[test]
fn a_key_is_called_honoured_only_if_it_has_an_effect() {
    let outcome = check("metadataServiceUri=zk://a/b\nbookieId=\nbookiePort=1");
    let fates = [
        "bookiePort: honoured: the port to listen on",
        "bookieId: ignored: it is blank",
        "zkServers: ignored with these settings: makes the metadata URI, if metadataServiceUri \
         does not",
    ];
    assert_gives(outcome, &fates);

    for (lines, refused) in [
        (
            "disableServerSocketBind=true\npermittedStartupUsers=a",
            &["disableServerSocketBind", "permittedStartupUsers"][..],
        ),
        ("bookiePort=none", &["bookiePort"]),
        ("forceReadOnlyBookie=true\nreadOnlyModeEnabled=false", &["forceReadOnlyBookie"]),
    ] {
        let outcome = check(lines);
        outcome.assert_refused(1, &refused[..1]);
        let output = String::from_utf8(outcome.0.stdout).unwrap();
        let found = output.lines().filter_map(|line| Some(line.split_once(": refused: ")?.0));
        assert_eq!(Vec::from_iter(found), refused);
    }
}

#[test]
fn upkeep_is_on_unless_a_key_turns_it_off_and_the_low_mark_stays_below_the_high_one() {
    for (lines, effect) in [
        ("", "scrub: every 604800s"),
        ("localScrubInterval=0", "scrub: never"),
        ("localScrubInterval=-1", "scrub: never"),
        ("gcOverreplicatedLedgerWaitTime=86400000", "look for surplus copies: every 3600s"),
        ("gcOverreplicatedLedgerWaitTime=0", "look for surplus copies: never"),
        ("", "full: with every ledger directory over 95.0%, until 93.0%"),
        ("diskUsageLwmThreshold=0.95", "full: with every ledger directory over 95.0%, until 93.0%"),
        ("diskUsageThreshold=0.8", "full: with every ledger directory over 80.0%, until 78.0%"),
        ("readOnlyModeEnabled=false", "when full: exit"),
    ] {
        assert_gives(check(lines), &[effect]);
    }
}

#[test]
fn connections_leave_the_store_room_under_the_hard_limit_on_open_files() {
    let sandbox = Sandbox::new();
    sandbox.file("bk.conf", BASE);
    let check_under = |hard| {
        let script =
            format!(r#"ulimit -n {hard}; ulimit -Sn 100; exec "$0" bookie -c bk.conf --check"#);
        let mut shell = std::process::Command::new("sh");
        shell.args(["-c", &script, env!("CARGO_BIN_EXE_bursar")]).current_dir(sandbox.path());
        Outcome(shell.output().unwrap())
    };
    assert_gives(check_under(1024), &["most connections: 480"]);
    check_under(256).assert_refused(1, &["open files is 256", "at least 608"]);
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
