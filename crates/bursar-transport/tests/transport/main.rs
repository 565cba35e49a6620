//! Connections against a scripted bookie, on a paused clock.

mod network;

use std::sync::Arc;
use std::sync::atomic::{AtomicU16, Ordering};
use std::time::Duration;

use bursar_protocol::{MasterKey, Op, Reply, Request, Status, Wire};
use bursar_transport::{
    Connection, Delivery, Error, Frame, Mailbox, Options, Outcome, Pool, Resolver, Version,
};
use bytes::Bytes;
use network::{Peer, REFUSING_PORT, SOCKET_BUFFER_BYTES, network};
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::time::{Instant, advance, sleep};

const LEDGER: u64 = 7;
const V2: Wire = Wire::V2 { version: 2 };
const TIMEOUT: Duration = Duration::from_secs(5);

fn connect(version: Version) -> (Connection, UnboundedReceiver<Peer>) {
    let (env, peers) = network();
    (Connection::new(&env, "bookie", 3181, version, Options::default()), peers)
}

fn read(entry: u64) -> Op<'static> {
    Op::Read { ledger: LEDGER, entry: Some(entry), fence: None }
}

fn entry(entry: u64, body: &[u8]) -> Reply<'_> {
    Reply::Read { ledger: LEDGER, entry: Some(entry), body, max_lac: None, lac_updated_ms: None }
}

fn body(reply: Result<Frame, Error>) -> Bytes {
    let frame = reply.unwrap();
    let Reply::Read { body, .. } = frame.response().reply else { panic!("{frame:?}") };
    frame.share(body)
}

fn add_frames(entries: &[u64], payload_bytes: usize) -> Bytes {
    let mut frames = Vec::new();
    for &entry in entries {
        let (ledger, key) = (LEDGER, MasterKey::from_password(b""));
        let body = &[&ledger.to_be_bytes()[..], &entry.to_be_bytes(), &vec![0; 16 + payload_bytes]];
        let body = &body.concat();
        let op = Op::Add { ledger, entry, key, body, recovery: false, deferred_sync: false };
        Request { wire: V2, high_priority: false, op }.encode(&mut frames);
    }
    frames.into()
}

/// Lets `duration` pass, while the bookie answers other requests.
async fn stay_busy(connection: &Connection, peer: &mut Peer, duration: Duration) {
    for _ in 0..duration.as_secs() {
        let reply = connection.call(read(99), false);
        let wire = peer.request().await;
        peer.reply(wire, Status::Ok, entry(99, b"")).await;
        reply.await.unwrap();
        sleep(Duration::from_secs(1)).await;
    }
}

#[tokio::test(start_paused = true)]
async fn replies_in_any_order_and_of_any_size_find_their_requests() {
    for version in [Version::V2, Version::V3] {
        let (connection, mut peers) = connect(version);
        let (first, second) = (connection.call(read(0), false), connection.call(read(1), false));
        let mut peer = peers.recv().await.unwrap();
        let wires = [peer.request().await, peer.request().await];
        let large = vec![1; 1 << 20];
        peer.reply(wires[1], Status::Ok, entry(1, &large)).await;
        peer.reply(wires[0], Status::Ok, entry(0, b"small")).await;
        assert_eq!(body(first.await), "small");
        assert_eq!(body(second.await), large);
    }
}

#[tokio::test(start_paused = true)]
async fn equal_keys_are_answered_in_order() {
    let (connection, mut peers) = connect(Version::V2);
    let (first, second) = (connection.call(read(0), false), connection.call(read(0), false));
    let mut peer = peers.recv().await.unwrap();
    peer.reply(V2, Status::Ok, entry(0, b"first")).await;
    peer.reply(V2, Status::Ok, entry(0, b"second")).await;
    assert_eq!([body(first.await), body(second.await)], ["first", "second"]);
}

#[tokio::test(start_paused = true)]
async fn a_late_reply_is_not_taken_for_a_later_requests() {
    for version in [Version::V2, Version::V3] {
        let (connection, mut peers) = connect(version);
        let overdue = connection.call(read(0), false);
        let mut peer = peers.recv().await.unwrap();
        let overdue_wire = peer.request().await;
        stay_busy(&connection, &mut peer, TIMEOUT + Duration::from_secs(1)).await;
        assert_eq!(overdue.await.unwrap_err(), Error::TimedOut);

        let again = connection.call(read(0), false);
        let wire = peer.request().await;
        peer.reply(overdue_wire, Status::NoEntry, entry(0, b"")).await;
        peer.reply(wire, Status::Ok, entry(0, b"fresh")).await;
        assert_eq!(body(again.await), "fresh");
    }
}

#[tokio::test(start_paused = true)]
async fn a_silent_bookie_times_out_and_is_dialled_afresh() {
    let (connection, mut peers) = connect(Version::V2);
    let start = Instant::now();
    assert_eq!(connection.call(read(0), false).await.unwrap_err(), Error::TimedOut);
    assert!((TIMEOUT..=TIMEOUT + TIMEOUT / 5).contains(&start.elapsed()));
    peers.recv().await.unwrap().closed().await;

    let reply = connection.call(read(0), false);
    let mut peer = peers.recv().await.unwrap();
    peer.reply(V2, Status::Ok, entry(0, b"back")).await;
    assert_eq!(body(reply.await), "back");
}

#[tokio::test(start_paused = true)]
async fn a_pause_of_the_process_times_nothing_out() {
    let (connection, mut peers) = connect(Version::V2);
    let reply = connection.call(read(0), false);
    let mut peer = peers.recv().await.unwrap();
    advance(10 * TIMEOUT).await;
    sleep(TIMEOUT / 2).await;
    peer.reply(V2, Status::Ok, entry(0, b"in time")).await;
    assert_eq!(body(reply.await), "in time");
}

