//! One attempt at one queued ledger.
//!
//! The record is a hint: every member is checked. Those that it names are read in full, since
//! whoever marked them may have seen a bad copy.

use bursar_client::{BookieId, EntryId, LedgerId};
use bursar_metadata::{Underreplicated, Versioned};
use tokio::time::Instant;

use super::{Daemon, spread};
use crate::checker::Depth;
use crate::context::Context;
use crate::held::{Held, Terms, confirmed_end};
use crate::part::Part;
use crate::{Obstacle, Report};

/// Since when an open ledger has needed closing, and how far its writer had got by then.
pub(super) type Grace = Option<(Instant, EntryId)>;

/// Returns false if the ledger has no record.
pub(super) async fn heal(
    daemon: &Daemon,
    id: LedgerId,
    grace: &mut Grace,
) -> Result<bool, Obstacle> {
    let (context, mut report) = (&*daemon.context, Report::default());
    let Some(record) = context.metadata.underreplicated(id).await? else { return Ok(false) };
    let Some(held) = Held::take(context, id, &mut report).await? else {
        return unmark(context, id, &record).await.map(|()| true);
    };
    let mut healer = Healer { daemon, context, held, record };
    let outcome = healer.run(grace).await;
    let is_whole = outcome.is_ok() && !healer.held.is_blocked();
    healer.held.release(outcome).await?;
    if !is_whole {
        // It has been deleted meanwhile.
        unmark(context, id, &healer.record).await?;
    }
    Ok(true)
}

async fn unmark(
    context: &Context,
    id: LedgerId,
    record: &Versioned<Underreplicated>,
) -> Result<(), Obstacle> {
    match context.metadata.unmark_underreplicated(id, record.version).await {
        Err(bursar_metadata::Error::Conflict) => Err(Obstacle::Changed),
        outcome => Ok(outcome.map(drop)?),
    }
}

struct Healer<'a> {
    daemon: &'a Daemon,
    context: &'a Context,
    held: Held<'a>,
    record: Versioned<Underreplicated>,
}

impl Healer<'_> {
    async fn run(&mut self, grace: &mut Grace) -> Result<(), Obstacle> {
        let id = self.held.ledger().id;
        let trusts_earlier_attempts = self.context.tracker.has_findings(id);
        let outcome = self.see_to_open_fragment(grace).await;
        self.held.note(outcome);

        let (registry, ledger) = (self.context.registry().await?, self.held.ledger());
        let parts = Part::settled(ledger).into_iter();
        let (live, lost): (Vec<_>, Vec<_>) = parts.partition(|it| registry.contains(&it.bookie));
        let bytes =
            lost.iter().map(|part| part.estimated_bytes(ledger)).fold(0, u64::saturating_add);
        self.context.tracker.revise(ledger.id, bytes);
        for part in lost {
            let outcome = self.held.replace(&part, Terms::default()).await;
            self.held.note(outcome);
        }
        for part in live {
            let depth = if self.is_named(&part.bookie) { Depth::Read } else { Depth::List };
            let outcome = match self.held.mend(&part, depth, false).await {
                Err(Obstacle::NotStored { .. }) => self.held.replace(&part, Terms::default()).await,
                outcome => outcome,
            };
            self.held.note(outcome);
        }
        if self.held.is_blocked() {
            return Ok(());
        }
        if trusts_earlier_attempts {
            // They may be days old, and a member may have lost its copy since.
            self.context.tracker.forget_findings(id);
            return Err(Obstacle::Changed);
        }
        if self.daemon.config.repair_placement {
            self.restore_placement().await?;
        }
        self.leave_queue().await
    }

    fn is_named(&self, bookie: &BookieId) -> bool {
        self.record.value.missing.contains(bookie)
    }

    /// Mends what can be mended in place. Failing that the writer has its grace, and is then
    /// fenced: but never for nothing, when there is no spare or it is still writing.
    async fn see_to_open_fragment(&mut self, grace: &mut Grace) -> Result<(), Obstacle> {
        let Some((bookie, reached)) = self.reason_to_close().await? else {
            *grace = None;
            return Ok(());
        };
        grace.take_if(|(_, before)| *before != reached);
        let (since, _) = grace.get_or_insert((Instant::now(), reached));
        if since.elapsed() < self.daemon.config.open_ledger_grace {
            return Err(Obstacle::Open(bookie));
        }
        self.held.fence().await
    }

    /// The member that only closing the ledger will help, and a position at which the grace restarts.
    async fn reason_to_close(&self) -> Result<Option<(BookieId, EntryId)>, Obstacle> {
        let (registry, ledger) = (self.context.registry().await?, self.held.ledger());
        let members = Part::open(ledger, 0);
        if let Some(lost) = members.iter().find(|part| !registry.contains(&part.bookie)) {
            self.context.spare_for(ledger, lost, &[]).await?;
            return Ok(Some((lost.bookie.clone(), lost.entries.start)));
        }
        if ledger.is_closed() || !members.iter().any(|part| self.is_named(&part.bookie)) {
            return Ok(None);
        }
        let end = confirmed_end(self.context, ledger).await?;
        for part in Part::open(ledger, end).into_iter().filter(|part| self.is_named(&part.bookie)) {
            match self.held.mend_open(&part, false).await {
                Err(Obstacle::Open(_) | Obstacle::NotStored { .. }) => {
                    return Ok(Some((part.bookie, end)));
                }
                outcome => outcome?,
            }
        }
        Ok(None)
    }

    /// A ledger whose policy we lack is whole by now, and may stay as it is.
    async fn restore_placement(&mut self) -> Result<(), Obstacle> {
        let moves = match spread::plan(self.context, self.held.ledger()).await {
            Err(Obstacle::Policy(_)) => return Ok(()),
            moves => moves?,
        };
        for (part, spare) in moves {
            self.held.hand_over(&part, &spare).await?;
        }
        Ok(())
    }

    /// A member may have gone since it was checked, and the auditor have found it on the record
    /// already, or made a new record with the same version.
    async fn leave_queue(&self) -> Result<(), Obstacle> {
        let (metadata, ledger) = (&self.context.metadata, self.held.ledger());
        unmark(self.context, ledger.id, &self.record).await?;
        let registry = metadata.bookies().await?;
        let members = ledger.fragments.iter().flat_map(|fragment| &fragment.ensemble);
        let gone: Vec<_> = members.filter(|bookie| !registry.contains(bookie)).cloned().collect();
        if gone.is_empty() {
            return Ok(());
        }
        metadata.mark_underreplicated(ledger.id, &gone).await?;
        Err(Obstacle::Changed)
    }
}
