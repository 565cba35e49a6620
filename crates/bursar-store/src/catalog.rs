//! Which sealed segments hold which ledgers. All of it is derived from footers: a segment that
//! the table does not list has its footer read again at start.
//!
//! | Key | Value |
//! |---|---|
//! | `L`, ledger, checkpoint | Facts, then the extents that the checkpoint added |
//! | `M` | The highest ledger id, then the store's marks |
//! | `S`, segment | Nothing |

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use bursar_protocol::LedgerId;
use bursar_runtime::FixedState;
use bytes::{Buf, BufMut, Bytes};
use parking_lot::Mutex;
use quick_cache::Weighter;
use quick_cache::unsync::Cache;

use crate::disk::Table;
use crate::facts::{Facts, Marks};
use crate::format::SegmentId;
use crate::format::footer::{Extent, Summary};

/// Bounds the footers that a start must read.
const SEGMENTS_PER_CHECKPOINT: usize = 16;
const HOLDINGS_BYTES: usize = 160;

/// What sealed segments hold of one ledger.
#[derive(Clone, Default)]
pub(crate) struct Holdings {
    pub facts: Facts,
    pub extents: Vec<Extent>,
}

impl Holdings {
    pub fn merge(&mut self, facts: &Facts, extents: &[Extent]) {
        if self.facts.merge(facts) {
            self.extents.clear();
        }
        if self.facts.is_live() && self.facts.incarnation == facts.incarnation {
            self.extents.extend_from_slice(extents);
        }
    }

    fn merge_row(&mut self, mut value: &[u8]) -> io::Result<()> {
        let (_, facts) = Facts::decode(&mut value)?;
        let mut extents = Vec::new();
        while !value.is_empty() {
            extents.push(Extent::decode(&mut value)?);
        }
        self.merge(&facts, &extents);
        Ok(())
    }
}

pub(crate) struct Catalog {
    table: Arc<dyn Table>,
    unwritten_limit_bytes: usize,
    state: Mutex<State>,
}

struct State {
    /// Stays whole until the checkpoint that writes it has finished.
    unwritten: BTreeMap<LedgerId, Holdings>,
    unwritten_segments: Vec<SegmentId>,
    unwritten_bytes: usize,
    /// What the table says, without `unwritten`.
    cache: Cache<LedgerId, Arc<Holdings>, ByExtents, FixedState>,
    checkpoints: u64,
    /// The table has no ledger at or above this, which spares new ledgers a disk read.
    ledgers_below: LedgerId,
}

#[derive(Clone)]
struct ByExtents;

impl Weighter<LedgerId, Arc<Holdings>> for ByExtents {
    fn weight(&self, _: &LedgerId, holdings: &Arc<Holdings>) -> u64 {
        (HOLDINGS_BYTES + size_of_val(&*holdings.extents)) as u64
    }
}

impl Catalog {
    /// Also returns the segments that the table covers, and the marks that it holds.
    pub async fn open(
        table: Arc<dyn Table>,
        memory_bytes: usize,
    ) -> io::Result<(Self, Vec<SegmentId>, Marks)> {
        let listed = table.scan(&segment_key(0), &segment_key(u64::MAX), usize::MAX).await?;
        let segments: Result<_, _> =
            listed.iter().map(|(key, _)| (&key[1..]).try_get_u64()).collect();
        let (ledgers_below, marks) = match table.scan(b"M", b"M", 1).await?.first() {
            Some((_, value)) => {
                let mut value = &value[..];
                (value.try_get_u64()?, Marks::decode(&mut value)?)
            }
            None => Default::default(),
        };
        let state = State {
            unwritten: BTreeMap::new(),
            unwritten_segments: Vec::new(),
            unwritten_bytes: 0,
            cache: Cache::with(
                memory_bytes as u64,
                ByExtents,
                FixedState::default(),
                Default::default(),
            ),
            checkpoints: 0,
            ledgers_below,
        };
        let catalog = Self { table, unwritten_limit_bytes: memory_bytes, state: Mutex::new(state) };
        Ok((catalog, segments?, marks))
    }

    /// A ledger's holdings, if no disk read is needed.
    pub fn cached(&self, ledger: LedgerId) -> Option<Holdings> {
        let state = self.state.lock();
        let written = if ledger < state.ledgers_below {
            Holdings::clone(state.cache.get(&ledger)?)
        } else {
            Holdings::default()
        };
        Some(state.with_unwritten(ledger, written))
    }

