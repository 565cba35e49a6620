//! TLS and authentication, frame by frame.

use std::sync::Arc;

use bursar_bookie::{Bookie, BookieConfig, Security};
use bursar_protocol::{LedgerId, Op, Reply, Response, Status, Token, Wire};
use bursar_runtime::Env;
use bursar_tls::testing::{Authority, Profile};
use bursar_tls::{ClientCertificates, ClientOptions, ServerOptions, TlsClient, TlsServer};
use bursar_transport::Framed;
use bursar_transport::auth::{self, AuthError, BookieAuth, Exchange, Step};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::operations::every_operation;
use crate::rig::{KEY, Peer, Site, V2, V3, frame, read};

/// Expects "hello", and then "friend".
#[derive(Debug)]
struct Doorman;

impl BookieAuth for Doorman {
    fn plugin(&self) -> &str {
        "doorman"
    }

    fn start(&self, client: &auth::Peer) -> Result<Option<Box<dyn Exchange>>, AuthError> {
        assert_eq!(client.host, "127.0.0.1");
        Ok(Some(Box::new(Self)))
    }
}

impl Exchange for Doorman {
    fn step(&mut self, token: &[u8]) -> Result<Step, AuthError> {
        match token {
            b"hello" => Ok(Step::Continue(b"who?".to_vec())),
            b"friend" => Ok(Step::Done(None)),
            _ => Err(AuthError::Refused("not a friend".into())),
        }
    }
}

fn say(word: &str) -> Op<'_> {
    Op::Auth { plugin: "doorman", payload: Token(word.as_bytes()) }
}

const CHALLENGE: Reply = Reply::Auth { plugin: "doorman", payload: Token(b"who?") };

struct Guarded {
    bookie: Bookie,
    client: TlsClient,
    ledger: LedgerId,
    site: Site,
}

impl Guarded {
    /// Offers TLS, and asks for `Doorman`'s words.
    async fn start(adjust: impl FnOnce(&mut BookieConfig, &Authority)) -> Self {
        let mut site = Site::new().await;
        let authority = Authority::new(&site.path(""), "ca");
        let tls = TlsServer::new(ServerOptions::new(authority.issue("bookie", Profile::LOOPBACK)));
        site.config.security =
            Security { tls: tls.ok(), auth: Some(Arc::new(Doorman)), ..Security::default() };
        adjust(&mut site.config, &authority);
        let client = TlsClient::new(ClientOptions::new(authority.trust())).unwrap();
        Self { bookie: site.start().await, client, ledger: site.ledger().await, site }
    }

    async fn peer(&self) -> Peer {
        Peer::connect(&self.bookie).await
    }

    async fn friend(&self, wire: Wire) -> Peer {
        let mut peer = self.peer().await;
        assert_eq!(peer.call(wire, say("hello")).await.response().reply, CHALLENGE);
        peer.send(wire, say("friend")).await;
        peer
    }

    async fn assert_untouched(&self) {
        let answer = self.friend(V3).await.call(V3, read(self.ledger, 0)).await;
        assert_eq!(answer.status(), Status::NoLedger);
    }
}

/// Sends `frames`, whose last must be refused, and returns the reason that the bookie then gives.
async fn refusal(mut peer: Peer, frames: &[&[u8]], replies_before: usize) -> String {
    peer.0.write_all(&frames.concat()).await.unwrap();
    for _ in 0..replies_before {
        assert_eq!(peer.receive().await.status(), Status::Ok);
    }
    assert_eq!(peer.receive().await.status(), Status::Unauthorized);
    match peer.call(V3, say("friend")).await.response() {
        Response { status: Status::Unauthorized, reply: Reply::Auth { payload, .. }, .. } => {
            String::from_utf8(payload.0.to_vec()).unwrap()
        }
        other => panic!("{other:?}"),
    }
}

#[tokio::test]
async fn every_operation_is_refused_before_and_in_the_middle_of_the_handshake() {
    let guarded = Guarded::start(|_, _| {}).await;
    let (hello, start_tls) = (frame(V3, say("hello")), frame(V3, Op::StartTls));
    let stranger = frame(V3, say("stranger"));
    for operation in every_operation(guarded.ledger, KEY) {
        for (frames, replies_before, cause) in [
            (&[&operation[..]][..], 0, "requires authentication"),
            (&[&hello, &operation], 1, "in the middle of authentication"),
            (&[&start_tls, &operation], 1, "in plain text behind START_TLS"),
            (&[&start_tls, &hello, &operation], 1, "in plain text behind START_TLS"),
        ] {
            let reason = refusal(guarded.peer().await, frames, replies_before).await;
            assert!(reason.contains(cause), "{reason}");
        }
        let mut peer = guarded.peer().await;
        peer.0.write_all(&stranger).await.unwrap();
        assert_eq!(peer.receive().await.status(), Status::Unauthorized);
        assert_eq!(refusal(peer, &[&operation], 0).await, "not a friend");
    }
    guarded.assert_untouched().await;
}

#[tokio::test]
async fn every_operation_is_refused_without_tls_where_certificates_are_required() {
    let guarded = Guarded::start(|config, authority| {
        let clients = ClientCertificates::Required(authority.trust());
        let keys = authority.issue("bookie", Profile::LOOPBACK);
        let tls = TlsServer::new(ServerOptions { clients, ..ServerOptions::new(keys) });
        config.security = Security { tls: tls.ok(), ..Security::default() };
    })
    .await;
    for operation in every_operation(guarded.ledger, KEY) {
        let reason = refusal(guarded.peer().await, &[&operation], 0).await;
        assert!(reason.contains("requires TLS with a client certificate"), "{reason}");
    }
}

