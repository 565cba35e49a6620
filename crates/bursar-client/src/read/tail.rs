//! Follows an open ledger. It has no task: polling the stream drives it.
//!
//! While it is behind the last add confirmed, it reads as any reader does. Once it has caught up,
//! it waits on long polls and on a watch of the metadata, which alone tells of a change of bookies,
//! a close or a deletion.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bursar_metadata::{LedgerMetadata, Versioned};
use bursar_protocol::{EntryId, MAX_ID, Op, Reply};
use bursar_transport::{Connection, Delivery, Mailbox, Outcome, Version};
use futures::stream::{self, BoxStream, Fuse, FusedStream};
use futures::{Stream, StreamExt};
use tokio::time::Instant;

use super::meter::Meter;
use super::polls::{FIRST_PAUSE, MAX_PAUSE, Polls, Question};
use super::{Entries, Entry, Reader};
use crate::alarm::Alarm;
use crate::fault::{self, Fault};
use crate::survey::reported_lac;
use crate::{Error, ErrorKind, Result};

/// A ledger's entries in order, each once it is confirmed, from [`Reader::tail`].
///
/// It ends after the last entry of a closed ledger. It waits out bookies and metadata stores that
/// are away, for as long as it takes, and also a writer that has died:
/// [recovering](crate::OpenLedger::recover) the ledger ends that wait. It fails, and then ends, if
/// the ledger is deleted, an entry is damaged on all of its bookies, or the client is closed.
///
/// Dropping a pending `next()` loses nothing, so it may be used in `select!` or under a timeout.
#[must_use = "nothing is read until this is polled"]
pub struct Tail(Fuse<BoxStream<'static, Result<Entry>>>);

impl Tail {
    pub(super) fn new(reader: Reader, from: EntryId) -> Self {
        let follower = Follower {
            changes: reader.0.cluster.metadata.watch_ledger(reader.id()),
            reader,
            next: from.min(MAX_ID),
            backlog: None,
            retry_pause: FIRST_PAUSE,
            listener: None,
        };
        let entries = stream::try_unfold(Box::new(follower), |mut follower| async move {
            Ok(follower.next_entry().await?.map(|entry| (entry, follower)))
        });
        Self(entries.boxed().fuse())
    }
}

impl Stream for Tail {
    type Item = Result<Entry>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.0.poll_next_unpin(context)
    }
}

impl FusedStream for Tail {
    fn is_terminated(&self) -> bool {
        self.0.is_terminated()
    }
}

impl fmt::Debug for Tail {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tail").finish_non_exhaustive()
    }
}

struct Follower {
    reader: Reader,
    next: EntryId,
    changes: BoxStream<'static, bursar_metadata::Result<Option<Versioned<LedgerMetadata>>>>,
    /// Confirmed entries from `next` on, and where they end.
    backlog: Option<(Entries, EntryId)>,
    retry_pause: Duration,
    listener: Option<Listener>,
}

impl Follower {
    async fn next_entry(&mut self) -> Result<Option<Entry>> {
        loop {
            let found = if self.backlog.is_some() {
                self.catch_up().await?
            } else {
                let view = self.reader.view();
                if self.next < view.confirmed {
                    self.backlog =
                        Some((self.reader.read(self.next..view.confirmed), view.confirmed));
                    continue;
                }
                if view.metadata.is_closed() {
                    return Ok(None);
                }
                self.await_news(view.metadata).await?
            };
            if found.is_some() {
                (self.next, self.retry_pause) = (self.next + 1, FIRST_PAUSE);
                return Ok(found);
            }
        }
    }

    async fn catch_up(&mut self) -> Result<Option<Entry>> {
        let (entries, end) = self.backlog.as_mut().expect("the caller has checked");
        let read = match &mut self.listener {
            // The first bookie to report an entry may be the one outside its ack quorum, with the
            // entry itself close behind in another's reply.
            Some(listener) if *end == self.next + 1 => tokio::select! {
                biased;
                () = poll_fn(|context| listener.poll_wait(context)) => {
                    let found = listener.take_in(&self.reader, self.next)?;
                    self.backlog.take_if(|_| found.is_some());
                    return Ok(found);
                }
                read = entries.next() => read,
            },
            _ => entries.next().await,
        };
        match read {
            Some(Ok(entry)) => return Ok(Some(entry)),
            Some(Err(error)) => {
                self.outlast(error)?;
                tokio::time::sleep(self.retry_pause).await;
                self.retry_pause = (self.retry_pause * 2).min(MAX_PAUSE);
            }
            None => {}
        }
        self.backlog = None;
        Ok(None)
    }

    /// Returns once the reader's view may have changed, with the next entry if that came along.
    async fn await_news(&mut self, metadata: Arc<LedgerMetadata>) -> Result<Option<Entry>> {
        self.listener.take_if(|listener| !listener.suits(&metadata));
        let listener = self.listener.get_or_insert_with(|| Listener::new(&self.reader, metadata));
        listener.ask(&self.reader, self.next);
        tokio::select! {
            biased;
            change = self.changes.next() => {
                match change.ok_or(Error::ClientClosed)? {
                    Ok(Some(ledger)) => drop(self.reader.adopt(ledger)?),
                    Ok(None) => return Err(Error::NoSuchLedger { ledger: self.reader.id() }),
                    Err(error) => self.outlast(error.into())?,
                }
                Ok(None)
            }
            () = poll_fn(|context| listener.poll_wait(context)) => {
                let found = listener.take_in(&self.reader, self.next)?;
                if found.is_none() {
                    self.check_refusals().await?;
                }
                Ok(found)
            }
        }
    }

