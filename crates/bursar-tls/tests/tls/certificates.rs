use bursar_tls::testing::{Authority, Profile};
use bursar_tls::{
    ClientCertificates, ClientOptions, KeyFiles, Policy, ServerOptions, StoreFile, TlsClient,
    TlsServer,
};

use crate::{Site, assert_refused, join};

const EXPIRED: Profile = Profile { expired: true, ..Profile::LOOPBACK };

fn server(keys: KeyFiles) -> TlsServer {
    TlsServer::new(ServerOptions::new(keys)).unwrap()
}

#[tokio::test]
async fn turning_off_the_host_name_check_turns_off_no_other() {
    let site = Site::new();
    let elsewhere = Profile { hosts: &["elsewhere.example"], ..Profile::LOOPBACK };
    let misnamed = server(site.authority.issue("misnamed", elsewhere));
    assert_refused(join(&site.client(), &misnamed).await.0, "not for the host name localhost");

    let lax = ClientOptions { check_host_name: false, ..site.client_options() };
    let lax = TlsClient::new(lax).unwrap();
    join(&lax, &misnamed).await.0.unwrap();
    let expired = server(site.authority.issue("expired", EXPIRED));
    assert_refused(join(&lax, &expired).await.0, "has expired");
    let stranger = Authority::new(site.dir.path(), "other").issue("stranger", Profile::LOOPBACK);
    assert_refused(join(&lax, &server(stranger)).await.0, "not from a trusted authority");
}

#[tokio::test]
async fn a_certificate_in_the_trust_store_passes_by_itself_until_it_expires() {
    let site = Site::new();
    let pinned = |keys: &KeyFiles| StoreFile::new(keys.certificate.as_ref().unwrap());
    let client = |trust, keys| TlsClient::new(ClientOptions { keys, ..ClientOptions::new(trust) });
    let own = site.authority.issue("own", Profile::LOOPBACK);
    let clients = ClientCertificates::Required(pinned(&own));
    let picky = ServerOptions { clients, ..ServerOptions::new(site.keys.clone()) };
    let picky = TlsServer::new(picky).unwrap();

    let (near, far) = join(&client(pinned(&site.keys), Some(own)).unwrap(), &picky).await;
    assert!(near.is_ok() && far.is_ok());
    let sibling = site.authority.issue("sibling", Profile::LOOPBACK);
    let (_, far) = join(&client(pinned(&site.keys), Some(sibling)).unwrap(), &picky).await;
    assert_refused(far, "not from a trusted authority");
    let expired = site.authority.issue("expired", EXPIRED);
    let (near, _) = join(&client(pinned(&expired), None).unwrap(), &server(expired)).await;
    assert_refused(near, "has expired");
}

#[tokio::test]
async fn a_trusted_certificate_that_is_no_authority_vouches_for_no_other() {
    let site = Site::new();
    let usurper = Authority::usurper(site.dir.path(), "peer");
    let signed = usurper.issue("signed", Profile::LOOPBACK);
    let client = TlsClient::new(ClientOptions::new(usurper.trust())).unwrap();
    assert_refused(join(&client, &server(signed.clone())).await.0, "not from a trusted authority");

    let client = TlsClient::new(ClientOptions { keys: Some(signed), ..site.client_options() });
    let clients = ClientCertificates::Required(usurper.trust());
    let picky = TlsServer::new(ServerOptions { clients, ..ServerOptions::new(site.keys.clone()) });
    assert_refused(join(&client.unwrap(), &picky.unwrap()).await.1, "not from a trusted authority");
}

#[tokio::test]
async fn the_fastest_cipher_is_chosen_of_those_that_both_ends_allow() {
    let site = Site::new();
    let policy = |protocol: &[&str], suite: &[&str]| Policy {
        protocols: protocol.iter().map(|&name| name.into()).collect(),
        cipher_suites: suite.iter().map(|&name| name.into()).collect(),
    };
    let client = |policy| TlsClient::new(ClientOptions { policy, ..site.client_options() });
    for (policy, chosen) in [
        (policy(&[], &[]), "TLS13_AES_128_GCM_SHA256"),
        (policy(&["TLSv1.1", "TLSv1.2"], &[]), "TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256"),
        (policy(&[], &["TLS_AES_256_GCM_SHA384"]), "TLS13_AES_256_GCM_SHA384"),
    ] {
        let stream = join(&client(policy).unwrap(), &site.server()).await.0.unwrap();
        assert!(format!("{stream:?}").contains(chosen), "{stream:?}");
    }
    let error = client(policy(&["TLSv1.1"], &[])).unwrap_err();
    assert!(error.to_string().contains("leave nothing to offer"), "{error}");
}
