//! One connection, driven by one thread with no runtime, so that the load generator leaves the
//! processor to the bookie and can pace itself to the microsecond.

use std::io;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bursar_metadata::BookieAddress;
use bursar_protocol::{
    DEFAULT_MAX_FRAME_BYTES, FRAME_PREFIX_BYTES, Op, Request, Response, Wire, frame_len,
};
use bursar_runtime::{Env, Stream};
use bursar_transport::Security;
use futures::FutureExt;
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, timeout};

use super::socket::Socket;

/// Requests are encoded this far ahead: few system calls, and still in cache for them.
const OUTBOX_BYTES: usize = 256 << 10;
const INBOX_BYTES: usize = 2 * DEFAULT_MAX_FRAME_BYTES;
pub const PATIENCE: Duration = Duration::from_secs(30);
const SILENT: &str = "the bookie has stopped answering";

pub struct Link {
    socket: Socket,
    /// The same socket, with TLS on it if that is on.
    stream: Box<dyn Stream>,
    outbox: Vec<u8>,
    sent: usize,
    inbox: Vec<u8>,
    received: usize,
    last_heard: Instant,
}

impl Link {
    pub async fn connect(address: &BookieAddress, security: &Security) -> Result<Self> {
        let BookieAddress { host, port } = address;
        let socket = Socket::connect(host, *port)
            .with_context(|| format!("cannot reach {address}; check that the bookie is running"))?;
        let env = Env::system();
        let handshake = security.shake_hands(&env, host, *port, Box::new(socket.clone()));
        let stream = timeout(PATIENCE, handshake).await.context(SILENT)?;
        let stream = stream.with_context(|| format!("bookie {address}"))?;
        let (inbox, last_heard) = (vec![0; INBOX_BYTES], Instant::now());
        Ok(Self { socket, stream, outbox: Vec::new(), sent: 0, inbox, received: 0, last_heard })
    }

    pub fn has_room(&self) -> bool {
        self.outbox.len() < OUTBOX_BYTES
    }

    pub fn queue(&mut self, wire: Wire, op: Op<'_>) {
        Request { wire, high_priority: false, op }.encode(&mut self.outbox);
    }

    /// Sends what it can, waits up to `wait` unless that made room for more, and takes in what has
    /// arrived.
    pub fn exchange(&mut self, wait: Duration) -> Result<()> {
        const LOST: &str = "lost the connection to the bookie";
        let was_full = !self.has_room();
        self.send().now_or_never().transpose().context(LOST)?;
        if !(was_full && self.has_room()) {
            self.wait(wait)?;
        }
        match self.stream.read(&mut self.inbox[self.received..]).now_or_never() {
            Some(Ok(0)) => bail!(LOST),
            None => ensure!(self.last_heard.elapsed() < PATIENCE, SILENT),
            Some(received) => {
                self.received += received.context(LOST)?;
                self.last_heard = Instant::now();
            }
        }
        Ok(())
    }

    /// Safe to cancel.
    async fn send(&mut self) -> io::Result<()> {
        while self.sent < self.outbox.len() {
            self.sent += self.stream.write(&self.outbox[self.sent..]).await?;
        }
        self.stream.flush().await?;
        self.outbox.clear();
        self.sent = 0;
        Ok(())
    }

    fn wait(&self, limit: Duration) -> Result<()> {
        let mut events = PollFlags::IN;
        events.set(PollFlags::OUT, !self.outbox.is_empty());
        match poll(&mut [PollFd::new(&self.socket, events)], Some(&limit.try_into()?)) {
            Ok(_) | Err(Errno::INTR) => Ok(()),
            Err(error) => Err(error.into()),
        }
    }

    /// Hands over each whole response that has been taken in.
    pub fn drain(&mut self, mut handle: impl FnMut(Response<'_>) -> Result<()>) -> Result<()> {
        let mut rest = &self.inbox[..self.received];
        while let Some(len) = frame_len(rest, INBOX_BYTES)?
            && let Some(frame) = rest.split_off(..len)
        {
            handle(Response::decode(&frame[FRAME_PREFIX_BYTES..])?)?;
        }
        let used = self.received - rest.len();
        if used > 0 {
            self.inbox.copy_within(used..self.received, 0);
            self.received -= used;
        }
        Ok(())
    }
}
