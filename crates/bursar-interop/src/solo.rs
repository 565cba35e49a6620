use tempfile::TempDir;

use crate::{Bookie, Kind, Peer, Session, Tool, sandbox};

/// A cluster of one Bursar bookie on SQLite, which needs no JVM.
pub struct Solo {
    /// The bookie, running or not.
    pub bookie: Bookie,
    /// The cluster's metadata.
    pub session: Session,
    /// Where that is.
    pub uri: String,
    _directory: TempDir,
}

impl Solo {
    /// A new cluster, whose bookie has not been started.
    pub fn stopped() -> Self {
        let directory = sandbox::directory();
        let uri = format!("sqlite:{}", directory.path().join("cluster.db").display());
        let (bookie, session) = (Bookie::new(Kind::Bursar, &uri), Session::open(&uri));
        Self { bookie, session, uri, _directory: directory }
    }

    /// A new cluster, whose bookie is serving on its default settings.
    pub fn running() -> Self {
        let mut solo = Self::stopped();
        solo.restart();
        solo
    }

    /// Kills the bookie if it is running, starts it, and waits until it serves.
    pub fn restart(&mut self) {
        self.bookie.kill();
        self.bookie.spawn();
        self.bookie.wait_until_serving();
    }

    /// A new connection to the bookie.
    pub fn peer(&self) -> Peer {
        Peer::connect(self.bookie.address().port())
    }

    /// Starts `bursar bench --json`, straight at the bookie.
    pub fn bench<'a>(&self, flags: impl IntoIterator<Item = &'a str>) -> Tool {
        let id = self.bookie.id();
        let mut arguments = vec!["bench", "--json", "--metadata", &self.uri, "--bookie", &id];
        flags.into_iter().for_each(|flag| arguments.push(flag));
        Tool::bursar(arguments)
    }
}
