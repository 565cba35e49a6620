//! The thread that makes changes. All that gather during one sync share the next.

use std::sync::Arc;

use rusqlite::{Connection, ErrorCode, TransactionBehavior};
use tokio::sync::mpsc::UnboundedReceiver;
use tokio::sync::oneshot;

use super::database::Database;
use super::rows::Rows;
use crate::{Error, Result};

const MAX_BATCH: usize = 1024;

/// A change, whose answer is held back until its transaction has ended.
pub(super) trait Write: Send {
    /// Fails only if SQLite does, which spoils the transaction. A refusal is an answer.
    fn apply(&mut self, rows: &mut Rows) -> Result<()>;
    fn finish(self: Box<Self>, committed: Result<()>);
}

struct Job<T, F> {
    change: Option<F>,
    answer: Option<Result<T>>,
    reply: oneshot::Sender<Result<T>>,
}

pub(super) fn job<T: Send + 'static>(
    change: impl FnOnce(&mut Rows) -> Result<T> + Send + 'static,
) -> (Box<dyn Write>, oneshot::Receiver<Result<T>>) {
    let (reply, answer) = oneshot::channel();
    (Box::new(Job { change: Some(change), answer: None, reply }), answer)
}

impl<T: Send, F: FnOnce(&mut Rows) -> Result<T> + Send> Write for Job<T, F> {
    fn apply(&mut self, rows: &mut Rows) -> Result<()> {
        self.answer = self.change.take().map(|change| change(rows));
        match &self.answer {
            Some(Err(error @ (Error::Store { .. } | Error::Unreachable(_)))) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    fn finish(self: Box<Self>, committed: Result<()>) {
        let Self { answer, reply, .. } = *self;
        let _ =
            reply.send(committed.and_then(|()| answer.expect("a committed change was applied")));
    }
}

pub(super) async fn run(
    database: Arc<Database>,
    mut connection: Connection,
    mut queue: UnboundedReceiver<Box<dyn Write>>,
) {
    let mut batch = Vec::new();
    while queue.recv_many(&mut batch, MAX_BATCH).await > 0 {
        let committed = commit(&database, &mut connection, &mut batch);
        database.nudge();
        batch.drain(..).for_each(|write| write.finish(committed.clone()));
    }
}

fn commit(
    database: &Database,
    connection: &mut Connection,
    batch: &mut [Box<dyn Write>],
) -> Result<()> {
    let transaction = connection
        .transaction_with_behavior(TransactionBehavior::Immediate)
        .map_err(|error| database.error(error))?;
    let mut rows = Rows::new(database, &transaction);
    rows.tidy()?;
    batch.iter_mut().try_for_each(|write| write.apply(&mut rows))?;
    transaction.commit().map_err(|error| match error.sqlite_error_code() {
        Some(ErrorCode::DiskFull | ErrorCode::DatabaseBusy) => database.error(error),
        // The commit may have reached the log all the same, and come back after a restart.
        _ => {
            tracing::warn!("cannot commit to the metadata store {}: {error}", database.location);
            Error::OutcomeUnknown(database.location.clone())
        }
    })
}
