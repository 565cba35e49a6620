//! The faults of a seeded run. Each strikes, lasts a while, and is mended before it returns.

use std::sync::Arc;
use std::time::Duration;

use bursar_metadata::backend::memory::MemoryBackend;
use bursar_protocol::Op;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::Stage;
use super::storage::{DirectoryFault, upset_directory};
use crate::{BookieNode, BookieState, Call, ClientNode, Frame, Rule, Tear, World};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Fault {
    Network(NetworkFault),
    Metadata(MetadataFault),
    Outage(Outage),
    Directory(DirectoryFault),
    DiskStall,
    ReadErrors,
    Rot,
    Pause,
    ClientDeath,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum NetworkFault {
    Cut,
    Partition,
    SlowLink,
    LateRequests,
    LostReplies,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum MetadataFault {
    Stall,
    Disconnection,
    LostReplies,
    StaleReads,
    Expiry,
}

/// Faults that end with a restart.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Outage {
    Stop,
    Kill,
    PowerCut,
    DiskFailure,
    LostCatalog,
}

impl Fault {
    pub const ALL: [Self; 24] = [
        Self::Network(NetworkFault::Cut),
        Self::Network(NetworkFault::Partition),
        Self::Network(NetworkFault::SlowLink),
        Self::Network(NetworkFault::LateRequests),
        Self::Network(NetworkFault::LostReplies),
        Self::Metadata(MetadataFault::Stall),
        Self::Metadata(MetadataFault::Disconnection),
        Self::Metadata(MetadataFault::LostReplies),
        Self::Metadata(MetadataFault::StaleReads),
        Self::Metadata(MetadataFault::Expiry),
        Self::Outage(Outage::Stop),
        Self::Outage(Outage::Kill),
        Self::Outage(Outage::PowerCut),
        Self::Outage(Outage::DiskFailure),
        Self::Outage(Outage::LostCatalog),
        Self::Directory(DirectoryFault::Failure),
        Self::Directory(DirectoryFault::Retirement),
        Self::Directory(DirectoryFault::Full),
        Self::Directory(DirectoryFault::Wipe),
        Self::DiskStall,
        Self::ReadErrors,
        Self::Rot,
        Self::Pause,
        Self::ClientDeath,
    ];

    /// Such faults all strike the first bookie, so that every entry keeps a good copy.
    pub fn destroys_data(self) -> bool {
        matches!(self, Self::Rot | Self::Directory(DirectoryFault::Wipe))
    }
}

pub(super) async fn keep_striking(stage: &Stage) {
    let (world, bookies) = (stage.cluster.world(), stage.cluster.bookies());
    while stage.rest(stage.plan.calm_ms).await {
        let Some((client, number)) = aim(stage).await else { continue };
        let fault = world.pick(&stage.plan.faults);
        let number = if fault.destroys_data() { 0 } else { number };
        let bookie = &bookies[number];
        match fault {
            Fault::Network(fault) => upset_network(stage, fault, &client, bookie).await,
            Fault::Metadata(fault) if world.one_in(2) => {
                upset_metadata(world, fault, client.machine(), client.link()).await;
            }
            Fault::Metadata(fault) => {
                let _turn = stage.bookie_turns[number].lock().await;
                upset_metadata(world, fault, bookie.machine(), &bookie.link()).await;
            }
            Fault::Outage(outage) => {
                let _turn = stage.bookie_turns[number].lock().await;
                take_down(world, outage, bookie).await;
                restart(world, bookie).await;
            }
            Fault::Directory(fault) => {
                let _turn = stage.bookie_turns[number].lock().await;
                upset_directory(world, fault, bookie).await;
            }
            Fault::DiskStall => {
                let stalled = world.pick(&[Call::Write, Call::Sync, Call::Read, Call::SyncDir]);
                let _rule = bookie.drive().stall(move |call, _| call == stalled);
                last(world).await;
            }
            Fault::ReadErrors => {
                let _turn = stage.bookie_turns[number].lock().await;
                let rule = bookie.drive().fail(|call, _| matches!(call, Call::Read | Call::Scan));
                last(world).await;
                rule.lift();
                // A read that failed just now may yet fail the store.
                sleep(Duration::from_millis(100)).await;
                if bookie.state() == BookieState::DiskFailed {
                    restart(world, bookie).await;
                }
            }
            Fault::Rot => bookie.rot_at_random(),
            Fault::Pause => {
                let process = world.pick(&[client.process().clone(), bookie.process()]);
                world.record("process paused", process.machine());
                process.pause();
                last(world).await;
                process.resume();
            }
            Fault::ClientDeath => {
                world.record("client killed", client.machine());
                if world.one_in(2) { client.process().kill() } else { client.process().cut_power() }
            }
        }
    }
}

/// Picks a client and a bookie's number. Mostly it waits until an add or a fencing read is on its
/// way between them, since a fault that finds nothing in flight seldom matters.
async fn aim(stage: &Stage) -> Option<(ClientNode, usize)> {
    let (world, bookies) = (stage.cluster.world(), stage.cluster.bookies());
    let (seen, mut sightings) = mpsc::unbounded_channel();
    let (dice, awaits_add) = (world.clone(), !world.one_in(3));
    let _rule = stage.cluster.network().watch(move |frame| {
        let is_awaited = match frame.op() {
            Some(Op::Add { .. }) => awaits_add,
            Some(Op::Read { fence: Some(_), .. }) => !awaits_add,
            _ => false,
        };
        let route = || (frame.client.to_owned(), frame.bookie.to_owned());
        is_awaited && dice.one_in(3) && seen.send(route()).is_ok()
    });
    let sighting = timeout(world.millis(0..=1000), sightings.recv()).await.ok().flatten();
    let clients = stage.clients.lock().clone();
    match sighting {
        Some((client, bookie)) => Some((
            clients.into_iter().find(|it| it.machine() == client)?,
            bookies.iter().position(|it| it.machine() == bookie)?,
        )),
        None if clients.is_empty() => None,
        None => Some((world.pick(&clients), world.size(0..=bookies.len() - 1))),
    }
}

/// Faults end before most timeouts, or after them.
fn duration(world: &World) -> Duration {
    world.millis(0..=world.pick(&[20, 20, 300, 300, 300, 2000, 2000, 12_000]))
}

pub(super) async fn last(world: &World) {
    sleep(duration(world)).await;
}

async fn upset_network(
    stage: &Stage,
    fault: NetworkFault,
    client: &ClientNode,
    bookie: &BookieNode,
) {
    let (world, network) = (stage.cluster.world(), stage.cluster.network());
    let (client, bookie) = (client.machine(), bookie.machine());
    let (from, to) = world.pick(&[(client, bookie), (bookie, client)]);
    let some_frames = |kind: fn(&Frame<'_>) -> bool| {
        let (world, link) = (world.clone(), (client.to_owned(), bookie.to_owned()));
        move |frame: &Frame<'_>| {
            frame.client == link.0 && frame.bookie == link.1 && kind(frame) && world.one_in(3)
        }
    };
    let _rules: Vec<Rule> = match fault {
        NetworkFault::Cut => return network.cut(client, bookie),
        NetworkFault::Partition => {
            world.record("partition", format_args!("{from} to {to}"));
            let back = world.one_in(2).then(|| network.block(to, from));
            back.into_iter().chain([network.block(from, to)]).collect()
        }
        NetworkFault::SlowLink => {
            world.record("slow link", format_args!("{from} to {to}"));
            vec![network.slow(from, to, world.millis(1..=200))]
        }
        NetworkFault::LateRequests => vec![network.hold(some_frames(|frame| frame.op().is_some()))],
        NetworkFault::LostReplies => {
            vec![network.discard(some_frames(|frame| frame.confirmation().is_some()))]
        }
    };
    last(world).await;
}

