//! Our client against BookKeeper's bookies.

use std::ops::Range;
use std::time::Duration;

use bursar_client::{Client, DigestType, Entries, Error, Reader, Tail, Writer};
use bursar_interop::{Bookie, Cluster, Kind, Log, Protocol, Quorum, store_unconfirmed};
use bursar_metadata::{ConnectOptions, LedgerMetadata, LedgerState, Metadata};
use bursar_protocol::{Digester, EntryHeader, MasterKey, Op, Status};
use bursar_runtime::Env;
use bursar_transport::{Connection, Options, Version};
use futures::{StreamExt, TryStreamExt};
use tokio::sync::{Mutex, MutexGuard, OnceCell};
use tokio::time::timeout;

use super::{index_of, start_again};
use crate::entries::{self, PASSWORD, assert_same};
use crate::mixed::append;

/// Less than a long poll or a request may last, so that no test passes by one running out.
const PATIENCE: Duration = Duration::from_secs(45);
/// The bookie on Pulsar's storage engine. The others have BookKeeper's default.
const DB_BOOKIE: usize = 0;

/// Tests take turns, and leave every bookie running.
async fn java_bookies() -> (MutexGuard<'static, Cluster>, Client, Vec<Log>) {
    static CLUSTER: OnceCell<Mutex<Cluster>> = OnceCell::const_new();
    let start = async || {
        let mut cluster = Cluster::new(&[Kind::Java; 3]);
        let engine = "org.apache.bookkeeper.bookie.storage.ldb.DbLedgerStorage";
        cluster.bookies[DB_BOOKIE].set("ledgerStorageClass", engine);
        cluster.start();
        Mutex::new(cluster)
    };
    let cluster = CLUSTER.get_or_init(start).await.lock().await;
    let (client, logs) = (connect(&cluster).await, cluster.logs());
    (cluster, client, logs)
}

async fn connect(cluster: &Cluster) -> Client {
    let builder = Client::builder().request_timeout(Duration::from_secs(60));
    builder.connect(&cluster.uri()).await.unwrap()
}

async fn create(client: &Client, ensemble: usize, write: usize, ack: usize) -> Writer {
    client.create().quorum(ensemble, write, ack).password(PASSWORD).await.unwrap()
}

async fn open(client: &Client, id: u64) -> Reader {
    client.open(id).password(PASSWORD).await.unwrap()
}

/// A ledger with its only copy on `bookies[index]`.
async fn create_on(cluster: &Cluster, client: &Client, index: usize) -> Writer {
    loop {
        let writer = create(client, 1, 1, 1).await;
        let ledger = client.ledger_metadata(writer.id()).await.unwrap();
        if index_of(cluster, ledger.fragments[0].ensemble[0].as_str()) == index {
            return writer;
        }
    }
}

async fn payloads(entries: Entries) -> Result<Vec<Vec<u8>>, Error> {
    timeout(PATIENCE, entries.map_ok(|entry| entry.payload.to_vec()).try_collect()).await.unwrap()
}

async fn assert_yields(tail: &mut Tail, written: &[Vec<u8>]) {
    let read = tail.take(written.len()).map_ok(|entry| entry.payload.to_vec()).try_collect();
    let read: Vec<_> = timeout(PATIENCE, read).await.unwrap().unwrap();
    assert_same(&read, written);
}

/// Gives the stream time to park its polls.
async fn assert_waits(tail: &mut Tail) {
    let outcome = timeout(Duration::from_millis(100), tail.next()).await;
    assert!(outcome.is_err(), "{outcome:?}");
}

async fn assert_ends(tail: &mut Tail) {
    assert_eq!(timeout(PATIENCE, tail.next()).await, Ok(None));
}

