//! The test's own thread is outside any runtime.

use std::task::Poll;
use std::time::Duration;

use bursar_client::blocking::Client;
use bursar_client::{Entry, Error, Result};
use bursar_local::Cluster;
use tokio::runtime::Runtime;

use crate::support::{closed_with, payload};

fn with_client(test: impl FnOnce(Client)) {
    let runtime = Runtime::new().unwrap();
    let cluster = runtime.block_on(Cluster::start(3)).unwrap();
    test(Client::connect(cluster.metadata_uri()).unwrap());
    runtime.block_on(cluster.stop());
}

fn entry(id: u64) -> Result<Entry> {
    Ok(Entry { id, payload: payload(id).into() })
}

#[test]
fn ledgers_are_written_read_listed_and_deleted() {
    with_client(|client| {
        let create = client.create().password("pw").custom("k", "v").id(5).deferred_sync();
        let writer = create.advanced().unwrap();
        let second = writer.send(1, payload(1)).unwrap();
        assert_eq!((writer.append(0, payload(0)), second.wait()), (Ok(0), Ok(1)));
        assert_eq!((writer.last_confirmed(), writer.force()), (None, Ok(Some(1))));
        assert_eq!(writer.close(), client.ledger_metadata(5));

        assert_eq!(client.open(5).reader().unwrap_err(), Error::WrongPassword { ledger: 5 });
        let reader = client.open(5).password("pw").reader().unwrap();
        assert!(reader.read(..).eq([entry(0), entry(1)]));
        assert!(client.list_ledgers().ids().unwrap().eq([Ok(5)]));
        assert_eq!(client.delete(5), Ok(true));
        client.close();
        assert_eq!(client.ledger_metadata(5), Err(Error::ClientClosed));
    });
}

#[test]
fn entries_go_out_between_calls_and_a_tail_follows_them() {
    with_client(|client| {
        let writer = client.create().writer().unwrap();
        let reader = client.open(writer.id()).reader().unwrap();
        let (mut tail, mut abandoned) = (reader.tail(0), reader.tail(0));
        assert_eq!(tail.next_within(Duration::from_millis(10)), Poll::Pending);
        writer.send(payload(0)).unwrap();
        assert_eq!((tail.next(), abandoned.next()), (Some(entry(0)), Some(entry(0))));
        drop(abandoned);

        writer.append(payload(1)).unwrap();
        let recovered = client.open(writer.id()).recover().reader().unwrap();
        assert_eq!(recovered.metadata().state, closed_with(2));
        // The iterator alone keeps the client's threads alive.
        drop((client, writer, reader, recovered));
        assert!(tail.eq([entry(1)]));
    });
}
