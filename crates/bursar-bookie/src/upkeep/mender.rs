//! Turns damage into flaws of particular ledgers, refills those from other bookies, and clears
//! each flaw once all that this bookie should hold of the ledger has been verified. Meanwhile the
//! ledger is in the cluster's queue, where a worker may get to it first.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use bursar_client::ClientBuilder;
use bursar_metadata::{LedgerMetadata, LedgerState};
use bursar_protocol::{LedgerId, Status};
use bursar_repair::{Obstacle, Refill};
use bursar_runtime::Watched;
use bursar_store::{Flaw, Marks};
use futures::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use tokio::sync::RwLock;
use tokio::time::{Instant, sleep};

use super::{Result, Upkeep};

const FLAWS: [Flaw; 2] = [Flaw::Incomplete, Flaw::Rotten];
const RETRY: Duration = Duration::from_secs(1);
const REVIEW_INTERVAL: Duration = Duration::from_secs(5);
const LONGEST_PAUSE: Duration = Duration::from_mins(1);
/// Each has up to 4 MiB in flight, on top of the memory cap.
const REFILLS_AT_ONCE: usize = 4;
const LEDGERS_PER_READ: usize = 1000;
/// Flags that are set together share a sync.
const LEDGERS_AT_ONCE: usize = 64;

pub(crate) async fn run(upkeep: Upkeep, peers: ClientBuilder) {
    let client = peers.with_metadata(upkeep.metadata.clone(), upkeep.env.clone());
    let refill = Refill::new(&client, &upkeep.cookie.bookie);
    // Flaws from before a restart are found by the first review.
    let mender = Mender {
        upkeep,
        refill,
        has_flaws: Watched::new(true),
        reflagged: Mutex::default(),
        flagging: RwLock::default(),
    };
    tokio::join!(biased; mender.assess_damage(), mender.confirm_rot(), mender.review_flaws());
}

struct Mender {
    upkeep: Upkeep,
    refill: Refill,
    has_flaws: Watched<bool>,
    /// The ledgers flagged since their last verification began.
    reflagged: Mutex<BTreeSet<LedgerId>>,
    /// Shared to set a flaw, and held alone to clear one.
    flagging: RwLock<()>,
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
        if !ledger.names(bookie) || !ledger.is_closed() {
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
        let _flagging = self.flagging.read().await;
        self.reflagged.lock().insert(ledger);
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
        let mut wanting = BTreeMap::new();
        loop {
            self.has_flaws.wait_for(|has_flaws| has_flaws.then_some(())).await;
            // Flaws come in crowds.
            sleep(RETRY).await;
            self.has_flaws.update(|has_flaws| *has_flaws = false);
            let outcome = self.review(&mut wanting).await;
            if let Err(error) = &outcome {
                tracing::warn!(%error, "cannot review the ledgers that need repair");
            }
            if outcome.is_err() || !wanting.is_empty() {
                self.has_flaws.update(|has_flaws| *has_flaws = true);
                sleep(REVIEW_INTERVAL).await;
            }
        }
    }

    /// `wanting` has the ledgers that earlier reviews have left flawed.
    async fn review(&self, wanting: &mut BTreeMap<LedgerId, Wanting>) -> Result<()> {
        let (mut held, mut flawed) = (self.upkeep.held(), Vec::new());
        while let Some(page) = held.try_next().await? {
            let page = page.into_iter().filter(|(_, facts)| FLAWS.iter().any(|it| facts.has(*it)));
            flawed.extend(page.map(|(ledger, _)| ledger));
        }
        let mended = wanting.extract_if(.., |id, _| flawed.binary_search(id).is_err());
        mended.for_each(|(id, _)| self.refill.finish(id));
        for &id in &flawed {
            wanting.entry(id).or_insert_with(|| {
                self.refill.expect(id);
                Wanting::default()
            });
        }
        for ids in flawed.chunks(LEDGERS_PER_READ) {
            let found = self.upkeep.look_up(ids).await?.into_iter();
            let found = found.filter_map(|(id, ledger)| Some((ledger?, wanting[&id])));
            let mut reviews = stream::iter(Vec::from_iter(found))
                .map(|(ledger, before)| self.review_one(ledger, before))
                .buffer_unordered(REFILLS_AT_ONCE);
            while let Some((id, after)) = reviews.try_next().await? {
                match after {
                    Some(after) => wanting.insert(id, after),
                    None => wanting.remove(&id).inspect(|_| self.refill.finish(id)),
                };
            }
        }
        Ok(())
    }

