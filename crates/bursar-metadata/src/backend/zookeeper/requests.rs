//! Each backend call as ZooKeeper requests.
//!
//! The client sends a request when its future is made, not when it is polled, and the server
//! handles a session's requests in order. So futures made together take one round trip.

use std::sync::Arc;

use futures::future::join_all;
use parking_lot::Mutex;
use zookeeper_client::{
    self as zk, Acls, Client, CreateMode, CreateOptions, MultiWriteError, MultiWriteResult,
    OneshotWatcher,
};

use super::sessions::session_id;
use crate::backend::{Aspect, NewKey, Node, split_key};
use crate::{SessionId, Version};

pub(super) enum Failure {
    ZooKeeper(zk::Error),
    NoRoot,
    /// A key was to belong to a session that is not this one.
    OtherSession,
}

impl From<zk::Error> for Failure {
    fn from(error: zk::Error) -> Self {
        Self::ZooKeeper(error)
    }
}

type Result<T, E = Failure> = std::result::Result<T, E>;

/// The paths of the children that gave numbers and are yet to be deleted, with their owners.
pub(super) type Spent = Mutex<Vec<(SessionId, String)>>;

pub(super) struct Requests {
    pub client: Client,
    pub root: Arc<str>,
    pub creator_only: bool,
}

impl Requests {
    fn path(&self, key: &str) -> String {
        match key.strip_prefix("../") {
            Some(name) => format!("{}/{name}", split_key(&self.root).0),
            None if key.is_empty() => self.root.to_string(),
            None => format!("{}/{key}", self.root),
        }
    }

