use std::os::unix::fs::MetadataExt;

use crate::rig::{Site, entry, until};

/// Fills a segment, and says whether sealing kept its file.
async fn is_renamed(
    ledgers: u64,
    entry_bytes: usize,
    entries_per_batch: u64,
    batches: u64,
) -> bool {
    let site = Site::new(4 << 20);
    let open = site.open().await;
    // Held open, so that its inode number cannot be given to another file.
    let first = std::fs::File::open(&site.journal_segments()[0]).unwrap();
    let body = |n: u64| entry(n % ledgers, n / ledgers, entry_bytes);
    for batch in 0..batches {
        let numbers = batch * entries_per_batch..(batch + 1) * entries_per_batch;
        open.add(&numbers.map(body).collect::<Vec<_>>()).await.unwrap();
    }
    until(|| !site.sealed_segments().is_empty()).await;
    let open = site.reopen_sealed(open).await;
    for n in 0..batches * entries_per_batch {
        assert_eq!(open.read(n % ledgers, n / ledgers).await, Ok(body(n)));
    }
    open.stop().await;
    site.sealed_segments()[0].metadata().unwrap().ino() == first.metadata().unwrap().ino()
}

#[tokio::test]
async fn large_entries_are_written_once() {
    assert!(is_renamed(10, 64 << 10, 5, 20).await);
}

#[tokio::test]
async fn interleaved_ledgers_in_large_batches_are_written_once() {
    assert!(is_renamed(4, 1000, 400, 14).await);
}

#[tokio::test]
async fn short_runs_are_sorted() {
    assert!(!is_renamed(100, 1000, 200, 30).await);
}

#[tokio::test]
async fn padding_is_squeezed_out() {
    assert!(!is_renamed(1, 100, 1, 1100).await);
}

#[tokio::test]
async fn the_journal_stays_bounded_and_reused_files_bring_nothing_back() {
    let site = Site::new(64 << 10);
    let open = site.open().await;
    for id in 0..600 {
        open.add(&[entry(id % 2, id / 2, 100)]).await.unwrap();
        assert!(site.journal_segments().len() <= 6);
    }
    open.drop_ledger(0).await;
    let open = site.reopen_sealed(open).await;
    assert_eq!(open.ledgers().await, [1]);
    assert_eq!(open.entry_ids(1).await, Ok(Vec::from_iter(0..300)));
    open.stop().await;
}
