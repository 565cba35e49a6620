//! The store on real disks. Power cuts and failing disks are tested in the simulator.

mod compaction;
mod damage;
mod ledgers;
mod model;
mod rig;
mod sealing;
