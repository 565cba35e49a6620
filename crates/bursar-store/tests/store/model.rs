//! Seeded operations, checked against a map.

use std::collections::{BTreeMap, BTreeSet};

use bursar_protocol::{EntryId, LedgerId, Status};
use bursar_store::Limit;
use bytes::Bytes;
use fastrand::Rng;

use crate::rig::{KEY, Open, Site, entry_with};

#[derive(Default)]
struct Ledger {
    entries: BTreeMap<EntryId, Bytes>,
    fenced: bool,
}

type Model = BTreeMap<LedgerId, Ledger>;

const LEDGERS: u64 = 12;

async fn add_some(open: &Open, model: &mut Model, rng: &mut Rng, lives: &[u8]) {
    let mut bodies = Vec::new();
    let spread = rng.u64(1..=LEDGERS);
    for _ in 0..rng.usize(1..120) {
        let id = rng.u64(0..spread);
        let ledger = model.entry(id).or_default();
        if ledger.fenced {
            continue;
        }
        let next = ledger.entries.keys().next_back().map_or(0, |last| last + 1);
        let entry = match rng.u8(..20) {
            0 => rng.u64(..=next),
            1 => next + rng.u64(1..5),
            _ => next,
        };
        // The same for a duplicate, and different for each life of the ledger id.
        let len = [0, 1, 100, 100, 700, 700, 4056, 9000][(entry * 7 + id) as usize % 8];
        let body = entry_with(id, entry, &vec![lives[id as usize]; len]);
        ledger.entries.insert(entry, body.clone());
        bodies.push(body);
    }
    open.add(&bodies).await.unwrap();
}

async fn check(open: &Open, model: &Model, id: LedgerId, rng: &mut Rng) {
    let Some(ledger) = model.get(&id) else {
        return assert_eq!(open.read(id, 0).await, Err(Status::NoLedger));
    };
    let last = ledger.entries.keys().next_back().copied();
    assert_eq!(open.store.last_entry(id).await, last.ok_or(Status::NoEntry));
    assert_eq!(open.entry_ids(id).await.unwrap(), Vec::from_iter(ledger.entries.keys().copied()));
    let facts = open.store.facts(id).await.unwrap();
    assert_eq!(
        (facts.fenced, facts.lac),
        (ledger.fenced, last.and_then(|last| last.checked_sub(1)))
    );

    let mut out = Vec::new();
    let mut next = rng.u64(..=last.unwrap_or(0));
    while next <= last.unwrap_or(0) + 1 {
        let limit = Limit { entries: rng.usize(1..50), bytes: rng.usize(..100_000) };
        match open.store.read(id, next, limit, &mut out).await {
            Ok(_) => {
                let bytes: usize = out.iter().map(|body| body.len() + 4).sum();
                assert!(out.len() == 1 || out.len() <= limit.entries && bytes <= limit.bytes);
                for body in &out {
                    assert_eq!(Some(body), ledger.entries.get(&next), "ledger {id} entry {next}");
                    next += 1;
                }
            }
            Err(status) => {
                assert_eq!((status, ledger.entries.get(&next)), (Status::NoEntry, None));
                next += 1;
            }
        }
    }
}

async fn run(seed: u64) {
    let mut rng = Rng::with_seed(seed);
    let site = Site::with_dirs(rng.u64(32..300) << 10, 1 + seed as usize % 2);
    let mut open = site.open().await;
    let mut model = Model::new();
    let mut lives = [0; LEDGERS as usize];
    for _ in 0..250 {
        let id = rng.u64(0..LEDGERS);
        match rng.u8(..100) {
            0..2 => {
                open.kill().await;
                if rng.u8(..3) == 0 {
                    std::fs::remove_dir_all(&site.config.catalog_dir).unwrap();
                }
                open = site.open().await;
            }
            2..5 => {
                open.store.fence(id, KEY).await.unwrap();
                model.entry(id).or_default().fenced = true;
            }
            5..10 if model.remove(&id).is_some() => {
                open.drop_ledger(id).await;
                lives[id as usize] += 1;
            }
            10..30 => check(&open, &model, id, &mut rng).await,
            _ => add_some(&open, &mut model, &mut rng, &lives).await,
        }
    }
    let open = site.reopen_sealed(open).await;
    for id in 0..LEDGERS {
        check(&open, &model, id, &mut rng).await;
    }
    assert_eq!(BTreeSet::from_iter(open.ledgers().await), model.keys().copied().collect());
    assert!(!open.store.marks().damaged);
    open.stop().await;
}

#[tokio::test]
async fn the_store_agrees_with_a_map_through_gaps_duplicates_drops_and_restarts() {
    for seed in 0..4 {
        run(seed).await;
    }
}
