//! SASL, TLS and ACLs.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use bursar_interop::{Kdc, SecuredZooKeeper, ZooKeeper, digest_section};
use bursar_metadata::conformance::{sample_ledger, soon};
use bursar_metadata::{ConnectOptions, Error, Metadata, Result, ZooKeeperSecurity};
use bursar_runtime::Env;
use bursar_sasl::{Jaas, SaslClient};
use bursar_tls::testing::{Authority, Profile};
use bursar_tls::{ClientOptions, KeyFiles, TlsClient};
use futures::StreamExt;
use zookeeper_client::{self as zk, Acls, CreateMode};

use super::proxy::{Mode, Proxy};
use super::{LONG_SESSION, options};
use crate::sasl::outlive_tickets;

fn login(section: &str) -> SaslClient {
    SaslClient::for_zookeeper(&Jaas::parse("jaas.conf", section).unwrap(), "Client").unwrap()
}

fn password(password: &str) -> SaslClient {
    login(&digest_section("Client", &format!("username=cluster password=\"{password}\"")))
}

fn by_sasl(login: SaslClient) -> ZooKeeperSecurity {
    ZooKeeperSecurity { sasl: Some(Arc::new(login)), tls: None, creator_only: true }
}

fn by_tls(trusted: &Authority, keys: Option<KeyFiles>) -> ZooKeeperSecurity {
    let tls = TlsClient::new(ClientOptions { keys, ..ClientOptions::new(trusted.trust()) });
    ZooKeeperSecurity { sasl: None, tls: Some(tls.unwrap()), creator_only: true }
}

async fn join(uri: &str, zookeeper: ZooKeeperSecurity) -> Result<Metadata> {
    Metadata::connect(uri, ConnectOptions { zookeeper, ..options(LONG_SESSION) }, &Env::system())
        .await
}

/// A refusal is a `Store` error; waiting out the deadline would give `Unreachable`.
#[track_caller]
fn assert_refused<T>(outcome: Result<T>, cause: &str) {
    match outcome.map(drop) {
        Err(Error::Store { reason, .. }) if reason.contains(cause) => {}
        outcome => panic!("expected a refusal that says {cause:?}, not {outcome:?}"),
    }
}

#[tokio::test]
async fn a_stranger_can_neither_read_nor_change_a_ledgers_node() {
    let (kdc, server) = (Kdc::shared(), &SecuredZooKeeper::kerberos().plain);
    let (root, owner) = (server.fresh_root(), kdc.add("owner/one"));
    let uri = server.uri(&root);
    let ours = join(&uri, by_sasl(login(&owner.section("Client")))).await.unwrap();
    let created = ours.create_ledger(sample_ledger()).await.unwrap();

    let stranger = zk::Client::connect(&server.address().to_string()).await.unwrap();
    let (parent, node) = (format!("{root}/00/0000"), format!("{root}/00/0000/L0000"));
    let open = CreateMode::Persistent.with_acls(Acls::anyone_all());
    let attempts = [
        stranger.get_data(&node).await.map(drop),
        stranger.list_children(&parent).await.map(drop),
        stranger.set_data(&node, b"", None).await.map(drop),
        stranger.set_acl(&node, &Acls::anyone_all(), None).await.map(drop),
        stranger.delete(&node, None).await,
        stranger.create(&format!("{parent}/L0001"), b"", &open).await.map(drop),
    ];
    assert_eq!(attempts, [const { Err(zk::Error::NoAuth) }; 6]);
    assert_refused(join(&uri, ZooKeeperSecurity::default()).await, "ACL denies access");
    let other = by_sasl(login(&kdc.add("neighbour").section("Client")));
    assert_refused(join(&uri, other).await, "ACL denies access");

    let colleague = by_sasl(login(&kdc.add("owner/two").section("Client")));
    assert_eq!(join(&uri, colleague).await.unwrap().ledger(0).await, Ok(Some(created)));
}

#[tokio::test]
async fn a_failed_login_is_refused_with_its_cause_and_never_goes_on_without() {
    let kdc = Kdc::shared();
    let [kerberos, digest] =
        [SecuredZooKeeper::kerberos(), SecuredZooKeeper::digest()].map(|server| &server.plain);
    let without_sasl = ZooKeeper::shared();
    let ticket = login(&kdc.add("hopeful").section("Client"));
    let unaccepted = "did not accept the SASL login";
    for (server, security, cause) in [
        (digest, by_sasl(password("wrong")), unaccepted),
        (digest, by_sasl(ticket.clone()), "does not speak Kerberos"),
        (digest, ZooKeeperSecurity::default(), "serves only authenticated clients"),
        (kerberos, by_sasl(password("pässword")), unaccepted),
        (kerberos, by_sasl(ticket.clone().service_principal(&kdc.bookie.name)), unaccepted),
        (
            kerberos,
            by_sasl(ticket.clone().service_name("zk")),
            "zk/localhost@EXAMPLE.COM not found",
        ),
        (kerberos, by_sasl(ticket.clone().canonical_hosts(false)), "zookeeper/127.0.0.1@"),
        (without_sasl, by_sasl(password("pässword")), unaccepted),
        (without_sasl, by_sasl(ticket.clone()), unaccepted),
    ] {
        let security = ZooKeeperSecurity { creator_only: false, ..security };
        assert_refused(join(&server.uri(&server.fresh_root()), security).await, cause);
    }
    let nobodys = ZooKeeperSecurity { creator_only: true, ..ZooKeeperSecurity::default() };
    let uri = without_sasl.uri(&without_sasl.fresh_root());
    assert_refused(join(&uri, nobodys).await, "needs an authenticated session");
}

