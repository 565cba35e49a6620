use std::ops::Range;

use crate::driver::{Call, Connection};
use crate::{Bookie, JavaClient, Kind, Log, Protocol, ZooKeeper, wait_until};

/// Bookies under a root of their own in the shared ZooKeeper.
pub struct Cluster {
    /// Its members, running or not.
    pub bookies: Vec<Bookie>,
    root: String,
    observer: JavaClient,
}

impl Cluster {
    /// A cluster that BookKeeper has initialised, with these bookies not yet started.
    pub fn new(kinds: &[Kind]) -> Self {
        Self::new_at(ZooKeeper::shared().fresh_root(), kinds)
    }

    /// As [`Self::new`], under a root whose parent exists.
    pub fn new_at(root: String, kinds: &[Kind]) -> Self {
        let init = Call::new("init-cluster").text(ZooKeeper::shared().uri(&root));
        Connection::open().call(init).expect("the cluster is initialised");
        Self::at(root, kinds)
    }

    /// As [`Self::new`], under a root that the caller has initialised.
    pub fn at(root: String, kinds: &[Kind]) -> Self {
        let uri = ZooKeeper::shared().uri(&root);
        let bookies = kinds.iter().map(|&kind| Bookie::new(kind, &uri)).collect();
        Self { bookies, root, observer: JavaClient::connect(&uri, Protocol::V3) }
    }

    /// A new cluster whose bookies are all serving and registered.
    pub fn running(kinds: &[Kind]) -> Self {
        let mut cluster = Self::new(kinds);
        cluster.start();
        cluster
    }

    /// Starts every bookie, and waits until all are serving and registered.
    pub fn start(&mut self) {
        self.start_only(0..self.bookies.len());
    }

    /// As [`Self::start`], for some of them.
    pub fn start_only(&mut self, indexes: Range<usize>) {
        self.bookies[indexes.clone()].iter_mut().for_each(Bookie::spawn);
        for index in indexes {
            self.bookies[index].wait_until_serving();
            wait_until("the bookie registers", || self.registration(index).is_some());
        }
    }

    /// Kills every bookie with SIGKILL.
    pub fn kill(&mut self) {
        for index in 0..self.bookies.len() {
            self.bookies[index].kill();
            // On its next start, a Java bookie would sit out its old session.
            if self.bookies[index].kind == Kind::Java {
                self.observer.delete_node(&self.registration_path(index));
            }
        }
    }

    /// Kills one bookie with SIGKILL, and takes it off the registry as its session's end would.
    pub fn lose(&mut self, index: usize) {
        self.bookies[index].kill();
        self.observer.delete_node(&self.registration_path(index));
    }

    /// Its metadata URI.
    pub fn uri(&self) -> String {
        ZooKeeper::shared().uri(&self.root)
    }

    /// A new Java client, which knows of the bookies registered by now.
    pub fn java_client(&self, protocol: Protocol) -> JavaClient {
        JavaClient::connect(&self.uri(), protocol)
    }

    /// The bookie with this id.
    pub fn bookie(&mut self, id: &str) -> &mut Bookie {
        self.bookies.iter_mut().find(|bookie| bookie.id() == id).expect("a member's id")
    }

    /// The ZooKeeper session in which `bookies[index]` is registered as writable, if it is.
    pub fn registration(&self, index: usize) -> Option<i64> {
        self.observer.node_owner(&self.registration_path(index))
    }

    /// The bookies' output, for a test that borrows the cluster and so will not drop it.
    pub fn logs(&self) -> Vec<Log> {
        self.bookies.iter().map(Bookie::log).collect()
    }

    fn registration_path(&self, index: usize) -> String {
        format!("{}/available/{}", self.root, self.bookies[index].id())
    }
}
