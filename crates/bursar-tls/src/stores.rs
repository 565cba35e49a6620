//! Finds keys and certificates in each kind of store.

use p12_keystore::error::Error as Pkcs12Error;
use p12_keystore::{KeyStore, KeyStoreEntry, Pkcs12Archive, Pkcs12ImportPolicy};
use rustls::pki_types::{CertificateDer, PrivateKeyDer, PrivatePkcs8KeyDer};
use rustls::sign::CertifiedKey;

use crate::files::{Contents, KeyContents};
use crate::{SetupError, pem};

const JKS_MAGIC: [u8; 4] = [0xfe, 0xed, 0xfe, 0xed];

pub(crate) type Chain = Vec<CertificateDer<'static>>;

enum Format {
    Pem,
    Pkcs12,
    Jks,
}

impl Contents {
    fn format(&self) -> Format {
        match self.bytes[..] {
            _ if self.bytes.starts_with(&JKS_MAGIC) => Format::Jks,
            // A DER sequence with a long length, which no text starts with.
            [0x30, 0x80..=0x84, ..] => Format::Pkcs12,
            _ => Format::Pem,
        }
    }

    /// The certificates to trust: at least one.
    pub fn trusted(&self) -> Result<Chain, SetupError> {
        let found = match self.format() {
            Format::Pem => pem::certificates(&self.bytes),
            Format::Pkcs12 => self.pkcs12_certificates(),
            Format::Jks => self.jks_certificates(),
        };
        let found = found.map_err(|problem| SetupError::in_file(&self.path, problem))?;
        if found.is_empty() {
            let problem = "holds no certificate; give a PEM, PKCS12 or JKS file that does";
            return Err(SetupError::in_file(&self.path, problem));
        }
        Ok(found)
    }

    fn locked(&self) -> String {
        let hint = if self.password.is_empty() { "name its password file" } else { "check it" };
        format!("the password does not open it; {hint}")
    }

    fn pkcs12_problem(&self, error: Pkcs12Error) -> String {
        match error {
            Pkcs12Error::MacError(_) => self.locked(),
            other => format!("is not a whole PKCS12 store ({other})"),
        }
    }

    /// As in Java, a key's own certificate is trusted, and the rest of its chain is not.
    fn pkcs12_certificates(&self) -> Result<Chain, String> {
        let archive = Pkcs12Archive::from_pkcs12(&self.bytes, &self.password)
            .map_err(|error| self.pkcs12_problem(error))?;
        let has_keys = !archive.keys.is_empty();
        let trusted = archive
            .certs
            .iter()
            .filter(|bag| !has_keys || bag.trusted || bag.local_key_id.is_some());
        Ok(trusted.map(|bag| bag.cert.as_der().to_vec().into()).collect())
    }

    fn pkcs12_keys(&self) -> Result<Vec<(Vec<u8>, Chain)>, String> {
        let store = KeyStore::from_pkcs12(&self.bytes, &self.password, Pkcs12ImportPolicy::Strict)
            .map_err(|error| self.pkcs12_problem(error))?;
        let keys = store.entries().filter_map(|(_, entry)| {
            let KeyStoreEntry::PrivateKeyChain(entry) = entry else { return None };
            let chain = entry.certs().iter().map(|cert| cert.as_der().to_vec().into());
            Some((entry.key().as_der().to_vec(), chain.collect()))
        });
        Ok(keys.collect())
    }

    /// The library widens each byte to one of Java's characters.
    fn jks_password(&self) -> Vec<u8> {
        self.password.chars().map(|character| character as u8).collect()
    }

    fn jks(&self) -> Result<jks::KeyStore, String> {
        let mut store = jks::KeyStore::new();
        match store.load(&self.bytes[..], &self.jks_password()) {
            Ok(()) => Ok(store),
            Err(jks::KeyStoreError::InvalidDigest) => Err(self.locked()),
            Err(other) => Err(format!("is not a whole JKS store ({other})")),
        }
    }

    fn jks_certificates(&self) -> Result<Chain, String> {
        let store = self.jks()?;
        let certificates = store.aliases().into_iter().filter_map(|alias| {
            let trusted = store.get_trusted_certificate_entry(&alias).ok();
            let of_key = store.get_private_key_entry_certificate_chain(&alias).unwrap_or_default();
            trusted.map(|entry| entry.certificate).or(of_key.into_iter().next())
        });
        Ok(certificates.map(|certificate| certificate.content.into()).collect())
    }

    fn jks_keys(&self) -> Result<Vec<(Vec<u8>, Chain)>, String> {
        let store = self.jks()?;
        let aliases = store.aliases().into_iter().filter(|alias| store.is_private_key_entry(alias));
        let keys = aliases.map(|alias| {
            let entry =
                store.get_private_key_entry(&alias, &self.jks_password()).map_err(|_| {
                    format!("the key {alias:?} has a password of its own; give it the store's")
                })?;
            let chain = entry.certificate_chain.into_iter().map(|cert| cert.content.into());
            Ok((entry.private_key, chain.collect()))
        });
        keys.collect()
    }
}

impl KeyContents {
    /// A key file with its own chain does without a certificate file that is another key's.
    pub fn identity(&self) -> Result<CertifiedKey, SetupError> {
        match &self.certificate {
            Some(named) => self.with(named).or_else(|error| self.with(&self.store).or(Err(error))),
            None => self.with(&self.store),
        }
    }

    fn with(&self, pem_chain: &Contents) -> Result<CertifiedKey, SetupError> {
        let store = &self.store;
        let in_store = |problem: String| SetupError::in_file(&store.path, problem);
        let (key, chain) = match store.format() {
            Format::Pem => {
                let key = pem::key(&store.bytes, &store.password).map_err(in_store)?;
                (key, pem_chain.trusted()?)
            }
            Format::Pkcs12 => store.pkcs12_keys().and_then(only_key).map_err(in_store)?,
            Format::Jks => store.jks_keys().and_then(only_key).map_err(in_store)?,
        };
        let provider = rustls::crypto::aws_lc_rs::default_provider();
        match CertifiedKey::from_der(chain, key, &provider) {
            Ok(certified) => Ok(certified),
            Err(rustls::Error::InconsistentKeys(_)) => {
                Err(in_store("the key is not that of the chain's first certificate".into()))
            }
            Err(rustls::Error::InvalidCertificate(error)) => {
                Err(in_store(format!("its certificate {}", crate::explain::flaw(&error))))
            }
            Err(_) => Err(in_store(
                "the key is not RSA of 2048 bits or more, ECDSA or Ed25519; make a new one".into(),
            )),
        }
    }
}

fn only_key(keys: Vec<(Vec<u8>, Chain)>) -> Result<(PrivateKeyDer<'static>, Chain), String> {
    match <[_; 1]>::try_from(keys) {
        Ok([(key, chain)]) => Ok((PrivatePkcs8KeyDer::from(key).into(), chain)),
        Err(keys) => Err(format!("holds {} private keys; give a store with one", keys.len())),
    }
}
