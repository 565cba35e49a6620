//! Scripted failures and a few random seeds, all under the simulator's checkers.

mod admission;
mod checkers;
mod closing;
mod collection;
mod compaction;
mod damage;
mod directories;
mod disks;
mod ensemble_change;
mod fencing;
mod full_disks;
mod lost_replies;
mod memory;
mod probe;
mod read_ahead;
mod recovery;
mod restart;
mod script;
mod seeds;
mod sessions;
mod stock;
mod surplus;
mod unreadable;
