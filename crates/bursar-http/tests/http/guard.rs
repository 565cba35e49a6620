use std::fs;

use bursar_http::{HttpConfig, HttpPort};
use bursar_runtime::Env;

use crate::rig::{Rig, Site, exchange, request};

const TOKEN: &str = "0123456789abcdef-first";
const BEARER: &str = "Authorization: Bearer 0123456789abcdef-first";
const PROXIED: &str = "X-Forwarded-For: 192.0.2.1";

const GUARDED: &[(&str, &str)] = &[
    ("GET", "config/server_config"),
    ("PUT", "config/server_config"),
    ("DELETE", "ledger/delete?ledger_id=0"),
    ("GET", "ledger/list"),
    ("GET", "ledger/metadata?ledger_id=0"),
    ("GET", "ledger/read?ledger_id=0"),
    ("GET", "bookie/sanity"),
    ("HEAD", "bookie/sanity"),
    ("PUT", "bookie/state/readonly"),
    ("GET", "bookie/last_log_mark"),
    ("GET", "bookie/list_disk_file"),
    ("PUT", "bookie/expand_storage"),
    ("PUT", "bookie/gc"),
    ("PUT", "bookie/gc/suspend_compaction"),
    ("PUT", "bookie/gc/resume_compaction"),
    ("GET", "bookie/entry_location_compact"),
    ("PUT", "bookie/entry_location_compact"),
    ("PUT", "autorecovery/status?enabled=false"),
    ("PUT", "autorecovery/bookie"),
    ("GET", "autorecovery/list_under_replicated_ledger"),
    ("PUT", "autorecovery/trigger_audit"),
    ("GET", "autorecovery/lost_bookie_recovery_delay"),
    ("PUT", "autorecovery/lost_bookie_recovery_delay"),
    ("PUT", "autorecovery/decommission"),
];

async fn status(site: &Site, headers: &[&str]) -> u16 {
    exchange(site.connect().await, &request("GET", "ledger/list", headers, "")).await.status
}

async fn with_token(rig: &Rig, trusts_loopback: bool) -> Site {
    let path = rig.root.path().join("token");
    fs::write(&path, format!("\u{feff}{TOKEN} \r\n")).unwrap();
    let config = HttpConfig { token_file: Some(path), trusts_loopback, ..HttpConfig::default() };
    Site::start(config, rig.subject()).await
}

/// Only Linux has the rest of 127/8 on its loopback interface.
#[cfg(target_os = "linux")]
#[tokio::test]
async fn another_peer_gets_health_and_metrics_and_the_rest_only_with_the_token() {
    let rig = Rig::new(1).await;
    let ledger = rig.ledger(&["b0"], &["kept"]).await;
    let ask = async |site: &Site, method, path, headers: &[&str]| {
        let socket = site.connect_from([127, 0, 0, 6].into()).await;
        exchange(socket, &request(method, path, headers, "")).await.status
    };
    let (bare, secured) = (rig.serve().await, with_token(&rig, true).await);
    for path in ["/", "/heartbeat", "/metrics", "bookie/state", "bookie/is_ready", "bookie/info"] {
        assert_eq!(ask(&bare, "GET", path, &["Host: 10.0.0.7:8000"]).await, 200, "{path}");
    }
    for (method, path) in GUARDED {
        assert_eq!(ask(&bare, method, path, &[]).await, 403, "{method} {path}");
        assert_eq!(ask(&bare, method, path, &[BEARER]).await, 403, "{method} {path}");
        assert_eq!(ask(&secured, method, path, &[]).await, 401, "{method} {path}");
    }
    assert!(rig.admin.client().ledger_metadata(ledger).await.is_ok());
    assert_eq!(ask(&secured, "GET", "ledger/list", &[BEARER, "Host: b0.example"]).await, 200);
}

#[tokio::test]
async fn no_page_in_a_browser_reaches_a_guarded_route_even_with_the_token() {
    let rig = Rig::new(1).await;
    let site = with_token(&rig, true).await;
    for mark in [
        "Origin: https://other.example",
        "Origin: null",
        "Origin: http://localhost:3000",
        "Referer: http://other.example/",
        "Sec-Fetch-Site: cross-site",
        "Sec-Fetch-Site: same-site",
    ] {
        for (method, path) in GUARDED {
            let reply =
                exchange(site.connect().await, &request(method, path, &[mark, BEARER], "")).await;
            assert_eq!(reply.status, 403, "{mark} {method} {path}");
            assert_eq!(reply.header("access-control-allow-origin"), None);
        }
    }
    assert_eq!(status(&site, &["Sec-Fetch-Site: none"]).await, 200, "an address that was typed");
}

