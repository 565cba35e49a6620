use bursar_http::HttpConfig;
use bursar_runtime::Env;
use bursar_tls::testing::{Authority, Profile};
use bursar_tls::{ClientOptions, ServerOptions, TlsClient};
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
