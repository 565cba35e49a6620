//! One bookie's copy of a ledger at a time, for tools that check or move copies.
//!
//! Entries travel as their writer encoded them, so a copy is the same byte for byte. Nothing here
//! changes metadata, or counts against the client's memory cap.

mod source;

use std::fmt;
use std::sync::Arc;

use bursar_metadata::{BookieId, LedgerMetadata, Metadata};
use bursar_protocol::{EntryId, Op, Request, Status, Wire};
use bursar_runtime::Env;
use bursar_transport::{Delivery, Mailbox, Outcome, Version};
use bytes::Bytes;
use futures::future::join_all;
use tokio::time::Instant;

pub use self::source::Source;
use crate::cluster::Cluster;
use crate::fault::{Fault, describe};
use crate::inspect::{ask, unavailable};
use crate::keys::Keys;
use crate::survey::reported_lac;
use crate::{Client, Error, Result};

/// What a version 2 add has besides its entry.
const ADD_OVERHEAD_BYTES: usize = 28;

impl Client {
    /// The client's metadata session.
    pub fn metadata_store(&self) -> &Metadata {
        &self.0.metadata
    }

    /// The client's network, tasks and clock.
    pub fn env(&self) -> &Env {
        &self.0.env
    }

    /// The copies of `ledger`, with the password in its metadata.
    pub fn replicas<'a>(&self, ledger: &'a LedgerMetadata) -> Result<Replicas<'a>> {
        Ok(Replicas {
            cluster: self.0.clone(),
            ledger,
            keys: Keys::new(ledger, ledger.password())?,
        })
    }
}

/// Reads and writes one ledger's copies.
pub struct Replicas<'a> {
    cluster: Arc<Cluster>,
    ledger: &'a LedgerMetadata,
    keys: Keys,
}

/// Entries whose digests have been verified, rising.
#[derive(Default)]
pub struct Run {
    entries: Vec<(EntryId, Bytes)>,
    stored_bytes: usize,
    payload_bytes: usize,
}

impl Run {
    /// How many there are.
    pub fn count(&self) -> usize {
        self.entries.len()
    }

    /// The id after the last of them.
    pub fn end(&self) -> EntryId {
        self.entries.last().map_or(0, |(entry, _)| entry + 1)
    }

    /// Their size, with headers and digests.
    pub fn stored_bytes(&self) -> usize {
        self.stored_bytes
    }

    /// Their payloads' size.
    pub fn payload_bytes(&self) -> usize {
        self.payload_bytes
    }
}

impl Replicas<'_> {
    /// Sends `run` to `bookie` at once, past any fence. The future ends when all of it is synced
    /// there. A read-only bookie takes it only with `high_priority`.
    pub fn store(
        &self,
        bookie: &BookieId,
        run: Run,
        high_priority: bool,
    ) -> impl Future<Output = Result<()>> + Send + use<> {
        let (ledger, key, mut unanswered) = (self.keys.ledger, self.keys.master, run.count());
        let mut frames = Vec::with_capacity(run.stored_bytes + unanswered * ADD_OVERHEAD_BYTES);
        for (entry, body) in &run.entries {
            let (entry, recovery, deferred_sync) = (*entry, true, false);
            let op = Op::Add { ledger, entry, key, body, recovery, deferred_sync };
            Request { wire: Wire::V2 { version: 2 }, high_priority, op }.encode(&mut frames);
        }
        let (cluster, bookie, mailbox) = (self.cluster.clone(), bookie.clone(), Mailbox::default());
        let ids = run.entries.iter().map(|(entry, _)| *entry);
        let connection = cluster.pool.connection(&bookie, Version::V2);
        connection.send_adds(ledger, ids, frames.into(), &mailbox, 0);
        async move {
            let mut deliveries = Vec::new();
            while unanswered > 0 {
                mailbox.receive(&mut deliveries).await;
                for Delivery { outcome, .. } in deliveries.drain(..) {
                    unanswered -= match outcome {
                        Outcome::Added(entries) => entries.len(),
                        other => Fault::check(other).map(|_| 1).map_err(|fault| {
                            cluster.health.note_failure(&bookie, Instant::now());
                            unavailable(&bookie, fault)
                        })?,
                    };
                }
            }
            Ok(())
        }
    }

    /// The entries below this are confirmed, going by whichever members of the last ensemble
    /// answer. Unlike a reader, it makes do with one, since it may fall short anyway.
    pub async fn confirmed_end(&self) -> Result<EntryId> {
        let (ledger, fragment) = (self.keys.ledger, self.ledger.last_fragment());
        let ask_member = |bookie| async move {
            let connection = self.cluster.pool.connection(bookie, Version::V3);
            match ask(&connection, Op::ReadLac { ledger }).await {
                Ok(frame) => reported_lac(&self.keys, Outcome::Replied(frame)),
                Err(fault) if fault.is_absent() => Ok(None),
                Err(fault) => Err(fault),
            }
        };
        let answers = join_all(Vec::from_iter(fragment.ensemble.iter().map(ask_member))).await;
        let lac = answers.iter().flatten().max().copied().flatten();
        let faults = answers.into_iter().enumerate().filter_map(|(at, it)| Some((at, it.err()?)));
        let faults: Vec<_> = faults.collect();
        // The one that has nothing to tell may be the one that has lost it all.
        if lac.is_none() && faults.iter().any(|(_, fault)| fault.is_passing() || fault.is_denial())
        {
            let reason = describe(&fragment.ensemble, &faults);
            return Err(Error::BookiesUnavailable { ledger, reason });
        }
        Ok(lac.map_or(0, |lac| lac + 1).max(fragment.first_entry))
    }

    /// Whether `bookie` either has `entry`, or knows that it never acknowledged it.
    pub async fn vouches_for(&self, bookie: &BookieId, entry: EntryId) -> Result<bool> {
        let op = Op::Read { ledger: self.keys.ledger, entry: Some(entry), fence: None };
        match ask(&self.cluster.pool.connection(bookie, Version::V2), op).await {
            Err(Fault::Refused(Status::Io | Status::Unknown)) => Ok(false),
            Err(fault) if !fault.is_absent() => Err(unavailable(bookie, fault)),
            _ => Ok(true),
        }
    }
}

impl fmt::Debug for Replicas<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Replicas").field(&self.ledger.id).finish()
    }
}

impl fmt::Debug for Run {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Run({} entries below {})", self.count(), self.end())
    }
}