    /// Fails if the next entry's bookies keep refusing. The entry may not exist yet, so a writer
    /// gets the time to replace them, and the metadata has the last word.
    async fn check_refusals(&mut self) -> Result<()> {
        let Some(listener) = &self.listener else { return Ok(()) };
        let grace = self.reader.0.cluster.settings.append_timeout;
        let Some(faults) = listener.polls.lasting_refusals(grace, Instant::now()) else {
            return Ok(());
        };
        let latest = match self.reader.reload().await {
            Ok(latest) => latest,
            Err(error) => return self.outlast(error),
        };
        // A confirmed entry is left to an ordinary read, which knows of older ensembles.
        let is_confirmed = self.reader.last_confirmed() >= Some(self.next);
        if is_confirmed || latest.is_closed() || !listener.suits(&latest) {
            return Ok(());
        }
        Err(fault::unreadable(&latest, self.next, &faults))
    }

    /// Lets an error pass if waiting can cure it.
    fn outlast(&self, error: Error) -> Result<()> {
        if error.kind() != ErrorKind::Unavailable {
            return Err(error);
        }
        if self.retry_pause == FIRST_PAUSE {
            tracing::warn!(ledger = self.reader.id(), %error, "tailing is held up");
        }
        Ok(())
    }
}

/// Connects [`Polls`] to one ensemble and the clock.
struct Listener {
    metadata: Arc<LedgerMetadata>,
    polls: Polls,
    connections: Vec<Connection>,
    mailbox: Mailbox,
    deliveries: Vec<Delivery>,
    alarm: Alarm,
}

impl Listener {
    fn new(reader: &Reader, metadata: Arc<LedgerMetadata>) -> Self {
        let connect = |bookie| reader.0.cluster.pool.side_connection(bookie, Version::V3);
        Self {
            polls: Polls::new(metadata.quorum, Instant::now()),
            connections: metadata.last_fragment().ensemble.iter().map(connect).collect(),
            metadata,
            mailbox: Mailbox::default(),
            deliveries: Vec::new(),
            alarm: Alarm::new(),
        }
    }

    fn suits(&self, metadata: &Arc<LedgerMetadata>) -> bool {
        Arc::ptr_eq(&self.metadata, metadata)
            || self.metadata.last_fragment() == metadata.last_fragment()
    }

    fn ask(&mut self, reader: &Reader, wanted: EntryId) {
        let (ledger, now) = (reader.id(), Instant::now());
        while let Some((index, question)) = self.polls.next_ask(wanted, now) {
            let op = match question {
                Question::LastConfirmed => Op::ReadLac { ledger },
                Question::Poll { entry, wait } => Op::LongPoll {
                    ledger,
                    entry: None,
                    previous_lac: entry.checked_sub(1),
                    // Idle polls run out on the full second, so a bookie renews them in bulk.
                    timeout_ms: wait.map(|wait| {
                        wait.as_millis() as u64 - reader.0.cluster.env.unix_millis() % 1000
                    }),
                    piggyback: true,
                },
            };
            self.connections[index].send(op, false, &self.mailbox, index as u64);
        }
        self.alarm.set(self.polls.deadline());
    }

    fn poll_wait(&mut self, context: &mut Context<'_>) -> Poll<()> {
        match self.mailbox.poll_receive(context, &mut self.deliveries) {
            Poll::Pending => self.alarm.poll(context),
            ready => ready,
        }
    }

    /// Passes what the bookies have reported to `reader`. Returns `wanted` if one has sent it.
    fn take_in(&mut self, reader: &Reader, wanted: EntryId) -> Result<Option<Entry>> {
        let (now, mut found) = (Instant::now(), None);
        for Delivery { tag, outcome } in self.deliveries.drain(..) {
            let lac = match self.polls.question(tag as usize) {
                Question::LastConfirmed => reported_lac(&reader.0.keys, outcome),
                Question::Poll { .. } => polled_lac(reader, outcome, wanted, &mut found),
            };
            match lac {
                Ok(lac) => reader.learn(lac),
                Err(Fault::NoReply(bursar_transport::Error::Closed)) => {
                    return Err(Error::ClientClosed);
                }
                Err(Fault::NoReply(_)) => {
                    let bookie = &self.metadata.last_fragment().ensemble[tag as usize];
                    reader.0.cluster.health.note_failure(bookie, now);
                }
                Err(_) => {}
            }
            self.polls.answered(tag as usize, lac, now);
        }
        Meter::count(&found, &reader.0.cluster.metrics);
        Ok(found)
    }
}

/// The last add confirmed in a long poll's reply. A sound copy of `wanted` goes to `found`; a bad
/// one is left out, and then read around.
fn polled_lac(
    reader: &Reader,
    outcome: Outcome,
    wanted: EntryId,
    found: &mut Option<Entry>,
) -> Result<Option<EntryId>, Fault> {
    let frame = Fault::check(outcome)?;
    let Reply::Read { entry, body, max_lac, .. } = frame.response().reply else {
        return Err(Fault::BadCopy);
    };
    let lac = max_lac.flatten();
    if found.is_none()
        && entry == Some(wanted)
        && lac >= entry
        && let Ok((_, payload)) = reader.0.keys.verify(body, entry)
    {
        *found = Some(Entry { id: wanted, payload: frame.share(payload) });
    }
    Ok(lac)
}
