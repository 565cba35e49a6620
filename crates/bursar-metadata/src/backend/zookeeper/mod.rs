//! BookKeeper's tree in ZooKeeper.

mod handshake;
mod relay;
mod requests;
mod sessions;

use std::sync::Arc;

use async_trait::async_trait;
use bursar_runtime::Env;
use futures::FutureExt;
use tokio::sync::oneshot;
use zookeeper_client as zk;

use self::requests::{Failure, Requests, Spent};
use self::sessions::Sessions;
use super::{Aspect, Backend, Change, NewKey, Node, SessionId, Version};
use crate::{ConnectOptions, Error, Result};

const DENIED: &str = "a node's ACL denies access; log in as the cluster's ZooKeeper user, with a \
                      JAAS Client section or its certificate";
const NO_CREATOR: &str = "zkEnableSecurity needs an authenticated session; add a JAAS Client \
                          section, or a certificate that ZooKeeper asks for";

pub(crate) struct ZooKeeperBackend {
    location: String,
    root: Arc<str>,
    creator_only: bool,
    sessions: Sessions,
    spent: Arc<Spent>,
}

impl ZooKeeperBackend {
    pub(crate) async fn connect(
        servers: &str,
        root: &str,
        options: &ConnectOptions,
        env: &Env,
    ) -> Result<Self> {
        let location = format!("zk://{}{root}", servers.replace(',', ";"));
        let sessions = Sessions::start(&location, servers, options, env).await?;
        let creator_only = options.zookeeper.creator_only;
        Ok(Self { location, root: root.into(), creator_only, sessions, spent: Arc::default() })
    }

    /// As [`Sessions::run`].
    fn run<T, F, R>(&self, request: R) -> Result<impl Future<Output = Option<T>> + use<T, F, R>>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
        R: FnOnce(Requests) -> F + Send + 'static,
    {
        let (root, creator_only) = (Arc::clone(&self.root), self.creator_only);
        self.sessions.run(move |client| request(Requests { client, root, creator_only }))
    }

    /// Runs `request` in the live session. `lost` makes the error for a reply that never came.
    async fn call<T, F>(
        &self,
        lost: fn(String) -> Error,
        request: impl FnOnce(Requests) -> F + Send + 'static,
    ) -> Result<T>
    where
        T: Send + 'static,
        F: Future<Output = Result<T, Failure>> + Send + 'static,
    {
        match self.run(request)?.await {
            Some(answer) => answer.map_err(|failure| self.error(failure, lost)),
            None => Err(lost(self.location.clone())),
        }
    }

    fn error(&self, failure: Failure, lost: fn(String) -> Error) -> Error {
        let location = self.location.clone();
        match failure {
            Failure::NoRoot => Error::NoCluster(location),
            Failure::OtherSession => Error::SessionEnded,
            Failure::ZooKeeper(error) => match error {
                zk::Error::NoNode => Error::NotFound,
                zk::Error::NodeExists => Error::Exists,
                zk::Error::BadVersion | zk::Error::NotEmpty => Error::Conflict,
                zk::Error::NoAuth => Error::Store { location, reason: DENIED.to_owned() },
                zk::Error::InvalidAcl => Error::Store { location, reason: NO_CREATOR.to_owned() },
                zk::Error::AuthFailed
                | zk::Error::BadArguments(_)
                | zk::Error::NoChildrenForEphemerals
                | zk::Error::QuotaExceeded
                | zk::Error::Unimplemented => Error::Store { location, reason: error.to_string() },
                // The client fails every request in flight with whatever ended the connection.
                _ => lost(location),
            },
        }
    }
}

#[async_trait]
impl Backend for ZooKeeperBackend {
    fn location(&self) -> &str {
        &self.location
    }

    async fn get(&self, key: &str) -> Result<Option<Node>> {
        let key = key.to_owned();
        self.call(Error::Unreachable, async move |zk| zk.get(&key).await).await
    }

    async fn get_up_to_date(&self, keys: &[String]) -> Result<Vec<Result<Option<Node>>>> {
        let keys = keys.to_vec();
        let nodes =
            self.call(Error::Unreachable, async move |zk| zk.get_synced(&keys).await).await?;
        let convert = |node: Result<_, Failure>| match node
            .map_err(|failure| self.error(failure, Error::Unreachable))
        {
            Err(error @ Error::Unreachable(_)) => Err(error),
            node => Ok(node),
        };
        nodes.into_iter().map(convert).collect()
    }

    async fn children(&self, key: &str) -> Result<Vec<String>> {
        let key = key.to_owned();
        self.call(Error::Unreachable, async move |zk| zk.children(&key).await).await
    }

    async fn create_root(&self) -> Result<()> {
        self.call(Error::OutcomeUnknown, async |zk| zk.create_root().await).await
    }

    async fn create(&self, keys: &[NewKey]) -> Result<Version> {
        let keys = keys.to_vec();
        self.call(Error::OutcomeUnknown, async move |zk| zk.create(&keys).await).await
    }

    async fn put(&self, key: &str, value: &[u8], expected: Version) -> Result<Version> {
        let (key, value) = (key.to_owned(), value.to_vec());
        self.call(Error::OutcomeUnknown, async move |zk| zk.put(&key, &value, expected).await).await
    }

    async fn delete(&self, key: &str, expected: Option<Version>) -> Result<()> {
        let key = key.to_owned();
        self.call(Error::OutcomeUnknown, async move |zk| zk.delete(&key, expected).await).await
    }

    async fn draw_number(&self, key: &str) -> Result<Option<u32>> {
        let (key, spent) = (key.to_owned(), Arc::clone(&self.spent));
        self.call(Error::OutcomeUnknown, async move |zk| zk.draw_number(&key, &spent).await).await
    }

    async fn next_number(&self, key: &str) -> Result<u32> {
        let key = key.to_owned();
        self.call(Error::Unreachable, async move |zk| zk.next_number(&key).await).await
    }

    /// The client sets its watches again when it reconnects. When the session ends they fire, and
    /// their owners set them in the next one.
    async fn watch(&self, key: &str, aspect: Aspect) -> Result<Change> {
        let key = key.to_owned();
        let (report, started) = oneshot::channel();
        let fired = self.run(async move |zk| match zk.watch(&key, aspect).await {
            Ok(watcher) => {
                let _ = report.send(Ok(()));
                watcher.changed().await;
            }
            Err(failure) => drop(report.send(Err(failure))),
        })?;
        let started = started.await.map_err(|_| Error::Unreachable(self.location.clone()))?;
        started.map_err(|failure| self.error(failure, Error::Unreachable))?;
        Ok(fired.map(drop).boxed())
    }

    async fn session(&self) -> Result<SessionId> {
        self.sessions.live()
    }

    async fn session_ended(&self, session: SessionId) {
        self.sessions.ended(session).await;
    }

    async fn close(&self) {
        self.sessions.close().await;
    }
}
