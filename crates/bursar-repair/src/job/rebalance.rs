use std::collections::BTreeMap;
use std::num::NonZeroU64;
use std::sync::Arc;

use bursar_client::{BookieId, Client, LedgerId, LedgerMetadata};
use futures::{TryStreamExt, future};

use super::{Chore, Job, Move, Report, persist};
use crate::context::Context;
use crate::held::Held;
use crate::part::Part;
use crate::{Blocker, Error, Obstacle};

/// A bookie that holds this much of its fair share is given no more.
const FULL_ENOUGH: f64 = 0.95;

/// Moves closed ledgers' copies from the fullest bookies to the emptiest, until each writable
/// bookie holds a share in proportion to its disks. No move makes a fragment's placement worse.
#[derive(Clone, Debug, Default)]
pub struct Rebalance {
    /// Plans, and changes nothing.
    pub dry_run: bool,
    /// Its own limit, besides its share of the cluster's.
    pub bytes_per_second: Option<NonZeroU64>,
}

/// The payload bytes of closed ledgers on one bookie, as their metadata gives them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Load {
    /// The bookie.
    pub bookie: BookieId,
    /// Before the rebalance.
    pub bytes_before: u64,
    /// After it.
    pub bytes_after: u64,
}

impl Rebalance {
    /// Starts it. It never closes `client`.
    pub fn start(self, client: &Client) -> Job {
        Job::start(client, "rebalance", &[], self.bytes_per_second, |context| self.run(context))
    }

    async fn run(self, context: Arc<Context>) -> Result<Report, Error> {
        let (mut scales, mut report) = (Scales::weigh(&context).await?, Report::default());
        let (before, mut plan) = (scales.0.clone(), BTreeMap::new());
        let mut ledgers = context.metadata.scan_ledgers();
        while scales.has_room()
            && let Some((id, ledger)) = ledgers.try_next().await?
        {
            let mut moves = Vec::new();
            let planned = async { scales.plan(&context, ledger?, &mut moves).await };
            if let Err(obstacle) = planned.await {
                report.blocked.push(Blocker { ledger: id, obstacle });
            }
            if !moves.is_empty() {
                context.tracker.expect(id, Some(moves.iter().map(|it| it.bytes).sum()));
                plan.insert(id, moves);
            }
        }
        if self.dry_run {
            report.moves = plan.into_values().flatten().collect();
        } else {
            let ids = plan.keys().copied().collect();
            let chore = Arc::new(Plan { context: context.clone(), moves: plan });
            let left = persist(&context, &chore, ids, None, &mut report).await;
            report.blocked.extend(left);
        }
        let mut after = Scales(before.clone());
        report.moves.iter().for_each(|made| after.shift(made));
        let load = |((bookie, before), after): ((BookieId, Pan), Pan)| Load {
            bookie,
            bytes_before: before.bytes as u64,
            bytes_after: after.bytes as u64,
        };
        report.loads = before.into_iter().zip(after.0.into_values()).map(load).collect();
        Ok(report)
    }
}

/// The bookies that take part.
struct Scales(BTreeMap<BookieId, Pan>);

#[derive(Clone, Copy)]
struct Pan {
    bytes: f64,
    fair_bytes: f64,
}

impl Pan {
    fn has_room(self) -> bool {
        self.bytes < self.fair_bytes * FULL_ENOUGH
    }
}

impl Scales {
    async fn weigh(context: &Context) -> Result<Self, Error> {
        let Context { client, metadata, .. } = context;
        let (mut bookies, draining) =
            (metadata.writable_bookies().await?, metadata.draining_bookies().await?);
        bookies.retain(|bookie| !draining.contains(bookie));
        let asked: Vec<_> = bookies.iter().map(|bookie| client.bookie_info(bookie)).collect();
        let disks = future::try_join_all(asked).await?;
        let mut loads: BTreeMap<_, f64> = bookies.into_iter().map(|bookie| (bookie, 0.0)).collect();
        let mut ledgers = metadata.scan_ledgers();
        while let Some((_, ledger)) = ledgers.try_next().await? {
            let Ok(ledger) = ledger else { continue };
            for part in Part::settled(&ledger) {
                if let Some(load) = loads.get_mut(&part.bookie) {
                    *load += part.estimated_bytes(&ledger) as f64;
                }
            }
        }
        let capacity: f64 = disks.iter().map(|disk| disk.total_bytes as f64).sum();
        let fill = loads.values().sum::<f64>() / capacity.max(1.0);
        let pans = loads.into_iter().zip(disks).map(|((bookie, bytes), disk)| {
            (bookie, Pan { bytes, fair_bytes: fill * disk.total_bytes as f64 })
        });
        Ok(Self(pans.collect()))
    }

