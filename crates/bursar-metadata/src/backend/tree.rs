//! The meaning of each change, for backends that keep the tree of keys themselves.

use super::{NewKey, Node, SessionId, Version, split_key};
use crate::{Error, Result};

const FIRST_VERSION: Version = Version(0);

/// A tree of keys, changed by one party at a time. A change that is refused alters nothing.
pub(super) trait Tree {
    fn node(&self, key: &str) -> Result<Option<Node>>;
    fn has_children(&self, key: &str) -> Result<bool>;
    fn counter(&self, key: &str) -> Result<u32>;
    /// Adds or replaces a node, keeping its counter.
    fn store(&mut self, key: &str, node: Node) -> Result<()>;
    /// Removes a node and its counter.
    fn remove(&mut self, key: &str) -> Result<()>;
    fn set_counter(&mut self, key: &str, next: u32) -> Result<()>;

    fn create(&mut self, keys: &[NewKey], session: SessionId, now_millis: u64) -> Result<Version> {
        for (index, new) in keys.iter().enumerate() {
            if new.owner.is_some_and(|owner| owner != session) {
                return Err(Error::SessionEnded);
            }
            if keys[..index].iter().any(|earlier| earlier.key == new.key)
                || self.node(&new.key)?.is_some()
            {
                return Err(Error::Exists);
            }
        }
        for new in keys {
            self.ensure(split_key(&new.key).0, now_millis)?;
            self.store(&new.key, first_node(new.value.clone(), new.owner, now_millis))?;
        }
        Ok(FIRST_VERSION)
    }

    /// Creates `key` and its ancestors, empty, where they are missing.
    fn ensure(&mut self, key: &str, now_millis: u64) -> Result<()> {
        if key.is_empty() || self.node(key)?.is_some() {
            return Ok(());
        }
        self.ensure(split_key(key).0, now_millis)?;
        self.store(key, first_node(Vec::new(), None, now_millis))
    }

    fn put(&mut self, key: &str, value: Vec<u8>, expected: Version) -> Result<Version> {
        let node = self.node(key)?.ok_or(Error::NotFound)?;
        if node.version != expected {
            return Err(Error::Conflict);
        }
        let version = Version(expected.0 + 1);
        self.store(key, Node { value, version, ..node })?;
        Ok(version)
    }

    fn delete(&mut self, key: &str, expected: Option<Version>) -> Result<()> {
        let node = self.node(key)?.ok_or(Error::NotFound)?;
        if expected.is_some_and(|expected| expected != node.version) || self.has_children(key)? {
            return Err(Error::Conflict);
        }
        self.remove(key)
    }

    fn draw_number(&mut self, key: &str, now_millis: u64) -> Result<Option<u32>> {
        let number = self.counter(key)?;
        if number >= i32::MAX as u32 {
            return Ok(None);
        }
        self.ensure(key, now_millis)?;
        self.set_counter(key, number + 1)?;
        Ok(Some(number))
    }
}

fn first_node(value: Vec<u8>, owner: Option<SessionId>, created_millis: u64) -> Node {
    Node { value, version: FIRST_VERSION, owner, created_millis }
}
