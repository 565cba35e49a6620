//! The admin routes, the metrics and the status page.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Result;
use bursar_http::HttpConfig;
use bursar_tls::{ClientCertificates, KeyFiles, Password, ServerOptions, StoreFile};

use super::placement;
use super::values::Values;

// BookKeeper's defaults.
const HOST: &str = "0.0.0.0";
const ADMIN_PORT: u64 = 8080;
const METRICS_PORT: u64 = 8000;

/// Each key with its effect.
pub const KEYS: &[(&str, &str)] = &[
    ("httpServerCertificatePath", "the certificate chain of a PEM key for HTTPS"),
    ("httpServerEnabled", "whether to serve the admin routes, the metrics and the status page"),
    ("httpServerHost", "the address to serve them on"),
    ("httpServerKeyStorePassword", "opens httpServerKeyStorePath"),
    ("httpServerKeyStorePath", "the key for HTTPS, as JKS, PKCS12 or PEM"),
    ("httpServerPort", "the port to serve them on"),
    ("httpServerTlsEnable", "whether to serve them over HTTPS"),
    ("httpServerTokenPath", "holds the token that opens the guarded routes to other hosts"),
    ("httpServerTrustLoopback", "if false, this host needs the token too"),
    ("httpServerTrustStorePassword", "opens httpServerTrustStorePath"),
    ("httpServerTrustStorePath", "every HTTPS client needs a certificate that this vouches for"),
    ("prometheusStatsHttpAddress", "the address of the metrics, without httpServerEnabled"),
    ("prometheusStatsHttpEnable", "if false, the metrics get no port of their own"),
    ("prometheusStatsHttpPort", "the port of the metrics, without httpServerEnabled"),
    ("statsProviderClass", "without httpServerEnabled, a Prometheus provider turns on the metrics"),
];

/// A key whose name has one of these holds a secret, or says where one is.
const SECRET_WORDS: &[&str] =
    &["password", "passwd", "secret", "token", "keystore", "keytab", "login", "jaas", "credential"];

/// `None` if no port is asked for. Call it once all other settings have been read.
pub fn read(values: &Values) -> Result<Option<HttpConfig>> {
    let config = |host_key, port_key, port| -> Result<_> {
        let host = values.text(host_key)?.unwrap_or_else(|| HOST.to_owned());
        let port = values.number(port_key, 0..=u16::MAX.into())?.unwrap_or(port) as u16;
        Ok(HttpConfig { host, port, ..HttpConfig::default() })
    };
    if values.boolean("httpServerEnabled")? == Some(true) {
        let config = HttpConfig {
            token_file: values.text("httpServerTokenPath")?.map(PathBuf::from),
            trusts_loopback: values.boolean("httpServerTrustLoopback")? != Some(false),
            tls: tls(values)?,
            placement_fault: placement::check(values).err().map(|fault| fault.to_string()),
            allows_read_only: values.boolean("readOnlyModeEnabled")? != Some(false),
            ..config("httpServerHost", "httpServerPort", ADMIN_PORT)?
        };
        return Ok(Some(HttpConfig { shown_settings: shown(values), ..config }));
    }
    // BookKeeper and Pulsar each have a class of this name.
    let provider = values.text("statsProviderClass")?.unwrap_or_default();
    if !provider.ends_with(".PrometheusMetricsProvider")
        || values.boolean("prometheusStatsHttpEnable")? == Some(false)
    {
        return Ok(None);
    }
    let config = config("prometheusStatsHttpAddress", "prometheusStatsHttpPort", METRICS_PORT)?;
    Ok(Some(HttpConfig { metrics_only: true, ..config }))
}

fn tls(values: &Values) -> Result<Option<ServerOptions>> {
    if values.boolean("httpServerTlsEnable")? != Some(true) {
        return Ok(None);
    }
    let store = |name| -> Result<_> {
        let path = values.text(&format!("httpServer{name}Path"))?;
        let password = values.text(&format!("httpServer{name}Password"))?;
        let password = password.map_or(Password::None, Password::Text);
        Ok(path.map(|path| StoreFile { path: path.into(), password }))
    };
    let missing = || values.error("httpServerTlsEnable", "needs httpServerKeyStorePath");
    let certificate = values.text("httpServerCertificatePath")?.map(PathBuf::from);
    let keys = KeyFiles { store: store("KeyStore")?.ok_or_else(missing)?, certificate };
    let clients = store("TrustStore")?.map(ClientCertificates::Required).unwrap_or_default();
    Ok(Some(ServerOptions { clients, ..ServerOptions::new(keys) }))
}

/// Every key that was given, with its value if that is in use and harmless. Nobody knows what an
/// unused key holds.
fn shown(values: &Values) -> BTreeMap<String, String> {
    let show = |key: &str, written: Vec<&str>| {
        let is_secret = SECRET_WORDS.iter().any(|word| key.to_lowercase().contains(word));
        match written.join(",") {
            _ if is_secret => "(hidden)".to_owned(),
            _ if !values.was_read(key) => "(not used)".to_owned(),
            // As in `user:password@host`.
            value if value.contains('@') => "(hidden)".to_owned(),
            value => value,
        }
    };
    let written = values.iter().map(|(key, lines)| (key, lines.iter().map(|line| &*line.value)));
    written.map(|(key, written)| (key.to_owned(), show(key, written.collect()))).collect()
}

/// What `--check` says of it.
pub fn describe(config: &HttpConfig) -> String {
    let what =
        if config.metrics_only { "metrics" } else { "admin routes, metrics and status page" };
    let scheme = if config.tls.is_some() { "https" } else { "http" };
    format!("{what} on {scheme}://{}:{}", config.host, config.port)
}
