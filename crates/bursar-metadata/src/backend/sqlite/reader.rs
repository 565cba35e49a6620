//! The thread that answers reads and fires watches.

use std::sync::Arc;
use std::time::Duration;

use rusqlite::Connection;
use tokio::sync::mpsc::UnboundedReceiver;

use super::database::Database;
use super::rows::Rows;
use crate::backend::watchers::Watchers;
use crate::{Result, SessionId};

/// How late a watch may learn of another process's change. Those of this process are immediate.
const POLL_INTERVAL: Duration = Duration::from_millis(25);
const MAX_BATCH: usize = 1024;

pub(super) type Read = Box<dyn FnOnce(Result<&Rows>) + Send>;

pub(super) struct Reader {
    database: Arc<Database>,
    connection: Connection,
    seen: Seen,
}

/// What the watches have been told so far.
struct Seen {
    watchers: Watchers,
    data_version: Option<i64>,
    last_change: i64,
    owners: Vec<SessionId>,
    dead: Vec<SessionId>,
}

impl Reader {
    pub(super) fn new(database: Arc<Database>, connection: Connection, watchers: Watchers) -> Self {
        let seen = Seen {
            watchers,
            data_version: None,
            last_change: 0,
            owners: Vec::new(),
            dead: Vec::new(),
        };
        Self { database, connection, seen }
    }

    pub(super) async fn run(mut self, mut queue: UnboundedReceiver<Read>) {
        let nudges = Arc::clone(&self.database.nudges);
        let mut nudges_seen = 0;
        let mut batch = Vec::new();
        loop {
            let watching = !self.seen.watchers.is_empty();
            let nudged = nudges.wait_for(|&count| (count != nudges_seen).then_some(()));
            tokio::select! {
                biased;
                count = queue.recv_many(&mut batch, MAX_BATCH) => if count == 0 { return },
                () = nudged, if watching => {}
                () = tokio::time::sleep(POLL_INTERVAL), if watching => {}
            }
            nudges_seen = nudges.read(|&count| count);
            self.answer(&mut batch);
        }
    }

    /// The snapshot is taken after the reads were asked for, which makes them up to date.
    fn answer(&mut self, batch: &mut Vec<Read>) {
        let snapshot = self.connection.unchecked_transaction();
        let mut rows = Rows::new(&self.database, &self.connection);
        let (_snapshot, ready) = match snapshot {
            Ok(snapshot) => (Some(snapshot), self.seen.catch_up(&mut rows)),
            Err(error) => (None, Err(self.database.error(error))),
        };
        if ready.is_err() {
            // Their owners will read, and so meet the error.
            self.seen.watchers.fire_all();
        }
        for read in batch.drain(..) {
            read(ready.clone().map(|()| &rows));
        }
    }
}

impl Seen {
    /// Fires the watches on whatever has changed or died, and has `rows` hide the dead.
    fn catch_up(&mut self, rows: &mut Rows) -> Result<()> {
        let data_version = rows.data_version()?;
        if data_version != self.data_version {
            for (number, key) in rows.changes_after(self.last_change)? {
                if number != self.last_change + 1 {
                    // The log no longer reaches back to where we were.
                    self.watchers.fire_all();
                }
                self.watchers.changed(&key);
                self.last_change = number;
            }
            self.owners = rows.owners()?;
            self.data_version = data_version;
        }
        rows.find_dead(&self.owners)?;
        for &owner in rows.dead.iter().filter(|owner| !self.dead.contains(owner)) {
            rows.keys_of(owner)?.iter().for_each(|key| self.watchers.changed(key));
        }
        self.dead.clone_from(&rows.dead);
        Ok(())
    }
}
