//! The sockets and ports that a process holds.

use std::future::poll_fn;
use std::io::{self, ErrorKind, IoSlice};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use async_trait::async_trait;
use bursar_runtime::{Listener, Stream};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::time::{Instant, Sleep, sleep_until};

use super::{Machine, Network, Side, State};
use crate::World;

pub(super) struct Socket {
    network: Network,
    id: u64,
    side: Side,
    next_arrival: Pin<Box<Sleep>>,
}

impl Socket {
    pub(super) fn new(network: Network, id: u64, side: Side) -> Self {
        Self { network, id, side, next_arrival: Box::pin(sleep_until(Instant::now())) }
    }
}

/// Now and then, a read or write moves less than it could.
fn shorten(world: &World, len: usize) -> usize {
    if len > 1 && world.one_in(6) { world.size(1..=len) } else { len }
}

impl AsyncRead for Socket {
    fn poll_read(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let Self { network, id, side, next_arrival } = self.get_mut();
        let State { world, links, connections, .. } = &mut *network.0.lock();
        let connection = connections.get_mut(id).filter(|it| it.is_open(*side) && !it.is_reset);
        let Some(connection) = connection else {
            return Poll::Ready(Err(ErrorKind::ConnectionReset.into()));
        };
        let (from, to) = connection.route(side.peer());
        let carried = links.carries(from, to);
        let sent_to_nobody =
            !connection.is_open(side.peer()) && connection.outgoing(*side).queued_bytes > 0;
        let pipe = connection.outgoing(side.peer());
        let now = Instant::now();
        match pipe.queue.front() {
            _ if !carried => {}
            None if pipe.finished => return Poll::Ready(Ok(())),
            None if sent_to_nobody => return Poll::Ready(Err(ErrorKind::ConnectionReset.into())),
            None => {}
            Some((arrival, _)) if *arrival > now => {
                next_arrival.as_mut().reset(*arrival);
                let _ = next_arrival.as_mut().poll(context);
            }
            Some(_) => {
                let mut wanted = shorten(world, buffer.remaining().min(pipe.queued_bytes));
                while let Some((_, piece)) = pipe.queue.front_mut().filter(|it| it.0 <= now) {
                    let taken = piece.split_to(wanted.min(piece.len()));
                    buffer.put_slice(&taken);
                    wanted -= taken.len();
                    pipe.queued_bytes -= taken.len();
                    if !piece.is_empty() {
                        break;
                    }
                    pipe.queue.pop_front();
                }
                pipe.writer.take().into_iter().for_each(Waker::wake);
                return Poll::Ready(Ok(()));
            }
        }
        pipe.reader = Some(context.waker().clone());
        Poll::Pending
    }
}

impl AsyncWrite for Socket {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        let (id, side) = (self.id, self.side);
        let state = &mut *self.network.0.lock();
        let connection =
            state.connections.get_mut(&id).filter(|it| it.is_open(side) && !it.is_reset);
        let Some(connection) = connection else {
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        };
        let (from, to) = connection.route(side);
        if !connection.is_open(side.peer()) && state.links.carries(from, to) {
            connection.reset();
            return Poll::Ready(Err(ErrorKind::BrokenPipe.into()));
        }
        let pipe = connection.outgoing(side);
        let room = state.buffer_bytes.saturating_sub(pipe.queued_bytes);
        if room == 0 {
            pipe.writer = Some(context.waker().clone());
            return Poll::Pending;
        }
        let written = shorten(&state.world, room.min(slices.iter().map(|it| it.len()).sum()));
        let mut left = written;
        for slice in slices {
            let part = &slice[..left.min(slice.len())];
            state.send(id, side, part);
            left -= part.len();
        }
        Poll::Ready(Ok(written))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.network.0.lock().end(self.id, |connection| {
            connection.outgoing(self.side).finished = true;
            connection.wake();
        });
        Poll::Ready(Ok(()))
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        self.network.0.lock().end(self.id, |connection| connection.close(self.side));
    }
}

pub(super) struct Port {
    pub(super) network: Network,
    pub(super) address: (Machine, u16),
    /// Tells this listener from a later one at the same address.
    pub(super) listener: u64,
}

#[async_trait]
impl Listener for Port {
    fn port(&self) -> u16 {
        self.address.1
    }

    async fn accept(&mut self) -> io::Result<(Box<dyn Stream>, String)> {
        poll_fn(|context| {
            let State { ports, connections, .. } = &mut *self.network.0.lock();
            let backlog = ports.get_mut(&self.address).filter(|it| it.listener == self.listener);
            let Some(backlog) = backlog else { return Poll::Pending };
            let Some(id) = backlog.waiting.pop_front() else {
                backlog.waker = Some(context.waker().clone());
                return Poll::Pending;
            };
            let peer = connections[&id].route(Side::Client).0.to_owned();
            let socket = Socket::new(self.network.clone(), id, Side::Bookie);
            Poll::Ready(Ok((Box::new(socket) as Box<dyn Stream>, peer)))
        })
        .await
    }
}

impl Drop for Port {
    fn drop(&mut self) {
        let mut state = self.network.0.lock();
        if state.ports.get(&self.address).is_some_and(|it| it.listener == self.listener) {
            for id in state.ports.remove(&self.address).into_iter().flat_map(|it| it.waiting) {
                state.end(id, |connection| connection.close(Side::Bookie));
            }
        }
    }
}
