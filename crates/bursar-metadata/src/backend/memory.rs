//! A store in memory, with faults to order, for simulation.
//!
//! It starts no tasks and uses only `tokio::time` and its [`Env`], so a seed replays exactly.
//! Sessions never expire by themselves: see [`MemoryBackend::expire_session`].

use std::collections::BTreeMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use async_trait::async_trait;
use bursar_runtime::{Env, Watched};
use parking_lot::Mutex;

use super::tree::Tree;
use super::watchers::Watchers;
use super::{Aspect, Backend, Change, NewKey, Node, SessionId, Version, split_key};
use crate::{Error, Result};

const LOCATION: &str = "memory";

/// The store that every [`MemoryBackend`] made from it shares. Clones are the same store.
#[derive(Clone)]
pub struct MemoryStore {
    shared: Arc<Mutex<Shared>>,
    env: Env,
}

#[derive(Default)]
struct Shared {
    keys: Keys,
    backends: Vec<Weak<MemoryBackend>>,
    last_session: u64,
}

impl Shared {
    fn next_session(&mut self) -> SessionId {
        self.last_session += 1;
        SessionId(self.last_session)
    }
}

impl MemoryStore {
    /// An empty store, which takes its wall clock from `env`.
    pub fn new(env: &Env) -> Self {
        Self { shared: Arc::default(), env: env.clone() }
    }

    /// A connection with a session of its own, to pass to
    /// [`Metadata::open`](crate::Metadata::open) and to keep for its fault controls. Dropping it
    /// is a crash: its session's keys stay.
    pub fn backend(&self) -> Arc<MemoryBackend> {
        let mut shared = self.shared.lock();
        let link = Link { session: Some(shared.next_session()), ..Link::default() };
        let backend = Arc::new(MemoryBackend {
            store: self.clone(),
            link: Watched::new(link),
            stale_view: Mutex::default(),
            watchers: Watchers::default(),
        });
        shared.backends.retain(|backend| backend.strong_count() > 0);
        shared.backends.push(Arc::downgrade(&backend));
        backend
    }

    /// Moves the counter of `key` to `next`, to reach the ends of id ranges.
    pub fn set_counter(&self, key: &str, next: u32) -> Result<()> {
        self.change(|keys| {
            keys.ensure(key, self.env.unix_millis())?;
            keys.set_counter(key, next)
        })
    }

    fn change<T>(&self, change: impl FnOnce(&mut Keys) -> T) -> T {
        let mut shared = self.shared.lock();
        let result = change(&mut shared.keys);
        let changed = std::mem::take(&mut shared.keys.unannounced);
        for backend in shared.backends.iter().filter_map(Weak::upgrade) {
            changed.iter().for_each(|key| backend.watchers.changed(key));
        }
        result
    }
}

/// One party's connection to a [`MemoryStore`], and the faults on it.
pub struct MemoryBackend {
    store: MemoryStore,
    link: Watched<Link>,
    /// What plain reads see while they are stale.
    stale_view: Mutex<Option<Keys>>,
    watchers: Watchers,
}

#[derive(Default)]
struct Link {
    /// `None` once closed.
    session: Option<SessionId>,
    latency: Duration,
    stalled: bool,
    changes_stalled: bool,
    disconnected: bool,
    empty_listings: bool,
    replies_to_lose: u32,
}

impl Link {
    fn usable(&self) -> Result<SessionId> {
        let session = self.session.ok_or(Error::Closed)?;
        if self.disconnected { Err(Error::Unreachable(LOCATION.to_owned())) } else { Ok(session) }
    }
}

impl MemoryBackend {
    /// Delays each request by `latency`, and each reply by as much again.
    pub fn set_latency(&self, latency: Duration) {
        self.link.update(|link| link.latency = latency);
    }

    /// Holds requests, unapplied, until the stall ends.
    pub fn set_stalled(&self, stalled: bool) {
        self.link.update(|link| link.stalled = stalled);
    }

    /// Holds changes, unapplied, until the stall ends. Reads go on.
    pub fn set_changes_stalled(&self, stalled: bool) {
        self.link.update(|link| link.changes_stalled = stalled);
    }

