//! TLS between each system's client and the other's bookie.

use bursar_client::tls::testing::{Authority, Profile};
use bursar_client::tls::{ClientOptions, KeyFiles, Policy, StoreFile, TlsClient};
use bursar_client::{Client, ClientBuilder};
use bursar_interop::{
    Cluster, JavaClient, JavaError, Keytool, Kind, Protocol, assert_every_call_is_denied,
    assert_round_trip, tls_settings, wait_until,
};
use tokio::runtime::Runtime;

const PROTOCOLS: [Protocol; 2] = [Protocol::V2, Protocol::V3];
const WRITER: Profile = Profile { unit: Some("0:writer,guest;1:east"), ..Profile::LOOPBACK };
const GUEST: Profile = Profile { unit: Some("0:guest,writer"), ..WRITER };
const EXPIRED: Profile = Profile { expired: true, ..WRITER };

type Settings = Vec<(String, String)>;

fn with(mut settings: Settings, more: &[(&str, &str)]) -> Settings {
    settings.extend(more.iter().map(|&(key, value)| (key.into(), value.into())));
    settings
}

fn with_roles(settings: Settings) -> Settings {
    let class = ("bookieAuthProviderFactoryClass", "org.apache.bookkeeper.tls.BookieAuthZFactory");
    with(settings, &[class, ("authorizedRoles", "writer")])
}

fn start(kind: Kind, settings: Settings) -> Cluster {
    let mut cluster = Cluster::new(&[kind]);
    for (key, value) in settings {
        cluster.bookies[0].set(&key, value);
    }
    cluster.start();
    cluster
}

fn java(cluster: &Cluster, protocol: Protocol, settings: &Settings) -> JavaClient {
    let settings: Vec<_> = settings.iter().map(|(key, value)| (&**key, &**value)).collect();
    JavaClient::with(&cluster.uri(), protocol, &settings)
}

fn ours(trust: &StoreFile, keys: Option<KeyFiles>) -> ClientBuilder {
    ours_with(ClientOptions { keys, ..ClientOptions::new(trust.clone()) })
}

fn ours_with(options: ClientOptions) -> ClientBuilder {
    let patient = Client::builder().request_timeout(std::time::Duration::from_secs(60));
    patient.tls(TlsClient::new(options).unwrap())
}

#[test]
fn each_client_and_the_other_bookie_share_the_stores_that_keytool_makes() {
    let keytool = Keytool::default();
    let bookie_keys = keytool.self_signed("bookie.jks", "CN=bookie");
    let client_keys = keytool.self_signed("client.p12", "CN=client,OU=0:writer");
    let bookie_trust = keytool.trusting("clients.p12", "client.p12");
    let client_trust = keytool.trusting("bookies.jks", "bookie.jks");
    let bookie = with_roles(tls_settings(Some(&bookie_keys), &bookie_trust, true));

    let cluster = start(Kind::Bursar, bookie.clone());
    for protocol in PROTOCOLS {
        java(&cluster, protocol, &tls_settings(Some(&client_keys), &client_trust, true))
            .round_trip();
    }
    let cluster = start(Kind::Java, bookie);
    Runtime::new().unwrap().block_on(async {
        let client = ours(&client_trust, Some(client_keys)).connect(&cluster.uri()).await;
        assert_round_trip(&client.unwrap()).await;
    });
}

#[test]
fn java_clients_with_and_without_tls_share_our_bookie() {
    let keytool = Keytool::default();
    let authority = Authority::new(keytool.directory(), "ca");
    let (keys, trust) = (authority.issue("bookie", Profile::LOOPBACK), authority.trust());
    let cluster = start(Kind::Bursar, tls_settings(Some(&keys), &trust, false));
    let tls =
        with(tls_settings(None, &trust, false), &[("tlsHostnameVerificationEnabled", "true")]);
    let old = with(tls.clone(), &[("tlsProvider", "JDK"), ("tlsEnabledProtocols", "TLSv1.2")]);
    for protocol in PROTOCOLS {
        for settings in [&tls, &old, &Settings::new()] {
            java(&cluster, protocol, settings).round_trip();
        }
    }
}

