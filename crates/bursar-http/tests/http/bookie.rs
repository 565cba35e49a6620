use bursar_bookie::Bookie;
use bursar_http::{HttpConfig, Subject};
use serde_json::json;

use crate::rig::{Rig, Site, until};

#[tokio::test]
async fn the_probes_follow_a_bookie_through_read_only_to_its_stop() {
    let mut rig = Rig::new(1).await;
    let site = rig.serve().await;
    let state = |running: bool, read_only: bool| {
        json!({
            "running": running, "readOnly": read_only,
            "shuttingDown": !running, "availableForHighPriorityWrites": running,
        })
    };
    assert_eq!(site.ask("POST", "/heartbeat", "").await.text(), "OK\n");
    assert_eq!(site.ask("POST", "/metrics", "").await.status, 403);
    for read_only in [true, false] {
        let mode = json!({ "readOnly": read_only });
        assert_eq!(site.put("bookie/state/readonly", mode.clone()).await.json(), mode);
        assert_eq!(site.get("bookie/state/readonly").await.json(), mode);
        assert_eq!(site.get("bookie/state").await.json(), state(true, read_only));
        assert_eq!(site.get("bookie/is_ready").await.text(), "OK");
        assert_eq!(site.metric("bookie_SERVER_STATUS").await, Some(u8::from(!read_only).into()));
        let list = if read_only { "bookie/list_bookies?type=ro" } else { "bookie/list_bookies" };
        until("it is listed so", async || site.get(list).await.json() == json!({ "b0": null }))
            .await;
        let sanity = json!({ "passed": !read_only, "readOnly": read_only });
        assert_eq!(site.get("bookie/sanity").await.json(), sanity);
    }
    assert_eq!(site.get("ledger/list").await.json(), json!({}), "the sanity check tidies up");

    rig.bookies.remove(0).stop().await;
    assert_eq!(site.get("bookie/state").await.json(), state(false, true));
    assert_eq!(site.get("bookie/is_ready").await.status, 503);
    assert_eq!(site.metric("bookie_SERVER_STATUS").await, Some(-1.0));
}

