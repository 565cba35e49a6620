use std::sync::Arc;

use bursar_bookie::Security;
use bursar_client::Client;
use bursar_sasl::{Jaas, SaslBookie, SaslClient};

use super::Cluster;

const JAAS: &str = r#"
Bookie   { DigestLoginModule required user_app="right" user_guest="right"; };
App      { DigestLoginModule required username="app" password="right"; };
Mistaken { DigestLoginModule required username="app" password="wrong"; };
Guest    { DigestLoginModule required username="guest" password="right"; };
"#;

#[tokio::test]
async fn only_an_allowed_user_with_the_right_password_is_served() {
    let (mut cluster, jaas) = (Cluster::new().await, Jaas::parse("jaas.conf", JAAS).unwrap());
    let auth = Arc::new(SaslBookie::new(&jaas, "Bookie", "app").unwrap());
    cluster.grow(3, Security { auth: Some(auth), ..cluster.plain_tls() }).await;
    let login = |section| Arc::new(SaslClient::for_bookies(&jaas, section).unwrap());

    cluster.exercise(cluster.with_tls(None).auth(login("App"))).await;
    let ledgers = cluster.exercise(Client::builder().auth(login("App"))).await;
    for (client, cause) in [
        (Client::builder(), "requires authentication"),
        (Client::builder().auth(login("Mistaken")), "wrong user name or password"),
        (cluster.with_tls(None).auth(login("Guest")), "saslJaasClientAllowedIds"),
    ] {
        cluster.assert_denied(client, ledgers, cause).await;
    }
}
