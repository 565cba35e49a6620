//! A store in one SQLite file, shared by the processes of one host.
//!
//! Each session has two threads with a connection each, so that reads never wait for a sync.
//! A change is synced before it is acknowledged or visible.

mod database;
mod reader;
mod rows;
mod sessions;
mod writer;

use std::path::Path;
use std::sync::Arc;

use async_trait::async_trait;
use bursar_runtime::{Env, Task, Watched};
use tokio::sync::{mpsc, oneshot};

use self::database::Database;
use self::reader::{Read, Reader};
use self::rows::Rows;
use self::sessions::SessionLock;
use self::writer::Write;
use super::tree::Tree;
use super::watchers::Watchers;
use super::{Aspect, Backend, Change, NewKey, Node, SessionId, Version};
use crate::{ConnectOptions, Error, Result};

pub(crate) struct SqliteBackend {
    database: Arc<Database>,
    session: SessionId,
    env: Env,
    watchers: Watchers,
    /// `None` once closed.
    open: Watched<Option<Open>>,
}

struct Open {
    reads: mpsc::UnboundedSender<Read>,
    writes: mpsc::UnboundedSender<Box<dyn Write>>,
    threads: [Task; 2],
    lock: SessionLock,
}

impl SqliteBackend {
    pub(crate) async fn open(path: &Path, options: &ConnectOptions, env: &Env) -> Result<Self> {
        let (path, options, blocking_env) = (path.to_owned(), options.clone(), env.clone());
        env.run_blocking(async move { Self::open_blocking(&path, &options, blocking_env) }).await
    }

    fn open_blocking(path: &Path, options: &ConnectOptions, env: Env) -> Result<Self> {
        let database = Arc::new(Database::locate(path, options.create)?);
        let session = SessionId(env.random());
        // This comes first, because a second host would do harm just by opening the file.
        let lock = SessionLock::take(&database, session)?;
        let writing = database.connect_first(options)?;
        let watchers = Watchers::default();
        let reader = Reader::new(Arc::clone(&database), database.connect()?, watchers.clone());

        let (reads, read_queue) = mpsc::unbounded_channel();
        let (writes, write_queue) = mpsc::unbounded_channel();
        let writer = writer::run(Arc::clone(&database), writing, write_queue);
        let failed = |error| database.failure(error);
        let threads = [
            env.spawn_thread("metadata-read", reader.run(read_queue)).map_err(failed)?,
            env.spawn_thread("metadata-write", writer).map_err(failed)?,
        ];
        let open = Watched::new(Some(Open { reads, writes, threads, lock }));
        Ok(Self { database, session, env, watchers, open })
    }

    async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Rows) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, answer) = oneshot::channel();
        let job: Read = Box::new(move |rows| drop(reply.send(rows.and_then(read))));
        self.open.read(|open| open.as_ref().map(|open| open.reads.send(job).is_ok()));
        answer.await.unwrap_or(Err(Error::Closed))
    }

    async fn write<T: Send + 'static>(
        &self,
        write: impl FnOnce(&mut Rows) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (job, answer) = writer::job(write);
        self.open.read(|open| open.as_ref().map(|open| open.writes.send(job).is_ok()));
        answer.await.unwrap_or(Err(Error::Closed))
    }
}

#[async_trait]
impl Backend for SqliteBackend {
    fn location(&self) -> &str {
        &self.database.location
    }

    async fn get(&self, key: &str) -> Result<Option<Node>> {
        let key = key.to_owned();
        self.read(move |rows| rows.node(&key)).await
    }

    async fn get_up_to_date(&self, keys: &[String]) -> Result<Vec<Result<Option<Node>>>> {
        let keys = keys.to_vec();
        self.read(move |rows| Ok(keys.iter().map(|key| rows.node(key)).collect())).await
    }

    async fn children(&self, key: &str) -> Result<Vec<String>> {
        let key = key.to_owned();
        self.read(move |rows| rows.children(&key, i64::MAX)).await
    }

    async fn create(&self, keys: &[NewKey]) -> Result<Version> {
        let (keys, session, now) = (keys.to_vec(), self.session, self.env.unix_millis());
        self.write(move |rows| rows.create(&keys, session, now)).await
    }

    async fn put(&self, key: &str, value: &[u8], expected: Version) -> Result<Version> {
        let (key, value) = (key.to_owned(), value.to_vec());
        self.write(move |rows| rows.put(&key, value, expected)).await
    }

    async fn delete(&self, key: &str, expected: Option<Version>) -> Result<()> {
        let key = key.to_owned();
        self.write(move |rows| rows.delete(&key, expected)).await
    }

    async fn draw_number(&self, key: &str) -> Result<Option<u32>> {
        let (key, now) = (key.to_owned(), self.env.unix_millis());
        self.write(move |rows| rows.draw_number(&key, now)).await
    }

    async fn next_number(&self, key: &str) -> Result<u32> {
        let key = key.to_owned();
        self.read(move |rows| rows.counter(&key)).await
    }

    async fn watch(&self, key: &str, _: Aspect) -> Result<Change> {
        let change = self.watchers.add(key);
        // The reader sleeps while nothing is watched.
        self.read(|_| Ok(change)).await
    }

    fn polls_watches(&self) -> bool {
        true
    }

    async fn session(&self) -> Result<SessionId> {
        self.open.read(|open| open.as_ref().map(|_| self.session)).ok_or(Error::Closed)
    }

    async fn session_ended(&self, session: SessionId) {
        self.open.wait_for(|open| (open.is_none() || session != self.session).then_some(())).await;
    }

    async fn close(&self) {
        let Some(Open { reads, writes, threads, lock }) = self.open.update(Option::take) else {
            return;
        };
        self.watchers.fire_all();
        // One after the other, so that the last connection knows it is the last, and folds the
        // log into the file.
        let [reader, writer] = threads;
        drop(reads);
        reader.await;
        drop(writes);
        writer.await;
        self.env.run_blocking(async move { drop(lock) }).await;
    }
}
