//! Which sealed segments hold which ledgers, and how much of each segment is still wanted. All of
//! it is derived from footers: a segment that the table does not list has its footer read again
//! at start.

mod holdings;
mod rows;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::Arc;

use bursar_protocol::LedgerId;
use bursar_runtime::FixedState;
use parking_lot::{Mutex, MutexGuard};
use quick_cache::Weighter;
use quick_cache::unsync::Cache;

pub(crate) use self::holdings::Holdings;
use self::rows::Head;
use crate::disk::Table;
use crate::facts::Facts;
use crate::format::footer::{Extent, Summary};
use crate::format::{SegmentId, born_in};

/// Bounds the footers that a start must read.
const SEGMENTS_PER_CHECKPOINT: usize = 16;
const HOLDINGS_BYTES: usize = 192;

/// The weights of a segment's extents.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Usage {
    pub live: u64,
    pub total: u64,
}

pub(crate) struct Catalog {
    table: Arc<dyn Table>,
    unwritten_limit_bytes: usize,
    state: Mutex<State>,
    editing: tokio::sync::Mutex<()>,
}

struct State {
    head: Head,
    /// An extent of any other segment is outdated, and ignored.
    segments: BTreeMap<SegmentId, Usage>,
    retirements: u64,
    /// Stays whole until the checkpoint that writes it has finished.
    unwritten: Unwritten,
    /// What the table says, without `unwritten`.
    cache: Cache<LedgerId, Arc<Holdings>, ByExtents, FixedState>,
    /// Synced drops, which the next checkpoint takes in without waiting for them to be sealed.
    drops: Vec<(LedgerId, Facts)>,
}

#[derive(Default)]
struct Unwritten {
    ledgers: BTreeMap<LedgerId, Holdings>,
    /// Ledgers whose rows in the table may be outdated, and are to be rewritten as one.
    to_fold: BTreeSet<LedgerId>,
    added: Vec<SegmentId>,
    changed: BTreeSet<SegmentId>,
    drops: usize,
    bytes: usize,
}

#[derive(Clone)]
struct ByExtents;

impl Weighter<LedgerId, Arc<Holdings>> for ByExtents {
    fn weight(&self, _: &LedgerId, holdings: &Arc<Holdings>) -> u64 {
        (HOLDINGS_BYTES + size_of_val(&*holdings.extents)) as u64
    }
}

impl Catalog {
    /// An empty table gets `fresh_id`. Blocks.
    pub async fn open(
        table: Arc<dyn Table>,
        fresh_id: u64,
        memory_bytes: usize,
    ) -> io::Result<Self> {
        let hasher = FixedState::default();
        let state = State {
            head: Head::read(&*table).await?.unwrap_or(Head { id: fresh_id, ..Head::default() }),
            segments: rows::segments(&*table).await?,
            retirements: 0,
            unwritten: Unwritten::default(),
            cache: Cache::with(memory_bytes as u64 / 4, ByExtents, hasher, Default::default()),
            drops: Vec::new(),
        };
        let (state, editing) = (Mutex::new(state), Default::default());
        Ok(Self { table, unwritten_limit_bytes: memory_bytes / 4 * 3, state, editing })
    }

    pub fn id(&self) -> u64 {
        self.state.lock().head.id
    }

    pub fn segments(&self) -> BTreeMap<SegmentId, Usage> {
        self.state.lock().segments.clone()
    }

    /// About what the sealed segments take on disk.
    pub fn total_bytes(&self) -> u64 {
        self.state.lock().segments.values().map(|usage| usage.total).sum()
    }

    /// Rises when segments are retired, which outdates holdings read before.
    pub fn retirements(&self) -> u64 {
        self.state.lock().retirements
    }

    /// A ledger's holdings, if no disk read is needed.
    pub fn cached(&self, ledger: LedgerId) -> Option<Holdings> {
        let state = self.state.lock();
        let written = if ledger < state.head.ledgers_below {
            Holdings::clone(state.cache.get(&ledger)?)
        } else {
            Holdings::default()
        };
        Some(state.up_to_date(ledger, written))
    }

    /// A ledger's holdings. Blocks.
    pub async fn load(&self, ledger: LedgerId) -> io::Result<Holdings> {
        if let Some(holdings) = self.cached(ledger) {
            return Ok(holdings);
        }
        let (mut written, mut state) = self.read(&[ledger]).await?;
        let written = written.pop().expect("one for each ledger");
        state.cache.insert(ledger, Arc::new(written.clone()));
        Ok(state.up_to_date(ledger, written))
    }

