//! Scripted failures and a few random seeds, all under the simulator's checkers.

mod admission;
mod checkers;
mod closing;
mod disks;
mod ensemble_change;
mod fencing;
mod lost_replies;
mod probe;
mod recovery;
mod restart;
mod script;
mod seeds;
