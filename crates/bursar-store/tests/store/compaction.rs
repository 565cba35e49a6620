use bursar_protocol::Status;

use crate::rig::{KEY, Open, Site, entry, until};

const LEDGERS: u64 = 10;
const ENTRIES: u64 = 400;
const LEDGER_BYTES: u64 = ENTRIES * 1032;

async fn interleaved(site: &Site) -> Open {
    let open = site.open().await;
    for five in 0..ENTRIES / 5 {
        let bodies = (0..5 * LEDGERS).map(|n| entry(n % LEDGERS, five * 5 + n / LEDGERS, 1000));
        open.add(&Vec::from_iter(bodies)).await.unwrap();
    }
    open
}

async fn assert_whole(open: &Open, ledger: u64) {
    for id in 0..ENTRIES {
        assert_eq!(open.read(ledger, id).await, Ok(entry(ledger, id, 1000)), "entry {id}");
    }
}

#[tokio::test]
async fn space_comes_back_under_a_reader_and_the_fence_stays() {
    let site = Site::new(256 << 10);
    let open = interleaved(&site).await;
    open.store.fence(3, KEY).await.unwrap();
    open.store.fence(77, KEY).await.unwrap();
    let mut open = site.reopen_sealed(open).await;
    for ledger in (0..LEDGERS).filter(|ledger| *ledger != 3) {
        open.drop_ledger(ledger).await;
    }
    while site.sealed_bytes() > 2 * LEDGER_BYTES {
        assert_eq!(open.entry_ids(3).await, Ok(Vec::from_iter(0..ENTRIES)));
    }
    for _ in 0..2 {
        assert_whole(&open, 3).await;
        assert_eq!(open.add(&[entry(3, ENTRIES, 1)]).await, Err(Status::Fenced));
        assert_eq!(open.add(&[entry(77, 1, 1)]).await, Err(Status::Fenced));
        assert_eq!(open.read(4, 0).await, Err(Status::NoLedger));
        open.stop().await;
        std::fs::remove_dir_all(&site.config.catalog_dir).unwrap();
        open = site.open().await;
    }
    open.drop_ledger(3).await;
    open.drop_ledger(77).await;
    until(|| site.sealed_bytes() == 0).await;
    open.stop().await;
}

#[tokio::test]
async fn a_rotten_entry_stays_an_error_and_a_good_copy_wins() {
    let site = Site::new(256 << 10);
    let open = site.reopen_sealed(interleaved(&site).await).await;
    open.add(&[entry(3, 2, 1000), entry(4, 0, 50_000)]).await.unwrap();
    site.reopen_sealed(open).await.stop().await;
    let first = &site.sealed_segments()[0];
    let mut bytes = std::fs::read(first).unwrap();
    for body in [entry(3, 1, 1000), entry(3, 2, 1000)] {
        let at = bytes.windows(body.len()).position(|window| window == body).unwrap();
        bytes[at + 500] ^= 1;
    }
    std::fs::write(first, bytes).unwrap();

    let open = site.open().await;
    for ledger in (0..LEDGERS).filter(|ledger| *ledger != 3) {
        open.drop_ledger(ledger).await;
    }
    until(|| site.sealed_bytes() < 2 * LEDGER_BYTES && !first.exists()).await;
    assert!(open.store.rot().await[&3].contains(&1));
    assert_eq!(open.read(3, 1).await, Err(Status::Io));
    assert_eq!(open.read(3, 2).await, Ok(entry(3, 2, 1000)));
    open.stop().await;
}

#[tokio::test]
async fn small_segments_are_merged() {
    let site = Site::new(1 << 20);
    for id in 0..20 {
        let open = site.open().await;
        open.add(&[entry(1, id, 10)]).await.unwrap();
        open.stop().await;
    }
    let open = site.open().await;
    until(|| site.journal_segments().len() == 1 && site.sealed_segments().len() < 16).await;
    assert_eq!(open.entry_ids(1).await, Ok(Vec::from_iter(0..20)));
    open.stop().await;
}

#[tokio::test]
async fn directories_are_emptied_while_the_store_runs() {
    let mut site = Site::with_dirs(256 << 10, 2);
    let open = interleaved(&site).await;
    for dirs in [&site.config.journal_dirs, &site.config.ledger_dirs] {
        assert!(open.store.set_retiring(&dirs[0], true));
        assert!(!open.store.set_retiring(&dirs[1], true));
        while !open.store.is_vacant(&dirs[0]).await {
            open.add(&[entry(LEDGERS + 1, 0, 10)]).await.unwrap();
        }
    }
    open.add(&[entry(LEDGERS, 0, 10)]).await.unwrap();
    open.kill().await;
    site.config.journal_dirs.remove(0);
    site.config.ledger_dirs.remove(0);
    let open = site.open().await;
    for ledger in 0..LEDGERS {
        assert_whole(&open, ledger).await;
    }
    assert_eq!(open.read(LEDGERS, 1).await, Err(Status::NoEntry));
    open.stop().await;
}
