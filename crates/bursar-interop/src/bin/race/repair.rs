//! Restoring a dead bookie's copies, by each system's own autorecovery on its own bookies.

use std::time::Duration;

use bursar_client::{BookieId, Client, LedgerId};
use bursar_interop::{Bookie, Cluster, Kind};
use futures::future::{join_all, ready};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Runtime;
use tokio::time::timeout;

use crate::contender::{now, payload};
use crate::loads::{Figures, Plan};
use crate::system::{System, TUNED_JVM, java_client_settings};
use crate::table::Row;
use crate::whole::settle;

const LEDGERS: usize = 100;
const ENTRIES_PER_LEDGER: u64 = 4000;
const ENTRY_BYTES: u64 = 1024;
/// Written to every bookie and read back first, so that no JIT is cold, not even the spare's.
const WARM_UP_ENTRIES: u64 = 100_000;
const LEDGERS_IN_FLIGHT: usize = 4;
const PATIENCE: Duration = Duration::from_mins(5);

/// Places in the cluster. The first three are every ledger's ensemble.
const VICTIM: usize = 0;
const SURVIVORS: [usize; 2] = [1, 2];
const SPARE: usize = 3;

const JAVA_AUTORECOVERY: [(&str, &str); 5] = [
    ("recoveryBatchReadEnabled", "true"),
    // Or it would check every ledger as it starts, beside the repair.
    ("auditorPeriodicCheckInterval", "0"),
    // A failed attempt costs it no long wait.
    ("rwRereplicateBackoffMs", "10"),
    ("lockReleaseOfFailedLedgerGracePeriod", "1000"),
    ("lostBookieRecoveryDelay", "0"),
];

/// A Java process has one worker, which copies one batch of one ledger at a time.
#[derive(Clone, Copy)]
struct Tuning {
    processes: usize,
    batch_entries: &'static str,
}

/// Each gets a trial, and the fastest is measured.
const JAVA_TUNINGS: [Tuning; 4] = [
    Tuning { processes: 1, batch_entries: "1000" },
    Tuning { processes: 1, batch_entries: "4000" },
    Tuning { processes: 2, batch_entries: "4000" },
    Tuning { processes: 3, batch_entries: "1000" },
];

/// From autorecovery's launch until a ledger no longer names the dead bookie.
struct Times {
    first: Duration,
    last: Duration,
}

pub fn restore(system: System, plan: &Plan) -> Figures {
    let mut best = None;
    let mut runs = Vec::new();
    if system != System::Bursar {
        eprintln!("    Java autorecovery's JVM: {}", TUNED_JVM.join(" "));
        // A shrunken race only shows that the benchmark works.
        let tunings = JAVA_TUNINGS.into_iter().take(if plan.shrink > 1 { 1 } else { usize::MAX });
        let trials = tunings.map(|tuning| (tuning, run(system, Some(tuning), plan)));
        let (tuning, times) = trials.min_by_key(|(_, times)| times.last).expect("a tuning");
        best = Some(tuning);
        runs.push(times);
    }
    runs.resize_with(plan.runs as usize, || run(system, best, plan));
    let rows = |Times { first, last }| {
        [
            ("Restoring a dead bookie's 410 MB, ms", last),
            ("Of that, from the first ledger to the last, ms", last - first),
        ]
    };
    let figure = |(title, time): (_, Duration)| (Row::lower(title), time.as_secs_f64() * 1e3);
    runs.into_iter().flat_map(rows).map(figure).collect()
}

fn run(system: System, tuning: Option<Tuning>, plan: &Plan) -> Times {
    let mut cluster = system.start(SPARE + 1);
    let ids: Vec<BookieId> =
        cluster.bookies.iter().map(|it| it.id().parse().expect("a bookie's id")).collect();
    let runtime = Runtime::new().expect("a runtime");
    let builder = Client::builder().request_timeout(Duration::from_mins(1));
    let client = runtime.block_on(builder.connect(&cluster.uri())).expect("a client");
    let count = ENTRIES_PER_LEDGER / plan.shrink;
    let ledgers: Vec<_> = runtime.block_on(async {
        warm_up(&client, &ids, WARM_UP_ENTRIES / plan.shrink).await;
        let writes = stream::iter(0..LEDGERS).map(|_| write(&client, &ids[..SPARE], count));
        writes.buffered(LEDGERS_IN_FLIGHT).collect().await
    });
    settle(&cluster);
    cluster.lose(VICTIM);

    let mut daemons = daemons(&cluster, tuning);
    let launch = || daemons.iter_mut().for_each(Bookie::spawn_autorecovery);
    let times = runtime.block_on(time_repair(&client, &ledgers, &ids[VICTIM], launch));
    eprintln!("        first ledger after {:.2?}, last after {:.2?}", times.first, times.last);
    drop(daemons);

    SURVIVORS.into_iter().for_each(|index| cluster.lose(index));
    let checks = stream::iter(ledgers).map(|id| assert_reads(&client, id, count));
    runtime.block_on(checks.buffer_unordered(LEDGERS_IN_FLIGHT).collect::<()>());
    runtime.block_on(client.close());
    times
}

