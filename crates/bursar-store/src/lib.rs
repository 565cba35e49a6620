//! One bookie's disks.

pub mod disk;
