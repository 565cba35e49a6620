//! Autorecovery's keys at scale, and through expired sessions.

use bursar_metadata::Backend;
use bursar_metadata::backend::NewKey;
use bursar_metadata::conformance::bookie;

use crate::{join, memory_store};

#[tokio::test]
async fn a_hundred_thousand_queued_ledgers_take_five_watches() {
    let (metadata, backend) = join(&memory_store()).await;
    for id in 0..100_000_u64 {
        let (high, low) = (id >> 16, id & 0xffff);
        let key = format!("underreplication/ledgers/0000/0000/{high:04x}/{low:04x}/urL{id:010}");
        backend.create(&[NewKey::lasting(key, "")]).await.unwrap();
    }
    let (queued, change) = metadata.watch_queue().await.unwrap();
    assert!(queued.into_iter().eq(0..100_000));
    assert_eq!(backend.watches(), 5);
    drop(change);
    assert_eq!(backend.watches(), 0);
}

#[tokio::test]
async fn ledgers_with_scattered_ids_are_all_listed_within_the_limit_on_watches() {
    let (metadata, backend) = join(&memory_store()).await;
    for id in 0..200 {
        metadata.mark_underreplicated(id << 32, &[]).await.unwrap();
    }
    let (queued, _change) = metadata.watch_queue().await.unwrap();
    assert_eq!((queued.len(), backend.watches()), (200, 64));
}

#[tokio::test(start_paused = true)]
async fn an_auditor_whose_session_expires_steps_down_and_votes_once_more() {
    let (metadata, faults) = join(&memory_store()).await;
    let mut candidate = metadata.auditor_candidate(&bookie("a:1"));
    candidate.elected().await.unwrap();
    faults.expire_session();
    candidate.deposed().await;
    faults.lose_replies(1);
    candidate.elected().await.unwrap();
    assert_eq!(faults.children("underreplication/auditorelection").await.unwrap().len(), 1);
}
