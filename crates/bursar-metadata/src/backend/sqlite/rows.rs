//! The tree of keys as tables.
//!
//! The rows of a dead session stay until the next write reaps them. Until then reads skip them,
//! so that a session's end needs no write to take effect.

use rusqlite::{Connection, Params, Row};

use super::database::Database;
use crate::backend::tree::Tree;
use crate::backend::{Node, child_key, split_key};
use crate::{Result, SessionId, Version};

pub(super) const SCHEMA: &str = "
    CREATE TABLE nodes (
        parent TEXT NOT NULL,
        name TEXT NOT NULL,
        version INTEGER NOT NULL,
        owner INTEGER,
        created_millis INTEGER NOT NULL,
        value BLOB NOT NULL,
        PRIMARY KEY (parent, name)
    ) WITHOUT ROWID;
    CREATE INDEX nodes_by_owner ON nodes (owner) WHERE owner IS NOT NULL;
    CREATE TABLE counters (key TEXT PRIMARY KEY, next INTEGER NOT NULL) WITHOUT ROWID;
    -- The latest changes, numbered without gaps, which tell other sessions what watches to fire.
    CREATE TABLE changes (number INTEGER PRIMARY KEY, key TEXT NOT NULL);
";

const CHANGES_KEPT: i64 = 1024;

/// The tables, as one transaction sees them.
pub(super) struct Rows<'a> {
    database: &'a Database,
    connection: &'a Connection,
    /// Sessions that have ended, but still own rows.
    pub dead: Vec<SessionId>,
}

impl<'a> Rows<'a> {
    pub(super) fn new(database: &'a Database, connection: &'a Connection) -> Self {
        Self { database, connection, dead: Vec::new() }
    }

    fn query<T>(
        &self,
        sql: &str,
        params: impl Params,
        read: impl FnMut(&Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        let run = || self.connection.prepare_cached(sql)?.query_map(params, read)?.collect();
        Result::map_err(run(), |error| self.database.error(error))
    }

    fn execute(&self, sql: &str, params: impl Params) -> Result<()> {
        self.query(sql, params, |_| Ok(())).map(drop)
    }

    fn is_live(&self, owner: Option<SessionId>) -> bool {
        owner.is_none_or(|owner| !self.dead.contains(&owner))
    }

    /// Changes whenever another connection commits.
    pub(super) fn data_version(&self) -> Result<Option<i64>> {
        Ok(self.query("PRAGMA data_version", [], |row| row.get(0))?.pop())
    }

    pub(super) fn owners(&self) -> Result<Vec<SessionId>> {
        let sql = "SELECT DISTINCT owner FROM nodes WHERE owner IS NOT NULL";
        self.query(sql, [], |row| row.get(0).map(session))
    }

    /// Notes which of `owners` have ended.
    pub(super) fn find_dead(&mut self, owners: &[SessionId]) -> Result<()> {
        for &owner in owners {
            if !self.database.is_alive(owner)? {
                self.dead.push(owner);
            }
        }
        Ok(())
    }

    pub(super) fn keys_of(&self, owner: SessionId) -> Result<Vec<String>> {
        self.query("SELECT parent, name FROM nodes WHERE owner = ?", [owner.0 as i64], |row| {
            Ok(child_key(&row.get::<_, String>(0)?, &row.get::<_, String>(1)?))
        })
    }

    /// Removes dead sessions' rows and old changes.
    pub(super) fn tidy(&mut self) -> Result<()> {
        self.find_dead(&self.owners()?)?;
        for owner in std::mem::take(&mut self.dead) {
            self.keys_of(owner)?.iter().try_for_each(|key| self.remove(key))?;
        }
        let sql = "DELETE FROM changes WHERE number <= (SELECT max(number) FROM changes) - ?";
        self.execute(sql, [CHANGES_KEPT])
    }

    pub(super) fn changes_after(&self, number: i64) -> Result<Vec<(i64, String)>> {
        let sql = "SELECT number, key FROM changes WHERE number > ? ORDER BY number";
        self.query(sql, [number], |row| row.try_into())
    }

    pub(super) fn children(&self, key: &str, limit: i64) -> Result<Vec<String>> {
        let sql = "SELECT name, owner FROM nodes WHERE parent = ? ORDER BY name LIMIT ?";
        let names = self.query(sql, (key, limit), |row| {
            let owner = row.get::<_, Option<i64>>(1)?.map(session);
            self.is_live(owner).then(|| row.get(0)).transpose()
        })?;
        Ok(names.into_iter().flatten().collect())
    }

    fn log_change(&self, key: &str) -> Result<()> {
        self.execute("INSERT INTO changes (key) VALUES (?)", [key])
    }
}

fn session(stored: i64) -> SessionId {
    SessionId(stored as u64)
}

impl Tree for Rows<'_> {
    fn node(&self, key: &str) -> Result<Option<Node>> {
        let sql =
            "SELECT version, owner, created_millis, value FROM nodes WHERE parent = ? AND name = ?";
        let mut nodes = self.query(sql, split_key(key), |row| {
            Ok(Node {
                version: Version(row.get::<_, i64>(0)? as u64),
                owner: row.get::<_, Option<i64>>(1)?.map(session),
                created_millis: row.get::<_, i64>(2)? as u64,
                value: row.get(3)?,
            })
        })?;
        Ok(nodes.pop().filter(|node| self.is_live(node.owner)))
    }

    fn has_children(&self, key: &str) -> Result<bool> {
        Ok(!self.children(key, 1)?.is_empty())
    }

    fn counter(&self, key: &str) -> Result<u32> {
        let sql = "SELECT next FROM counters WHERE key = ?";
        Ok(self.query(sql, [key], |row| row.get(0))?.pop().unwrap_or(0))
    }

    fn store(&mut self, key: &str, node: Node) -> Result<()> {
        let (parent, name) = split_key(key);
        let owner = node.owner.map(|owner| owner.0 as i64);
        self.execute(
            "REPLACE INTO nodes VALUES (?, ?, ?, ?, ?, ?)",
            (parent, name, node.version.0 as i64, owner, node.created_millis as i64, node.value),
        )?;
        self.log_change(key)
    }

    fn remove(&mut self, key: &str) -> Result<()> {
        self.execute("DELETE FROM nodes WHERE parent = ? AND name = ?", split_key(key))?;
        self.execute("DELETE FROM counters WHERE key = ?", [key])?;
        self.log_change(key)
    }

    fn set_counter(&mut self, key: &str, next: u32) -> Result<()> {
        self.execute("REPLACE INTO counters VALUES (?, ?)", (key, next))
    }
}
