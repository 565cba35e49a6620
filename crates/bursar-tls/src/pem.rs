//! PEM files, as people save them.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use pkcs8::EncryptedPrivateKeyInfoRef;
use rustls::pki_types::{
    CertificateDer, PrivateKeyDer, PrivatePkcs1KeyDer, PrivatePkcs8KeyDer, PrivateSec1KeyDer,
};

use crate::files;
use crate::stores::Chain;

const OLD_CIPHER: &str =
    "the key is encrypted in an old way; convert it with `openssl pkcs8 -topk8 -v2 aes256`";

/// Each section's label and bytes. White space is ignored, so that pasted text reads the same.
fn sections(bytes: &[u8]) -> Result<Vec<(String, Vec<u8>)>, String> {
    let text = files::text(bytes);
    let sections = text.split("-----BEGIN ").skip(1).map(|section| {
        let cut_short = || "ends in the middle of a PEM section".to_owned();
        let (label, rest) = section.split_once("-----").ok_or_else(cut_short)?;
        let (body, _) = rest.split_once("-----END ").ok_or_else(cut_short)?;
        if body.contains("Proc-Type:") {
            return Err(OLD_CIPHER.to_owned());
        }
        let der = STANDARD.decode(body.split_whitespace().collect::<String>());
        Ok((label.to_owned(), der.map_err(|_| "has a PEM section that is not Base64")?))
    });
    sections.collect()
}

pub(crate) fn certificates(bytes: &[u8]) -> Result<Chain, String> {
    let certificates = sections(bytes)?.into_iter().filter(|(label, _)| label == "CERTIFICATE");
    Ok(certificates.map(|(_, der)| CertificateDer::from(der)).collect())
}

pub(crate) fn key(bytes: &[u8], password: &str) -> Result<PrivateKeyDer<'static>, String> {
    for (label, der) in sections(bytes)? {
        return Ok(match &*label {
            "PRIVATE KEY" => PrivatePkcs8KeyDer::from(der).into(),
            "RSA PRIVATE KEY" => PrivatePkcs1KeyDer::from(der).into(),
            "EC PRIVATE KEY" => PrivateSec1KeyDer::from(der).into(),
            "ENCRYPTED PRIVATE KEY" => decrypt(&der, password)?.into(),
            _ => continue,
        });
    }
    Err("holds no private key; give a PEM, PKCS12 or JKS file that does".into())
}

fn decrypt(der: &[u8], password: &str) -> Result<PrivatePkcs8KeyDer<'static>, String> {
    let encrypted = EncryptedPrivateKeyInfoRef::try_from(der).ok();
    let encrypted = encrypted.filter(|key| key.encryption_algorithm.pbes2().is_some());
    let key = encrypted.ok_or(OLD_CIPHER)?.decrypt(password);
    let key = key.map_err(|_| "the password does not open its key; check the password file")?;
    Ok(key.as_bytes().to_vec().into())
}
