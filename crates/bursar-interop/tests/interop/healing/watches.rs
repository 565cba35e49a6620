//! What a long queue costs ZooKeeper in watches, by its own count.

use bursar_client::{DigestType, LedgerId, LedgerMetadata, Quorum};
use bursar_interop::{ZooKeeper, wait_until};
use bursar_repair::AutorecoveryConfig;
use futures::{StreamExt, stream};
use zookeeper_client::{self as zk, Acls, CreateMode};

use super::Observer;

const ROOT: &str = "/ledgers";
const LEDGERS: LedgerId = 100_000;
/// These are left for our auditor to queue, and as many attempts are asked of our worker.
const UNMARKED: LedgerId = 500;
const MOST_WATCHES: u64 = 32;
const LOST: &str = "lost:3181";

#[test]
fn watches_stay_bounded_with_100_000_ledgers_queued() {
    // The count is the whole server's.
    let zookeeper = ZooKeeper::start();
    let observer = Observer::connect(&zookeeper.uri(ROOT));
    observer.runtime.block_on(fill(&zookeeper));
    let before = zookeeper.watch_count();

    let daemon = observer.start_autorecovery(AutorecoveryConfig::default(), "ours:1");
    let mut most = 0;
    // There is no spare, so the queue stays as long as it is.
    wait_until("the auditor and the worker have each been through many ledgers", || {
        most = zookeeper.watch_count().max(most);
        let stats = daemon.monitor().stats();
        stats.underreplicated_ledgers == LEDGERS && stats.failed_attempts >= UNMARKED
    });
    most = zookeeper.watch_count().max(most);
    assert!((before + 1..=MOST_WATCHES).contains(&most), "{before} watches, then {most}");
    observer.runtime.block_on(daemon.stop());
}

/// Writes the ledgers and their records as BookKeeper lays them out, in batches.
async fn fill(zookeeper: &ZooKeeper) {
    let ensemble = vec![LOST.parse().unwrap()];
    let ledger =
        LedgerMetadata::new(Quorum::new(1, 1, 1).unwrap(), ensemble, DigestType::Dummy, b"");
    let (ledger, record) = (ledger.encode().unwrap(), format!("replica: \"{LOST}\"\n"));
    let connector = zk::Client::connector().with_session_timeout(crate::zookeeper::LONG_SESSION);
    let admin = connector.connect(&zookeeper.address().to_string()).await.unwrap();
    let open = CreateMode::Persistent.with_acls(Acls::anyone_all());

    let ledgers = |id: LedgerId| format!("{ROOT}/00/{:04}", id / 10_000);
    let records =
        |id: LedgerId| format!("{ROOT}/underreplication/ledgers/0000/0000/{:04x}", id >> 16);
    for id in (0..LEDGERS).step_by(10_000) {
        admin.mkdir(&ledgers(id), &open).await.unwrap();
        admin.mkdir(&records(id), &open).await.unwrap();
    }
    let batches = (0..LEDGERS).step_by(500).map(async |first| {
        let mut batch = admin.new_multi_writer();
        for id in first..first + 500 {
            batch
                .add_create(&format!("{}/L{:04}", ledgers(id), id % 10_000), &ledger, &open)
                .unwrap();
            if id >= UNMARKED {
                let directory = format!("{}/{:04x}", records(id), id as u16);
                batch.add_create(&directory, b"", &open).unwrap();
                batch
                    .add_create(&format!("{directory}/urL{id:010}"), record.as_bytes(), &open)
                    .unwrap();
            }
        }
        batch.commit().await.unwrap();
    });
    stream::iter(batches).buffered(4).collect::<()>().await;
}
