use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::path::PathBuf;
use std::sync::Arc;

use bursar_protocol::{EntryId, ExplicitLac, LedgerId, MAX_ID, MasterKey, Status};
use bursar_runtime::{Env, Watched};
use bytes::Bytes;
use parking_lot::RwLock;
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};

use crate::catalog::{Catalog, Holdings};
use crate::config::Sizes;
use crate::disk::Disk;
use crate::error::{At, DiskError};
use crate::facts::{Facts, Flaw, MAX_EXPLICIT_LAC_BYTES};
use crate::format::SegmentName;
use crate::journal::{Appender, Journal, Loaded, NotStaged, Ticket};
use crate::manifest::{Manifest, Marks};
use crate::pace::Pace;
use crate::read::windows::Windows;
use crate::recent::Recent;
use crate::sealed::Sealed;
use crate::space::{RETRY, Space};
use crate::stats::Stats;
use crate::upkeep::compaction::Compaction;
use crate::watchers::Watchers;

/// Disk reads in flight.
pub(crate) const READ_THREADS: usize = 32;
/// Lookups of ledgers' facts in flight. They are apart, since fences and a writer's first add wait for them.
pub(crate) const LOOKUP_THREADS: usize = 8;

pub(crate) struct Shared {
    pub env: Env,
    pub disk: Arc<dyn Disk>,
    pub sizes: Sizes,
    pub journals: Vec<Journal>,
    pub recent: RwLock<Recent>,
    pub sealed: Sealed,
    pub catalog: Catalog,
    pub catalog_dir: PathBuf,
    pub windows: Windows,
    pub pace: Pace,
    pub watchers: Watchers,
    pub space: Space,
    pub stats: Stats,
    pub compaction: Compaction,
    pub manifest: Watched<Manifest>,
    pub saved_manifest: tokio::sync::Mutex<Manifest>,
    pub rot: Watched<BTreeSet<(LedgerId, EntryId)>>,
    pub failure: Watched<Option<DiskError>>,
    pub read_threads: Semaphore,
    pub lookup_threads: Semaphore,
    /// In KiB.
    pub reading_memory: Semaphore,
    /// Last, so that it is dropped after every file is closed.
    pub _alive: oneshot::Sender<()>,
}

impl Shared {
    pub fn fail(&self, error: DiskError) {
        tracing::error!(%error, "the store has failed, so nothing more is written");
        self.journals.iter().for_each(Journal::end);
        self.failure.update(|failure| _ = failure.get_or_insert(error));
    }

    /// The answer for an entry or ledger that no index has. `before` is from before `facts` was
    /// read, since damage may have been turned into a flaw in between.
    pub fn miss(&self, before: Marks, facts: &Facts) -> Status {
        match facts.is_live() {
            live if before.damaged
                || self.marks().damaged
                || live && facts.has(Flaw::Incomplete) =>
            {
                Status::Unknown
            }
            true => Status::NoEntry,
            false => Status::NoLedger,
        }
    }

    pub fn new_segment_name(&self) -> SegmentName {
        let id = self.manifest.update(|manifest| {
            manifest.last_segment += 1;
            manifest.last_segment
        });
        SegmentName { id, salt: self.env.random() }
    }

    pub fn note_recent_drops(&self) {
        for (ledger, facts) in self.recent.read().all_facts().filter(|(_, facts)| facts.dropped) {
            self.catalog.note_drop(ledger, facts);
        }
    }

    pub async fn run_read<T: Send + 'static>(
        &self,
        job: impl Future<Output = T> + Send + 'static,
    ) -> T {
        let _thread = self.read_threads.acquire().await;
        self.env.run_blocking(job).await
    }

    pub async fn reserve_for_reading(&self, bytes: usize) -> SemaphorePermit<'_> {
        let kib = bytes.min(self.sizes.reading_bytes) >> 10;
        self.reading_memory.acquire_many(kib as u32).await.expect("never closed")
    }

    pub fn has_room_for_reading(&self, bytes: usize) -> bool {
        self.reading_memory.available_permits() >= bytes >> 10
    }

    /// A lookup on disk takes one of `threads`.
    pub async fn holdings(
        self: &Arc<Self>,
        ledger: LedgerId,
        threads: &Semaphore,
    ) -> Result<Holdings, Status> {
        if let Some(holdings) = self.catalog.cached(ledger) {
            return Ok(holdings);
        }
        let shared = self.clone();
        let load = async move { shared.check_catalog(shared.catalog.load(ledger).await).await };
        let _thread = threads.acquire().await;
        self.env.run_blocking(load).await.map_err(|_| Status::Io)
    }

    /// A damaged catalog ends the store, and is rebuilt by the next start. Blocks.
    pub async fn check_catalog<T>(&self, outcome: io::Result<T>) -> Result<T, DiskError> {
        let is_damaged =
            outcome.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::InvalidData);
        let outcome = outcome.at(&self.catalog_dir);
        match &outcome {
            Err(error) if is_damaged => {
                self.manifest.update(|manifest| manifest.catalog = 0);
                let _ = self.save_manifest().await;
                self.fail(error.clone());
            }
            Err(error) => tracing::error!(%error, "cannot use the catalog"),
            Ok(_) => {}
        }
        outcome
    }

    /// What synced records say of a ledger.
    pub async fn facts(self: &Arc<Self>, ledger: LedgerId) -> Result<Facts, Status> {
        let mut facts = self.recent.read().facts(ledger);
        // A segment holds all the facts of its ledgers, but for those that had gone missing.
        if facts.incarnation == 0 || facts.inherits || self.marks().damaged {
            facts.merge(&self.holdings(ledger, &self.lookup_threads).await?.facts);
        }
        Ok(facts)
    }
}

