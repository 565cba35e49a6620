//! The limit on open files, which connections must not use up: a store that cannot open a file
//! takes its disk for failed.

use anyhow::{Context, Result, ensure};
use bursar_bookie::BookieConfig;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// For cached segments, the catalog, compaction and the metadata session.
const STORE_FILES: u64 = 512;
const FILES_PER_DIRECTORY: u64 = 16;
const MIN_CONNECTIONS: u64 = 64;
/// macOS reports no hard limit, but refuses a soft one above this.
const PORTABLE_LIMIT: u64 = 10_240;

/// Raises the soft limit as far as it goes, and returns it.
pub fn raise_limit() -> Result<u64> {
    let Rlimit { current, maximum } = getrlimit(Resource::Nofile);
    let Some(current) = current else { return Ok(u64::MAX) };
    let raised = maximum.unwrap_or(PORTABLE_LIMIT).max(current);
    setrlimit(Resource::Nofile, Rlimit { current: Some(raised), maximum })
        .context("cannot raise the limit on open files")?;
    Ok(raised)
}

/// Raises the limit, and returns how many connections fit under it beside the store.
pub fn make_room_for_connections(config: &BookieConfig) -> Result<usize> {
    let directories = (config.journal_dirs.len() + config.ledger_dirs.len()) as u64;
    let (limit, kept) = (raise_limit()?, STORE_FILES + FILES_PER_DIRECTORY * directories);
    let least = kept + MIN_CONNECTIONS;
    ensure!(
        limit >= least,
        "the hard limit on open files is {limit}; raise it to at least {least}, with `ulimit -n` \
         or LimitNOFILE"
    );
    Ok((limit - kept) as usize)
}
