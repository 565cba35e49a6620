use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;

use bursar_client::placement::DiskWeights;
use bursar_metadata::{BookieAddress, Metadata};
use bursar_protocol::{Reply, Response, Status};
use bursar_runtime::{Env, Task};
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::*;

/// Real bookies here would all report the same disk, so this one reports `free`.
async fn stand_in(metadata: &Metadata, id: &str, free: Arc<AtomicU64>) -> Task {
    let mut listener = Env::system().listen("127.0.0.1", 0).await.unwrap();
    let address = BookieAddress { host: "127.0.0.1".to_owned(), port: listener.port() };
    let session = metadata.session().await.unwrap();
    metadata.register_bookie(session, &id.parse().unwrap(), &address, false, &[]).await.unwrap();
    Env::system().spawn(async move {
        let (mut socket, _) = listener.accept().await.unwrap();
        while let Ok(len) = socket.read_u32().await {
            let (mut frame, mut out) = (vec![0; len as usize], Vec::new());
            socket.read_exact(&mut frame).await.unwrap();
            let wire = bursar_protocol::Request::decode(&frame).unwrap().wire;
            let free_bytes = Some(free.load(Relaxed));
            let reply = Reply::BookieInfo { total_bytes: Some(1000), free_bytes };
            Response { wire, status: Status::Ok, reply }.encode(&mut out);
            socket.write_all(&out).await.unwrap();
        }
    })
}

#[tokio::test]
async fn weights_follow_what_bookies_report_as_their_disks_fill() {
    let (mut cluster, _) = cluster_of(1).await;
    cluster.kill(0).await;
    let metadata = metadata(&cluster).await;
    let free = [50, 100, 900].map(|bytes| Arc::new(AtomicU64::new(bytes)));
    let mut stand_ins = Vec::new();
    for (id, free) in ["a", "b", "c"].iter().zip(&free) {
        stand_ins.push(stand_in(&metadata, id, free.clone()).await);
    }
    let seen = Arc::new(Mutex::new(Vec::new()));
    let record = seen.clone();
    let policy = Scripted(move |request: &Request| {
        *record.lock() = request.candidates.iter().map(|bookie| bookie.weight).collect();
        vec![request.candidates[0].id.clone()]
    });
    let weights = DiskWeights::default().refresh_interval(Duration::ZERO);
    let client = connect(&cluster, Placement::new(policy).weights(weights)).await;
    let weights_are = async |expected: [f64; 3]| {
        place(&client, 1).await.unwrap();
        *seen.lock() == expected
    };
    eventually(async || weights_are([0.5, 1.0, 3.0]).await).await;
    free[2].store(25, Relaxed);
    eventually(async || weights_are([1.0, 2.0, 0.5]).await).await;
}
