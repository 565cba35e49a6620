//! Connections, each within bounds of number, size and time.

use std::collections::VecDeque;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::Router;
use bursar_metadata::BookieAddress;
use bursar_runtime::{Env, Listener, Stream, Task};
use bursar_tls::TlsServer;
use futures::FutureExt;
use hyper::server::conn::http1;
use hyper::service::{Service, service_fn};
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use tokio::time::{sleep, timeout};

use crate::guard::Peer;
use crate::site::Site;
use crate::token::Token;
use crate::{HttpConfig, StartError, Subject, routes};

const MAX_CONNECTIONS: usize = 64;
const MAX_HEAD_BYTES: usize = 32 << 10;
/// For a handshake, for a request's head, and for silence between requests.
const HEAD_TIME: Duration = Duration::from_secs(10);

/// A port that is bound, and not yet served.
pub struct HttpPort {
    config: HttpConfig,
    listener: Box<dyn Listener>,
    tls: Option<TlsServer>,
    env: Env,
}

/// A running server. Dropping it closes its port and connections, and gives up any recovery or
/// decommission that was asked of it.
pub struct HttpServer {
    site: Arc<Site>,
    _tasks: Vec<Task>,
}

impl HttpServer {
    /// Adds this process's autorecovery, which may start later than its bookie.
    pub fn include_repair(&self, repair: bursar_repair::Monitor) {
        *self.site.repair.lock() = Some(repair);
    }
}

impl HttpPort {
    /// Checks the token and the keys, and binds the port.
    pub async fn bind(config: HttpConfig, env: &Env) -> Result<Self, StartError> {
        if let Some(file) = &config.token_file {
            Token::read(file, env).await?;
        }
        let tls = config.tls.clone().map(TlsServer::new).transpose()?;
        let listener = env.listen(&config.host, config.port).await.map_err(|cause| {
            StartError::Listen { address: format!("{}:{}", config.host, config.port), cause }
        })?;
        Ok(Self { config, listener, tls, env: env.clone() })
    }

    /// The port's number.
    pub fn port(&self) -> u16 {
        self.listener.port()
    }

    /// The address of the status page, or of the metrics if they are all that is served.
    pub fn url(&self) -> String {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let address = BookieAddress { host: self.config.host.clone(), port: self.port() };
        format!("{scheme}://{address}/{}", if self.config.metrics_only { "metrics" } else { "" })
    }

    /// Starts answering.
    pub fn serve(self, subject: Subject) -> HttpServer {
        let Self { config, listener, tls, env } = self;
        let (site, mut tasks) = Site::start(config, subject, env.clone());
        tasks.push(env.spawn(accept(listener, tls, routes::router(site.clone()), env.clone())));
        HttpServer { site, _tasks: tasks }
    }
}

async fn accept(mut listener: Box<dyn Listener>, tls: Option<TlsServer>, router: Router, env: Env) {
    let mut connections = VecDeque::<(Arc<Peer>, Task)>::new();
    loop {
        let (socket, address) = match listener.accept().await {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept an HTTP connection");
                sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        connections.retain_mut(|(_, task)| task.now_or_never().is_none());
        // The oldest stranger makes way, so that idlers cannot keep a probe out.
        if connections.len() >= MAX_CONNECTIONS {
            let is_stranger = |(peer, _): &(Arc<Peer>, _)| !peer.is_trusted.load(Ordering::Relaxed);
            connections.remove(connections.iter().position(is_stranger).unwrap_or(0));
        }
        let address = address.parse().ok().map(|address: SocketAddr| address.ip());
        let peer = Arc::new(Peer { address, is_certified: false.into(), is_trusted: false.into() });
        let served = serve(socket, tls.clone(), router.clone(), peer.clone(), env.clone());
        let task = env.spawn(async move {
            if let Err(error) = served.await {
                tracing::debug!(?address, %error, "an HTTP connection failed");
            }
        });
        connections.push_back((peer, task));
    }
}

async fn serve(
    mut socket: Box<dyn Stream>,
    tls: Option<TlsServer>,
    router: Router,
    peer: Arc<Peer>,
    env: Env,
) -> Result<(), axum::BoxError> {
    if let Some(tls) = tls {
        let stream = timeout(HEAD_TIME, tls.accept(&env, socket)).await??;
        peer.is_certified.store(!stream.peer_certificates().is_empty(), Ordering::Relaxed);
        socket = Box::new(stream);
    }
    let router = TowerToHyperService::new(router);
    let service = service_fn(move |mut request: hyper::Request<hyper::body::Incoming>| {
        request.extensions_mut().insert(peer.clone());
        router.call(request)
    });
    let connection = http1::Builder::new()
        .timer(TokioTimer::new())
        .header_read_timeout(HEAD_TIME)
        .max_header_size(MAX_HEAD_BYTES)
        .max_buf_size(MAX_HEAD_BYTES)
        .serve_connection(TokioIo::new(socket), service);
    Ok(connection.await?)
}
