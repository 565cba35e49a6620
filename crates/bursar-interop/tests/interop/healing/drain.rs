//! The migration: `bursar drain` moves a Java cluster onto Bursar bookies under Java's writers.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::thread;

use bursar_client::{BookieId, DigestType, LedgerId, LedgerMetadata, LedgerState};
use bursar_interop::{
    Bookie, Cluster, Exit, Extras, HttpSite, JavaClient, Kind, Protocol, Quorum, Tool, ZooKeeper,
    wait_until,
};
use serde_json::{Value, json};
use zookeeper_client::{self as zk, Acls, CreateMode};

use super::{DB_LEDGER_STORAGE, Observer, Written, id_of};
use crate::entries::{PASSWORD, assert_java_reads};

/// Each id starts with its rack. Java's bookies come first.
const BOOKIES: [&str; 9] = [
    "r1-java", "r2-java", "r3-java", "r1-plain", "r2-plain", "r3-plain", "r1-gold", "r2-gold",
    "r3-gold",
];
const OLD: usize = 3;

const FULL: Quorum = Quorum(3, 3, 2);
const STRIPED: Quorum = Quorum(3, 2, 2);

/// As a broker writes it for a namespace with a primary affinity group and no secondary one.
const GOLD_POLICY: &str = r#"{
  "policyClass" : "org.apache.pulsar.bookie.rackawareness.IsolatedBookieEnsemblePlacementPolicy",
  "properties" : {
    "secondaryIsolationBookieGroups" : null,
    "isolationBookieGroups" : "gold"
  }
}"#;

#[test]
fn a_java_cluster_is_drained_under_its_writers_with_no_failed_add_and_its_spread_kept() {
    let (mut cluster, _sites) = java_cluster_in_three_racks();
    let (uri, observer) = (cluster.uri(), Observer::connect(&cluster.uri()));
    let old: Vec<_> = cluster.bookies[..OLD].iter().map(id_of).collect();
    let java = rack_aware_client(&uri, Protocol::V3);
    let create = |quorum| java.create(quorum, DigestType::Mac, PASSWORD);

    let mut ledgers = Vec::from([FULL, STRIPED].map(|it| Written::closed(&create(it), 500)));
    // Chance alone would put all of these on the gold bookies once in 512 runs.
    let isolated = [(); 3].map(|()| {
        let written = Written::closed(&java.create_with(FULL, PASSWORD, gold()).unwrap(), 50);
        ledgers.push(written);
        ledgers[ledgers.len() - 1].id
    });
    let idle = [(FULL, 100), (STRIPED, 100), (FULL, 0)].map(|(quorum, count)| {
        let writer = create(quorum);
        ledgers.push(Written::open(&writer, count));
        writer
    });
    let idle_ids = idle.each_ref().map(|writer| writer.id);
    let at_rest = ledgers.len();
    let waker = create(FULL);
    let mut woken = Written::open(&waker, 100);

    let loads = [
        Load::new(Protocol::V2, FULL, usize::MAX),
        Load::new(Protocol::V3, STRIPED, usize::MAX),
        Load::new(Protocol::V2, FULL, 10),
    ];
    thread::scope(|scope| {
        let writers = loads.each_ref().map(|load| scope.spawn(|| load.run(&uri)));
        let stop = Stop(&loads);
        let keep_writing = || {
            for (load, writer) in loads.iter().zip(&writers) {
                let goal = load.rounds.load(Ordering::Relaxed) + 12;
                wait_until("the writers have gone on", || {
                    assert!(!writer.is_finished(), "a writer has failed");
                    load.rounds.load(Ordering::Relaxed) >= goal
                });
            }
        };
        keep_writing();
        cluster.start_only(OLD..BOOKIES.len());
        keep_writing();

        let Exit { status, output } = drain(&uri, &["--give-up-after", "1s"]);
        assert!(!status.success(), "{output}");
        for id in idle_ids.into_iter().chain([waker.id]) {
            let is_named = |row: &Value| row["ledger"] == id && row["outcome"] == "blocked";
            assert!(rows(&output).any(|row| is_named(&row)), "{output}");
            assert_eq!(observer.ledger(id).state, LedgerState::Open);
        }
        woken.extend(&waker, 100);
        keep_writing();

        let Exit { status, output } = drain(&uri, &["--fence-idle", "1s"]);
        assert!(status.success(), "{output}");
        let summary = rows(&output).last().unwrap();
        let fenced: BTreeSet<LedgerId> = serde_json::from_value(summary["fenced"].clone()).unwrap();
        assert_eq!(fenced, idle_ids.into());
        assert_eq!(idle[0].try_append(&[b"too late".to_vec()]).acknowledged, 0);

        (0..OLD).for_each(|index| cluster.bookies[index].kill());
        keep_writing();
        drop(stop);
        ledgers.extend(writers.into_iter().flat_map(|writer| writer.join().unwrap()));
    });
    woken.extend(&waker, 100);
    waker.close().unwrap();
    ledgers.push(woken);

    let reader = rack_aware_client(&uri, Protocol::V3);
    for written in &ledgers {
        let ledger = observer.ledger(written.id);
        assert!(!old.iter().any(|bookie| ledger.names(bookie)), "{ledger:?}");
        assert_spans_three_racks(&ledger);
        assert_java_reads(&reader, written.id, &written.payloads);
    }
    for id in isolated {
        let ensemble = &observer.ledger(id).fragments[0].ensemble;
        assert!(ensemble.iter().all(|it| it.as_str().ends_with("gold")), "{ensemble:?}");
    }
    // A reader needs only one copy, but every new member must have its own.
    for written in ledgers[..at_rest].iter().filter(|written| !written.payloads.is_empty()) {
        let members = &observer.ledger(written.id).fragments[0].ensemble;
        members.iter().for_each(|member| observer.assert_holds_its_share(member, written));
    }
}

