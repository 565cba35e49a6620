use std::ops::Range;
use std::path::Path;
use std::{fmt, mem, panic, thread};

use bursar_client::Client;
use bursar_metadata::BookieId;
use futures::FutureExt;
use futures::future::{OptionFuture, join_all};
use futures::stream::{FuturesUnordered, StreamExt};
use tokio::runtime::Runtime;

use crate::directory::Directory;
use crate::healer::Healer;
use crate::member::Member;
use crate::{Builder, Error};

/// Running bookies and their metadata. Bookies are numbered from 0, and a number out of range
/// panics.
///
/// Dropping a cluster kills its bookies, waits for them and removes its temporary directory.
pub struct Cluster {
    pub(crate) members: Vec<Member>,
    pub(crate) healer: Option<Healer>,
    pub(crate) directory: Directory,
    metadata_uri: String,
    /// The bookies have threads of their own, so that they serve whatever the caller's runtime is
    /// doing and `drop` can wait for them. `None` only in `drop`.
    runtime: Option<Runtime>,
}

impl Cluster {
    /// Starts a temporary cluster, and returns once all its bookies are serving.
    pub async fn start(bookies: usize) -> Result<Self, Error> {
        Self::builder().bookies(bookies).start().await
    }

    /// Describes a cluster in more detail.
    pub fn builder() -> Builder {
        Builder::default()
    }

    pub(crate) fn new(directory: Directory, uri: String, threads: usize) -> Result<Self, Error> {
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name("bursar-local")
            .enable_all()
            .build()
            .map_err(Error::Threads)?;
        Ok(Self {
            members: Vec::new(),
            healer: None,
            directory,
            metadata_uri: uri,
            runtime: Some(runtime),
        })
    }

    /// Connects a new client, on the caller's runtime.
    pub async fn client(&self) -> bursar_client::Result<Client> {
        Client::connect(&self.metadata_uri).await
    }

    /// What to give to a client in this process or another.
    pub fn metadata_uri(&self) -> &str {
        &self.metadata_uri
    }

    /// Where the data is.
    pub fn directory(&self) -> &Path {
        self.directory.path()
    }

    /// Each bookie's id and loopback port, running or not. A restart changes neither.
    pub fn bookies(&self) -> impl ExactSizeIterator<Item = (&BookieId, u16)> {
        self.members.iter().map(|member| (&member.id, member.config.port))
    }

    /// What its [autorecovery](Builder::autorecovery) is doing, if it has one.
    pub fn autorecovery(&self) -> Option<bursar_repair::Monitor> {
        self.healer.as_ref().map(Healer::monitor)
    }

    /// Ends a bookie as a crash would: it writes nothing more and says no goodbye.
    pub async fn kill(&mut self, bookie: usize) {
        let life = mem::take(&mut self.members[bookie].life);
        self.members[bookie].life = self.run(life.kill()).await;
    }

    /// Starts a bookie again on its data, after killing it if it is running.
    pub async fn restart(&mut self, bookie: usize) -> Result<(), Error> {
        self.kill(bookie).await;
        self.start_members(bookie..bookie + 1).await
    }

    /// Waits until a running bookie's disk fails, and says which and why.
    pub async fn failed(&self) -> String {
        let bookies = self.members.iter().filter_map(|member| member.life.bookie());
        let failures = bookies
            .map(|bookie| async { format!("{} failed: {}", bookie.id(), bookie.failed().await) });
        match failures.collect::<FuturesUnordered<_>>().next().await {
            Some(failure) => failure,
            None => std::future::pending().await,
        }
    }

    /// Stops every bookie cleanly.
    pub async fn stop(mut self) {
        if let Some(healer) = self.healer.take() {
            self.run(healer.stop()).await;
        }
        let members = mem::take(&mut self.members);
        join_all(members.into_iter().map(|member| self.run(member.life.stop()))).await;
    }

    pub(crate) async fn start_members(&mut self, range: Range<usize>) -> Result<(), Error> {
        let starts = range.clone().map(|index| {
            let Member { life, config, .. } = &mut self.members[index];
            let start = mem::take(life).start(config.clone(), self.metadata_uri.clone());
            self.run(start)
        });
        let lives = join_all(starts.collect::<Vec<_>>()).await;
        let mut outcome = Ok(());
        for (member, life) in self.members[range].iter_mut().zip(lives) {
            match life {
                Ok(life) => {
                    member.config.port = life.bookie().expect("it has started").port();
                    member.life = life;
                }
                Err(error) => outcome = outcome.and(Err(error)),
            }
        }
        outcome
    }

    /// Runs `work` on the cluster's threads.
    pub(crate) fn run<F>(&self, work: F) -> impl Future<Output = F::Output> + use<F>
    where
        F: Future<Output: Send> + Send + 'static,
    {
        let task = self.runtime.as_ref().expect("the cluster is not being dropped").spawn(work);
        async { task.await.unwrap_or_else(|error| panic::resume_unwind(error.into_panic())) }
    }
}

impl Drop for Cluster {
    fn drop(&mut self) {
        let Some(runtime) = self.runtime.take() else { return };
        let kills = join_all(self.members.drain(..).map(|member| member.life.kill()));
        let healer = OptionFuture::from(self.healer.take().map(Healer::stop));
        let kills = healer.then(|_| kills);
        // The caller's thread may belong to a runtime, which forbids waiting for another.
        let outcome = thread::spawn(move || drop(runtime.block_on(kills))).join();
        if let Err(panic) = outcome
            && !thread::panicking()
        {
            panic::resume_unwind(panic);
        }
    }
}

impl fmt::Debug for Cluster {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cluster").field("directory", &self.directory()).finish_non_exhaustive()
    }
}
