//! Keys and trust stores from the JDK's own `keytool`.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use bursar_client::tls::{KeyFiles, Password, StoreFile};
use tempfile::TempDir;

use crate::sandbox;

const PASSWORD: &str = "open-sesame";

/// Makes stores in a directory of its own, all with one password. A name that ends in `.jks` gives
/// a JKS store, and any other a PKCS12 one.
pub struct Keytool(TempDir);

impl Default for Keytool {
    fn default() -> Self {
        let keytool = Self(sandbox::directory());
        fs::write(keytool.password_file(), format!("{PASSWORD}\n")).expect("a password file");
        keytool
    }
}

impl Keytool {
    /// Where the stores are.
    pub fn directory(&self) -> &Path {
        self.0.path()
    }

    /// Holds every store's password.
    pub fn password_file(&self) -> PathBuf {
        self.directory().join("password")
    }

    /// A store with a new RSA key, and a certificate for this machine that it signed itself.
    pub fn self_signed(&self, name: &str, subject: &str) -> KeyFiles {
        let key = ["-genkeypair", "-alias", "own", "-keyalg", "RSA", "-keysize", "2048"];
        let certificate = ["-dname", subject, "-ext", "san=dns:localhost,ip:127.0.0.1"];
        self.run(name, &[&key[..], &certificate, &["-keypass", PASSWORD]].concat());
        KeyFiles { store: self.store(name), certificate: None }
    }

    /// A trust store with the certificate of the store that [`Self::self_signed`] gave this name.
    pub fn trusting(&self, name: &str, key_store: &str) -> StoreFile {
        let file = format!("{key_store}.crt");
        self.run(key_store, &["-exportcert", "-alias", "own", "-file", &file]);
        self.run(name, &["-importcert", "-noprompt", "-alias", key_store, "-file", &file]);
        self.store(name)
    }

    fn store(&self, name: &str) -> StoreFile {
        StoreFile {
            path: self.directory().join(name),
            password: Password::File(self.password_file()),
        }
    }

    fn run(&self, store: &str, arguments: &[&str]) {
        let kind = if store.ends_with(".jks") { "JKS" } else { "PKCS12" };
        let mut command = Command::new("keytool");
        command.current_dir(self.directory()).arg("-J-XX:TieredStopAtLevel=1").args(arguments);
        command.args(["-keystore", store, "-storetype", kind, "-storepass:file", "password"]);
        let output = sandbox::confine(&mut command).output().expect("keytool starts");
        assert!(output.status.success(), "keytool failed: {output:?}");
    }
}

/// BookKeeper's settings for TLS with these files, which suit bookies and clients alike. With
/// `mutual`, clients show their certificate.
pub fn tls_settings(
    keys: Option<&KeyFiles>,
    trust: &StoreFile,
    mutual: bool,
) -> Vec<(String, String)> {
    let mut settings = vec![
        ("tlsProviderFactoryClass".into(), "org.apache.bookkeeper.tls.TLSContextFactory".into()),
        ("tlsClientAuthentication".into(), mutual.to_string()),
    ];
    let mut set = |key: String, value: &Path| settings.push((key, value.display().to_string()));
    for (key, store) in
        [("tlsKeyStore", keys.map(|keys| &keys.store)), ("tlsTrustStore", Some(trust))]
    {
        let Some(StoreFile { path, password }) = store else { continue };
        let kind = match path.extension().and_then(|ending| ending.to_str()) {
            Some("jks") => "JKS",
            Some("p12") => "PKCS12",
            _ => "PEM",
        };
        set(key.into(), path);
        set(format!("{key}Type"), kind.as_ref());
        if let Password::File(file) = password {
            set(format!("{key}PasswordPath"), file);
        }
    }
    if let Some(chain) = keys.and_then(|keys| keys.certificate.as_ref()) {
        set("tlsCertificatePath".into(), chain);
    }
    settings
}
