//! Where requests are checked against a ledger's key, fence and admission, and join the open
//! batch. One lock covers both, so an add is either before a fence in the journal or refused.

use bursar_protocol::{EntryHeader, EntryId, LedgerId, MAX_ID, MasterKey, Status, crc32c};
use bursar_runtime::HashMap;
use bytes::Bytes;

use super::batch::Batch;
use crate::facts::Facts;
use crate::format::{SegmentId, SegmentName, record};

/// An entry that is ready to be stored. Making one takes its checksum, outside any lock.
pub struct Entry<'a> {
    header: EntryHeader,
    body: &'a [u8],
    crc: u32,
}

impl<'a> Entry<'a> {
    /// `None` if `body` is no entry, or its ids are negative.
    #[inline]
    pub fn new(body: &'a [u8]) -> Option<Self> {
        let header = EntryHeader::parse(body)?;
        (header.ledger.max(header.entry) <= MAX_ID && body.len() <= record::MAX_BODY_BYTES)
            .then(|| Self { header, body, crc: crc32c(body) })
    }

    /// Its ledger and its id.
    pub fn ids(&self) -> (LedgerId, EntryId) {
        (self.header.ledger, self.header.entry)
    }
}

/// Why a write was not staged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NotStaged {
    /// Call [`Store::load`](crate::Store::load) and try again.
    NotLoaded,
    /// Nothing has admitted this ordinary add: see [`Store::admit`](crate::Store::admit).
    NotAdmitted,
    /// The answer for the client.
    Refused(Status),
}

/// A ledger as it stood in memory. A decision made from a later metadata read applies only while
/// this is still current.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loaded {
    pub(crate) ledger: LedgerId,
    stamp: u64,
}

/// A ledger's state, counting records that are not synced yet.
#[derive(Default)]
struct Gate {
    facts: Facts,
    /// Ordinary adds may have ids up to this. Never stored: each load asks again.
    admitted_through: Option<EntryId>,
    /// Changes when the gate is loaded, admitted or dropped.
    stamp: u64,
    /// The last batch with a record of this ledger, and its group there.
    batch: u64,
    group: Option<u32>,
    /// The last segment that was given the ledger's facts. Each that has its entries is.
    described_in: SegmentId,
    used_at: u64,
}

impl Gate {
    #[inline]
    fn check_key(&self, key: &MasterKey) -> Result<(), NotStaged> {
        match &self.facts.key {
            Some(held) if held != key => Err(NotStaged::Refused(Status::Unauthorized)),
            _ => Ok(()),
        }
    }

    #[inline]
    fn join(&mut self, ledger: LedgerId, open: &mut Batch) -> u32 {
        if self.batch != open.number {
            (self.batch, self.group) = (open.number, None);
        }
        *self.group.get_or_insert_with(|| open.add_group(ledger))
    }

    /// Stages the facts, creating the ledger if it is new.
    fn describe(&mut self, ledger: LedgerId, key: MasterKey, open: &mut Batch, created: &mut u32) {
        if !self.facts.is_live() {
            *created += 1;
            self.facts.incarnation = open.segment.incarnation(*created);
        }
        self.facts.key = Some(key);
        self.described_in = open.segment.id;
        let group = self.join(ledger, open);
        open.add_facts(group, &self.facts);
    }
}

pub(crate) struct Staging {
    pub(super) open: Batch,
    /// Ledgers created in the open batch's segment.
    created: u32,
    gates: HashMap<LedgerId, Gate>,
    max_gates: usize,
    clock: u64,
    /// A load that began before an eviction may hold outdated facts.
    pub evictions: u64,
    pub(super) closed: bool,
}

impl Staging {
    pub fn new(segment: SegmentName, max_gates: usize) -> Self {
        let (open, gates) = (Batch::new(1, segment), HashMap::default());
        Self { open, created: 0, gates, max_gates, clock: 0, evictions: 0, closed: false }
    }

    /// Swaps the open batch for the empty `spare`, which will go to `segment`.
    pub(super) fn rotate(&mut self, spare: &mut Batch, segment: SegmentName) {
        if segment != self.open.segment {
            self.created = 0;
        }
        (spare.number, spare.segment) = (self.open.number + 1, segment);
        std::mem::swap(&mut self.open, spare);
    }

    /// The number of the last batch that holds anything.
    pub fn last_batch(&self) -> u64 {
        self.open.number - u64::from(self.open.is_empty())
    }

    pub fn loaded(&self, ledger: LedgerId) -> Option<Loaded> {
        self.gates.get(&ledger).map(|gate| Loaded { ledger, stamp: gate.stamp })
    }

