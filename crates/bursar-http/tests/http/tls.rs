use bursar_http::HttpConfig;
use bursar_interop::HttpReply;
use bursar_runtime::Env;
use bursar_tls::testing::{Authority, Profile};
use bursar_tls::{ClientCertificates, ClientOptions, ServerOptions, TlsClient};
use tokio::io::AsyncWriteExt;

use crate::rig::{Rig, Site, exchange, request, rest_of, until};

#[tokio::test]
async fn https_refuses_plain_text_and_picks_up_a_renewed_certificate() {
    let rig = Rig::new(0).await;
    let [old, new] = ["old", "new"].map(|name| Authority::new(rig.root.path(), name));
    let tls = Some(ServerOptions::new(old.issue("server", Profile::LOOPBACK)));
    let site = Site::start(HttpConfig { tls, ..HttpConfig::default() }, rig.subject()).await;
    let list = request("GET", "ledger/list", &[], "");
    let is_vouched_for = async |authority: &Authority| {
        let client = TlsClient::new(ClientOptions::new(authority.trust())).unwrap();
        let socket = Box::new(site.connect().await);
        let Ok(stream) = client.connect(&Env::system(), "127.0.0.1", socket).await else {
            return false;
        };
        exchange(stream, &list).await.text() == "{}"
    };
    assert!(is_vouched_for(&old).await && !is_vouched_for(&new).await);

    let mut plain = site.connect().await;
    plain.write_all(list.as_bytes()).await.unwrap();
    assert!(!rest_of(plain).await.starts_with(b"HTTP"));

    new.issue("server", Profile::LOOPBACK);
    until("it is renewed", async || is_vouched_for(&new).await).await;
}

#[tokio::test]
async fn a_trust_store_closes_the_port_to_all_without_a_certificate_of_its_own() {
    let rig = Rig::new(0).await;
    let [ours, other] = ["ours", "other"].map(|name| Authority::new(rig.root.path(), name));
    let keys = ours.issue("server", Profile::LOOPBACK);
    let clients = ClientCertificates::Required(ours.trust());
    let tls = Some(ServerOptions { clients, ..ServerOptions::new(keys) });
    let config = HttpConfig { tls, ..HttpConfig::default() };
    let token_file = rig.root.path().join("token");
    std::fs::write(&token_file, "0123456789abcdef").unwrap();
    let with_token = HttpConfig { token_file: Some(token_file), ..config.clone() };
    let with_token = Site::start(with_token, rig.subject()).await;
    let site = Site::start(config, rig.subject()).await;

    let status = async |site: &Site, issuer: Option<&Authority>, path, header| {
        let keys = issuer.map(|issuer| issuer.issue("client", Profile::LOOPBACK));
        let client = TlsClient::new(ClientOptions { keys, ..ClientOptions::new(ours.trust()) });
        let socket = Box::new(site.connect().await);
        let mut stream = client.unwrap().connect(&Env::system(), "127.0.0.1", socket).await.ok()?;
        stream.write_all(request("GET", path, &[header], "").as_bytes()).await.ok()?;
        stream.flush().await.ok()?;
        let reply = rest_of(stream).await;
        (!reply.is_empty()).then(|| HttpReply::parse(&reply).status)
    };
    let (local, remote) = ("Host: localhost", "Host: b0.example");
    assert_eq!(status(&site, None, "/metrics", local).await, None);
    assert_eq!(status(&site, Some(&other), "/metrics", local).await, None);
    assert_eq!(status(&site, Some(&ours), "ledger/list", remote).await, Some(200));
    assert_eq!(status(&site, Some(&ours), "ledger/list", "Origin: null").await, Some(403));
    assert_eq!(status(&with_token, Some(&ours), "/metrics", remote).await, Some(200));
    assert_eq!(status(&with_token, Some(&ours), "ledger/list", remote).await, Some(401));
}