    /// The holdings of ascending ledgers, for background work: the cache is left to clients. Blocks.
    pub async fn load_each(
        &self,
        ledgers: &[LedgerId],
        mut take: impl FnMut(LedgerId, Holdings) + Send,
    ) -> io::Result<()> {
        for group in rows::neighbours(ledgers) {
            let (written, state) = self.read(group).await?;
            let loaded = group.iter().zip(written).map(|(&id, it)| (id, state.up_to_date(id, it)));
            let loaded = Vec::from_iter(loaded);
            drop(state);
            loaded.into_iter().for_each(|(ledger, holdings)| take(ledger, holdings));
        }
        Ok(())
    }

    /// What the table says of each of `group`, and the state that goes with it. Blocks.
    async fn read(&self, group: &[LedgerId]) -> io::Result<(Vec<Holdings>, MutexGuard<'_, State>)> {
        loop {
            let checkpoints = self.state.lock().head.checkpoints;
            let mut written = vec![Holdings::default(); group.len()];
            for (written, rows) in written.iter_mut().zip(rows::of_each(&*self.table, group).await?)
            {
                rows.iter().for_each(|(_, row)| written.merge(&row.facts, &row.extents, |_| ()));
            }
            let state = self.state.lock();
            if state.head.checkpoints == checkpoints {
                return Ok((written, state));
            }
        }
    }

    /// The facts of some ledgers from `first` on, and the last id that the answer is complete
    /// for. Blocks.
    pub async fn page(
        &self,
        first: LedgerId,
        limit: usize,
    ) -> io::Result<(Vec<(LedgerId, Facts)>, LedgerId)> {
        let last_of =
            |page: &[(LedgerId, Facts)]| page.get(limit - 1).map_or(u64::MAX, |row| row.0);
        let unwritten: Vec<_> = {
            let state = self.state.lock();
            let ledgers = state.unwritten.ledgers.range(first..).take(limit);
            ledgers.map(|(ledger, holdings)| (*ledger, holdings.facts.clone())).collect()
        };
        let rows = rows::ledgers(&*self.table, first, last_of(&unwritten), limit).await?;
        let mut page: Vec<_> = rows
            .iter()
            .map(|(_, value)| Facts::decode(&mut &value[..]))
            .collect::<Result<_, _>>()?;
        let last = last_of(&unwritten).min(last_of(&page));
        page.extend(unwritten);
        Ok((page, last))
    }

    pub fn note_drop(&self, ledger: LedgerId, facts: &Facts) {
        self.state.lock().drops.push((ledger, facts.clone()));
    }

    pub fn has_drops(&self) -> bool {
        self.state.lock().pending_drops() > 0
    }

    /// Whether the drops that wait for a checkpoint have taken the memory meant for it.
    pub fn is_behind_on_drops(&self) -> bool {
        self.state.lock().pending_drops() * 2 * HOLDINGS_BYTES >= self.unwritten_limit_bytes
    }

    pub fn wants_checkpoint(&self) -> bool {
        let unwritten = &self.state.lock().unwritten;
        unwritten.added.len() >= SEGMENTS_PER_CHECKPOINT
            || unwritten.bytes >= self.unwritten_limit_bytes
    }

    /// Waits for the sole right to change the catalog.
    pub async fn edit(&self) -> Editor<'_> {
        Editor { catalog: self, _editing: self.editing.lock().await }
    }
}

pub(crate) struct Editor<'a> {
    catalog: &'a Catalog,
    _editing: tokio::sync::MutexGuard<'a, ()>,
}

