//! Turns damage into flaws of particular ledgers, asks the cluster to repair those, and clears
//! each flaw once all that this bookie should hold of the ledger has been verified.

use std::time::Duration;

use bursar_metadata::{LedgerMetadata, LedgerState};
use bursar_protocol::{LedgerId, Status};
use bursar_runtime::{HashMap, Watched};
use bursar_store::{Flaw, Marks};
use futures::{StreamExt, TryStreamExt, stream};
use tokio::time::sleep;

use super::{Result, Upkeep};

const FLAWS: [Flaw; 2] = [Flaw::Incomplete, Flaw::Rotten];
const RETRY: Duration = Duration::from_secs(1);
const REVIEW_INTERVAL: Duration = Duration::from_secs(5);
const LEDGERS_PER_READ: usize = 1000;
/// Flags that are set together share a sync.
const LEDGERS_AT_ONCE: usize = 64;

pub(crate) async fn run(upkeep: Upkeep) {
    // Flaws from before a restart are found by the first review.
    let mender = Mender { upkeep, has_flaws: Watched::new(true) };
    tokio::join!(biased; mender.assess_damage(), mender.confirm_rot(), mender.review_flaws());
}

struct Mender {
    upkeep: Upkeep,
    has_flaws: Watched<bool>,
}

impl Mender {
    async fn assess_damage(&self) {
        loop {
            let marks = self.upkeep.store.damaged().await;
            match self.assess(marks).await {
                Ok(()) => {
                    tracing::warn!("the ledgers that the damage touched are marked for repair")
                }
                Err(error) => {
                    tracing::warn!(%error, "cannot tell yet which ledgers the damage touched");
                }
            }
            sleep(RETRY).await;
        }
    }

    /// A ledger that is created after this begins has lost nothing.
    async fn assess(&self, marks: Marks) -> Result<()> {
        let Upkeep { store, metadata, .. } = &self.upkeep;
        self.upkeep.prove_cluster().await?;
        let newest = metadata.newest_ledger_id().await?;
        let mut pages = metadata.list_ledgers().try_chunks(LEDGERS_PER_READ);
        while let Some(ids) = pages.try_next().await.map_err(|error| error.1)? {
            let found = metadata.ledgers_up_to_date(&ids).await?;
            let checks = stream::iter(ids.into_iter().zip(found)).map(Ok);
            let check = |(id, found): (_, bursar_metadata::Result<Option<LedgerMetadata>>)| async move {
                match found {
                    Ok(Some(ledger)) if self.may_lack_entries(&ledger).await => {
                        self.flag(id, Flaw::Incomplete).await
                    }
                    // A recovery writes to a replacement first, and names it only as it closes.
                    Ok(Some(ledger)) if ledger.state == LedgerState::InRecovery => {
                        self.note_flaw(id, Flaw::Incomplete).await
                    }
                    Ok(_) => Ok(()),
                    Err(_) => self.note_flaw(id, Flaw::Incomplete).await,
                }
            };
            checks.try_for_each_concurrent(LEDGERS_AT_ONCE, check).await?;
        }
        store.resolve_damage(marks, newest);
        Ok(())
    }

    async fn may_lack_entries(&self, ledger: &LedgerMetadata) -> bool {
        let bookie = &self.upkeep.cookie.bookie;
        if !ledger.names(bookie) || !is_closed(ledger) {
            return ledger.names(bookie);
        }
        let mut held = Vec::new().into_iter();
        for entry in ledger.entries_on(bookie) {
            if !held.any(|held| held == entry) {
                held = self
                    .upkeep
                    .store
                    .entry_ids(ledger.id, entry)
                    .await
                    .unwrap_or_default()
                    .into_iter();
                if held.next() != Some(entry) {
                    return true;
                }
            }
        }
        false
    }

    /// A review marks the ledger for repair, if it turns out to name this bookie.
    async fn note_flaw(&self, ledger: LedgerId, flaw: Flaw) -> Result<()> {
        self.upkeep.store.set_flaw(ledger, flaw, true).await?;
        self.has_flaws.update(|has_flaws| *has_flaws = true);
        Ok(())
    }

    async fn flag(&self, ledger: LedgerId, flaw: Flaw) -> Result<()> {
        let Upkeep { metadata, cookie, .. } = &self.upkeep;
        self.note_flaw(ledger, flaw).await?;
        Ok(metadata.mark_underreplicated(ledger, std::slice::from_ref(&cookie.bookie)).await?)
    }

