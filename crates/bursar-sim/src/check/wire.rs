//! Holds each bookie to what it has said before, from the frames alone:
//!
//! - It serves only bytes that it was sent, under the ids that they were sent with.
//! - It never says "absent" of an entry that it has confirmed, unless the ledger is deleted or
//!   the metadata has freed it of that entry.
//! - Once it has answered a fencing read, it confirms no ordinary add that the read did not see.
//! - It answers no request twice.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use bursar_metadata::{LedgerMetadata, LedgerState};
use bursar_protocol::{EntryHeader, EntryId, LedgerId, Op, Reply, Request, Response, Status, Wire};
use bursar_runtime::{HashMap, HashSet};
use crc32c::crc32c;
use parking_lot::Mutex;

use crate::World;
use crate::cluster::machine_of;

pub(crate) struct WireChecker {
    world: World,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// By bookie, then ledger.
    replicas: BTreeMap<String, BTreeMap<LedgerId, Replica>>,
    /// By connection and by what the answer will name, oldest first.
    unanswered: HashMap<(u64, Key), VecDeque<Asked>>,
    deleted: HashSet<LedgerId>,
    damaged: BTreeSet<String>,
    stored: HashMap<LedgerId, LedgerMetadata>,
}

/// What one bookie has been told, and has said, of one ledger.
#[derive(Default)]
struct Replica {
    /// With their checksums. Recovery may send an entry again with another LAC.
    offered: HashSet<(EntryId, u32)>,
    confirmed: BTreeSet<EntryId>,
    confirmed_to_writer: BTreeSet<EntryId>,
    fenced: bool,
    /// What fencing reads have not found: these entries, and all from this one on.
    denied: BTreeSet<EntryId>,
    denied_from: Option<EntryId>,
}

/// What ties an answer to its request.
#[derive(PartialEq, Eq, Hash)]
enum Key {
    Transaction(u64),
    Add(LedgerId, EntryId),
    Read(LedgerId, Option<EntryId>),
    Batch(u64),
}

impl Key {
    fn of(wire: Wire, reply: Reply<'_>) -> Option<Self> {
        match (wire, reply) {
            (Wire::V3 { txn }, _) => Some(Self::Transaction(txn)),
            (_, Reply::Add { ledger, entry }) => Some(Self::Add(ledger, entry)),
            (_, Reply::Read { ledger, entry, .. }) => Some(Self::Read(ledger, entry)),
            (_, Reply::BatchRead { request_id, .. }) => Some(Self::Batch(request_id)),
            _ => None,
        }
    }
}

/// A request, with what the bookie had said before it could have seen it.
enum Asked {
    Add { ledger: LedgerId, entry: EntryId, recovery: bool, after_fence: bool },
    Read { ledger: LedgerId, entry: Option<EntryId>, fences: bool, owed: Option<EntryId> },
    Other,
}

/// The entry of `confirmed` that a read must find, if any. `None` asks for the last one.
fn owed_of(confirmed: &BTreeSet<EntryId>, entry: Option<EntryId>) -> Option<EntryId> {
    entry.map_or(confirmed.last(), |entry| confirmed.get(&entry)).copied()
}

impl Replica {
    fn has_denied(&self, entry: EntryId) -> bool {
        self.denied.contains(&entry) || self.denied_from.is_some_and(|from| entry >= from)
    }

    /// The id of the entry served, if these are its bytes.
    fn identify(&self, ledger: LedgerId, body: &[u8]) -> Option<EntryId> {
        let header = EntryHeader::parse(body).filter(|header| header.ledger == ledger)?;
        self.offered.contains(&(header.entry, crc32c(body))).then_some(header.entry)
    }
}

impl WireChecker {
    pub(crate) fn new(world: &World) -> Self {
        Self { world: world.clone(), state: Mutex::default() }
    }

