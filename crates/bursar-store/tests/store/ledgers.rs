//! Keys, fences, admission and drops.

use bursar_protocol::{DigestType, Digester, ExplicitLac, MAX_ID, MasterKey, Status};
use bursar_store::{Entry, NotStaged};

use crate::rig::{KEY, Site, entry};

const OTHER_KEY: MasterKey = MasterKey([8; 20]);

#[tokio::test]
async fn a_fence_and_its_key_outlive_eviction_and_sealing() {
    let site = Site::new(1 << 20);
    let mut open = site.open().await;
    open.store.fence(1, KEY).await.unwrap();
    let body = entry(1, 0, 10);
    let add = Entry::new(&body).unwrap();
    for other in 2..5000 {
        open.store.load(other).await.unwrap();
    }
    assert_eq!(open.store.appender(1).add(&add, &KEY, false), Err(NotStaged::NotLoaded));
    for _ in 0..2 {
        assert_eq!(open.add(std::slice::from_ref(&body)).await, Err(Status::Fenced));
        assert_eq!(open.store.fence(1, OTHER_KEY).await, Err(Status::Unauthorized));
        assert_eq!(open.read(1, 0).await, Err(Status::NoEntry));
        open = site.reopen_sealed(open).await;
    }
    open.stop().await;
}

#[tokio::test]
async fn admission_covers_only_the_ids_and_the_moment_that_it_was_given_for() {
    let site = Site::new(1 << 20);
    let open = site.open().await;
    let bodies = [entry(1, 3, 10), entry(1, 4, 10)];
    let [third, fourth] = bodies.each_ref().map(|body| Entry::new(body).unwrap());
    let add = |entry, recovery| open.store.appender(1).add(entry, &KEY, recovery).map(drop);

    let before_drop = open.store.load(1).await.unwrap();
    assert_eq!(add(&third, false), Err(NotStaged::NotAdmitted));
    open.store.fence(1, KEY).await.unwrap();
    open.drop_ledger(1).await;
    open.store.admit(before_drop, MAX_ID, 0);
    assert_eq!(add(&third, true), Ok(()));
    assert_eq!(add(&third, false), Err(NotStaged::NotAdmitted));

    let before_admission = open.store.load(1).await.unwrap();
    open.store.admit(before_admission, 3, 0);
    assert_eq!(add(&third, false), Ok(()));
    assert_eq!(add(&fourth, false), Err(NotStaged::NotAdmitted));
    assert!(!open.store.drop_ledger(before_admission));
    open.stop().await;
}

#[tokio::test]
async fn the_highest_dropped_fence_outlives_the_catalog() {
    let site = Site::new(1 << 20);
    let open = site.open().await;
    open.store.fence(5, KEY).await.unwrap();
    open.add(&[entry(9, 0, 10)]).await.unwrap();
    open.drop_ledger(5).await;
    open.drop_ledger(9).await;
    open.add(&[entry(5, 0, 10)]).await.unwrap();
    site.reopen_sealed(open).await.stop().await;
    std::fs::remove_dir_all(&site.config.catalog_dir).unwrap();
    let open = site.open().await;
    assert_eq!(open.store.marks().floor, Some(5));
    assert_eq!(open.ledgers().await, [5]);
    open.stop().await;
}

#[tokio::test]
async fn the_highest_explicit_lac_is_kept() {
    let site = Site::new(1 << 20);
    let open = site.open().await;
    let body = |lac| {
        let mut body = Vec::new();
        let explicit = ExplicitLac { ledger: 1, lac: Some(lac) };
        Digester::new(DigestType::Mac, b"").write_lac(&explicit, &mut body);
        body
    };
    for lac in [3, 8, 5] {
        open.store.write_lac(KEY, &body(lac)).await.unwrap();
    }
    assert_eq!(open.store.write_lac(OTHER_KEY, &body(9)).await, Err(Status::Unauthorized));
    let open = site.reopen_sealed(open).await;
    let facts = open.store.facts(1).await.unwrap();
    assert_eq!((facts.lac, facts.explicit_lac), (Some(8), Some(body(8).into())));
    open.stop().await;
}

#[tokio::test]
async fn listing_pages_through_the_journal_and_the_catalog() {
    let site = Site::new(64 << 10);
    let open = site.open().await;
    for hundred in (0..60).rev() {
        let bodies: Vec<_> = (0..100).map(|n| entry(n * 60 + hundred, 0, 200)).collect();
        open.add(&bodies).await.unwrap();
    }
    assert_eq!(open.ledgers().await, Vec::from_iter(0..6000));
    open.stop().await;
}

#[tokio::test]
async fn entry_ids_are_listed_in_pages_across_overlapping_segments() {
    let site = Site::new(1 << 20);
    let open = site.open().await;
    for first in [1, 0] {
        open.add(&Vec::from_iter((first..40_000).step_by(2).map(|id| entry(1, id, 0))))
            .await
            .unwrap();
    }
    assert!(open.store.entry_ids(1, 0).await.unwrap().len() < 40_000);
    let open = site.reopen_sealed(open).await;
    assert_eq!(open.entry_ids(1).await, Ok(Vec::from_iter(0..40_000)));
    open.stop().await;
}