    /// Refuses requests and loses the replies on their way. The session lives on.
    pub fn set_disconnected(&self, disconnected: bool) {
        self.link.update(|link| link.disconnected = disconnected);
    }

    /// Shows every key as childless, as a listing that meets a vanishing parent does.
    pub fn set_empty_listings(&self, empty: bool) {
        self.link.update(|link| link.empty_listings = empty);
    }

    /// Applies the next `count` changes, and loses their replies.
    pub fn lose_replies(&self, count: u32) {
        self.link.update(|link| link.replies_to_lose = count);
    }

    /// Freezes what plain reads see, as a lagging server would. This connection's own changes
    /// and up-to-date reads still bring the view forward.
    pub fn set_stale_reads(&self, stale: bool) {
        let view = stale.then(|| self.store.shared.lock().keys.clone());
        *self.stale_view.lock() = view;
        self.watchers.fire_all();
    }

    /// How many watches are set and have not fired.
    pub fn watches(&self) -> usize {
        self.watchers.len()
    }

    /// Ends the session, deleting its keys, and starts the next.
    pub fn expire_session(&self) {
        if self.link.read(|link| link.session.is_some()) {
            let next = self.store.shared.lock().next_session();
            self.replace_session(Some(next));
        }
    }

    fn replace_session(&self, next: Option<SessionId>) {
        if let Some(ended) = self.link.update(|link| std::mem::replace(&mut link.session, next)) {
            self.store.change(|keys| keys.remove_owned(ended));
        }
        self.watchers.fire_all();
    }

    async fn travel(&self) {
        let latency = self.link.read(|link| link.latency);
        if !latency.is_zero() {
            tokio::time::sleep(latency).await;
        }
    }

    /// Carries a request to the store, and returns the session that it arrives in.
    async fn send(&self, is_change: bool) -> Result<SessionId> {
        self.link.read(Link::usable)?;
        self.travel().await;
        let arrived = |link: &Link| match link.usable() {
            Ok(_) if link.stalled || is_change && link.changes_stalled => None,
            outcome => Some(outcome),
        };
        self.link.wait_for(arrived).await
    }

    /// Carries a reply back, unless the connection has been lost meanwhile.
    async fn receive(&self, session: SessionId) -> bool {
        self.travel().await;
        self.link.read(Link::usable) == Ok(session)
    }

    fn catch_up(&self) {
        let shared = self.store.shared.lock();
        if let Some(view) = &mut *self.stale_view.lock()
            && view.revision != shared.keys.revision
        {
            *view = shared.keys.clone();
            self.watchers.fire_all();
        }
    }

    async fn ask<T>(&self, answer: impl FnOnce() -> Result<T>) -> Result<T> {
        let session = self.send(false).await?;
        let result = answer();
        if self.receive(session).await { result } else { Err(Error::Unreachable(LOCATION.into())) }
    }

    async fn read_up_to_date<T>(&self, read: impl FnOnce(&Keys) -> Result<T>) -> Result<T> {
        self.ask(|| {
            self.catch_up();
            read(&self.store.shared.lock().keys)
        })
        .await
    }

    async fn write<T>(&self, write: impl FnOnce(&mut Keys, SessionId) -> Result<T>) -> Result<T> {
        let session = self.send(true).await?;
        let result = self.store.change(|keys| write(keys, session));
        self.catch_up();
        let lost = self.link.update(|link| {
            let lost = link.replies_to_lose > 0;
            link.replies_to_lose -= u32::from(lost);
            lost
        });
        if self.receive(session).await && !lost {
            result
        } else {
            Err(Error::OutcomeUnknown(LOCATION.to_owned()))
        }
    }
}

#[async_trait]
impl Backend for MemoryBackend {
    fn location(&self) -> &str {
        LOCATION
    }

    async fn get(&self, key: &str) -> Result<Option<Node>> {
        self.ask(|| {
            let shared = self.store.shared.lock();
            self.stale_view.lock().as_ref().unwrap_or(&shared.keys).node(key)
        })
        .await
    }