    /// From now on, bookies may forget the ledger.
    pub(crate) fn note_deleted(&self, ledger: LedgerId) {
        self.state.lock().deleted.insert(ledger);
    }

    /// The id now stands for a new ledger, of which no bookie has heard.
    pub(crate) fn note_reused(&self, ledger: LedgerId) {
        let mut state = self.state.lock();
        state.deleted.remove(&ledger);
        state.replicas.values_mut().for_each(|replicas| drop(replicas.remove(&ledger)));
    }

    /// From now on, the bookie may have lost entries and fences. It must still not lie.
    pub(crate) fn note_damaged(&self, bookie: &str) {
        self.state.lock().damaged.insert(bookie.to_owned());
    }

    pub(crate) fn note_metadata(&self, ledger: &LedgerMetadata) {
        self.state.lock().stored.insert(ledger.id, ledger.clone());
    }

    pub(crate) fn is_damaged(&self, bookie: &str) -> bool {
        self.state.lock().damaged.contains(bookie)
    }

    pub(crate) fn has_confirmed(&self, bookie: &str, ledger: LedgerId, entry: EntryId) -> bool {
        let state = self.state.lock();
        let replica = state.replicas.get(bookie).and_then(|ledgers| ledgers.get(&ledger));
        replica.is_some_and(|replica| replica.confirmed.contains(&entry))
    }

    /// All that a bookie has confirmed and may not forget.
    pub(crate) fn confirmed(&self, bookie: &str) -> Vec<(LedgerId, EntryId)> {
        let state = self.state.lock();
        let replicas = state.replicas.get(bookie).into_iter().flatten();
        let all = replicas.flat_map(|(id, it)| it.confirmed.iter().map(|entry| (*id, *entry)));
        all.filter(|(ledger, entry)| !state.may_forget(bookie, *ledger, *entry)).collect()
    }

    /// Call this when a request is put on its way, after any rule has let go of it.
    pub(crate) fn request(&self, connection: u64, bookie: &str, request: &Request<'_>) {
        let state = &mut *self.state.lock();
        let asked = match request.op {
            Op::Add { ledger, entry, body, recovery, .. } => {
                let replica = state.replica(bookie, ledger);
                replica.offered.insert((entry, crc32c(body)));
                Asked::Add { ledger, entry, recovery, after_fence: replica.fenced }
            }
            Op::Read { ledger, entry, fence }
            | Op::BatchRead { ledger, first: entry, fence, .. } => {
                let owed = owed_of(&state.replica(bookie, ledger).confirmed, entry);
                Asked::Read { ledger, entry, fences: fence.is_some(), owed }
            }
            _ => Asked::Other,
        };
        if let Some(key) = Key::of(request.wire, request.op.empty_reply()) {
            state.unanswered.entry((connection, key)).or_default().push_back(asked);
        }
    }

    /// Call this when a bookie sends a response, whether or not it arrives.
    pub(crate) fn response(&self, connection: u64, bookie: &str, response: &Response<'_>) {
        if let Err(reason) = self.state.lock().judge(connection, bookie, response) {
            self.world.fail(format_args!("{bookie} {reason}"));
        }
    }
}

impl State {
    /// Whether the ledger has closed at or past `entry`, on other bookies alone.
    fn is_surplus(&self, bookie: &str, ledger: LedgerId, entry: Option<EntryId>) -> bool {
        self.stored.get(&ledger).is_some_and(|stored| {
            let mut named = stored.fragments.iter().flat_map(|fragment| &fragment.ensemble);
            matches!(stored.state, LedgerState::Closed { last_entry, .. } if entry <= last_entry)
                && named.all(|other| machine_of(other) != bookie)
        })
    }

