//! A TLS session on a socket.
//!
//! Left to itself, rustls reads 4 KiB at a time. Here a large read takes ciphertext into the
//! caller's buffer with one system call, and the plaintext, which is shorter, is written over it.

use std::fmt;
use std::future::poll_fn;
use std::io::{self, BufRead, ErrorKind, IoSlice, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bursar_runtime::Stream;
use rustls::Connection;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};

use crate::explain;

/// With less room than this, rustls's own buffer makes for the larger read.
const IN_PLACE_BYTES: usize = 4 << 10;

/// An encrypted connection. What is written may stay in it until it is flushed.
///
/// A refused certificate, and whatever else trying again would not cure, is an error of the kind
/// `PermissionDenied`. The socket's end reads as the stream's end even if the peer did not
/// announce it, so messages must carry their own length.
pub struct TlsStream {
    socket: Box<dyn Stream>,
    session: Connection,
    ended: bool,
}

impl TlsStream {
    pub(crate) async fn open(
        socket: Box<dyn Stream>,
        mut session: Connection,
        send_bytes: usize,
    ) -> io::Result<Self> {
        session.set_buffer_limit(Some(send_bytes));
        let mut stream = Self { socket, session, ended: false };
        poll_fn(|context| stream.poll_handshake(context)).await?;
        Ok(stream)
    }

    /// The verified chain that the peer showed, in DER, with its own certificate first.
    pub fn peer_certificates(&self) -> Vec<Vec<u8>> {
        let chain = self.session.peer_certificates().unwrap_or_default();
        chain.iter().map(|certificate| certificate.to_vec()).collect()
    }

    fn poll_handshake(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        loop {
            let sent = ready!(self.poll_send(context));
            if sent.is_ok() && !self.session.is_handshaking() {
                return Poll::Ready(Ok(()));
            }
            // A peer that has hung up may have said why first.
            ready!(self.poll_receive(context))?;
            sent?;
            if self.ended {
                let cause = "the connection was closed during the TLS handshake";
                return Poll::Ready(Err(io::Error::new(ErrorKind::UnexpectedEof, cause)));
            }
        }
    }

    /// Sends all that is encrypted.
    fn poll_send(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        while self.session.wants_write() {
            let mut socket = Polled { socket: &mut self.socket, context };
            if ready!(to_poll(self.session.write_tls(&mut socket)))? == 0 {
                return Poll::Ready(Err(ErrorKind::WriteZero.into()));
            }
        }
        Poll::Ready(Ok(()))
    }

    /// Reads a little through rustls's own buffer.
    fn poll_receive(&mut self, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        let mut socket = Polled { socket: &mut self.socket, context };
        self.ended = ready!(to_poll(self.session.read_tls(&mut socket)))? == 0;
        Poll::Ready(self.decrypt(context))
    }

    /// Reads a lot. No plaintext may be waiting, so at most one record's is left afterwards.
    fn poll_receive_in_place(
        &mut self,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        ready!(Pin::new(&mut self.socket).poll_read(context, buffer))?;
        let end = buffer.filled().len();
        let (mut fed, mut plain) = (start, start);
        let mut decrypt_all = || {
            self.ended = start == end;
            while fed < end && !self.ended {
                let taken = self.session.read_tls(&mut &buffer.filled()[fed..])?;
                self.ended = taken == 0;
                fed += taken;
                self.decrypt(context)?;
                let spent = &mut buffer.filled_mut()[plain..fed];
                plain += self.session.reader().read(spent).unwrap_or(0);
            }
            Ok(())
        };
        let outcome = decrypt_all();
        buffer.set_filled(plain);
        Poll::Ready(outcome)
    }

    fn decrypt(&mut self, context: &mut Context<'_>) -> io::Result<()> {
        let Err(error) = self.session.process_new_packets() else { return Ok(()) };
        // The alert tells the peer why, if the socket takes it.
        let _ = self.poll_send(context);
        let peer = if matches!(self.session, Connection::Client(_)) { "server" } else { "client" };
        Err(explain::failure(error, peer))
    }

    /// Moves plaintext into `buffer` until one of them runs out.
    fn hand_over(&mut self, buffer: &mut ReadBuf<'_>) {
        let mut reader = self.session.reader();
        while buffer.remaining() > 0
            && let Ok(chunk @ [_, ..]) = reader.fill_buf()
        {
            let len = chunk.len().min(buffer.remaining());
            buffer.put_slice(&chunk[..len]);
            reader.consume(len);
        }
    }
}

impl AsyncRead for TlsStream {
    /// Fills the buffer as far as the socket allows, since callers size theirs by how full it gets.
    fn poll_read(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        buffer: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        let start = buffer.filled().len();
        loop {
            self.hand_over(buffer);
            let received = match buffer.remaining() {
                0 => return Poll::Ready(Ok(())),
                _ if self.ended => return Poll::Ready(Ok(())),
                1..IN_PLACE_BYTES => self.poll_receive(context),
                _ => self.poll_receive_in_place(context, buffer),
            };
            match received {
                Poll::Ready(Ok(())) => {}
                // The next read meets the error again, or the socket's end.
                _ if buffer.filled().len() > start => return Poll::Ready(Ok(())),
                pending_or_failed => return pending_or_failed,
            }
        }
    }
}

impl AsyncWrite for TlsStream {
    fn poll_write(
        self: Pin<&mut Self>,
        context: &mut Context<'_>,
        bytes: &[u8],
    ) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context<'_>,
        slices: &[IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        ready!(self.poll_send(context))?;
        Poll::Ready(self.session.writer().write_vectored(slices))
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        ready!(self.poll_send(context))?;
        Pin::new(&mut self.socket).poll_flush(context)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.session.send_close_notify();
        ready!(self.poll_send(context))?;
        Pin::new(&mut self.socket).poll_shutdown(context)
    }
}

impl fmt::Debug for TlsStream {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let suite = self.session.negotiated_cipher_suite();
        f.debug_struct("TlsStream").field("suite", &suite).finish_non_exhaustive()
    }
}

/// The socket as rustls wants it, with `WouldBlock` for `Pending`.
struct Polled<'a, 'b> {
    socket: &'a mut Box<dyn Stream>,
    context: &'a mut Context<'b>,
}

impl Read for Polled<'_, '_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        let mut buffer = ReadBuf::new(bytes);
        from_poll(Pin::new(&mut *self.socket).poll_read(self.context, &mut buffer))?;
        Ok(buffer.filled().len())
    }
}

impl Write for Polled<'_, '_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.write_vectored(&[IoSlice::new(bytes)])
    }

    fn write_vectored(&mut self, slices: &[IoSlice<'_>]) -> io::Result<usize> {
        from_poll(Pin::new(&mut *self.socket).poll_write_vectored(self.context, slices))
    }

    fn flush(&mut self) -> io::Result<()> {
        from_poll(Pin::new(&mut *self.socket).poll_flush(self.context))
    }
}

fn from_poll<T>(poll: Poll<io::Result<T>>) -> io::Result<T> {
    match poll {
        Poll::Ready(outcome) => outcome,
        Poll::Pending => Err(ErrorKind::WouldBlock.into()),
    }
}

fn to_poll<T>(outcome: io::Result<T>) -> Poll<io::Result<T>> {
    match outcome {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Poll::Pending,
        outcome => Poll::Ready(outcome),
    }
}
