//! A whole simulation from one seed: a cluster, clients at work, faults, and then the audit.

mod actors;
mod faults;
mod plan;
mod storage;

use std::sync::Arc;
use std::time::Duration;

use bursar_runtime::Watched;
use futures::future::join_all;
use parking_lot::Mutex;
use tokio::time::{Instant, sleep};

use self::plan::Plan;
use crate::{ClientNode, Cluster, Counts, Failure, Layout, Tracer, simulate};

/// Long enough for a dead session to expire, and for requests to time out.
const CONVALESCENCE: Duration = Duration::from_secs(12);

/// Runs one seed. Returns how often each kind of event happened, or the promise that broke.
pub fn run_seed(seed: u64, tracer: Option<Tracer>) -> Result<Counts, Failure> {
    simulate(seed, tracer, async |world| {
        let plan = Plan::new(&world);
        world.trace(format_args!("{plan:?}"));
        let layouts: Vec<_> = (0..plan.bookies).map(|_| Layout::restless(&world)).collect();
        let cluster = Cluster::new(&world, layouts).await;
        join_all(cluster.bookies().iter().map(|bookie| faults::restart(&world, bookie))).await;
        let stage = Arc::new(Stage {
            end: Instant::now() + plan.duration,
            clients: Mutex::default(),
            is_mended: Watched::new(false),
            bookie_turns: (0..plan.bookies).map(|_| Default::default()).collect(),
            cluster,
            plan,
        });
        let clients =
            join_all((0..stage.plan.clients).map(|_| actors::keep_client_at_work(&stage)));
        let faults = async {
            join_all((0..stage.plan.faults_at_once).map(|_| faults::keep_striking(&stage))).await;
            sleep(CONVALESCENCE).await;
            stage.is_mended.update(|is_mended| *is_mended = true);
        };
        futures::join!(clients, faults);
        stage.cluster.audit().await;
        stage.cluster.audit_collection().await;
    })
}

/// What the actors and the faults share.
struct Stage {
    plan: Plan,
    cluster: Cluster,
    /// Nothing new begins after this.
    end: Instant,
    /// Set once the faults are over, and the cluster has had time to get over them.
    is_mended: Watched<bool>,
    /// Those at work.
    clients: Mutex<Vec<ClientNode>>,
    /// Held by a fault while it stops or restarts that bookie.
    bookie_turns: Vec<tokio::sync::Mutex<()>>,
}

impl Stage {
    fn is_over(&self) -> bool {
        Instant::now() >= self.end
    }

    /// Waits a while, and returns whether there is time for more.
    async fn rest(&self, most_ms: u64) -> bool {
        self.cluster.world().take_time(most_ms).await;
        !self.is_over()
    }
}
