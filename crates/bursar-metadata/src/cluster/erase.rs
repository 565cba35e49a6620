//! Wiping a cluster, and putting a ledger's metadata back.
//!
//! Cookies go first, so that no bookie starts on what is left, and the marks of the cluster last,
//! so that a wipe that was cut short can be run again.

use bursar_protocol::LedgerId;
use futures::future::BoxFuture;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use super::{INSTANCE_ID, LAYOUT};
use crate::backend::{NewKey, Node, child_key};
use crate::cookie::COOKIES;
use crate::{Error, LedgerMetadata, Metadata, Result, Version};

const REGISTRY: &str = "available";
const REPAIR: &str = "underreplication";
/// What a format leaves of [`REPAIR`]: an operator's choices, and the votes of running processes.
const REPAIR_KEPT: [&str; 4] = ["LAYOUT", "auditorelection", "disable", "lostBookieRecoveryDelay"];
const OTHERS: [&str; 5] = [INSTANCE_ID, LAYOUT, REGISTRY, REPAIR, "disableHealthCheck"];
/// Deletes that are under way together share a sync.
const DELETES_AT_ONCE: usize = 256;

/// Whether a child of the root holds ledgers or the counters for their ids.
fn holds_ledgers(name: &str) -> bool {
    let digits = name.strip_prefix('L').or(name.strip_prefix("ID-")).unwrap_or(name);
    matches!(name, "idgen" | "idgen-long") || digits.bytes().all(|byte| byte.is_ascii_digit())
}

impl LedgerMetadata {
    /// Reads what [`Self::encode`] or BookKeeper's shell has dumped.
    pub fn from_dump(id: LedgerId, dump: &[u8]) -> Result<Self> {
        let node =
            Node { value: dump.to_vec(), version: Version(0), owner: None, created_millis: 0 };
        Self::decode(id, &node)
    }
}

impl Metadata {
    /// Deletes every ledger and cookie, and gives the cluster a new instance id, which it returns.
    /// Refuses while a bookie is registered. The session is of no use afterwards.
    pub async fn format_cluster(&self) -> Result<String> {
        self.erase_contents().await?;
        let mut repair = self.children(REPAIR).await?;
        repair.retain(|name| !REPAIR_KEPT.contains(&name.as_str()));
        self.erase_each(REPAIR, repair).await?;

        let id = self.random_uuid();
        let step = || async {
            match self.backend.get(INSTANCE_ID).await? {
                Some(old) => self.backend.put(INSTANCE_ID, id.as_bytes(), old.version).await,
                None => self.backend.create(&[NewKey::lasting(INSTANCE_ID, id.as_bytes())]).await,
            }
        };
        self.retry_races(step).await?;
        Ok(id)
    }

    /// Deletes the cluster and its root. Refuses while a bookie is registered, and if the root
    /// holds anything that is no part of a cluster.
    pub async fn erase_cluster(&self) -> Result<()> {
        let is_known =
            |name: &str| holds_ledgers(name) || name == COOKIES || OTHERS.contains(&name);
        if let Some(name) = self.children("").await?.iter().find(|name| !is_known(name)) {
            return Err(Error::Invalid(format!(
                "{} holds {name:?}, which is no part of a cluster; check the URI, or remove that",
                self.location()
            )));
        }
        self.erase_contents().await?;
        for key in OTHERS.into_iter().rev().chain([""]) {
            self.erase(key.to_owned()).await?;
        }
        Ok(())
    }

    /// Stores what [`LedgerMetadata::encode`] or BookKeeper's shell has dumped. Unless told to
    /// `replace` a ledger that exists, it fails with [`Error::Exists`].
    pub async fn restore_ledger(&self, id: LedgerId, dump: &[u8], replace: bool) -> Result<()> {
        LedgerMetadata::from_dump(id, dump)?.encode()?;
        let key = self.cluster().await?.layout.ledger_key(id)?;
        match self.get_up_to_date(&key).await? {
            Some(old) if replace => self.put_settled(&key, dump, old.version).await,
            Some(_) => Err(Error::Exists),
            None => {
                self.create_settled(&NewKey::lasting(key, dump), |it| Ok(it.value == dump)).await
            }
        }
        .map(drop)
    }

    /// What a wipe demands first.
    pub async fn check_no_bookie_runs(&self) -> Result<()> {
        let registry = self.bookies().await?;
        if let Some(bookie) = registry.writable.iter().chain(&registry.read_only).next() {
            return Err(Error::Invalid(format!(
                "bookie {bookie} is running in the cluster at {}; stop every bookie first",
                self.location()
            )));
        }
        Ok(())
    }

    async fn erase_contents(&self) -> Result<()> {
        self.check_no_bookie_runs().await?;
        self.erase(COOKIES.to_owned()).await?;
        let mut names = self.children("").await?;
        names.retain(|name| holds_ledgers(name));
        self.erase_each("", names).await
    }

    async fn children(&self, key: &str) -> Result<Vec<String>> {
        self.retry(|| self.backend.children(key)).await
    }

    async fn erase(&self, key: String) -> Result<()> {
        let (parent, name) = crate::backend::split_key(&key);
        self.erase_each(parent, vec![name.to_owned()]).await
    }

    /// Deletes these children of `parent`, with all below them. Directories are entered one at a
    /// time, so that only one listing for each level is held.
    fn erase_each<'a>(&'a self, parent: &'a str, names: Vec<String>) -> BoxFuture<'a, Result<()>> {
        let try_delete = move |name: String| async move {
            let key = child_key(parent, &name);
            match self.retry(|| self.backend.delete(&key, None)).await {
                Ok(()) | Err(Error::NotFound) => Ok(None),
                Err(Error::Conflict) => Ok(Some(key)),
                Err(error) => Err(error),
            }
        };
        async move {
            let deletes = stream::iter(names).map(try_delete).buffer_unordered(DELETES_AT_ONCE);
            let directories: Vec<_> = deletes.try_collect().await?;
            for key in directories.into_iter().flatten() {
                self.erase_each(&key, self.children(&key).await?).await?;
                match self.retry(|| self.backend.delete(&key, None)).await {
                    Ok(()) | Err(Error::NotFound) => {}
                    Err(Error::Conflict) => {
                        return Err(Error::Invalid(format!(
                            "something keeps writing under {key:?} at {}; stop it, and try again",
                            self.location()
                        )));
                    }
                    Err(error) => return Err(error),
                }
            }
            Ok(())
        }
        .boxed()
    }
}
