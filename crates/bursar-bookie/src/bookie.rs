use std::sync::Arc;
use std::time::Duration;

use bursar_metadata::{BookieAddress, BookieId, Metadata};
use bursar_runtime::{Env, Task, Watched};
use bursar_store::disk::Disk;
use bursar_store::{Store, Workers};
use tokio::time::timeout;

use crate::admission::Admission;
use crate::budget::Budget;
use crate::identity::directories::{self, Locks};
use crate::registration::Registration;
use crate::service::Service;
use crate::upkeep::forced::ForcedCollection;
use crate::upkeep::orders::Orders;
use crate::upkeep::{Upkeep, collector, drain_mark, mender, surplus};
use crate::{BookieConfig, Monitor, StartError, acceptor, control, identity};

/// How long a stop waits for each of the metadata store, the clients and the disks.
const GOODBYE: Duration = Duration::from_secs(2);

/// A running bookie. Dropping it ends it as a crash would.
pub struct Bookie {
    id: BookieId,
    port: u16,
    config: Arc<BookieConfig>,
    metadata: Metadata,
    service: Arc<Service>,
    registered: Arc<Watched<bool>>,
    registration: Option<Task>,
    acceptor: Task,
    helpers: Vec<Task>,
    workers: Workers,
    locks: Locks,
}

impl Bookie {
    /// Checks the bookie's identity, recovers its store and starts serving. Registration follows
    /// in the background. `metadata` must be a session of this bookie's own.
    pub async fn start(
        config: BookieConfig,
        metadata: Metadata,
        env: Env,
        disk: Arc<dyn Disk>,
    ) -> Result<Self, StartError> {
        let (config, directories, locks) =
            env.run_blocking(directories::claim(config, disk.clone())).await?;
        let listener = env.listen(&config.listen_host, config.port).await.map_err(|cause| {
            StartError::Listen { address: format!("{}:{}", config.listen_host, config.port), cause }
        })?;
        let (host, port) = (config.advertised_host.clone(), listener.port());
        let id = match config.id.clone() {
            Some(id) => id,
            None => format!("{host}:{port}").parse()?,
        };
        let identity = identity::settle(directories, &id, &config, &metadata, &env, &disk).await?;
        let (draining, following) = drain_mark::follow(&metadata, &id).await?;
        let (store, workers) =
            Store::open(config.for_store(identity.losses), &env, disk.clone()).await?;

        let upkeep = Upkeep {
            store: store.clone(),
            metadata: metadata.clone(),
            cookie: identity.cookie,
            env: env.clone(),
            disk: disk.clone(),
            dir: control::current(&config.ledger_dirs[0]),
        };
        let (read_only, registered) =
            (Arc::<Watched<bool>>::default(), Arc::<Watched<bool>>::default());
        let orders = Orders::new(
            upkeep.clone(),
            identity.directories,
            locks.clone(),
            config.read_only,
            draining,
            read_only.clone(),
        )
        .await;
        let registration = Registration {
            upkeep: upkeep.clone(),
            address: BookieAddress { host, port },
            read_only: read_only.clone(),
            registered: registered.clone(),
        };
        let (admission, admitting) = Admission::new(metadata.clone(), identity.floor);
        let forced = Arc::<ForcedCollection>::default();
        let peers = config.peers.clone().max_frame_bytes(config.max_frame_bytes);
        let mut helpers = vec![
            env.spawn(admitting),
            env.spawn(orders.run()),
            env.spawn(collector::run(upkeep.clone(), config.collection_interval, forced.clone())),
            env.spawn(mender::run(upkeep.clone(), peers)),
            env.spawn(following),
        ];
        helpers.extend(
            config.surplus_interval.map(|interval| env.spawn(surplus::run(upkeep, interval))),
        );
        let (max_connections, security) = (config.connection_limit(), config.security.clone());
        let service = Arc::new(Service {
            store,
            admission,
            budget: Budget::new(config.memory_bytes),
            env: env.clone(),
            disk,
            ledger_dirs: config.ledger_dirs.clone(),
            max_frame_bytes: config.max_frame_bytes,
            read_only,
            stopping: Watched::new(false),
            metrics: Arc::default(),
            forced_collection: forced,
        });
        Ok(Self {
            acceptor: env.spawn(acceptor::run(
                service.clone(),
                listener,
                max_connections,
                security,
            )),
            registration: Some(env.spawn(registration.run())),
            helpers,
            id,
            port,
            config: Arc::new(config),
            metadata,
            service,
            registered,
            workers,
            locks,
        })
    }

    /// Its name in the cluster.
    pub fn id(&self) -> &BookieId {
        &self.id
    }

    /// The port that it listens on.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// A handle for its metrics and its state.
    pub fn monitor(&self) -> Monitor {
        Monitor {
            id: self.id.clone(),
            config: self.config.clone(),
            metadata: self.metadata.clone(),
            metrics: self.service.metrics.clone(),
            registered: self.registered.clone(),
            service: Arc::downgrade(&self.service),
        }
    }

    /// Waits until clients can find it.
    pub async fn registered(&self) {
        self.registered.wait_for(|registered| registered.then_some(())).await;
    }

    /// Waits for its last journal or ledger directory to fail, and says how. From then on it only serves reads.
    pub async fn failed(&self) -> String {
        self.service.store.failed().await.to_string()
    }

    /// Waits until its disks are too full for ordinary adds.
    pub async fn full(&self) {
        self.service.store.fullness_changed(false).await;
    }

    /// Leaves the registry, answers the requests that it has read, and closes its files and its
    /// metadata session.
    pub async fn stop(mut self) {
        let metadata = self.metadata.clone();
        if let Some(registration) = self.registration.take() {
            registration.cancel().await;
        }
        if self.registered.read(|registered| *registered) {
            // Failing this, the registration ends with the session.
            let _ = timeout(GOODBYE, metadata.unregister_bookie(&self.id)).await;
        }
        self.service.stopping.update(|stopping| *stopping = true);
        let _ = timeout(GOODBYE, &mut self.acceptor).await;
        let _ = timeout(GOODBYE, self.workers.drain()).await;
        self.kill().await;
        metadata.close().await;
    }

    /// Ends it as a crash would, and waits until its port and directories are free. Its metadata
    /// session is left open.
    pub async fn kill(self) {
        for task in [self.acceptor].into_iter().chain(self.registration).chain(self.helpers) {
            task.cancel().await;
        }
        drop(self.service);
        self.workers.close().await;
        drop(self.locks);
    }
}
