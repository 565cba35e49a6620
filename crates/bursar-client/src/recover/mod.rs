//! Takes a ledger from its writer, finds its end and closes it.
//!
//! 1. Mark it as in recovery, which stops the writer from changing the ensemble.
//! 2. Fence that ensemble, and learn which entries are certainly confirmed.
//! 3. Read on from there. Every read whose "absent" counts fences too, so no bookie says that and
//!    takes the entry afterwards.
//! 4. Write each entry found back to an ack quorum, byte for byte. A recomputed last add confirmed
//!    could show readers an entry that a rival recovery then closes the ledger before.
//! 5. Store the end, together with any bookies replaced in step 4. Until then those changes stay in
//!    memory, so that every recovery reads from the bookies that the writer wrote to.
//!
//! Any number of recoveries may run at once, and one may stop at any point.

mod scan;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use bursar_metadata::{Fragment, LedgerMetadata, LedgerState, Quorum, Versioned};
use bursar_protocol::{EntryId, Op, Reply};
use bursar_transport::{Connection, Delivery, Frame, Mailbox, Outcome, Version};
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::Instant;

use self::scan::{Recovered, Scan, Verdict};
use crate::cluster::Cluster;
use crate::fault::{self, Fault};
use crate::keys::Keys;
use crate::memory::Reservation;
use crate::replicate::{Backlog, OpenBatch, Position, Replication, Route};
use crate::survey::{Question, survey};
use crate::transition;
use crate::{Error, Result};

/// For entries being read and written back, if the client can spare it, and if it cannot.
const MEMORY_BYTES: usize = 32 << 20;
const MIN_MEMORY_BYTES: usize = 1 << 20;
/// The most that one batch read asks for. The next is read while this one is written back.
const BATCH_BYTES: usize = 1 << 20;
/// How many request timeouts a write-back may take: enough to lose a bookie and its replacement.
const TIMEOUTS_OF_PATIENCE: u32 = 3;

/// Returns the closed ledger.
pub(crate) async fn recover(
    cluster: &Arc<Cluster>,
    ledger: Versioned<LedgerMetadata>,
    keys: &Keys,
) -> Result<Versioned<LedgerMetadata>> {
    let begin = |ledger: &mut _| {
        transition::begin_recovery(ledger);
        Ok(())
    };
    let ledger = cluster.update(ledger, begin).await?;
    if ledger.value.is_closed() {
        return Ok(ledger);
    }
    match find_end(cluster, &ledger.value, keys).await {
        Ok((fragments, end, replication)) => {
            let close = |ledger: &mut _| {
                transition::end_recovery(ledger, &fragments, end);
                Ok(())
            };
            let closed = cluster.update(ledger, close).await?;
            // A bookie that is merely the last to answer is not waited for, and not marked.
            replication.mark_given_up().await;
            Ok(closed)
        }
        // Someone else may have closed or deleted it meanwhile.
        Err(error) => {
            let ledger = cluster.reread(&ledger.value).await?;
            if ledger.value.is_closed() { Ok(ledger) } else { Err(error) }
        }
    }
}

async fn find_end(
    cluster: &Arc<Cluster>,
    metadata: &LedgerMetadata,
    keys: &Keys,
) -> Result<(Vec<Fragment>, LedgerState, Replication)> {
    let first = survey(cluster, metadata, keys, Question::Fence).await?;
    let mut tail = Tail::new(cluster, metadata, keys, first);
    let fragments = tail.rewrite().await.map_err(|error| match error {
        Error::NoAckQuorum { ledger, reason, .. } => Error::BookiesUnavailable { ledger, reason },
        error => error,
    })?;
    let last_entry = tail.scan.head().checked_sub(1);
    let length = match (tail.ledger_bytes, last_entry) {
        (Some(length), _) => length,
        (None, Some(entry)) => length_through(cluster, metadata, keys, entry).await?,
        (None, None) => 0,
    };
    Ok((fragments, LedgerState::Closed { last_entry, length }, tail.replication))
}

/// The entries past the last one that is known to be confirmed.
struct Tail<'a> {
    cluster: &'a Cluster,
    metadata: &'a LedgerMetadata,
    keys: &'a Keys,
    striping: Quorum,
    /// The writer's last ensemble.
    sources: Vec<Connection>,
    /// Tags count entries from here, which leaves room in them for a place.
    origin: EntryId,
    singles: Mailbox,
    batches: Mailbox,
    scan: Scan,
    has_ended: bool,
    /// The ledger's length through the last entry found.
    ledger_bytes: Option<u64>,
    replication: Replication,
    /// The entries just below the scan's head, which `reservation` covers.
    held: Backlog<()>,
    reservation: Option<Reservation>,
}

