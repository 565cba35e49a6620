//! The lock that keeps repair and collection from working on one ledger at the same time.
//!
//! One task sees each lock through from its creation to its deletion, so no cancelled caller can
//! leave one behind. A session has at most one such task for a ledger, so a key that the session
//! owns is that task's.

use std::collections::BTreeMap;

use bursar_protocol::LedgerId;
use tokio::sync::oneshot;

use crate::backend::{NewKey, Node};
use crate::listing::KEYS_PER_READ;
use crate::text::{Fields, Printer};
use crate::underreplication::record_name;
use crate::{BookieId, Error, Metadata, Result, SessionId};

const LOCKS: &str = "underreplication/locks";

fn lock_key(ledger: LedgerId) -> String {
    format!("{LOCKS}/{}", record_name(ledger))
}

/// The value of a lock, and of an auditor's vote.
pub(crate) fn signature(holder: &BookieId) -> Vec<u8> {
    let mut text = Printer::default();
    text.quoted("bookieId", [holder.as_str()]);
    text.finish().into_bytes()
}

/// Who made a [`signature`]. Java's workers give their host name, or nothing.
pub(crate) fn signer(node: &Node) -> Option<String> {
    Fields::parse(&node.value).and_then(|fields| fields.string("bookieId")).ok()?
}

/// The sole right to copy or drop a ledger's replicas. It is lost if the session ends, and
/// released in the background if dropped.
#[derive(Debug)]
#[must_use = "dropping a lock releases it"]
pub struct LedgerLock {
    key: LockKey,
    /// Carries whom to tell of the release.
    release: oneshot::Sender<oneshot::Sender<()>>,
}

impl LedgerLock {
    /// Whether the lock is certainly still held, by an up-to-date look. It is not if the store
    /// cannot be reached.
    pub async fn is_held(&self) -> bool {
        self.key.read().await.is_ok_and(|node| node.is_some_and(|node| self.key.is_ours(&node)))
    }

    /// Releases the lock. If the store does not answer in time, that goes on in the background.
    pub async fn release(self) {
        let (tell, released) = oneshot::channel();
        let _ = self.release.send(tell);
        let _ = tokio::time::timeout(self.key.metadata.shared.request_timeout, released).await;
    }
}

impl Metadata {
    /// Locks a ledger in the name of `holder`, unless anybody has it locked, this session
    /// included.
    pub async fn try_lock_ledger(
        &self,
        ledger: LedgerId,
        holder: &BookieId,
    ) -> Result<Option<LedgerLock>> {
        self.cluster().await?;
        let key = LockKey { metadata: self.clone(), ledger, session: self.session().await? };
        if !self.shared.locking.lock().insert(ledger) {
            return Ok(None);
        }
        let (report, outcome) = oneshot::channel();
        self.shared.env.spawn(key.keep(holder.clone(), report)).detach();
        outcome.await.unwrap_or(Err(Error::Closed))
    }

    /// The name on a ledger's lock, which may be empty, if it is locked now.
    pub async fn lock_holder(&self, ledger: LedgerId) -> Result<Option<String>> {
        let lock = self.get_up_to_date(lock_key(ledger)).await?;
        Ok(lock.map(|node| signer(&node).unwrap_or_default()))
    }

    /// The ledgers that are locked now, each with its holder's name, which may be empty.
    pub async fn ledger_locks(&self) -> Result<BTreeMap<LedgerId, String>> {
        let names = self.retry(|| self.backend.children(LOCKS)).await?;
        let ids: Vec<LedgerId> =
            names.iter().filter_map(|name| name.strip_prefix("urL")?.parse().ok()).collect();
        let mut locks = BTreeMap::new();
        for ids in ids.chunks(KEYS_PER_READ) {
            let nodes = self.get_all_up_to_date(ids.iter().copied().map(lock_key).collect());
            for (&id, node) in ids.iter().zip(nodes.await?) {
                locks.extend(node?.map(|node| (id, signer(&node).unwrap_or_default())));
            }
        }
        Ok(locks)
    }
}

#[derive(Clone, Debug)]
struct LockKey {
    metadata: Metadata,
    ledger: LedgerId,
    session: SessionId,
}

impl LockKey {
    async fn keep(self, holder: BookieId, report: oneshot::Sender<Result<Option<LedgerLock>>>) {
        let finish = || self.metadata.shared.locking.lock().remove(&self.ledger);
        match self.create(&holder).await {
            Ok(()) => {
                let (release, asked) = oneshot::channel();
                drop(report.send(Ok(Some(LedgerLock { key: self.clone(), release }))));
                let waiter = tokio::select! {
                    biased;
                    waiter = asked => waiter.ok(),
                    () = self.metadata.session_ended(self.session) => None,
                };
                self.delete().await;
                finish();
                drop(waiter);
            }
            Err(error @ Error::OutcomeUnknown(_)) => {
                drop(report.send(Err(error)));
                self.delete().await;
                finish();
            }
            Err(error) => {
                finish();
                drop(report.send(if error == Error::Exists { Ok(None) } else { Err(error) }));
            }
        }
    }

    fn key(&self) -> String {
        lock_key(self.ledger)
    }

    fn is_ours(&self, node: &Node) -> bool {
        node.owner == Some(self.session)
    }

    async fn read(&self) -> Result<Option<Node>> {
        self.metadata.get_up_to_date(self.key()).await
    }

    async fn create(&self, holder: &BookieId) -> Result<()> {
        let new = NewKey { key: self.key(), value: signature(holder), owner: Some(self.session) };
        self.metadata.create_settled(&new, |node| Ok(self.is_ours(node))).await.map(drop)
    }

    /// Looks before each try, since a repeated delete could take the next holder's lock.
    async fn delete(&self) {
        let backend = &self.metadata.backend;
        let step = || async {
            let Some(node) = self.read().await?.filter(|node| self.is_ours(node)) else {
                return Ok(());
            };
            if backend.session().await? != self.session {
                return Ok(());
            }
            backend.delete(&self.key(), Some(node.version)).await
        };
        let keep_trying = async {
            while let Err(error) = self.metadata.retry_races(step).await {
                tracing::warn!(ledger = self.ledger, %error, "cannot unlock a ledger");
                if !matches!(error, Error::Unreachable(_)) {
                    break;
                }
            }
        };
        tokio::select! {
            biased;
            () = self.metadata.session_ended(self.session) => {}
            () = keep_trying => {}
        }
    }
}
