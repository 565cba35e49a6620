//! Opens a store, and owns the threads that run it.

use std::io;
use std::panic::AssertUnwindSafe;
use std::path::PathBuf;
use std::sync::Arc;

use bursar_runtime::{Env, Task};
use futures::FutureExt;
use tokio::sync::{mpsc, oneshot};

use crate::config::StoreConfig;
use crate::disk::Disk;
use crate::error::{At, DiskError};
use crate::journal::Journal;
use crate::journal::writer::{Channels, Writer};
use crate::recovery::{Recovered, recover};
use crate::store::{Shared, Store};
use crate::upkeep::{compactor, scrubber, sealer};

/// A store's threads. Dropping this stops them wherever they next wait, as a crash would.
pub struct Workers {
    shared: Arc<Shared>,
    writers: Vec<Task>,
    background: Vec<Task>,
    closed: oneshot::Receiver<()>,
}

impl Store {
    /// Opens the store in `config`'s directories, recovering from any crash. Empty directories
    /// make an empty store.
    pub async fn open(
        config: StoreConfig,
        env: &Env,
        disk: Arc<dyn Disk>,
    ) -> Result<(Store, Workers), DiskError> {
        let ((alive, closed), scrub_interval) = (oneshot::channel(), config.scrub_interval);
        let Recovered { shared, fresh, backlog } =
            env.run_blocking(recover(config, env.clone(), disk, alive)).await?;
        let (to_sealer, sealer_backlog) = mpsc::unbounded_channel();
        backlog.into_iter().for_each(|closed| _ = to_sealer.send(closed));

        let mut writers = Vec::new();
        let mut background = Vec::new();
        for (number, first) in fresh.into_iter().enumerate() {
            let (order, orders) = mpsc::unbounded_channel();
            let (deliver, ready) = mpsc::unbounded_channel();
            let supply = first.supply.clone().run(shared.clone(), orders, deliver);
            let channels = Channels { orders: order, ready, closed: to_sealer.clone() };
            let writer = Writer::new(shared.clone(), number, first, channels);
            background.push(spawn(&shared, &format!("supply-{number}"), supply)?);
            writers.push(spawn(&shared, &format!("journal-{number}"), writer.run())?);
        }
        background.push(spawn(&shared, "sealer", sealer::run(shared.clone(), sealer_backlog))?);
        background.push(spawn(&shared, "compactor", compactor::run(shared.clone()))?);
        if let Some(interval) = scrub_interval {
            let scrub = scrubber::run(shared.clone(), interval).map(Ok);
            background.push(spawn(&shared, "scrubber", scrub)?);
        }
        Ok((Store(shared.clone()), Workers { shared, writers, background, closed }))
    }
}

fn spawn(
    shared: &Arc<Shared>,
    name: &str,
    work: impl Future<Output = Result<(), DiskError>> + Send + 'static,
) -> Result<Task, DiskError> {
    let owner = shared.clone();
    let thread = PathBuf::from(name);
    let work = async move {
        // Where a panic does not end the process, nobody may be left waiting for this thread.
        let outcome = tokio::select! {
            biased;
            _ = owner.failure.wait_for(Option::clone) => return,
            outcome = AssertUnwindSafe(work).catch_unwind() => outcome,
        };
        let outcome = outcome.unwrap_or_else(|_| Err(io::Error::other("panicked")).at(&thread));
        outcome.unwrap_or_else(|error| owner.fail(error));
    };
    shared.env.spawn_thread(name, work).at(name.as_ref())
}

impl Workers {
    /// Syncs what is staged and refuses further writes. Reads go on until `close`.
    pub async fn drain(&mut self) {
        self.shared.journals.iter().for_each(Journal::close);
        futures::future::join_all(&mut self.writers).await;
    }

    /// Stops the threads, and waits until every [`Store`] handle is gone and every file closed.
    pub async fn close(self) {
        for task in self.writers.into_iter().chain(self.background) {
            task.cancel().await;
        }
        self.shared.journals.iter().for_each(Journal::end);
        drop(self.shared);
        let _ = self.closed.await;
    }
}
