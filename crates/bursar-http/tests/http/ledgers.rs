use base64::prelude::{BASE64_STANDARD, Engine};
use bursar_client::{DigestType, LedgerMetadata, Quorum};
use serde_json::{Value, json};

use crate::rig::{PASSWORD, Rig};

fn ids(object: Value) -> Vec<u64> {
    let mut ids = Vec::from_iter(object.as_object().unwrap().keys().flat_map(|id| id.parse()));
    ids.sort_unstable();
    ids
}

#[tokio::test]
async fn metadata_has_javas_fields_and_never_the_password() {
    let rig = Rig::new(2).await;
    let (site, id) = (rig.serve().await, rig.ledger(&["b0", "b1"], &["one", "two"]).await);
    let stored = rig.admin.client().ledger_metadata(id).await.unwrap();
    let ensemble = &stored.fragments[0].ensemble;
    let expected = json!({
        "ledgerId": id, "metadataFormatVersion": 3, "ctime": stored.created_millis,
        "ensembleSize": 2, "writeQuorumSize": 2, "ackQuorumSize": 2, "digestType": "CRC32C",
        "state": "CLOSED", "closed": true, "length": 6, "lastEntryId": 1, "customMetadata": {},
        "allEnsembles": { "0": [{ "id": ensemble[0].as_str() }, { "id": ensemble[1].as_str() }] },
    });
    let key = id.to_string();
    for path in [
        &format!("ledger/metadata?ledger_id={id}"),
        "ledger/list?print_metadata=true&decode_meta=true",
        "ledger/list?print_metadata=true",
        "ledger/list?print_metadata=true&page=1",
    ] {
        let reply = site.get(path).await;
        assert!(
            !reply.body.contains(PASSWORD)
                && !reply.body.contains(&BASE64_STANDARD.encode(PASSWORD))
        );
        let found = reply.json()[&key].take();
        let found =
            found.as_str().map_or(found.clone(), |text| serde_json::from_str(text).unwrap());
        assert_eq!(found, expected, "{path}");
    }
    assert_eq!(site.get("ledger/list").await.json(), json!({ key: null }));
}

#[tokio::test]
async fn a_long_list_is_streamed_whole_and_its_pages_leave_nothing_out() {
    let rig = Rig::new(0).await;
    let site = rig.serve().await;
    assert_eq!(site.get("ledger/list").await.json(), json!({}));
    let quorum = Quorum::new(1, 1, 1).unwrap();
    let mut ledger = LedgerMetadata::new(quorum, vec!["b0".parse().unwrap()], DigestType::Mac, b"");
    ledger.custom.insert("a \"key\"\n".into(), b"value".into());
    let mut all = Vec::new();
    for _ in 0..250 {
        all.push(rig.admin.metadata().create_ledger(ledger.clone()).await.unwrap().value.id);
    }
    all.sort_unstable();
    assert_eq!(ids(site.get("ledger/list").await.json()), all);

    let whole = site.get("ledger/list?print_metadata=true&decode_meta=true").await;
    assert!(whole.body.len() > 64 << 10 && whole.header("content-length").is_none());
    let whole = whole.json();
    assert_eq!(whole[all[249].to_string()]["customMetadata"], json!({ "a \"key\"\n": "dmFsdWU=" }));
    assert_eq!(ids(whole), all);
    for (page, expected) in (1..).zip([&all[..100], &all[100..200], &all[200..], &[], &[]]) {
        let reply = site.get(&format!("ledger/list?print_metadata=true&page={page}")).await;
        assert_eq!(ids(reply.json()), expected);
    }
}

#[tokio::test]
async fn entries_are_read_by_range_and_page_as_ascii() {
    let rig = Rig::new(1).await;
    let mut entries =
        Vec::from_iter((0..1500).map(|number| format!("entry {number}").into_bytes()));
    entries[1] = b"<\"\n\xff".into();
    let (site, id) = (rig.serve().await, rig.ledger(&["b0"], &entries).await);
    let read = async |query: &str| site.get(&format!("ledger/read?ledger_id={id}&{query}")).await;
    let expected = json!({ "1": "<\"\n\u{fffd}", "2": "entry 2" });
    assert_eq!(read("start_entry_id=1&end_entry_id=2").await.json(), expected);
    assert_eq!(ids(read("end_entry_id=-1").await.json()), Vec::from_iter(0..1500));
    let page = read("page=2").await.json();
    assert_eq!(page["Entries for page: "], "2");
    assert_eq!(ids(page), Vec::from_iter(1000..1500));
    for bad in ["page=1&start_entry_id=1000", "start_entry_id=x", "start_entry_id=-4"] {
        assert_eq!(read(bad).await.status, 400, "{bad}");
    }
}

#[tokio::test]
async fn a_read_that_fails_part_way_does_not_pass_for_whole() {
    let rig = Rig::new(2).await;
    let (site, id) = (rig.serve().await, rig.ledger(&["b0"], &[[b'x'; 1000]; 100]).await);
    // Its last ten entries are said to be on a bookie that lacks them.
    let mut ledger = rig.admin.metadata().ledger_up_to_date(id).await.unwrap().unwrap();
    let ensemble = vec!["b1".parse().unwrap()];
    ledger.value.fragments.push(bursar_client::Fragment { first_entry: 90, ensemble });
    rig.admin.metadata().update_ledger(&ledger.value, ledger.version).await.unwrap();

    let late = site.get(&format!("ledger/read?ledger_id={id}")).await;
    assert!(late.is_cut_off && serde_json::from_str::<Value>(&late.body).is_err());
    assert_eq!(
        site.get(&format!("ledger/read?ledger_id={id}&start_entry_id=89")).await.status,
        500
    );
}

#[tokio::test]
async fn a_ledger_is_deleted_only_by_delete() {
    let rig = Rig::new(1).await;
    let (site, id) = (rig.serve().await, rig.ledger(&["b0"], &["one"]).await);
    let path = format!("ledger/delete?ledger_id={id}");
    assert_eq!(site.get(&path).await.status, 404);
    for route in ["ledger/read", "ledger/metadata"] {
        assert_eq!(site.get(route).await.status, 404, "without its parameter");
    }
    assert_eq!(site.ask("DELETE", "ledger/delete", "").await.status, 404);
    assert_eq!(site.ask("DELETE", &path, "").await.json(), format!("Deleted ledger: {id}"));
    assert_eq!(site.ask("DELETE", &path, "").await.status, 200, "a retry");
    assert_eq!(site.get(&format!("ledger/metadata?ledger_id={id}")).await.status, 500);
}
