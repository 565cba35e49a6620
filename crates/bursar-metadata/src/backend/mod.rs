//! The versioned key-value store under [`Metadata`](crate::Metadata), and its implementations.
//!
//! Keys are paths such as `available/readonly`, relative to the cluster's root, which is the
//! empty key; `../name` is a key beside the root, in a store that has such a place.
//!
//! A backend tries each call once, and may take any time over it: retries and
//! deadlines are the caller's. A call that is known to have had no effect fails with
//! [`Error::Unreachable`](crate::Error::Unreachable), and a change whose reply was lost with
//! [`Error::OutcomeUnknown`](crate::Error::OutcomeUnknown).

#[cfg(feature = "memory")]
pub mod memory;
#[cfg(feature = "sqlite")]
mod sqlite;
#[cfg(any(feature = "memory", feature = "sqlite"))]
mod tree;
#[cfg(any(feature = "memory", feature = "sqlite"))]
mod watchers;
#[cfg(feature = "zookeeper")]
mod zookeeper;

use std::sync::Arc;

use async_trait::async_trait;
use bursar_runtime::Env;
use futures::future::BoxFuture;

use crate::uri::Uri;
use crate::{ConnectOptions, Result};

/// Tells apart the successive values of one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Version(pub u64);

/// Names a session. No two sessions with a store have the same id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SessionId(pub u64);

/// What is stored under a key. It has no `Debug`, since values hold passwords.
#[derive(Clone)]
pub struct Node {
    /// The value.
    pub value: Vec<u8>,
    /// Changes with every put.
    pub version: Version,
    /// The session that the key dies with, if any.
    pub owner: Option<SessionId>,
    /// When the key was created, in milliseconds since 1970.
    pub created_millis: u64,
}

/// A key to create.
#[derive(Clone)]
pub struct NewKey {
    /// The key.
    pub key: String,
    /// Its first value.
    pub value: Vec<u8>,
    /// The session that it is to die with, which must be the backend's live one.
    pub owner: Option<SessionId>,
}

impl NewKey {
    /// A key that outlives the session.
    pub fn lasting(key: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        Self { key: key.into(), value: value.into(), owner: None }
    }
}

/// What to watch of a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Aspect {
    /// Its creation, value and deletion.
    Value,
    /// Which children it has.
    Children,
}

/// Completes once something watched may have changed, or the watch has been lost.
pub type Change = BoxFuture<'static, ()>;

/// One party's connection to a store. It has one session at a time, and opens the next by itself.
#[async_trait]
pub trait Backend: Send + Sync {
    /// Names the store in errors.
    fn location(&self) -> &str;

    /// Reads a key. The answer may lag behind other sessions' changes.
    async fn get(&self, key: &str) -> Result<Option<Node>>;

    /// Reads keys in order, each reflecting every change finished before the call. The inner
    /// errors are those that concern one key alone.
    async fn get_up_to_date(&self, keys: &[String]) -> Result<Vec<Result<Option<Node>>>>;

    /// The names of a key's children, up to date and sorted. A missing key has none.
    async fn children(&self, key: &str) -> Result<Vec<String>>;

    /// Creates the root, where a store can lack it. Nothing else does.
    async fn create_root(&self) -> Result<()> {
        Ok(())
    }

    /// Creates all of the keys or, with `Exists`, none, and returns their version. Missing
    /// parents are created empty, and may stay even if the keys fail.
    async fn create(&self, keys: &[NewKey]) -> Result<Version>;

    /// Replaces a value, unless `NotFound`, or `Conflict` if its version is not `expected`.
    async fn put(&self, key: &str, value: &[u8], expected: Version) -> Result<Version>;

    /// Deletes a key, unless `NotFound`, or `Conflict` if it has children or its version is not
    /// `expected`.
    async fn delete(&self, key: &str, expected: Option<Version>) -> Result<()>;

    /// Takes a number from the counter of `key`, which is created if missing. Numbers rise and
    /// may have gaps. `None` once they reach `i32::MAX`.
    async fn draw_number(&self, key: &str) -> Result<Option<u32>>;

    /// A number above every one drawn from `key` so far. Uses none up.
    async fn next_number(&self, key: &str) -> Result<u32>;

    /// Starts a watch, also on a missing key. It covers every change that a read made after this
    /// returns does not show, and may fire for nothing.
    async fn watch(&self, key: &str, aspect: Aspect) -> Result<Change>;

    /// Whether watches work by polling, which makes a read cheaper and fresher than a watch.
    fn polls_watches(&self) -> bool {
        false
    }

    /// The live session.
    async fn session(&self) -> Result<SessionId>;

    /// Waits until `session` is not the live one.
    async fn session_ended(&self, session: SessionId);

    /// Ends the session, fires the watches and frees tasks, sockets and files. Later calls fail
    /// with `Closed`.
    async fn close(&self);
}

/// Connects to the store at `uri` as [`Metadata::connect`](crate::Metadata::connect) does, but
/// neither looks for a cluster nor creates one.
#[cfg_attr(not(any(feature = "sqlite", feature = "zookeeper")), expect(unused_variables))]
pub async fn connect(uri: &str, options: &ConnectOptions, env: &Env) -> Result<Arc<dyn Backend>> {
    match Uri::parse(uri)? {
        #[cfg(feature = "sqlite")]
        Uri::Sqlite(path) => Ok(Arc::new(sqlite::SqliteBackend::open(&path, options, env).await?)),
        #[cfg(feature = "zookeeper")]
        Uri::ZooKeeper { servers, root, .. } => {
            Ok(Arc::new(zookeeper::ZooKeeperBackend::connect(&servers, &root, options, env).await?))
        }
        #[cfg(not(all(feature = "sqlite", feature = "zookeeper")))]
        _ => Err(crate::Error::Invalid(
            "this build lacks that metadata store; turn on bursar-metadata's feature for it".into(),
        )),
    }
}

/// The key of the child `name` of `parent`.
pub(crate) fn child_key(parent: &str, name: &str) -> String {
    if parent.is_empty() { name.to_owned() } else { format!("{parent}/{name}") }
}

/// A key's parent and its own name.
pub(crate) fn split_key(key: &str) -> (&str, &str) {
    key.rsplit_once('/').unwrap_or(("", key))
}
