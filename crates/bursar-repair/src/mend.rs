//! Restores a member's copy in place.

use std::ops::Range;

use bursar_client::EntryId;

use crate::Obstacle;
use crate::checker::Depth;
use crate::copier::{Retried, Target};
use crate::held::Held;
use crate::part::Part;
use crate::tracker::Finding;

impl Held<'_> {
    /// Gives a member what it lacks of `part`, and sees that it then serves that. While the ledger
    /// stays blocked, what an earlier attempt has found is not read again.
    pub async fn mend(&self, part: &Part, depth: Depth, insist: bool) -> Result<(), Obstacle> {
        let (context, ledger) = (self.context, self.ledger());
        let mut rest = part.clone();
        if let Some(earlier) = context.tracker.finding(ledger.id, part, depth) {
            if earlier.is_whole {
                rest.entries.start = earlier.part.entries.end.min(part.entries.end);
            } else if let Retried { still: Some(obstacle), any_is_back: false } =
                context.retry_unreadable(ledger, part).await?
            {
                return Err(obstacle);
            }
        }
        let mut outcome = Ok(());
        for hole in context.holes(ledger, &rest, depth).await? {
            match self.fill(part, hole, insist).await {
                Err(unreadable @ Obstacle::Unreadable { .. }) => {
                    outcome = outcome.and(Err(unreadable))
                }
                filled => filled?,
            }
        }
        let finding = Finding { part: part.clone(), depth, is_whole: outcome.is_ok() };
        context.tracker.note_finding(ledger.id, finding);
        outcome
    }

    /// Steps over unreadable entries, ever further, to restore those behind them.
    async fn fill(&self, part: &Part, hole: Range<EntryId>, insist: bool) -> Result<(), Obstacle> {
        let (context, ledger) = (self.context, self.ledger());
        let target = Target { bookie: &part.bookie, insist };
        let (mut start, mut stride, mut outcome) = (hole.start, 0_u64, Ok(()));
        while let Err(obstacle) = context.copy(ledger, part, start..hole.end, target).await {
            let Obstacle::Unreadable { entry, .. } = obstacle else { return Err(obstacle) };
            let is_stuck = entry == ledger.quorum.next_held(part.place, start);
            stride = if is_stuck { stride.saturating_mul(2).max(1) } else { 1 };
            start = entry.saturating_add(stride).min(hole.end);
            outcome = outcome.and(Err(obstacle));
        }
        outcome?;
        if context
            .holes(ledger, &Part { entries: hole, ..part.clone() }, Depth::Read)
            .await?
            .is_empty()
        {
            return Ok(());
        }
        let reason = "it still serves a bad one".to_owned();
        Err(Obstacle::NotStored { bookie: part.bookie.clone(), reason })
    }

    /// [`Self::mend`] for an [open](Part::open) part, whose entries end at the confirmed ones.
    /// Only closing the ledger helps a member that cannot vouch for what follows.
    pub async fn mend_open(&self, part: &Part, insist: bool) -> Result<(), Obstacle> {
        self.mend(part, Depth::Read, insist).await?;
        let next = self.ledger().quorum.next_held(part.place, part.entries.end);
        match self.context.client.replicas(self.ledger())?.vouches_for(&part.bookie, next).await? {
            true => Ok(()),
            false => Err(Obstacle::Open(part.bookie.clone())),
        }
    }
}