    /// A bad copy matters only if the entry has no good one here.
    async fn confirm_rot(&self) {
        let store = &self.upkeep.store;
        loop {
            for (ledger, entries) in store.rot().await {
                if store.facts(ledger).await.is_ok_and(|facts| !facts.has(Flaw::Rotten))
                    && let Some((entry, Status::Io)) = store.first_unreadable(ledger, entries).await
                {
                    tracing::error!(
                        ledger,
                        entry,
                        "an entry has rotted; marking its ledger for repair"
                    );
                    if let Err(error) = self.flag(ledger, Flaw::Rotten).await {
                        tracing::warn!(ledger, %error, "cannot mark a ledger for repair yet");
                    }
                }
            }
            sleep(RETRY).await;
        }
    }

    async fn review_flaws(&self) {
        let mut reviewed = HashMap::default();
        loop {
            self.has_flaws.wait_for(|has_flaws| has_flaws.then_some(())).await;
            sleep(REVIEW_INTERVAL).await;
            self.has_flaws.update(|has_flaws| *has_flaws = false);
            let outcome = self.review(&mut reviewed).await;
            if let Err(error) = &outcome {
                tracing::warn!(%error, "cannot review the ledgers that need repair");
            }
            self.has_flaws
                .update(|has_flaws| *has_flaws |= outcome.is_err() || !reviewed.is_empty());
        }
    }

    /// `reviewed` has each flawed ledger's revision and its metadata's shape when it was
    /// last found wanting. It is not read again until one of them changes.
    async fn review(&self, reviewed: &mut HashMap<LedgerId, (u64, bool, bool)>) -> Result<()> {
        let Upkeep { store, cookie, .. } = &self.upkeep;
        let mut still_flawed = HashMap::default();
        let mut held = self.upkeep.held();
        while let Some(mut page) = held.try_next().await? {
            page.retain(|(_, facts)| FLAWS.iter().any(|flaw| facts.has(*flaw)));
            let ids: Vec<_> = page.iter().map(|(ledger, _)| *ledger).collect();
            for (id, found) in self.upkeep.look_up(&ids).await? {
                let (Some(ledger), Ok(revision)) = (found, store.revision(id).await) else {
                    continue;
                };
                let state = (revision, is_closed(&ledger), ledger.names(&cookie.bookie));
                if reviewed.get(&id) == Some(&state) || !self.clear_if_whole(&ledger).await? {
                    still_flawed.insert(id, state);
                }
            }
        }
        *reviewed = still_flawed;
        Ok(())
    }

    async fn clear_if_whole(&self, ledger: &LedgerMetadata) -> Result<bool> {
        let Upkeep { store, metadata, cookie, .. } = &self.upkeep;
        let bookie = &cookie.bookie;
        if is_closed(ledger)
            && store.first_unreadable(ledger.id, ledger.entries_on(bookie)).await.is_none()
        {
            for flaw in FLAWS {
                store.set_flaw(ledger.id, flaw, false).await?;
            }
            return Ok(true);
        }
        if ledger.names(bookie) {
            metadata.mark_underreplicated(ledger.id, std::slice::from_ref(bookie)).await?;
        }
        Ok(false)
    }
}

/// Clears every ledger's [`Flaw::Incomplete`], and believes a metadata store that has gone back
/// in time, on an operator's word. False while there is damage that has not been assessed.
pub(super) async fn accept_loss(upkeep: &Upkeep) -> Result<bool> {
    upkeep.write_newest(None).await?;
    if upkeep.store.marks().damaged {
        return Ok(false);
    }
    let mut held = upkeep.held();
    while let Some(page) = held.try_next().await? {
        let incomplete = page.into_iter().filter(|(_, facts)| facts.has(Flaw::Incomplete));
        let clear = |(ledger, _)| {
            tracing::warn!(ledger, "accepting that entries may be lost");
            upkeep.store.set_flaw(ledger, Flaw::Incomplete, false)
        };
        stream::iter(Vec::from_iter(incomplete))
            .map(Ok)
            .try_for_each_concurrent(LEDGERS_AT_ONCE, clear)
            .await?;
    }
    Ok(true)
}

fn is_closed(ledger: &LedgerMetadata) -> bool {
    matches!(ledger.state, LedgerState::Closed { .. })
}