    /// A ledger's holdings. Blocks.
    pub async fn load(&self, ledger: LedgerId) -> io::Result<Holdings> {
        loop {
            let checkpoints = self.state.lock().checkpoints;
            let mut written = Holdings::default();
            for (_, value) in self.rows(ledger).await? {
                written.merge_row(&value)?;
            }
            let mut state = self.state.lock();
            if state.checkpoints == checkpoints {
                state.cache.insert(ledger, Arc::new(written.clone()));
                return Ok(state.with_unwritten(ledger, written));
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
        let mut page: Vec<_> = {
            let state = self.state.lock();
            let unwritten = state.unwritten.range(first..).take(limit);
            unwritten.map(|(ledger, holdings)| (*ledger, holdings.facts.clone())).collect()
        };
        let unwritten_last = last_of(&page);
        let (from, to) = (ledger_key(first, 0), ledger_key(unwritten_last, u64::MAX));
        let rows = self.table.scan(&from, &to, limit).await?;
        let written: Vec<_> = rows
            .iter()
            .map(|(_, value)| Facts::decode(&mut &value[..]))
            .collect::<Result<_, _>>()?;
        let last = unwritten_last.min(last_of(&written));
        page.extend(written);
        Ok((page, last))
    }

    /// Takes in a sealed segment. Only one task may call this and `checkpoint`.
    pub fn add(&self, segment: SegmentId, summary: &Summary) {
        for rows in summary.rows.chunks(1024) {
            let state = &mut *self.state.lock();
            for row in rows {
                let holdings = state.unwritten.entry(row.ledger).or_insert_with(|| {
                    state.unwritten_bytes += HOLDINGS_BYTES;
                    Holdings::default()
                });
                holdings.merge(&row.facts, row.extent.as_slice());
                state.unwritten_bytes += size_of::<Extent>();
            }
        }
        self.state.lock().unwritten_segments.push(segment);
    }

    pub fn wants_checkpoint(&self) -> bool {
        let state = self.state.lock();
        state.unwritten_segments.len() >= SEGMENTS_PER_CHECKPOINT
            || state.unwritten_bytes >= self.unwritten_limit_bytes
    }

    /// Writes the unwritten rows to the table. Blocks.
    pub async fn checkpoint(&self, marks: Marks) -> io::Result<()> {
        let mut changes = BTreeMap::new();
        let mut dropped = Vec::new();
        let ledgers_below = {
            let state = self.state.lock();
            let Some(&checkpoint) = state.unwritten_segments.iter().max() else { return Ok(()) };
            for &segment in &state.unwritten_segments {
                changes.insert(segment_key(segment), Some(Bytes::new()));
            }
            for (&ledger, holdings) in &state.unwritten {
                if holdings.facts.dropped {
                    dropped.push((ledger, holdings.facts.incarnation));
                    continue;
                }
                let mut value = Vec::new();
                holdings.facts.encode(ledger, &mut value);
                holdings.extents.iter().for_each(|extent| extent.encode(&mut value));
                changes.insert(ledger_key(ledger, checkpoint), Some(value.into()));
            }
            let highest = state.unwritten.keys().next_back();
            state.ledgers_below.max(highest.map_or(0, |ledger| ledger + 1))
        };
        for (ledger, incarnation) in dropped {
            for (key, value) in self.rows(ledger).await? {
                if Facts::decode(&mut &value[..])?.1.incarnation <= incarnation {
                    changes.insert(key, None);
                }
            }
        }
        let mut summary = Vec::new();
        summary.put_u64(ledgers_below);
        marks.encode(&mut summary);
        changes.insert(Bytes::from_static(b"M"), Some(summary.into()));
        self.table.apply(changes.into_iter().collect()).await?;

        let state = &mut *self.state.lock();
        for ledger in std::mem::take(&mut state.unwritten).keys() {
            state.cache.remove(ledger);
        }
        state.unwritten_segments.clear();
        state.unwritten_bytes = 0;
        state.checkpoints += 1;
        state.ledgers_below = ledgers_below;
        Ok(())
    }

    async fn rows(&self, ledger: LedgerId) -> io::Result<Vec<(Bytes, Bytes)>> {
        self.table.scan(&ledger_key(ledger, 0), &ledger_key(ledger, u64::MAX), usize::MAX).await
    }
}

impl State {
    fn with_unwritten(&self, ledger: LedgerId, mut written: Holdings) -> Holdings {
        if let Some(unwritten) = self.unwritten.get(&ledger) {
            written.merge(&unwritten.facts, &unwritten.extents);
        }
        written
    }
}

fn ledger_key(ledger: LedgerId, checkpoint: u64) -> Bytes {
    [&b"L"[..], &ledger.to_be_bytes(), &checkpoint.to_be_bytes()].concat().into()
}

fn segment_key(segment: SegmentId) -> Bytes {
    [&b"S"[..], &segment.to_be_bytes()].concat().into()
}
