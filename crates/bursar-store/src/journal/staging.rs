//! Where requests are checked against a ledger's key, fence and admission, and join the open
//! batch. One lock covers both, so an add is either before a fence in the journal or refused.

use bursar_protocol::{EntryHeader, EntryId, LedgerId, MAX_ID, MasterKey, Status};
use bursar_runtime::HashMap;
use bytes::Bytes;

use super::batch::Batch;
use crate::facts::{Facts, Flaw};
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
            .then(|| Self { header, body, crc: crc32fast::hash(body) })
    }

    /// Whether its writer had nothing confirmed yet.
    pub fn lacks_lac(&self) -> bool {
        self.header.lac.is_none()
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
    /// The answer, unless the ledger's id has been used again: this add looks like a new writer's.
    Doubtful(Status),
    /// The answer for the client.
    Refused(Status),
}

/// A ledger as it stood in memory. A decision made from a later metadata read applies only while
/// this is still current.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loaded {
    pub(crate) ledger: LedgerId,
    stamp: u64,
    batch: u64,
    origin: u64,
}

impl Loaded {
    /// Whether what is held was admitted for a ledger created at another time than `origin`.
    pub fn has_other_origin(&self, origin: u64) -> bool {
        self.origin != 0 && self.origin != origin
    }
}

/// A ledger's state, counting records that are not synced yet.
#[derive(Default)]
struct Gate {
    facts: Facts,
    /// Ordinary adds may have ids up to this. Never stored: each load asks again.
    admitted_through: Option<EntryId>,
    /// The highest ordinary add since then.
    highest: Option<EntryId>,
    /// For the ledger's facts, once it has any.
    origin: u64,
    /// The ledger was unknown when it was loaded, and data was missing.
    inherits: bool,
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
    fn refuses(&self, key: &MasterKey) -> Option<Status> {
        self.facts.key.is_some_and(|held| held != *key).then_some(Status::Unauthorized)
    }

    fn loaded(&self, ledger: LedgerId) -> Loaded {
        Loaded { ledger, stamp: self.stamp, batch: self.batch, origin: self.facts.origin }
    }

    #[inline]
    fn join(&mut self, ledger: LedgerId, open: &mut Batch) -> u32 {
        if self.batch != open.number {
            (self.batch, self.group) = (open.number, None);
        }
        *self.group.get_or_insert_with(|| open.add_group(ledger))
    }

    /// Stages the facts, creating the ledger if it is new.
    fn describe(
        &mut self,
        ledger: LedgerId,
        key: Option<MasterKey>,
        open: &mut Batch,
        created: &mut u32,
    ) {
        if !self.facts.is_live() {
            *created += 1;
            self.facts.incarnation = open.segment.incarnation(*created);
            self.facts.inherits = self.inherits;
        }
        self.facts.orphaned = false;
        self.facts.key = self.facts.key.or(key);
        self.facts.origin = self.facts.origin.max(self.origin);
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
    /// Its file has failed, and the next is not there yet.
    suspended: bool,
    /// What is left of the segment is kept for fences and drops, which bring space back.
    pub(super) cramped: bool,
    /// The writer will soon look for records by itself.
    pub(super) dozing: bool,
}

impl Staging {
    pub fn new(segment: SegmentName, max_gates: usize) -> Self {
        let (open, gates) = (Batch::new(1, segment), HashMap::default());
        Self {
            open,
            created: 0,
            gates,
            max_gates,
            clock: 0,
            evictions: 0,
            closed: false,
            suspended: false,
            cramped: false,
            dozing: false,
        }
    }

    /// Rises when the writer must be woken.
    pub(super) fn call(&self) -> (bool, bool) {
        let (urgent, has_records) = self.open.urgency();
        (urgent, has_records && !self.dozing)
    }

    /// Swaps the open batch for the empty `spare`, which will go to `segment`.
    pub(super) fn rotate(&mut self, spare: &mut Batch, segment: SegmentName) {
        if segment != self.open.segment {
            self.created = 0;
        }
        (spare.number, spare.segment) = (self.open.number + 1, segment);
        std::mem::swap(&mut self.open, spare);
    }

    /// Forgets all that is not synced, and returns the open batch's number.
    pub(super) fn abandon(&mut self) -> u64 {
        self.suspended = true;
        self.gates.clear();
        self.evictions += 1;
        self.open.clear();
        // The number between stands for "nothing staged", which counts as synced.
        self.open.number += 2;
        self.open.number - 2
    }

    pub(super) fn resume(&mut self, segment: SegmentName) {
        (self.suspended, self.created, self.open.segment) = (false, 0, segment);
    }

    /// The number of the last batch that holds anything.
    pub fn last_batch(&self) -> u64 {
        self.open.number - u64::from(self.open.is_empty())
    }

    pub fn lac(&self, ledger: LedgerId) -> Option<EntryId> {
        self.gates.get(&ledger)?.facts.lac
    }

    pub fn loaded(&self, ledger: LedgerId) -> Option<Loaded> {
        self.gates.get(&ledger).map(|gate| gate.loaded(ledger))
    }

