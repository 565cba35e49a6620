//! Exit codes, which are BookKeeper's where it has one. Every other failure gives 1.

use std::process::ExitCode;

/// A bookie refused to start, though its settings were sound.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CannotStart(pub String);

/// A running bookie's disk failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}; check the disk, then start again")]
pub struct DiskFailed(pub String);

/// A bookie that may not turn read-only has run out of space.
#[derive(Debug, thiserror::Error)]
#[error("the disks are full and readOnlyModeEnabled is false; free some space, or remove that key")]
pub struct DisksFull;

/// `bursar status` has found problems.
#[derive(Debug, thiserror::Error)]
#[error("the cluster is unhealthy")]
pub struct Unhealthy;

/// Whatever fails in the shell gives this.
pub const SHELL_FAILURE: u8 = 255;

pub fn code_of(error: &anyhow::Error) -> ExitCode {
    if error.is::<CannotStart>() {
        ExitCode::from(2)
    } else if error.is::<Unhealthy>() {
        ExitCode::from(3)
    } else if error.is::<DiskFailed>() || error.is::<DisksFull>() {
        ExitCode::from(5)
    } else {
        ExitCode::FAILURE
    }
}
