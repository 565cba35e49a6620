//! A client whose requests to real bookies pass a filter, so that a bookie can seem slow or old.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use bursar_client::{Client, ClientBuilder};
use bursar_local::Cluster;
use bursar_protocol::{Op, Request};
use bursar_runtime::{Env, Host, Listener, Stream};
use futures::future::BoxFuture;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::task::JoinHandle;

use crate::support::metadata;

pub enum Verdict {
    Pass,
    Ignore,
    HangUp,
}

/// Gets the bookie's number and the request.
type Filter = Arc<dyn Fn(usize, &Op<'_>) -> Verdict + Send + Sync>;

pub async fn client(
    cluster: &Cluster,
    builder: ClientBuilder,
    filter: impl Fn(usize, &Op<'_>) -> Verdict + Send + Sync + 'static,
) -> Client {
    let ports = cluster.bookies().map(|(_, port)| port).collect();
    let network = Network { ports, filter: Arc::new(filter) };
    builder.with_metadata(metadata(cluster).await, Env::new(Arc::new(network)))
}

struct Network {
    ports: Vec<u16>,
    filter: Filter,
}

async fn relay(client: DuplexStream, bookie: Box<dyn Stream>, number: usize, filter: Filter) {
    let (mut from_client, mut to_client) = tokio::io::split(client);
    let (mut from_bookie, mut to_bookie) = tokio::io::split(bookie);
    let requests = async {
        loop {
            let length = from_client.read_u32().await?;
            let mut frame = vec![0; length as usize];
            from_client.read_exact(&mut frame).await?;
            match filter(number, &Request::decode(&frame).unwrap().op) {
                Verdict::Pass => {
                    to_bookie.write_all(&[&length.to_be_bytes(), &frame[..]].concat()).await?;
                }
                Verdict::Ignore => {}
                Verdict::HangUp => return io::Result::Ok(()),
            }
        }
    };
    tokio::select! {
        biased;
        _ = requests => {}
        _ = tokio::io::copy(&mut from_bookie, &mut to_client) => {}
    }
}

#[async_trait]
impl Host for Network {
    async fn connect(&self, host: &str, port: u16) -> io::Result<Box<dyn Stream>> {
        let number = self.ports.iter().position(|&known| known == port).unwrap();
        let bookie = Env::system().connect(host, port).await?;
        let (near, far) = tokio::io::duplex(1 << 16);
        tokio::spawn(relay(far, bookie, number, self.filter.clone()));
        Ok(Box::new(near))
    }

    fn spawn(&self, work: BoxFuture<'static, ()>) -> JoinHandle<()> {
        tokio::spawn(work)
    }

    fn random(&self) -> u64 {
        Env::system().random()
    }

    fn unix_millis(&self) -> u64 {
        Env::system().unix_millis()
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
}
