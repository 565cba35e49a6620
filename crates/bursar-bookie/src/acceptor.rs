use std::sync::Arc;
use std::time::Duration;

use bursar_runtime::Listener;
use futures::StreamExt;
use futures::stream::FuturesUnordered;

use crate::connection;
use crate::service::Service;

/// Serves connections until the bookie is stopping and each has ended.
pub(crate) async fn run(
    service: Arc<Service>,
    mut listener: Box<dyn Listener>,
    max_connections: usize,
) {
    let mut connections = FuturesUnordered::new();
    let mut refused = 0_u64;
    loop {
        let accepted = tokio::select! {
            biased;
            () = service.stopping.wait_for(|stopping| stopping.then_some(())) => break,
            Some(()) = connections.next() => continue,
            accepted = listener.accept() => accepted,
        };
        match accepted {
            Ok((_, peer)) if connections.len() >= max_connections => {
                refused += 1;
                if refused.is_power_of_two() {
                    tracing::warn!(%peer, max_connections, refused, "refused a connection: too many");
                }
            }
            Ok((stream, peer)) => {
                let served = connection::serve(service.clone(), stream);
                connections.push(service.env.spawn(async move {
                    match served.await {
                        Err(error) if error.kind() == std::io::ErrorKind::Other => {
                            tracing::warn!(%peer, %error, "closed a connection");
                        }
                        outcome => tracing::debug!(%peer, ?outcome, "a connection ended"),
                    }
                }));
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                // Usually the limit on open files, which retrying at once would not lift.
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        }
    }
    drop(listener);
    connections.count().await;
}