/// Bursar's is one process on its defaults.
fn daemons(cluster: &Cluster, tuning: Option<Tuning>) -> Vec<Bookie> {
    let Some(Tuning { processes, batch_entries }) = tuning else {
        return vec![Bookie::new(Kind::Bursar, &cluster.uri())];
    };
    eprintln!("    Java autorecovery's processes: {processes}");
    let batch = [("rereplicationEntryBatchSize", batch_entries)];
    let settings = java_client_settings(&[&JAVA_AUTORECOVERY[..], &batch].concat());
    let daemon = |_| {
        let mut daemon = Bookie::new(Kind::Java, &cluster.uri());
        daemon.jvm_flags = TUNED_JVM;
        for (key, value) in &settings {
            daemon.set(key, value);
        }
        daemon
    };
    (0..processes).map(daemon).collect()
}

/// Watches the ledgers, since polling them would take a share of the machine.
async fn time_repair(
    client: &Client,
    ledgers: &[LedgerId],
    dead: &BookieId,
    launch: impl FnOnce(),
) -> Times {
    let mut watches = Vec::new();
    for &id in ledgers {
        let names_dead = client.metadata_store().watch_ledger(id).map(|ledger| {
            ledger.expect("the ledger's metadata").expect("the ledger").value.names(dead)
        });
        let mut names_dead = names_dead.boxed();
        assert_eq!(names_dead.next().await, Some(true), "ledger {id} names the dead bookie");
        watches.push(names_dead);
    }
    let start = now();
    launch();
    let repairs = watches.into_iter().map(async |names_dead| {
        assert!(names_dead.any(|is_named| ready(!is_named)).await, "the session ended");
        start.elapsed()
    });
    let mut times = timeout(PATIENCE, join_all(repairs)).await.expect("every ledger is repaired");
    times.sort();
    Times { first: times[0], last: times[times.len() - 1] }
}

async fn warm_up(client: &Client, bookies: &[BookieId], count: u64) {
    for bookie in bookies.chunks(1) {
        let id = write(client, bookie, count).await;
        assert_reads(client, id, count).await;
        client.metadata_store().delete_ledger(id).await.expect("the ledger is deleted");
    }
}

/// A closed ledger, all of which every one of `bookies` holds.
async fn write(client: &Client, bookies: &[BookieId], count: u64) -> LedgerId {
    let size = bookies.len();
    let create = client.create().quorum(size, size, size.min(2)).bookies(bookies.to_vec());
    let (writer, mut entry) = (create.await.expect("a ledger"), payload(ENTRY_BYTES));
    for position in 0..count {
        stamp(&mut entry, writer.id(), position);
        drop(writer.send(&entry).await.expect("the writer takes the entry"));
    }
    let ledger = writer.close().await.expect("the ledger is closed");
    assert_eq!(ledger.fragments.len(), 1, "a bookie failed while ledger {} was written", ledger.id);
    ledger.id
}

async fn assert_reads(client: &Client, id: LedgerId, count: u64) {
    let mut entries = client.open(id).await.expect("the ledger opens").read(..);
    let (mut expected, mut position) = (payload(ENTRY_BYTES), 0);
    while let Some(entry) = entries.try_next().await.expect("the entry is read") {
        stamp(&mut expected, id, position);
        assert!(entry.payload == expected, "entry {position} of ledger {id} differs");
        position += 1;
    }
    assert_eq!(position, count, "entries in ledger {id}");
}

/// Makes every entry differ from every other.
fn stamp(payload: &mut [u8], ledger: LedgerId, position: u64) {
    payload[..16].copy_from_slice([ledger, position].map(u64::to_be_bytes).as_flattened());
}
