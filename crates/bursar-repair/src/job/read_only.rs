//! Keeps new ledgers off a bookie.
//!
//! Every client, Java's included, follows the registry, and a writer leaves a bookie only when that
//! refuses its adds. So the bookie itself must turn read-only. Ours follow their drain mark; Java's
//! can be told only through their admin HTTP API. Editing a Java bookie's registration would move
//! no writer, and make the bookie seem lost once we were gone.

use std::time::Duration;

use bursar_client::{BookieId, Client};
use bursar_metadata::BookieAddress;
use futures::{StreamExt, future};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::time::timeout;

use crate::Error;
use crate::context::Context;

const ROUTE: &str = "/api/v1/bookie/state/readonly";
/// For a bookie to answer, and again for it to change its registration.
const PATIENCE: Duration = Duration::from_secs(10);

/// Returns once none of `bookies` is registered as writable.
pub(super) async fn impose(context: &Context, bookies: &[BookieId]) -> Result<(), Error> {
    let Context { client, metadata, .. } = context;
    let (writable, mut advice) = (metadata.writable_bookies().await?, Vec::new());
    for bookie in bookies {
        if context.is_bursar(bookie).await? {
            advice.push("it ignores its drain mark; run `bursar bookie read-only` on its host");
        } else {
            advice.push("it was told to turn read-only, and is still registered as writable");
            if writable.contains(bookie) {
                order(client, bookie, true).await.map_err(|why| Error::StillWritable {
                    bookie: bookie.clone(),
                    advice: format!(
                        "{why}; on its host, PUT {{\"readOnly\":true}} to {ROUTE}, or restart it \
                         with forceReadOnlyBookie=true, and then drain it again"
                    ),
                })?;
            }
        }
        metadata.set_draining(bookie, true).await?;
    }
    for (bookie, advice) in bookies.iter().zip(advice) {
        let has_left = metadata.watch_bookies().any(|registry| {
            future::ready(registry.is_ok_and(|registry| !registry.writable.contains(bookie)))
        });
        if timeout(PATIENCE, has_left).await != Ok(true) {
            return Err(Error::StillWritable { bookie: bookie.clone(), advice: advice.to_owned() });
        }
    }
    Ok(())
}

pub(super) async fn lift(client: &Client, bookie: &BookieId) -> Result<(), Error> {
    let metadata = client.metadata_store();
    let cookie =
        metadata.cookie(bookie).await?.ok_or_else(|| Error::UnknownBookie(bookie.clone()))?;
    let is_java_to_tell = !cookie.value.is_bursars()
        && metadata.is_draining(bookie).await?
        && metadata.bookies().await?.read_only.contains(bookie);
    if is_java_to_tell {
        let failed = |why| Error::StillReadOnly { bookie: bookie.clone(), why };
        order(client, bookie, false).await.map_err(failed)?;
    }
    Ok(metadata.set_draining(bookie, false).await?)
}

/// Sets a Java bookie's mode, at the address in its registration.
async fn order(client: &Client, bookie: &BookieId, read_only: bool) -> Result<(), String> {
    let address = client.metadata_store().bookie_http_address(bookie).await;
    let address = address.map_err(|error| error.to_string())?;
    let address = address.ok_or("it is BookKeeper's, and has registered no admin HTTP API")?;
    let why = match timeout(PATIENCE, put(client, &address, read_only)).await {
        Ok(Ok(line)) if line.split(' ').nth(1) == Some("200") => return Ok(()),
        Ok(Ok(line)) => format!("answered {:?}", line.trim()),
        Ok(Err(error)) => format!("failed ({error})"),
        Err(_) => "did not answer".to_owned(),
    };
    Err(format!("its admin HTTP API at {address} {why}"))
}

/// Returns the status line.
async fn put(client: &Client, address: &BookieAddress, read_only: bool) -> std::io::Result<String> {
    let body = format!("{{\"readOnly\":{read_only}}}");
    let request = format!(
        "PUT {ROUTE} HTTP/1.1\r\nHost: {}\r\nContent-Type: application/json\r\n\
         Content-Length: {}\r\nConnection: close\r\n\r\n{body}",
        address.to_string().escape_default(),
        body.len()
    );
    let mut stream = client.env().connect(&address.host, address.port).await?;
    stream.write_all(request.as_bytes()).await?;
    let mut line = String::new();
    BufReader::new(stream.take(200)).read_line(&mut line).await?;
    Ok(line)
}
