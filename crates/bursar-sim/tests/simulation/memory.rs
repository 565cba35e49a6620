//! Memory that is full of things that wait leaves room for what they wait for.

use std::time::Duration;

use bursar_client::Client;
use futures::FutureExt;
use futures::future::join_all;
use tokio::time::timeout;

use crate::probe::*;
use crate::script::*;
use crate::stock::*;

#[test]
fn parked_adds_that_fill_their_memory_hold_up_no_fence_and_no_other_writer() {
    play_once(1, single, async |cluster| {
        let (bookie, admitted) = (&cluster.bookies()[0], stocked_ledger(cluster, 1, 100).await);
        let (waiting, probe) = (open_ledger(cluster).await, Probe::new(cluster));
        bookie.link().set_stalled(true);
        // Four times the half megabyte that parked requests have.
        let senders: Vec<_> = (0..8).map(|_| Probe::new(cluster)).collect();
        let adds = (0..32).map(|entry| senders[entry as usize % 8].add(waiting, entry, 64 << 10));
        let adds: Vec<_> = adds.collect();
        assert!(is_stuck(adds[0].clone()).await);

        assert_eq!(probe.add(admitted, 1, 100).await, OK);
        assert_eq!(probe.fence(admitted).await, OK);
        assert!(adds.iter().all(|add| add.clone().now_or_never().is_none()));
        bookie.link().set_stalled(false);
        assert_eq!(join_all(adds).await, [OK; 32]);
    });
}

#[test]
fn half_sent_large_frames_are_cut_off_and_hold_up_no_fence() {
    play_once(1, single, async |cluster| {
        let ledger = stocked_ledger(cluster, 1, 100).await;
        let halving = cluster.network().halve(is_add);
        // Each wants most of the memory for large frames.
        let senders: Vec<_> = (0..3).map(|_| Probe::new(cluster)).collect();
        let halves: Vec<_> = senders.iter().map(|it| it.add(ledger, 1, 600 << 10)).collect();
        halving.struck(3).await;
        halving.lift();
        settle().await;

        let probe = Probe::new(cluster);
        assert_eq!(probe.fence(ledger).await, OK);
        assert!(halves.iter().all(|half| half.clone().now_or_never().is_none()));
        assert_eq!(probe.recovery_add(ledger, 1, 600 << 10).await, OK);
        assert_eq!(join_all(halves).await, [None; 3]);

        // One that is in nobody's way has a deadline too.
        let _halving = cluster.network().halve(is_add);
        let last = timeout(Duration::from_secs(30), probe.add(ledger, 2, 600 << 10)).await;
        assert_eq!(last, Ok(None));
    });
}

#[test]
fn entries_sent_ahead_of_the_first_leave_room_for_it() {
    play(1, async |cluster| {
        let client = cluster.client_from(Client::builder().memory_bytes(64 << 10)).await;
        let writer = client.unchecked().create().quorum(1, 1, 1).advanced().await.unwrap();
        let mut early = Vec::new();
        let patience = Duration::from_secs(1);
        while let Ok(sent) = timeout(patience, writer.send(early.len() as u64 + 1, [7; 2000])).await
        {
            early.push(sent.unwrap());
            assert!(early.len() < 33, "the cap does not hold");
        }
        assert_eq!(promptly(writer.append(0, [7; 8000])).await.unwrap(), 0);
        let last = early.len() as u64;
        assert!(last > 0 && join_all(early).await.iter().all(Result::is_ok));
        assert_eq!(last_entry(&writer.close().await.unwrap()), Some(last));
    });
}
