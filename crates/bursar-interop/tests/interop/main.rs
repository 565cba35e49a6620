//! Bursar against a real ZooKeeper and Apache BookKeeper. Run it with `interop/run`.

mod benchmark;
mod control;
mod directories;
mod entries;
mod fixtures;
mod full_disk;
mod healing;
mod java_client;
mod membership;
mod mixed;
mod monitoring;
mod placement;
mod sasl;
mod security_recipes;
mod shell;
mod tailing;
mod tls;
mod writing;
mod zookeeper;