#[test]
fn our_bookie_refuses_java_clients_without_the_right_certificate_and_logs_why() {
    let keytool = Keytool::default();
    let authority = Authority::new(keytool.directory(), "ca");
    // Java shows a certificate only if the bookie has named its issuer.
    let elsewhere = Keytool::default();
    let impostor = Authority::new(elsewhere.directory(), "ca");
    let trust = authority.trust();
    let showing = |keys: KeyFiles| tls_settings(Some(&keys), &trust, true);
    let cluster = start(Kind::Bursar, with_roles(showing(authority.issue("bookie", WRITER))));
    let log = cluster.bookies[0].log();

    for protocol in PROTOCOLS {
        let writer = showing(authority.issue("writer", WRITER));
        let ledger = java(&cluster, protocol, &writer).round_trip();
        for (settings, is_told, cause) in [
            (Settings::new(), true, "requires TLS with a client certificate"),
            (showing(authority.issue("guest", GUEST)), true, "is not in authorizedRoles"),
            (tls_settings(None, &trust, false), false, "showed no certificate"),
            (showing(impostor.issue("stranger", WRITER)), false, "not from a trusted authority"),
            (showing(authority.issue("expired", EXPIRED)), false, "has expired"),
        ] {
            let mentions = || log.text().matches(cause).count();
            let before = mentions();
            let errors = java(&cluster, protocol, &settings).assert_is_refused(ledger);
            let unauthorized = JavaError("BKUnauthorizedAccessException".into());
            assert!(!is_told || errors.iter().all(|error| *error == unauthorized), "{errors:?}");
            wait_until(cause, || mentions() > before);
        }
    }
}

#[test]
fn our_client_names_each_refusal_by_a_java_bookie() {
    let keytool = Keytool::default();
    let [authority, other] = ["ca", "other"].map(|name| Authority::new(keytool.directory(), name));
    let (keys, trust) = (authority.issue("bookie", Profile::LOOPBACK), authority.trust());
    let cluster = start(Kind::Java, with_roles(tls_settings(Some(&keys), &trust, true)));
    let showing = |name, profile| ours(&trust, Some(authority.issue(name, profile)));
    Runtime::new().unwrap().block_on(async {
        let connect = async |builder: ClientBuilder| builder.connect(&cluster.uri()).await.unwrap();
        let specimen = assert_round_trip(&connect(showing("writer", WRITER)).await).await;
        for (builder, cause) in [
            (Client::builder(), "this client has no credentials"),
            (ours(&trust, None), "certificate"),
            (ours(&trust, Some(other.issue("stranger", WRITER))), "this end's certificate"),
            (showing("expired", EXPIRED), "expired"),
            (showing("guest", GUEST), "an authorized role"),
            (ours(&other.trust(), None), "not from a trusted authority"),
        ] {
            assert_every_call_is_denied(&connect(builder).await, &specimen, cause).await;
        }
    });
}

#[test]
fn our_client_checks_a_java_bookies_host_name_unless_told_not_to() {
    let keytool = Keytool::default();
    let authority = Authority::new(keytool.directory(), "ca");
    let elsewhere = Profile { hosts: &["elsewhere.example"], ..Profile::LOOPBACK };
    let (keys, trust) = (authority.issue("bookie", elsewhere), authority.trust());
    let cluster = start(Kind::Java, tls_settings(Some(&keys), &trust, false));
    Runtime::new().unwrap().block_on(async {
        let connect = async |builder: ClientBuilder| builder.connect(&cluster.uri()).await.unwrap();
        let lax = ClientOptions { check_host_name: false, ..ClientOptions::new(trust.clone()) };
        let policy = Policy { protocols: vec!["TLSv1.2".into()], ..Policy::default() };
        assert_round_trip(&connect(ours_with(ClientOptions { policy, ..lax.clone() })).await).await;
        let specimen = assert_round_trip(&connect(ours_with(lax)).await).await;
        let strict = connect(ours(&trust, None)).await;
        assert_every_call_is_denied(&strict, &specimen, "not for the host name 127.0.0.1").await;
    });
}
