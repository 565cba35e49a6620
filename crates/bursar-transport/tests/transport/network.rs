//! An in-memory network, on which a test plays the bookie by hand.

use std::io;
use std::sync::Arc;

use async_trait::async_trait;
use bursar_protocol::{Reply, Request, Response, Status, Wire};
use bursar_runtime::{Env, Host, Listener, Stream};
use futures::future::BoxFuture;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

pub const REFUSING_PORT: u16 = 1;
pub const SOCKET_BUFFER_BYTES: usize = 4096;

/// The environment to dial in, and the far end of each connection.
pub fn network() -> (Env, mpsc::UnboundedReceiver<Peer>) {
    let (sender, peers) = mpsc::unbounded_channel();
    (Env::new(Arc::new(Network(sender))), peers)
}

pub struct Peer {
    pub port: u16,
    pub socket: DuplexStream,
}

impl Peer {
    /// Reads one request, and returns its encoding.
    pub async fn request(&mut self) -> Wire {
        let mut frame = vec![0; self.socket.read_u32().await.unwrap() as usize];
        self.socket.read_exact(&mut frame).await.unwrap();
        Request::decode(&frame).unwrap().wire
    }

    pub async fn reply(&mut self, wire: Wire, status: Status, reply: Reply<'_>) {
        let mut frame = Vec::new();
        Response { wire, status, reply }.encode(&mut frame);
        self.socket.write_all(&frame).await.unwrap();
    }

    /// Returns once the client has closed its end.
    pub async fn closed(mut self) {
        self.socket.read_to_end(&mut Vec::new()).await.unwrap();
    }
}

struct Network(mpsc::UnboundedSender<Peer>);

#[async_trait]
impl Host for Network {
    async fn connect(&self, _: &str, port: u16) -> io::Result<Box<dyn Stream>> {
        if port == REFUSING_PORT {
            return Err(io::ErrorKind::ConnectionRefused.into());
        }
        let (near, socket) = tokio::io::duplex(SOCKET_BUFFER_BYTES);
        self.0.send(Peer { port, socket }).map_err(io::Error::other)?;
        Ok(Box::new(near))
    }

    fn spawn(&self, work: BoxFuture<'static, ()>) -> JoinHandle<()> {
        tokio::spawn(work)
    }

    async fn listen(&self, _: &str, _: u16) -> io::Result<Box<dyn Listener>> {
        unreachable!("a connection only dials")
    }

    fn spawn_thread(&self, _: &str, _: BoxFuture<'static, ()>) -> io::Result<JoinHandle<()>> {
        unreachable!("a connection needs no thread")
    }

    fn spawn_blocking(&self, _: BoxFuture<'static, ()>) -> JoinHandle<()> {
        unreachable!("a connection never blocks")
    }

    fn random(&self) -> u64 {
        unreachable!("a connection needs no randomness")
    }

    fn unix_millis(&self) -> u64 {
        unreachable!("a connection needs no wall clock")
    }
}
