//! Certificates for tests, as PEM files. Everything here panics on failure.

use std::fs;
use std::path::{Path, PathBuf};

use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, DnType, IsCa, KeyPair};

use crate::{KeyFiles, StoreFile};

/// A certificate authority that keeps its files in one directory.
pub struct Authority {
    dir: PathBuf,
    certificate: PathBuf,
    issuer: CertifiedIssuer<'static, KeyPair>,
}

/// What a certificate says.
#[derive(Clone, Copy, Debug)]
pub struct Profile<'a> {
    /// Its subject alternative names.
    pub hosts: &'a [&'a str],
    /// Its OU.
    pub unit: Option<&'a str>,
    /// Whether it ran out long ago.
    pub expired: bool,
}

impl Profile<'_> {
    /// Good for this machine, as a server or a client.
    pub const LOOPBACK: Self =
        Self { hosts: &["localhost", "127.0.0.1"], unit: None, expired: false };
}

impl Authority {
    /// Writes `<name>.crt`.
    pub fn new(dir: &Path, name: &str) -> Self {
        Self::with(dir, name, IsCa::Ca(BasicConstraints::Unconstrained))
    }

    /// The same, but its certificate says that it is no authority.
    pub fn usurper(dir: &Path, name: &str) -> Self {
        Self::with(dir, name, IsCa::ExplicitNoCa)
    }

    fn with(dir: &Path, name: &str, is_ca: IsCa) -> Self {
        let mut params = CertificateParams::default();
        params.distinguished_name.push(DnType::CommonName, name);
        params.is_ca = is_ca;
        let issuer = CertifiedIssuer::self_signed(params, KeyPair::generate().unwrap()).unwrap();
        let certificate = dir.join(format!("{name}.crt"));
        fs::write(&certificate, issuer.pem()).unwrap();
        Self { dir: dir.to_owned(), certificate, issuer }
    }

    /// Its own certificate.
    pub fn trust(&self) -> StoreFile {
        StoreFile::new(&self.certificate)
    }

    /// Writes `<name>.key` and `<name>.crt`.
    pub fn issue(&self, name: &str, profile: Profile<'_>) -> KeyFiles {
        let hosts: Vec<_> = profile.hosts.iter().map(|&host| host.to_owned()).collect();
        let mut params = CertificateParams::new(hosts).unwrap();
        params.distinguished_name.push(DnType::CommonName, name);
        if let Some(unit) = profile.unit {
            params.distinguished_name.push(DnType::OrganizationalUnitName, unit);
        }
        if profile.expired {
            params.not_after = rcgen::date_time_ymd(2001, 1, 1);
        }
        let key = KeyPair::generate().unwrap();
        let [key_path, path] = ["key", "crt"].map(|end| self.dir.join(format!("{name}.{end}")));
        fs::write(&key_path, key.serialize_pem()).unwrap();
        fs::write(&path, params.signed_by(&key, &self.issuer).unwrap().pem()).unwrap();
        KeyFiles::pem(key_path, path)
    }
}
