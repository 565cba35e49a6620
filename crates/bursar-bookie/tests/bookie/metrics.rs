use bursar_protocol::{Op, Status};
use bursar_store::Census;

use crate::rig::{KEY, Peer, Site, V2, V3, add, body, read};

#[tokio::test]
async fn every_add_and_read_is_counted_once_by_its_outcome() {
    let site = Site::new().await;
    let (bookie, ledger) = (site.start().await, site.ledger().await);
    let (monitor, mut peer) = (bookie.monitor(), Peer::connect(&bookie).await);
    // The first of these are parked until their writer is admitted.
    for entry in 0..300 {
        peer.send(V2, add(ledger, entry, &body(ledger, entry, 100))).await;
    }
    for _ in 0..300 {
        assert_eq!(peer.receive().await.status(), Status::Ok);
    }
    let (first, fence) = (Some(0), None);
    peer.call(
        V2,
        Op::BatchRead { ledger, first, request_id: 0, max_count: 7, max_bytes: 0, fence },
    )
    .await;
    assert_eq!(peer.call(V2, read(ledger, 300)).await.status(), Status::NoEntry);
    peer.call(V3, Op::Read { ledger, entry: Some(0), fence: Some(KEY) }).await;
    assert_eq!(peer.add(ledger, 300, 100).await, Status::Fenced);

    let metrics = monitor.metrics();
    let counts = [&metrics.adds, &metrics.reads, &metrics.read_requests]
        .map(|it| (it.succeeded.total().count(), it.failed.total().count()));
    assert_eq!(counts, [(300, 1), (8, 1), (2, 1)]);
    let entry_bytes = body(ledger, 0, 100).len() as u64;
    assert_eq!(metrics.written_bytes.get(), 300 * entry_bytes);
    assert_eq!(metrics.read_bytes.get(), 8 * entry_bytes);
    assert_eq!(metrics.connections.get(), 1);
    assert_eq!(monitor.census().await, Some(Census { ledgers: 1, entries: 300 }));

    // A monitor does not hold up the stop.
    bookie.stop().await;
    assert_eq!(metrics.connections.get(), 0);
    assert_eq!(monitor.census().await, None);
}
