//! The stage in front of a connection: STARTTLS, then AUTH. A bookie without [`Security`] skips it.
//!
//! Until it ends, no request reaches the store, frames are small and time is short. A refused
//! client is answered "unauthorized" for a moment longer, so that it fails instead of retrying.

mod roles;
mod security;

use std::io;
use std::time::Duration;

use bursar_protocol::{Op, Reply, Request, Response, Status, Token, Wire};
use bursar_runtime::{Env, Stream};
use bursar_tls::TlsServer;
use bursar_transport::auth::{self, AuthError, Exchange, Peer, Step};
use bursar_transport::{Framed, MAX_HANDSHAKE_FRAME_BYTES};
use bytes::Bytes;
use tokio::time::timeout;

pub use self::roles::CertificateRoles;
pub use self::security::Security;

const DEADLINE: Duration = Duration::from_secs(10);
const FAREWELL: Duration = Duration::from_secs(1);
/// The first byte of a TLS handshake. That of a frame is the top of its length.
const TLS_RECORD: u8 = 0x16;

const NO_TLS: &str = "the bookie requires TLS with a client certificate";
const PIPELINED: &str = "a request was sent in plain text behind START_TLS";

/// A connection that may be served.
pub(crate) struct Admitted {
    pub stream: Box<dyn Stream>,
    /// Whether only [`Security::admit_unauthenticated`] let it in.
    pub is_excused: bool,
}

/// Why a connection is not served.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Failure {
    #[error(transparent)]
    Refused(#[from] AuthError),
    /// The peer went away.
    #[error(transparent)]
    Lost(io::Error),
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            io::ErrorKind::PermissionDenied | io::ErrorKind::InvalidData => refusal(error).into(),
            _ => Self::Lost(error),
        }
    }
}

fn refusal(reason: impl ToString) -> AuthError {
    AuthError::Refused(reason.to_string())
}

/// Runs the handshake with the client at `address`.
pub(crate) async fn run(
    security: &Security,
    env: &Env,
    socket: Box<dyn Stream>,
    address: &str,
) -> Result<Admitted, Failure> {
    let (host, port) = address.rsplit_once(':').unwrap_or((address, ""));
    let peer = Peer::new(host.trim_matches(['[', ']']), port.parse().unwrap_or(0));
    let mut framed = Framed::new(socket);
    if !security.turns_strangers_away() {
        // It could stay idle as a plain client anyway.
        framed.peek_byte().await?;
    }
    let mut stage = Stage { security, env, peer, framed: Some(framed) };
    let late = || AuthError::Unavailable(format!("the handshake took over {DEADLINE:?}")).into();
    match timeout(DEADLINE, stage.negotiate()).await.unwrap_or_else(|_| Err(late())) {
        Ok(is_excused) => Ok(Admitted { stream: stage.take().into_stream(), is_excused }),
        Err(failure) => {
            if let (Failure::Refused(error), Some(framed)) = (&failure, &mut stage.framed) {
                let _ = timeout(FAREWELL, refuse_all(framed, error)).await;
            }
            Err(failure)
        }
    }
}

struct Stage<'a> {
    security: &'a Security,
    env: &'a Env,
    peer: Peer,
    /// Away during the TLS handshake, and gone if that fails.
    framed: Option<Framed>,
}

