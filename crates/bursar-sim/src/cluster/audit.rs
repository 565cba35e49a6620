//! The last check of a simulation: all that was promised is still there.

use std::time::Duration;

use bursar_metadata::LedgerState;
use bursar_protocol::{LedgerId, Op, Status};
use bursar_transport::Version;
use futures::future::join_all;

use super::{BookieNode, ClientNode, Cluster};
use crate::Tear;
use crate::check::completes;

/// Longer than any call may take.
pub(super) const PATIENCE: Duration = Duration::from_secs(3600);

impl Cluster {
    /// Cuts the power to every bookie and restarts them. Then each must serve all that it ever
    /// confirmed, and a new client must recover and read every live ledger. Lift all faults first.
    pub async fn audit(&self) {
        let world = self.world();
        world.trace(format_args!("the audit begins"));
        self.bookies.iter().for_each(|bookie| bookie.cut_power(world.pick(&Tear::ALL)));
        join_all(self.bookies.iter().map(BookieNode::start)).await;
        let client = self.client().await;
        for ledger in self.live_ledgers() {
            if let Err(reason) = read_back(&client, ledger).await {
                world.fail(format_args!("ledger {ledger} does not read back: {reason}"));
            }
        }
        client.close().await;
        // The clock moves only once cancelled tasks have been dropped.
        tokio::time::sleep(Duration::from_millis(1)).await;
        if client.process().task_count() > 0 {
            world.fail("a closed client still has tasks");
        }
        for bookie in self.bookies() {
            self.audit_bookie(bookie).await;
        }
    }

    /// Reads all that a bookie has confirmed of live ledgers. Only damage excuses an error.
    pub async fn audit_bookie(&self, bookie: &BookieNode) {
        let (world, wire, machine) = (self.world(), &self.site.wire, bookie.machine());
        let connection = self.connect(bookie, Version::V2);
        for entries in wire.confirmed(machine).chunks(64) {
            let reads = entries.iter().map(|&(ledger, entry)| {
                connection.call(Op::Read { ledger, entry: Some(entry), fence: None }, false)
            });
            let replies = completes(world, "an audit's read", join_all(reads)).await;
            for ((ledger, entry), reply) in entries.iter().zip(replies) {
                match reply.map(|frame| frame.response().status) {
                    Ok(Status::Ok) => {}
                    Ok(Status::Io) if wire.is_damaged(machine) => {
                        world.record("damage reported", format_args!("{machine} {ledger}:{entry}"));
                    }
                    other => world.fail(format_args!("{machine} lost {ledger}:{entry}: {other:?}")),
                }
            }
        }
    }
}

async fn read_back(client: &ClientNode, ledger: LedgerId) -> Result<(), String> {
    let state = client.recover(ledger).await.map_err(|error| error.to_string())?.state;
    let count = client.read(ledger, 0).await.map_err(|error| error.to_string())?;
    match state {
        LedgerState::Closed { last_entry, .. } if last_entry == count.checked_sub(1) => Ok(()),
        _ => Err(format!("it is {state:?}, and {count} entries were read")),
    }
}
