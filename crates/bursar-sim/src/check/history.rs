//! Holds clients and the metadata to what writers have sent and been told:
//!
//! - An acknowledged entry has been confirmed by an ack quorum of the bookies that the stored
//!   metadata names for it, then and ever after. So has each entry of a closed ledger.
//! - A ledger closes at or past its last acknowledged entry, with the right length.
//! - A closed ledger's end never changes, and nobody reads or is acknowledged past it.
//! - Readers get the bytes that were sent.

use std::collections::BTreeMap;
use std::sync::Arc;

use bursar_metadata::{LedgerMetadata, LedgerState, Metadata};
use bursar_protocol::{EntryId, LedgerId};
use futures::StreamExt;
use parking_lot::Mutex;

use super::WireChecker;
use crate::World;
use crate::cluster::machine_of;

/// The payload that the simulator writes as an entry.
pub fn payload(ledger: LedgerId, entry: EntryId, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(ledger << 32 ^ entry).fill(&mut bytes);
    bytes
}

pub(crate) struct History {
    world: World,
    wire: Arc<WireChecker>,
    /// A session that no fault touches, and whose reads take no time.
    witness: Metadata,
    ledgers: Mutex<BTreeMap<LedgerId, Ledger>>,
}

#[derive(Default)]
struct Ledger {
    /// The length of each payload given to the writer.
    sent: Vec<usize>,
    /// The highest entry that a writer was acknowledged or a reader was given.
    promised: Option<EntryId>,
    /// The lowest entry that the writer said was not written.
    disowned: Option<EntryId>,
    /// The last metadata seen, which outlives the ledger's deletion.
    stored: Option<LedgerMetadata>,
    deleted: bool,
}

impl History {
    pub(crate) fn new(world: &World, wire: Arc<WireChecker>, witness: Metadata) -> Self {
        Self { world: world.clone(), wire, witness, ledgers: Mutex::default() }
    }

    /// Ledgers that nobody has tried to delete.
    pub(crate) fn live_ledgers(&self) -> Vec<LedgerId> {
        self.ledgers.lock().iter().filter(|(_, it)| !it.deleted).map(|(id, _)| *id).collect()
    }

    /// Starts to follow a ledger's metadata.
    pub(crate) fn created(self: &Arc<Self>, id: LedgerId) {
        self.world.record("ledger created", id);
        if self.ledgers.lock().insert(id, Ledger::default()).is_some() {
            self.world.fail(format_args!("two writers were given ledger {id}"));
        }
        let history = self.clone();
        tokio::spawn(async move {
            let mut changes = history.witness.watch_ledger(id);
            while changes.next().await.is_some() {
                history.refresh(id).await;
            }
        });
    }

    /// The next entry's id and payload.
    pub(crate) fn sending(&self, id: LedgerId, len: usize) -> (EntryId, Vec<u8>) {
        let mut ledgers = self.ledgers.lock();
        let sent = &mut ledgers.entry(id).or_default().sent;
        let entry = sent.len() as EntryId;
        sent.push(len);
        (entry, payload(id, entry, len))
    }

    /// The writer has refused the entry last given to it.
    pub(crate) fn refused(&self, id: LedgerId) {
        self.ledgers.lock().entry(id).or_default().sent.pop();
    }

    pub(crate) fn disowned(&self, id: LedgerId, entry: EntryId) {
        self.check(id, |ledger| {
            ledger.disowned = Some(ledger.disowned.map_or(entry, |lowest| lowest.min(entry)));
            ledger.check_end()
        });
    }

    pub(crate) async fn acknowledged(&self, id: LedgerId, entry: EntryId) {
        self.world.record("entry acknowledged", format_args!("{id}:{entry}"));
        self.refresh(id).await;
        self.check(id, |ledger| self.promise(ledger, entry));
    }

    pub(crate) fn read(&self, id: LedgerId, entry: EntryId, bytes: &[u8]) {
        self.world.record("entry read", format_args!("{id}:{entry}"));
        self.check(id, |ledger| match ledger.sent.get(entry as usize) {
            Some(len) if payload(id, entry, *len) == bytes => self.promise(ledger, entry),
            _ => Err(format!("entry {entry} was read with bytes that were never written")),
        });
    }

