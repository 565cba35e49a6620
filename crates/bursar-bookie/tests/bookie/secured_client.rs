//! The client library against bookies with TLS and authentication.

mod digest_md5;

use std::sync::Arc;
use std::time::Duration;

use bursar_bookie::{Bookie, BookieConfig, CertificateRoles, Security};
use bursar_client::auth::{AuthError, BookieAuth, ClientAuth, Exchange, Peer, Step};
use bursar_client::{Client, ClientBuilder, Error, LedgerId};
use bursar_metadata::Metadata;
use bursar_runtime::Env;
use bursar_tls::testing::{Authority, Profile};
use bursar_tls::{
    ClientCertificates, ClientOptions, KeyFiles, ServerOptions, TlsClient, TlsServer,
};
use futures::{StreamExt, TryStreamExt};

use crate::rig::Site;

const WRITER: Profile = Profile { unit: Some("0:writer,guest;1:east"), ..Profile::LOOPBACK };

struct Cluster {
    bookies: Vec<Bookie>,
    authority: Authority,
    site: Site,
}

impl Cluster {
    async fn new() -> Self {
        let site = Site::new().await;
        Self { bookies: Vec::new(), authority: Authority::new(&site.path(""), "ca"), site }
    }

    async fn grow(&mut self, count: usize, security: Security) {
        for _ in 0..count {
            let dir = self.site.path(&self.bookies.len().to_string());
            let config = BookieConfig {
                memory_bytes: 16 << 20,
                security: security.clone(),
                ..BookieConfig::new(&dir, &dir)
            };
            let bookie = self.site.start_with(config).await.unwrap();
            bookie.registered().await;
            self.bookies.push(bookie);
        }
    }

    fn tls(&self, name: &str, profile: Profile, clients: ClientCertificates) -> Security {
        let keys = self.authority.issue(name, profile);
        let tls = TlsServer::new(ServerOptions { clients, ..ServerOptions::new(keys) }).unwrap();
        Security { tls: Some(tls), ..Security::default() }
    }

    fn plain_tls(&self) -> Security {
        self.tls("bookie", Profile::LOOPBACK, ClientCertificates::NotAsked)
    }

    fn with_tls(&self, keys: Option<KeyFiles>) -> ClientBuilder {
        let options = ClientOptions { keys, ..ClientOptions::new(self.authority.trust()) };
        Client::builder().tls(TlsClient::new(options).unwrap())
    }

    fn showing(&self, name: &str, profile: Profile) -> ClientBuilder {
        self.with_tls(Some(self.authority.issue(name, profile)))
    }

    async fn connect(&self, builder: ClientBuilder) -> Client {
        let env = Env::system();
        builder.with_metadata(Metadata::open(self.site.store.backend(), &env).await.unwrap(), env)
    }

    /// Writes and reads back a closed ledger, and leaves an open one too.
    async fn exercise(&self, builder: ClientBuilder) -> [LedgerId; 2] {
        let client = self.connect(builder).await;
        let size = self.bookies.len().min(3);
        let create = async || client.create().quorum(size, size, size.min(2)).await.unwrap();
        let payloads = [0, 1, 1024, 16_384, 3 << 20, 5].map(|len| vec![len as u8; len]);
        let (closed, open) = (create().await, create().await);
        for payload in &payloads {
            closed.send(payload).await.unwrap();
        }
        let closed = closed.close().await.unwrap().id;
        let entries = client.open(closed).await.unwrap().read(..).map_ok(|entry| entry.payload);
        assert!(entries.try_collect::<Vec<_>>().await.unwrap() == payloads);
        open.append("open").await.unwrap();
        [closed, open.id()]
    }

    async fn assert_denied(&self, builder: ClientBuilder, ledgers: [LedgerId; 2], cause: &str) {
        let (client, [closed, open]) = (self.connect(builder).await, ledgers);
        let (bookie, size) = (self.bookies[0].id(), self.bookies.len().min(3));
        let append = async |len| {
            let writer = client.create().quorum(size, size, size).await?;
            Ok(writer.append(vec![0; len]).await.map(drop)?)
        };
        let outcomes = [
            append(10).await,
            append(1 << 20).await,
            client.open(closed).await.unwrap().read_entry(0).await.map(drop),
            client.open(closed).await.unwrap().read(..).next().await.unwrap().map(drop),
            client.open(open).await.map(drop),
            client.open(open).recover().await.map(drop),
            client.bookie_info(bookie).await.map(drop),
            client.entries_on(bookie, closed).await.map(drop),
        ];
        for (call, outcome) in outcomes.into_iter().enumerate() {
            let is_named =
                matches!(&outcome, Err(Error::AccessDenied { reason }) if reason.contains(cause));
            assert!(is_named, "call {call} should name {cause:?}: {outcome:?}");
        }
    }
}

#[tokio::test]
async fn with_tls_alone_plain_and_encrypted_clients_mix() {
    let mut cluster = Cluster::new().await;
    cluster.grow(1, cluster.plain_tls()).await;
    cluster.exercise(Client::builder()).await;
    cluster.exercise(cluster.with_tls(None)).await;
    cluster.exercise(cluster.with_tls(None).auth(Arc::new(Word("unasked")))).await;
}

