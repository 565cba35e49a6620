//! The ends of the id ranges.

use bursar_metadata::backend::NewKey;
use bursar_metadata::conformance::{sample_ledger, sample_ledger_with_id};
use bursar_metadata::{Backend, Error, Metadata};
use futures::TryStreamExt;

use crate::{join, memory_store};

const LAST_SHORT: u32 = i32::MAX as u32 - 1;

async fn next_id(metadata: &Metadata) -> u64 {
    let id = metadata.create_ledger(sample_ledger()).await.unwrap().value.id;
    assert_eq!(metadata.newest_ledger_id().await, Ok(Some(id)));
    id
}

#[tokio::test]
async fn ids_move_to_64_bits_and_three_counters_are_kept() {
    let store = memory_store();
    let (metadata, backend) = join(&store).await;
    store.set_counter("idgen", LAST_SHORT).unwrap();
    let mut ids = vec![next_id(&metadata).await];
    assert_eq!(ids, [u64::from(LAST_SHORT)]);
    for high in 1..=5 {
        ids.push(next_id(&metadata).await);
        store.set_counter(&format!("idgen-long/HOB-{high:010}"), LAST_SHORT).unwrap();
        ids.push(next_id(&metadata).await);
        assert!(ids.ends_with(&[high << 32, (high << 32) + u64::from(LAST_SHORT)]));
    }
    let counters = backend.children("idgen-long").await.unwrap();
    assert_eq!(counters, ["HOB-0000000003", "HOB-0000000004", "HOB-0000000005"]);
    assert_eq!(metadata.list_ledgers().try_collect().await, Ok(ids));
}

#[tokio::test]
async fn the_flat_layout_runs_out_of_ids_with_a_clear_error() {
    let store = memory_store();
    store.backend().create(&[NewKey::lasting("LAYOUT", "1\nflat:1")]).await.unwrap();
    let (metadata, _) = join(&store).await;
    store.set_counter("", LAST_SHORT).unwrap();
    assert_eq!(next_id(&metadata).await, u64::from(LAST_SHORT));
    let error = metadata.create_ledger(sample_ledger()).await.unwrap_err();
    assert!(error.to_string().contains("run out of ledger ids"), "{error}");
    let chosen = metadata.create_ledger_with_id(sample_ledger_with_id(1 << 40)).await;
    assert!(matches!(chosen, Err(Error::Invalid(_))));
}

#[tokio::test]
async fn keys_that_are_not_ledgers_are_left_out_of_a_listing() {
    let (metadata, backend) = join(&memory_store()).await;
    let strays = [
        "00/0000/L12",
        "00/0000/X0001",
        "00/+001/L0001",
        "000/0000/0000/0000/L0001",
        "999/9999/9999/9999/L9999",
        "underreplication/0000/L0001",
    ];
    backend.create(&strays.map(|key| NewKey::lasting(key, []))).await.unwrap();
    metadata.create_ledger(sample_ledger()).await.unwrap();
    assert_eq!(metadata.list_ledgers().try_collect().await, Ok(vec![0]));
}
