//! TLS and authentication between clients and bookies, by BookKeeper's keys.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use bursar_bookie::CertificateRoles;
use bursar_sasl::{Jaas, SaslBookie, SaslClient};
use bursar_tls::{
    ClientCertificates, ClientOptions, KeyFiles, Password, Policy, ServerOptions, StoreFile,
    TlsClient, TlsServer,
};
use bursar_transport::auth::{BookieAuth, ClientAuth};

use super::values::Values;

pub const JAAS_FILE: &str = "java.security.auth.login.config";
const TLS: &str = "tlsProviderFactoryClass";
const MUTUAL: &str = "tlsClientAuthentication";
const BOOKIE_AUTH: &str = "bookieAuthProviderFactoryClass";
const CLIENT_AUTH: &str = "clientAuthProviderFactoryClass";
const ROLES: &str = "authorizedRoles";
const ALLOWED_IDS: &str = "saslJaasClientAllowedIds";
const LENIENT: &str = "allowUnauthenticatedClients";

const TLS_CLASS: &str = "org.apache.bookkeeper.tls.TLSContextFactory";
const ROLES_CLASS: &str = "org.apache.bookkeeper.tls.BookieAuthZFactory";
const SASL_BOOKIE_CLASS: &str = "org.apache.bookkeeper.sasl.SASLBookieAuthProviderFactory";
const SASL_CLIENT_CLASS: &str = "org.apache.bookkeeper.sasl.SASLClientProviderFactory";

/// Each key with its effect.
pub const KEYS: &[(&str, &str)] = &[
    (LENIENT, "if true, clients without credentials are served too, and counted"),
    (BOOKIE_AUTH, "whether clients must pass SASL, or have a role in their certificate"),
    ("bookkeeper.sasl.servicename", "the service name in bookies' Kerberos principals"),
    (CLIENT_AUTH, "turns on SASL towards bookies"),
    ("clientKeyStore", "the key shown to bookies, in place of tlsKeyStore"),
    ("clientKeyStorePasswordPath", "the file with the password of the key shown to bookies"),
    ("clientRole", "if system, commands log in to bookies as repair does"),
    ("clientTrustStore", "vouches for bookies, in place of tlsTrustStore"),
    ("clientTrustStorePasswordPath", "the file with the password of what vouches for bookies"),
    (JAAS_FILE, "the JAAS file, with the logins for SASL"),
    ("saslJaasAuditorSectionName", "the JAAS section with which repair logs in to bookies"),
    ("saslJaasBookieSectionName", "the JAAS section with the bookie's principal or users"),
    (ALLOWED_IDS, "the pattern that a SASL client's whole name must match"),
    ("saslJaasClientSectionName", "the JAAS section with which commands log in to bookies"),
    ("tlsCertificatePath", "the certificate chain of a PEM key"),
    (MUTUAL, "if true, clients must use TLS and show a trusted certificate"),
    ("tlsEnabledCipherSuites", "narrows the cipher suites"),
    ("tlsEnabledProtocols", "narrows the TLS versions, of 1.2 and 1.3"),
    ("tlsHostnameVerificationEnabled", "if false, any trusted certificate may be a bookie's"),
    ("tlsKeyStore", "the private key, as PEM, PKCS12 or JKS"),
    ("tlsKeyStorePasswordPath", "the file with its password"),
    (TLS, "turns on TLS, as a bookie and towards bookies"),
    ("tlsTrustStore", "vouches for clients and for other bookies"),
    ("tlsTrustStorePasswordPath", "the file with its password"),
];

/// The same, for those whose repeats grow a list.
pub const LIST_KEYS: &[(&str, &str)] = &[(ROLES, "the certificate roles that are served")];

/// Whether a slip with this key could leave protection off, and so is refused rather than noted.
pub fn guards(key: &str) -> bool {
    KEYS.iter().any(|row| row.0 == key)
        || key.starts_with("zookeeper.")
        || matches!(key, "zkEnableSecurity" | "httpServerTlsEnable" | "httpServerTokenPath")
        || matches!(key, "httpServerTrustLoopback" | "httpServerTrustStorePath")
}

/// Whom a client acts for, which picks its JAAS section.
#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    User,
    /// A bookie, or autorecovery.
    System,
}

/// Whom a bookie serves.
pub fn bookie(values: &Values) -> Result<bursar_bookie::Security> {
    let admit_unauthenticated = switch(values, LENIENT)?;
    let tls = has_tls(values)?.then(|| tls_server(values, admit_unauthenticated)).transpose()?;
    Ok(bursar_bookie::Security { tls, auth: bookie_auth(values)?, admit_unauthenticated })
}

