//! A ledger under its lock, and every change that repair makes to one.

use bursar_client::{BookieId, EntryId, LedgerId, LedgerMetadata};
use bursar_metadata::{LedgerLock, Versioned};

use crate::context::Context;
use crate::copier::Target;
use crate::part::Part;
use crate::{Move, Obstacle, Report};

/// How many bookies may fail to store a copy before the attempt is given up.
const TARGETS_TRIED: usize = 3;

/// What a new member must satisfy, besides the policy.
#[derive(Clone, Copy, Default)]
pub(crate) struct Terms<'a> {
    pub exclude: &'a [BookieId],
    /// Whether no move is better than one that narrows the spread or leaves an isolation group.
    pub keep_standing: bool,
}

impl Terms<'_> {
    pub async fn choose(
        self,
        context: &Context,
        ledger: &LedgerMetadata,
        part: &Part,
    ) -> Result<BookieId, Obstacle> {
        let mut exclude = self.exclude.to_vec();
        let mut spare = context.spare_for(ledger, part, &exclude).await?;
        // The policy prefers a healthy bookie that is good enough to a suspect one that is better.
        while self.keep_standing && !context.keeps_standing(ledger, part, &spare).await? {
            exclude.push(spare);
            spare = context.spare_for(ledger, part, &exclude).await.map_err(|error| match error {
                Obstacle::NoSpare { bookie, .. } => {
                    let reason = "each would narrow the spread over racks, or lies further outside \
                                  the ledger's isolation groups";
                    Obstacle::NoSpare { bookie, reason: reason.to_owned() }
                }
                error => error,
            })?;
        }
        Ok(spare)
    }
}

pub(crate) struct Held<'a> {
    pub context: &'a Context,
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
        let Some(lock) = context.metadata.try_lock_ledger(id, &context.holder).await? else {
            let holder = context.metadata.lock_holder(id).await?;
            return Err(holder.map_or(Obstacle::Changed, Obstacle::Locked));
        };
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
            _ => {
                self.context.tracker.forget_findings(id);
                Ok(())
            }
        }
    }

    /// Fences the writer and closes the ledger.
    pub async fn fence(&mut self) -> Result<(), Obstacle> {
        let (ledger, password) = (self.ledger().id, self.ledger().password());
        tracing::warn!(ledger, "fencing an open ledger to repair or move it");
        self.context.client.open(ledger).password(password).recover().await?;
        self.report.fenced.push(ledger);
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
    /// A bookie that loses a disk refills, and the auditor queues for a lost one, only the ledgers
    /// that name it by then. So both are looked for again once it is named. The old member keeps
    /// its copy while the lock is held, and can be put back.
    pub async fn hand_over(&mut self, part: &Part, spare: &BookieId) -> Result<(), Obstacle> {
        let (context, ledger) = (self.context, self.ledger());
        context.retry_unreadable(ledger, part).await?.still.map_or(Ok(()), Err)?;
        context.check_vacancy(ledger, part, spare).await?;
        let target = Target { bookie: spare, insist: false };
        let bytes = context.copy(ledger, part, part.entries.clone(), target).await?;
        let handed = Part { bookie: spare.clone(), ..part.clone() };
        self.confirm(&handed).await?;

        let (ledger, from, to) = (self.ledger().id, part.bookie.clone(), spare.clone());
        let doubt = match self.publish(part, spare).await {
            Ok(()) => match self.confirm(&handed).await {
                Ok(()) => {
                    let first_entry = part.entries.start;
                    self.report.moves.push(Move { ledger, first_entry, from, to, bytes });
                    return Ok(());
                }
                Err(obstacle) => {
                    let is_alive = context.registry().await.is_ok_and(|it| it.contains(&from));
                    if is_alive && self.publish(&handed, &from).await.is_ok() {
                        return Err(obstacle);
                    }
                    obstacle
                }
            },
            Err(obstacle @ Obstacle::Failed(_)) => obstacle,
            Err(obstacle) => return Err(obstacle),
        };
        let doubt = Obstacle::Failed(format!("its new copy on {to} is not confirmed: {doubt}"));
        self.report.unconfirmed(ledger, &doubt);
        context.metadata.mark_underreplicated(ledger, &[to]).await?;
        Err(doubt)
    }

    async fn confirm(&self, handed: &Part) -> Result<(), Obstacle> {
        let mut ledger = self.ledger().clone();
        handed.give_to(&mut ledger, &handed.bookie);
        let is_registered = self.context.metadata.bookie_endpoints(&handed.bookie);
        let reason = match tokio::join!(biased; is_registered, self.context.has_kept(&ledger, handed))
        {
            (Ok(_), Ok(true)) => return Ok(()),
            (Ok(_), Ok(false)) => "it has lost entries since".to_owned(),
            (Ok(_), Err(obstacle)) => obstacle.to_string(),
            (Err(error), _) => error.to_string(),
        };
        Err(Obstacle::NotStored { bookie: handed.bookie.clone(), reason })
    }

    /// Applies the change to whatever is stored now. After [`Obstacle::Failed`] it may have been made.
    async fn publish(&mut self, part: &Part, bookie: &BookieId) -> Result<(), Obstacle> {
        use bursar_metadata::Error::{Conflict, NotFound, OutcomeUnknown};
        loop {
            // A new ledger with this id may have reached the very version that was read.
            self.reload().await?;
            let parts = Part::settled(self.ledger());
            if parts.contains(&Part { bookie: bookie.clone(), ..part.clone() }) {
                return Ok(());
            }
            let is_free = parts.contains(part) && !part.ensemble(self.ledger()).contains(bookie);
            if !is_free || !self.lock.is_held().await {
                return Err(Obstacle::Changed);
            }
            let mut value = self.ledger().clone();
            part.give_to(&mut value, bookie);
            match self.context.metadata.update_ledger(&value, self.stored.version).await {
                Ok(version) => {
                    self.stored = Versioned { value, version };
                    return Ok(());
                }
                Err(Conflict | NotFound) => {}
                Err(error @ OutcomeUnknown(_)) => {
                    self.reload().await?;
                    return if *self.ledger() == value { Ok(()) } else { Err(error.into()) };
                }
                Err(error) => return Err(error.into()),
            }
        }
    }

    async fn reload(&mut self) -> Result<(), Obstacle> {
        let latest = self.context.metadata.ledger_up_to_date(self.ledger().id).await?;
        let is_same = |it: &Versioned<LedgerMetadata>| {
            it.value.created_millis == self.ledger().created_millis
        };
        self.stored = latest.filter(is_same).ok_or(Obstacle::Changed)?;
        Ok(())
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
    if latest.last_fragment() == ledger.last_fragment() { Ok(end) } else { Err(Obstacle::Changed) }
}
