//! Takes some bookies out of every ledger: what recovering and draining have in common.

use std::sync::Arc;
use std::time::Duration;

use bursar_client::{BookieId, EntryId, LedgerId, LedgerMetadata};
use bursar_metadata::{Metadata, Result};
use bursar_runtime::HashMap;
use futures::{Stream, TryStreamExt, future};
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Chore, Move, Report};
use crate::context::Context;
use crate::held::{Held, Terms, confirmed_end};
use crate::part::Part;
use crate::{Error, Obstacle};

/// The ledgers that name any of `bookies`, or that cannot be read and so may.
pub(super) fn naming(
    metadata: &Metadata,
    bookies: &[BookieId],
) -> impl Stream<Item = Result<(LedgerId, Result<LedgerMetadata>)>> + Send + Unpin + use<> {
    let bookies = bookies.to_vec();
    metadata.scan_ledgers().try_filter(move |(_, ledger)| {
        let names = |ledger: &LedgerMetadata| bookies.iter().any(|bookie| ledger.names(bookie));
        future::ready(ledger.as_ref().map_or(true, names))
    })
}

pub(super) struct Evacuation {
    pub context: Arc<Context>,
    pub bookies: Vec<BookieId>,
    /// An open ledger is fenced once it has been idle for this long.
    pub fence_after: Option<Duration>,
    pub keep_standing: bool,
    pub dry_run: bool,
    /// How far each open ledger had got, and since when.
    pub idle: Mutex<HashMap<LedgerId, (EntryId, Instant)>>,
}

impl Evacuation {
    pub fn terms(&self) -> Terms<'_> {
        Terms { exclude: &self.bookies, keep_standing: self.keep_standing }
    }

    pub fn leaving(&self, mut parts: Vec<Part>) -> Vec<Part> {
        parts.retain(|part| self.bookies.contains(&part.bookie));
        parts
    }

    /// Adds a ledger to the work to come.
    pub fn expect(&self, id: LedgerId, ledger: Option<&LedgerMetadata>) {
        let bytes = ledger.into_iter().flat_map(|ledger| {
            self.leaving(Part::settled(ledger)).into_iter().map(|part| part.estimated_bytes(ledger))
        });
        self.context.tracker.expect(id, Some(bytes.fold(0, u64::saturating_add)));
    }

    /// Refuses a mistyped id, for which there would be nothing to do and so nothing to fail.
    pub async fn check_known(&self) -> Result<(), Error> {
        let metadata = &self.context.metadata;
        let (known, registry) = (metadata.known_bookies().await?, metadata.bookies().await?);
        for bookie in self.bookies.iter().filter(|id| !known.contains(id) && !registry.contains(id))
        {
            if naming(metadata, std::slice::from_ref(bookie)).try_next().await?.is_none() {
                return Err(Error::UnknownBookie(bookie.clone()));
            }
        }
        Ok(())
    }

    async fn may_fence(&self, ledger: &LedgerMetadata) -> Result<bool, Obstacle> {
        let Some(patience) = self.fence_after else { return Ok(false) };
        if patience.is_zero() || self.dry_run {
            return Ok(true);
        }
        let (end, now) = (confirmed_end(&self.context, ledger).await?, Instant::now());
        let mut idle = self.idle.lock();
        let seen = idle.entry(ledger.id).or_insert((end, now));
        if seen.0 != end {
            *seen = (end, now);
        }
        Ok(now - seen.1 >= patience)
    }

    async fn plan(&self, mut ledger: LedgerMetadata, report: &mut Report) -> Result<(), Obstacle> {
        let (mut parts, open) =
            (self.leaving(Part::settled(&ledger)), self.leaving(Part::open(&ledger, 0)));
        let mut outcome = Ok(());
        if let Some(part) = open.first() {
            if self.may_fence(&ledger).await? {
                report.fenced.push(ledger.id);
            } else {
                outcome = Err(Obstacle::Open(part.bookie.clone()));
            }
            parts.extend(open);
        }
        for part in parts {
            let to = self.terms().choose(&self.context, &ledger, &part).await?;
            let (first_entry, bytes) = (part.entries.start, part.estimated_bytes(&ledger));
            part.give_to(&mut ledger, &to);
            report.moves.push(Move {
                ledger: ledger.id,
                first_entry,
                from: part.bookie,
                to,
                bytes,
            });
        }
        outcome
    }

    async fn close_if_allowed(&self, held: &mut Held<'_>, may_fence: bool) -> Result<(), Obstacle> {
        let open = self.leaving(Part::open(held.ledger(), 0));
        let Some(part) = open.first() else { return Ok(()) };
        if !may_fence {
            return Err(Obstacle::Open(part.bookie.clone()));
        }
        // No writer is stopped for a copy that then has nowhere to go.
        self.terms().choose(&self.context, held.ledger(), part).await?;
        held.fence().await
    }
}

impl Chore for Evacuation {
    async fn attempt(&self, id: LedgerId, report: &mut Report) -> Result<(), Obstacle> {
        let Some(seen) = self.context.metadata.ledger_up_to_date(id).await? else { return Ok(()) };
        if self.dry_run {
            return self.plan(seen.value, report).await;
        }
        let open = self.leaving(Part::open(&seen.value, 0));
        let may_fence = !open.is_empty() && self.may_fence(&seen.value).await?;
        if !may_fence && self.leaving(Part::settled(&seen.value)).is_empty() {
            return open.into_iter().next().map_or(Ok(()), |part| Err(Obstacle::Open(part.bookie)));
        }
        let Some(mut held) = Held::take(&self.context, id, report).await? else { return Ok(()) };
        let may_fence = may_fence && held.ledger().last_fragment() == seen.value.last_fragment();
        let outcome = self.close_if_allowed(&mut held, may_fence).await;
        held.note(outcome);
        self.expect(id, Some(held.ledger()));
        for part in self.leaving(Part::settled(held.ledger())) {
            let outcome = held.replace(&part, self.terms()).await;
            held.note(outcome);
        }
        held.release(Ok(())).await
    }
}
