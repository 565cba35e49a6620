//! A connection during its handshake, one small frame at a time.

use std::io;
use std::pin::Pin;
use std::task::{Context, Poll};

use bursar_protocol::{FRAME_PREFIX_BYTES, frame_len};
use bursar_runtime::Stream;
use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, ReadBuf};

/// The limit on a frame before authentication. Kerberos tickets stay under 48 KB.
pub const MAX_HANDSHAKE_FRAME_BYTES: usize = 64 << 10;
const READ_BYTES: usize = 1 << 10;

/// A stream with a look-ahead. Whatever is not skipped is read again by its next owner.
pub struct Framed {
    stream: Box<dyn Stream>,
    ahead: BytesMut,
}

impl Framed {
    /// Starts with nothing read.
    pub fn new(stream: Box<dyn Stream>) -> Self {
        Self { stream, ahead: BytesMut::new() }
    }

    /// Waits for the next byte.
    pub async fn peek_byte(&mut self) -> io::Result<u8> {
        self.fill(1).await?;
        Ok(self.ahead[0])
    }

    /// Waits for the next frame, and copies it without its prefix. `None` if its length is not
    /// allowed. Safe to cancel.
    pub async fn peek_frame(&mut self) -> io::Result<Option<Bytes>> {
        self.fill(FRAME_PREFIX_BYTES).await?;
        let Ok(Some(len)) = frame_len(&self.ahead, MAX_HANDSHAKE_FRAME_BYTES) else {
            return Ok(None);
        };
        self.fill(len).await?;
        Ok(Some(Bytes::copy_from_slice(&self.ahead[FRAME_PREFIX_BYTES..len])))
    }

    /// Passes over the frame that was peeked at.
    pub fn skip(&mut self, frame: &[u8]) {
        self.ahead.advance(FRAME_PREFIX_BYTES + frame.len());
    }

    /// Makes a frame the next to be read.
    pub fn put_back(&mut self, frame: &[u8]) {
        let prefix = (frame.len() as u32).to_be_bytes();
        self.ahead = [&prefix, frame, &self.ahead].concat()[..].into();
    }

    /// Writes and flushes what `encode` appends.
    pub async fn send(&mut self, encode: impl FnOnce(&mut Vec<u8>)) -> io::Result<()> {
        let mut bytes = Vec::new();
        encode(&mut bytes);
        self.stream.write_all(&bytes).await?;
        self.stream.flush().await
    }

    /// Closes this end and waits for the peer's, since a reset could overtake the last reply.
    pub async fn hang_up(&mut self) -> io::Result<()> {
        self.stream.shutdown().await?;
        tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await.map(drop)
    }

    /// The stream, from the first byte that was not skipped.
    pub fn into_stream(self) -> Box<dyn Stream> {
        if self.ahead.is_empty() {
            return self.stream;
        }
        Box::new(Replay { first: self.ahead.freeze(), stream: self.stream })
    }

    async fn fill(&mut self, len: usize) -> io::Result<()> {
        while self.ahead.len() < len {
            self.ahead.reserve(READ_BYTES.max(len - self.ahead.len()));
            if self.stream.read_buf(&mut self.ahead).await? == 0 {
                let cause = "the connection was closed during its handshake";
                return Err(io::Error::new(io::ErrorKind::UnexpectedEof, cause));
            }
        }
        Ok(())
    }
}

struct Replay {
    first: Bytes,
    stream: Box<dyn Stream>,
}

impl AsyncRead for Replay {
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if self.first.is_empty() {
            return Pin::new(&mut self.stream).poll_read(context, buffer);
        }
        // Taking the last of it frees its memory.
        let len = self.first.len().min(buffer.remaining());
        buffer.put_slice(&self.first.split_to(len));
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Replay {
    fn poll_write(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.stream).poll_write_vectored(context, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.stream.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
