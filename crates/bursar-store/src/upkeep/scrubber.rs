//! Reads all live data once in a while, so that rot is found while other bookies still have it.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use super::records::Live;
use crate::format::{SegmentId, record};
use crate::store::Shared;

const PIECE_BYTES: usize = 256 << 10;
const MIN_BYTES_PER_SECOND: f64 = (1 << 20) as f64;
const FIRST_DELAY: Duration = Duration::from_secs(60);

/// Each pass is spread over `interval`.
pub(crate) async fn run(shared: Arc<Shared>, interval: Duration) {
    sleep(interval.min(FIRST_DELAY)).await;
    loop {
        let next_pass = Instant::now() + interval;
        let segments = shared.catalog.segments();
        let bytes: u64 = segments.values().map(|usage| usage.live).sum();
        let bytes_per_second = (bytes as f64 / interval.as_secs_f64()).max(MIN_BYTES_PER_SECOND);
        let mut ids: Vec<_> = segments.into_keys().collect();
        // A bookie that restarts often still gets round to all of them.
        let start = shared.env.random() as usize % ids.len().max(1);
        ids.rotate_left(start);
        for segment in ids {
            scrub(&shared, segment, bytes_per_second).await;
        }
        sleep_until(next_pass).await;
    }
}

async fn scrub(shared: &Shared, segment: SegmentId, bytes_per_second: f64) {
    let is_gone = || shared.sealed.dir(segment).is_none();
    let mut live = Live::default();
    if let Err(error) = live.add(shared, segment).await
        && !is_gone()
    {
        tracing::error!(segment, %error, "cannot scrub a segment");
    }
    // Holding the file of a compacted segment would keep its space from being freed.
    for piece in live.pieces(PIECE_BYTES).take_while(|_| !is_gone()) {
        let records = live.read(piece).await.unwrap_or_default();
        for (number, place) in piece.iter().enumerate() {
            let (ledger, entry) = (place.ledger, place.slot.entry);
            if !records.get(number).is_some_and(|copy| record::holds_entry(copy, ledger, entry)) {
                shared.report_rot(ledger, entry);
            }
        }
        let bytes: u64 = piece.iter().map(|place| u64::from(place.slot.len)).sum();
        sleep(Duration::from_secs_f64(bytes as f64 / bytes_per_second)).await;
    }
}
