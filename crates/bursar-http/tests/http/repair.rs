use bursar_http::{HttpConfig, Subject};
use bursar_repair::{Autorecovery, AutorecoveryConfig};
use serde_json::json;

use crate::rig::{Rig, Site, until};

const QUEUE: &str = "autorecovery/list_under_replicated_ledger";

#[tokio::test]
async fn the_switch_and_the_delay_are_the_clusters() {
    let rig = Rig::new(0).await;
    let (site, metadata) = (rig.serve().await, rig.admin.metadata());
    for enabled in [false, true] {
        let reply = site.ask("PUT", &format!("autorecovery/status?enabled={enabled}"), "").await;
        assert_eq!(reply.json(), json!({ "enabled": enabled }));
        assert_eq!(metadata.autorecovery_enabled().await.unwrap(), enabled);
    }
    for query in ["", "?enabled=ture"] {
        assert_eq!(site.ask("PUT", &format!("autorecovery/status{query}"), "").await.status, 400);
    }
    assert_eq!(site.get("autorecovery/status").await.json(), json!({ "enabled": true }));

    let path = "autorecovery/lost_bookie_recovery_delay";
    assert_eq!(site.put(path, json!({})).await.status, 404);
    assert_eq!(site.put(path, json!({ "delay_seconds": -1 })).await.status, 400);
    let reply = site.ask("PUT", path, "\u{feff}{\"delay_seconds\": 90}\r\n").await;
    assert_eq!(reply.text(), "Success set lostBookieRecoveryDelay to 90");
    assert_eq!(site.get(path).await.text(), "lostBookieRecoveryDelay value: 90");
    assert_eq!(metadata.lost_bookie_delay().await.unwrap().unwrap().as_secs(), 90);
}

#[tokio::test]
async fn the_queue_is_filtered_by_the_missing_bookie() {
    let rig = Rig::new(0).await;
    let site = rig.serve().await;
    assert_eq!(site.get(QUEUE).await.status, 404);
    let (x, y) = ("x:1".parse().unwrap(), "y:1".parse::<bursar_client::BookieId>().unwrap());
    rig.admin.metadata().mark_underreplicated(3, &[x, y.clone()]).await.unwrap();
    rig.admin.metadata().mark_underreplicated(8, &[y]).await.unwrap();
    for (query, expected) in [
        ("", json!([3, 8])),
        ("missingreplica=x%3A1", json!([3])),
        ("missingreplica=y:1&excludingmissingreplica=x:1", json!([8])),
        ("printmissingreplica", json!({ "3": ["x:1", "y:1"], "8": ["y:1"] })),
    ] {
        assert_eq!(site.get(&format!("{QUEUE}?{query}")).await.json(), expected);
    }
    assert_eq!(site.get(&format!("{QUEUE}?missingreplica=z:1")).await.status, 404);
}

#[tokio::test]
async fn autorecovery_is_named_triggered_and_counted() {
    let mut rig = Rig::new(3).await;
    let (site, ledger) = (rig.serve().await, rig.ledger(&["b0", "b1"], &["one", "two"]).await);
    assert_eq!(site.get("autorecovery/who_is_auditor").await.status, 404);
    assert_eq!(site.ask("PUT", "autorecovery/trigger_audit", "").await.status, 404);

    let id = "b0".parse().unwrap();
    let daemon = Autorecovery::start(AutorecoveryConfig::default(), rig.admin.client(), id);
    let auditor = async || site.get("autorecovery/who_is_auditor").await.body;
    until("it is elected", async || auditor().await == "Auditor: b0").await;
    assert_eq!(
        site.ask("PUT", "autorecovery/trigger_audit", "").await.text(),
        "Success trigger audit."
    );

    rig.bookies.remove(1).stop().await;
    let no_bookie = Subject { bookies: Vec::new(), ..rig.subject() };
    let alone = Site::start(HttpConfig::default(), no_bookie).await;
    alone.server.include_repair(daemon.monitor());
    site.server.include_repair(daemon.monitor());
    let written = "replication_worker_NUM_ENTRIES_WRITTEN";
    until(&format!("{ledger} is copied"), async || alone.metric(written).await == Some(2.0)).await;
    assert_eq!(site.metric(&format!("replication_{written}")).await, Some(2.0));
    for queried in [
        r#"replication_worker_NUM_BYTES_READ_sum{success="true"}"#,
        r#"replication_worker_NUM_BYTES_WRITTEN_sum{success="true"}"#,
        "replication_worker_NUM_ENTRIES_READ",
        r#"auditor_NUM_UNDER_REPLICATED_LEDGERS_count{success="true"}"#,
    ] {
        until(queried, async || alone.metric(queried).await > Some(0.0)).await;
    }
    assert_eq!(alone.get("bookie/state").await.status, 404);
    assert!(alone.get("/").await.text().contains("<h1>Autorecovery</h1>"));
}

#[tokio::test]
async fn a_stopped_bookie_is_recovered_and_decommissioned_in_the_background() {
    let mut rig = Rig::new(4).await;
    let (site, metadata) = (rig.serve().await, rig.admin.metadata().clone());
    let ledger = rig.ledger(&["b2", "b3"], &["one", "two"]).await;
    let decommission = json!({ "bookie_src": "b2", "delete_cookie": "true" });
    assert_eq!(site.put("autorecovery/decommission", decommission.clone()).await.status, 409);
    for (path, body, status) in [
        ("decommission", json!({}), 404),
        ("bookie", json!({ "bookie_src": [] }), 404),
        ("bookie", json!({ "bookie_src": ["b2", "b3"] }), 400),
        ("bookie", json!({ "bookie_src": ["../b2"] }), 400),
    ] {
        assert_eq!(site.put(&format!("autorecovery/{path}"), body).await.status, status);
    }

    let config =
        HttpConfig { placement_fault: Some("no such policy".into()), ..HttpConfig::default() };
    let unable = Site::start(config, rig.subject()).await;
    let reply = unable.put("autorecovery/bookie", json!({ "bookie_src": ["b3"] })).await;
    assert_eq!((reply.status, &*reply.body), (409, "no such policy\n"));

    let [b2, b3] = ["b2", "b3"].map(|id| id.parse().unwrap());
    rig.bookies.remove(3).stop().await;
    site.put("autorecovery/bookie", json!({ "bookie_src": ["b3"] })).await.text();
    until("b3 is replaced", async || rig.admin.first_ledger_on(&b3).await.unwrap().is_none()).await;
    rig.bookies.remove(2).stop().await;
    site.put("autorecovery/decommission", decommission).await.text();
    until("b2 is forgotten", async || metadata.cookie(&b2).await.unwrap().is_none()).await;
    assert!(metadata.cookie(&b3).await.unwrap().is_some());
    let entries = site.get(&format!("ledger/read?ledger_id={ledger}")).await.json();
    assert_eq!(entries, json!({ "0": "one", "1": "two" }));
}