    fn options(&self, mode: CreateMode) -> CreateOptions<'static> {
        mode.with_acls(if self.creator_only { Acls::creator_all() } else { Acls::anyone_all() })
    }

    pub(super) async fn get(&self, key: &str) -> Result<Option<Node>> {
        node(self.client.get_data(&self.path(key)).await)
    }

    /// Has the server catch up with the leader, and then sends what `read` asks for. Both go in
    /// one session, which never sees time run backwards.
    async fn synced<F: Future>(&self, read: impl FnOnce() -> F) -> Result<F::Output> {
        let sync = self.client.sync(&self.root);
        let answer = read();
        sync.await?;
        Ok(answer.await)
    }

    pub(super) async fn get_synced(&self, keys: &[String]) -> Result<Vec<Result<Option<Node>>>> {
        let read = || join_all(keys.iter().map(|key| self.client.get_data(&self.path(key))));
        Ok(self.synced(read).await?.into_iter().map(node).collect())
    }

    pub(super) async fn children(&self, key: &str) -> Result<Vec<String>> {
        let names = self.synced(|| self.client.list_children(&self.path(key))).await?;
        let mut names = found(names)?.unwrap_or_default();
        names.sort_unstable();
        Ok(names)
    }

    pub(super) async fn create_root(&self) -> Result<()> {
        Ok(self.client.mkdir(&self.root, &self.options(CreateMode::Persistent)).await?)
    }

    pub(super) async fn create(&self, keys: &[NewKey]) -> Result<Version> {
        if keys.iter().filter_map(|new| new.owner).any(|owner| owner != session_id(&self.client)) {
            return Err(Failure::OtherSession);
        }
        loop {
            let mut writer = self.client.new_multi_writer();
            for new in keys {
                let mode = new.owner.map_or(CreateMode::Persistent, |_| CreateMode::Ephemeral);
                writer.add_create(&self.path(&new.key), &new.value, &self.options(mode))?;
            }
            if found(writer.commit().await.map_err(zk::Error::from))?.is_some() {
                return Ok(Version(0));
            }
            for new in keys {
                self.create_directory(split_key(&new.key).0).await?;
            }
        }
    }

    /// Creates `key` and its ancestors below the root. Others may delete them again at any time.
    async fn create_directory(&self, key: &str) -> Result<()> {
        let ends = key.match_indices('/').map(|(end, _)| end).chain([key.len()]);
        let paths: Vec<_> = ends.filter(|&end| end > 0).map(|end| self.path(&key[..end])).collect();
        let options = self.options(CreateMode::Persistent);
        let created = join_all(paths.iter().map(|path| self.client.create(path, &[], &options)));
        if self.client.check_stat(&self.root).await?.is_none() {
            return Err(Failure::NoRoot);
        }
        created.await.into_iter().try_for_each(|outcome| match outcome {
            Ok(_) | Err(zk::Error::NodeExists | zk::Error::NoNode) => Ok(()),
            Err(error) => Err(error.into()),
        })
    }

    pub(super) async fn put(&self, key: &str, value: &[u8], expected: Version) -> Result<Version> {
        let stat = self.client.set_data(&self.path(key), value, Some(to_zk(expected)?)).await?;
        Ok(from_zk(stat.version))
    }

    pub(super) async fn delete(&self, key: &str, expected: Option<Version>) -> Result<()> {
        Ok(self.client.delete(&self.path(key), expected.map(to_zk).transpose()?).await?)
    }

    /// A number is the suffix that ZooKeeper gives a sequential child.
    ///
    /// That child is deleted in the transaction of the next draw, or else with the session. A
    /// request of its own would hold up the caller's next one for a whole commit: the client
    /// leaves Nagle's algorithm on, so nothing more is sent until the server has replied.
    pub(super) async fn draw_number(&self, key: &str, spent: &Spent) -> Result<Option<u32>> {
        let prefix = format!("{}/ID-", self.path(key));
        let session = session_id(&self.client);
        loop {
            let mut writer = self.client.new_multi_writer();
            writer.add_create(&prefix, &[], &self.options(CreateMode::EphemeralSequential))?;
            for (owner, path) in std::mem::take(&mut *spent.lock()) {
                if owner == session {
                    writer.add_delete(&path, None)?;
                }
            }
            match writer.commit().await {
                Ok(results) => {
                    let Some(MultiWriteResult::Create { path, .. }) = results.first() else {
                        return Err(zk::Error::UnexpectedError("no node was made".into()).into());
                    };
                    spent.lock().push((session, path.clone()));
                    let number = path.strip_prefix(&prefix).and_then(|digits| digits.parse().ok());
                    return Ok(number.filter(|&number| number < i32::MAX as u32));
                }
                // Somebody else has deleted a spent child.
                Err(MultiWriteError::OperationFailed { index: 1.., .. }) => {}
                Err(error) => match error.into() {
                    // A spent counter gives the same suffix over and over.
                    zk::Error::NodeExists => return Ok(None),
                    zk::Error::NoNode => self.create_directory(key).await?,
                    error => return Err(Failure::ZooKeeper(error)),
                },
            }
        }
    }

    /// The next suffix is the number of children ever created. ZooKeeper reports creations plus
    /// deletions, which wraps at 32 bits, and creations less deletions.
    pub(super) async fn next_number(&self, key: &str) -> Result<u32> {
        let stat = self.synced(|| self.client.check_stat(&self.path(key))).await??;
        Ok(stat.map_or(0, |stat| stat.cversion.wrapping_add(stat.num_children) as u32 / 2))
    }

    pub(super) async fn watch(&self, key: &str, aspect: Aspect) -> Result<OneshotWatcher> {
        let path = self.path(key);
        loop {
            if aspect == Aspect::Children
                && let Some((_, watcher)) = found(self.client.list_and_watch_children(&path).await)?
            {
                return Ok(watcher);
            }
            // A missing node's children cannot be watched, but its creation can.
            let (stat, watcher) = self.client.check_and_watch_stat(&path).await?;
            if aspect == Aspect::Value || stat.is_none() {
                return Ok(watcher);
            }
        }
    }
}

fn found<T>(answer: Result<T, zk::Error>) -> Result<Option<T>> {
    match answer {
        Err(zk::Error::NoNode) => Ok(None),
        answer => Ok(Some(answer?)),
    }
}

fn node(answer: Result<(Vec<u8>, zk::Stat), zk::Error>) -> Result<Option<Node>> {
    Ok(found(answer)?.map(|(value, stat)| Node {
        value,
        version: from_zk(stat.version),
        owner: (stat.ephemeral_owner != 0).then_some(SessionId(stat.ephemeral_owner as u64)),
        created_millis: stat.ctime as u64,
    }))
}

fn from_zk(version: i32) -> Version {
    Version(version.cast_unsigned().into())
}

/// No version may turn into -1, which matches any.
fn to_zk(version: Version) -> Result<i32, zk::Error> {
    version.0.try_into().map_err(|_| zk::Error::BadVersion)
}
