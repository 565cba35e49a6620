//! The bytes read from a socket and not yet handled.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bursar_protocol::frame_len;
use futures::future::BoxFuture;
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::Instant;

use crate::budget::{Allowance, Budget, Lease, Pool};

const BASE_BYTES: usize = 8 << 10;
/// Few system calls per entry, yet still in the processor's cache when it is copied on.
const BUSY_BYTES: usize = 256 << 10;
/// How long a large frame may hold shared memory while it arrives.
const LARGE_FRAME_TIME: Duration = Duration::from_secs(20);

enum LargeFrame {
    /// Kept across cancelled reads, so that it keeps its place in the queue.
    Queued(BoxFuture<'static, Lease>, usize),
    Arriving {
        _lease: Lease,
        deadline: Instant,
    },
}

pub(super) struct Inbox {
    bytes: Vec<u8>,
    consumed: usize,
    allowance: Allowance,
    large_frames: Arc<Pool>,
    large_frame: Option<LargeFrame>,
    max_frame_bytes: usize,
    was_filled: bool,
    /// Calls of `tidy` since the peer last sent anything.
    stalled_ticks: u32,
}

impl Inbox {
    pub fn new(budget: &Budget, max_frame_bytes: usize) -> Self {
        Self {
            bytes: Vec::with_capacity(BASE_BYTES),
            consumed: 0,
            allowance: Allowance::new(&budget.socket_buffers, BASE_BYTES),
            large_frames: budget.large_frames.clone(),
            large_frame: None,
            max_frame_bytes,
            was_filled: false,
            stalled_ticks: 0,
        }
    }

    pub fn bytes(&self) -> &[u8] {
        &self.bytes[self.consumed..]
    }

    pub fn consume(&mut self, len: usize) {
        self.consumed += len;
        if !self.has_frame() {
            self.bytes.drain(..std::mem::take(&mut self.consumed));
        }
    }

    fn has_frame(&self) -> bool {
        let len = frame_len(self.bytes(), self.max_frame_bytes);
        len.is_ok_and(|len| len.is_some_and(|len| len <= self.bytes().len()))
    }

    /// Reads more, unless a whole frame is left. False at the end of the stream. Safe to cancel.
    pub async fn fill(&mut self, socket: &mut (impl AsyncRead + Unpin)) -> io::Result<bool> {
        if self.has_frame() {
            return Ok(true);
        }
        // Only now, since the frame's copy may have been parked past its connection's allowance.
        if self.bytes.is_empty() && self.large_frame.take().is_some() {
            self.bytes = Vec::with_capacity(self.allowance.bytes());
        }
        if std::mem::take(&mut self.was_filled) && self.large_frame.is_none() {
            self.grow()?;
        }
        if let Some(LargeFrame::Queued(lease, len)) = &mut self.large_frame {
            let _lease = lease.await;
            self.bytes.reserve_exact(*len - self.bytes.len());
            self.stalled_ticks = 0;
            let deadline = Instant::now() + LARGE_FRAME_TIME;
            self.large_frame = Some(LargeFrame::Arriving { _lease, deadline });
        }
        let read = socket.read_buf(&mut self.bytes).await?;
        self.was_filled = self.bytes.len() == self.bytes.capacity();
        self.stalled_ticks = 0;
        Ok(read > 0)
    }

    /// A frame's stated length counts for nothing until it has filled the buffer.
    fn grow(&mut self) -> io::Result<()> {
        if self.allowance.covers(BUSY_BYTES) {
            self.bytes.reserve_exact(BUSY_BYTES.saturating_sub(self.bytes.len()));
        }
        if self.bytes.len() == self.bytes.capacity() {
            let len = frame_len(&self.bytes, self.max_frame_bytes).map_err(io::Error::other)?;
            let len = len.expect("a full buffer holds a length");
            let lease = Box::pin(self.large_frames.clone().lease(len));
            self.large_frame = Some(LargeFrame::Queued(lease, len));
        }
        Ok(())
    }

    pub fn is_leasing(&self) -> bool {
        self.allowance.is_leasing() || self.large_frame.is_some()
    }

    /// A connection that is not reading would sit on the memory when its turn came.
    pub fn leave_queue(&mut self) {
        let queued = self.large_frame.take_if(|frame| matches!(frame, LargeFrame::Queued(..)));
        self.was_filled |= queued.is_some();
    }

    /// Gives back what is not in use. An error if a large frame is late, or has stopped coming
    /// while others are waiting for its memory. Time is `excused` while the bookie is the one
    /// that is not reading.
    pub fn tidy(&mut self, excused: bool) -> io::Result<()> {
        self.stalled_ticks += 1;
        if let Some(LargeFrame::Arriving { deadline, .. }) = &mut self.large_frame {
            if excused {
                (self.stalled_ticks, *deadline) = (0, Instant::now() + LARGE_FRAME_TIME);
            }
            let is_in_the_way =
                self.stalled_ticks > 2 && !self.bytes.is_empty() && self.large_frames.is_wanted();
            if is_in_the_way || *deadline <= Instant::now() {
                return Err(io::Error::other("a large frame took too long to arrive"));
            }
        } else if self.large_frame.is_none() && self.bytes.len() < BASE_BYTES {
            self.bytes.shrink_to(BASE_BYTES);
            self.allowance.release();
        }
        Ok(())
    }
}