#[tokio::test]
async fn a_form_cannot_change_anything() {
    let rig = Rig::new(1).await;
    let site = rig.serve().await;
    for (_, path) in GUARDED {
        let status = site.ask("POST", path, r#"{"readOnly": true}"#).await.status;
        assert!(matches!(status, 404 | 405), "{path}: {status}");
    }
}

#[tokio::test]
async fn a_name_that_was_pointed_at_loopback_is_refused() {
    let site = Rig::new(0).await.serve().await;
    for host in ["other.example", "localhost.other.example", "127.0.0.1.other.example", "0.0.0.0"] {
        assert_eq!(status(&site, &[&format!("Host: {host}:8080")]).await, 403, "{host}");
    }
    for host in ["localhost", "LOCALHOST:80", "127.0.0.1:8080", "[::1]:8080"] {
        assert_eq!(status(&site, &[&format!("Host: {host}")]).await, 200, "{host}");
    }
}

#[tokio::test]
async fn a_proxy_on_this_host_does_not_make_its_callers_local() {
    let rig = Rig::new(0).await;
    let (bare, strict) = (rig.serve().await, with_token(&rig, false).await);
    for mark in [PROXIED, "Forwarded: for=192.0.2.1", "Via: 1.1 proxy", "X-Real-IP: 192.0.2.1"] {
        assert_eq!(status(&bare, &[mark]).await, 403, "{mark}");
    }
    let as_nginx = request("GET", "ledger/list", &[], "").replace("HTTP/1.1", "HTTP/1.0");
    assert_eq!(exchange(bare.connect().await, &as_nginx).await.status, 403);
    // One that leaves no mark needs the setting.
    assert_eq!((status(&strict, &[]).await, status(&strict, &[BEARER]).await), (401, 200));
}

#[tokio::test]
async fn only_the_whole_token_that_is_now_in_the_file_opens_a_route() {
    let rig = Rig::new(0).await;
    let (site, file) = (with_token(&rig, true).await, rig.root.path().join("token"));
    assert_eq!(status(&site, &[PROXIED, BEARER]).await, 200);
    assert_eq!(status(&site, &[]).await, 200, "loopback needs none");
    for wrong in ["", &TOKEN[..16], &format!("{TOKEN}0"), &TOKEN.to_uppercase()] {
        assert_eq!(status(&site, &[PROXIED, &format!("Authorization: Bearer {wrong}")]).await, 401);
    }
    fs::write(&file, "0123456789abcdef-second").unwrap();
    assert_eq!(status(&site, &[PROXIED, BEARER]).await, 401);
    assert_eq!(status(&site, &[PROXIED, &BEARER.replace("first", "second")]).await, 200);
    fs::write(&file, "").unwrap();
    assert_eq!(status(&site, &[PROXIED, "Authorization: Bearer  "]).await, 401);
    assert_eq!(status(&site, &[PROXIED, &BEARER.replace("first", "second")]).await, 401);
}

#[tokio::test]
async fn an_unfit_token_file_stops_the_start_and_is_not_quoted() {
    let root = tempfile::TempDir::new().unwrap();
    let path = root.path().join("token");
    for (text, problem) in [
        (None, "cannot be read"),
        (Some("hunter2".to_owned()), "at least 16"),
        (Some("hunter2 hunter2 hunter2".to_owned()), "one word"),
        (Some("hunter2".repeat(600)), "over 4 KiB"),
    ] {
        text.inspect(|text| fs::write(&path, text).unwrap());
        let config = HttpConfig { token_file: Some(path.clone()), ..HttpConfig::default() };
        let error = HttpPort::bind(config, &Env::system()).await.err().unwrap().to_string();
        assert!(error.contains(problem) && !error.contains("hunter2"), "{error}");
    }
}

#[tokio::test]
async fn the_metrics_port_serves_nothing_else() {
    let rig = Rig::new(1).await;
    let config = HttpConfig { metrics_only: true, ..HttpConfig::default() };
    let site = Site::start(config, rig.subject()).await;
    assert_eq!(site.metric("bookie_SERVER_STATUS").await, Some(1.0));
    for (method, path) in GUARDED.iter().chain(&[("GET", "/"), ("GET", "bookie/state")]) {
        assert_eq!(site.ask(method, path, "").await.status, 404, "{method} {path}");
    }
}
