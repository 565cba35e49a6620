//! The loads on a whole system: three bookies, 3/3/2, and that system's own client.

use std::time::Duration;

use bursar_client::{DigestType, LedgerMetadata, Quorum};
use bursar_interop::{Cluster, Kind, Usage, store_unconfirmed};
use bursar_metadata::{ConnectOptions, Metadata};
use bursar_runtime::Env;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Runtime;

use crate::contender::{Contender, payload};
use crate::loads::{Figures, Plan};
use crate::system::{System, java_client_settings};
use crate::table::Row;

/// Java's `recoveryReadBatchSize`. The fastest of these is its figure.
const JAVA_RECOVERY_BATCHES: [&str; 3] = ["100", "1000", "10000"];
/// One run of the short loads would not warm a JIT.
const SHORT_WARM_UPS: u64 = 10;

pub fn streams(system: System, plan: &Plan) -> Figures {
    let cluster = system.start(3);
    let client = Contender::connect(system, &cluster);
    let mut figures = Vec::new();
    for (size, count, appends, reads) in [
        (100, 1_000_000, "Three bookies: appends/s, 100 B", "Three bookies: reads/s, 100 B"),
        (1024, 400_000, "Three bookies: appends/s, 1 KiB", "Three bookies: reads/s, 1 KiB"),
    ] {
        let count = count / plan.shrink;
        let runs = after_warm_up(1, plan, || {
            let (appending, ledgers) = client.append(count, size);
            settle(&cluster);
            let (reading, bytes) = client.read(&ledgers);
            assert_eq!(bytes, count * size, "bytes read");
            [(appends, appending), (reads, reading)]
        });
        let rate = |(title, time)| (Row::higher(title), per_second(count, time));
        figures.extend(runs.into_iter().flatten().map(rate));
    }
    figures
}

pub fn churn(system: System, plan: &Plan) -> Figures {
    let cluster = system.start(3);
    let client = Contender::connect(system, &cluster);
    let (row, count) = (Row::higher("Create, append and close, ledgers/s"), 5000 / plan.shrink);
    after_warm_up(2, plan, || {
        settle(&cluster);
        (row, per_second(count, client.churn(count)))
    })
}

pub fn recovery(system: System, plan: &Plan) -> Figures {
    let cluster = system.start(3);
    let client = Contender::connect(system, &cluster);
    let stage = Stage::new(&cluster);
    let payloads = vec![payload(1024); 10_000 / plan.shrink as usize];
    let series = || {
        let mut times = after_warm_up(SHORT_WARM_UPS.div_ceil(plan.shrink), plan, || {
            let ledger = stage.abandoned_ledger(&payloads);
            settle(&cluster);
            let (time, entries) = client.recover(ledger);
            assert_eq!(entries, payloads.len() as u64, "entries recovered");
            time
        });
        times.sort();
        times
    };
    let times = match &client {
        Contender::Bursar { .. } => series(),
        Contender::Java(java) => {
            let with_batches_of = |size| {
                let settings = java_client_settings(&[("recoveryReadBatchSize", size)]);
                java.reconnect(&cluster.uri(), &settings);
                let times = series();
                eprintln!("        took {times:.1?}");
                times
            };
            let all = JAVA_RECOVERY_BATCHES.map(with_batches_of);
            all.into_iter().min_by_key(|times| times[times.len() / 2]).expect("there are three")
        }
    };
    let row = Row::lower("Recovering 10,000 unconfirmed 1 KiB entries, ms");
    times.into_iter().map(|time| (row, time.as_secs_f64() * 1e3)).collect()
}

pub fn listing(system: System, plan: &Plan) -> Figures {
    // The ledgers name these bookies, but a listing needs none of them to run.
    let cluster = Cluster::new(&[Kind::Bursar; 3]);
    let client = Contender::connect(system, &cluster);
    let count = 100_000 / plan.shrink;
    Stage::new(&cluster).create_ledgers(count);
    after_warm_up(SHORT_WARM_UPS, plan, || {
        let (time, listed) = client.list();
        assert_eq!(listed, count, "ledgers listed");
        (Row::lower("Listing 100,000 ledgers, ms"), time.as_secs_f64() * 1e3)
    })
}

pub fn after_warm_up<T>(warm_ups: u64, plan: &Plan, mut run: impl FnMut() -> T) -> Vec<T> {
    let mut results: Vec<_> = (0..warm_ups + plan.runs).map(|_| run()).collect();
    results.split_off(warm_ups as usize)
}

/// Keeps one run's background work out of the next.
pub fn settle(cluster: &Cluster) {
    std::thread::scope(|scope| {
        for bookie in &cluster.bookies {
            scope.spawn(|| Usage::once_idle(bookie));
        }
    });
}

fn per_second(count: u64, time: Duration) -> f64 {
    count as f64 / time.as_secs_f64()
}

/// Prepares the same ledgers for either system, untimed.
struct Stage<'a> {
    cluster: &'a Cluster,
    metadata: Metadata,
    open_ledger: LedgerMetadata,
    runtime: Runtime,
}

impl<'a> Stage<'a> {
    fn new(cluster: &'a Cluster) -> Self {
        let (runtime, uri, env) =
            (Runtime::new().expect("a runtime"), cluster.uri(), Env::system());
        let metadata = runtime.block_on(Metadata::connect(&uri, ConnectOptions::default(), &env));
        let ensemble = cluster.bookies.iter().map(|it| it.id().parse().expect("a bookie's id"));
        let quorum = Quorum { ensemble: 3, write: 3, ack: 2 };
        let open_ledger = LedgerMetadata::new(quorum, ensemble.collect(), DigestType::Crc32c, b"");
        Self { cluster, metadata: metadata.expect("a session"), open_ledger, runtime }
    }

    fn abandoned_ledger(&self, payloads: &[Vec<u8>]) -> u64 {
        self.runtime.block_on(async {
            let created = self.metadata.create_ledger(self.open_ledger.clone()).await;
            let id = created.expect("a ledger").value.id;
            store_unconfirmed(&self.cluster.bookies, id, "", payloads).await;
            id
        })
    }

    fn create_ledgers(&self, count: u64) {
        let create = |id| {
            let mut ledger = self.open_ledger.clone();
            ledger.id = id;
            self.metadata.create_ledger_with_id(ledger)
        };
        let all = stream::iter(0..count).map(create).buffer_unordered(500);
        self.runtime.block_on(all.try_for_each(async |_| Ok(()))).expect("the ledgers are created");
    }
}
