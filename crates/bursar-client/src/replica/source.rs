use std::ops::Range;

use bursar_metadata::BookieId;
use bursar_protocol::{EntryId, Op, Reply};
use bursar_transport::{Delivery, Frame, Mailbox, Version};
use tokio::time::Instant;

use super::{Replicas, Run};
use crate::Result;
use crate::fault::{self, Fault};
use crate::inspect::ask;

/// The most single reads that are in flight for one run.
const MAX_WINDOW: usize = 1024;
/// Keeps the adds of a run of tiny entries within a bookie's queue.
const MAX_BATCH: u64 = 4096;
const NO_ROOM: Fault = Fault::NoReply(bursar_transport::Error::NoRoom { bytes: 0 });

/// Reads the entries that one place of a fragment should hold, from chosen members.
#[derive(Debug)]
pub struct Source<'a> {
    replicas: &'a Replicas<'a>,
    ensemble: &'a [BookieId],
    place: usize,
    /// The places to ask. One that fails goes to the back.
    order: Vec<usize>,
    entries: Range<EntryId>,
    /// How many single reads to send at once.
    window: usize,
}

impl Replicas<'_> {
    /// The share of `place` in `entries`, which lie in one fragment. It is read from the places in
    /// `order`, except that bookies which have lately failed are asked last.
    pub fn source(
        &self,
        place: usize,
        entries: Range<EntryId>,
        mut order: Vec<usize>,
    ) -> Source<'_> {
        let ensemble = &self.ledger.fragment_of(entries.start).ensemble;
        let suspects = self.cluster.health.suspects();
        order.sort_by_key(|&at| suspects.contains(&ensemble[at]));
        Source { replicas: self, ensemble, place, order, entries, window: 1 }
    }
}