async fn upset_metadata(world: &World, fault: MetadataFault, who: &str, link: &Arc<MemoryBackend>) {
    let (event, set): (_, fn(&MemoryBackend, bool)) = match fault {
        MetadataFault::Stall => ("metadata stalled", MemoryBackend::set_stalled),
        MetadataFault::Disconnection => ("metadata disconnected", MemoryBackend::set_disconnected),
        MetadataFault::StaleReads => ("metadata lagging", MemoryBackend::set_stale_reads),
        MetadataFault::LostReplies => {
            world.record("metadata replies lost", who);
            return link.lose_replies(world.number(1..=3) as u32);
        }
        MetadataFault::Expiry => {
            world.record("session expired", who);
            return link.expire_session();
        }
    };
    world.record(event, who);
    set(link, true);
    last(world).await;
    set(link, false);
}

async fn take_down(world: &World, outage: Outage, bookie: &BookieNode) {
    match outage {
        Outage::Stop => bookie.stop().await,
        Outage::Kill | Outage::PowerCut => {
            crash_mid_call(world, bookie, outage == Outage::PowerCut).await;
        }
        Outage::DiskFailure => {
            let calls =
                [Call::Write, Call::Sync, Call::Sync, Call::SyncDir, Call::Name, Call::Apply];
            let failing = world.pick(&calls);
            let rule = bookie.drive().fail_once(move |call, _| call == failing);
            let _ = timeout(Duration::from_secs(3), rule.struck(1)).await;
            rule.lift();
            last(world).await;
            bookie.kill();
        }
        Outage::LostCatalog => {
            bookie.kill();
            bookie.drive().lose_tables();
        }
    }
    last(world).await;
}

/// A disk is mostly idle, so a crash at a random time would seldom find anything unsynced.
async fn crash_mid_call(world: &World, bookie: &BookieNode, cuts_power: bool) {
    let rare = world.pick(&[Call::Write, Call::SyncDir, Call::Name, Call::Resize]);
    let (awaited, dice) = (world.pick(&[Call::Sync, Call::Sync, rare]), world.clone());
    let rule = bookie.drive().stall(move |call, _| call == awaited && dice.one_in(2));
    let _ = timeout(duration(world), rule.struck(1)).await;
    if cuts_power { bookie.cut_power(world.pick(&Tear::ALL)) } else { bookie.kill() }
}

/// Now and then it crashes again while it starts.
pub(super) async fn restart(world: &World, bookie: &BookieNode) {
    while world.one_in(4) {
        world.record("crash while starting", bookie.machine());
        bookie.launch();
        crash_mid_call(world, bookie, world.one_in(2)).await;
    }
    bookie.start().await;
}