    /// Returns how the ledger is still wanting, if it is.
    async fn review_one(
        &self,
        ledger: LedgerMetadata,
        before: Wanting,
    ) -> Result<(LedgerId, Option<Wanting>)> {
        let Upkeep { store, metadata, cookie, .. } = &self.upkeep;
        let (id, bookie) = (ledger.id, &cookie.bookie);
        let is_news = before.state != Some(self.state_of(&ledger).await)
            || self.reflagged.lock().contains(&id);
        if is_news && self.clear_if_whole(&ledger).await? {
            return Ok((id, None));
        }
        let mut after = before;
        let is_due = is_news || before.retry_at.is_some_and(|at| at <= Instant::now());
        if is_due && ledger.names(bookie) {
            metadata.mark_underreplicated(id, std::slice::from_ref(bookie)).await?;
            // What is left of a full disk is for fences and recovery.
            let may_refill = !store.is_full() && metadata.autorecovery_enabled().await?;
            let outcome = if may_refill { Some(self.refill.restore(id).await) } else { None };
            after.retry_at = match outcome {
                Some(Ok(())) if self.clear_if_whole(&ledger).await? => return Ok((id, None)),
                Some(Ok(())) if !ledger.is_closed() => {
                    // A miss stays unknown until the ledger's end is known.
                    store.set_flaw(id, Flaw::Rotten, false).await?;
                    metadata.unmark_bookie(id, bookie).await?;
                    self.refill.finish(id);
                    None
                }
                Some(Err(Obstacle::Open(_))) => None,
                _ => {
                    after.pause = (2 * before.pause).clamp(RETRY, LONGEST_PAUSE);
                    Some(Instant::now() + after.pause)
                }
            };
        }
        if is_due {
            after.state = Some(self.state_of(&ledger).await);
        }
        Ok((id, Some(after)))
    }

    async fn state_of(&self, ledger: &LedgerMetadata) -> State {
        let revision = self.upkeep.store.revision(ledger.id).await.ok();
        State {
            closed_revision: ledger.is_closed().then_some(revision),
            is_member: ledger.names(&self.upkeep.cookie.bookie),
            fragments: ledger.fragments.len(),
        }
    }

    async fn clear_if_whole(&self, ledger: &LedgerMetadata) -> Result<bool> {
        let Upkeep { store, metadata, cookie, .. } = &self.upkeep;
        let (id, bookie) = (ledger.id, &cookie.bookie);
        self.reflagged.lock().remove(&id);
        if !ledger.is_closed()
            || store.first_unreadable(id, ledger.entries_on(bookie)).await.is_some()
        {
            return Ok(false);
        }
        // In this order, since only the flaws bring the ledger up again after a crash.
        metadata.unmark_bookie(id, bookie).await?;
        let _alone = self.flagging.write().await;
        if self.reflagged.lock().contains(&id) {
            return Ok(false);
        }
        for flaw in FLAWS {
            store.set_flaw(id, flaw, false).await?;
        }
        Ok(true)
    }
}

/// A flawed ledger. It is left alone until its state changes, or it is time to try again.
#[derive(Clone, Copy, Default)]
struct Wanting {
    state: Option<State>,
    retry_at: Option<Instant>,
    pause: Duration,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct State {
    /// Once the ledger is closed, this changes only when somebody repairs it.
    closed_revision: Option<Option<u64>>,
    is_member: bool,
    fragments: usize,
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