/// Each entry must reach the tail before the next is written.
async fn pass(writer: &Writer, tail: &mut Tail, written: &[Vec<u8>], entries: Range<usize>) {
    for entry in written[entries].chunks(1) {
        tokio::join!(assert_yields(tail, entry), async { writer.append(&entry[0]).await.unwrap() });
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn long_polls_bring_each_entry_from_before_a_bookie_knows_the_ledger() {
    let (cluster, client, _logs) = java_bookies().await;
    let mut writers = vec![create(&client, 3, 3, 2).await, create(&client, 3, 2, 2).await];
    for engine in [DB_BOOKIE, 1] {
        writers.push(create_on(&cluster, &client, engine).await);
    }
    for writer in writers {
        let written = entries::small(writer.id(), 20);
        let mut tail = open(&client, writer.id()).await.tail(0);
        assert_waits(&mut tail).await;
        pass(&writer, &mut tail, &written, 0..20).await;
        assert_waits(&mut tail).await;
        writer.close().await.unwrap();
        assert_ends(&mut tail).await;
    }
}

/// These bookies forget a poll at any change of their last add confirmed that does not satisfy it.
#[tokio::test(flavor = "multi_thread")]
async fn a_poll_is_not_left_asleep_by_news_that_falls_short() {
    let (cluster, client, _logs) = java_bookies().await;
    for engine in [DB_BOOKIE, 1] {
        let writer = create_on(&cluster, &client, engine).await;
        let written = entries::small(writer.id(), 5);
        append(&writer, &written[..1]).await;
        let mut tail = open(&client, writer.id()).await.tail(4);
        for entry in written[1..].chunks(1) {
            assert_waits(&mut tail).await;
            append(&writer, entry).await;
        }
        assert_yields(&mut tail, &written[4..]).await;
    }
}

/// The first entries all carry "none confirmed", which a bookie that has cached nothing takes for
/// a change.
#[tokio::test(flavor = "multi_thread")]
async fn a_poll_is_not_left_asleep_by_a_cold_cache() {
    let (cluster, client, _logs) = java_bookies().await;
    for engine in [DB_BOOKIE, 1] {
        let writer = create_on(&cluster, &client, engine).await;
        let (bookie, written) = (&cluster.bookies[engine..=engine], entries::small(writer.id(), 2));
        store_unconfirmed(bookie, writer.id(), PASSWORD, &written[..1]).await;
        let mut tail = open(&client, writer.id()).await.tail(0);
        assert_waits(&mut tail).await;
        store_unconfirmed(bookie, writer.id(), PASSWORD, &written).await;
        append(&writer, &written).await;
        assert_yields(&mut tail, &written).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_java_writer_is_tailed_until_it_closes() {
    let (cluster, client, _logs) = java_bookies().await;
    let java = cluster.java_client(Protocol::V2);
    let writer = java.create(Quorum(3, 3, 2), DigestType::Mac, PASSWORD);
    let written = entries::small(writer.id, 2000);
    let mut tail = open(&client, writer.id).await.tail(0);
    writer.append(&written[..1999]);
    writer.append(&written[1999..]);
    assert_yields(&mut tail, &written[..1999]).await;
    assert_waits(&mut tail).await;
    writer.close().unwrap();
    assert_yields(&mut tail, &written[1999..]).await;
    assert_ends(&mut tail).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_read_brings_the_last_add_confirmed() {
    let (cluster, client, _logs) = java_bookies().await;
    let java = cluster.java_client(Protocol::V2);
    let writer = java.create(Quorum(3, 3, 3), DigestType::Crc32c, PASSWORD);
    let written = entries::small(writer.id, 10);
    written[..2].chunks(1).for_each(|entry| writer.append(entry));
    let reader = open(&client, writer.id).await;
    written[2..].chunks(1).for_each(|entry| writer.append(entry));
    assert_eq!(reader.last_confirmed(), Some(0));
    reader.read_entry(0).await.unwrap();
    assert_eq!(reader.last_confirmed(), Some(8));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_explicit_lac_survives_a_restart_and_so_does_a_tail() {
    let (mut cluster, client, _logs) = java_bookies().await;
    let writer = create_on(&cluster, &client, DB_BOOKIE).await;
    let written = entries::small(writer.id(), 10);
    let mut late = open(&client, writer.id()).await.tail(0);
    let mut tail = open(&client, writer.id()).await.tail(0);
    pass(&writer, &mut tail, &written, 0..5).await;
    assert_waits(&mut tail).await;

    cluster.bookies[DB_BOOKIE].stop();
    assert_waits(&mut tail).await;
    start_again(&mut cluster, DB_BOOKIE);
    // Only the explicit LAC confirms the last entry.
    assert_yields(&mut late, &written[..5]).await;
    pass(&writer, &mut tail, &written, 5..10).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tail_follows_an_ensemble_change() {
    let (mut cluster, client, _logs) = java_bookies().await;
    let writer = create(&client, 1, 1, 1).await;
    let written = entries::small(writer.id(), 20);
    let reader = open(&connect(&cluster).await, writer.id()).await;
    let mut tail = reader.tail(0);
    pass(&writer, &mut tail, &written, 0..10).await;
    assert_waits(&mut tail).await;

    let victim = index_of(&cluster, reader.metadata().fragments[0].ensemble[0].as_str());
    cluster.bookies[victim].stop();
    pass(&writer, &mut tail, &written, 10..20).await;
    assert_eq!(reader.metadata().fragments.len(), 2);
    start_again(&mut cluster, victim);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_tail_waits_on_a_fenced_ledger_until_recovery_closes_it() {
    let (cluster, client, _logs) = java_bookies().await;
    let java = cluster.java_client(Protocol::V3);
    let writer = java.create(Quorum(3, 3, 3), DigestType::Crc32c, PASSWORD);
    let written = entries::small(writer.id, 3);
    written.chunks(1).for_each(|entry| writer.append(entry));
    let mut tail = open(&client, writer.id).await.tail(0);
    assert_yields(&mut tail, &written[..2]).await;
    for bookie in &cluster.bookies {
        assert_waits(&mut tail).await;
        java.fence_on(&bookie.id(), writer.id, PASSWORD).unwrap();
    }
    assert_waits(&mut tail).await;
    java.recover(writer.id, PASSWORD).unwrap();
    assert_yields(&mut tail, &written[2..]).await;
    assert_ends(&mut tail).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn unconfirmed_entries_are_read_on_request() {
    let (cluster, client, _logs) = java_bookies().await;
    let ledger = create(&client, 3, 3, 2).await.id();
    let written = entries::small(ledger, 20);
    store_unconfirmed(&cluster.bookies, ledger, PASSWORD, &written).await;
    let reader = open(&client, ledger).await;
    assert_same(&payloads(reader.read(..)).await.unwrap(), &[]);
    assert_same(&payloads(reader.read_unconfirmed(..)).await.unwrap(), &written);
    let past_end = payloads(reader.read_unconfirmed(19..21)).await;
    assert_eq!(past_end, Err(Error::PastEnd { ledger, entry: 20 }));
}

#[tokio::test(flavor = "multi_thread")]
async fn speculative_reads_get_around_a_frozen_bookie_which_then_gets_no_new_ledger() {
    let (cluster, client, _logs) = java_bookies().await;
    let writer = create(&client, 3, 2, 2).await;
    let written = entries::small(writer.id(), 30);
    append(&writer, &written).await;
    let reader = open(&client, writer.close().await.unwrap().id).await;
    // Warm bookies are not overtaken by chance.
    assert_same(
        &payloads(open(&connect(&cluster).await, reader.id()).await.read(..)).await.unwrap(),
        &written,
    );

    cluster.bookies[1].pause();
    let read = payloads(reader.read(..)).await;
    cluster.bookies[1].resume();
    assert_same(&read.unwrap(), &written);
    for _ in 0..10 {
        let ledger = create(&client, 1, 1, 1).await.close().await.unwrap();
        assert_ne!(index_of(&cluster, ledger.fragments[0].ensemble[0].as_str()), 1);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bookie_before_batch_reads_is_read_and_tailed_without_upsetting_its_writer() {
    // The second is a spare, which the writer would take if its connection broke.
    let mut cluster = Cluster::new(&[Kind::Java, Kind::Bursar]);
    cluster.bookies[0].before_batch_reads = true;
    cluster.start();
    let client = connect(&cluster).await;
    let writer = create_on(&cluster, &client, 0).await;
    let (ledger, written) = (writer.id(), entries::small(writer.id(), 3000));

    let port = cluster.bookies[0].address().port();
    let direct =
        Connection::new(&Env::system(), "127.0.0.1", port, Version::V2, Options::default());
    let (first, fence) = (Some(0), None);
    let batch = Op::BatchRead { ledger, first, request_id: 0, max_count: 2, max_bytes: 0, fence };
    let refusal = direct.call(batch, false).await;
    assert!(matches!(refusal, Err(bursar_transport::Error::Lost(_))), "{refusal:?}");

    let mut tail = open(&client, ledger).await.tail(0);
    let write = async {
        for chunk in written.chunks(100) {
            append(&writer, chunk).await;
        }
    };
    tokio::join!(assert_yields(&mut tail, &written), write);
    assert_eq!(writer.close().await.unwrap().fragments.len(), 1);
    let reader = open(&connect(&cluster).await, ledger).await;
    assert_same(&payloads(reader.read(..)).await.unwrap(), &written);
}

/// Changes a ledger's metadata behind its readers' backs.
async fn edit_metadata(cluster: &Cluster, id: u64, edit: impl FnOnce(&mut LedgerMetadata)) {
    let options = ConnectOptions::default();
    let store = Metadata::connect(&cluster.uri(), options, &Env::system()).await.unwrap();
    let mut ledger = store.ledger_up_to_date(id).await.unwrap().unwrap();
    edit(&mut ledger.value);
    store.update_ledger(&ledger.value, ledger.version).await.unwrap();
    store.close().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_reader_keeps_reading_when_every_bookie_of_its_ledger_is_replaced() {
    let (mut cluster, client, _logs) = java_bookies().await;
    let writer = create_on(&cluster, &client, 1).await;
    let (id, written) = (writer.id(), entries::small(writer.id(), 20));
    append(&writer, &written).await;
    writer.close().await.unwrap();
    let reader = open(&client, id).await;
    assert_same(&payloads(reader.read(..)).await.unwrap(), &written);

    store_unconfirmed(&cluster.bookies[2..], id, PASSWORD, &written).await;
    let heir = cluster.bookies[2].id().parse().unwrap();
    edit_metadata(&cluster, id, |ledger| ledger.fragments[0].ensemble = vec![heir]).await;
    cluster.bookies[1].stop();
    let read = payloads(reader.read(..)).await;
    start_again(&mut cluster, 1);
    assert_same(&read.unwrap(), &written);
}

async fn store_with_bad_digests(bookie: &Bookie, ledger: u64, written: &[Vec<u8>], bad: &[u64]) {
    let options = Options { request_timeout: PATIENCE, ..Options::default() };
    let port = bookie.address().port();
    let bookie = Connection::new(&Env::system(), "127.0.0.1", port, Version::V2, options);
    let digester = Digester::new(DigestType::Crc32c, PASSWORD.as_bytes());
    let key = MasterKey::from_password(PASSWORD.as_bytes());
    for (entry, payload) in (0..).zip(written) {
        let (header, mut body) =
            (EntryHeader { ledger, entry, lac: None, ledger_bytes: 0 }, vec![]);
        digester.write_entry(&header, payload, &mut body);
        *body.last_mut().unwrap() ^= u8::from(bad.contains(&entry));
        let add =
            Op::Add { ledger, entry, key, body: &body, recovery: false, deferred_sync: false };
        assert_eq!(bookie.call(add, false).await.unwrap().response().status, Status::Ok);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_digests_are_read_around_also_in_mid_batch_until_every_copy_has_one() {
    let (cluster, client, _logs) = java_bookies().await;
    let ledger = create(&client, 3, 3, 3).await.id();
    let written = entries::small(ledger, 12);
    // Whichever bookie is asked first has a bad copy inside the first batch.
    for (bookie, bad) in cluster.bookies.iter().zip([[3, 5, 10], [3, 7, 10], [5, 7, 10]]) {
        store_with_bad_digests(bookie, ledger, &written, &bad).await;
    }
    let length = written.iter().map(|payload| payload.len() as u64).sum();
    let closed = LedgerState::Closed { last_entry: Some(11), length };
    edit_metadata(&cluster, ledger, |ledger| ledger.state = closed).await;

    let reader = open(&client, ledger).await;
    assert_same(&payloads(reader.read(..10)).await.unwrap(), &written[..10]);
    let outcome = payloads(reader.read(..)).await;
    assert!(matches!(outcome, Err(Error::Damaged { entry: 10, .. })), "{outcome:?}");
}
