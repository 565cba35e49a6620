use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bursar_protocol::LedgerId;
use bursar_runtime::Env;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, future};
use parking_lot::Mutex;
use tokio::sync::OnceCell;

use crate::backend::{Aspect, Change};
use crate::cluster::Cluster;
use crate::layout::Layout;
use crate::{Backend, ConnectOptions, Error, Result, SessionId, Version};

/// How long a watch rests after an error.
const PAUSE_AFTER_ERROR: Duration = Duration::from_secs(1);

/// A value, and the version to name when changing it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Versioned<T> {
    /// The value.
    pub value: T,
    /// Its version in the store.
    pub version: Version,
}

/// A session with a cluster's metadata store. Clones are cheap, and share it.
///
/// A change is durable when its call returns. Each request is retried through lost connections
/// and expired sessions for [`ConnectOptions::request_timeout`], and then fails with
/// [`Error::Unreachable`] or [`Error::OutcomeUnknown`]. Nothing is reported missing without an
/// up-to-date look that also finds the same cluster still there.
#[derive(Clone)]
pub struct Metadata {
    pub(crate) backend: Arc<dyn Backend>,
    pub(crate) shared: Arc<Shared>,
}

pub(crate) struct Shared {
    pub env: Env,
    pub request_timeout: Duration,
    /// The layout that the URI insists on, if any.
    pub required_layout: Option<Layout>,
    /// The first cluster found in the store. Any other is refused.
    pub cluster: OnceLock<Cluster>,
    /// Whether the cluster had moved on to 64-bit ids when this session first wanted an id.
    pub began_with_long_ids: OnceCell<bool>,
    /// Whether this session has moved on to them.
    pub uses_long_ids: AtomicBool,
    /// Set once the under-replication queue is known to be there, in a layout that we know.
    pub queue_checked: OnceCell<()>,
    /// The ledgers that this session is locking, has locked or is unlocking.
    pub locking: Mutex<BTreeSet<LedgerId>>,
}

impl Metadata {
    /// Works through `backend`, with the default options. The store may still be empty.
    pub async fn open(backend: Arc<dyn Backend>, env: &Env) -> Result<Self> {
        let metadata = Self::new(backend, None, &ConnectOptions::default(), env);
        metadata.session().await?;
        Ok(metadata)
    }

    pub(crate) fn new(
        backend: Arc<dyn Backend>,
        required_layout: Option<Layout>,
        options: &ConnectOptions,
        env: &Env,
    ) -> Self {
        let shared = Shared {
            env: env.clone(),
            request_timeout: options.request_timeout,
            required_layout,
            cluster: OnceLock::new(),
            began_with_long_ids: OnceCell::new(),
            uses_long_ids: AtomicBool::new(false),
            queue_checked: OnceCell::new(),
            locking: Mutex::default(),
        };
        Self { backend, shared: Arc::new(shared) }
    }

    /// Names the store, for messages.
    pub fn location(&self) -> &str {
        self.backend.location()
    }

    /// The live session, waiting for one if need be.
    pub async fn session(&self) -> Result<SessionId> {
        self.retry(|| self.backend.session()).await
    }

    /// Waits until `session` has expired or been closed. Safe to cancel.
    pub async fn session_ended(&self, session: SessionId) {
        self.backend.session_ended(session).await;
    }

    /// Ends the session, for every clone: its registrations go, its watches end, and its tasks,
    /// sockets and files are freed.
    pub async fn close(&self) {
        self.backend.close().await;
    }

    /// What `read` finds now, and whenever a change to `keys` makes it find something else. An
    /// error is yielded and the watch goes on; it ends when the session is closed.
    pub(crate) fn watch<T, F>(
        &self,
        aspect: Aspect,
        keys: impl Fn(Layout) -> Result<Vec<String>> + Send + Sync + 'static,
        read: impl Fn(Self) -> F + Send + Sync + 'static,
    ) -> BoxStream<'static, Result<T>>
    where
        T: Clone + PartialEq + Send + 'static,
        F: Future<Output = Result<T>> + Send,
    {
        let shared = Arc::new((self.clone(), keys, read));
        let start: (Option<T>, Change) = (None, Box::pin(future::ready(())));
        stream::unfold(start, move |(latest, mut change)| {
            let shared = Arc::clone(&shared);
            async move {
                let (metadata, keys, read) = &*shared;
                loop {
                    change.await;
                    let look = async {
                        let keys = keys(metadata.cluster().await?.layout)?;
                        let change = metadata.any_change(&keys, aspect).await?;
                        Ok((read(metadata.clone()).await?, change))
                    };
                    match look.await {
                        Ok((value, next)) if latest.as_ref() == Some(&value) => change = next,
                        Ok((value, next)) => return Some((Ok(value.clone()), (Some(value), next))),
                        Err(Error::Closed) => return None,
                        Err(error) => {
                            let pause: Change = Box::pin(tokio::time::sleep(PAUSE_AFTER_ERROR));
                            return Some((Err(error), (None, pause)));
                        }
                    }
                }
            }
        })
        .fuse()
        .boxed()
    }

    pub(crate) async fn any_change(
        &self,
        keys: &[impl AsRef<str>],
        aspect: Aspect,
    ) -> Result<Change> {
        let mut changes = Vec::new();
        for key in keys {
            changes.push(self.retry(|| self.backend.watch(key.as_ref(), aspect)).await?);
        }
        Ok(Box::pin(async move {
            future::select_all(changes).await;
        }))
    }
}

impl fmt::Debug for Metadata {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Metadata").field(&self.location()).finish()
    }
}
