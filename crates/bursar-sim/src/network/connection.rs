//! The state of one TCP connection.

use std::collections::VecDeque;
use std::task::Waker;
use std::time::Duration;

use bursar_protocol::{DecodeError, FRAME_PREFIX_BYTES, Request, Response};
use bytes::{Bytes, BytesMut};
use tokio::time::Instant;

use super::{Frame, Machine, Message};

#[derive(Clone, Copy)]
pub(super) enum Side {
    Client,
    Bookie,
}

impl Side {
    pub(super) fn peer(self) -> Self {
        match self {
            Self::Client => Self::Bookie,
            Self::Bookie => Self::Client,
        }
    }
}

/// Arrays are indexed by [`Side`].
pub(super) struct Connection {
    machines: [Machine; 2],
    open: [bool; 2],
    outgoing: [Pipe; 2],
    pub(super) is_reset: bool,
}

/// One direction of a connection.
#[derive(Default)]
pub(super) struct Pipe {
    /// The start of a frame. It takes no room in the buffer, or a large frame could never pass.
    pub(super) unframed: BytesMut,
    /// Pieces with their times of arrival, which never decrease.
    pub(super) queue: VecDeque<(Instant, Bytes)>,
    pub(super) queued_bytes: usize,
    /// The reader sees the end of the stream once the queue is empty.
    pub(super) finished: bool,
    pub(super) reader: Option<Waker>,
    pub(super) writer: Option<Waker>,
}

impl Pipe {
    pub(super) fn push(&mut self, piece: Bytes, latency: Duration, slowness: Duration) {
        let earliest = Instant::now() + latency;
        let arrival = self.queue.back().map_or(earliest, |last| last.0.max(earliest)) + slowness;
        self.queued_bytes += piece.len();
        self.queue.push_back((arrival, piece));
        self.reader.take().into_iter().for_each(Waker::wake);
    }

    fn lose_queue(&mut self) {
        self.queue.clear();
        self.queued_bytes = 0;
    }
}

impl Connection {
    pub(super) fn new(client: Machine, bookie: Machine) -> Self {
        let outgoing = Default::default();
        Self { machines: [client, bookie], open: [true; 2], outgoing, is_reset: false }
    }

    /// The machines from and to which `sender` sends.
    pub(super) fn route(&self, sender: Side) -> (&str, &str) {
        (&self.machines[sender as usize], &self.machines[sender.peer() as usize])
    }

    pub(super) fn outgoing(&mut self, sender: Side) -> &mut Pipe {
        &mut self.outgoing[sender as usize]
    }

    pub(super) fn is_open(&self, side: Side) -> bool {
        self.open[side as usize]
    }

    pub(super) fn decode<'a>(
        &'a self,
        sender: Side,
        frame: &'a [u8],
    ) -> Result<Frame<'a>, DecodeError> {
        let body = &frame[FRAME_PREFIX_BYTES..];
        let message = match sender {
            Side::Client => Message::Request(Request::decode(body)?),
            Side::Bookie => Message::Response(Response::decode(body)?),
        };
        let (client, bookie) = self.route(Side::Client);
        Ok(Frame { client, bookie, message })
    }

    /// The peer reads what was sent, and then the end of the stream.
    pub(super) fn close(&mut self, side: Side) {
        if std::mem::take(&mut self.open[side as usize]) {
            self.outgoing(side).finished = true;
            self.wake();
        }
    }

    /// The peer learns nothing until it sends to the restarted machine.
    pub(super) fn vanish(&mut self, side: Side) {
        self.open[side as usize] = false;
        self.outgoing(side).lose_queue();
    }

    pub(super) fn reset(&mut self) {
        self.is_reset = true;
        self.outgoing.iter_mut().for_each(Pipe::lose_queue);
        self.wake();
    }

    /// Delivers at once whatever is on its way between two machines.
    pub(super) fn hurry(&mut self, from: &str, to: &str) {
        for sender in [Side::Client, Side::Bookie] {
            if self.route(sender) == (from, to) {
                self.outgoing(sender).queue.iter_mut().for_each(|piece| piece.0 = Instant::now());
            }
        }
    }

    pub(super) fn wake(&mut self) {
        for pipe in &mut self.outgoing {
            pipe.reader.take().into_iter().chain(pipe.writer.take()).for_each(Waker::wake);
        }
    }
}