    async fn get_up_to_date(&self, keys: &[String]) -> Result<Vec<Result<Option<Node>>>> {
        self.read_up_to_date(|tree| Ok(keys.iter().map(|key| tree.node(key)).collect())).await
    }

    async fn children(&self, key: &str) -> Result<Vec<String>> {
        let most = if self.link.read(|link| link.empty_listings) { 0 } else { usize::MAX };
        self.read_up_to_date(|tree| Ok(tree.children(key).take(most).cloned().collect())).await
    }

    async fn create(&self, keys: &[NewKey]) -> Result<Version> {
        self.write(|tree, session| tree.create(keys, session, self.store.env.unix_millis())).await
    }

    async fn put(&self, key: &str, value: &[u8], expected: Version) -> Result<Version> {
        self.write(|tree, _| tree.put(key, value.to_vec(), expected)).await
    }

    async fn delete(&self, key: &str, expected: Option<Version>) -> Result<()> {
        self.write(|tree, _| tree.delete(key, expected)).await
    }

    async fn draw_number(&self, key: &str) -> Result<Option<u32>> {
        self.write(|tree, _| tree.draw_number(key, self.store.env.unix_millis())).await
    }

    async fn next_number(&self, key: &str) -> Result<u32> {
        self.read_up_to_date(|tree| tree.counter(key)).await
    }

    async fn watch(&self, key: &str, _: Aspect) -> Result<Change> {
        self.ask(|| Ok(self.watchers.add(key))).await
    }

    async fn session(&self) -> Result<SessionId> {
        self.link.read(Link::usable)
    }

    async fn session_ended(&self, session: SessionId) {
        self.link.wait_for(|link| (link.session != Some(session)).then_some(())).await;
    }

    async fn close(&self) {
        self.replace_session(None);
    }
}

#[derive(Clone, Default)]
struct Keys {
    /// By parent, then name.
    nodes: BTreeMap<String, BTreeMap<String, Node>>,
    counters: BTreeMap<String, u32>,
    revision: u64,
    /// Changed keys whose watches are still to be fired.
    unannounced: Vec<String>,
}

impl Keys {
    fn children(&self, key: &str) -> impl Iterator<Item = &String> {
        self.nodes.get(key).into_iter().flat_map(BTreeMap::keys)
    }

    fn note_change(&mut self, key: String) {
        self.revision += 1;
        self.unannounced.push(key);
    }

    fn remove_owned(&mut self, session: SessionId) {
        let mut removed = Vec::new();
        for (parent, children) in &mut self.nodes {
            let owned = children.extract_if(.., |_, node| node.owner == Some(session));
            removed.extend(owned.map(|(name, _)| super::child_key(parent, &name)));
        }
        removed.into_iter().for_each(|key| self.note_change(key));
    }
}

impl Tree for Keys {
    fn node(&self, key: &str) -> Result<Option<Node>> {
        let (parent, name) = split_key(key);
        Ok(self.nodes.get(parent).and_then(|children| children.get(name)).cloned())
    }

    fn has_children(&self, key: &str) -> Result<bool> {
        Ok(self.children(key).next().is_some())
    }

    fn counter(&self, key: &str) -> Result<u32> {
        Ok(self.counters.get(key).copied().unwrap_or(0))
    }

    fn store(&mut self, key: &str, node: Node) -> Result<()> {
        let (parent, name) = split_key(key);
        self.nodes.entry(parent.to_owned()).or_default().insert(name.to_owned(), node);
        self.note_change(key.to_owned());
        Ok(())
    }

    fn remove(&mut self, key: &str) -> Result<()> {
        let (parent, name) = split_key(key);
        if let Some(children) = self.nodes.get_mut(parent) {
            children.remove(name);
        }
        self.nodes.remove(key);
        self.counters.remove(key);
        self.note_change(key.to_owned());
        Ok(())
    }

    fn set_counter(&mut self, key: &str, next: u32) -> Result<()> {
        self.counters.insert(key.to_owned(), next);
        Ok(())
    }
}