impl Source<'_> {
    /// The next entry to be read, unless that was all.
    pub fn next_entry(&self) -> Option<EntryId> {
        self.wanted().next()
    }

    /// Passes over the entries below `entry`.
    pub fn skip_to(&mut self, entry: EntryId) {
        self.entries.start = self.entries.start.max(entry);
    }

    /// The next entries: about `max_bytes` of them at most, but at least one. An error is about
    /// [`Self::next_entry`], which every member that may be asked has failed to produce.
    pub async fn read(&mut self, max_bytes: usize) -> Result<Option<Run>> {
        let Some(first) = self.next_entry() else { return Ok(None) };
        let (Replicas { cluster, ledger, .. }, mut faults) = (self.replicas, Vec::new());
        for from in self.holders(first).collect::<Vec<_>>() {
            match self.read_from(from, first, max_bytes).await {
                Ok(run) => {
                    self.skip_to(run.end());
                    return Ok(Some(run));
                }
                Err(fault) => {
                    if fault.is_passing() {
                        cluster.health.note_failure(&self.ensemble[from], Instant::now());
                    }
                    self.order.sort_by_key(|&at| at == from);
                    faults.push((from, fault));
                }
            }
        }
        Err(fault::unreadable(ledger, first, &faults))
    }

    fn wanted(&self) -> impl Iterator<Item = EntryId> + use<> {
        self.replicas.ledger.quorum.share(self.place, self.entries.clone())
    }

    fn holders(&self, entry: EntryId) -> impl Iterator<Item = usize> {
        let quorum = self.replicas.ledger.quorum;
        self.order.iter().copied().filter(move |&at| quorum.next_held(at, entry) == entry)
    }

    async fn read_from(&mut self, from: usize, first: EntryId, bytes: usize) -> Result<Run, Fault> {
        let (Replicas { cluster, ledger, .. }, bookie) = (self.replicas, &self.ensemble[from]);
        if !ledger.quorum.is_striped() && !cluster.health.unbatched().contains(bookie) {
            match self.read_batch(bookie, first, bytes).await {
                Err(Fault::NoReply(bursar_transport::Error::Lost(_))) => {
                    cluster.health.note_lost_batch(bookie, Instant::now());
                }
                outcome => return outcome,
            }
        }
        let mut outcome = self.read_singly(from, bytes, self.window).await;
        if let Err(Fault::NoReply(bursar_transport::Error::NoRoom { .. })) = outcome {
            // A lone reply always finds room.
            outcome = self.read_singly(from, bytes, 1).await;
        }
        self.window = outcome.as_ref().map_or(1, |run| {
            let fit = bytes / (run.stored_bytes / run.count());
            (4 * run.count()).min(fit).clamp(1, MAX_WINDOW)
        });
        outcome
    }

    async fn read_batch(
        &self,
        bookie: &BookieId,
        first: EntryId,
        bytes: usize,
    ) -> Result<Run, Fault> {
        let cluster = &self.replicas.cluster;
        let op = Op::BatchRead {
            ledger: self.replicas.keys.ledger,
            first: Some(first),
            request_id: 0,
            max_count: (self.entries.end - first).min(MAX_BATCH) as u32,
            max_bytes: bytes.clamp(1, cluster.settings.transport.max_frame_bytes) as u64,
            fence: None,
        };
        let frame = ask(&cluster.pool.side_connection(bookie, Version::V2), op).await?;
        cluster.health.note_batch(bookie);
        let mut run = Run::default();
        if let Reply::BatchRead { entries, .. } = frame.response().reply {
            let mut bodies = entries.iter().zip(self.wanted());
            let _ = bodies.try_for_each(|(body, entry)| self.accept(&mut run, entry, &frame, body));
        }
        if run.count() == 0 { Err(Fault::BadCopy) } else { Ok(run) }
    }

    /// Asks `from` for the first entry, and the best holder for each of the rest. The run ends at
    /// the first that fails, or for whose reply there was no room.
    async fn read_singly(&self, from: usize, bytes: usize, window: usize) -> Result<Run, Fault> {
        let Replicas { cluster, keys, .. } = self.replicas;
        let connect = |bookie| cluster.pool.connection(bookie, Version::V2);
        let connections: Vec<_> = self.ensemble.iter().map(connect).collect();
        let (mailbox, mut asked) = (Mailbox::default(), Vec::new());
        mailbox.set_limit(2 * bytes);
        for (entry, tag) in self.wanted().take(window).zip(0..) {
            let Some(at) = (if tag == 0 { Some(from) } else { self.holders(entry).next() }) else {
                break;
            };
            let op = Op::Read { ledger: keys.ledger, entry: Some(entry), fence: None };
            connections[at].send(op, false, &mailbox, tag);
            asked.push(entry);
        }
        let mut replies: Vec<Option<Result<Frame, Fault>>> = asked.iter().map(|_| None).collect();
        let (mut run, mut deliveries, mut held_bytes) = (Run::default(), Vec::new(), 0);
        for (index, &entry) in asked.iter().enumerate() {
            while replies[index].is_none() {
                mailbox.receive(&mut deliveries).await;
                for Delivery { tag, outcome } in deliveries.drain(..) {
                    let reply = Fault::check(outcome);
                    held_bytes += reply.as_ref().map_or(0, |frame| body_of(frame).len());
                    let has_room = tag == 0 || held_bytes <= 2 * bytes;
                    replies[tag as usize] = Some(if has_room { reply } else { Err(NO_ROOM) });
                }
            }
            let reply = replies[index].take().expect("it has just been waited for");
            match reply.and_then(|frame| self.accept(&mut run, entry, &frame, body_of(&frame))) {
                Ok(()) => {}
                Err(_) if index > 0 => break,
                Err(fault) => return Err(fault),
            }
        }
        Ok(run)
    }

    fn accept(
        &self,
        run: &mut Run,
        entry: EntryId,
        frame: &Frame,
        body: &[u8],
    ) -> Result<(), Fault> {
        run.payload_bytes += self.replicas.keys.verify(body, Some(entry))?.1.len();
        run.stored_bytes += body.len();
        run.entries.push((entry, frame.share(body)));
        Ok(())
    }
}

fn body_of(frame: &Frame) -> &[u8] {
    if let Reply::Read { body, .. } = frame.response().reply { body } else { &[] }
}
