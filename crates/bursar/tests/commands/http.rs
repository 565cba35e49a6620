use std::net::TcpListener;
use std::os::unix::fs::MetadataExt;

use bursar_interop::{HttpReply, wait_until};
use bursar_tls::testing::{Authority, Profile};
use serde_json::json;

use crate::support::{Process, Sandbox, seq};

fn with_admin_routes() -> Sandbox {
    let sandbox = Sandbox::with_bookie();
    sandbox.set("httpServerEnabled", "true");
    sandbox.set("httpServerHost", "127.0.0.1");
    sandbox.set("httpServerPort", "0");
    sandbox
}

/// The port in the address that a process prints.
fn port(process: &mut Process, scheme: &str) -> u16 {
    let start = format!("{scheme}://127.0.0.1:");
    let line = process.wait_for(&start);
    line.split_once(&start).unwrap().1.split('/').next().unwrap().parse().unwrap()
}

fn get(port: u16, path: &str) -> HttpReply {
    HttpReply::fetch(port, "GET", path).unwrap()
}

#[test]
fn a_bookie_shows_the_settings_in_use_and_no_secret() {
    let sandbox = with_admin_routes();
    sandbox.file("hunter2-file", "hunter2-hunter2-hunter2\n");
    for (key, value) in [
        ("httpServerTokenPath", "hunter2-file"),
        ("httpServerKeyStorePassword", "hunter2"),
        ("passwd", "hunter2"),
        ("aPluginsOwnKey", "hunter2"),
        ("autoRecoveryDaemonEnabled", "true"),
    ] {
        sandbox.set(key, value);
    }
    let mut bookie = sandbox.spawn("bookie --conf bk_server.conf");
    let port = port(&mut bookie, "http");
    wait_until("it is ready", || get(port, "/api/v1/bookie/is_ready").status == 200);
    let shown = get(port, "/api/v1/config/server_config").json();
    assert!(!shown.to_string().contains("hunter2"), "{shown}");
    let values = ["httpServerHost", "httpServerTokenPath", "aPluginsOwnKey"].map(|key| &shown[key]);
    assert_eq!(json!(values), json!(["127.0.0.1", "(hidden)", "(not used)"]));
    wait_until("its autorecovery is counted", || {
        get(port, "/metrics").text().contains("\nreplication_auditor_NUM_UNDER_REPLICATED_LEDGERS")
    });
}

#[test]
fn without_the_admin_routes_the_prometheus_provider_has_its_own_port() {
    let sandbox = Sandbox::with_bookie();
    let provider = "org.apache.pulsar.metrics.prometheus.bookkeeper.PrometheusMetricsProvider";
    sandbox.set("statsProviderClass", provider);
    sandbox.set("prometheusStatsHttpAddress", "127.0.0.1");
    sandbox.set("prometheusStatsHttpPort", "0");
    for (command, metric) in [("bookie", "\nbookie_SERVER_STATUS "), ("autorecovery", "\nauditor_")]
    {
        let mut process = sandbox.spawn(&format!("{command} --conf bk_server.conf"));
        let port = port(&mut process, "http");
        wait_until(metric, || get(port, "/metrics").text().contains(metric));
        assert_eq!(get(port, "/api/v1/ledger/list").status, 404);
    }
}

#[test]
fn a_taken_port_or_a_bad_key_store_stops_the_start_without_showing_the_password() {
    let sandbox = with_admin_routes();
    let refused = |code, phrase| {
        let outcome = sandbox.run("bookie --conf bk_server.conf");
        outcome.assert_refused(code, &[phrase]);
        assert!(!outcome.stderr().contains("hunter2"));
    };
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    sandbox.set("httpServerPort", &taken.local_addr().unwrap().port().to_string());
    refused(2, "cannot serve HTTP");

    sandbox.set("httpServerPort", "0");
    sandbox.set("httpServerTlsEnable", "true");
    refused(1, "needs httpServerKeyStorePath");
    sandbox.set("httpServerKeyStorePath", "web.key");
    sandbox.set("httpServerKeyStorePassword", "\"hunter2\"");
    refused(1, "httpServerKeyStorePassword=(hidden) is quoted");
    sandbox.set("httpServerKeyStorePassword", "hunter2");
    refused(1, "web.key: cannot be read");

    Authority::new(sandbox.path(), "ca").issue("web", Profile::LOOPBACK);
    sandbox.set("httpServerCertificatePath", "web.crt");
    sandbox.set("httpServerTrustStorePath", "clients.crt");
    refused(1, "clients.crt: cannot be read");
    sandbox.set("httpServerTrustStorePath", "ca.crt");
    port(&mut sandbox.spawn("bookie --conf bk_server.conf"), "https");
}

#[test]
fn a_standalone_prints_the_address_of_its_page() {
    let sandbox = Sandbox::new();
    let mut standalone = sandbox.spawn("standalone --bookies 2");
    let port = port(&mut standalone, "http");
    sandbox.write("", &seq(10));
    assert_eq!(get(port, "/api/v1/ledger/list").status, 401, "other users share loopback");
    let token = sandbox.path().join("bursar-data/http-token").metadata().unwrap();
    assert_eq!((token.mode() & 0o777, token.len()), (0o600, 65));
    let metrics = get(port, "/metrics").text();
    let counts =
        metrics.lines().filter(|line| line.starts_with("bookkeeper_server_ADD_ENTRY_count{"));
    assert_eq!(counts.filter(|line| line.ends_with(r#"success="true"} 10"#)).count(), 2);
    assert_eq!(get(port, "/").text().matches(r#"<a href="?bookie="#).count(), 3);
}
