//! One client connection, served by one task.
//!
//! Backpressure is one rule: no more requests are taken while the connection is past its share of
//! memory or its adds found a full batch.

mod acks;
mod inbox;
mod lanes;
mod meter;
mod outbox;
mod requests;

use std::io;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bursar_runtime::Stream;
use futures::future::OptionFuture;
use futures::{FutureExt, StreamExt};
use tokio::time::{Instant, sleep};

use self::inbox::Inbox;
use self::requests::Requests;
use crate::service::Service;

/// How often a connection that holds shared memory gives back what it is not using.
const TIDY_INTERVAL: Duration = Duration::from_secs(1);

/// Ends when the peer does, on a frame that cannot be decoded, or once the bookie is stopping and
/// all that was read is answered.
pub(crate) async fn serve(service: Arc<Service>, stream: Box<dyn Stream>) -> io::Result<()> {
    let (mut reader, mut writer) = tokio::io::split(stream);
    let mut inbox = Inbox::new(&service.budget, service.max_frame_bytes);
    let mut requests = Requests::new(service.clone());
    let mut tidy = pin!(sleep(TIDY_INTERVAL));
    let mut stop = pin!(service.stopping.wait_for(|stopping| stopping.then_some(())));
    let mut stopping = false;
    let store = &service.store;
    loop {
        requests.advance();
        let sending = requests.outbox.is_busy();
        if stopping && !sending && requests.acks.is_empty() && requests.lanes.is_empty() {
            return Ok(());
        }
        let reading = !stopping && requests.wants_more();
        if !reading {
            inbox.leave_queue();
        }
        let leasing =
            inbox.is_leasing() || requests.outbox.is_leasing() || requests.acks.is_leasing();
        let synced = OptionFuture::from(requests.acks.awaited().map(|ticket| store.synced(ticket)));
        let room = OptionFuture::from(requests.full_batch.map(|full| store.room(full)));
        tokio::select! {
            biased;
            sent = requests.outbox.work(&mut writer), if sending => sent?,
            Some(_) = synced => {}
            Some(()) = room => requests.full_batch = None,
            Some(woken) = requests.waits.next() => {
                requests.wake(woken);
                while let Some(Some(woken)) = requests.waits.next().now_or_never() {
                    requests.wake(woken);
                }
            }
            () = &mut stop, if !stopping => stopping = true,
            () = &mut tidy, if leasing => {
                inbox.tidy(!reading && !sending)?;
                requests.outbox.tidy()?;
                requests.acks.tidy();
                tidy.as_mut().reset(Instant::now() + TIDY_INTERVAL);
            }
            more = inbox.fill(&mut reader), if reading => {
                if !more? {
                    return Ok(());
                }
                let handled = requests.receive(inbox.bytes()).map_err(io::Error::other)?;
                inbox.consume(handled);
            }
        }
    }
}