    /// `facts` must be all that batches up to `synced` say of the ledger.
    pub fn load(&mut self, ledger: LedgerId, facts: Facts, synced: u64, damaged: bool) -> Loaded {
        // Evicting this very gate would put outdated facts in its place.
        if self.gates.len() >= self.max_gates && !self.gates.contains_key(&ledger) {
            self.evict_idle_half(synced);
        }
        self.clock += 1;
        let inherits = damaged && facts.incarnation == 0;
        let facts = if facts.is_live() { facts } else { Facts::default() };
        let fresh =
            Gate { facts, inherits, stamp: self.clock, used_at: self.clock, ..Gate::default() };
        self.gates.entry(ledger).or_insert(fresh).loaded(ledger)
    }

    fn evict_idle_half(&mut self, synced: u64) {
        let mut ages: Vec<_> = self.gates.iter().map(|(id, gate)| (gate.used_at, *id)).collect();
        let (_, &mut median, _) = ages.select_nth_unstable(self.gates.len() / 2);
        self.gates.retain(|id, gate| gate.batch > synced || (gate.used_at, *id) > median);
        self.evictions += 1;
    }

    pub fn admit(&mut self, loaded: Loaded, through: EntryId, origin: u64) {
        if let Some(gate) = current(&mut self.gates, loaded, &mut self.clock) {
            (gate.admitted_through, gate.highest, gate.origin) = (Some(through), None, origin);
            if gate.facts.origin < origin {
                gate.described_in = 0;
            }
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
        let gate = writable(&mut self.gates, ledger, self.closed || self.suspended)?;
        // A writer with nothing confirmed may belong to a new ledger that has this one's id.
        let may_be_new = !recovery && lac.is_none();
        let fenced = (!recovery && gate.facts.fenced).then_some(Status::Fenced);
        if let Some(status) = gate.refuses(key).or(fenced) {
            let is_doubtful = may_be_new && gate.facts.origin != 0;
            return Err(if is_doubtful {
                NotStaged::Doubtful(status)
            } else {
                NotStaged::Refused(status)
            });
        }
        if !recovery {
            if Some(id) > gate.admitted_through || may_be_new && Some(id) <= gate.highest {
                return Err(NotStaged::NotAdmitted);
            }
            gate.highest = gate.highest.max(Some(id));
        }
        if self.cramped {
            return Err(NotStaged::Refused(Status::ReadOnly));
        }
        if gate.described_in != self.open.segment.id || gate.facts.key.is_none() {
            gate.describe(ledger, Some(*key), &mut self.open, &mut self.created);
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
        let gate = writable(&mut self.gates, ledger, self.closed || self.suspended)?;
        gate.refuses(key).map_or(Ok(()), |status| Err(NotStaged::Refused(status)))?;
        // A fence that was only found at start may never have been synced, so it is written again.
        if !gate.facts.fenced || gate.described_in == 0 {
            gate.facts.fenced = true;
            gate.describe(ledger, Some(*key), &mut self.open, &mut self.created);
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
        let gate = writable(&mut self.gates, ledger, self.closed || self.suspended)?;
        gate.refuses(key).map_or(Ok(()), |status| Err(NotStaged::Refused(status)))?;
        gate.facts.raise_explicit_lac(body);
        gate.describe(ledger, Some(*key), &mut self.open, &mut self.created);
        Ok(gate.batch)
    }

    pub fn set_flaw(
        &mut self,
        ledger: LedgerId,
        flaw: Flaw,
        present: bool,
    ) -> Result<u64, NotStaged> {
        let gate = writable(&mut self.gates, ledger, self.closed || self.suspended)?;
        if gate.facts.has(flaw) != present {
            gate.facts.flaws[flaw as usize] += 1;
            gate.describe(ledger, None, &mut self.open, &mut self.created);
        }
        Ok(gate.batch)
    }

    /// Returns the ledger's last facts, or `None` if there was nothing to drop or `loaded` is stale.
    pub fn drop_ledger(&mut self, loaded: Loaded) -> Option<Facts> {
        let is_writable = !self.closed && !self.suspended;
        let gate = current(&mut self.gates, loaded, &mut self.clock)
            .filter(|gate| is_writable && gate.facts.is_live() && gate.batch == loaded.batch)?;
        let facts = Facts { dropped: true, ..std::mem::take(&mut gate.facts) };
        let group = gate.join(loaded.ledger, &mut self.open);
        self.open.add_facts(group, &facts);
        self.open.urgent = true;
        *gate =
            Gate { stamp: gate.stamp, batch: gate.batch, used_at: gate.used_at, ..Gate::default() };
        Some(facts)
    }
}

#[inline]
fn writable(
    gates: &mut HashMap<LedgerId, Gate>,
    ledger: LedgerId,
    closed: bool,
) -> Result<&mut Gate, NotStaged> {
    if closed {
        return Err(NotStaged::Refused(Status::Io));
    }
    gates.get_mut(&ledger).ok_or(NotStaged::NotLoaded)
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
