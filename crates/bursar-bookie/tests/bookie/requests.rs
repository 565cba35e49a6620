use bursar_bookie::BookieConfig;
use bursar_protocol::{
    DigestType, Digester, ExplicitLac, MasterKey, Op, Reply, Request, Status, entry_list,
};
use tokio::io::AsyncWriteExt;

use crate::rig::{KEY, Peer, Site, V2, V3, add, body, read};

#[tokio::test]
async fn misses_say_whether_the_ledger_is_known() {
    let site = Site::new().await;
    let (bookie, ledger) = (site.start().await, site.ledger().await);
    let mut peer = Peer::connect(&bookie).await;
    assert_eq!(peer.call(V3, read(ledger, 0)).await.status(), Status::NoLedger);
    assert_eq!(peer.call(V3, Op::ReadLac { ledger }).await.status(), Status::NoEntry);
    let fence = Op::Read { ledger, entry: None, fence: Some(KEY) };
    assert_eq!(peer.call(V3, fence).await.status(), Status::NoEntry);
    assert_eq!(peer.call(V3, read(ledger, 0)).await.status(), Status::NoEntry);
    assert_eq!(peer.add(ledger, 0, 1).await, Status::Fenced);
    bookie.stop().await;
}

#[tokio::test]
async fn bad_adds_are_refused_and_store_nothing() {
    let site = Site::new().await;
    let (bookie, ledger) = (site.start().await, site.ledger().await);
    let mut peer = Peer::connect(&bookie).await;
    assert_eq!(peer.add(ledger, 0, 1).await, Status::Ok);
    let (body, key) = (&body(ledger, 1, 1), MasterKey([1; 20]));
    let wrong_key = Op::Add { ledger, entry: 1, key, body, recovery: true, deferred_sync: false };
    assert_eq!(peer.call(V3, wrong_key).await.status(), Status::Unauthorized);
    assert_eq!(peer.call(V3, add(ledger, 2, body)).await.status(), Status::BadRequest);
    assert_eq!(peer.call(V3, add(ledger, 1, &body[..20])).await.status(), Status::BadRequest);
    assert_eq!(peer.call(V3, read(ledger, 1)).await.status(), Status::NoEntry);

    assert_eq!(peer.add(ledger + 1, 0, 1).await, Status::Fenced);
    assert_eq!(peer.call(V3, read(ledger + 1, 0)).await.status(), Status::NoLedger);
    assert_eq!(site.ledger().await, ledger + 1);
    assert_eq!(peer.add(ledger + 1, 0, 1).await, Status::Ok);
    bookie.stop().await;
}

#[tokio::test]
async fn a_batch_read_ends_at_a_gap_a_count_or_a_size() {
    let site = Site::new().await;
    let (bookie, ledger) = (site.start().await, site.ledger().await);
    let mut peer = Peer::connect(&bookie).await;
    for entry in [0, 1, 2, 3, 5] {
        assert_eq!(peer.add(ledger, entry, 64).await, Status::Ok);
    }
    for (max_count, max_bytes, expected) in
        [(0, 0, 4), (2, 0, 2), (0, 336, 3), (0, 335, 2), (0, 1, 1)]
    {
        let op = Op::BatchRead {
            ledger,
            first: Some(0),
            request_id: 9,
            max_count,
            max_bytes,
            fence: None,
        };
        let answer = peer.call(V2, op).await;
        let Reply::BatchRead { entries, request_id: 9, .. } = answer.response().reply else {
            panic!()
        };
        assert!(entries.iter().eq((0..expected).map(|entry| body(ledger, entry, 64))));
    }
    let answer = peer.call(V3, Op::ListEntries { ledger }).await;
    let Reply::ListEntries { list, .. } = answer.response().reply else { panic!() };
    assert!(entry_list::decode(list).unwrap().eq([0, 1, 2, 3, 5]));
    bookie.stop().await;
}

#[tokio::test]
async fn a_long_poll_wakes_on_an_explicit_lac_and_brings_the_entry() {
    let site = Site::new().await;
    let (bookie, ledger) = (site.start().await, site.ledger().await);
    let (mut writer, mut tailer) = (Peer::connect(&bookie).await, Peer::connect(&bookie).await);
    assert_eq!(writer.add(ledger, 0, 5).await, Status::Ok);
    let poll = |timeout_ms| Op::LongPoll {
        ledger,
        entry: None,
        previous_lac: None,
        timeout_ms,
        piggyback: true,
    };
    tailer.send(V3, poll(Some(600_000))).await;
    let timed_out = tailer.call(V3, poll(Some(1))).await;
    assert!(matches!(timed_out.response().reply, Reply::Read { entry: None, body: [], .. }));

    let mut lac = Vec::new();
    Digester::new(DigestType::Crc32c, b"")
        .write_lac(&ExplicitLac { ledger, lac: Some(0) }, &mut lac);
    let write_lac = Op::WriteLac { ledger, lac: Some(0), key: KEY, body: &lac };
    assert_eq!(writer.call(V3, write_lac).await.status(), Status::Ok);
    let woken = tailer.receive().await;
    let Reply::Read { entry, body: found, max_lac, .. } = woken.response().reply else { panic!() };
    assert_eq!((entry, found, max_lac), (Some(0), &body(ledger, 0, 5)[..], Some(Some(0))));

    let both = Reply::ReadLac { ledger, lac_body: &lac, last_entry_body: &body(ledger, 0, 5) };
    assert_eq!(tailer.call(V3, Op::ReadLac { ledger }).await.response().reply, both);
    bookie.stop().await;
}

#[tokio::test]
async fn a_read_only_bookie_takes_only_recovery() {
    let site = Site::new().await;
    let config = BookieConfig { read_only: true, ..site.config.clone() };
    let (bookie, ledger) = (site.start_with(config).await.unwrap(), site.ledger().await);
    let mut peer = Peer::connect(&bookie).await;
    assert_eq!(peer.add(ledger, 0, 1).await, Status::ReadOnly);

    let (body, mut frame) = (&body(ledger, 0, 1), Vec::new());
    let op = Op::Add { ledger, entry: 0, key: KEY, body, recovery: true, deferred_sync: false };
    Request { wire: V2, high_priority: true, op }.encode(&mut frame);
    peer.0.write_all(&frame).await.unwrap();
    assert_eq!(peer.receive().await.status(), Status::Ok);
    bookie.registered().await;
    assert_eq!(site.metadata.writable_bookies().await.unwrap(), []);
    bookie.stop().await;
}
