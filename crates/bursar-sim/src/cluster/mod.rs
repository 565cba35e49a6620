//! Bookies, clients and a metadata store, joined by a network and watched by the checkers.

mod audit;
mod bookie;
mod client;
mod garbage;
mod layout;
mod writer;

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use bursar_client::{Client, ClientBuilder};
use bursar_metadata::backend::memory::{MemoryBackend, MemoryStore};
use bursar_metadata::{BookieId, LedgerMetadata, Metadata};
use bursar_protocol::LedgerId;
use bursar_transport::{Connection, Options, Version};
use futures::future::join_all;

pub(crate) use self::bookie::machine_of;
pub use self::bookie::{BookieNode, BookieState};
pub use self::client::ClientNode;
pub use self::layout::Layout;
pub use self::writer::{Append, Writer};
use crate::check::{History, WireChecker};
use crate::{Network, Process, World};

/// A cheap handle to a simulated cluster.
#[derive(Clone)]
pub struct Cluster {
    site: Arc<Site>,
    bookies: Arc<[BookieNode]>,
}

/// What every node is plugged into.
struct Site {
    world: World,
    network: Network,
    store: MemoryStore,
    wire: Arc<WireChecker>,
    history: Arc<History>,
    /// Runs direct connections and the witness's session. No fault touches it.
    observer: Process,
    witness: Metadata,
    clients: AtomicU64,
}

impl Site {
    /// A new metadata session's link, at a distance that the seed picks.
    fn link(&self) -> Arc<MemoryBackend> {
        let link = self.store.backend();
        link.set_latency(self.world.millis(0..=2));
        link
    }
}

impl Cluster {
    /// Starts a bookie for each layout, and waits until all are registered.
    pub async fn start(world: &World, layouts: impl IntoIterator<Item = Layout>) -> Self {
        let cluster = Self::new(world, layouts).await;
        join_all(cluster.bookies.iter().map(BookieNode::start)).await;
        cluster
    }

    /// A cluster whose bookies have never run.
    pub async fn new(world: &World, layouts: impl IntoIterator<Item = Layout>) -> Self {
        let wire = Arc::new(WireChecker::new(world));
        let network = Network::new(world, wire.clone());
        let observer = Process::start(world, &network, "observer");
        let store = MemoryStore::new(&observer.env());
        let witness = Metadata::open(store.backend(), &observer.env()).await.expect("no faults");
        witness.init_cluster().await.expect("no faults");
        let history = Arc::new(History::new(world, wire.clone(), witness.clone()));
        let (world, clients) = (world.clone(), AtomicU64::new(0));
        let site =
            Arc::new(Site { world, network, store, wire, history, observer, witness, clients });
        let bookies = (0..).zip(layouts).map(|(number, it)| BookieNode::new(&site, number, it));
        Self { bookies: bookies.collect(), site }
    }

    /// The simulation that it is part of.
    pub fn world(&self) -> &World {
        &self.site.world
    }

    /// The network between its machines.
    pub fn network(&self) -> &Network {
        &self.site.network
    }

    /// A metadata session that no fault touches.
    pub fn metadata(&self) -> &Metadata {
        &self.site.witness
    }

    /// The store behind every metadata session.
    pub fn store(&self) -> &MemoryStore {
        &self.site.store
    }

    /// All bookies, running or not.
    pub fn bookies(&self) -> &[BookieNode] {
        &self.bookies
    }

    /// The bookie that metadata knows as `id`.
    pub fn bookie(&self, id: &BookieId) -> &BookieNode {
        self.bookies.iter().find(|bookie| bookie.id() == *id).expect("a bookie of this cluster")
    }

    /// A client with default settings, on a machine of its own.
    pub async fn client(&self) -> ClientNode {
        self.client_from(Client::builder()).await
    }

    /// A client on a machine of its own.
    pub async fn client_from(&self, builder: ClientBuilder) -> ClientNode {
        let number = self.site.clients.fetch_add(1, Ordering::Relaxed);
        ClientNode::start(&self.site, &format!("client-{number}"), builder).await
    }

    /// A new connection straight to a bookie, whose requests never time out.
    pub fn connect(&self, bookie: &BookieNode, version: Version) -> Connection {
        let options = Options { request_timeout: audit::PATIENCE, ..Options::default() };
        Connection::new(
            &self.site.observer.env(),
            bookie.machine(),
            bookie.config().port,
            version,
            options,
        )
    }

    /// Deletes a ledger's metadata, behind every client's back.
    pub async fn delete(&self, ledger: LedgerId) {
        self.site.history.deleting(ledger);
        self.site.witness.delete_ledger(ledger).await.expect("no faults");
    }

    /// Creates a ledger with the id of a deleted one, whose entries no bookie may then serve.
    pub async fn reuse_id(&self, ledger: LedgerMetadata) {
        self.site.wire.note_reused(ledger.id);
        self.site.witness.create_ledger_with_id(ledger).await.expect("the id is free");
    }

    /// Lets bookies deny a ledger's entries, as an operator who accepts their loss does.
    pub fn write_off(&self, ledger: LedgerId) {
        self.site.wire.note_deleted(ledger);
    }

    /// Ledgers that clients have created, and nobody has tried to delete.
    pub(crate) fn live_ledgers(&self) -> Vec<LedgerId> {
        self.site.history.live_ledgers()
    }
}
