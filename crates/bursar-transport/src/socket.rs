//! A connection's task: it dials, writes, reads and keeps time.

use std::collections::VecDeque;
use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::sync::Arc;

use bursar_protocol::{FRAME_PREFIX_BYTES, Response, Status, frame_len};
use bursar_runtime::{Env, Stream};
use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::connection::{Locate, Shared};
use crate::mailbox::Post;
use crate::{Error, Frame};

const READ_BUFFER_BYTES: usize = 64 * 1024;
/// With less room than this, a fresh buffer is cheaper than the extra reads.
const MIN_READ_BYTES: usize = 8 * 1024;
/// A reply wraps an entry in more bytes than the add did, so it may pass the frame limit a little.
const REPLY_SLACK_BYTES: usize = 1024;
const CHUNKS_PER_WRITE: usize = 256;

pub(crate) struct Dialler {
    env: Env,
    locate: Locate,
    shared: Arc<Shared>,
}

/// However the task ends, nobody is left waiting.
impl Drop for Dialler {
    fn drop(&mut self) {
        self.shared.fail_all(&Error::Closed);
    }
}

impl Dialler {
    pub(crate) fn new(env: Env, locate: Locate, shared: Arc<Shared>) -> Self {
        Self { env, locate, shared }
    }

    pub(crate) async fn run(self) {
        loop {
            self.await_bytes().await;
            let Err(error) = tokio::select! {
                biased;
                ended = self.use_one_socket() => ended,
                ended = self.sweep() => ended,
            };
            self.shared.fail_all(&error);
        }
    }

    async fn await_bytes(&self) {
        while self.shared.state.lock().outbox.is_empty() {
            self.shared.queued.notified().await;
        }
    }

    async fn dial(&self, shakes_hands: bool) -> Result<Box<dyn Stream>, Error> {
        let (host, port) = (self.locate)().await.map_err(|why| Error::Connect(why.into()))?;
        let socket = self.env.connect(&host, port).await;
        let socket =
            socket.map_err(|why| Error::Connect(format!("{host}:{port}: {why}").into()))?;
        if !shakes_hands {
            return Ok(socket);
        }
        Box::pin(self.shared.options.security.shake_hands(&self.env, &host, port, socket)).await
    }

    async fn use_one_socket(&self) -> Result<Infallible, Error> {
        let stream = self.dial(self.shared.options.security.is_on()).await?;
        let (reader, writer) = tokio::io::split(stream);
        tokio::select! {
            biased;
            ended = self.read(reader) => ended,
            ended = self.write(writer) => ended.map_err(Error::lost),
        }
    }

    async fn sweep(&self) -> Result<Infallible, Error> {
        let mut post = Post::default();
        loop {
            tokio::time::sleep(self.shared.sweep_interval()).await;
            let verdict = self.shared.state.lock().calls.sweep(&mut post);
            post.deliver();
            verdict?;
            while self.shared.state.lock().calls.is_empty() {
                self.shared.awaited.notified().await;
            }
        }
    }

    async fn write(&self, mut socket: impl AsyncWrite + Unpin) -> io::Result<Infallible> {
        let mut chunks = VecDeque::new();
        loop {
            self.await_bytes().await;
            let calls_below = {
                let mut state = self.shared.state.lock();
                state.outbox.move_to(&mut chunks);
                state.calls.next_number()
            };
            while !chunks.is_empty() {
                write_some(&mut socket, &mut chunks).await?;
            }
            socket.flush().await?;
            self.shared.state.lock().calls.mark_written(calls_below);
        }
    }

    async fn read(&self, mut socket: impl AsyncRead + Unpin) -> Result<Infallible, Error> {
        let mut buffer = BytesMut::new();
        let mut post = Post::default();
        let mut missing_bytes = 0;
        let mut is_admitted = self.shared.options.security.is_on();
        loop {
            let wanted_bytes = if missing_bytes == 0 { MIN_READ_BYTES } else { missing_bytes };
            if buffer.capacity() - buffer.len() < wanted_bytes {
                buffer.reserve(missing_bytes + READ_BUFFER_BYTES);
            }
            if socket.read_buf(&mut buffer).await.map_err(Error::lost)? == 0 {
                return Err(Error::lost("closed by the bookie"));
            }
            if !is_admitted && let Some(status) = first_status(&buffer) {
                // That is also the answer to a wrong key. A handshake tells which it was.
                if status == Status::Unauthorized {
                    self.dial(true).await?;
                }
                is_admitted = true;
            }
            let outcome = self.match_frames(&mut buffer, &mut post);
            post.deliver();
            missing_bytes = outcome?;
        }
    }

    /// Consumes every whole frame. Returns how many bytes the next is known to lack.
    fn match_frames(&self, buffer: &mut BytesMut, post: &mut Post) -> Result<usize, Error> {
        let limit = self.shared.options.max_frame_bytes.saturating_add(REPLY_SLACK_BYTES);
        let mut state = self.shared.state.lock();
        while let Some(len) = frame_len(buffer, limit).map_err(Error::lost)? {
            let Some(body) = buffer.get(FRAME_PREFIX_BYTES..len) else {
                return Ok(len - buffer.len());
            };
            let response = Response::decode(body).map_err(Error::lost)?;
            match state.calls.answer(&response, post)? {
                Some(addressee) => {
                    buffer.advance(FRAME_PREFIX_BYTES);
                    let bytes = buffer.split_to(len - FRAME_PREFIX_BYTES).freeze();
                    addressee.post(Frame::decoded(bytes), post);
                }
                None => buffer.advance(len),
            }
        }
        Ok(0)
    }
}

/// The status of the first reply in `buffer`, once all of it is there.
fn first_status(buffer: &[u8]) -> Option<Status> {
    let len = frame_len(buffer, buffer.len()).ok()??;
    Some(Response::decode(&buffer[FRAME_PREFIX_BYTES..len]).ok()?.status)
}

/// Writes once, and drops each chunk that has left, since its sender may be waiting for the memory.
async fn write_some(
    socket: &mut (impl AsyncWrite + Unpin),
    chunks: &mut VecDeque<Bytes>,
) -> io::Result<()> {
    let mut written = if chunks.len() == 1 {
        socket.write(&chunks[0]).await?
    } else {
        let slices: Vec<_> =
            chunks.iter().take(CHUNKS_PER_WRITE).map(|chunk| IoSlice::new(chunk)).collect();
        socket.write_vectored(&slices).await?
    };
    if written == 0 {
        return Err(io::ErrorKind::WriteZero.into());
    }
    while let Some(chunk) = chunks.pop_front_if(|chunk| chunk.len() <= written) {
        written -= chunk.len();
    }
    if let Some(partly_written) = chunks.front_mut() {
        partly_written.advance(written);
    }
    Ok(())
}