/// The Bursar bookies are configured, and not started.
fn java_cluster_in_three_racks() -> (Cluster, Vec<HttpSite>) {
    let zookeeper = ZooKeeper::shared();
    let home = zookeeper.fresh_root();
    let group = |kind: &str| -> Value {
        let members = BOOKIES.into_iter().filter(|id| id.ends_with(kind) || id.ends_with("java"));
        members.map(|id| (id, json!({ "rack": format!("/{}", rack(id)) }))).collect()
    };
    let racks = json!({ "default": group("plain"), "gold": group("gold") }).to_string();
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let admin = zk::Client::connect(&zookeeper.address().to_string()).await.unwrap();
        let open = CreateMode::Persistent.with_acls(Acls::anyone_all());
        admin.create(&home, b"", &open).await.unwrap();
        admin.create(&format!("{home}/bookies"), racks.as_bytes(), &open).await.unwrap();
    });

    let kinds = BOOKIES.map(|id| if id.ends_with("java") { Kind::Java } else { Kind::Bursar });
    let mut cluster = Cluster::new_at(format!("{home}/ledgers"), &kinds);
    for (bookie, id) in cluster.bookies.iter_mut().zip(BOOKIES) {
        bookie.set("bookieId", id);
    }
    let serve_http = |bookie: &mut Bookie| {
        bookie.set("ledgerStorageClass", DB_LEDGER_STORAGE);
        HttpSite::of(
            bookie.set("httpServerClass", "org.apache.bookkeeper.http.vertx.VertxHttpServer"),
        )
    };
    let sites: Vec<_> = cluster.bookies[..OLD].iter_mut().map(serve_http).collect();
    cluster.start_only(0..OLD);
    sites.iter().for_each(HttpSite::wait_until_ready);
    (cluster, sites)
}

fn rack(bookie: &str) -> &str {
    bookie.split_once('-').unwrap().0
}

fn rack_aware_client(uri: &str, protocol: Protocol) -> JavaClient {
    JavaClient::with(uri, protocol, &[("ensemblePlacementPolicy", "bursar.interop.RackInId")])
}

fn gold() -> Extras {
    let custom = [
        ("application", "pulsar"),
        ("component", "managed-ledger"),
        ("pulsar/managed-ledger", "public/gold/persistent/orders"),
        ("EnsemblePlacementPolicyConfig", GOLD_POLICY),
    ];
    let custom = custom.map(|(key, value)| (key.to_owned(), value.into())).into();
    Extras { custom, ..Extras::default() }
}

/// Drains all of Java's bookies, with Pulsar's settings for racks.
fn drain(uri: &str, flags: &[&str]) -> Exit {
    let mut settings = Bookie::new(Kind::Bursar, uri);
    let resolver = "org.apache.pulsar.bookie.rackawareness.BookieRackAffinityMapping";
    let conf = settings.set("reppDnsResolverClass", resolver).write_conf();
    let command = ["drain", "--json", "--conf", conf.to_str().unwrap()];
    Tool::bursar([&command, flags, &BOOKIES[..OLD]].concat()).exit()
}

fn rows(output: &str) -> impl Iterator<Item = Value> {
    output.lines().filter_map(|line| serde_json::from_str(line).ok())
}

#[track_caller]
fn assert_spans_three_racks(ledger: &LedgerMetadata) {
    for fragment in &ledger.fragments {
        let racks: BTreeSet<_> = fragment.ensemble.iter().map(BookieId::as_str).map(rack).collect();
        assert_eq!(racks.len(), 3, "{ledger:?}");
    }
}

/// A Java client that appends without a pause, and panics if an add fails.
struct Load {
    protocol: Protocol,
    quorum: Quorum,
    /// After this many rounds of appends it closes its ledger and starts another.
    rounds_per_ledger: usize,
    rounds: AtomicUsize,
    is_stopped: AtomicBool,
}

impl Load {
    fn new(protocol: Protocol, quorum: Quorum, rounds_per_ledger: usize) -> Self {
        Self { protocol, quorum, rounds_per_ledger, rounds: 0.into(), is_stopped: false.into() }
    }

    fn run(&self, uri: &str) -> Vec<Written> {
        let (java, mut ledgers) = (rack_aware_client(uri, self.protocol), Vec::new());
        let goes_on = || !self.is_stopped.load(Ordering::Relaxed);
        while goes_on() {
            let writer = java.create(self.quorum, DigestType::Crc32c, PASSWORD);
            let mut written = Written::open(&writer, 1);
            for _ in (0..self.rounds_per_ledger).take_while(|_| goes_on()) {
                written.extend(&writer, 4);
                self.rounds.fetch_add(1, Ordering::Relaxed);
            }
            writer.close().unwrap();
            ledgers.push(written);
        }
        ledgers
    }
}

/// Stops the loads when dropped, so that a failing test ends.
struct Stop<'a>(&'a [Load]);

impl Drop for Stop<'_> {
    fn drop(&mut self) {
        self.0.iter().for_each(|load| load.is_stopped.store(true, Ordering::Relaxed));
    }
}
