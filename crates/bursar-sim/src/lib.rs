//! Runs Bursar's real client, bookie and store in one thread, on simulated time, network, disks
//! and metadata. A seed decides everything, so it replays exactly.
//!
//! [`run_seed`] plays a random workload under random faults. Scripted tests build a [`Cluster`]
//! inside [`simulate`] and place each fault themselves. The same checkers watch both.

mod check;
mod cluster;
mod disk;
mod network;
mod process;
mod rule;
mod workload;
mod world;

pub use check::payload;
pub use cluster::{Append, BookieNode, BookieState, ClientNode, Cluster, Layout, Writer};
pub use disk::{Call, Drive, Tear};
pub use network::{Frame, Message, Network};
pub use process::Process;
pub use rule::Rule;
pub use workload::run_seed;
pub use world::{Counts, Failure, Tracer, World, simulate};
