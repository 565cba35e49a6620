//! Copies one member's share of a fragment: a batch is read while earlier ones are being synced.

use std::ops::Range;

use bursar_client::replica::{Run, Source};
use bursar_client::{BookieId, EntryId, LedgerId, LedgerMetadata};
use futures::channel::mpsc;
use futures::{SinkExt, StreamExt};

use crate::Obstacle;
use crate::context::{Context, WRITE_BYTES};
use crate::part::Part;

/// How many of one copy's batches may queue behind the one whose acknowledgements are awaited.
const WRITES_AHEAD: usize = 6;

/// Where a copy goes.
#[derive(Clone, Copy)]
pub(crate) struct Target<'a> {
    pub bookie: &'a BookieId,
    /// Whether it must take the copy even if it is read-only.
    pub insist: bool,
}

/// What has become of the entries that could not be read.
#[derive(Default)]
pub(crate) struct Retried {
    /// About the first that still cannot.
    pub still: Option<Obstacle>,
    pub any_is_back: bool,
}

impl Context {
    /// Returns once `target` has synced the share of `part` in `entries`, with its payload bytes.
    pub async fn copy(
        &self,
        ledger: &LedgerMetadata,
        part: &Part,
        entries: Range<EntryId>,
        target: Target<'_>,
    ) -> Result<u64, Obstacle> {
        let replicas = self.client.replicas(ledger)?;
        let order = self.sources(ledger, part, target.bookie).await?;
        let (sent, mut writes) = mpsc::channel(WRITES_AHEAD);
        let send = async {
            let (mut sent, _stream) = (sent, self.streams.acquire().await);
            let mut source = replicas.source(part.place, entries, order);
            while let Some(run) = self.read_run(ledger.id, part, &mut source).await? {
                self.pay(run.stored_bytes()).await;
                let room = run.stored_bytes().min(WRITE_BYTES) as u32;
                let room = self.write_room.acquire_many(room).await;
                let (count, bytes) = (run.count(), run.payload_bytes());
                let stored = replicas.store(target.bookie, run, target.insist);
                sent.send((stored, count, bytes, room)).await.expect("the receiver outlives this");
            }
            Ok(())
        };
        // What was sent before a read failed is still seen through.
        let mut unread = Ok(());
        let send = async {
            unread = send.await;
            Ok(())
        };
        let settle = async {
            let mut copied = 0;
            while let Some((stored, count, bytes, _room)) = writes.next().await {
                stored.await.map_err(|error| not_stored(target.bookie, error))?;
                self.metrics.note_written(count, bytes);
                self.tracker.note_copied(ledger.id, bytes);
                copied += bytes as u64;
            }
            Ok::<_, Obstacle>(copied)
        };
        let ((), copied) = tokio::try_join!(biased; send, settle)?;
        unread.map(|()| copied)
    }

    /// Reads the entries of `part` at which earlier copies have failed, so that the entries before
    /// them are not copied over and over.
    pub async fn retry_unreadable(
        &self,
        ledger: &LedgerMetadata,
        part: &Part,
    ) -> Result<Retried, Obstacle> {
        let (replicas, mut retried) = (self.client.replicas(ledger)?, Retried::default());
        for entry in self.tracker.take_unreadable(ledger.id, part) {
            let anywhere = (0..ledger.quorum.ensemble).collect();
            let mut source = replicas.source(part.place, entry..entry + 1, anywhere);
            match self.read_run(ledger.id, part, &mut source).await {
                Ok(_) => retried.any_is_back = true,
                Err(obstacle) => drop(retried.still.get_or_insert(obstacle)),
            }
        }
        Ok(retried)
    }

    /// Live members in random order, which spreads the reads, then the target, then the rest.
    async fn sources(
        &self,
        ledger: &LedgerMetadata,
        part: &Part,
        target: &BookieId,
    ) -> Result<Vec<usize>, Obstacle> {
        let (registry, ensemble) = (self.registry().await?, part.ensemble(ledger));
        let mut order: Vec<_> = (0..ensemble.len()).collect();
        order.sort_by_cached_key(|&at| {
            (!registry.contains(&ensemble[at]), ensemble[at] == *target, self.client.env().random())
        });
        Ok(order)
    }

    async fn read_run(
        &self,
        id: LedgerId,
        part: &Part,
        source: &mut Source<'_>,
    ) -> Result<Option<Run>, Obstacle> {
        let Some(entry) = source.next_entry() else { return Ok(None) };
        let run = source.read(self.batch_bytes().await).await.map_err(|error| {
            self.tracker.note_unreadable(id, part, entry);
            let reason = match error {
                bursar_client::Error::Damaged { reason, .. } => format!("entry {entry}: {reason}"),
                bursar_client::Error::BookiesUnavailable { reason, .. } => reason,
                error => error.to_string(),
            };
            Obstacle::Unreadable { entry, reason: format!("no good copy can be read of {reason}") }
        })?;
        Ok(run.inspect(|run| self.metrics.note_read(run.count(), run.payload_bytes())))
    }
}

fn not_stored(bookie: &BookieId, error: bursar_client::Error) -> Obstacle {
    match error {
        bursar_client::Error::BookieUnavailable { reason, .. } => {
            Obstacle::NotStored { bookie: bookie.clone(), reason }
        }
        error => error.into(),
    }
}