    fn has_room(&self) -> bool {
        self.0.values().any(|pan| pan.has_room())
    }

    fn shift(&mut self, Move { from, to, bytes, .. }: &Move) {
        for (bookie, change) in [(from, -(*bytes as f64)), (to, *bytes as f64)] {
            self.0.get_mut(bookie).expect("moves are between pans").bytes += change;
        }
    }

    /// The bookies that `bytes` from `from` would bring nearer to fair, with `from` itself, the
    /// emptiest first. So every move is progress, and a second run undoes none.
    fn takers(&self, from: &BookieId, bytes: u64) -> Vec<BookieId> {
        let (bytes, Some(giver)) = (bytes as f64, self.0.get(from)) else { return Vec::new() };
        let surplus = giver.bytes - giver.fair_bytes;
        let gains = |pan: &Pan| surplus - (pan.bytes - pan.fair_bytes) > bytes + 1.0;
        let mut takers: Vec<_> = self.0.iter().collect();
        takers.retain(|(_, pan)| {
            bytes > 0.0 && surplus > bytes / 4.0 && pan.has_room() && gains(pan)
        });
        takers.sort_by(|(_, a), (_, b)| {
            (a.bytes / a.fair_bytes).total_cmp(&(b.bytes / b.fair_bytes))
        });
        takers.into_iter().map(|(bookie, _)| bookie.clone()).collect()
    }

    async fn plan(
        &mut self,
        context: &Context,
        mut ledger: LedgerMetadata,
        moves: &mut Vec<Move>,
    ) -> Result<(), Obstacle> {
        let mut parts = if ledger.is_closed() { Part::settled(&ledger) } else { Vec::new() };
        let fullness =
            |part: &Part| self.0.get(&part.bookie).map_or(0.0, |pan| pan.bytes / pan.fair_bytes);
        parts.sort_by(|a, b| fullness(b).total_cmp(&fullness(a)));
        for part in parts {
            let bytes = part.estimated_bytes(&ledger);
            for to in self.takers(&part.bookie, bytes) {
                if suits(context, &ledger, &part, &to).await? {
                    part.give_to(&mut ledger, &to);
                    let (first_entry, from) = (part.entries.start, part.bookie);
                    let planned = Move { ledger: ledger.id, first_entry, from, to, bytes };
                    self.shift(&planned);
                    moves.push(planned);
                    break;
                }
            }
        }
        Ok(())
    }
}

/// Whether the policy allows `bookie` to take over `part`, and the fragment is no worse for it.
async fn suits(
    context: &Context,
    ledger: &LedgerMetadata,
    part: &Part,
    bookie: &BookieId,
) -> Result<bool, Obstacle> {
    use bursar_client::Error::{NotEnoughBookies, Placement};
    let (ensemble, candidates) = (part.ensemble(ledger), std::slice::from_ref(bookie));
    match context.client.choose_replacement_among(ledger, ensemble, part.place, candidates).await {
        Err(NotEnoughBookies { .. } | Placement { .. }) => return Ok(false),
        choice => choice?,
    };
    context.keeps_standing(ledger, part, bookie).await
}

struct Plan {
    context: Arc<Context>,
    moves: BTreeMap<LedgerId, Vec<Move>>,
}

impl Plan {
    /// A move that has been made, or that others have overtaken, is dropped.
    async fn carry_out(&self, held: &mut Held<'_>) -> Result<(), Obstacle> {
        for Move { first_entry, from, to, .. } in &self.moves[&held.ledger().id] {
            let mut parts = Part::settled(held.ledger()).into_iter();
            if let Some(part) =
                parts.find(|it| it.entries.start == *first_entry && it.bookie == *from)
                && suits(&self.context, held.ledger(), &part, to).await?
            {
                held.hand_over(&part, to).await?;
            }
        }
        Ok(())
    }
}

impl Chore for Plan {
    async fn attempt(&self, id: LedgerId, report: &mut Report) -> Result<(), Obstacle> {
        let Some(mut held) = Held::take(&self.context, id, report).await? else { return Ok(()) };
        let outcome = self.carry_out(&mut held).await;
        held.release(outcome).await
    }
}
