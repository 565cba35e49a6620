//! Takes a ledger from its writer, finds its end and closes it.
//!
//! 1. Mark it as in recovery, which stops the writer from changing the ensemble.
//! 2. Fence that ensemble, and learn which entries are certainly confirmed.
//! 3. Read on from there. Every read fences too, so no bookie says "absent" and takes the entry
//!    afterwards.
//! 4. Write each entry found back to an ack quorum, byte for byte. A recomputed last add confirmed
//!    could show readers an entry that a rival recovery then closes the ledger before.
//! 5. Store the end, together with any bookies replaced in step 4. Until then those changes stay in
//!    memory, so that every recovery reads from the bookies that the writer wrote to.
//!
//! Any number of recoveries may run at once, and one may stop at any point.

mod scan;

use std::collections::VecDeque;
use std::sync::Arc;

use bursar_metadata::{Fragment, LedgerMetadata, LedgerState, Quorum, Versioned};
use bursar_protocol::{EntryId, Op, Reply};
use bursar_transport::{Connection, Delivery, Mailbox, Outcome, Version};
use bytes::Bytes;
use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::time::Instant;

use self::scan::{Recovered, Scan, Verdict};
use crate::cluster::Cluster;
use crate::fault::{self, Fault};
use crate::keys::Keys;
use crate::memory::{Memory, Reservation};
use crate::replicate::{Replication, Shipment};
use crate::survey::{Question, survey};
use crate::transition::{self, is_closed};
use crate::{Error, Result};

/// For entries being read and written back, if the client can spare it, and if it cannot.
const MEMORY_BYTES: usize = 32 << 20;
const MIN_MEMORY_BYTES: usize = 1 << 20;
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
    if is_closed(&ledger.value) {
        return Ok(ledger);
    }
    match find_end(cluster, &ledger.value, keys).await {
        Ok((fragments, end)) => {
            let close = |ledger: &mut _| {
                transition::end_recovery(ledger, &fragments, end);
                Ok(())
            };
            cluster.update(ledger, close).await
        }
        // Someone else may have closed or deleted it meanwhile.
        Err(error) => {
            let ledger = cluster.ledger(keys.ledger).await?;
            if is_closed(&ledger.value) { Ok(ledger) } else { Err(error) }
        }
    }
}

async fn find_end(
    cluster: &Arc<Cluster>,
    metadata: &LedgerMetadata,
    keys: &Keys,
) -> Result<(Vec<Fragment>, LedgerState)> {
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
    Ok((fragments, LedgerState::Closed { last_entry, length }))
}

/// The entries past the last one that is known to be confirmed.
struct Tail<'a> {
    metadata: &'a LedgerMetadata,
    keys: &'a Keys,
    striping: Quorum,
    /// The writer's last ensemble.
    sources: Vec<Connection>,
    mailbox: Mailbox,
    scan: Scan,
    has_ended: bool,
    /// The ledger's length through the last entry found.
    ledger_bytes: Option<u64>,
    replication: Replication,
    /// The bodies of the entries just below the scan's head.
    held: VecDeque<Bytes>,
    held_bytes: usize,
    memory: &'a Memory,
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
        Self {
            metadata,
            keys,
            striping,
            sources: ensemble.iter().map(|id| cluster.pool.connection(id, Version::V3)).collect(),
            mailbox: Mailbox::default(),
            scan: Scan::new(striping, first),
            has_ended: false,
            ledger_bytes: None,
            replication: Replication::new(cluster.clone(), metadata, first, Version::V3, patience),
            held: VecDeque::new(),
            held_bytes: 0,
            memory: &cluster.memory,
            reservation: None,
        }
    }

    /// Gets every entry up to the end onto an ack quorum. Returns the fragments that this took.
    async fn rewrite(&mut self) -> Result<Vec<Fragment>> {
        let mut fragments = Vec::new();
        let mut deliveries = Vec::new();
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
                () = self.mailbox.receive(&mut deliveries), if !self.has_ended => {
                    deliveries.drain(..).for_each(|delivery| self.record(delivery));
                }
            }
        }
    }

    fn ask(&mut self) {
        let (ledger, fence) = (self.keys.ledger, Some(self.keys.master));
        if self.reservation.is_none() && self.held_bytes > MIN_MEMORY_BYTES / 16 {
            self.reservation = self.memory.try_reserve_spare(MEMORY_BYTES);
        }
        let reserved = self.reservation.as_ref().map_or(0, Reservation::num_permits);
        let free_bytes = reserved.max(MIN_MEMORY_BYTES).saturating_sub(self.held_bytes);
        while !self.has_ended
            && free_bytes > 0
            && let Some(entry) = self.scan.next_to_ask(free_bytes)
        {
            for index in self.striping.write_set(entry) {
                let op = Op::Read { ledger, entry: Some(entry), fence };
                let tag = entry * self.sources.len() as u64 + index as u64;
                self.sources[index].send(op, true, &self.mailbox, tag);
            }
        }
    }

    fn record(&mut self, Delivery { tag, outcome }: Delivery) {
        let places = self.sources.len() as u64;
        let (entry, index) = (tag / places, (tag % places) as usize);
        self.scan.record(entry, index, || sound_copy(self.keys, entry, outcome));
    }

    fn take_verdicts(&mut self) -> Result<()> {
        while !self.has_ended
            && let Some(verdict) = self.scan.next_verdict()
        {
            match verdict {
                Verdict::Found(Recovered { body, ledger_bytes }) => {
                    self.ledger_bytes = Some(ledger_bytes);
                    self.held_bytes += body.len();
                    self.held.push_back(body);
                }
                Verdict::End => self.has_ended = true,
                Verdict::Unknown(faults) => {
                    return Err(fault::unreadable(self.metadata, self.scan.head(), &faults));
                }
            }
        }
        Ok(())
    }

    fn write_back(&mut self) -> Result<()> {
        let (now, head) = (Instant::now(), self.scan.head());
        let machine = &mut self.replication.machine;
        machine.extend_to(head, now);
        machine.forgive_failing(true, now);
        let unneeded = self.held.len() - (head - machine.oldest_needed()) as usize;
        self.held_bytes -= self.held.drain(..unneeded).map(|body| body.len()).sum::<usize>();

        let (ledger, key) = (self.keys.ledger, self.keys.master);
        let first_held = head - self.held.len() as u64;
        self.replication.act(now, |Shipment { index, entries, connection, mailbox, tag }| {
            for entry in self.striping.share(index, entries) {
                let body = &self.held[(entry - first_held) as usize];
                let op = Op::Add { ledger, entry, key, body, recovery: true, deferred_sync: false };
                connection.send(op, true, mailbox, tag);
            }
        })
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
    let ledger_bytes = keys.verify(body, Some(entry))?.0.ledger_bytes;
    Ok(Recovered { body: frame.share(body), ledger_bytes })
}