/// How to reach bookies.
pub fn client(values: &Values, role: Role) -> Result<bursar_transport::Security> {
    let tls = has_tls(values)?.then(|| tls_client(values)).transpose()?;
    let sasl = class(values, CLIENT_AUTH, &[SASL_CLIENT_CLASS])?;
    Ok(bursar_transport::Security {
        tls,
        auth: sasl.map(|_| sasl_client(values, role)).transpose()?,
    })
}

/// What a bookie's operator should hear about settings that are sound, but leave a gap.
pub fn warnings(values: &Values) -> Result<Vec<String>> {
    let has_sasl = values.text(BOOKIE_AUTH)?.as_deref() == Some(SASL_BOOKIE_CLASS);
    let lacks_login = has_sasl && class(values, CLIENT_AUTH, &[SASL_CLIENT_CLASS])?.is_none();
    let lacks_trust = has_tls(values)? && client_store(values, "TrustStore")?.is_none();
    let cut_off = |key| format!("without {key} keeps this bookie from copying entries from others");
    let gaps = [
        (
            switch(values, LENIENT)?,
            LENIENT,
            "lets anybody in; remove it once clients have credentials".into(),
        ),
        (lacks_login, BOOKIE_AUTH, cut_off(CLIENT_AUTH)),
        (lacks_trust, TLS, cut_off("tlsTrustStore")),
    ];
    let gaps = gaps.into_iter().filter(|gap| gap.0);
    Ok(gaps.map(|(_, key, effect)| values.error(key, effect).to_string()).collect())
}

/// One line for `--check`.
pub fn describe(security: &bursar_bookie::Security) -> String {
    let tls = match &security.tls {
        None => "no TLS",
        Some(tls) if tls.asks_for_certificates() => "TLS with client certificates",
        Some(_) => "TLS if the client asks",
    };
    let auth = security.auth.as_ref().map(|auth| format!(", {}", auth.plugin()));
    let served = if security.turns_strangers_away() { "authenticated clients" } else { "anybody" };
    format!("{tls}{}; serves {served}", auth.unwrap_or_default())
}

fn has_tls(values: &Values) -> Result<bool> {
    let is_on = class(values, TLS, &[TLS_CLASS])?.is_some();
    if switch(values, MUTUAL)? && !is_on {
        return Err(values.error(MUTUAL, format!("needs {TLS}={TLS_CLASS}")));
    }
    Ok(is_on)
}

fn tls_server(values: &Values, admit_unauthenticated: bool) -> Result<TlsServer> {
    let own = store(values, "tlsKeyStore", "tlsKeyStore")?;
    let keys = keys(values, own.ok_or_else(|| values.error(TLS, "needs tlsKeyStore"))?)?;
    let trust = || {
        let trust = store(values, "tlsTrustStore", "tlsTrustStore")?;
        trust.ok_or_else(|| values.error(MUTUAL, "needs tlsTrustStore"))
    };
    let clients = match (switch(values, MUTUAL)?, admit_unauthenticated) {
        (false, _) => ClientCertificates::NotAsked,
        (true, true) => ClientCertificates::Optional(trust()?),
        (true, false) => ClientCertificates::Required(trust()?),
    };
    TlsServer::new(ServerOptions { keys, clients, policy: policy(values)? }).context("TLS")
}

fn tls_client(values: &Values) -> Result<TlsClient> {
    let keys = client_store(values, "KeyStore")?.map(|store| keys(values, store)).transpose()?;
    if keys.is_none() && switch(values, MUTUAL)? {
        return Err(values.error(MUTUAL, "needs tlsKeyStore"));
    }
    // A bookie needs no trust store to serve. Without one, it knows only its own certificate.
    let own = keys.clone().map(|keys| keys.certificate.map_or(keys.store, StoreFile::new));
    let trust = client_store(values, "TrustStore")?.or(own);
    let options = ClientOptions {
        trust: trust.ok_or_else(|| values.error(TLS, "needs tlsTrustStore"))?,
        keys,
        check_host_name: values.boolean("tlsHostnameVerificationEnabled")? != Some(false),
        policy: policy(values)?,
    };
    TlsClient::new(options).context("TLS")
}

fn policy(values: &Values) -> Result<Policy> {
    Ok(Policy {
        protocols: values.list("tlsEnabledProtocols")?,
        cipher_suites: values.list("tlsEnabledCipherSuites")?,
    })
}

