//! Deadlines, retries, and settling changes whose replies were lost.
//!
//! A change is settled by sending it again, never by a read alone, since the first copy may
//! still be on its way. The store applies at most one copy. If it refuses the later one, an
//! up-to-date read shows whether that was because of the earlier.

use std::time::Duration;

use tokio::time::{Instant, sleep_until, timeout_at};

use crate::backend::{NewKey, Node};
use crate::{Error, Metadata, Result, Version};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// How a run of attempts ended.
struct Attempts<T> {
    /// The store's answer, or `Unreachable` at the deadline.
    answer: Result<T>,
    /// Whether an unanswered attempt may have been applied.
    in_doubt: bool,
}

impl Metadata {
    async fn attempt<T, F>(&self, mut request: impl FnMut() -> F) -> Attempts<T>
    where
        F: Future<Output = Result<T>>,
    {
        let deadline = Instant::now() + self.shared.request_timeout;
        let mut pause = FIRST_PAUSE;
        let mut in_doubt = false;
        loop {
            match timeout_at(deadline, request()).await {
                Ok(Err(Error::Unreachable(_))) => {}
                Ok(Err(Error::OutcomeUnknown(_))) | Err(_) => in_doubt = true,
                Ok(answer) => return Attempts { answer, in_doubt },
            }
            let next_try = Instant::now() + pause;
            if next_try >= deadline {
                let answer = Err(Error::Unreachable(self.location().to_owned()));
                return Attempts { answer, in_doubt };
            }
            sleep_until(next_try).await;
            pause = LONGEST_PAUSE.min(pause * 2);
        }
    }

    /// Repeats a read, or a change that does no harm if it is made twice or unnoticed.
    pub(crate) async fn retry<T, F>(&self, request: impl FnMut() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.attempt(request).await.answer
    }

    /// Repeats `step` also when the keys have changed between its look and its act.
    pub(crate) async fn retry_races<T, F>(&self, step: impl Fn() -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.retry(|| async {
            step().await.map_err(|error| match error {
                Error::Exists | Error::NotFound | Error::Conflict => self.outcome_unknown(),
                error => error,
            })
        })
        .await
    }

    pub(crate) fn outcome_unknown(&self) -> Error {
        Error::OutcomeUnknown(self.location().to_owned())
    }

    /// Creates a key. After a lost reply, `is_ours` judges the node that is found there.
    pub(crate) async fn create_settled(
        &self,
        new: &NewKey,
        is_ours: impl FnOnce(&Node) -> Result<bool>,
    ) -> Result<Version> {
        let attempts = self.attempt(|| self.backend.create(std::slice::from_ref(new))).await;
        match attempts.answer {
            Err(Error::Exists) if attempts.in_doubt => match self.get_up_to_date(&new.key).await {
                Ok(Some(node)) if is_ours(&node)? => Ok(node.version),
                Ok(Some(_)) => Err(Error::Exists),
                Ok(None) | Err(_) => Err(self.outcome_unknown()),
            },
            Err(_) if attempts.in_doubt => Err(self.outcome_unknown()),
            answer => answer,
        }
    }

    /// Replaces a value. `Conflict` means that someone else has written another value since
    /// `expected`, perhaps on top of this one.
    pub(crate) async fn put_settled(
        &self,
        key: &str,
        value: &[u8],
        expected: Version,
    ) -> Result<Version> {
        let attempts = self.attempt(|| self.backend.put(key, value, expected)).await;
        match attempts.answer {
            Err(Error::NotFound) => self.check_cluster().await.and(Err(Error::NotFound)),
            Err(Error::Conflict) if attempts.in_doubt => match self.get_up_to_date(key).await {
                Ok(Some(node)) if node.value == value => Ok(node.version),
                Ok(Some(_)) => Err(Error::Conflict),
                Ok(None) => Err(Error::NotFound),
                Err(_) => Err(self.outcome_unknown()),
            },
            Err(_) if attempts.in_doubt => Err(self.outcome_unknown()),
            answer => answer,
        }
    }

    /// Deletes a key, and returns false only if it was certainly missing already.
    pub(crate) async fn delete_settled(
        &self,
        key: &str,
        expected: Option<Version>,
    ) -> Result<bool> {
        let attempts = self.attempt(|| self.backend.delete(key, expected)).await;
        match attempts.answer {
            Ok(()) => Ok(true),
            Err(Error::NotFound) => self.check_cluster().await.map(|_| attempts.in_doubt),
            Err(Error::Conflict) => Err(Error::Conflict),
            Err(_) if attempts.in_doubt => Err(self.outcome_unknown()),
            Err(error) => Err(error),
        }
    }
}
