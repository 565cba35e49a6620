use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use async_trait::async_trait;
use bursar_client::{AppendError, Client, Error, Reader, Writer};
use bursar_local::Cluster;
use bursar_metadata::Metadata;
use bursar_runtime::{Env, Host, Listener, Stream};
use futures::StreamExt;
use futures::future::BoxFuture;
use tokio::io::{AsyncRead, ReadBuf};
use tokio::runtime::Handle;
use tokio::task::JoinHandle;

use crate::support::*;

/// The real machine, on which each open socket holds a clone of the token.
struct CountingHost(Arc<()>);

struct Counted<R> {
    reader: R,
    _token: Arc<()>,
}

impl<R: AsyncRead + Unpin> AsyncRead for Counted<R> {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Pin::new(&mut self.reader).poll_read(context, buffer)
    }
}

#[async_trait]
impl Host for CountingHost {
    async fn connect(&self, host: &str, port: u16) -> io::Result<Box<dyn Stream>> {
        let (reader, writer) = tokio::io::split(Env::system().connect(host, port).await?);
        Ok(Box::new(tokio::io::join(Counted { reader, _token: self.0.clone() }, writer)))
    }

    fn spawn(&self, work: BoxFuture<'static, ()>) -> JoinHandle<()> {
        tokio::spawn(work)
    }

    fn random(&self) -> u64 {
        Env::system().random()
    }

    async fn listen(&self, _: &str, _: u16) -> io::Result<Box<dyn Listener>> {
        unreachable!("a client only dials")
    }

    fn spawn_thread(&self, _: &str, _: BoxFuture<'static, ()>) -> io::Result<JoinHandle<()>> {
        unreachable!("a client needs no thread")
    }

    fn spawn_blocking(&self, _: BoxFuture<'static, ()>) -> JoinHandle<()> {
        unreachable!("a client never blocks")
    }

    fn unix_millis(&self) -> u64 {
        unreachable!("a client needs no wall clock")
    }
}

/// Counts the sockets of a client.
struct Sockets(Arc<CountingHost>);

impl Sockets {
    fn open(&self) -> usize {
        Arc::strong_count(&self.0.0) - 1
    }
}

fn tasks() -> usize {
    Handle::current().metrics().num_alive_tasks()
}

async fn busy_client(session: Metadata) -> (Client, Writer, Reader, Sockets) {
    let host = Arc::new(CountingHost(Arc::default()));
    let client = Client::builder().with_metadata(session, Env::new(host.clone()));
    let writer = client.create().await.unwrap();
    append(&writer, 0..10).await;
    let (reader, sockets) = (client.open(writer.id()).await.unwrap(), Sockets(host));
    eventually(async || sockets.open() == 6).await;
    assert!(tasks() > 6);
    (client, writer, reader, sockets)
}

#[tokio::test]
async fn closing_a_client_frees_its_tasks_sockets_and_session() {
    let cluster = Cluster::start(3).await.unwrap();
    let session = metadata(&cluster).await;
    let (client, writer, reader, sockets) = busy_client(session.clone()).await;
    let unsent = send(&writer, 10..11).await;
    client.close().await;
    assert_eq!((tasks(), sockets.open(), client.memory_in_use()), (0, 0, 0));
    assert_eq!(session.writable_bookies().await, Err(bursar_metadata::Error::Closed));

    let closed = Error::ClientClosed;
    assert_eq!(unsent.await, Err(AppendError::OutcomeUnknown(closed.clone())));
    assert_eq!(writer.append("late").await, Err(AppendError::NotWritten(closed.clone())));
    assert_eq!(writer.close().await.unwrap_err(), closed);
    assert_eq!(reader.read_entry(0).await.unwrap_err(), closed);
    assert_eq!(client.create().await.unwrap_err(), closed);
}

#[tokio::test]
async fn a_dropped_client_finishes_its_entries_and_then_frees_everything() {
    let cluster = Cluster::start(3).await.unwrap();
    let (client, writer, reader, sockets) = busy_client(metadata(&cluster).await).await;
    let receipt = send(&writer, 10..20).await;
    drop((client, writer, reader));
    assert_eq!(receipt.await, Ok(19));
    eventually(async || (tasks(), sockets.open()) == (0, 0)).await;
}

#[tokio::test]
async fn a_listing_dropped_half_way_leaves_no_task() {
    let cluster = Cluster::start(3).await.unwrap();
    let client = cluster.client().await.unwrap();
    for id in (0..40).map(|directory| directory * 10_000) {
        client.create().id(id).await.unwrap().close().await.unwrap();
    }
    let mut ids = client.list_ledgers().await.unwrap();
    assert_eq!(ids.next().await, Some(Ok(0)));
    drop((client, ids));
    eventually(async || tasks() == 0).await;
}
