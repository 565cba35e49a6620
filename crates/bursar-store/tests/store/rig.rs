use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bursar_protocol::{
    DigestType, Digester, EntryHeader, EntryId, LedgerId, MAX_ID, MasterKey, Status,
};
use bursar_runtime::Env;
use bursar_store::{Entry, Limit, NotStaged, Store, StoreConfig, SystemDisk, Workers};
use bytes::Bytes;
use tempfile::TempDir;

pub const KEY: MasterKey = MasterKey([7; 20]);

/// A store's directories, which outlive its restarts.
pub struct Site {
    pub config: StoreConfig,
    _root: TempDir,
}

impl Site {
    pub fn new(segment_bytes: u64) -> Self {
        Self::with_dirs(segment_bytes, 1)
    }

    pub fn with_dirs(segment_bytes: u64, count: usize) -> Self {
        let root = TempDir::new().unwrap();
        let dirs = |name: &str| {
            let dirs: Vec<_> = (0..count).map(|n| root.path().join(format!("{name}{n}"))).collect();
            dirs.iter().for_each(|dir| std::fs::create_dir(dir).unwrap());
            dirs
        };
        let config = StoreConfig {
            journal_dirs: dirs("journal"),
            ledger_dirs: dirs("ledgers"),
            catalog_dir: root.path().join("catalog"),
            memory_bytes: 16 << 20,
            segment_bytes,
            full_above: 1.0,
            writable_below: 1.0,
            full_if_any: false,
            scrub_interval: None,
            losses: 0,
        };
        Self { config, _root: root }
    }

    pub async fn open(&self) -> Open {
        let env = Env::system();
        let opened = Store::open(self.config.clone(), &env, Arc::new(SystemDisk));
        let (store, workers) = opened.await.unwrap();
        Open { store, workers }
    }

    pub fn journal_segments(&self) -> Vec<PathBuf> {
        segments(&self.config.journal_dirs)
    }

    pub fn sealed_segments(&self) -> Vec<PathBuf> {
        segments(&self.config.ledger_dirs)
    }

    pub fn sealed_bytes(&self) -> u64 {
        self.sealed_segments().iter().flat_map(|path| path.metadata()).map(|file| file.len()).sum()
    }

    /// Restarts twice, so that all that was written is sealed and nothing is in memory.
    pub async fn reopen_sealed(&self, open: Open) -> Open {
        open.stop().await;
        let open = self.open().await;
        until(|| self.journal_segments().len() == self.config.journal_dirs.len()).await;
        open.stop().await;
        self.open().await
    }
}

fn segments(dirs: &[PathBuf]) -> Vec<PathBuf> {
    let files = dirs.iter().flat_map(|dir| std::fs::read_dir(dir).unwrap());
    let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "segment"));
    paths.sort();
    paths
}

pub async fn until(condition: impl Fn() -> bool) {
    let poll = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(2)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), poll).await.expect("the condition never held");
}

pub struct Open {
    pub store: Store,
    workers: Workers,
}

impl Open {
    /// Stages the entries together, and waits until they are synced.
    pub async fn add(&self, bodies: &[Bytes]) -> Result<(), Status> {
        let entries: Vec<_> = bodies.iter().map(|body| Entry::new(body).unwrap()).collect();
        let mut tickets = Vec::new();
        while tickets.len() < entries.len() {
            let ledger = entries[tickets.len()].ids().0;
            let outcome = {
                let mut appender = self.store.appender(ledger);
                let mut outcome = Ok(());
                for entry in &entries[tickets.len()..] {
                    if outcome.is_err() || !appender.serves(entry.ids().0) {
                        break;
                    }
                    outcome = appender.add(entry, &KEY, false).map(|ticket| tickets.push(ticket));
                }
                outcome
            };
            match outcome {
                Ok(()) => {}
                Err(NotStaged::Refused(status)) => return Err(status),
                Err(_) => {
                    let loaded = self.store.load(entries[tickets.len()].ids().0).await?;
                    self.store.admit(loaded, MAX_ID, 0);
                }
            }
        }
        for ticket in tickets {
            self.store.synced(ticket).await?;
        }
        Ok(())
    }

    pub async fn read(&self, ledger: LedgerId, entry: EntryId) -> Result<Bytes, Status> {
        let mut out = Vec::new();
        self.store.read(ledger, entry, Limit::ONE, &mut out).await?;
        assert_eq!(out.len(), 1);
        Ok(out.remove(0))
    }

    pub async fn entry_ids(&self, ledger: LedgerId) -> Result<Vec<EntryId>, Status> {
        let mut all: Vec<EntryId> = Vec::new();
        loop {
            let page = self.store.entry_ids(ledger, all.last().map_or(0, |last| last + 1)).await?;
            if page.is_empty() {
                return Ok(all);
            }
            all.extend(page);
        }
    }

    pub async fn drop_ledger(&self, ledger: LedgerId) {
        assert!(self.store.drop_ledger(self.store.load(ledger).await.unwrap()));
        self.store.force(ledger).await.unwrap();
    }

    pub async fn ledgers(&self) -> Vec<LedgerId> {
        let (mut all, mut next) = (Vec::new(), Some(0));
        while let Some(first) = next {
            let page;
            (page, next) = self.store.ledgers(first).await.unwrap();
            all.extend(page.iter().map(|(ledger, _)| ledger));
        }
        all
    }

    pub async fn stop(mut self) {
        self.workers.drain().await;
        self.kill().await;
    }

    pub async fn kill(self) {
        drop(self.store);
        self.workers.close().await;
    }
}

pub fn entry_with(ledger: LedgerId, entry: EntryId, payload: &[u8]) -> Bytes {
    let header = EntryHeader { ledger, entry, lac: entry.checked_sub(1), ledger_bytes: 0 };
    let mut body = Vec::new();
    Digester::new(DigestType::Dummy, b"").write_entry(&header, payload, &mut body);
    body.into()
}

pub fn entry(ledger: LedgerId, entry: EntryId, len: usize) -> Bytes {
    let pattern = format!("<{ledger}:{entry}>");
    entry_with(ledger, entry, &pattern.repeat(len / pattern.len() + 1).as_bytes()[..len])
}
