//! Each system's client on the other's bookie, with all of them in a secured ZooKeeper.

use std::net::SocketAddr;

use bursar_client::Client;
use bursar_interop::{
    Kdc, Kind, Log, SecuredZooKeeper, assert_every_call_is_denied, assert_round_trip,
    cache_section, digest_section, tls_settings, wait_until,
};
use bursar_protocol::{LedgerId, MasterKey, Op, Reply, Request, Response, Status, Token, Wire};
use bursar_runtime::Env;
use bursar_sasl::SaslClient;
use bursar_tls::testing::{Authority, Profile};
use bursar_tls::{ClientOptions, TlsClient};
use bursar_transport::Framed;
use bursar_transport::auth::{ClientAuth, Peer, Step};
use futures::future::join_all;

use super::operations::every_operation;
use super::site::{Port, Settings, Site, sasl_bookie, sasl_client, settings};

/// A JAAS section that is refused, with the cause as told by our bookie, and as our client makes
/// it out from Java's.
type Refusal = (&'static str, &'static str, &'static str);

const NO_LOGIN: &str = "requires authentication";
const NOT_ALLOWED: &str = "is not allowed by the bookie's saslJaasClientAllowedIds";

/// Logs in with each `admitted` section, in the clear and inside TLS, and fails to with each
/// `refused` one.
async fn meet_both_ways(site: &Site, admitted: &[&str], refused: &[Refusal]) {
    let authority = Authority::new(site.directory.path(), "ca");
    let (keys, trust) = (authority.issue("bookie", Profile::LOOPBACK), authority.trust());
    let guarded = [sasl_bookie(), tls_settings(Some(&keys), &trust, false)].concat();
    let tls = TlsClient::new(ClientOptions::new(trust.clone())).unwrap();
    let use_our_client = async |cause: fn(&Refusal) -> &'static str| {
        let mut specimen = None;
        for section in admitted {
            assert_round_trip(&site.client(site.logged_in(section).tls(tls.clone())).await).await;
            specimen = Some(assert_round_trip(&site.client(site.logged_in(section)).await).await);
        }
        let specimen = specimen.unwrap();
        let logins = refused.iter().map(|refusal| (site.logged_in(refusal.0), cause(refusal)));
        let all = logins.chain([(Client::builder(), NO_LOGIN)]);
        join_all(all.map(async |(builder, cause)| {
            assert_every_call_is_denied(&site.client(builder).await, &specimen, cause).await;
        }))
        .await;
        specimen
    };

    let mut ours = site.bookie(Kind::Bursar, &guarded).await;
    let specimen = use_our_client(|refusal| refusal.1).await;
    let logins = admitted.iter().flat_map(|section| {
        [sasl_client(section), [sasl_client(section), tls_settings(None, &trust, false)].concat()]
    });
    use_java_client(site, &ours.log(), specimen.closed, &Vec::from_iter(logins), refused);
    assert_unfinished_logins_get_nothing(&site.login(admitted[0]), ours.address(), specimen.open)
        .await;
    assert!(ours.stop().status.success());

    let _theirs = site.bookie(Kind::Java, &guarded).await;
    use_our_client(|refusal| refusal.2).await;
}

/// Now and then, Java's client starts SASL before it has noted its connection. It then asks the KDC
/// for a ticket to its own host, or sends START_TLS in the middle of the exchange. So each first
/// contact is repeated, as long as the bookie's log blames no credentials.
fn use_java_client(
    site: &Site,
    log: &Log,
    closed: LedgerId,
    admitted: &[Settings],
    refused: &[Refusal],
) {
    let jvm = site.java_client();
    let on_both_wires = |login: &Settings| {
        ["true", "false"].map(|v2| {
            let all = [settings(&[("useV2WireProtocol", v2)]), login.clone()].concat();
            site.java_client_beside(&jvm, &all)
        })
    };
    let mentions = |cause: &str| log.text().matches(cause).count();
    let failed_logins = || {
        let is_failed_login = |line: &&str| {
            line.contains("refused") && !line.contains(NO_LOGIN) && !line.contains("in the middle")
        };
        log.text().lines().filter(is_failed_login).count()
    };
    for java in admitted.iter().flat_map(on_both_wires) {
        let (ledger, before) = (java.open(closed, "").unwrap(), failed_logins());
        wait_until("Java's client connects", || {
            let is_served = ledger.read(0..1).is_ok();
            assert_eq!(failed_logins(), before);
            is_served
        });
        java.round_trip();
    }
    let logins = refused.iter().map(|refusal| (sasl_client(refusal.0), refusal.1));
    for (login, cause) in logins.chain([(Settings::new(), NO_LOGIN)]) {
        for java in on_both_wires(&login) {
            let before = mentions(cause);
            wait_until(cause, || {
                java.assert_is_refused(closed);
                mentions(cause) > before
            });
        }
    }
}