    /// After damage, a bookie answers only for what the metadata places on it.
    fn may_forget(&self, bookie: &str, ledger: LedgerId, entry: EntryId) -> bool {
        let is_elsewhere = |stored: &LedgerMetadata| {
            let ensemble = &stored.fragment_of(entry).ensemble;
            matches!(stored.state, LedgerState::Closed { last_entry, .. } if Some(entry) > last_entry)
                || stored.quorum.write_set(entry).all(|it| machine_of(&ensemble[it]) != bookie)
        };
        self.deleted.contains(&ledger)
            || self.is_surplus(bookie, ledger, None)
            || self.damaged.contains(bookie) && self.stored.get(&ledger).is_some_and(is_elsewhere)
    }

    fn replica(&mut self, bookie: &str, ledger: LedgerId) -> &mut Replica {
        self.replicas.entry(bookie.to_owned()).or_default().entry(ledger).or_default()
    }

    fn judge(
        &mut self,
        connection: u64,
        bookie: &str,
        response: &Response<'_>,
    ) -> Result<(), String> {
        let Some(key) = Key::of(response.wire, response.reply) else { return Ok(()) };
        let asked = self.unanswered.get_mut(&(connection, key)).and_then(VecDeque::pop_front);
        match asked.ok_or("answered a request twice, or one that was never made")? {
            Asked::Add { ledger, entry, recovery, after_fence }
                if response.status == Status::Ok =>
            {
                let keeps_fence =
                    !self.damaged.contains(bookie) && !self.is_surplus(bookie, ledger, Some(entry));
                let keeps_entries = !self.deleted.contains(&ledger);
                let replica = self.replica(bookie, ledger);
                replica.confirmed.insert(entry);
                replica.confirmed_to_writer.extend((!recovery).then_some(entry));
                let unseen = after_fence || (keeps_entries && replica.has_denied(entry));
                if !recovery && keeps_fence && unseen {
                    return Err(format!("confirmed {ledger}:{entry} past its fence"));
                }
                Ok(())
            }
            Asked::Read { ledger, entry, fences, owed } => {
                self.judge_read(bookie, ledger, entry, fences, owed, response)
            }
            _ => match response.reply {
                Reply::ReadLac { ledger, last_entry_body: body, .. } if !body.is_empty() => {
                    let served = self.replica(bookie, ledger).identify(ledger, body);
                    served.map(drop).ok_or(format!("served wrong bytes as the end of {ledger}"))
                }
                _ => Ok(()),
            },
        }
    }

    fn judge_read(
        &mut self,
        bookie: &str,
        ledger: LedgerId,
        entry: Option<EntryId>,
        fences: bool,
        owed: Option<EntryId>,
        response: &Response<'_>,
    ) -> Result<(), String> {
        let replica = self.replica(bookie, ledger);
        let bodies = match (response.status, response.reply) {
            (Status::Ok, Reply::Read { body, .. }) => vec![body],
            (Status::Ok, Reply::BatchRead { entries, .. }) => entries.iter().collect(),
            (Status::NoEntry | Status::NoLedger, _) => Vec::new(),
            _ => return Ok(()),
        };
        let mut found = None;
        for (place, body) in (0..).zip(bodies) {
            let served = replica.identify(ledger, body);
            if served.is_none() || entry.is_some_and(|first| served != Some(first + place)) {
                return Err(format!("served wrong bytes for {ledger}:{entry:?}, at place {place}"));
            }
            found = served;
        }
        // A recovery add may race a fencing read, but an ordinary one may not.
        let owed = owed.max(owed_of(&replica.confirmed_to_writer, entry).filter(|_| fences));
        replica.fenced |= fences;
        match entry {
            None if fences => _ = replica.denied_from.get_or_insert(found.map_or(0, |it| it + 1)),
            Some(entry) if fences && found.is_none() => _ = replica.denied.insert(entry),
            _ => {}
        }
        match owed.filter(|owed| found < Some(*owed) && !self.may_forget(bookie, ledger, *owed)) {
            Some(owed) => Err(format!("denied having {ledger}:{owed}, which it had confirmed")),
            None => Ok(()),
        }
    }
}
