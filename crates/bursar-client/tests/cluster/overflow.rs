//! Replies that are larger than their reader could know.

use bursar_client::{Client, LedgerState};
use bursar_protocol::Op;
use bursar_runtime::Env;
use bursar_transport::{Connection, Error, Mailbox, Options, Outcome, Version};
use futures::TryStreamExt;

use crate::support::*;

#[tokio::test]
async fn a_full_mailbox_drops_replies_until_it_is_emptied() {
    let (cluster, client) = start(1).await;
    let writer = client.create().quorum(1, 1, 1).await.unwrap();
    writer.append(vec![0; 1000]).await.unwrap();
    let port = cluster.bookies().next().unwrap().1;
    let bookie =
        Connection::new(&Env::system(), "127.0.0.1", port, Version::V2, Options::default());
    let read = Op::Read { ledger: writer.id(), entry: Some(0), fence: None };
    let mailbox = Mailbox::default();
    mailbox.set_limit(2500);
    for _ in 0..2 {
        (0..10).for_each(|tag| bookie.send(read, false, &mailbox, tag));
        bookie.call(read, false).await.unwrap();
        let mut deliveries = Vec::new();
        mailbox.receive(&mut deliveries).await;
        assert_eq!(deliveries.len(), 10);
        deliveries.retain(|it| {
            !matches!(it.outcome, Outcome::Failed { error: Error::NoRoom { bytes: 1000.. }, .. })
        });
        assert_eq!(deliveries.len(), 3);
    }
}

#[tokio::test]
async fn large_entries_after_many_small_ones_are_recovered_and_read_in_little_memory() {
    let (cluster, client) = start_with(2, Client::builder().memory_bytes(1 << 20)).await;
    let id = client.create().quorum(2, 1, 1).await.unwrap().id();
    let ensemble = stored_ledger(&cluster, id).await.fragments.remove(0).ensemble;
    let bookies = [0, 1].map(|place| Direct::new(&cluster, number(&cluster, &ensemble[place])));
    let size = |entry: u64| if entry < 500 { 10 } else { 256 << 10 };
    let mut length = 0;
    let add = |entry| {
        length += size(entry) as u64;
        let body = entry_body(id, entry, length, &vec![entry as u8; size(entry)]);
        bookies[entry as usize % 2].add_body(id, entry, &body)
    };
    futures::future::join_all((0..540).map(add)).await;

    let reader = client.open(id).recover().await.unwrap();
    assert_eq!(reader.metadata().state, LedgerState::Closed { last_entry: Some(539), length });
    let mut entries = reader.read(..);
    for id in 0..540 {
        let entry = entries.try_next().await.unwrap().unwrap();
        assert!(entry.id == id && entry.payload == vec![id as u8; size(id)], "{id}");
    }
}
