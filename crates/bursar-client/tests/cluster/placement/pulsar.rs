use bursar_client::LedgerMetadata;
use bursar_metadata::backend::{self, NewKey};
use bursar_metadata::{ConnectOptions, Version};
use bursar_runtime::Env;
use serde_json::{Value, json};

use super::*;

const KEY: &str = "EnsemblePlacementPolicyConfig";
const ISOLATED: &str =
    "org.apache.pulsar.bookie.rackawareness.IsolatedBookieEnsemblePlacementPolicy";

async fn write_node(cluster: &Cluster, text: String, previous: Option<Version>) -> Version {
    let (options, env) = (ConnectOptions::default(), Env::system());
    let store = backend::connect(cluster.metadata_uri(), &options, &env).await.unwrap();
    match previous {
        None => store.create(&[NewKey::lasting("../bookies", text)]).await.unwrap(),
        Some(version) => store.put("../bookies", text.as_bytes(), version).await.unwrap(),
    }
}

/// Two gold bookies, one silver, one in no group and one in another.
async fn grouped_cluster() -> (Cluster, Vec<BookieId>) {
    let (cluster, ids) = cluster_of(5).await;
    let id = |n: usize| ids[n].as_str();
    let groups = json!({
        "gold": {id(0): {"rack": "a"}, id(1): {"rack": null}},
        "silver": {id(2): {}},
        "other": {id(4): {}, id(0): {}, "not an id": {}},
    });
    write_node(&cluster, groups.to_string(), None).await;
    (cluster, ids)
}

async fn ledger_asking(client: &Client, config: Value) -> Result<LedgerMetadata> {
    client.create().quorum(1, 1, 1).custom(KEY, config.to_string()).await?.close().await
}

#[tokio::test]
async fn isolation_widens_to_secondary_and_ungrouped_bookies_but_never_to_other_groups() {
    let (cluster, ids) = grouped_cluster().await;
    let client =
        connect(&cluster, Placement::default().isolation_groups(&["gold"], &["silver"])).await;
    for size in [2, 3, 4].repeat(5) {
        assert_eq!(place(&client, size).await, Ok(sorted(&ids[..size])));
    }
    let refusal = place(&client, 5).await.unwrap_err();
    assert!(refusal.to_string().contains("isolation groups [\"gold\"]"), "{refusal}");
}

#[tokio::test]
async fn a_ledgers_own_groups_rule_its_ensemble_and_replacements() {
    let (cluster, ids) = grouped_cluster().await;
    let client = connect(&cluster, Placement::default().isolation_groups(&["other"], &[])).await;
    let properties =
        json!({"isolationBookieGroups": "none,silver", "secondaryIsolationBookieGroups": ["gold"]});
    let config = json!({"policyClass": ISOLATED, "properties": properties});
    let ledger = ledger_asking(&client, config).await.unwrap();
    let ensemble = &ledger.fragments[0].ensemble;
    assert_eq!(*ensemble, ids[2..3]);
    let spare = async |exclude| client.choose_replacement(&ledger, ensemble, 0, exclude).await;
    assert_eq!(spare(&ids[..1]).await, Ok(ids[1].clone()));
    assert_eq!(spare(&ids[..2]).await, Ok(ids[3].clone()));
    assert!(matches!(spare(&ids[..4]).await, Err(Error::Placement { .. })));

    let anywhere = json!({"policyClass": ISOLATED, "properties": {"isolationBookieGroups": "*"}});
    let everywhere = client.create().quorum(5, 5, 5).custom(KEY, anywhere.to_string());
    everywhere.await.unwrap();
}

#[tokio::test]
async fn a_policy_that_the_client_lacks_is_refused_by_name() {
    let (cluster, client) = start(1).await;
    let config = json!({"policyClass": "com.example.Scripted", "properties": {}});
    let refusal = ledger_asking(&client, config.clone()).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Invalid);
    assert!(refusal.to_string().contains("\"com.example.Scripted\""), "{refusal}");
    let garbled = ledger_asking(&client, json!([1])).await.unwrap_err();
    assert!(garbled.to_string().contains(KEY), "{garbled}");

    let policy = Scripted(|request: &Request| {
        assert!(request.custom.contains_key(KEY));
        vec![request.candidates[0].id.clone()]
    });
    let ledger =
        ledger_asking(&connect(&cluster, Placement::new(policy)).await, config).await.unwrap();
    let spare = client.choose_replacement(&ledger, &ledger.fragments[0].ensemble, 0, &[]).await;
    assert_eq!(spare, Err(refusal));
}

#[tokio::test]
async fn a_bad_edit_of_the_bookies_node_stops_only_new_clients() {
    let (cluster, ids) = cluster_of(3).await;
    let racks =
        json!({"default": {ids[0].as_str(): {"rack": "a"}, ids[1].as_str(): {"rack": "/b"}}});
    let version = write_node(&cluster, racks.to_string(), None).await;
    let placement = Placement::new(RackAware::default().enforced()).racks(Racks::Pulsar);
    let running = connect(&cluster, placement.clone()).await;
    assert_eq!(place(&running, 2).await, Ok(sorted(&ids[..2])));

    write_node(&cluster, "{".to_owned(), Some(version)).await;
    assert_eq!(place(&running, 2).await, Ok(sorted(&ids[..2])));
    let refusal = place(&connect(&cluster, placement).await, 2).await.unwrap_err();
    assert!(refusal.to_string().contains("Pulsar's bookies node"), "{refusal}");
}
