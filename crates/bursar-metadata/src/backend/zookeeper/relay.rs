//! TLS and SASL beneath `zookeeper-client`.
//!
//! That crate dials its own sockets, takes no SASL mechanism of ours, and hides why a handshake
//! failed. So in place of each server it is given a loopback port of this process. For every
//! connection there we dial the server and shake hands, and only then copy bytes. Thus each
//! reconnection is authenticated afresh, and no request ever travels without.
//!
//! Other local processes can reach those ports. So our client sends a random key, as ZooKeeper
//! credentials, right behind its request for a session, and nothing is dialled without it.

use std::collections::VecDeque;
use std::io;
use std::sync::{Arc, Weak};
use std::time::Duration;

use bursar_runtime::{Env, Listener, Stream, Task};
use bursar_transport::auth::{AuthError, Peer};
use parking_lot::Mutex;
use subtle::ConstantTimeEq;
use tokio::io::copy_bidirectional;
use tokio::time::{sleep, timeout};

use super::handshake::{self, Failure, read_frame, write_frame};
use crate::ZooKeeperSecurity;

const LOOPBACK: &str = "127.0.0.1";
const KEY_BYTES: usize = 32;
const MAX_GREETING_BYTES: usize = 256;
const GREETING_TIMEOUT: Duration = Duration::from_secs(10);
/// Past this, the oldest connection that has shown no key is dropped.
const MAX_STRANGERS: usize = 16;
const PAUSE_AFTER_FAILED_ACCEPT: Duration = Duration::from_millis(100);

pub(super) struct Relay {
    /// What the client dials.
    pub addresses: String,
    shared: Arc<Shared>,
    _listeners: Vec<Task>,
}

struct Shared {
    key: [u8; KEY_BYTES],
    security: ZooKeeperSecurity,
    env: Env,
    /// The client has one at a time. An abandoned handshake must not go on to claim its session.
    connection: Mutex<Option<Task>>,
    record: Mutex<Record>,
}

#[derive(Default)]
struct Record {
    has_connected: bool,
    trouble: Option<AuthError>,
    /// Those since the last success.
    logged: Vec<AuthError>,
}

impl Relay {
    /// `servers` are `host:port`, joined by commas.
    pub(super) async fn start(
        servers: &str,
        security: &ZooKeeperSecurity,
        env: &Env,
    ) -> io::Result<Self> {
        let mut key = [0; KEY_BYTES];
        getrandom::fill(&mut key).map_err(|error| io::Error::other(error.to_string()))?;
        let shared = Arc::new(Shared {
            key,
            security: security.clone(),
            env: env.clone(),
            connection: Mutex::default(),
            record: Mutex::default(),
        });
        let (mut addresses, mut listeners) = (Vec::new(), Vec::new());
        for server in servers.split(',') {
            let (host, port) = server.rsplit_once(':').expect("a parsed URI has ports");
            let mut server =
                Peer::new(host.trim_matches(['[', ']']), port.parse().expect("a parsed port"));
            server.encrypted = security.tls.is_some();
            let listener = env.listen(LOOPBACK, 0).await?;
            addresses.push(format!("{LOOPBACK}:{}", listener.port()));
            listeners.push(env.spawn(accept(listener, server, Arc::clone(&shared))));
        }
        Ok(Self { addresses: addresses.join(","), shared, _listeners: listeners })
    }

    pub(super) fn key(&self) -> &[u8] {
        &self.shared.key
    }

    /// The worst that has gone wrong since the last success or call.
    pub(super) fn take_trouble(&self) -> Option<AuthError> {
        self.shared.record.lock().trouble.take()
    }
}

async fn accept(mut listener: Box<dyn Listener>, server: Peer, shared: Arc<Shared>) {
    let mut strangers = VecDeque::new();
    loop {
        let Ok((socket, _)) = listener.accept().await else {
            sleep(PAUSE_AFTER_FAILED_ACCEPT).await;
            continue;
        };
        if strangers.len() == MAX_STRANGERS {
            strangers.pop_front();
        }
        strangers.push_back(shared.env.spawn(admit(socket, server.clone(), Arc::clone(&shared))));
    }
}

