//! How to get into a secured ZooKeeper. Java takes most of these keys as system properties.

use std::sync::Arc;

use anyhow::Result;
use bursar_metadata::ZooKeeperSecurity;
use bursar_sasl::{Jaas, SaslClient};
use bursar_tls::{ClientOptions, KeyFiles, Password, Policy, StoreFile, TlsClient};

use super::security::JAAS_FILE;
use super::values::Values;

const ACLS: &str = "zkEnableSecurity";
const SECTION: &str = "zookeeper.sasl.clientconfig";
const SECURE: &str = "zookeeper.client.secure";

/// Each key with its effect.
pub const KEYS: &[(&str, &str)] = &[
    (ACLS, "if true, only their creator's identity may use new ZooKeeper nodes"),
    (SECURE, "if true, connections to ZooKeeper use TLS"),
    ("zookeeper.sasl.client", "if false, the JAAS file is not used for ZooKeeper"),
    (
        "zookeeper.sasl.client.canonicalize.hostname",
        "if false, ZooKeeper's principals have the hosts in the URI, with no DNS look-up",
    ),
    ("zookeeper.sasl.client.username", "the service name in ZooKeeper's principals"),
    (SECTION, "the JAAS section that logs in to ZooKeeper"),
    ("zookeeper.server.principal", "the one principal of all ZooKeeper servers"),
    ("zookeeper.ssl.ciphersuites", "the cipher suites offered to ZooKeeper"),
    ("zookeeper.ssl.enabledProtocols", "the TLS versions offered to ZooKeeper"),
    ("zookeeper.ssl.hostnameVerification", "if false, any trusted certificate may be ZooKeeper's"),
    ("zookeeper.ssl.keyStore.location", "the key and certificate shown to ZooKeeper"),
    ("zookeeper.ssl.keyStore.password", "opens that key store"),
    ("zookeeper.ssl.keyStore.passwordPath", "the file with that key store's password"),
    ("zookeeper.ssl.trustStore.location", "the authorities that vouch for ZooKeeper"),
    ("zookeeper.ssl.trustStore.password", "opens that trust store"),
    ("zookeeper.ssl.trustStore.passwordPath", "the file with that trust store's password"),
];

pub fn security(values: &Values) -> Result<ZooKeeperSecurity> {
    let (sasl, tls) = (sasl(values)?, tls(values)?);
    let creator_only = values.boolean(ACLS)? == Some(true);
    if creator_only && sasl.is_none() && tls.as_ref().is_none_or(|tls| tls.keys.is_none()) {
        let problem = format!(
            "needs a ZooKeeper identity; set {JAAS_FILE} to a file with a Client section, or use \
             TLS with zookeeper.ssl.keyStore.location"
        );
        return Err(values.error(ACLS, problem));
    }
    Ok(ZooKeeperSecurity {
        sasl: sasl.map(|sasl| Arc::new(sasl) as _),
        tls: tls.map(TlsClient::new).transpose()?,
        creator_only,
    })
}

fn sasl(values: &Values) -> Result<Option<SaslClient>> {
    if values.boolean("zookeeper.sasl.client")? == Some(false) {
        return Ok(None);
    }
    let (jaas, named) =
        (values.text(JAAS_FILE)?.map(Jaas::read).transpose()?, values.text(SECTION)?);
    let mut client = match (&jaas, named.as_deref()) {
        (Some(jaas), Some(section)) => SaslClient::for_zookeeper(jaas, section)?,
        (Some(jaas), None) if jaas.has("Client") => SaslClient::for_zookeeper(jaas, "Client")?,
        (None, Some(_)) => return Err(values.error(SECTION, format!("needs {JAAS_FILE}"))),
        _ => return Ok(None),
    };
    if let Some(name) = values.text("zookeeper.sasl.client.username")? {
        client = client.service_name(name);
    }
    if let Some(principal) = values.text("zookeeper.server.principal")? {
        client = client.service_principal(principal);
    }
    if let Some(canonical) = values.boolean("zookeeper.sasl.client.canonicalize.hostname")? {
        client = client.canonical_hosts(canonical);
    }
    Ok(Some(client))
}

fn tls(values: &Values) -> Result<Option<ClientOptions>> {
    if values.boolean(SECURE)? != Some(true) {
        return Ok(None);
    }
    let untrusting = || values.error(SECURE, "needs zookeeper.ssl.trustStore.location");
    Ok(Some(ClientOptions {
        trust: store(values, "trustStore")?.ok_or_else(untrusting)?,
        keys: store(values, "keyStore")?.map(|store| KeyFiles { store, certificate: None }),
        check_host_name: values.boolean("zookeeper.ssl.hostnameVerification")? != Some(false),
        policy: Policy {
            protocols: values.list("zookeeper.ssl.enabledProtocols")?,
            cipher_suites: values.list("zookeeper.ssl.ciphersuites")?,
        },
    }))
}

fn store(values: &Values, kind: &str) -> Result<Option<StoreFile>> {
    let text = |part| values.text(&format!("zookeeper.ssl.{kind}.{part}"));
    let Some(path) = text("location")? else { return Ok(None) };
    let password = match text("passwordPath")? {
        Some(file) => Password::File(file.into()),
        None => text("password")?.map_or(Password::None, Password::Text),
    };
    Ok(Some(StoreFile { path: path.into(), password }))
}
