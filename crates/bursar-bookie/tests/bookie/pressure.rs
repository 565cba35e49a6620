//! Peers that send or ask for far more than the memory cap.

use bursar_bookie::BookieConfig;
use bursar_protocol::{Op, Reply, Status};
use futures::future::join_all;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::rig::{KEY, Peer, Site, V2, V3, add, body, frame, read};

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

#[tokio::test]
async fn polls_past_the_limit_are_refused_at_once_and_the_rest_are_still_woken() {
    let site = Site::new().await;
    let config = BookieConfig { memory_bytes: 16 << 20, ..site.config.clone() };
    let (bookie, ledger) = (site.start_with(config).await.unwrap(), site.ledger().await);
    let (mut writer, mut poller) = (Peer::connect(&bookie).await, Peer::connect(&bookie).await);
    assert_eq!(writer.add(ledger, 0, 10).await, Status::Ok);
    let (entry, previous_lac, timeout_ms) = (None, Some(0), Some(3_600_000));
    let poll = Op::LongPoll { ledger, entry, previous_lac, timeout_ms, piggyback: true };
    poller.0.write_all(&frame(V3, poll).repeat(1200)).await.unwrap();
    poller.send(V3, read(ledger, 0)).await;

    let mut parked = 1200;
    while poller.receive().await.status() == Status::TooManyRequests {
        parked -= 1;
    }
    assert!((16 * 55..16 * 65).contains(&parked), "{parked} polls are parked");
    let fence = Op::Read { ledger, entry: None, fence: Some(KEY) };
    assert_eq!(writer.call(V3, fence).await.status(), Status::Ok);
    for _ in 0..parked {
        assert_eq!(poller.receive().await.status(), Status::Ok);
    }
}

/// Returns how many of its 200 replies a peer gets that reads none until another has been served.
async fn replies_after_a_stall(memory_bytes: usize) -> u64 {
    let site = Site::new().await;
    let bookie =
        site.start_with(BookieConfig { memory_bytes, ..site.config.clone() }).await.unwrap();
    let (mut active, ledger) = (Peer::connect(&bookie).await, site.ledger().await);
    assert_eq!(active.add(ledger, 0, 1 << 20).await, Status::Ok);

    let mut stalled = Peer::connect(&bookie).await;
    stalled.0.write_all(&frame(V2, read(ledger, 0)).repeat(200)).await.unwrap();
    for entry in 1..20 {
        assert_eq!(active.add(ledger, entry, 1 << 20).await, Status::Ok);
        assert_eq!(active.call(V2, read(ledger, entry / 2)).await.status(), Status::Ok);
    }
    let (mut reply, mut replies) = (vec![0; 28 + 32 + (1 << 20)], 0);
    while replies < 200 && stalled.0.read_exact(&mut reply).await.is_ok() {
        replies += 1;
    }
    bookie.stop().await;
    replies
}

#[tokio::test(flavor = "multi_thread")]
async fn a_peer_that_stops_reading_holds_up_no_other() {
    assert_eq!(replies_after_a_stall(256 << 20).await, 200);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_peer_that_stops_reading_is_cut_off_when_others_need_its_memory() {
    assert!(replies_after_a_stall(16 << 20).await < 200);
}

#[tokio::test]
async fn connections_past_the_limit_are_closed_at_once() {
    let site = Site::new().await;
    let config = BookieConfig { max_connections: 2, ..site.config.clone() };
    let bookie = site.start_with(config).await.unwrap();
    let mut peers = [Peer::connect(&bookie).await, Peer::connect(&bookie).await];
    assert_eq!(Peer::connect(&bookie).await.0.read(&mut [0]).await.unwrap(), 0);
    for peer in &mut peers {
        assert_eq!(peer.call(V2, read(0, 0)).await.status(), Status::NoLedger);
    }
    bookie.stop().await;
}