#[tokio::test]
async fn one_token_sent_with_start_tls_is_answered_inside_tls_and_a_second_is_refused() {
    let guarded = Guarded::start(|_, _| {}).await;
    let start_tls = frame(V3, Op::StartTls);
    for wire in [V2, V3] {
        let (mut peer, hello) = (guarded.peer().await, frame(wire, say("hello")));
        peer.0.write_all(&[&start_tls[..], &hello].concat()).await.unwrap();
        assert_eq!(peer.receive().await.response().reply, Reply::StartTls);
        let stream = guarded.client.connect(&Env::system(), "localhost", Box::new(peer.0)).await;
        let mut inside = Framed::new(Box::new(stream.unwrap()));
        let challenge = inside.peek_frame().await.unwrap().unwrap();
        assert_eq!(Response::decode(&challenge).unwrap().reply, CHALLENGE);
        inside.skip(&challenge);
        let requests = [frame(wire, say("friend")), frame(wire, read(guarded.ledger, 0))];
        inside.send(|out| *out = requests.concat()).await.unwrap();
        let answer = inside.peek_frame().await.unwrap().unwrap();
        assert_eq!(Response::decode(&answer).unwrap().status, Status::NoLedger);
    }
    let frames = [&start_tls[..], &frame(V3, say("hello")), &frame(V3, say("friend"))];
    assert!(refusal(guarded.peer().await, &frames, 1).await.contains("behind START_TLS"));
}

#[tokio::test]
async fn the_probe_of_a_client_that_has_waited_for_a_token_does_not_end_the_exchange() {
    let guarded = Guarded::start(|_, _| {}).await;
    let mut peer = guarded.peer().await;
    peer.send(V3, say("hello")).await;
    peer.send(V3, Op::Auth { plugin: "probe", payload: Token(b"") }).await;
    assert_eq!(peer.receive().await.response().reply, CHALLENGE);
    assert_eq!(peer.receive().await.status(), Status::Unauthorized);
    peer.send(V3, say("friend")).await;
    assert_eq!(peer.add(guarded.ledger, 0, 10).await, Status::Ok);
}

#[tokio::test]
async fn a_large_frame_is_refused_by_its_length_until_the_client_is_known() {
    let guarded = Guarded::start(|_, _| {}).await;
    let mut stranger = guarded.peer().await;
    stranger.0.write_u32(100_000).await.unwrap();
    assert_eq!(stranger.receive().await.status(), Status::Unauthorized);
    assert_eq!(stranger.0.read(&mut [0]).await.unwrap(), 0);
    assert_eq!(guarded.friend(V2).await.add(guarded.ledger, 0, 100_000).await, Status::Ok);
}

#[tokio::test]
async fn a_client_that_does_not_authenticate_in_time_is_dropped() {
    let guarded = Guarded::start(|_, _| {}).await;
    let (mut friend, mut dawdler) = (guarded.friend(V2).await, guarded.peer().await);
    assert_eq!(friend.add(guarded.ledger, 0, 10).await, Status::Ok);
    dawdler.call(V3, say("hello")).await;
    tokio::time::pause();
    assert_eq!(dawdler.0.read(&mut [0]).await.unwrap(), 0);
    tokio::time::resume();
    assert_eq!(friend.add(guarded.ledger, 1, 10).await, Status::Ok);
}

#[tokio::test]
async fn silent_strangers_give_up_their_places_to_a_client_with_credentials() {
    let guarded = Guarded::start(|config, _| config.max_connections = 3).await;
    let mut early = guarded.friend(V2).await;
    assert_eq!(early.add(guarded.ledger, 0, 10).await, Status::Ok);
    let mut strangers = Vec::new();
    for _ in 0..10 {
        strangers.push(guarded.peer().await);
    }
    assert_eq!(guarded.friend(V2).await.add(guarded.ledger, 1, 10).await, Status::Ok);
    assert_eq!(early.add(guarded.ledger, 2, 10).await, Status::Ok);
    assert_eq!(strangers[0].0.read(&mut [0]).await.unwrap(), 0);
}

#[tokio::test]
async fn while_a_cluster_is_being_secured_strangers_are_counted_and_wrong_words_still_refused() {
    let guarded = Guarded::start(|config, _| config.security.admit_unauthenticated = true).await;
    let (ledger, monitor) = (guarded.ledger, guarded.bookie.monitor());
    assert_eq!(guarded.friend(V2).await.add(ledger, 0, 10).await, Status::Ok);
    assert_eq!(monitor.metrics().unauthenticated_connections.get(), 0);
    assert_eq!(guarded.peer().await.add(ledger, 1, 10).await, Status::Ok);
    assert_eq!(guarded.peer().await.add(ledger, 2, 100_000).await, Status::Ok);
    assert_eq!(monitor.metrics().unauthenticated_connections.get(), 2);
    assert_eq!(refusal(guarded.peer().await, &[&frame(V3, say("foe"))], 0).await, "not a friend");
}

#[tokio::test]
async fn tls_buffers_count_against_the_memory_cap() {
    let config = Guarded::start(|_, _| {}).await.site.config;
    let plain = BookieConfig { security: Security::default(), ..config.clone() };
    assert_eq!((plain.connection_limit(), config.connection_limit()), (256, 85));
}
