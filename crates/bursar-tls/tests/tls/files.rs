use std::fs;

use bursar_tls::testing::{Authority, Profile};
use bursar_tls::{KeyFiles, Password, ServerOptions, StoreFile, TlsServer};
use p12_keystore::{Certificate, KeyStore, KeyStoreEntry, PrivateKey, PrivateKeyChain};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivatePkcs8KeyDer};

use crate::{Site, assert_refused, join};

const PASSWORD: &str = "open sesame";

/// The ways in which an editor or a paste changes a text file.
fn variants(text: &str) -> Vec<Vec<u8>> {
    let utf16 = format!("\u{feff}{text}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let edited = [
        text.trim_end().to_owned(),
        format!("\u{feff}{}", text.replace('\n', "\r\n")),
        format!("\n  {}", text.replace('\n', " \n  ")),
    ];
    edited.into_iter().map(String::into_bytes).chain([utf16]).collect()
}

/// The site's keys in each kind of binary store.
fn stores(site: &Site) -> [Vec<u8>; 2] {
    let key = PrivatePkcs8KeyDer::from_pem_file(&site.keys.store.path).unwrap();
    let key = key.secret_pkcs8_der();
    let own = CertificateDer::from_pem_file(site.keys.certificate.as_ref().unwrap()).unwrap();

    let (chain, mut pkcs12) = ([Certificate::from_der(&own).unwrap()], KeyStore::new());
    let entry = PrivateKeyChain::new(vec![1], PrivateKey::from_der(key).unwrap(), chain);
    pkcs12.add_entry("own", KeyStoreEntry::PrivateKeyChain(entry));
    let pkcs12 = pkcs12.writer(PASSWORD).encryption_iterations(1).mac_iterations(1).write();

    let own = jks::Certificate { cert_type: "X.509".into(), content: own.to_vec() };
    let entry = jks::PrivateKeyEntry {
        creation_time: std::time::UNIX_EPOCH,
        private_key: key.to_vec(),
        certificate_chain: vec![own],
    };
    let (mut store, mut jks) = (jks::KeyStore::new(), Vec::new());
    store.set_private_key_entry("own", entry, PASSWORD.as_bytes()).unwrap();
    store.store(&mut jks, PASSWORD.as_bytes()).unwrap();
    [pkcs12.unwrap(), jks]
}

fn open(site: &Site, bytes: &[u8], password: &[u8]) -> Result<TlsServer, String> {
    let (path, password_path) = (site.dir.path().join("store"), site.dir.path().join("password"));
    fs::write(&path, bytes).unwrap();
    fs::write(&password_path, password).unwrap();
    let store = StoreFile { path, password: Password::File(password_path) };
    let server = TlsServer::new(ServerOptions::new(KeyFiles { store, certificate: None }));
    server.map_err(|error| error.to_string())
}

fn key_and_chain(keys: &KeyFiles) -> String {
    [&keys.store.path, keys.certificate.as_ref().unwrap()]
        .map(|path| fs::read_to_string(path).unwrap())
        .concat()
}

#[tokio::test]
async fn pem_and_password_files_read_the_same_however_they_were_saved() {
    let site = Site::new();
    for pem in variants(&key_and_chain(&site.keys)) {
        join(&site.client(), &open(&site, &pem, b"").unwrap()).await.0.unwrap();
    }
    for store in stores(&site) {
        for password in variants(&format!("{PASSWORD}\n")) {
            join(&site.client(), &open(&site, &store, &password).unwrap()).await.0.unwrap();
        }
    }
}

#[tokio::test]
async fn a_key_with_its_own_chain_passes_over_another_keys_certificate_file() {
    let site = Site::new();
    let path = site.dir.path().join("both.pem");
    fs::write(&path, key_and_chain(&site.authority.issue("other", Profile::LOOPBACK))).unwrap();
    let keys = KeyFiles { store: StoreFile::new(path), ..site.keys.clone() };
    join(&site.client(), &TlsServer::new(ServerOptions::new(keys)).unwrap()).await.0.unwrap();
}

#[test]
fn a_bad_store_is_named_with_its_fault_and_without_its_password() {
    let site = Site::new();
    let assert_fault = |bytes: &[u8], password: &str, fault: &str| {
        let error = open(&site, bytes, password.as_bytes()).unwrap_err();
        assert!(error.contains("/store: ") && error.contains(fault), "{error}");
        assert!(!error.contains("sesame"), "{error}");
    };
    for store in stores(&site) {
        assert_fault(&store, "close sesame", "the password does not open it");
        assert_fault(&store[..store.len() / 2], PASSWORD, "is not a whole");
    }
    let pem = key_and_chain(&site.keys);
    assert_fault(&pem.as_bytes()[..pem.len() - 99], "", "ends in the middle");
    assert_fault(b"", "", "holds no private key");
    assert_fault(&fs::read(&site.keys.store.path).unwrap(), "", "holds no certificate");
    assert_fault(&vec![b' '; 5 << 20], "", "over 4 MiB");
    let other = site.authority.issue("other", Profile::LOOPBACK);
    let mismatched =
        key_and_chain(&KeyFiles { certificate: other.certificate, ..site.keys.clone() });
    assert_fault(mismatched.as_bytes(), "", "the key is not that of");
    assert_eq!(format!("{:?}", Password::Text(PASSWORD.into())), "Text(..)");
}

#[tokio::test]
async fn renewed_keys_are_taken_up_only_once_they_are_whole() {
    let site = Site::new();
    let (client, server) = (site.client(), site.server());
    let shown = async || join(&client, &server).await.0.unwrap().peer_certificates();
    let before = shown().await;
    let renewed = site.authority.issue("renewed", Profile::LOOPBACK);
    let (path, chain) = (site.keys.certificate.as_ref().unwrap(), renewed.certificate.unwrap());

    fs::copy(renewed.store.path, &site.keys.store.path).unwrap();
    assert_eq!(shown().await, before);
    fs::remove_file(path).unwrap();
    assert_eq!(shown().await, before);
    fs::write(path, &fs::read(&chain).unwrap()[..200]).unwrap();
    assert_eq!(shown().await, before);
    fs::copy(&chain, path).unwrap();
    assert_eq!(shown().await, [CertificateDer::from_pem_file(&chain).unwrap().to_vec()]);
}

#[tokio::test]
async fn a_replaced_authority_is_no_longer_trusted() {
    let site = Site::new();
    let (client, server) = (site.client(), site.server());
    join(&client, &server).await.0.unwrap();
    let successor = Authority::new(site.dir.path(), "ca");
    assert_refused(join(&client, &server).await.0, "not from a trusted authority");
    successor.issue("server", Profile::LOOPBACK);
    join(&client, &server).await.0.unwrap();
}
