//! Peers that send or ask for far more than the memory cap.

use bursar_protocol::{Reply, Status};
use futures::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::{Peer, Site, V2, add, body, frame, read};

#[tokio::test(flavor = "multi_thread")]
async fn senders_without_a_window_are_slowed_and_none_is_refused() {
    let site = Site::new().await;
    let bookie = site.start().await;
    let flood = async |(len, count): (usize, u64)| {
        let ledger = site.ledger().await;
        let (mut replies, mut requests) = Peer::connect(&bookie).await.0.into_inner().into_split();
        let send = async {
            for entry in 0..count {
                let body = body(ledger, entry, len);
                requests.write_all(&frame(V2, add(ledger, entry, &body))).await.unwrap();
            }
        };
        let receive = async {
            for entry in 0..count {
                let mut ack = [0; 28];
                replies.read_exact(&mut ack).await.unwrap();
                assert_eq!((&ack[8..12], &ack[20..]), (&[0; 4][..], &entry.to_be_bytes()[..]));
            }
        };
        tokio::join!(send, receive);
        let last = Peer::connect(&bookie).await.call(V2, read(ledger, count - 1)).await;
        let Reply::Read { body: found, .. } = last.response().reply else { panic!() };
        assert!(found == body(ledger, count - 1, len));
    };
    let loads = [(5_000_000, 4), (5_000_000, 4), (200_000, 100), (200_000, 100), (10, 20_000)];
    join_all(loads.map(flood)).await;
    bookie.stop().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_peer_that_stops_reading_holds_up_no_other() {
    let site = Site::new().await;
    let (bookie, ledger) = (site.start().await, site.ledger().await);
    let mut active = Peer::connect(&bookie).await;
    assert_eq!(active.add(ledger, 0, 1 << 20).await, Status::Ok);

    let mut stalled = Peer::connect(&bookie).await;
    stalled.0.write_all(&frame(V2, read(ledger, 0)).repeat(200)).await.unwrap();
    for entry in 1..20 {
        assert_eq!(active.add(ledger, entry, 1 << 20).await, Status::Ok);
        assert_eq!(active.call(V2, read(ledger, entry / 2)).await.status(), Status::Ok);
    }
    for _ in 0..200 {
        assert_eq!(stalled.receive().await.status(), Status::Ok);
    }
    bookie.stop().await;
}