/// Sends each operation in place of each of the client's tokens.
async fn assert_unfinished_logins_get_nothing(
    login: &SaslClient,
    bookie: SocketAddr,
    ledger: LedgerId,
) {
    let (host, wire) = (bookie.ip().to_string(), Wire::V3 { txn: 1 });
    for operation in every_operation(ledger, MasterKey::from_password(b"")) {
        'connections: for tokens in 0.. {
            let mut socket =
                Framed::new(Env::system().connect(&host, bookie.port()).await.unwrap());
            let mut exchange = login.start(&Peer::new(&host, bookie.port())).unwrap();
            let mut challenge = Vec::new();
            for _ in 0..tokens {
                let Ok(Step::Continue(token)) = exchange.step(&challenge) else {
                    break 'connections;
                };
                let op = Op::Auth { plugin: "sasl", payload: Token(&token) };
                socket
                    .send(|out| Request { wire, high_priority: false, op }.encode(out))
                    .await
                    .unwrap();
                let frame = socket.peek_frame().await.unwrap().unwrap();
                socket.skip(&frame);
                let Reply::Auth { payload, .. } = Response::decode(&frame).unwrap().reply else {
                    panic!("the bookie sent no token");
                };
                challenge = payload.0.to_vec();
            }
            // With its proof, a DIGEST-MD5 bookie has let the client in.
            if challenge.starts_with(b"rspauth") {
                break;
            }
            socket.send(|out| out.extend(&operation)).await.unwrap();
            let frame = socket.peek_frame().await.unwrap().unwrap();
            assert_eq!(Response::decode(&frame).unwrap().status, Status::Unauthorized);
        }
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn kerberos_works_both_ways_with_keytabs_and_caches_and_inside_tls() {
    let kdc = Kdc::shared();
    let application = kdc.add("bookkeeper-app");
    let jaas = [
        kdc.bookie.section("Bookie"),
        application.section("Client"),
        application.section("BookKeeper"),
        cache_section("Cached", &kdc.kinit(&application, &[])),
        kdc.add("outsider").section("Outsider"),
        digest_section("Password", "username=bookkeeper password=any"),
    ];
    let site = Site::new(SecuredZooKeeper::kerberos(), Port::Plain, &jaas.concat()).await;
    let refused = [
        ("Outsider", NOT_ALLOWED, "does not allow the identity"),
        ("Password", "takes Kerberos tickets", "rejected the credentials"),
    ];
    meet_both_ways(&site, &["BookKeeper", "Cached"], &refused).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn digest_md5_works_both_ways_and_both_systems_set_the_same_acls() {
    // The RFC hashes a password as Latin-1 if it can, and else as UTF-8.
    let users = r#"user_bookkeeper="grüß" user_bookkeeper2="密码\"" user_outsider="x""#;
    let jaas = [
        digest_section("Bookie", users),
        digest_section("Client", r#"username="cluster" password="pässword""#),
        digest_section("BookKeeper", r#"username="bookkeeper" password="grüß""#),
        digest_section("Second", r#"username="bookkeeper2" password="密码\"""#),
        digest_section("Mistaken", r#"username="bookkeeper" password="gruss""#),
        digest_section("Outsider", r#"username="outsider" password="x""#),
    ];
    let site = Site::new(SecuredZooKeeper::digest(), Port::Plain, &jaas.concat()).await;
    let refused = [
        ("Outsider", NOT_ALLOWED, "rejected the credentials"),
        ("Mistaken", "wrong user name or password", "rejected the credentials"),
    ];
    meet_both_ways(&site, &["BookKeeper", "Second"], &refused).await;

    let ledgers =
        site.nodes_of_one_owner().await.iter().filter(|path| path.contains("/L0")).count();
    assert!(ledgers > 20, "{ledgers}");
}

#[tokio::test(flavor = "multi_thread")]
async fn both_systems_share_a_zookeeper_by_one_certificate() {
    let site = Site::new(SecuredZooKeeper::kerberos(), Port::Tls, "").await;
    let _bookie = site.bookie(Kind::Bursar, &Settings::new()).await;
    let (ours, java) = (site.client(Client::builder()).await, site.java_client());
    let our_ledger = assert_round_trip(&ours).await.open;
    assert_eq!(java.recover(our_ledger, "").unwrap().read(1..2), Ok(vec![vec![1]]));
    assert!(ours.delete(java.round_trip()).await.unwrap());
}