#[tokio::test]
async fn a_mode_that_the_settings_forbid_is_refused() {
    let mut rig = Rig::new(0).await;
    rig.add_bookie("b0", |config| config.read_only = true).await;
    let config = HttpConfig { allows_read_only: false, ..HttpConfig::default() };
    let site = Site::start(config, rig.subject()).await;
    for (body, why) in [
        (r#"{"readOnly": false}"#, "forceReadOnlyBookie"),
        (r#"{"readOnly": true}"#, "readOnlyModeEnabled"),
        (r#"{"readonly": true}"#, "missing field"),
        (r#"{"readOnly": "yes"}"#, "true or false"),
        ("", "send {"),
    ] {
        let reply = site.ask("PUT", "bookie/state/readonly", body).await;
        assert!(reply.status == 400 && reply.body.contains(why), "{reply:?}");
    }
}

#[tokio::test]
async fn the_clusters_bookies_and_their_space_are_listed() {
    let mut rig = Rig::new(3).await;
    rig.bookies.remove(2).stop().await;
    let site = rig.serve().await;
    let hosts = site.get("bookie/list_bookies?print_hostnames=true").await.json();
    assert_eq!(hosts, json!({ "b0": "127.0.0.1", "b1": "127.0.0.1" }));
    let expected = json!({
        "auditorElected": false, "auditorId": "", "clusterUnderReplicated": false,
        "ledgerReplicationEnabled": true, "totalBookiesCount": 3, "writableBookiesCount": 2,
        "readonlyBookiesCount": 0, "unavailableBookiesCount": 1,
    });
    assert_eq!(site.get("bookie/cluster_info").await.json(), expected);

    let own = site.get("bookie/info").await.json();
    let total = own["totalSpace"].as_u64().unwrap();
    assert!((1..total).contains(&own["freeSpace"].as_u64().unwrap()), "{own}");
    let all = site.get("bookie/list_bookie_info").await.json();
    for (key, start, total) in [("b1", ": {Free: ", total), ("ClusterInfo: ", "{Free: ", 2 * total)]
    {
        let text = all[key].as_str().unwrap();
        assert!(text.starts_with(start) && text.contains(&format!(", Total: {total}(")), "{text}");
    }
}

#[tokio::test]
async fn files_and_the_journals_mark_are_the_ones_on_disk() {
    let rig = Rig::new(1).await;
    let site = rig.serve().await;
    rig.ledger(&["b0"], &[[7; 5000]; 3]).await;
    let marks = site.get("bookie/last_log_mark").await.json();
    let mark = marks["LastLogMark: Journal Id - 1(1.txn)"].as_str().unwrap();
    assert!(mark.strip_prefix("Pos - ").unwrap().parse::<u32>().unwrap() > 15_000, "{marks}");

    let all = site.get("bookie/list_disk_file").await.json();
    assert_eq!(all["entrylog files"], "");
    assert_ne!(all["index files"].as_str().unwrap(), "");
    let journal = site.get("bookie/list_disk_file?file_type=journal").await.json();
    let (name, _) = journal["journal files"].as_str().unwrap().split_once('\t').unwrap();
    assert!(rig.root.path().join("b0/journal/current/journal").join(name).is_file());
    assert_eq!(journal.as_object().unwrap().len(), 1);
}

#[tokio::test]
async fn routes_for_javas_engines_say_that_there_is_nothing_to_do() {
    let rig = Rig::new(1).await;
    let shown_settings = [("bookiePort".to_owned(), "3181".to_owned())].into();
    let site =
        Site::start(HttpConfig { shown_settings, ..HttpConfig::default() }, rig.subject()).await;
    assert!(site.ask("PUT", "bookie/expand_storage", "").await.text().contains("next start"));
    let (path, order) =
        ("bookie/entry_location_compact", json!({ "entryLocationRocksDBCompact": true }));
    assert!(site.put(path, order).await.text().starts_with("Nothing to do"));
    assert_eq!(site.ask("PUT", path, "").await.status, 400);
    assert_eq!(site.ask("DELETE", path, "").await.status, 405);
    let home = rig.root.path().join("b0/ledgers");
    assert_eq!(site.get(path).await.json(), json!({ home.to_str().unwrap(): false }));
    assert_eq!(site.put("config/server_config", json!({ "bookiePort": "1" })).await.status, 400);
    assert_eq!(site.get("config/server_config").await.json(), json!({ "bookiePort": "3181" }));
}

async fn collect(site: &Site, body: &str) {
    assert_eq!(site.ask("PUT", "bookie/gc", body).await.json(), "Triggered GC on BookieServer: b0");
    until("it ends", async || site.get("bookie/gc").await.json()["is_in_force_gc"] == "false")
        .await;
}

/// Two ledgers share each segment evenly, and the second is deleted. Compaction is suspended.
async fn half_garbage() -> (Rig, Site) {
    let rig = Rig::new(1).await;
    let (site, client) = (rig.serve().await, rig.admin.client());
    let both = json!({ "suspendMajor": true, "suspendMinor": true });
    site.put("bookie/gc/suspend_compaction", both).await.json();
    let create = || client.create().quorum(1, 1, 1);
    let writers = [create().await.unwrap(), create().await.unwrap()];
    for writer in writers.iter().cycle().take(80) {
        writer.append([7; 16_000]).await.unwrap();
    }
    let sealed = async || site.metric(r#"bookie_flush_count{success="true"}"#).await;
    until("segments are sealed", async || sealed().await >= Some(3.0)).await;
    client.delete(writers[1].id()).await.unwrap();

    // This waits for a whole round of the compactor, in which no segment is empty enough.
    collect(&site, r#"{"forceMinor": true}"#).await;
    assert_eq!(site.metric("bookie_DELETED_LEDGER_TOTAL").await, Some(1.0));
    assert_eq!(site.metric("bookie_RECLAIMED_COMPACTION_SPACE_BYTES").await, Some(0.0));
    (rig, site)
}

#[tokio::test]
async fn suspended_compaction_waits_until_it_is_resumed() {
    let (_rig, site) = half_garbage().await;
    let path = "bookie/gc/suspend_compaction";
    assert_eq!(site.put(path, json!({})).await.status, 400);
    assert_eq!(site.ask("DELETE", "bookie/gc", "").await.status, 405);
    let resumed = site.put("bookie/gc/resume_compaction", json!({ "resumeMajor": true })).await;
    assert_eq!(resumed.json(), "Resume majorGC on BookieServer: b0");
    let expected = json!({ "isMajorGcSuspended": "false", "isMinorGcSuspended": "true" });
    assert_eq!(site.get(path).await.json(), expected);
    let freed = async || site.metric("bookie_RECLAIMED_COMPACTION_SPACE_BYTES").await;
    until("space is freed", async || freed().await > Some(250_000.0)).await;
}

#[tokio::test]
async fn a_forced_major_compaction_overrides_a_suspension() {
    let (_rig, site) = half_garbage().await;
    collect(&site, r#"{"forceMajor": true}"#).await;
    assert!(site.metric("bookie_RECLAIMED_COMPACTION_SPACE_BYTES").await > Some(250_000.0));
    let details = site.get("bookie/gc_details").await.json()[0].take();
    let majors = details["majorCompactionCounter"].as_f64();
    assert!(majors >= Some(1.0) && details["lastMajorCompactionTime"] != 0, "{details}");
    assert_eq!(site.metric("bookie_MAJOR_COMPACTION_TOTAL").await, majors);
    until("the census is redone", async || {
        site.metric("bookie_ledgers_count").await == Some(1.0)
            && site.metric("bookie_entries_count").await == Some(40.0)
    })
    .await;
}

#[tokio::test]
async fn bookies_that_share_a_process_are_told_apart() {
    let rig = Rig::new(2).await;
    let bookies = rig.bookies.iter().map(Bookie::monitor).collect();
    let site = Site::start(HttpConfig::default(), Subject { bookies, ..rig.subject() }).await;
    rig.ledger(&["b1"], &["one", "two"]).await;
    for (bookie, adds) in [("b0", 0.0), ("b1", 2.0)] {
        let series =
            format!(r#"bookkeeper_server_ADD_ENTRY_count{{bookie="{bookie}",success="true"}}"#);
        assert_eq!(site.metric(&series).await, Some(adds));
    }
    site.put("bookie/state/readonly?bookie=b1", json!({ "readOnly": true })).await.json();
    assert_eq!(site.get("bookie/state").await.json()["readOnly"], false);
    assert_eq!(site.get("bookie/state?bookie=b1").await.json()["readOnly"], true);
    assert_eq!(site.get("bookie/state?bookie=b2").await.status, 404);
}
