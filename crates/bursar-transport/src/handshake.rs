//! The client's side of the handshake: STARTTLS, then AUTH, then a probe.
//!
//! It is all in version 3, whose replies have a status; a bookie takes version 2 afterwards.
//!
//! Neither TLS 1.3 nor Kerberos tells a client that it was accepted. The probe does: it is an AUTH
//! for a plug-in that no bookie has, which succeeds only on a connection that is being served.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use bursar_protocol::{NO_AUTH_NEEDED, Op, Reply, Request, Response, Status, Token, Wire};
use bursar_runtime::{Env, Stream};
use bursar_tls::TlsClient;
use tokio::time::timeout;

use crate::auth::{self, AuthError, ClientAuth, Peer, Step};
use crate::{Error, Frame, Framed};

const PROBE: Op<'static> = Op::Auth { plugin: "probe", payload: Token(&[]) };
/// Above every call's number, so that a late reply cannot pass for a call's.
const FIRST_TXN: u64 = 1 << 62;
/// Apache BookKeeper does not answer a token that it rejects. After this long, a probe tells that
/// from a slow bookie.
const SILENCE: Duration = Duration::from_secs(1);

/// How a client protects its connections. The default is not at all.
#[derive(Clone, Debug, Default)]
pub struct Security {
    /// Encrypts every connection. A bookie without TLS is refused.
    pub tls: Option<TlsClient>,
    /// Authenticates to every bookie that asks for it.
    pub auth: Option<Arc<dyn ClientAuth>>,
}

impl Security {
    /// Whether connections start with a handshake.
    pub fn is_on(&self) -> bool {
        self.tls.is_some() || self.auth.is_some()
    }

    /// Shakes hands on a new socket to the bookie at `host` and `port`, and makes sure that the
    /// bookie will serve it. The caller sets the deadline.
    pub async fn shake_hands(
        &self,
        env: &Env,
        host: &str,
        port: u16,
        socket: Box<dyn Stream>,
    ) -> Result<Box<dyn Stream>, Error> {
        let mut talk = Talk { framed: Framed::new(socket), txn: FIRST_TXN };
        let mut bookie = Peer::new(host, port);
        if let Some(tls) = &self.tls {
            if talk.ask(Op::StartTls).await?.response().status != Status::Ok {
                return Err(refused("it does not offer TLS"));
            }
            let stream = tls.connect(env, host, talk.framed.into_stream()).await.map_err(failed)?;
            (bookie.encrypted, bookie.certificates) = (true, stream.peer_certificates());
            talk.framed = Framed::new(Box::new(stream));
        }
        if let Some(auth) = &self.auth {
            talk.authenticate(env, auth.clone(), bookie).await?;
        }
        let unexplained = match self {
            Self { auth: Some(_), .. } => "it does not allow the identity that this client proved",
            Self { tls: Some(_), .. } => {
                "it requires authentication, or a certificate with an authorized role"
            }
            _ => "it requires authentication, and this client has no credentials",
        };
        granted(&talk.ask(PROBE).await?, unexplained)?;
        Ok(talk.framed.into_stream())
    }
}

struct Talk {
    framed: Framed,
    /// That of the latest request.
    txn: u64,
}

impl Talk {
    async fn authenticate(
        &mut self,
        env: &Env,
        auth: Arc<dyn ClientAuth>,
        bookie: Peer,
    ) -> Result<(), Error> {
        let plugin = &auth.plugin().to_owned();
        let mut exchange = env.run_blocking(async move { auth.start(&bookie) }).await?;
        let mut challenge = Vec::new();
        loop {
            let step;
            (exchange, step) = auth::step(env, exchange, challenge).await?;
            let token = match &step {
                Step::Continue(token) | Step::Done(Some(token)) => token,
                Step::Done(None) => return Ok(()),
            };
            let txn = self.send(Op::Auth { plugin, payload: Token(token) }).await?;
            if matches!(step, Step::Done(_)) {
                return Ok(());
            }
            let reply = match timeout(SILENCE, self.reply_from(txn)).await {
                Ok(reply) => reply?,
                Err(_) => {
                    self.send(PROBE).await?;
                    self.reply_from(txn).await?
                }
            };
            granted(&reply, "it rejected the credentials, or uses another way to authenticate")?;
            match reply.response().reply {
                Reply::Auth { plugin: NO_AUTH_NEEDED, .. } => return Ok(()),
                Reply::Auth { payload, .. } => challenge = payload.0.to_vec(),
                _ => return Err(nonsense()),
            }
        }
    }

    async fn ask(&mut self, op: Op<'_>) -> Result<Frame, Error> {
        let txn = self.send(op).await?;
        self.reply_from(txn).await
    }

    async fn send(&mut self, op: Op<'_>) -> Result<u64, Error> {
        self.txn += 1;
        let request = Request { wire: Wire::V3 { txn: self.txn }, high_priority: false, op };
        match self.framed.send(|out| request.encode(out)).await {
            Ok(()) => Ok(self.txn),
            // A bookie that has hung up may have said why first.
            Err(error) => Err(failed(self.framed.peek_byte().await.err().unwrap_or(error))),
        }
    }

    /// The first reply to request `txn` or a later one.
    async fn reply_from(&mut self, txn: u64) -> Result<Frame, Error> {
        loop {
            let frame = self.framed.peek_frame().await.map_err(failed)?.ok_or_else(nonsense)?;
            self.framed.skip(&frame);
            match Response::decode(&frame).map(|response| response.wire) {
                Ok(Wire::V3 { txn: answered }) if answered < txn => {}
                Ok(Wire::V3 { .. }) => return Ok(Frame::decoded(frame)),
                _ => return Err(nonsense()),
            }
        }
    }
}

/// Bursar's bookies give their reason in place of a token. Apache BookKeeper's give none.
fn granted(reply: &Frame, unexplained: &str) -> Result<(), Error> {
    let Response { status, reply, .. } = reply.response();
    let reason = match reply {
        _ if status == Status::Ok => return Ok(()),
        Reply::Auth { payload: Token(reason @ [_, ..]), .. } => {
            String::from_utf8_lossy(reason).replace(char::is_control, " ")
        }
        _ => unexplained.to_owned(),
    };
    Err(if status == Status::Io { Error::Connect(reason.into()) } else { refused(&reason) })
}

fn refused(reason: &str) -> Error {
    Error::Denied(reason.into())
}

fn nonsense() -> Error {
    Error::Connect("the reply to the handshake is not a bookie's".into())
}

fn failed(error: io::Error) -> Error {
    match error.kind() {
        io::ErrorKind::PermissionDenied => refused(&error.to_string()),
        _ => Error::Connect(error.to_string().into()),
    }
}

impl From<AuthError> for Error {
    fn from(error: AuthError) -> Self {
        match error {
            AuthError::Refused(reason) => Self::Denied(reason.into()),
            AuthError::Unavailable(reason) => Self::Connect(reason.into()),
        }
    }
}
