//! The real machine.

use std::io;
use std::time::{SystemTime, UNIX_EPOCH};

use async_trait::async_trait;
use futures::future::BoxFuture;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::{Host, Listener, Stream};

pub(crate) struct System;

#[async_trait]
impl Host for System {
    async fn connect(&self, host: &str, port: u16) -> io::Result<Box<dyn Stream>> {
        undelayed(TcpStream::connect((host, port)).await?)
    }

    async fn listen(&self, host: &str, port: u16) -> io::Result<Box<dyn Listener>> {
        let socket = TcpListener::bind((host, port)).await?;
        Ok(Box::new(BoundPort { port: socket.local_addr()?.port(), socket }))
    }

    fn spawn(&self, work: BoxFuture<'static, ()>) -> JoinHandle<()> {
        tokio::spawn(work)
    }

    fn spawn_thread(&self, name: &str, work: BoxFuture<'static, ()>) -> io::Result<JoinHandle<()>> {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build()?;
        let (alive, ended) = oneshot::channel::<()>();
        let task = runtime.spawn(async move {
            let _alive = alive;
            work.await;
        });
        std::thread::Builder::new().name(name.to_owned()).spawn(move || runtime.block_on(ended))?;
        Ok(task)
    }

    fn spawn_blocking(&self, work: BoxFuture<'static, ()>) -> JoinHandle<()> {
        tokio::task::spawn_blocking(move || futures::executor::block_on(work))
    }

    #[expect(clippy::disallowed_methods, reason = "this is the real source")]
    fn random(&self) -> u64 {
        fastrand::u64(..)
    }

    #[expect(clippy::disallowed_methods, reason = "this is the real source")]
    fn unix_millis(&self) -> u64 {
        SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as u64)
    }
}

struct BoundPort {
    socket: TcpListener,
    port: u16,
}

#[async_trait]
impl Listener for BoundPort {
    fn port(&self) -> u16 {
        self.port
    }

    async fn accept(&mut self) -> io::Result<(Box<dyn Stream>, String)> {
        let (socket, peer) = self.socket.accept().await?;
        Ok((undelayed(socket)?, peer.to_string()))
    }
}

fn undelayed(socket: TcpStream) -> io::Result<Box<dyn Stream>> {
    socket.set_nodelay(true)?;
    Ok(Box::new(socket))
}