#[tokio::test(start_paused = true)]
async fn a_long_poll_gets_its_wait_on_top_of_the_timeout() {
    let (connection, _peers) = connect(Version::V3);
    let (ledger, timeout_ms, start) = (LEDGER, Some(60_000), Instant::now());
    let op = Op::LongPoll { ledger, entry: None, previous_lac: None, timeout_ms, piggyback: true };
    assert_eq!(connection.call(op, false).await.unwrap_err(), Error::TimedOut);
    assert_eq!(start.elapsed().as_secs(), 65);
}

#[tokio::test(start_paused = true)]
async fn a_parked_poll_outlasts_later_requests_and_shares_its_sockets_fate() {
    let (connection, mut peers) = connect(Version::V3);
    let (ledger, timeout_ms) = (LEDGER, Some(60_000));
    let op = Op::LongPoll { ledger, entry: None, previous_lac: None, timeout_ms, piggyback: true };
    let (answered, lost) = (connection.call(op, false), connection.call(op, false));
    let mut peer = peers.recv().await.unwrap();
    let wires = [peer.request().await, peer.request().await];
    stay_busy(&connection, &mut peer, 4 * TIMEOUT).await;
    sleep(4 * TIMEOUT).await;
    peer.reply(wires[0], Status::Ok, entry(0, b"news")).await;
    assert_eq!(body(answered.await), "news");
    drop(peer);
    assert!(matches!(lost.await, Err(Error::Lost(_))));
}

#[tokio::test(start_paused = true)]
async fn every_add_of_a_run_gets_one_outcome() {
    let (connection, mut peers) = connect(Version::V2);
    let (mailbox, entries) = (Mailbox::default(), [0, 2, 3, 5, 6]);
    connection.send_adds(LEDGER, entries, add_frames(&entries, 0), &mailbox, 42);
    let mut peer = peers.recv().await.unwrap();
    for (entry, status) in [(2, Status::Ok), (0, Status::Ok), (3, Status::Io)] {
        peer.request().await;
        peer.reply(V2, status, Reply::Add { ledger: LEDGER, entry }).await;
    }
    drop(peer);
    let mut deliveries = Vec::new();
    while deliveries.len() < 3 {
        mailbox.receive(&mut deliveries).await;
    }
    let [
        Delivery { tag: 42, outcome: Outcome::Added(added) },
        Delivery { tag: 42, outcome: Outcome::Replied(refusal) },
        Delivery { tag: 42, outcome: Outcome::Failed { error: Error::Lost(_), requests: 2 } },
    ] = &deliveries[..]
    else {
        panic!("{deliveries:?}")
    };
    assert_eq!((&added[..], refusal.response().status), (&[2, 0][..], Status::Io));
}

#[tokio::test(start_paused = true)]
async fn frames_that_a_bookie_does_not_read_are_released() {
    let (connection, _peers) = connect(Version::V2);
    let (mailbox, frames) = (Mailbox::default(), add_frames(&[0], 2 * SOCKET_BUFFER_BYTES));
    connection.send_adds(LEDGER, [0], frames.clone(), &mailbox, 0);
    assert!(!frames.is_unique());
    mailbox.receive(&mut Vec::new()).await;
    assert!(frames.is_unique());
}

#[tokio::test(start_paused = true)]
async fn nonsense_from_a_bookie_ends_the_socket() {
    let mut unrequested = Vec::new();
    let response = bursar_protocol::Response { wire: V2, status: Status::Ok, reply: entry(1, b"") };
    response.encode(&mut unrequested);
    for bytes in [&[0x7f, 0xff, 0xff, 0xff][..], &[0, 0, 0, 2, 2, 9], &unrequested] {
        let (connection, mut peers) = connect(Version::V2);
        let reply = connection.call(read(0), false);
        let mut peer = peers.recv().await.unwrap();
        peer.socket.write_all(bytes).await.unwrap();
        assert!(matches!(reply.await, Err(Error::Lost(_))));
        peer.closed().await;
    }
}

struct Moving(Arc<AtomicU16>);

impl Resolver for Moving {
    type Id = char;

    async fn resolve(&self, _: &char) -> Result<(String, u16), String> {
        Ok(("bookie".to_owned(), self.0.load(Ordering::Relaxed)))
    }
}

#[tokio::test(start_paused = true)]
async fn a_pooled_connection_follows_its_bookie_until_the_pool_closes() {
    let ((env, mut peers), port) = (network(), Arc::new(AtomicU16::new(REFUSING_PORT)));
    let pool = Pool::new(env, Moving(port.clone()), Options::default());
    let connection = pool.connection(&'a', Version::V2);
    assert!(matches!(connection.call(read(0), false).await, Err(Error::Connect(_))));

    port.store(2, Ordering::Relaxed);
    let unanswered = connection.call(read(0), false);
    let pooled = pool.connection(&'a', Version::V2).call(read(1), false);
    let mut peer = peers.recv().await.unwrap();
    peer.reply(V2, Status::Ok, entry(1, b"same socket")).await;
    assert_eq!((peer.port, body(pooled.await)), (2, "same socket".into()));

    pool.close().await;
    peer.closed().await;
    assert_eq!(unanswered.await.unwrap_err(), Error::Closed);
    for connection in [connection, pool.connection(&'b', Version::V2)] {
        assert_eq!(connection.call(read(0), false).await.unwrap_err(), Error::Closed);
    }
}
