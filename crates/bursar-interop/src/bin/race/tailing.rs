//! Tailing readers: how soon they see an entry, and what they cost while there is none.

use std::thread;
use std::time::Duration;

use bursar_client::{Client, Result, Writer};
use bursar_interop::Usage;
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Runtime;

use crate::contender::{Contender, now, payload};
use crate::loads::{Figures, Plan};
use crate::system::{System, java_client};
use crate::table::Row;
use crate::whole::{after_warm_up, settle};

const ENTRY_BYTES: u64 = 1024;

/// Long polls need protocol v3. One millisecond is the shortest interval that there is.
const JAVA_TAILING: [(&str, &str); 4] = [
    ("useV2WireProtocol", "false"),
    ("explicitLacInterval", "1"),
    ("firstSpeculativeReadLACTimeout", "0"),
    ("reorderReadSequenceEnabled", "false"),
];

struct Pace {
    count: u64,
    gap: Duration,
    titles: [&'static str; 2],
}

/// The faster goes first, to warm a JIT. The slower drifts against Java's millisecond timer.
const PACES: [Pace; 2] = [
    Pace {
        count: 25_000,
        gap: Duration::from_micros(200),
        titles: [
            "Append to tailing reader, 5,000/s, p50, µs",
            "Append to tailing reader, 5,000/s, p99, µs",
        ],
    },
    Pace {
        count: 2000,
        gap: Duration::from_micros(5010),
        titles: [
            "Append to tailing reader, 200/s, p50, µs",
            "Append to tailing reader, 200/s, p99, µs",
        ],
    },
];

/// Writer and reader share a client, and so a clock.
pub fn latency(system: System, plan: &Plan) -> Figures {
    let cluster = system.start(3);
    let client = match system {
        System::Bursar => Contender::connect(system, &cluster),
        _ => Contender::Java(java_client(&cluster, &JAVA_TAILING)),
    };
    let mut figures = Vec::new();
    for Pace { count, gap, titles } in PACES {
        let count = count / plan.shrink;
        let series = |run: &dyn Fn() -> Vec<u64>| {
            after_warm_up(1, plan, || {
                settle(&cluster);
                let mut nanos = run();
                assert_eq!(nanos.len() as u64, count, "entries tailed");
                nanos.sort_unstable();
                [50, 99].map(|percent| nanos[nanos.len() * percent / 100] as f64 / 1e3)
            })
        };
        let settings = match &client {
            Contender::Bursar { client, runtime } => {
                vec![series(&|| our_latencies(client, runtime, count, gap).expect("it succeeds"))]
            }
            Contender::Java(java) => Vec::from([false, true].map(|parallel| {
                let arguments = [ENTRY_BYTES, count, gap.as_nanos() as u64, parallel.into()];
                let runs = series(&|| java.load("tail", &arguments).1);
                eprintln!("    Java's polls with parallel={parallel}: p50 and p99 {runs:.0?}");
                runs
            })),
        };
        // Each row takes the setting that is best for it.
        for (column, title) in titles.into_iter().enumerate() {
            let sorted = |runs: &Vec<[f64; 2]>| {
                let mut values: Vec<_> = runs.iter().map(|run| run[column]).collect();
                values.sort_by(f64::total_cmp);
                values
            };
            let candidates = settings.iter().map(sorted);
            let best = candidates.min_by(|a, b| a[a.len() / 2].total_cmp(&b[b.len() / 2]));
            figures.extend(best.into_iter().flatten().map(|value| (Row::lower(title), value)));
        }
    }
    figures
}

/// The same as `latencies` in Tailing.java.
fn our_latencies(
    client: &Client,
    runtime: &Runtime,
    count: u64,
    gap: Duration,
) -> Result<Vec<u64>> {
    let mut payload = payload(ENTRY_BYTES);
    let writer = runtime.block_on(client.create().into_future())?;
    let reader = runtime.block_on(client.open(writer.id()).into_future())?;
    let first = runtime.block_on(writer.append(&payload))? + 1;
    let start = now();
    let age = move |entry: bursar_client::Entry| {
        let sent = u64::from_be_bytes(*entry.payload.first_chunk().expect("a time"));
        start.elapsed().as_nanos() as u64 - sent
    };
    let reading = runtime.spawn(reader.tail(first).take(count as usize).map_ok(age).try_collect());
    for number in 1..=count as u32 {
        thread::sleep((gap * number).saturating_sub(start.elapsed()));
        payload[..8].copy_from_slice(&(start.elapsed().as_nanos() as u64).to_be_bytes());
        drop(runtime.block_on(writer.send(&payload))?);
    }
    let latencies = runtime.block_on(reading).expect("the reader does not panic");
    runtime.block_on(writer.close())?;
    latencies
}

/// One bookie, and our client on either system. Each tailer has a ledger of its own.
pub fn idle(system: System, plan: &Plan) -> Figures {
    // Every poll runs out and is renewed once in this time.
    let span = (Duration::from_secs(60) / plan.shrink as u32).max(Duration::from_secs(1));
    let cluster = system.start(1);
    let runtime = Runtime::new().expect("a runtime");
    let client = runtime.block_on(Client::connect(&cluster.uri())).expect("a client");
    let start_tailer = async |_| -> Result<_> {
        let writer = client.create().quorum(1, 1, 1).await?;
        writer.append("first").await?;
        let mut tail = client.open(writer.id()).await?.tail(0);
        tail.try_next().await?;
        Ok((writer, tokio::spawn(async move { tail.try_next().await })))
    };
    let all = stream::iter(0..10_000 / plan.shrink).map(start_tailer).buffer_unordered(100);
    let (writers, tailers): (Vec<Writer>, Vec<_>) =
        runtime.block_on(all.try_collect()).expect("the tailers start");

    let before = Usage::once_idle(&cluster.bookies[0]).cpu;
    thread::sleep(span);
    let cpu = Usage::of(&cluster.bookies[0]).cpu - before;

    runtime.block_on(async {
        let appends = stream::iter(&writers).map(|writer| writer.append("second"));
        appends.buffer_unordered(100).try_collect::<Vec<_>>().await.expect("the appends succeed");
        for outcome in try_join_all(tailers).await.expect("no tailer panics") {
            assert_eq!(outcome.expect("no tailer fails").expect("an entry").payload, "second");
        }
    });
    // Less than one tick cannot be told from one.
    let cpu = cpu.max(Duration::from_millis(10));
    let percent = 100.0 * cpu.as_secs_f64() / span.as_secs_f64();
    vec![(Row::lower("Bookie CPU with 10,000 idle tailers, % of a core"), percent)]
}
