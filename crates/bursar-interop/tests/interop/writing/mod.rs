//! Chosen ids, deferred sync, delayed ensemble change, long recoveries and questions to bookies,
//! each in both directions.

mod java_on_ours;
mod ours_on_java;

use std::collections::BTreeMap;

use bursar_client::Client;
use bursar_interop::{Bookie, Cluster, store_unconfirmed};

use crate::entries::{self, PASSWORD};

/// Past 2^32, and so in the long part of the hierarchical layout.
const LONG_ID: u64 = (1 << 62) + 12_345;

fn custom() -> BTreeMap<String, Vec<u8>> {
    [("app", &b"billing"[..]), ("clé", &[0, 255, b'\n']), ("empty", &[])]
        .map(|(key, value)| (key.to_owned(), value.to_vec()))
        .into()
}

fn shuffled(payloads: &[Vec<u8>]) -> Vec<(u64, Vec<u8>)> {
    let mut entries: Vec<_> = (0..).zip(payloads.to_vec()).collect();
    fastrand::Rng::with_seed(1).shuffle(&mut entries);
    entries
}

/// The entries below `count` that place `index` of a 3/2/2 ensemble holds.
fn striped_share(index: usize, count: u64) -> Vec<u64> {
    (0..count).filter(|entry| (entry + 2) % 3 != index as u64).collect()
}

/// An open 3/3/2 ledger with 10,000 entries, none of them confirmed, on two of its bookies.
async fn abandoned_ledger(cluster: &Cluster, client: &Client) -> (u64, Vec<Vec<u8>>) {
    let id = client.create().password(PASSWORD).await.unwrap().id();
    let written = entries::sized(id, (0..10_000).map(|entry| entry % 300));
    store_unconfirmed(&cluster.bookies[..2], id, PASSWORD, &written).await;
    (id, written)
}

/// The size of the file system that a bookie's data is on.
fn disk_bytes(bookie: &Bookie) -> u64 {
    let disk = rustix::fs::statvfs(bookie.data_directory()).unwrap();
    disk.f_blocks * disk.f_frsize
}
