//! Finds the entries that a member should hold and does not.

use std::ops::Range;

use bursar_client::{BookieId, EntryId, EntryList, Error, LedgerMetadata, Quorum};

use crate::Obstacle;
use crate::context::Context;
use crate::part::Part;

/// How many of the entries that a spare holds already are compared with the members'.
const COMPARED: usize = 16;

/// How closely to look.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Depth {
    /// Compares the bookie's entry list, or reads every entry if it gives none.
    List,
    /// Reads every entry, and verifies its digest.
    Read,
}

/// Rising ranges. They may take in entries that are sound, or are not the member's.
pub(crate) type Holes = Vec<Range<EntryId>>;

impl Context {
    /// Fails if the member does not answer.
    pub async fn holes(
        &self,
        ledger: &LedgerMetadata,
        part: &Part,
        depth: Depth,
    ) -> Result<Holes, Obstacle> {
        if depth == Depth::List
            && let Some(holes) = self.holes_by_list(ledger, part).await?
        {
            return Ok(holes);
        }
        self.holes_by_reading(ledger, part).await
    }

    /// Whether a member that has just synced all of `part` still has it, which it does not if it
    /// has lost a disk since. That would have taken the first entry too.
    pub async fn has_kept(&self, ledger: &LedgerMetadata, part: &Part) -> Result<bool, Obstacle> {
        if let Some(holes) = self.holes_by_list(ledger, part).await? {
            return Ok(holes.is_empty());
        }
        let first = ledger.quorum.next_held(part.place, part.entries.start);
        let first =
            Part { entries: part.entries.start..part.entries.end.min(first + 1), ..part.clone() };
        Ok(self.holes_by_reading(ledger, &first).await?.is_empty())
    }

    /// Fails if `spare` holds other entries where `part`'s would go, as it does while it keeps a
    /// deleted ledger that had this id. BookKeeper's bookies serve the last copy added; ours, any.
    pub async fn check_vacancy(
        &self,
        ledger: &LedgerMetadata,
        part: &Part,
        spare: &BookieId,
    ) -> Result<(), Obstacle> {
        if !self.is_bursar(spare).await? {
            return Ok(());
        }
        let unfit = |reason: String| Obstacle::NotStored { bookie: spare.clone(), reason };
        let list = self.entry_list(spare, ledger).await.map_err(|it| unfit(it.to_string()))?;
        let in_the_way = || list.iter().filter(|entry| part.entries.contains(entry));
        let step = in_the_way().count().div_ceil(COMPARED).max(1);
        let sample = Vec::from_iter(in_the_way().step_by(step).chain(in_the_way().last()));
        let registry = self.registry().await?;
        for entry in sample {
            let members = ledger.quorum.write_set(entry).map(|at| &part.ensemble(ledger)[at]);
            for member in Vec::from_iter(members.filter(|member| registry.contains(member))) {
                let Ok(Some(right)) = self.client.entry_on(member, ledger, entry).await else {
                    continue;
                };
                let held = self.client.entry_on(spare, ledger, entry).await;
                let held = held.map_err(|error| unfit(error.to_string()))?;
                if held.is_some_and(|held| held.payload != right.payload) {
                    return Err(unfit("it still holds a deleted ledger that had this id".into()));
                }
                break;
            }
        }
        Ok(())
    }

    /// Whether the cookie is a Bursar bookie's.
    pub async fn is_bursar(&self, bookie: &BookieId) -> bursar_metadata::Result<bool> {
        if let Some(known) = self.is_bursar.lock().get(bookie) {
            return Ok(*known);
        }
        let cookie = self.metadata.cookie(bookie).await?;
        let is_bursar = cookie.is_some_and(|cookie| cookie.value.is_bursars());
        self.is_bursar.lock().insert(bookie.clone(), is_bursar);
        Ok(is_bursar)
    }

    /// Only Bursar's bookies are asked: Java's `DbLedgerStorage` would never answer.
    async fn holes_by_list(
        &self,
        ledger: &LedgerMetadata,
        part: &Part,
    ) -> Result<Option<Holes>, Obstacle> {
        if part.entries.is_empty() {
            return Ok(Some(Holes::new()));
        }
        if !self.is_bursar(&part.bookie).await? {
            return Ok(None);
        }
        let list = self.entry_list(&part.bookie, ledger).await;
        Ok(list.ok().map(|list| unlisted(ledger.quorum, part, &list)))
    }

    async fn entry_list(
        &self,
        bookie: &BookieId,
        ledger: &LedgerMetadata,
    ) -> Result<EntryList, Error> {
        let list = self.client.entries_on(bookie, ledger.id).await;
        if list.is_err() {
            // Another bookie may have the id by now.
            self.is_bursar.lock().remove(bookie);
        }
        list
    }

    /// After each failure it skips twice as far, so that a long hole costs few requests.
    async fn holes_by_reading(
        &self,
        ledger: &LedgerMetadata,
        part: &Part,
    ) -> Result<Holes, Obstacle> {
        let (replicas, _stream) = (self.client.replicas(ledger)?, self.streams.acquire().await);
        let mut source = replicas.source(part.place, part.entries.clone(), vec![part.place]);
        let (mut holes, mut stride) = (Holes::new(), 1_u64);
        loop {
            match source.read(self.batch_bytes().await).await {
                Ok(None) => return Ok(holes),
                Ok(Some(run)) => {
                    self.pay(run.stored_bytes()).await;
                    stride = 1;
                }
                Err(Error::Damaged { entry, .. }) => {
                    let end = entry.saturating_add(stride).min(part.entries.end);
                    match holes.last_mut().filter(|_| stride > 1) {
                        Some(hole) => hole.end = end,
                        None => holes.push(entry..end),
                    }
                    source.skip_to(end);
                    stride = stride.saturating_mul(2);
                }
                Err(error) => return Err(error.into()),
            }
        }
    }
}

fn unlisted(quorum: Quorum, part: &Part, list: &EntryList) -> Holes {
    let (mut held, mut holes, mut is_in_hole) = (list.iter().peekable(), Holes::new(), false);
    for entry in quorum.share(part.place, part.entries.clone()) {
        while held.next_if(|&held| held < entry).is_some() {}
        let is_missing = held.peek() != Some(&entry);
        match holes.last_mut() {
            Some(hole) if is_missing && is_in_hole => hole.end = entry + 1,
            _ if is_missing => holes.push(entry..entry + 1),
            _ => {}
        }
        if held.peek().is_none() {
            // The rest is one hole, however long the metadata says that it is.
            holes.last_mut().expect("this entry is missing").end = part.entries.end;
            break;
        }
        is_in_hole = is_missing;
    }
    holes
}
