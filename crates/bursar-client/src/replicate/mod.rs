//! Copies entries to an ensemble, for a writer and for recovery alike.

mod backlog;
mod denials;
mod lane;
mod quorum;
#[cfg(test)]
mod tests;

use std::future::poll_fn;
use std::ops::Range;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use bursar_metadata::{BookieId, Fragment, LedgerMetadata};
use bursar_protocol::{EntryId, LedgerId, Reply, Status};
use bursar_transport::{Connection, Delivery, Mailbox, Outcome, Version};
use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::time::Instant;

pub(crate) use self::backlog::{Backlog, OpenBatch, Position};
use self::denials::Denials;
use self::quorum::{Action, Replicator, Seat};
use crate::alarm::Alarm;
use crate::cluster::Cluster;
use crate::fault::{self, Fault};
use crate::{Error, Result};

/// Which of a bookie's connections the adds take.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Route {
    Ordinary,
    /// Only version 3 has the flag.
    DeferredSync,
    /// Version 2 wraps an entry in the fewest bytes, so whatever any writer sent fits. Its replies
    /// name only the entry: on a writer's socket, one could pass for the fenced writer's own.
    Recovery,
}

impl Route {
    fn connection(self, cluster: &Cluster, bookie: &BookieId) -> Connection {
        match self {
            Self::Ordinary => cluster.pool.connection(bookie, Version::V2),
            Self::DeferredSync => cluster.pool.connection(bookie, Version::V3),
            Self::Recovery => cluster.pool.isolated_connection(bookie, Version::V2),
        }
    }
}

/// Entries to send to one bookie: those of `entries` that place `index` holds.
pub(crate) struct Shipment<'a> {
    pub(crate) route: Route,
    pub(crate) index: usize,
    pub(crate) entries: Range<EntryId>,
    pub(crate) connection: &'a Connection,
    pub(crate) mailbox: &'a Mailbox,
    pub(crate) tag: u64,
}

/// Connects a [`Replicator`] to bookies, placement and the clock.
pub(crate) struct Replication {
    pub(crate) machine: Replicator,
    cluster: Arc<Cluster>,
    ledger: LedgerId,
    /// The ledger as it was at the start, for placement.
    metadata: Arc<LedgerMetadata>,
    route: Route,
    ensemble: Vec<BookieId>,
    /// Bookies that the metadata names for confirmed entries that they will never be sent.
    short: Vec<BookieId>,
    denials: Denials,
    connections: Vec<Connection>,
    mailbox: Mailbox,
    deliveries: Vec<Delivery>,
    search: Option<BoxFuture<'static, Vec<(usize, BookieId)>>>,
    alarm: Alarm,
}

impl Replication {
    /// Starts at entry `first`, on the ledger's last ensemble.
    pub(crate) fn new(
        cluster: Arc<Cluster>,
        metadata: &LedgerMetadata,
        first: EntryId,
        route: Route,
        patience: Duration,
    ) -> Self {
        let ensemble = metadata.last_fragment().ensemble.clone();
        let mut machine = Replicator::new(metadata.quorum, first, patience, Instant::now());
        machine.delays_changes = cluster.settings.delay_ensemble_change;
        Self {
            machine,
            ledger: metadata.id,
            metadata: Arc::new(metadata.clone()),
            route,
            connections: ensemble.iter().map(|id| route.connection(&cluster, id)).collect(),
            ensemble,
            short: Vec::new(),
            denials: Denials::default(),
            cluster,
            mailbox: Mailbox::default(),
            deliveries: Vec::new(),
            search: None,
            alarm: Alarm::new(),
        }
    }

    pub(crate) fn ensemble(&self) -> &[BookieId] {
        &self.ensemble
    }

    pub(crate) fn connections(&self) -> &[Connection] {
        &self.connections
    }

    /// As [`Replicator::forgive_failing`], and remembers whom.
    pub(crate) fn forgive_failing(&mut self, memory_is_tight: bool, now: Instant) {
        self.machine.forgive_failing(memory_is_tight, now);
        for index in 0..self.ensemble.len() {
            if self.machine.has_forgiven(index) {
                self.give_up_copies(index);
            }
        }
    }

    fn give_up_copies(&mut self, index: usize) {
        let bookie = &self.ensemble[index];
        if self.machine.is_short(index) && !self.short.contains(bookie) {
            tracing::warn!(ledger = self.ledger, %bookie, "gave up on copies owed to a bookie");
            self.short.push(bookie.clone());
        }
    }

    /// Gives up what is still owed, and marks the ledger as under-replicated if anything was. A
    /// bookie that is up shows no other sign of such holes.
    pub(crate) async fn queue_repair(mut self) {
        (0..self.ensemble.len()).for_each(|index| self.give_up_copies(index));
        self.mark_given_up().await;
    }

    /// Marks the ledger as under-replicated, if any copies have been given up so far.
    pub(crate) async fn mark_given_up(self) {
        if self.short.is_empty() {
            return;
        }
        let Self { cluster, ledger, short, .. } = self;
        let mark = cluster.metadata.mark_underreplicated(ledger, &short);
        let marked = tokio::time::timeout(cluster.settings.transport.request_timeout, mark).await;
        if marked != Ok(Ok(())) {
            tracing::warn!(ledger, "cannot mark the ledger as under-replicated");
        }
    }

