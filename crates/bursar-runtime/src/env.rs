use std::sync::Arc;
use std::{fmt, io};

use async_trait::async_trait;
use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::sync::oneshot;
use tokio::task::JoinHandle;

use crate::Task;
use crate::system::System;

/// One end of a connection.
pub trait Stream: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Stream for T {}

/// A bound port.
#[async_trait]
pub trait Listener: Send {
    /// The port, which the host chose if 0 was asked for.
    fn port(&self) -> u16;

    /// The next connection, and its peer's address for logs. Safe to cancel.
    async fn accept(&mut self) -> io::Result<(Box<dyn Stream>, String)>;
}

/// The machine that code runs on: the real one, or a simulated node.
#[async_trait]
pub trait Host: Send + Sync {
    /// See [`Env::connect`].
    async fn connect(&self, host: &str, port: u16) -> io::Result<Box<dyn Stream>>;
    /// See [`Env::listen`].
    async fn listen(&self, host: &str, port: u16) -> io::Result<Box<dyn Listener>>;
    /// See [`Env::spawn`].
    fn spawn(&self, work: BoxFuture<'static, ()>) -> JoinHandle<()>;
    /// See [`Env::spawn_thread`].
    fn spawn_thread(&self, name: &str, work: BoxFuture<'static, ()>) -> io::Result<JoinHandle<()>>;
    /// See [`Env::run_blocking`].
    fn spawn_blocking(&self, work: BoxFuture<'static, ()>) -> JoinHandle<()>;
    /// See [`Env::random`].
    fn random(&self) -> u64;
    /// See [`Env::unix_millis`].
    fn unix_millis(&self) -> u64;
}

/// A cheap handle to a [`Host`].
#[derive(Clone)]
pub struct Env(Arc<dyn Host>);

impl Env {
    /// The real machine, and whichever tokio runtime the caller is on.
    pub fn system() -> Self {
        Self(Arc::new(System))
    }

    /// Any other host.
    pub fn new(host: Arc<dyn Host>) -> Self {
        Self(host)
    }

    /// Opens a TCP connection, with Nagle's algorithm off.
    pub async fn connect(&self, host: &str, port: u16) -> io::Result<Box<dyn Stream>> {
        self.0.connect(host, port).await
    }

    /// Binds a TCP port; 0 picks a free one.
    pub async fn listen(&self, host: &str, port: u16) -> io::Result<Box<dyn Listener>> {
        self.0.listen(host, port).await
    }

    /// Starts a task, which must not block.
    pub fn spawn(&self, work: impl Future<Output = ()> + Send + 'static) -> Task {
        Task::new(self.0.spawn(Box::pin(work)))
    }

    /// Starts a long-lived task on a thread of its own. It may block and use timers, but not
    /// sockets.
    pub fn spawn_thread(
        &self,
        name: &str,
        work: impl Future<Output = ()> + Send + 'static,
    ) -> io::Result<Task> {
        self.0.spawn_thread(name, Box::pin(work)).map(Task::new)
    }

    /// Starts a short job that may block, on a pooled thread, and returns its result. A job may
    /// run to its end even if the returned future is dropped.
    pub fn run_blocking<T, F>(&self, work: F) -> impl Future<Output = T> + Send + use<T, F>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
    {
        let (sender, result) = oneshot::channel();
        let task = Task::new(self.0.spawn_blocking(Box::pin(async move {
            let _ = sender.send(work.await);
        })));
        async move {
            task.await;
            match result.await {
                Ok(value) => value,
                // The host is going down, and takes the caller with it.
                Err(_) => std::future::pending().await,
            }
        }
    }

    /// 64 random bits, not fit for secrets.
    pub fn random(&self) -> u64 {
        self.0.random()
    }

    /// The wall clock, in milliseconds since 1970.
    pub fn unix_millis(&self) -> u64 {
        self.0.unix_millis()
    }
}

impl fmt::Debug for Env {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Env")
    }
}
