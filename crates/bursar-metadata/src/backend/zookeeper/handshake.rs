//! A connection to one server, up to the point where it is encrypted and authenticated.

use std::io;
use std::sync::Arc;

use bursar_runtime::{Env, Stream};
use bursar_transport::auth::{AuthError, ClientAuth, Exchange, Peer, Step};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::ZooKeeperSecurity;

const SASL_OPERATION: i32 = 102;
const MAX_FRAME_BYTES: usize = 64 << 10;

pub(super) enum Failure {
    /// The server is down or busy, which needs no explaining.
    Silence,
    Explained(AuthError),
}

impl From<AuthError> for Failure {
    fn from(error: AuthError) -> Self {
        Self::Explained(error)
    }
}

impl From<io::Error> for Failure {
    fn from(error: io::Error) -> Self {
        match error.kind() {
            // TLS has refused a certificate.
            io::ErrorKind::PermissionDenied => AuthError::Refused(error.to_string()).into(),
            _ => Self::Silence,
        }
    }
}

/// Sends `hello`, the client's request for a session, and returns the server's answer to it.
pub(super) async fn open(
    server: &Peer,
    security: &ZooKeeperSecurity,
    hello: &[u8],
    env: &Env,
) -> Result<(Box<dyn Stream>, Vec<u8>), Failure> {
    let mut socket = env.connect(&server.host, server.port).await.map_err(|_| Failure::Silence)?;
    if let Some(tls) = &security.tls {
        socket = Box::new(tls.connect(env, &server.host, socket).await.map_err(tls_failure)?);
    }
    // First, so that a client without a ticket opens no session.
    let exchange = match &security.sasl {
        Some(sasl) => Some(start(Arc::clone(sasl), server.clone(), env).await?),
        None => None,
    };
    write_frame(&mut socket, &[hello]).await?;
    let welcome = read_frame(&mut socket, MAX_FRAME_BYTES)
        .await
        .map_err(|error| if security.tls.is_some() { tls_failure(error) } else { error.into() })?;
    // The session's id follows a version and a timeout, and is 0 if it has expired.
    let has_session = welcome.get(8..16).is_some_and(|id| id != [0; 8]);
    if let Some(exchange) = exchange.filter(|_| has_session) {
        authenticate(&mut socket, exchange, env).await?;
    }
    Ok((socket, welcome))
}

/// A plain port hangs up on TLS, and so may a server that dislikes a certificate or is starting.
fn tls_failure(error: io::Error) -> Failure {
    let advice = "check that this is its secureClientPort, and that it trusts our certificate";
    let doubt = AuthError::Unavailable(format!("TLS failed: {error}; {advice}"));
    match error.into() {
        Failure::Silence => doubt.into(),
        explained => explained,
    }
}

async fn start(
    sasl: Arc<dyn ClientAuth>,
    server: Peer,
    env: &Env,
) -> Result<Box<dyn Exchange>, AuthError> {
    env.run_blocking(async move { sasl.start(&server) }).await
}

async fn authenticate(
    socket: &mut Box<dyn Stream>,
    mut exchange: Box<dyn Exchange>,
    env: &Env,
) -> Result<(), Failure> {
    let mut challenge = Vec::new();
    loop {
        let step;
        (step, exchange) =
            env.run_blocking(async move { (exchange.step(&challenge), exchange) }).await;
        match step? {
            // A server that has no SASL, or lets failed clients stay, answers with no token.
            Step::Continue(token) => {
                challenge = send(socket, &token).await?.ok_or_else(rejected)?
            }
            Step::Done(Some(token)) => return send(socket, &token).await.map(drop),
            Step::Done(None) => return Ok(()),
        }
    }
}

fn rejected() -> Failure {
    let reason = "it did not accept the SASL login; check the password or principal in the JAAS \
                  Client section, and that the server is set up for the same mechanism";
    AuthError::Refused(reason.to_owned()).into()
}

/// Sends a token, and returns the server's, if it has one.
async fn send(socket: &mut Box<dyn Stream>, token: &[u8]) -> Result<Option<Vec<u8>>, Failure> {
    let [id, operation, length] = [0, SASL_OPERATION, token.len() as i32].map(i32::to_be_bytes);
    write_frame(socket, &[&id, &operation, &length, token]).await?;
    let reply = read_frame(socket, MAX_FRAME_BYTES).await?;
    // The request's id and a transaction id, then an error code, and the token after its length.
    match reply.get(12..).ok_or(Failure::Silence)? {
        [0, 0, 0, 0, 0xff, 0xff, 0xff, 0xff] => Ok(None),
        [0, 0, 0, 0, _, _, _, _, token @ ..] => Ok(Some(token.to_vec())),
        _ => Err(rejected()),
    }
}

pub(super) async fn read_frame(socket: &mut Box<dyn Stream>, most: usize) -> io::Result<Vec<u8>> {
    let length = socket.read_u32().await? as usize;
    if length > most {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut frame = vec![0; length];
    socket.read_exact(&mut frame).await?;
    Ok(frame)
}

pub(super) async fn write_frame(socket: &mut Box<dyn Stream>, parts: &[&[u8]]) -> io::Result<()> {
    let body = parts.concat();
    socket.write_all(&[&(body.len() as u32).to_be_bytes(), &body[..]].concat()).await?;
    socket.flush().await
}