    /// A client says that the ledger is closed like this.
    pub(crate) async fn reported_closed(&self, reported: &LedgerMetadata) {
        self.refresh(reported.id).await;
        self.check(reported.id, |ledger| {
            let stored = ledger.stored.as_ref().map(|stored| stored.state);
            match reported.state {
                // A deletion may have hidden the close. Later reports must then agree with this.
                LedgerState::Closed { .. } if ledger.deleted => {
                    self.changed(ledger, reported.clone())
                }
                LedgerState::Closed { .. } if stored == Some(reported.state) => Ok(()),
                state => Err(format!("it was reported closed as {state:?}, but is {stored:?}")),
            }
        });
    }

    /// Call this before the attempt, which may succeed unreported.
    pub(crate) fn deleting(&self, id: LedgerId) {
        self.wire.note_deleted(id);
        self.ledgers.lock().entry(id).or_default().deleted = true;
    }

    /// Judges the metadata as it is stored now, if that is news.
    async fn refresh(&self, id: LedgerId) {
        let stored = self.witness.ledger_up_to_date(id).await;
        self.check(id, |ledger| match stored.map_err(|error| error.to_string())? {
            None if ledger.deleted => Ok(()),
            None => Err("its metadata is gone".to_owned()),
            Some(stored) if ledger.stored.as_ref() == Some(&stored.value) => Ok(()),
            Some(stored) => self.changed(ledger, stored.value),
        });
    }

    fn changed(&self, ledger: &mut Ledger, new: LedgerMetadata) -> Result<(), String> {
        use LedgerState::{Closed, InRecovery, Open};
        self.world.trace(format_args!("ledger {} is {:?} {:?}", new.id, new.state, new.fragments));
        if let Some(old) = &ledger.stored {
            if old.fragments != new.fragments {
                self.world.record("ensemble changed", new.id);
            }
            match (old.state, new.state) {
                (Closed { .. }, _) if old.state != new.state => {
                    return Err(format!("it was {:?}, and is now {:?}", old.state, new.state));
                }
                (InRecovery, Open) => return Err("it was opened again".to_owned()),
                _ => {}
            }
        }
        let last = match new.state {
            Closed { last_entry, .. } => last_entry,
            Open | InRecovery => ledger.promised,
        };
        self.wire.note_metadata(&new);
        ledger.stored = Some(new);
        ledger.check_end()?;
        last.into_iter().flat_map(|last| 0..=last).try_for_each(|it| self.check_quorum(ledger, it))
    }

    fn promise(&self, ledger: &mut Ledger, entry: EntryId) -> Result<(), String> {
        ledger.promised = ledger.promised.max(Some(entry));
        ledger.check_end()?;
        self.check_quorum(ledger, entry)
    }

    fn check_quorum(&self, ledger: &Ledger, entry: EntryId) -> Result<(), String> {
        // A deleted ledger's last change may have gone unseen.
        let Some(stored) = ledger.stored.as_ref().filter(|_| !ledger.deleted) else {
            return Ok(());
        };
        let ensemble = &stored.fragment_of(entry).ensemble;
        let write_set = ensemble.iter().cycle().skip(entry as usize % ensemble.len());
        let holders = write_set
            .take(stored.quorum.write)
            .filter(|bookie| self.wire.has_confirmed(machine_of(bookie), stored.id, entry))
            .count();
        if holders < stored.quorum.ack {
            return Err(format!("only {holders} of the bookies named for entry {entry} hold it"));
        }
        Ok(())
    }

    fn check(&self, id: LedgerId, check: impl FnOnce(&mut Ledger) -> Result<(), String>) {
        if let Err(reason) = check(self.ledgers.lock().entry(id).or_default()) {
            self.world.fail(format_args!("ledger {id}: {reason}"));
        }
    }
}

impl Ledger {
    fn check_end(&self) -> Result<(), String> {
        let state = self.stored.as_ref().map(|stored| stored.state);
        let Some(LedgerState::Closed { last_entry, length }) = state else { return Ok(()) };
        if self.promised > last_entry {
            return Err(format!("it closed at {last_entry:?}, before entry {:?}", self.promised));
        }
        if let Some(entry) = self.disowned.filter(|entry| Some(*entry) <= last_entry) {
            return Err(format!("it holds entry {entry}, which was reported as not written"));
        }
        let sent = self.sent.get(..last_entry.map_or(0, |last| last as usize + 1));
        let sent_bytes = sent.map(|lengths| lengths.iter().sum::<usize>() as u64);
        if sent_bytes != Some(length) {
            return Err(format!("it closed with {length} bytes, but {sent_bytes:?} were sent"));
        }
        Ok(())
    }
}