impl Editor<'_> {
    /// Takes in a sealed segment, and retires those that it replaces.
    pub fn add(&mut self, segment: SegmentId, summary: &Summary) {
        let total = summary.rows.iter().map(|row| row.extent.weight()).sum();
        self.catalog.state.lock().segments.insert(segment, Usage { live: total, total });
        // In pieces, so that readers are not kept waiting.
        for rows in summary.rows.chunks(1024) {
            let state = &mut *self.catalog.state.lock();
            for row in rows {
                let supersedes = born_in(row.facts.incarnation) == segment || row.facts.dropped;
                let fold = supersedes || !summary.replaces.is_empty();
                state.learn(row.ledger, &row.facts, &[row.extent], fold);
            }
        }
        let mut state = self.catalog.state.lock();
        state.unwritten.added.push(segment);
        state.unwritten.changed.insert(segment);
        drop(state);
        self.retire(&summary.replaces);
    }

    pub fn retire(&mut self, segments: &[SegmentId]) {
        let state = &mut *self.catalog.state.lock();
        for segment in segments {
            state.segments.remove(segment);
            state.unwritten.changed.insert(*segment);
            state.retirements += 1;
        }
    }

    /// Takes in the drops noted so far. The next checkpoint forgets them.
    pub fn take_drops(&mut self) {
        let mut state = self.catalog.state.lock();
        let drops = std::mem::take(&mut state.drops);
        state.unwritten.drops += drops.len();
        drop(state);
        for (ledger, facts) in drops {
            self.catalog.state.lock().learn(ledger, &facts, &[], true);
        }
    }

    pub fn unwritten_bytes(&self) -> usize {
        self.catalog.state.lock().unwritten.bytes
    }

    /// Writes all changes to the table, and returns the segments that it now lists. After an
    /// error nothing has changed. Blocks.
    pub async fn checkpoint(&mut self) -> io::Result<Vec<SegmentId>> {
        let Catalog { table, state, .. } = self.catalog;
        let (mut head, mut segments, mut changed, ledgers, to_fold) = {
            let State { head, segments, unwritten, .. } = &*state.lock();
            let ledgers: Vec<_> = unwritten.ledgers.keys().copied().collect();
            let to_fold = Vec::from_iter(unwritten.to_fold.iter().copied());
            (*head, segments.clone(), unwritten.changed.clone(), ledgers, to_fold)
        };
        if changed.is_empty() && ledgers.is_empty() {
            return Ok(Vec::new());
        }
        head.checkpoints += 1;
        let mut changes = Vec::new();
        let mut groups = rows::neighbours(&to_fold).into_iter().peekable();
        let mut outdated = BTreeMap::new();
        for &ledger in &ledgers {
            if let Some(group) = groups.next_if(|group| group[0] == ledger) {
                outdated.extend(group.iter().copied().zip(rows::of_each(&**table, group).await?));
            }
            let mut holdings = state.lock().unwritten.ledgers[&ledger].clone();
            for (key, row) in outdated.remove(&ledger).unwrap_or_default() {
                let dead = |extent: &Extent| discount(&mut segments, &mut changed, extent);
                holdings.merge(&row.facts, &row.extents, dead);
                changes.push((key, None));
            }
            holdings.extents.retain(|extent| segments.contains_key(&extent.segment));
            if holdings.facts.is_live() {
                let key = rows::ledger_key(ledger, head.checkpoints);
                changes.push((key, Some(holdings.encode(ledger))));
                head.ledgers_below = head.ledgers_below.max(ledger + 1);
            }
        }
        changes.push(head.row());
        changes.extend(changed.iter().map(|id| rows::segment_row(*id, segments.get(id).copied())));
        table.apply(changes).await?;

        let mut state = state.lock();
        ledgers.iter().for_each(|ledger| _ = state.cache.remove(ledger));
        (state.head, state.segments) = (head, segments);
        let written = std::mem::take(&mut state.unwritten);
        drop(state);
        Ok(written.added)
    }
}

impl State {
    /// Those of a checkpoint that failed count too, or it would not be tried again.
    fn pending_drops(&self) -> usize {
        self.drops.len() + self.unwritten.drops
    }

    fn learn(&mut self, ledger: LedgerId, facts: &Facts, extents: &[Extent], fold: bool) {
        let Unwritten { ledgers, to_fold, changed, bytes, .. } = &mut self.unwritten;
        let holdings = ledgers.entry(ledger).or_insert_with(|| {
            *bytes += HOLDINGS_BYTES;
            Holdings::default()
        });
        *bytes += size_of_val(extents);
        holdings.merge(facts, extents, |extent| discount(&mut self.segments, changed, extent));
        if fold && ledger < self.head.ledgers_below {
            to_fold.insert(ledger);
        }
    }

    fn up_to_date(&self, ledger: LedgerId, mut written: Holdings) -> Holdings {
        if let Some(unwritten) = self.unwritten.ledgers.get(&ledger) {
            written.merge(&unwritten.facts, &unwritten.extents, |_| ());
        }
        written.extents.retain(|extent| self.segments.contains_key(&extent.segment));
        written
    }
}

fn discount(
    segments: &mut BTreeMap<SegmentId, Usage>,
    changed: &mut BTreeSet<SegmentId>,
    dead: &Extent,
) {
    if let Some(usage) = segments.get_mut(&dead.segment) {
        usage.live = usage.live.saturating_sub(dead.weight());
        changed.insert(dead.segment);
    }
}