impl<'a> Tail<'a> {
    fn new(
        cluster: &'a Arc<Cluster>,
        metadata: &'a LedgerMetadata,
        keys: &'a Keys,
        first: EntryId,
    ) -> Self {
        let (striping, ensemble) = (metadata.quorum, &metadata.last_fragment().ensemble);
        let timeout = cluster.settings.transport.request_timeout;
        let patience = timeout.saturating_mul(TIMEOUTS_OF_PATIENCE);
        let route = Route::Recovery;
        let mut scan = Scan::new(striping, first, cluster.settings.recovery_batch_size);
        for bookie in cluster.health.unbatched() {
            if let Some(index) = ensemble.iter().position(|member| *member == bookie) {
                scan.forgo_batches(index);
            }
        }
        Self {
            cluster,
            metadata,
            keys,
            striping,
            sources: ensemble.iter().map(|id| cluster.pool.connection(id, Version::V3)).collect(),
            origin: first,
            singles: Mailbox::default(),
            batches: Mailbox::default(),
            scan,
            has_ended: false,
            ledger_bytes: None,
            replication: Replication::new(cluster.clone(), metadata, first, route, patience),
            held: Backlog::new(),
            reservation: None,
        }
    }

    /// Gets every entry up to the end onto an ack quorum. Returns the fragments that this took.
    async fn rewrite(&mut self) -> Result<Vec<Fragment>> {
        let mut fragments = Vec::new();
        let (mut singles, mut batches) = (Vec::new(), Vec::new());
        loop {
            self.take_verdicts()?;
            self.write_back()?;
            if self.has_ended && !self.replication.machine.has_unconfirmed() {
                return Ok(fragments);
            }
            self.ask();
            tokio::select! {
                biased;
                event = self.replication.wait() => {
                    if let Some(fragment) = event? {
                        fragments.push(fragment.clone());
                        self.replication.adopt(fragment);
                    }
                }
                () = self.batches.receive(&mut batches), if !self.has_ended => {
                    batches.drain(..).for_each(|delivery| self.record_batch(delivery));
                }
                () = self.singles.receive(&mut singles), if !self.has_ended => {
                    for Delivery { tag, outcome } in singles.drain(..) {
                        let (entry, index) = self.untag(tag);
                        let is_dropped =
                            matches!(outcome, Outcome::Failed { error: bursar_transport::Error::NoRoom { .. }, .. });
                        if is_dropped || !self.scan.has_room(entry, self.free_bytes()) {
                            self.scan.record_dropped(entry, index);
                        } else {
                            self.scan.record(entry, index, || sound_copy(self.keys, entry, outcome));
                        }
                    }
                }
            }
        }
    }

    fn memory_bytes(&self) -> usize {
        self.reservation.as_ref().map_or(0, Reservation::num_permits).max(MIN_MEMORY_BYTES)
    }

    fn free_bytes(&self) -> usize {
        self.memory_bytes().saturating_sub(self.held.bytes())
    }

    fn ask(&mut self) {
        if self.reservation.is_none() && self.held.bytes() > MIN_MEMORY_BYTES / 16 {
            self.reservation = self.cluster.memory.try_reserve_spare(MEMORY_BYTES);
        }
        self.singles.set_limit(self.memory_bytes());
        let free_bytes = self.free_bytes();
        if self.has_ended || free_bytes == 0 {
            return;
        }
        let batch_bytes = BATCH_BYTES.min(free_bytes.div_ceil(2));
        if let Some(index) = self.scan.next_batch() {
            self.ask_batch(index, batch_bytes);
        }
        for index in self.scan.take_dropped() {
            self.ask_single(self.scan.head(), index);
        }
        while let Some(entry) = self.scan.next_to_ask(free_bytes - batch_bytes) {
            self.striping.write_set(entry).for_each(|index| self.ask_single(entry, index));
        }
    }

    fn ask_single(&self, entry: EntryId, index: usize) {
        let (ledger, fence) = (self.keys.ledger, Some(self.keys.master));
        let op = Op::Read { ledger, entry: Some(entry), fence };
        self.sources[index].send(op, true, &self.singles, self.tag(entry, index));
    }

    fn ask_batch(&self, index: usize, bytes: usize) {
        let (settings, first) = (&self.cluster.settings, self.scan.head());
        let op = Op::BatchRead {
            ledger: self.keys.ledger,
            first: Some(first),
            request_id: 0,
            max_count: settings.recovery_batch_size as u32,
            max_bytes: bytes.min(settings.transport.max_frame_bytes) as u64,
            fence: None,
        };
        let bookie = &self.metadata.last_fragment().ensemble[index];
        let connection = self.cluster.pool.side_connection(bookie, Version::V2);
        connection.send(op, true, &self.batches, self.tag(first, index));
    }

