use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bursar_runtime::{Listener, Stream};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::oneshot;

use crate::connection;
use crate::handshake::{self, Admitted, Failure, Security};
use crate::service::Service;

/// Serves connections until the bookie is stopping and each has ended.
pub(crate) async fn run(
    service: Arc<Service>,
    mut listener: Box<dyn Listener>,
    max_connections: usize,
    security: Security,
) {
    let security = security.is_on().then(|| Arc::new(security));
    let mut connections = FuturesUnordered::new();
    // Oldest first. Dropping one ends its connection, if that is still in its handshake.
    let mut handshakes = VecDeque::<oneshot::Sender<()>>::new();
    let mut refused = 0_u64;
    loop {
        let accepted = tokio::select! {
            biased;
            () = service.stopping.wait_for(|stopping| stopping.then_some(())) => break,
            Some(()) = connections.next() => continue,
            accepted = listener.accept() => accepted,
        };
        let (stream, peer) = match accepted {
            Ok(accepted) => accepted,
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                // Usually the limit on open files, which retrying at once would not lift.
                tokio::time::sleep(Duration::from_millis(100)).await;
                continue;
            }
        };
        handshakes.retain(|handshake| !handshake.is_closed());
        // Strangers who say nothing must not keep out a client with credentials.
        if connections.len() >= max_connections && handshakes.pop_front().is_none() {
            refused += 1;
            if refused.is_power_of_two() {
                tracing::warn!(%peer, max_connections, refused, "refused a connection: too many");
            }
            continue;
        }
        let guard = security.clone().map(|security| {
            let (place, evicted) = oneshot::channel();
            handshakes.push_back(place);
            Guard { security, evicted }
        });
        connections.push(service.env.spawn(serve(service.clone(), guard, stream, peer)));
    }
    drop((listener, handshakes));
    connections.count().await;
}

async fn serve(service: Arc<Service>, guard: Option<Guard>, socket: Box<dyn Stream>, peer: String) {
    let stream = match guard {
        Some(guard) => Box::pin(guard.admit(&service, socket, &peer)).await,
        None => Some(socket),
    };
    let Some(stream) = stream else { return };
    match connection::serve(service, stream).await {
        Err(error) if error.kind() == std::io::ErrorKind::Other => {
            tracing::warn!(%peer, %error, "closed a connection");
        }
        outcome => tracing::debug!(%peer, ?outcome, "a connection ended"),
    }
}

/// What stands between a new connection and the store.
struct Guard {
    security: Arc<Security>,
    evicted: oneshot::Receiver<()>,
}

impl Guard {
    async fn admit(
        self,
        service: &Service,
        socket: Box<dyn Stream>,
        peer: &str,
    ) -> Option<Box<dyn Stream>> {
        let outcome = tokio::select! {
            biased;
            _ = self.evicted => return None,
            outcome = handshake::run(&self.security, &service.env, socket, peer) => outcome,
        };
        match outcome {
            Ok(Admitted { stream, is_excused }) => {
                if is_excused {
                    service.metrics.unauthenticated_connections.add(1);
                    tracing::info!(%peer, "admitted a client that did not authenticate");
                }
                return Some(stream);
            }
            Err(Failure::Refused(reason)) => {
                service.metrics.refused_handshakes.add(1);
                tracing::warn!(%peer, %reason, "refused a client");
            }
            Err(Failure::Lost(error)) => tracing::debug!(%peer, %error, "a handshake ended"),
        }
        None
    }
}