    /// Does what the machine asks. Fails once the first unconfirmed entry has waited too long.
    pub(crate) fn act(&mut self, now: Instant, mut ship: impl FnMut(Shipment<'_>)) -> Result<()> {
        self.denials.check(&self.machine, &self.ensemble)?;
        while let Some(action) = self.machine.poll(now) {
            match action {
                Action::Send { seat, entries } => ship(Shipment {
                    route: self.route,
                    index: seat.index,
                    entries,
                    connection: &self.connections[seat.index],
                    mailbox: &self.mailbox,
                    tag: seat.to_tag(),
                }),
                Action::FindSpares { places, last_resort } => {
                    let (cluster, ensemble) = (self.cluster.clone(), self.ensemble.clone());
                    let ledger = self.metadata.clone();
                    let search = async move {
                        cluster.spares(&ledger, &ensemble, places, last_resort).await
                    };
                    self.search = Some(search.boxed());
                }
                Action::GiveUp => return Err(self.no_quorum()),
            }
        }
        self.alarm.set(self.machine.deadline(now));
        Ok(())
    }

    /// Waits until there may be more to do. A fragment that it returns must be stored, and then
    /// passed to [`Replication::adopt`]. Safe to cancel.
    pub(crate) async fn wait(&mut self) -> Result<Option<Fragment>> {
        poll_fn(|context| self.poll_wait(context)).await
    }

    fn poll_wait(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Fragment>>> {
        if let Some(search) = &mut self.search
            && let Poll::Ready(spares) = search.poll_unpin(context)
        {
            self.search = None;
            return Poll::Ready(Ok(self.propose(spares)));
        }
        if self.mailbox.poll_receive(context, &mut self.deliveries).is_ready() {
            return Poll::Ready(self.settle_deliveries().map(|()| None));
        }
        self.alarm.poll(context).map(|()| Ok(None))
    }

    pub(crate) fn adopt(&mut self, fragment: Fragment) {
        let replaced: Vec<_> = (0..self.ensemble.len())
            .filter(|&index| self.ensemble[index] != fragment.ensemble[index])
            .collect();
        for &index in &replaced {
            self.give_up_copies(index);
            let (old, new) = (&self.ensemble[index], &fragment.ensemble[index]);
            let (ledger, first_entry) = (self.ledger, fragment.first_entry);
            tracing::info!(ledger, first_entry, %old, %new, "replaced a bookie");
            self.connections[index] = self.route.connection(&self.cluster, new);
        }
        self.ensemble = fragment.ensemble;
        self.machine.end_change(replaced, Instant::now());
    }

    fn propose(&mut self, mut spares: Vec<(usize, BookieId)>) -> Option<Fragment> {
        spares.retain(|&(index, _)| self.machine.is_failing(index));
        self.denials.sift(&mut spares);
        let first_entry = self.machine.begin_change(!spares.is_empty(), Instant::now())?;
        let mut ensemble = self.ensemble.clone();
        for (index, spare) in spares {
            ensemble[index] = spare;
        }
        Some(Fragment { first_entry, ensemble })
    }

    fn settle_deliveries(&mut self) -> Result<()> {
        let now = Instant::now();
        let mut deliveries = std::mem::take(&mut self.deliveries);
        for Delivery { tag, outcome } in deliveries.drain(..) {
            let seat = Seat::from_tag(tag);
            match outcome {
                Outcome::Added(entries) => self.machine.stored(seat, &entries, now),
                Outcome::Failed { error: bursar_transport::Error::Closed, .. } => {
                    return Err(Error::ClientClosed);
                }
                Outcome::Failed { error, requests } => {
                    self.fail(seat, requests, Fault::NoReply(error), now);
                }
                Outcome::Replied(frame) => {
                    let response = frame.response();
                    match (response.status, response.reply) {
                        (Status::Ok, Reply::Add { entry, .. }) => {
                            self.machine.stored(seat, &[entry], now);
                        }
                        (Status::Fenced, _) if self.machine.is_seated(seat) => {
                            return Err(Error::Fenced { ledger: self.ledger });
                        }
                        (status, _) => self.fail(seat, 1, Fault::Refused(status), now),
                    }
                }
            }
        }
        self.deliveries = deliveries;
        Ok(())
    }

    fn fail(&mut self, seat: Seat, requests: usize, fault: Fault, now: Instant) {
        if !self.machine.is_seated(seat) {
            return;
        }
        let was_failing = self.machine.is_failing(seat.index);
        self.machine.failed(seat, requests, fault.clone(), now);
        if self.machine.is_failing(seat.index) {
            let bookie = &self.ensemble[seat.index];
            self.cluster.health.note_failure(bookie, now);
            self.denials.note(bookie, &fault, self.machine.confirmed());
            if !was_failing {
                tracing::warn!(ledger = self.ledger, %bookie, %fault, "a bookie failed an add");
            }
        }
    }

    fn no_quorum(&self) -> Error {
        let faults = self.machine.faults();
        let reason = if self.machine.is_storing_change() {
            "the metadata store did not record a change of bookies in time".to_owned()
        } else if faults.is_empty() {
            "its bookies are too slow".to_owned()
        } else {
            fault::describe(&self.ensemble, &faults)
        };
        Error::NoAckQuorum { ledger: self.ledger, entry: self.machine.confirmed(), reason }
    }
}