fn keys(values: &Values, store: StoreFile) -> Result<KeyFiles> {
    Ok(KeyFiles { store, certificate: named(values, "tlsCertificatePath")?.map(PathBuf::from) })
}

/// The path and the password each come from the `client` key if it is set, or else the `tls` one.
fn client_store(values: &Values, kind: &str) -> Result<Option<StoreFile>> {
    store(values, &format!("client{kind}"), &format!("tls{kind}"))
}

fn store(values: &Values, key: &str, fallback: &str) -> Result<Option<StoreFile>> {
    let path = |ending: &str| match named(values, &format!("{key}{ending}"))? {
        None => named(values, &format!("{fallback}{ending}")),
        path => Ok(path),
    };
    let password = path("PasswordPath")?.map_or(Password::None, |file| Password::File(file.into()));
    Ok(path("")?.map(|path| StoreFile { path: path.into(), password }))
}

fn bookie_auth(values: &Values) -> Result<Option<Arc<dyn BookieAuth>>> {
    let class = class(values, BOOKIE_AUTH, &[SASL_BOOKIE_CLASS, ROLES_CLASS])?;
    let mut roles = values.list(ROLES)?;
    roles.retain(|role| role != "null");
    match class {
        Some(ROLES_CLASS) if roles.is_empty() => {
            Err(values.error(BOOKIE_AUTH, format!("needs {ROLES}")))
        }
        Some(ROLES_CLASS) if !switch(values, MUTUAL)? => {
            Err(values.error(BOOKIE_AUTH, format!("needs {MUTUAL}=true")))
        }
        Some(ROLES_CLASS) => Ok(Some(Arc::new(CertificateRoles(roles)))),
        _ if !roles.is_empty() => {
            Err(values.error(ROLES, format!("needs {BOOKIE_AUTH}={ROLES_CLASS}")))
        }
        Some(_) => {
            let section = values.text("saslJaasBookieSectionName")?;
            let allowed = values.text(ALLOWED_IDS)?;
            if allowed.is_none() && values.iter().any(|(key, _)| key == ALLOWED_IDS) {
                return Err(values.error(ALLOWED_IDS, "would admit nobody; give it a pattern"));
            }
            Ok(Some(Arc::new(SaslBookie::new(
                &jaas(values, BOOKIE_AUTH)?,
                section.as_deref().unwrap_or("Bookie"),
                allowed.as_deref().unwrap_or(SaslBookie::DEFAULT_ALLOWED_IDS),
            )?)))
        }
        None => Ok(None),
    }
}

/// A file that has only the other role's section serves both.
fn sasl_client(values: &Values, role: Role) -> Result<Arc<dyn ClientAuth>> {
    let jaas = jaas(values, CLIENT_AUTH)?;
    let mut sections = [
        (values.text("saslJaasClientSectionName")?, "BookKeeper"),
        (values.text("saslJaasAuditorSectionName")?, "Auditor"),
    ];
    if role == Role::System || values.text("clientRole")?.as_deref() == Some("system") {
        sections.reverse();
    }
    let [own, other] = sections.each_ref().map(|(named, usual)| named.as_deref().unwrap_or(usual));
    let is_borrowed = sections[0].0.is_none() && !jaas.has(own) && jaas.has(other);
    let client = SaslClient::for_bookies(&jaas, if is_borrowed { other } else { own })?;
    Ok(Arc::new(match values.text("bookkeeper.sasl.servicename")? {
        Some(name) => client.service_name(name),
        None => client,
    }))
}

fn jaas(values: &Values, needed_by: &str) -> Result<Jaas> {
    let path = values.text(JAAS_FILE)?;
    Ok(Jaas::read(path.ok_or_else(|| values.error(needed_by, format!("needs {JAAS_FILE}")))?)?)
}

/// BookKeeper's sample files write "null" for no value.
fn named(values: &Values, key: &str) -> Result<Option<String>> {
    Ok(values.text(key)?.filter(|text| text != "null"))
}

fn class(values: &Values, key: &str, known: &[&'static str]) -> Result<Option<&'static str>> {
    let Some(name) = named(values, key)? else { return Ok(None) };
    let lacking =
        || values.error(key, format!("is a class that Bursar lacks; use {}", known.join(" or ")));
    known.iter().copied().find(|class| *class == name).ok_or_else(lacking).map(Some)
}

fn switch(values: &Values, key: &str) -> Result<bool> {
    Ok(values.boolean(key)? == Some(true))
}
