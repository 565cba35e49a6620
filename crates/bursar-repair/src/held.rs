//! A ledger under its lock, and every change that repair makes to one.

use bursar_client::{BookieId, EntryId, LedgerId, LedgerMetadata};
use bursar_metadata::{LedgerLock, Versioned};

use crate::checker::Depth;
use crate::context::Context;
use crate::copier::Target;
use crate::part::{Part, is_closed};
use crate::{Move, Obstacle, Report};

/// How many bookies may fail to store a copy before the attempt is given up.
const TARGETS_TRIED: usize = 3;
/// How many unreadable entries a mend steps over, to restore those behind them.
const UNREADABLE_SKIPPED: usize = 16;

/// What a new member must satisfy, besides the policy.
#[derive(Clone, Copy, Default)]
pub(crate) struct Terms<'a> {
    pub exclude: &'a [BookieId],
    /// Whether no copy is better than one that makes the ensemble adhere less.
    pub keep_adherence: bool,
}

impl Terms<'_> {
    pub async fn choose(
        self,
        context: &Context,
        ledger: &LedgerMetadata,
        part: &Part,
    ) -> Result<BookieId, Obstacle> {
        let (client, spare) =
            (&context.client, context.spare_for(ledger, part, self.exclude).await?);
        if self.keep_adherence
            && client.adherence(ledger, &part.ensemble_with(ledger, &spare)).await?
                < client.adherence(ledger, part.ensemble(ledger)).await?
        {
            let reason = "each spare one would narrow the spread over racks or zones".to_owned();
            return Err(Obstacle::NoSpare { bookie: part.bookie.clone(), reason });
        }
        Ok(spare)
    }
}

pub(crate) struct Held<'a> {
    context: &'a Context,
    lock: LedgerLock,
    stored: Versioned<LedgerMetadata>,
    /// What has been done to it.
    pub report: &'a mut Report,
    obstacle: Option<Obstacle>,
}

impl<'a> Held<'a> {
    /// `None` if the ledger has been deleted. The tracker must have it in hand.
    pub async fn take(
        context: &'a Context,
        id: LedgerId,
        report: &'a mut Report,
    ) -> Result<Option<Self>, Obstacle> {
        let lock = context.metadata.try_lock_ledger(id, &context.holder).await?;
        let lock = lock.ok_or(Obstacle::Busy)?;
        let stored = context.metadata.ledger_up_to_date(id).await?;
        Ok(stored.map(|stored| Self { context, lock, stored, report, obstacle: None }))
    }

    pub fn ledger(&self) -> &LedgerMetadata {
        &self.stored.value
    }

    /// Remembers a failure, so that the ledger's other parts can still be seen to.
    pub fn note(&mut self, outcome: Result<(), Obstacle>) {
        if self.obstacle.as_ref().is_none_or(Obstacle::is_passing) {
            self.obstacle = outcome.err().or(self.obstacle.take());
        }
    }

    pub fn is_blocked(&self) -> bool {
        self.obstacle.is_some()
    }

    /// Unlocks, and returns the gravest failure. None counts if the ledger has been deleted.
    pub async fn release(mut self, outcome: Result<(), Obstacle>) -> Result<(), Obstacle> {
        self.note(outcome);
        let (metadata, id) = (&self.context.metadata, self.ledger().id);
        self.lock.release().await;
        match self.obstacle {
            Some(obstacle) if metadata.ledger_up_to_date(id).await != Ok(None) => Err(obstacle),
            _ => Ok(()),
        }
    }

    /// Fences the writer and closes the ledger.
    pub async fn fence(&mut self) -> Result<(), Obstacle> {
        if !is_closed(self.ledger()) {
            tracing::warn!(
                ledger = self.ledger().id,
                "fencing an open ledger to repair or move it"
            );
            let credentials = self.ledger().credentials.as_ref();
            let password = credentials.map_or(&[][..], |it| &it.password);
            self.context.client.open(self.ledger().id).password(password).recover().await?;
            self.report.fenced.push(self.ledger().id);
        }
        self.reload().await
    }

    /// Has another bookie take over `part`.
    pub async fn replace(&mut self, part: &Part, terms: Terms<'_>) -> Result<(), Obstacle> {
        let (mut exclude, mut failure) = (terms.exclude.to_vec(), Ok(()));
        for _ in 0..TARGETS_TRIED {
            let terms = Terms { exclude: &exclude, ..terms };
            let spare = match terms.choose(self.context, self.ledger(), part).await {
                Ok(spare) => spare,
                Err(obstacle) => return failure.and(Err(obstacle)),
            };
            failure = self.hand_over(part, &spare).await;
            if !matches!(failure, Err(Obstacle::NotStored { .. })) {
                break;
            }
            exclude.push(spare);
        }
        failure
    }

