//! Bytes that change under a stopped store.

use std::path::Path;
use std::time::Duration;

use bursar_protocol::Status;
use bursar_store::Flaw;

use crate::rig::{Open, Site, entry, entry_with, until};

const ENTRIES: u64 = 30;
const RECORD_HEADER_BYTES: usize = 12;

async fn filled(site: &Site) -> Open {
    let open = site.open().await;
    for ten in 0..ENTRIES / 10 {
        let bodies: Vec<_> = (0..10).map(|n| entry(1, ten * 10 + n, 500)).collect();
        open.add(&bodies).await.unwrap();
    }
    open
}

fn change(path: &Path, change: impl FnOnce(&mut Vec<u8>)) {
    let mut bytes = std::fs::read(path).unwrap();
    change(&mut bytes);
    std::fs::write(path, bytes).unwrap();
}

fn position(bytes: &[u8], id: u64) -> usize {
    let body = entry(1, id, 500);
    bytes.windows(body.len()).position(|window| window == body).unwrap()
}

async fn assert_serves_all_but(open: &Open, lost: u64, status: Status) {
    for id in 0..ENTRIES {
        let expected = if id == lost { Err(status) } else { Ok(entry(1, id, 500)) };
        assert_eq!(open.read(1, id).await, expected, "entry {id}");
    }
}

#[tokio::test]
async fn a_rotten_payload_is_an_error_for_that_entry_alone_even_after_sorting() {
    let site = Site::new(1 << 20);
    filled(&site).await.stop().await;
    change(&site.journal_segments()[0], |bytes| {
        let at = position(bytes, 29) + 100;
        bytes[at] ^= 1;
    });
    let mut open = site.open().await;
    for _ in 0..2 {
        assert_serves_all_but(&open, 29, Status::Io).await;
        assert_eq!(open.read(1, ENTRIES).await, Err(Status::NoEntry));
        open = site.reopen_sealed(open).await;
    }
    open.add(&[entry(1, 29, 500)]).await.unwrap();
    let open = site.reopen_sealed(open).await;
    assert_eq!(open.read(1, 29).await, Ok(entry(1, 29, 500)));
    open.stop().await;
}

#[tokio::test]
async fn a_rotten_record_length_makes_misses_unknown_for_good() {
    let site = Site::new(1 << 20);
    filled(&site).await.stop().await;
    change(&site.journal_segments()[0], |bytes| {
        let at = position(bytes, 14) - RECORD_HEADER_BYTES;
        bytes[at + 1] ^= 0x80;
    });
    let mut open = site.open().await;
    for _ in 0..2 {
        assert_serves_all_but(&open, 14, Status::Unknown).await;
        assert_eq!(open.read(2, 0).await, Err(Status::Unknown));
        assert_eq!(open.store.last_entry(1).await, Err(Status::Unknown));
        open = site.reopen_sealed(open).await;
    }
    open.stop().await;
}

#[tokio::test]
async fn entries_outlive_their_batch_header_and_their_ledgers_facts() {
    let site = Site::new(1 << 20);
    filled(&site).await.stop().await;
    change(&site.journal_segments()[0], |bytes| {
        let end = position(bytes, 0) - RECORD_HEADER_BYTES;
        bytes[..end].fill(0xff);
    });
    let open = site.open().await;
    assert_serves_all_but(&open, ENTRIES, Status::Unknown).await;
    open.stop().await;
}

#[tokio::test]
async fn a_torn_tail_is_dropped_and_a_segment_inside_a_payload_stays_a_payload() {
    let inner = Site::new(64 << 10);
    let open = inner.open().await;
    open.add(&[entry(2, 0, 10)]).await.unwrap();
    open.stop().await;
    let image = std::fs::read(&inner.journal_segments()[0]).unwrap();

    let site = Site::new(1 << 20);
    let open = filled(&site).await;
    let carrier = entry_with(1, ENTRIES, &image[..8192]);
    open.add(std::slice::from_ref(&carrier)).await.unwrap();
    open.stop().await;
    change(&site.journal_segments()[0], |bytes| {
        let at = bytes.windows(carrier.len()).position(|window| window == carrier).unwrap();
        bytes.truncate(at + carrier.len() - 1);
    });
    let open = site.reopen_sealed(site.open().await).await;
    assert_serves_all_but(&open, ENTRIES, Status::NoEntry).await;
    assert_eq!(open.read(1, ENTRIES).await, Err(Status::NoEntry));
    assert_eq!(open.read(2, 0).await, Err(Status::NoLedger));
    open.stop().await;
}

