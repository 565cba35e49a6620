use std::io::{self, ErrorKind};

use anyhow::Result;

/// Judges the outcome of printing, in which any I/O error is standard output's. A reader that has
/// gone away, as `head` does, is no failure, and gives false.
pub fn was_read(outcome: Result<()>) -> Result<bool> {
    let Err(error) = outcome else { return Ok(true) };
    match error.downcast_ref::<io::Error>().map(io::Error::kind) {
        Some(ErrorKind::BrokenPipe) => Ok(false),
        Some(_) => Err(error.context("cannot write to standard output")),
        None => Err(error),
    }
}