impl Stage<'_> {
    fn framed(&mut self) -> &mut Framed {
        self.framed.as_mut().expect("a failed TLS handshake ends the stage")
    }

    fn take(&mut self) -> Framed {
        self.framed.take().expect("a failed TLS handshake ends the stage")
    }

    /// Returns whether the client is let in without authentication that was asked of it. The frame
    /// that leads to a refusal is left unread, for [`refuse_all`] to answer.
    async fn negotiate(&mut self) -> Result<bool, Failure> {
        let security = self.security;
        if let Some(tls) = &security.tls
            && let Some(frame) = self.framed().peek_frame().await?
            && let Ok(Request { wire, op: Op::StartTls, .. }) = Request::decode(&frame)
        {
            self.framed().skip(&frame);
            self.start_tls(tls, wire).await?;
        }
        if security.asks_for_certificates() && self.peer.certificates.is_empty() {
            return Ok(self.excuse(NO_TLS)?);
        }
        let Some(plugin) = security.auth.clone() else { return Ok(false) };
        let (name, peer) = (plugin.plugin().to_owned(), self.peer.clone());
        match self.env.run_blocking(async move { plugin.start(&peer) }).await? {
            Some(exchange) => self.exchange(&name, exchange).await,
            None => Ok(false),
        }
    }

    fn excuse(&self, reason: impl ToString) -> Result<bool, AuthError> {
        if self.security.admit_unauthenticated { Ok(true) } else { Err(refusal(reason)) }
    }

    async fn start_tls(&mut self, tls: &TlsServer, wire: Wire) -> Result<(), Failure> {
        answer(self.framed(), wire, Status::Ok, Reply::StartTls).await?;
        // Java's client sends its first token with START_TLS, and expects the answer inside TLS.
        // Nothing else that came in plain text may pass for something that was encrypted.
        let mut first_token: Option<Bytes> = None;
        while self.framed().peek_byte().await? != TLS_RECORD {
            let frame = self.framed().peek_frame().await?.filter(|frame| {
                matches!(Request::decode(frame), Ok(Request { op: Op::Auth { .. }, .. }))
            });
            let frame =
                frame.filter(|_| first_token.is_none()).ok_or_else(|| refusal(PIPELINED))?;
            self.framed().skip(&frame);
            first_token = Some(frame);
        }
        let stream = tls.accept(self.env, self.take().into_stream()).await?;
        (self.peer.encrypted, self.peer.certificates) = (true, stream.peer_certificates());
        let framed = self.framed.insert(Framed::new(Box::new(stream)));
        first_token.inspect(|frame| framed.put_back(frame));
        Ok(())
    }

    async fn exchange(
        &mut self,
        name: &str,
        mut exchange: Box<dyn Exchange>,
    ) -> Result<bool, Failure> {
        let mut has_begun = false;
        loop {
            let frame = self.framed().peek_frame().await?.unwrap_or_default();
            let (wire, token) = match Request::decode(&frame) {
                Ok(Request { wire, op: Op::Auth { plugin, payload }, .. }) if plugin == name => {
                    (wire, payload.0.to_vec())
                }
                // A client that has waited long for a token asks whether it is in.
                Ok(Request { wire: wire @ Wire::V3 { .. }, op: op @ Op::Auth { .. }, .. })
                    if has_begun =>
                {
                    self.framed().skip(&frame);
                    answer(self.framed(), wire, Status::Unauthorized, op.empty_reply()).await?;
                    continue;
                }
                _ if frame.is_empty() && (has_begun || self.security.turns_strangers_away()) => {
                    let limit = MAX_HANDSHAKE_FRAME_BYTES >> 10;
                    let reason = format!("a frame over {limit} KiB came before authentication");
                    return Err(refusal(reason).into());
                }
                _ if has_begun => {
                    return Err(refusal("a request came in the middle of authentication").into());
                }
                _ => {
                    let reason = format!("the bookie requires authentication by {name:?}");
                    return Ok(self.excuse(reason)?);
                }
            };
            has_begun = true;
            let step;
            (exchange, step) = auth::step(self.env, exchange, token).await?;
            self.framed().skip(&frame);
            if let Step::Continue(token) | Step::Done(Some(token)) = &step {
                let reply = Reply::Auth { plugin: name, payload: Token(token) };
                answer(self.framed(), wire, Status::Ok, reply).await?;
            }
            if matches!(step, Step::Done(_)) {
                return Ok(false);
            }
        }
    }
}

/// Answers every request with `error`. Only a version 3 AUTH reply has room for the reason.
async fn refuse_all(framed: &mut Framed, error: &AuthError) -> io::Result<()> {
    let (status, reason) = match error {
        AuthError::Refused(reason) => (Status::Unauthorized, reason),
        AuthError::Unavailable(reason) => (Status::Io, reason),
    };
    let explained = Reply::Auth { plugin: "", payload: Token(reason.as_bytes()) };
    loop {
        let frame = framed.peek_frame().await?.unwrap_or_default();
        let Ok(Request { wire, op, .. }) = Request::decode(&frame) else {
            // Whatever it was, the client should hear more than a broken socket.
            answer(framed, Wire::V3 { txn: u64::MAX }, status, explained).await?;
            return framed.hang_up().await;
        };
        framed.skip(&frame);
        match (wire, op) {
            // Its reply has no status, and would pass for a challenge.
            (Wire::V2 { .. }, Op::Auth { .. }) => {}
            (_, Op::Auth { .. }) => answer(framed, wire, status, explained).await?,
            _ => answer(framed, wire, status, op.empty_reply()).await?,
        }
    }
}

async fn answer(
    framed: &mut Framed,
    wire: Wire,
    status: Status,
    reply: Reply<'_>,
) -> io::Result<()> {
    framed.send(|out| Response { wire, status, reply }.encode(out)).await
}
