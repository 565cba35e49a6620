//! Repair on real bookies, in one process.

mod autorecovery;
mod damage;
mod drain;
mod java;
mod placement;
mod rebalance;
mod recover;
mod rig;
