//! The cluster's bookies, and their disks.

use std::collections::BTreeSet;
use std::fmt;

use bursar_metadata::BookieId;
use futures::{StreamExt, stream};
use serde::Serialize;

use crate::{Admin, Result};

/// How many bookies are asked at a time.
const QUESTIONS_AT_ONCE: usize = 64;

/// Whether a bookie is running, and takes new ledgers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum BookieState {
    /// It takes new ledgers.
    Writable,
    /// It serves reads, fences and repair.
    ReadOnly,
    /// It has a cookie, and is not registered.
    Down,
}

impl fmt::Display for BookieState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Writable => "writable",
            Self::ReadOnly => "read-only",
            Self::Down => "down",
        })
    }
}

/// A bookie that is registered or has a cookie.
#[derive(Clone, Debug, Serialize)]
pub struct Bookie {
    /// Its name in ledgers' metadata.
    #[serde(serialize_with = "crate::as_text")]
    pub id: BookieId,
    /// Whether it is running.
    pub state: BookieState,
    /// Whether it is being drained, or has been.
    pub draining: bool,
    /// The host that clients dial, if that is known.
    pub host: Option<String>,
    /// The port that they dial.
    pub port: Option<u16>,
    /// Its disks, if it was asked and has answered.
    pub space: Option<Space>,
    /// Why it did not answer, if it was asked.
    pub silence: Option<String>,
}

/// The file systems of ledger directories, taken together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Space {
    /// What is left.
    pub free_bytes: u64,
    /// Their size.
    pub total_bytes: u64,
}

impl Space {
    /// The sum over the bookies that have answered.
    pub fn of(bookies: &[Bookie]) -> Self {
        bookies.iter().filter_map(|bookie| bookie.space).fold(Self::default(), |sum, one| Self {
            free_bytes: sum.free_bytes.saturating_add(one.free_bytes),
            total_bytes: sum.total_bytes.saturating_add(one.total_bytes),
        })
    }
}

impl Admin {
    /// Every bookie, in id order, from the metadata store alone.
    pub async fn bookies(&self) -> Result<Vec<Bookie>> {
        let (registry, mut ids, draining) = futures::try_join!(
            self.metadata.bookies(),
            self.metadata.known_bookies(),
            self.metadata.draining_bookies()
        )?;
        ids.extend(registry.writable.iter().chain(&registry.read_only).cloned());
        let describe = |id: BookieId| async {
            let state = if registry.writable.contains(&id) {
                BookieState::Writable
            } else if registry.read_only.contains(&id) {
                BookieState::ReadOnly
            } else {
                BookieState::Down
            };
            let address = self.metadata.bookie_address(&id).await.ok();
            let (host, port) = address.map(|address| (address.host, address.port)).unzip();
            Bookie {
                draining: draining.contains(&id),
                id,
                state,
                host,
                port,
                space: None,
                silence: None,
            }
        };
        let ids = BTreeSet::from_iter(ids);
        Ok(stream::iter(ids).map(describe).buffered(QUESTIONS_AT_ONCE).collect().await)
    }

    /// As [`Self::bookies`], with what each that is running says of its disks.
    pub async fn bookies_with_space(&self) -> Result<Vec<Bookie>> {
        let ask = |mut bookie: Bookie| async move {
            if bookie.state != BookieState::Down {
                match self.client.bookie_info(&bookie.id).await {
                    Ok(bursar_client::BookieInfo { free_bytes, total_bytes }) => {
                        bookie.space = Some(Space { free_bytes, total_bytes });
                    }
                    Err(error) => bookie.silence = Some(error.to_string()),
                }
            }
            bookie
        };
        Ok(stream::iter(self.bookies().await?).map(ask).buffered(QUESTIONS_AT_ONCE).collect().await)
    }

    /// Whether a bookie is registered, as writable or as read-only.
    pub async fn is_running(&self, bookie: &BookieId) -> Result<bool> {
        Ok(self.metadata.bookies().await?.contains(bookie))
    }

    /// Deletes a bookie's cookie, and says whether it had one. A bookie without one starts only on
    /// empty directories, where Java's denies its old entries, so see first that no ledger names it.
    pub async fn delete_cookie(&self, bookie: &BookieId) -> Result<bool> {
        self.metadata.set_draining(bookie, false).await?;
        let Some(cookie) = self.metadata.cookie(bookie).await? else { return Ok(false) };
        Ok(self.metadata.delete_cookie(bookie, cookie.version).await?)
    }
}
