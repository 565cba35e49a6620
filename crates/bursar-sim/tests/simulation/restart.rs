//! A bookie starts unaided, whatever it finds.

use bursar_sim::{Call, Cluster, Layout, Tear};

use crate::probe::*;
use crate::script::*;

#[test]
fn a_kill_before_a_stamp_is_synced_and_then_a_power_cut_do_not_bar_the_start() {
    for_each_seed(async |world| {
        for step in 1.. {
            let cluster = Cluster::new(&world, [Layout::random(&world)]).await;
            let bookie = &cluster.bookies()[0];
            let first_sync = bookie.drive().stall(|call, _| call == Call::SyncDir);
            bookie.launch();
            first_sync.struck(1).await;
            bookie.kill();
            first_sync.lift();

            let reached = stall_at_step(bookie, step);
            bookie.launch();
            settle().await;
            bookie.cut_power(Tear::Dropped);
            let is_past_the_last_step = reached.strikes() == 0;
            reached.lift();
            bookie.start().await;
            bookie.kill();
            if is_past_the_last_step {
                break;
            }
        }
    });
}

#[test]
fn rot_in_a_footer_does_not_bar_the_start_or_the_other_segments() {
    play(1, async |cluster| {
        let (bookie, ledger) = (&cluster.bookies()[0], open_ledger(cluster).await);
        assert_eq!(Probe::new(cluster).add(ledger, 0, 100).await, OK);
        bookie.start().await;
        settle().await;
        assert_eq!(bookie.rot(b"BursarF1"), 1, "one segment is sealed");
        assert_eq!(Probe::new(cluster).add(ledger, 1, 100).await, OK);

        bookie.start().await;
        assert_eq!(Probe::new(cluster).read(ledger, 1).await, OK);
    });
}