/// A cheap handle to one bookie's entries. Errors are the status to answer with.
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Shared>);

impl Store {
    /// Locks each journal in turn. Drop each before taking the next.
    pub fn appenders(&self) -> impl Iterator<Item = Appender<'_>> {
        self.0.journals.iter().map(|journal| journal.lock(self.0.journals.len()))
    }

    /// Locks the journal that a ledger uses.
    pub fn appender(&self, ledger: LedgerId) -> Appender<'_> {
        self.journal(ledger).lock(self.0.journals.len())
    }

    fn journal(&self, ledger: LedgerId) -> &Journal {
        &self.0.journals[(ledger % self.0.journals.len() as u64) as usize]
    }

    /// `None` while the ticket's batch is neither synced nor lost.
    pub fn outcome(&self, ticket: Ticket) -> Option<Result<(), Status>> {
        self.0.journals[ticket.journal as usize].outcome(ticket)
    }

    /// Waits until what was staged up to `ticket` survives a power cut and can be read.
    pub async fn synced(&self, ticket: Ticket) -> Result<(), Status> {
        self.0.journals[ticket.journal as usize].synced(ticket).await
    }

    /// Waits until a full batch has made way for the next.
    pub async fn room(&self, full: Ticket) {
        self.0.journals[full.journal as usize].taken(full).await;
    }

    /// Brings a ledger's key and fence into memory, which writes need. It may be evicted again.
    pub async fn load(&self, ledger: LedgerId) -> Result<Loaded, Status> {
        if ledger > MAX_ID {
            return Err(Status::BadRequest);
        }
        loop {
            let evictions = {
                let mut appender = self.appender(ledger);
                match appender.staging().loaded(ledger) {
                    Some(loaded) => return Ok(loaded),
                    None => appender.staging().evictions,
                }
            };
            let damaged = self.marks().damaged;
            let facts = self.0.facts(ledger).await?;
            let synced = self.journal(ledger).synced_batch();
            let mut appender = self.appender(ledger);
            if appender.staging().evictions == evictions {
                return Ok(appender.staging().load(ledger, facts, synced, damaged));
            }
        }
    }

    /// Lets in ordinary adds up to entry `through`, unless `loaded` is no longer current. The
    /// grounds must have been established after `loaded` was taken. `origin` is when the ledger's
    /// metadata was created, or 0.
    pub fn admit(&self, loaded: Loaded, through: EntryId, origin: u64) {
        self.appender(loaded.ledger).staging().admit(loaded, through, origin);
    }

    /// Fences a ledger, creating it if need be. On return the fence survives a power cut, and
    /// every add that got in before it can be read.
    pub async fn fence(&self, ledger: LedgerId, key: MasterKey) -> Result<(), Status> {
        self.write(ledger, |appender| appender.staging().fence(ledger, &key)).await
    }

    /// Stages an explicit LAC, which is kept unless a higher one is held. Pollers hear of it at once.
    pub fn stage_lac(&self, key: MasterKey, body: &[u8]) -> Result<Ticket, NotStaged> {
        let explicit = ExplicitLac::parse(body).filter(|_| body.len() <= MAX_EXPLICIT_LAC_BYTES);
        let ExplicitLac { ledger, lac } = explicit.ok_or(NotStaged::Refused(Status::BadRequest))?;
        let mut appender = self.appender(ledger);
        let batch =
            appender.staging().set_explicit_lac(ledger, &key, &Bytes::copy_from_slice(body))?;
        let ticket = appender.ticket(batch);
        drop(appender);
        self.0.watchers.announce([(ledger, lac)].into_iter());
        Ok(ticket)
    }

    /// [`Self::stage_lac`], waiting until it is durable.
    pub async fn write_lac(&self, key: MasterKey, body: &[u8]) -> Result<(), Status> {
        let ledger = ExplicitLac::parse(body).ok_or(Status::BadRequest)?.ledger;
        self.commit(ledger, || self.stage_lac(key, body)).await
    }

    /// Waits until all that is staged in the ledger's journal is synced.
    pub async fn force(&self, ledger: LedgerId) -> Result<(), Status> {
        self.write(ledger, |appender| Ok(appender.staging().last_batch())).await
    }

    pub(crate) async fn write(
        &self,
        ledger: LedgerId,
        stage: impl Fn(&mut Appender<'_>) -> Result<u64, NotStaged>,
    ) -> Result<(), Status> {
        let stage = || {
            let mut appender = self.appender(ledger);
            let batch = stage(&mut appender)?;
            appender.hurry();
            Ok(appender.ticket(batch))
        };
        self.commit(ledger, stage).await
    }

    async fn commit(
        &self,
        ledger: LedgerId,
        stage: impl Fn() -> Result<Ticket, NotStaged>,
    ) -> Result<(), Status> {
        loop {
            match stage() {
                Ok(ticket) => return self.synced(ticket).await,
                Err(NotStaged::Refused(status)) => return Err(status),
                Err(_) => self.load(ledger).await?,
            };
        }
    }

    /// Waits until more ledgers can be dropped within the memory cap.
    pub async fn room_for_drops(&self) {
        while self.0.catalog.is_behind_on_drops() {
            tokio::time::sleep(RETRY).await;
        }
    }

    /// Forgets a ledger, unless it was admitted or written to since `loaded` was taken. The
    /// grounds must have been established after that. Says whether it did.
    pub fn drop_ledger(&self, loaded: Loaded) -> bool {
        let mut appender = self.appender(loaded.ledger);
        let dropped = appender.staging().drop_ledger(loaded);
        // Under the journal's lock, so that no add finds the fence gone and the mark not raised.
        let note = |facts: &Facts| {
            self.0.stats.dropped_ledgers.add(1);
            self.0.manifest.update(|manifest| manifest.marks.note(loaded.ledger, facts))
        };
        dropped.inspect(note).is_some()
    }

    /// What is durably known of a ledger, but with the highest LAC heard, synced or not.
    pub async fn facts(&self, ledger: LedgerId) -> Result<Facts, Status> {
        let (marks, mut facts) = (self.marks(), self.0.facts(ledger).await?);
        facts.lac = facts.lac.max(self.appender(ledger).staging().lac(ledger));
        if facts.is_live() { Ok(facts) } else { Err(self.0.miss(marks, &facts)) }
    }

    /// Waits until a ledger's LAC passes `previous`, or it is newly fenced or dropped. A ledger
    /// that is unknown may just not have been written to yet.
    pub async fn await_lac(&self, ledger: LedgerId, previous: Option<EntryId>) {
        let watch = self.0.watchers.watch(ledger, previous);
        let (mut was_fenced, mut was_known) = (None, false);
        loop {
            let news = watch.news();
            let facts = match Box::pin(self.facts(ledger)).await {
                Ok(facts) => facts,
                Err(Status::NoLedger) if !was_known => Facts::default(),
                Err(_) => return,
            };
            was_known = facts.is_live();
            if facts.lac > previous || *was_fenced.get_or_insert(facts.fenced) != facts.fenced {
                return;
            }
            news.await;
        }
    }

    /// Some of the ledgers held, ascending from `first`, and where to go on if there may be more.
    pub async fn ledgers(
        &self,
        first: LedgerId,
    ) -> Result<(Vec<(LedgerId, Facts)>, Option<LedgerId>), Status> {
        const PAGE: usize = 1000;
        let mut found = BTreeMap::<LedgerId, Facts>::new();
        let mut last = LedgerId::MAX;
        for (ledger, facts) in self.0.recent.read().all_facts() {
            if (first..=last).contains(&ledger) {
                found.entry(ledger).or_default().merge(facts);
                if found.len() > PAGE {
                    last = found.pop_last().expect("not empty").0 - 1;
                }
            }
        }
        let shared = self.0.clone();
        let page = self
            .0
            .run_read(
                async move { shared.check_catalog(shared.catalog.page(first, PAGE).await).await },
            )
            .await;
        let (page, page_last) = page.map_err(|_| Status::Io)?;
        for (ledger, facts) in page {
            found.entry(ledger).or_default().merge(&facts);
        }
        let last = last.min(page_last);
        let live = found.into_iter().filter(|(ledger, facts)| *ledger <= last && facts.is_live());
        Ok((live.collect(), last.checked_add(1)))
    }
}