#[tokio::test]
async fn a_rotten_footer_block_costs_no_entry() {
    // The index, the ledger table and the trailer.
    for blocks_from_end in [3, 2, 1] {
        let site = Site::new(1 << 20);
        site.reopen_sealed(filled(&site).await).await.stop().await;
        let broken = site.sealed_segments().remove(0);
        change(&broken, |bytes| {
            let block = bytes.len() - blocks_from_end * 4096;
            bytes[block + 7] ^= 1;
        });
        let open = site.open().await;
        assert_serves_all_but(&open, ENTRIES, Status::Unknown).await;
        until(|| !broken.exists()).await;
        let open = site.reopen_sealed(open).await;
        assert_serves_all_but(&open, ENTRIES, Status::Unknown).await;
        open.stop().await;
    }
}

#[tokio::test]
async fn a_missing_file_is_noticed_in_the_journal_and_among_sealed_segments() {
    for sealed in [false, true] {
        let site = Site::new(1 << 20);
        let open = filled(&site).await;
        if sealed { site.reopen_sealed(open).await } else { open }.stop().await;
        let segments = if sealed { site.sealed_segments() } else { site.journal_segments() };
        std::fs::remove_file(&segments[0]).unwrap();
        let open = site.reopen_sealed(site.open().await).await;
        assert_eq!(open.read(1, 0).await, Err(Status::Unknown));

        open.store.set_flaw(1, Flaw::Incomplete, true).await.unwrap();
        open.store.resolve_damage(open.store.marks(), Some(7));
        let open = site.reopen_sealed(open).await;
        assert_eq!(open.read(1, 0).await, Err(Status::Unknown));
        open.stop().await;
    }
}

#[tokio::test]
async fn the_scrub_finds_rot_that_nobody_reads() {
    let mut site = Site::new(1 << 20);
    site.reopen_sealed(filled(&site).await).await.stop().await;
    change(&site.sealed_segments()[0], |bytes| {
        let at = position(bytes, 17) + 100;
        bytes[at] ^= 1;
    });
    site.config.scrub_interval = Some(Duration::from_millis(10));
    let open = site.open().await;
    assert_eq!(open.store.rot().await, [(1, vec![17])].into());
    open.stop().await;
}

#[tokio::test]
async fn a_directory_that_comes_back_is_merged_with_what_was_written_meanwhile() {
    let mut site = Site::new(1 << 20);
    site.reopen_sealed(filled(&site).await).await.stop().await;
    let (dir, away) =
        (site.config.ledger_dirs[0].clone(), site.config.catalog_dir.with_file_name("away"));
    std::fs::rename(&dir, &away).unwrap();
    std::fs::create_dir(&dir).unwrap();
    std::fs::remove_dir_all(&site.config.catalog_dir).unwrap();
    site.config.losses = 1;
    let open = site.open().await;
    open.add(&[entry(1, ENTRIES, 500)]).await.unwrap();
    open.stop().await;

    std::fs::remove_dir_all(&dir).unwrap();
    std::fs::rename(&away, &dir).unwrap();
    site.config.losses = 2;
    let mut open = site.open().await;
    for _ in 0..2 {
        assert_eq!(open.entry_ids(1).await, Ok(Vec::from_iter(0..=ENTRIES)));
        assert_serves_all_but(&open, ENTRIES, Status::Unknown).await;
        open = site.reopen_sealed(open).await;
    }
    open.stop().await;
}

#[tokio::test]
async fn entries_whose_first_facts_record_rots_join_the_next_segments_ledger() {
    let site = Site::new(1 << 20);
    filled(&site).await.stop().await;
    let first = site.journal_segments().remove(0);
    let mut bytes = std::fs::read(&first).unwrap();
    let open = site.open().await;
    until(|| !first.exists()).await;
    open.add(&[entry(1, ENTRIES, 500)]).await.unwrap();
    open.stop().await;

    // As if the first segment had never been sealed.
    std::fs::remove_file(&site.sealed_segments()[0]).unwrap();
    let facts_end = position(&bytes, 0) - RECORD_HEADER_BYTES;
    bytes[facts_end - 5] ^= 1;
    std::fs::write(&first, bytes).unwrap();
    let mut open = site.open().await;
    for _ in 0..2 {
        assert_eq!(open.entry_ids(1).await, Ok(Vec::from_iter(0..=ENTRIES)));
        open = site.reopen_sealed(open).await;
    }
    open.stop().await;
}