#[tokio::test]
async fn a_client_never_falls_back_to_plain_text_or_trusts_a_bad_certificate() {
    let elsewhere = Profile { hosts: &["elsewhere.example"], ..Profile::LOOPBACK };
    for (profile, cause) in [
        (None, "does not offer TLS"),
        (Some(elsewhere), "not for the host name 127.0.0.1"),
        (Some(Profile { expired: true, ..Profile::LOOPBACK }), "has expired"),
    ] {
        let mut cluster = Cluster::new().await;
        let tls = |profile| cluster.tls("bookie", profile, ClientCertificates::NotAsked);
        cluster.grow(1, profile.map(tls).unwrap_or_default()).await;
        let ledgers = cluster.exercise(Client::builder()).await;
        cluster.assert_denied(cluster.with_tls(None), ledgers, cause).await;
    }
}

#[tokio::test]
async fn a_client_without_the_right_certificate_hears_why_on_every_call() {
    let mut cluster = Cluster::new().await;
    let clients = ClientCertificates::Required(cluster.authority.trust());
    let auth = Arc::new(CertificateRoles(vec!["writer".into()]));
    let tls = cluster.tls("bookie", Profile::LOOPBACK, clients);
    cluster.grow(4, Security { auth: Some(auth), ..tls }).await;
    let ledgers = cluster.exercise(cluster.showing("writer", WRITER)).await;

    let stranger = Authority::new(&cluster.site.path(""), "other").issue("stranger", WRITER);
    let guest = Profile { unit: Some("0:guest,writer"), ..WRITER };
    for (builder, cause) in [
        (Client::builder(), "requires TLS with a client certificate"),
        (cluster.with_tls(None), "requires a client certificate"),
        (cluster.with_tls(Some(stranger)), "does not trust the authority"),
        (cluster.showing("expired", Profile { expired: true, ..WRITER }), "has expired"),
        (cluster.showing("guest", guest), r#"role "guest" is not in authorizedRoles"#),
        (cluster.showing("nobody", Profile::LOOPBACK), "no certificate with a role"),
    ] {
        cluster.assert_denied(builder, ledgers, cause).await;
    }
}

#[tokio::test]
async fn one_bookie_with_a_bad_certificate_is_replaced_like_any_that_fails() {
    let mut cluster = Cluster::new().await;
    let expired = Profile { expired: true, ..Profile::LOOPBACK };
    cluster.grow(1, cluster.tls("expired", expired, ClientCertificates::NotAsked)).await;
    cluster.grow(1, cluster.plain_tls()).await;
    let writer = cluster.connect(cluster.with_tls(None)).await.create().quorum(2, 2, 2).await;
    cluster.grow(1, cluster.plain_tls()).await;
    let writer = writer.unwrap();
    writer.append("stored").await.unwrap();
    let ledger = writer.close().await.unwrap();
    assert!(!ledger.last_fragment().ensemble.contains(cluster.bookies[0].id()));
}

#[tokio::test]
async fn a_tailing_reader_that_is_shut_out_hears_why_instead_of_waiting_for_ever() {
    let mut cluster = Cluster::new().await;
    cluster.grow(1, Security::default()).await;
    let [_, open] = cluster.exercise(Client::builder()).await;
    let client = cluster.connect(Client::builder().append_timeout(Duration::ZERO)).await;
    let mut tail = client.open(open).await.unwrap().tail(1);

    let bookie = cluster.bookies.remove(0);
    let mut config = bookie.monitor().config().clone();
    config.port = bookie.port();
    config.security.auth = Some(Arc::new(Word("new")));
    bookie.stop().await;
    let _secured = cluster.site.start_with(config).await.unwrap();
    let error = tail.next().await.unwrap().unwrap_err();
    assert!(matches!(error, Error::AccessDenied { .. }), "{error}");
}

/// A plug-in as a user might write it: the client sends a word, which must be the bookie's.
#[derive(Clone, Copy, Debug)]
struct Word(&'static str);

struct Listening(Word);

impl ClientAuth for Word {
    fn plugin(&self) -> &str {
        "word"
    }

    fn start(&self, _: &Peer) -> Result<Box<dyn Exchange>, AuthError> {
        Ok(Box::new(*self))
    }
}

impl Exchange for Word {
    fn step(&mut self, _: &[u8]) -> Result<Step, AuthError> {
        Ok(Step::Done(Some(self.0.into())))
    }
}

impl BookieAuth for Word {
    fn plugin(&self) -> &str {
        "word"
    }

    fn start(&self, client: &Peer) -> Result<Option<Box<dyn Exchange>>, AuthError> {
        if !client.encrypted {
            return Err(AuthError::Refused("words are not taken in the clear".into()));
        }
        Ok(Some(Box::new(Listening(*self))))
    }
}

impl Exchange for Listening {
    fn step(&mut self, token: &[u8]) -> Result<Step, AuthError> {
        let is_right = token == self.0.0.as_bytes();
        if is_right { Ok(Step::Done(None)) } else { Err(AuthError::Refused("wrong word".into())) }
    }
}

#[tokio::test]
async fn a_users_own_plug_in_decides_who_is_served() {
    let mut cluster = Cluster::new().await;
    let (right, wrong) = (Arc::new(Word("right")), Arc::new(Word("wrong")));
    cluster.grow(1, Security { auth: Some(right.clone()), ..cluster.plain_tls() }).await;
    let ledgers = cluster.exercise(cluster.with_tls(None).auth(right.clone())).await;
    for (builder, cause) in [
        (cluster.with_tls(None), r#"requires authentication by "word""#),
        (cluster.with_tls(None).auth(wrong), "wrong word"),
        (Client::builder().auth(right), "not taken in the clear"),
    ] {
        cluster.assert_denied(builder, ledgers, cause).await;
    }
}