#[tokio::test]
async fn tls_checks_both_certificates_and_the_host_name() {
    let server = SecuredZooKeeper::kerberos();
    let (ours, uri) = (&server.authority, server.secure_uri(&server.plain.fresh_root()));
    let keys = Some(ours.issue("member", Profile::LOOPBACK));
    join(&uri, by_tls(ours, keys.clone())).await.unwrap();

    let directory = tempfile::tempdir().unwrap();
    let theirs = Authority::new(directory.path(), "stranger-ca");
    let expired = ours.issue("expired", Profile { expired: true, ..Profile::LOOPBACK });
    for (security, cause) in [
        (by_tls(&theirs, keys.clone()), "the server's certificate is not from a trusted authority"),
        (by_tls(ours, None), "certificate"),
        (by_tls(ours, Some(theirs.issue("member", Profile::LOOPBACK))), "this end's certificate"),
        (by_tls(ours, Some(expired)), "this end's certificate"),
        (by_tls(ours, Some(ours.issue("other", Profile::LOOPBACK))), "ACL denies access"),
    ] {
        assert_refused(join(&uri, security).await, cause);
    }
    let by_address = uri.replace("localhost", "127.0.0.1");
    assert_refused(join(&by_address, by_tls(ours, keys.clone())).await, "host name 127.0.0.1");

    let zookeeper = by_tls(ours, keys);
    let hasty = ConnectOptions { zookeeper, ..ConnectOptions::default() };
    let plain_port = Metadata::connect(&server.plain.uri("/ledgers"), hasty, &Env::system()).await;
    let error = plain_port.unwrap_err().to_string();
    assert!(error.contains("secureClientPort"), "{error}");
}

#[tokio::test]
async fn a_server_that_refuses_is_passed_over_for_one_that_does_not() {
    let (good, bad) = (&SecuredZooKeeper::digest().plain, ZooKeeper::shared());
    let uri = format!("zk://{};{}{}", bad.address(), good.address(), good.fresh_root());
    // The order is random.
    for id in 0..6 {
        let ours = join(&uri, by_sasl(password("pässword"))).await.unwrap();
        assert_eq!(ours.create_ledger(sample_ledger()).await.unwrap().value.id, id);
        ours.close().await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn each_connection_and_session_logs_in_again_with_a_new_ticket() {
    let (kdc, server) = (Kdc::shared(), &SecuredZooKeeper::kerberos().plain);
    let (root, proxy) = (server.fresh_root(), Proxy::start(server.address()).await);
    let principal = kdc.add_short_lived("brief", "5s");
    let security = by_sasl(login(&principal.section("Client")));
    let direct = join(&server.uri(&root), security.clone()).await.unwrap();
    let patient = join(&proxy.uri(&root), security.clone()).await.unwrap();
    let options = ConnectOptions { zookeeper: security, ..options(Duration::from_secs(3)) };
    let hasty = Metadata::connect(&proxy.uri(&root), options, &Env::system()).await.unwrap();
    let (kept, lost) = (patient.session().await.unwrap(), hasty.session().await.unwrap());
    let mut watches = [patient.watch_ledger(0), hasty.watch_ledger(0)];
    for watch in &mut watches {
        assert_eq!(watch.next().await, Some(Ok(None)));
    }

    proxy.set_mode(Mode::Cut);
    tokio::task::block_in_place(|| outlive_tickets(&principal, "5s"));
    soon(hasty.session_ended(lost)).await;
    let created = direct.create_ledger(sample_ledger()).await.unwrap();
    proxy.set_mode(Mode::Forward);
    for watch in &mut watches {
        assert_eq!(soon(watch.next()).await, Some(Ok(Some(created.clone()))));
    }
    assert_eq!(patient.session().await, Ok(kept));
    assert_ne!(hasty.session().await.unwrap(), lost);
}

#[tokio::test]
async fn calls_fail_with_the_cause_while_the_login_is_broken_and_work_once_it_is_mended() {
    let (kdc, server) = (Kdc::shared(), &SecuredZooKeeper::kerberos().plain);
    let proxy = Proxy::start(server.address()).await;
    let cache = kdc.kinit(&kdc.add("forgetful"), &[]);
    let zookeeper = by_sasl(login(&bursar_interop::cache_section("Client", &cache)));
    let options = ConnectOptions { zookeeper, ..options(Duration::from_secs(3)) };
    let uri = proxy.uri(&server.fresh_root());
    let ours = Metadata::connect(&uri, options, &Env::system()).await.unwrap();
    let (first, mut watch) = (ours.session().await.unwrap(), ours.watch_ledger(0));
    assert_eq!(watch.next().await, Some(Ok(None)));

    let aside = cache.with_extension("aside");
    fs::rename(&cache, &aside).unwrap();
    proxy.set_mode(Mode::Cut);
    proxy.until(|state| state.connections == 0).await;
    proxy.set_mode(Mode::Forward);
    soon(ours.session_ended(first)).await;
    assert_refused(ours.ledger(0).await, "run kinit");
    assert_refused(watch.next().await.unwrap(), "run kinit");

    fs::rename(&aside, &cache).unwrap();
    while soon(watch.next()).await.unwrap().is_err() {}
    ours.create_ledger(sample_ledger()).await.unwrap();
}
