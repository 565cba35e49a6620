//! Each system's own client under the same loads. Java's side of them is in Loads.java.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use bursar_client::{Client, LedgerId, Receipt, Result};
use bursar_interop::{Cluster, JavaClient};
use futures::future::try_join_all;
use futures::{StreamExt, TryStreamExt, stream};
use tokio::runtime::Runtime;

use crate::system::{System, java_client};

const LEDGERS: u64 = 4;
const APPENDS_IN_FLIGHT: u64 = 10_000;
const LEDGERS_IN_FLIGHT: u64 = 100;
const CHURN_ENTRY_BYTES: u64 = 1024;

pub enum Contender {
    Java(JavaClient),
    Bursar { client: Client, runtime: Runtime },
}

impl Contender {
    pub fn connect(system: System, cluster: &Cluster) -> Self {
        if system != System::Bursar {
            return Self::Java(java_client(cluster, &[]));
        }
        let runtime = Runtime::new().expect("a runtime");
        let client = runtime.block_on(Client::connect(&cluster.uri())).expect("a client");
        Self::Bursar { client, runtime }
    }

    /// Appends to new ledgers in turn, and returns them closed. Only the appends are timed.
    pub fn append(&self, count: u64, size: u64) -> (Duration, Vec<LedgerId>) {
        self.run("append", &[LEDGERS, count, size, APPENDS_IN_FLIGHT], async |client| {
            let writers = try_join_all((0..LEDGERS).map(|_| client.create().into_future())).await?;
            let payload = payload(size);
            let mut in_flight = VecDeque::<Receipt>::new();
            let start = now();
            for (_, writer) in (0..count).zip(writers.iter().cycle()) {
                if in_flight.len() as u64 == APPENDS_IN_FLIGHT {
                    in_flight.pop_front().expect("it is full").await?;
                }
                in_flight.push_back(writer.send(&payload).await?);
            }
            for receipt in in_flight {
                receipt.await?;
            }
            let time = start.elapsed();
            let closed = try_join_all(writers.into_iter().map(|writer| writer.close())).await?;
            Ok((time, closed.iter().map(|ledger| ledger.id).collect()))
        })
    }

    /// Opens and reads one ledger after another, and counts their bytes.
    pub fn read(&self, ledgers: &[LedgerId]) -> (Duration, u64) {
        self.count("read", ledgers, async |client| {
            let mut bytes = 0;
            for &ledger in ledgers {
                let mut entries = client.open(ledger).await?.read(..);
                while let Some(entry) = entries.try_next().await? {
                    bytes += entry.payload.len() as u64;
                }
            }
            Ok(bytes)
        })
    }

    /// Creates ledgers, appends once to each and closes it.
    pub fn churn(&self, count: u64) -> Duration {
        let ours = async |client: &Client| {
            let payload = payload(CHURN_ENTRY_BYTES);
            let one = async |_| {
                let writer = client.create().await?;
                writer.append(&payload).await?;
                writer.close().await.map(drop)
            };
            let start = now();
            let all = stream::iter(0..count).map(one).buffer_unordered(LEDGERS_IN_FLIGHT as usize);
            all.try_collect::<()>().await?;
            Ok((start.elapsed(), Vec::new()))
        };
        self.run("churn", &[count, CHURN_ENTRY_BYTES, LEDGERS_IN_FLIGHT], ours).0
    }

    /// Recovers a ledger, and counts its entries.
    pub fn recover(&self, ledger: LedgerId) -> (Duration, u64) {
        self.count("recover", &[ledger], async |client| {
            Ok(client.open(ledger).recover().await?.last_confirmed().map_or(0, |last| last + 1))
        })
    }

    /// Counts the cluster's ledgers.
    pub fn list(&self) -> (Duration, u64) {
        self.count("list", &[], async |client| {
            client.list_ledgers().await?.try_fold(0, async |count, _| Ok(count + 1)).await
        })
    }

    /// A load that is timed as a whole, and has one number for its result.
    fn count(
        &self,
        name: &str,
        arguments: &[u64],
        ours: impl AsyncFnOnce(&Client) -> Result<u64>,
    ) -> (Duration, u64) {
        let (time, results) = self.run(name, arguments, async |client| {
            let start = now();
            let count = ours(client).await?;
            Ok((start.elapsed(), vec![count]))
        });
        (time, results[0])
    }

    fn run(
        &self,
        name: &str,
        arguments: &[u64],
        ours: impl AsyncFnOnce(&Client) -> Result<(Duration, Vec<u64>)>,
    ) -> (Duration, Vec<u64>) {
        match self {
            Self::Java(java) => java.load(name, arguments),
            Self::Bursar { client, runtime } => {
                runtime.block_on(ours(client)).expect("the load succeeds")
            }
        }
    }
}

pub fn payload(size: u64) -> Vec<u8> {
    let mut payload = vec![0; size as usize];
    fastrand::Rng::with_seed(0).fill(&mut payload);
    payload
}

#[expect(clippy::disallowed_methods, reason = "a benchmark reads the real clock")]
pub fn now() -> Instant {
    Instant::now()
}