/// A client that has shown the key.
struct Local {
    socket: Box<dyn Stream>,
    hello: Vec<u8>,
    /// The id of the request that carried the key.
    key_request: [u8; 4],
}

async fn admit(socket: Box<dyn Stream>, server: Peer, shared: Arc<Shared>) {
    if let Ok(Some(local)) = timeout(GREETING_TIMEOUT, greet(socket, &shared.key)).await {
        let (security, env) = (shared.security.clone(), shared.env.clone());
        let carrying = carry(local, server, security, env, Arc::downgrade(&shared));
        *shared.connection.lock() = Some(shared.env.spawn(carrying));
    }
}

async fn greet(mut socket: Box<dyn Stream>, key: &[u8]) -> Option<Local> {
    let hello = read_frame(&mut socket, MAX_GREETING_BYTES).await.ok()?;
    let credentials = read_frame(&mut socket, MAX_GREETING_BYTES).await.ok()?;
    let (head, shown) = credentials.split_last_chunk::<KEY_BYTES>()?;
    let key_request = *head.first_chunk()?;
    bool::from(shown.ct_eq(key)).then_some(Local { socket, hello, key_request })
}

async fn carry(
    mut local: Local,
    server: Peer,
    security: ZooKeeperSecurity,
    env: Env,
    owner: Weak<Shared>,
) {
    let opened = handshake::open(&server, &security, &local.hello, &env).await;
    // Before the client sees its connection close, and asks why.
    if let Some(shared) = owner.upgrade() {
        shared.record.lock().note(&server, opened.as_ref().err());
    }
    let Ok((mut remote, welcome)) = opened else { return };
    let _: io::Result<_> = async {
        write_frame(&mut local.socket, &[&welcome]).await?;
        // With no transaction id and no error.
        write_frame(&mut local.socket, &[&local.key_request, &[0; 12]]).await?;
        copy_bidirectional(&mut local.socket, &mut remote).await
    }
    .await;
}

impl Record {
    fn note(&mut self, Peer { host, port, .. }: &Peer, failure: Option<&Failure>) {
        let error = match failure {
            None => return *self = Self { has_connected: true, ..Self::default() },
            Some(Failure::Silence) => return,
            Some(Failure::Explained(error)) => error.clone(),
        };
        // The first time, the caller gets the error instead.
        if self.has_connected && !self.logged.contains(&error) {
            tracing::warn!("cannot connect to ZooKeeper at {host}:{port}: {error}");
            self.logged.push(error.clone());
        }
        if !matches!(self.trouble, Some(AuthError::Refused(_))) {
            self.trouble = Some(error);
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncReadExt;

    use super::*;

    #[tokio::test]
    async fn only_a_client_with_the_key_is_put_through() {
        let env = Env::system();
        let mut server = env.listen(LOOPBACK, 0).await.unwrap();
        let servers = format!("{LOOPBACK}:{}", server.port());
        let relay = Relay::start(&servers, &ZooKeeperSecurity::default(), &env).await.unwrap();
        let port = relay.addresses.rsplit_once(':').unwrap().1.parse().unwrap();
        let call = async |hello: &[u8], key: &[u8]| {
            let mut socket = env.connect(LOOPBACK, port).await.unwrap();
            write_frame(&mut socket, &[hello]).await.unwrap();
            write_frame(&mut socket, &[&[0; 8], key]).await.unwrap();
            socket
        };

        for wrong in [&[0; KEY_BYTES][..], &relay.key()[1..], &[]] {
            assert!(call(b"stranger", wrong).await.read_u8().await.is_err());
        }
        let mut idle = Vec::new();
        for _ in 0..2 * MAX_STRANGERS {
            idle.push(env.connect(LOOPBACK, port).await.unwrap());
        }
        let _ours = call(b"ours", relay.key()).await;
        let (mut first, _) = server.accept().await.unwrap();
        assert_eq!(read_frame(&mut first, 100).await.unwrap(), b"ours");
    }
}
