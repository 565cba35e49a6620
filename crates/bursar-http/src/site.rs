//! What every request shares.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use bursar_admin::Admin;
use bursar_bookie::Monitor;
use bursar_metadata::BookieId;
use bursar_runtime::{Env, Task};
use futures::future::OptionFuture;
use parking_lot::Mutex;
use tokio::time::Instant;

use crate::HttpConfig;
use crate::errand::Errands;
use crate::history::History;
use crate::survey::{ClusterView, Holdings};

/// What a server speaks for.
pub struct Subject {
    /// Its way to the cluster, which the server leaves open.
    pub admin: Admin,
    /// The bookies in this process. With several, metrics get the label `bookie`, and a request
    /// chooses one with `?bookie=ID`.
    pub bookies: Vec<Monitor>,
}

pub(crate) struct Site {
    pub config: HttpConfig,
    pub env: Env,
    pub admin: Admin,
    pub bookies: Vec<Arc<LocalBookie>>,
    pub repair: Mutex<Option<bursar_repair::Monitor>>,
    pub cluster: Arc<ClusterView>,
    pub errands: Errands,
    /// Recoveries and decommissions, by the bookie that they are for.
    pub removals: Mutex<BTreeMap<BookieId, Task>>,
    pub started: Instant,
}

pub(crate) struct LocalBookie {
    pub monitor: Monitor,
    pub history: History,
    pub holdings: Holdings,
    has_joined: AtomicBool,
}

impl LocalBookie {
    /// Whether it has been seen in the registry since it started.
    pub fn has_joined(&self) -> bool {
        let is_registered = self.monitor.is_registered();
        self.has_joined.fetch_or(is_registered, Ordering::Relaxed) || is_registered
    }
}

impl Site {
    /// Also returns the tasks that keep it up to date.
    pub fn start(config: HttpConfig, subject: Subject, env: Env) -> (Arc<Self>, Vec<Task>) {
        let Subject { admin, bookies } = subject;
        let follow = |monitor| {
            let (history, holdings, has_joined) = Default::default();
            Arc::new(LocalBookie { monitor, history, holdings, has_joined })
        };
        let bookies: Vec<_> = bookies.into_iter().map(follow).collect();
        let cluster = Arc::<ClusterView>::default();
        let mut tasks = vec![env.spawn(cluster.clone().follow(admin.clone()))];
        for bookie in &bookies {
            let (bookie, is_plotted) = (bookie.clone(), !config.metrics_only);
            tasks.push(env.spawn(async move {
                let LocalBookie { monitor, history, holdings, .. } = &*bookie;
                let history = is_plotted.then(|| history.follow(monitor.metrics()));
                futures::join!(holdings.follow(monitor), OptionFuture::from(history));
            }));
        }
        let site = Self {
            config,
            env,
            bookies,
            repair: Mutex::default(),
            cluster,
            errands: Errands::new(admin.clone()),
            admin,
            removals: Mutex::default(),
            started: Instant::now(),
        };
        (Arc::new(site), tasks)
    }

    /// The bookie with that id, or without one the first.
    pub fn bookie(&self, id: Option<&str>) -> Option<&Arc<LocalBookie>> {
        self.bookies.iter().find(|it| id.is_none_or(|id| it.monitor.id().as_str() == id))
    }
}
