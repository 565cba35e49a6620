//! One connection, driven by one thread with no runtime, so that the load generator leaves the
//! processor to the bookie and can pace itself to the microsecond.

use std::io::{ErrorKind, Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use bursar_metadata::BookieAddress;
use bursar_protocol::{
    DEFAULT_MAX_FRAME_BYTES, FRAME_PREFIX_BYTES, Op, Request, Response, Wire, frame_len,
};
use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::Errno;
use tokio::time::Instant;

/// Requests are encoded this far ahead: few system calls, and still in cache for them.
const OUTBOX_BYTES: usize = 256 << 10;
const INBOX_BYTES: usize = 2 * DEFAULT_MAX_FRAME_BYTES;
pub const PATIENCE: Duration = Duration::from_secs(30);

pub struct Link {
    socket: TcpStream,
    outbox: Vec<u8>,
    sent: usize,
    inbox: Vec<u8>,
    received: usize,
    last_heard: Instant,
}

impl Link {
    pub fn connect(address: &BookieAddress) -> Result<Self> {
        let socket = TcpStream::connect((address.host.as_str(), address.port))
            .with_context(|| format!("cannot reach {address}; check that the bookie is running"))?;
        socket.set_nodelay(true)?;
        socket.set_nonblocking(true)?;
        let (inbox, last_heard) = (vec![0; INBOX_BYTES], Instant::now());
        Ok(Self { socket, outbox: Vec::new(), sent: 0, inbox, received: 0, last_heard })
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
        if !self.outbox.is_empty() {
            match self.socket.write(&self.outbox[self.sent..]) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                sent => self.sent += sent.context(LOST)?,
            }
            if self.sent == self.outbox.len() {
                self.outbox.clear();
                self.sent = 0;
            }
        }
        if !(was_full && self.has_room()) {
            self.wait(wait)?;
        }
        match self.socket.read(&mut self.inbox[self.received..]) {
            Ok(0) => bail!(LOST),
            Err(error) if error.kind() == ErrorKind::WouldBlock => {
                ensure!(self.last_heard.elapsed() < PATIENCE, "the bookie has stopped answering");
            }
            received => {
                self.received += received.context(LOST)?;
                self.last_heard = Instant::now();
            }
        }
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