    /// `facts` must be all that batches up to `synced` say of the ledger.
    pub fn load(&mut self, ledger: LedgerId, facts: Facts, synced: u64) -> Loaded {
        if self.gates.len() >= self.max_gates {
            self.evict_idle_half(synced);
        }
        self.clock += 1;
        let facts = if facts.is_live() { facts } else { Facts::default() };
        let fresh = Gate { facts, stamp: self.clock, used_at: self.clock, ..Gate::default() };
        Loaded { ledger, stamp: self.gates.entry(ledger).or_insert(fresh).stamp }
    }

    fn evict_idle_half(&mut self, synced: u64) {
        let mut ages: Vec<_> = self.gates.iter().map(|(id, gate)| (gate.used_at, *id)).collect();
        let (_, &mut median, _) = ages.select_nth_unstable(self.gates.len() / 2);
        self.gates.retain(|id, gate| gate.batch > synced || (gate.used_at, *id) > median);
        self.evictions += 1;
    }

    pub fn admit(&mut self, loaded: Loaded, through: EntryId) {
        if let Some(gate) = current(&mut self.gates, loaded, &mut self.clock) {
            gate.admitted_through = Some(through);
        }
    }

    /// Returns the batch that the entry is in.
    #[inline]
    pub fn add(
        &mut self,
        entry: &Entry<'_>,
        key: &MasterKey,
        recovery: bool,
    ) -> Result<u64, NotStaged> {
        let EntryHeader { ledger, entry: id, lac, .. } = entry.header;
        let gate = writable(&mut self.gates, ledger, key, self.closed)?;
        if !recovery && gate.facts.fenced {
            return Err(NotStaged::Refused(Status::Fenced));
        }
        if !recovery && Some(id) > gate.admitted_through {
            return Err(NotStaged::NotAdmitted);
        }
        if gate.described_in != self.open.segment.id {
            gate.describe(ledger, *key, &mut self.open, &mut self.created);
        }
        let group = gate.join(ledger, &mut self.open);
        self.open.add_entry(group, id, entry.crc, entry.body);
        gate.facts.lac = gate.facts.lac.max(lac);
        gate.used_at = self.clock;
        self.open.groups[group as usize].lac = gate.facts.lac;
        Ok(self.open.number)
    }

    /// Returns the batch after which the fence and all the ledger's earlier records are synced.
    pub fn fence(&mut self, ledger: LedgerId, key: &MasterKey) -> Result<u64, NotStaged> {
        let gate = writable(&mut self.gates, ledger, key, self.closed)?;
        // A fence that was only found at start may never have been synced, so it is written again.
        if !gate.facts.fenced || gate.described_in == 0 {
            gate.facts.fenced = true;
            gate.describe(ledger, *key, &mut self.open, &mut self.created);
        }
        gate.used_at = self.clock;
        Ok(gate.batch)
    }

    pub fn set_explicit_lac(
        &mut self,
        ledger: LedgerId,
        key: &MasterKey,
        body: &Bytes,
    ) -> Result<u64, NotStaged> {
        let gate = writable(&mut self.gates, ledger, key, self.closed)?;
        gate.facts.raise_explicit_lac(body);
        gate.describe(ledger, *key, &mut self.open, &mut self.created);
        Ok(gate.batch)
    }

    /// Returns the ledger's last facts, or `None` if there was nothing to drop or `loaded` is stale.
    pub fn drop_ledger(&mut self, loaded: Loaded) -> Option<Facts> {
        let gate = current(&mut self.gates, loaded, &mut self.clock)?;
        gate.admitted_through = None;
        if !gate.facts.is_live() || self.closed {
            return None;
        }
        let facts = Facts { dropped: true, ..std::mem::take(&mut gate.facts) };
        let group = gate.join(loaded.ledger, &mut self.open);
        self.open.add_facts(group, &facts);
        (gate.group, gate.described_in) = (None, 0);
        Some(facts)
    }
}

#[inline]
fn writable<'a>(
    gates: &'a mut HashMap<LedgerId, Gate>,
    ledger: LedgerId,
    key: &MasterKey,
    closed: bool,
) -> Result<&'a mut Gate, NotStaged> {
    if closed {
        return Err(NotStaged::Refused(Status::Io));
    }
    let gate = gates.get_mut(&ledger).ok_or(NotStaged::NotLoaded)?;
    gate.check_key(key)?;
    Ok(gate)
}

/// The gate, if `loaded` is current. Afterwards it no longer is.
fn current<'a>(
    gates: &'a mut HashMap<LedgerId, Gate>,
    loaded: Loaded,
    clock: &mut u64,
) -> Option<&'a mut Gate> {
    let gate = gates.get_mut(&loaded.ledger).filter(|gate| gate.stamp == loaded.stamp)?;
    *clock += 1;
    (gate.stamp, gate.used_at) = (*clock, *clock);
    Some(gate)
}
