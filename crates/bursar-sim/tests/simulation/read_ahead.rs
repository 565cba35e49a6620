//! What cold reads cost the disk.

use std::collections::VecDeque;

use bursar_protocol::{Op, Reply};
use bursar_sim::Layout;
use bursar_transport::Version;

use crate::script::*;
use crate::stock::*;

const ENTRIES: u64 = 4000;
const ENTRY_BYTES: u64 = 1000;
const BATCH: u64 = 100;

/// A batch that is answered in part is asked for again behind the others, so the bookie sees
/// requests that jump ahead and fall back.
#[test]
fn a_reader_with_several_batches_in_flight_has_each_entry_read_from_disk_about_once() {
    let large_segments = |layout| Layout { segment_bytes: 4 << 20, ..single(layout) };
    play_once(1, large_segments, async |cluster| {
        let bookie = &cluster.bookies()[0];
        let ledger = stocked_ledger(cluster, ENTRIES, ENTRY_BYTES as usize).await;
        seal(bookie).await;
        seal(bookie).await;
        let (connection, before) =
            (cluster.connect(bookie, Version::V2), bookie.drive().read_bytes());

        let mut unasked: VecDeque<_> = (0..ENTRIES / BATCH).map(|n| (n * BATCH, BATCH)).collect();
        let mut in_flight = VecDeque::new();
        while !unasked.is_empty() || !in_flight.is_empty() {
            while in_flight.len() < 8
                && let Some((first, count)) = unasked.pop_front()
            {
                let read = Op::BatchRead {
                    ledger,
                    first: Some(first),
                    request_id: first,
                    max_count: count as u32,
                    max_bytes: 0,
                    fence: None,
                };
                in_flight.push_back((first, count, connection.call(read, false)));
            }
            let (first, count, reply) = in_flight.pop_front().unwrap();
            let frame = reply.await.unwrap();
            let Reply::BatchRead { entries, .. } = frame.response().reply else { panic!() };
            let served = entries.iter().count() as u64;
            assert!(served > 0);
            if served < count {
                unasked.push_front((first + served, count - served));
            }
        }
        let from_disk = bookie.drive().read_bytes() - before;
        let share = from_disk as f64 / (ENTRIES * ENTRY_BYTES) as f64;
        assert!((1.0..1.3).contains(&share), "{share} bytes were read for each served");
    });
}
