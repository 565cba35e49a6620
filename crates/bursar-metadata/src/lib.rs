//! Ledger metadata, the bookie registry and cookies, on SQLite or ZooKeeper.