    fn record_batch(&mut self, Delivery { tag, outcome }: Delivery) {
        let (first, index) = self.untag(tag);
        let copies = sound_run(self.keys, first, outcome);
        if let Err(Fault::NoReply(bursar_transport::Error::Lost(_))) = copies {
            let bookie = &self.metadata.last_fragment().ensemble[index];
            self.cluster.health.note_lost_batch(bookie, Instant::now());
        }
        self.scan.record_batch(first, index, copies);
    }

    fn tag(&self, entry: EntryId, index: usize) -> u64 {
        (entry - self.origin) * self.sources.len() as u64 + index as u64
    }

    fn untag(&self, tag: u64) -> (EntryId, usize) {
        let places = self.sources.len() as u64;
        (self.origin + tag / places, (tag % places) as usize)
    }

    fn take_verdicts(&mut self) -> Result<()> {
        let (ledger, key, start) = (self.keys.ledger, self.keys.master, self.position());
        let mut found = OpenBatch::new(start, 0, ());
        while !self.has_ended
            && let Some(verdict) = self.scan.next_verdict()
        {
            match verdict {
                Verdict::Found(Recovered { body, ledger_bytes }) => {
                    self.ledger_bytes = Some(ledger_bytes);
                    let (entry, body) = (self.scan.head() - 1, &body[..]);
                    let (recovery, deferred_sync) = (true, false);
                    found.push(Op::Add { ledger, entry, key, body, recovery, deferred_sync }, true);
                }
                Verdict::End => self.has_ended = true,
                Verdict::Unknown(faults) => {
                    return Err(fault::unreadable(self.metadata, self.scan.head(), &faults));
                }
            }
        }
        if self.scan.head() > start.entry {
            self.held.extend(vec![found], self.position());
        }
        Ok(())
    }

    fn position(&self) -> Position {
        Position { entry: self.scan.head(), ledger_bytes: self.ledger_bytes.unwrap_or(0) }
    }

    fn write_back(&mut self) -> Result<()> {
        let now = Instant::now();
        self.replication.machine.extend_to(self.scan.head(), now);
        self.replication.forgive_failing(true, now);
        self.held.drop_below(self.replication.machine.oldest_needed());
        let (ledger, striping) = (self.keys.ledger, self.striping);
        self.replication.act(now, |shipment| self.held.ship(ledger, striping, shipment))
    }
}

/// Reads the length from a confirmed entry, since no header that was seen so far need have it.
async fn length_through(
    cluster: &Cluster,
    metadata: &LedgerMetadata,
    keys: &Keys,
    entry: EntryId,
) -> Result<u64> {
    let op = Op::Read { ledger: keys.ledger, entry: Some(entry), fence: None };
    let ask = |index: usize| {
        let bookie = &metadata.fragment_of(entry).ensemble[index];
        let reply = cluster.pool.connection(bookie, Version::V3).call(op, true);
        async move { (index, reply.await) }
    };
    let mut replies: FuturesUnordered<_> = metadata.quorum.write_set(entry).map(ask).collect();
    let mut faults = Vec::new();
    while let Some((index, reply)) = replies.next().await {
        let reply = reply.map_err(Fault::NoReply);
        match reply.and_then(|frame| sound_copy(keys, entry, Outcome::Replied(frame))) {
            Ok(copy) => return Ok(copy.ledger_bytes),
            Err(fault) => faults.push((index, fault)),
        }
    }
    Err(fault::unreadable(metadata, entry, &faults))
}

fn sound_copy(keys: &Keys, entry: EntryId, outcome: Outcome) -> Result<Recovered, Fault> {
    let frame = Fault::check(outcome)?;
    let Reply::Read { body, .. } = frame.response().reply else { return Err(Fault::BadCopy) };
    verified(keys, entry, &frame, body)
}

/// A batch's entries, up to the first bad one.
fn sound_run(keys: &Keys, first: EntryId, outcome: Outcome) -> Result<Vec<Recovered>, Fault> {
    let frame = Fault::check(outcome)?;
    let Reply::BatchRead { entries, .. } = frame.response().reply else {
        return Err(Fault::BadCopy);
    };
    let copies = entries.iter().zip(first..).map(|(body, id)| verified(keys, id, &frame, body));
    Ok(copies.map_while(Result::ok).collect())
}

fn verified(keys: &Keys, entry: EntryId, frame: &Frame, body: &[u8]) -> Result<Recovered, Fault> {
    let ledger_bytes = keys.verify(body, Some(entry))?.0.ledger_bytes;
    Ok(Recovered { body: frame.share(body), ledger_bytes })
}