    /// Copies `part` to `spare`, and then names that in its place.
    ///
    /// A bookie that loses a disk refills the ledgers that name it by then. So the copy is looked
    /// for again once it is named, and if it has gone the old member, which keeps its copy while
    /// the lock is held, is put back.
    pub async fn hand_over(&mut self, part: &Part, spare: &BookieId) -> Result<(), Obstacle> {
        let (context, ledger) = (self.context, self.ledger());
        context.preflight(ledger, part).await?;
        let target = Target { bookie: spare, insist: false };
        let bytes = context.copy(ledger, part, part.entries.clone(), target).await?;
        let handed = Part { bookie: spare.clone(), ..part.clone() };
        self.confirm(&handed).await?;
        self.publish(part, spare).await?;
        let (ledger, from, to) = (self.ledger().id, part.bookie.clone(), spare.clone());
        if let Err(obstacle) = self.confirm(&handed).await {
            if self.publish(&handed, &from).await.is_err() {
                self.report.unconfirmed(ledger, &obstacle);
                context.metadata.mark_underreplicated(ledger, &[to]).await?;
            }
            return Err(obstacle);
        }
        tracing::debug!(ledger, %from, %to, bytes, "moved a copy");
        self.report.moves.push(Move { ledger, first_entry: part.entries.start, from, to, bytes });
        Ok(())
    }

    async fn confirm(&self, handed: &Part) -> Result<(), Obstacle> {
        let mut ledger = self.ledger().clone();
        handed.give_to(&mut ledger, &handed.bookie);
        let reason = match self.context.has_kept(&ledger, handed).await {
            Ok(true) => return Ok(()),
            Ok(false) => "it has lost entries since".to_owned(),
            Err(obstacle) => obstacle.to_string(),
        };
        Err(Obstacle::NotStored { bookie: handed.bookie.clone(), reason })
    }

    /// Applies the change to whatever the writer or a recovery has stored meanwhile.
    async fn publish(&mut self, part: &Part, bookie: &BookieId) -> Result<(), Obstacle> {
        loop {
            let parts = Part::settled(self.ledger());
            if parts.contains(&Part { bookie: bookie.clone(), ..part.clone() }) {
                return Ok(());
            }
            let is_free = parts.contains(part) && !part.ensemble(self.ledger()).contains(bookie);
            if !is_free || !self.lock.is_held().await {
                return Err(Obstacle::Busy);
            }
            let mut value = self.ledger().clone();
            part.give_to(&mut value, bookie);
            match self.context.metadata.update_ledger(&value, self.stored.version).await {
                Ok(version) => self.stored = Versioned { value, version },
                Err(bursar_metadata::Error::Conflict) => self.reload().await?,
                Err(error) => return Err(error.into()),
            }
        }
    }

    async fn reload(&mut self) -> Result<(), Obstacle> {
        let latest = self.context.metadata.ledger_up_to_date(self.ledger().id).await?;
        let is_same = |it: &Versioned<LedgerMetadata>| {
            it.value.created_millis == self.ledger().created_millis
        };
        self.stored = latest.filter(is_same).ok_or(Obstacle::Busy)?;
        Ok(())
    }

    /// Gives a member what it lacks of `part`, and sees that it then serves that.
    pub async fn mend(&self, part: &Part, depth: Depth, insist: bool) -> Result<(), Obstacle> {
        let (context, ledger) = (self.context, self.ledger());
        let target = Target { bookie: &part.bookie, insist };
        let mut unreadable = Vec::new();
        for mut hole in context.holes(ledger, part, depth).await? {
            let whole = Part { entries: hole.clone(), ..part.clone() };
            while let Err(obstacle) = context.copy(ledger, part, hole.clone(), target).await {
                let Obstacle::Unreadable { entry, .. } = obstacle else { return Err(obstacle) };
                hole.start = entry + 1;
                unreadable.push(obstacle);
                if unreadable.len() > UNREADABLE_SKIPPED {
                    return Err(unreadable.remove(0));
                }
            }
            if unreadable.is_empty()
                && !context.holes(ledger, &whole, Depth::Read).await?.is_empty()
            {
                let reason = "it still serves a bad one".to_owned();
                return Err(Obstacle::NotStored { bookie: part.bookie.clone(), reason });
            }
        }
        unreadable.into_iter().next().map_or(Ok(()), Err)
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

/// The end of the confirmed entries in the last fragment of an open ledger.
pub(crate) async fn confirmed_end(
    context: &Context,
    ledger: &LedgerMetadata,
) -> Result<EntryId, Obstacle> {
    let end = context.client.replicas(ledger)?.confirmed_end().await?;
    // The bookies may have been speaking of a later fragment.
    let latest = context.client.ledger_metadata(ledger.id).await?;
    if latest.last_fragment() == ledger.last_fragment() { Ok(end) } else { Err(Obstacle::Busy) }
}
