//! Exit codes, which are BookKeeper's. Every other failure gives 1.

use std::process::ExitCode;

/// A bookie refused to start, though its settings were sound.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CannotStart(pub String);

/// A running bookie's disk failed.
#[derive(Debug, thiserror::Error)]
#[error("{0}; check the disk, then start again")]
pub struct DiskFailed(pub String);

pub fn code_of(error: &anyhow::Error) -> ExitCode {
    if error.is::<CannotStart>() {
        ExitCode::from(2)
    } else if error.is::<DiskFailed>() {
        ExitCode::from(5)
    } else {
        ExitCode::FAILURE
    }
}
