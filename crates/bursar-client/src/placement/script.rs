//! Locations from an operator's script.

use std::io::ErrorKind;
use std::path::PathBuf;
use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use bursar_metadata::{BookieAddress, Metadata};
use bursar_runtime::HashMap;
use futures::future::join_all;
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};

use super::Location;
use crate::{BookieId, Error, Result};

const MAX_OUTPUT_BYTES: u64 = 1 << 20;
/// How long a bookie that could not be located is left unknown.
const RETRY_AFTER: Duration = Duration::from_secs(30);

/// A program that is given IP addresses as arguments, and prints a location for each, separated
/// by white space. No shell is involved.
///
/// The client asks about each bookie once. One that gets no answer is at an unknown location, and
/// is asked about again half a minute later.
#[derive(Clone, Debug)]
#[must_use]
pub struct Script {
    program: PathBuf,
    timeout: Duration,
    max_arguments: usize,
}

impl Script {
    /// Runs `program`.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self { program: program.into(), timeout: Duration::from_secs(5), max_arguments: 100 }
    }

    /// How long one run may take before it is killed. The default is 5 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// How many addresses one run is given at most. The default is 100.
    pub fn max_arguments(self, count: usize) -> Self {
        Self { max_arguments: count.max(1), ..self }
    }

    /// Only a program that is missing or may not be run is an error.
    async fn run(&self, hosts: &[&str]) -> Result<Option<Vec<Location>>> {
        let mut command = Command::new(&self.program);
        command.args(hosts).stdin(Stdio::null()).stdout(Stdio::piped()).kill_on_drop(true);
        let answer = async {
            let (mut child, mut text) = (command.spawn()?, String::new());
            let output = child.stdout.take().expect("its output is piped");
            output.take(MAX_OUTPUT_BYTES).read_to_string(&mut text).await?;
            std::io::Result::Ok((child.wait().await?, text))
        };
        let program = self.program.display();
        let fault = match timeout(self.timeout, answer).await {
            Ok(Ok((status, text))) if status.success() => {
                let locations: Vec<_> = text.split_whitespace().map(Location::from).collect();
                if locations.len() == hosts.len() {
                    return Ok(Some(locations));
                }
                format!("it gave {} locations for {} addresses", locations.len(), hosts.len())
            }
            Ok(Ok((status, _))) => status.to_string(),
            Ok(Err(error))
                if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::PermissionDenied) =>
            {
                let reason = format!(
                    "cannot run the rack script {program} ({error}): check its path and mode"
                );
                return Err(Error::InvalidPlacement { reason });
            }
            Ok(Err(error)) => error.to_string(),
            Err(_) => "it took too long".to_owned(),
        };
        tracing::warn!(%program, %fault, "the rack script failed");
        Ok(None)
    }

    /// What the script knows a bookie by: its IP address or, failing that, its host name.
    async fn argument(&self, metadata: &Metadata, bookie: &BookieId) -> Option<String> {
        let BookieAddress { host, port } = metadata.bookie_address(bookie).await.ok()?;
        // The script would take it for an option.
        if host.starts_with('-') {
            return None;
        }
        let found = timeout(self.timeout, tokio::net::lookup_host((host.clone(), port))).await;
        let address = found.ok().and_then(|found| found.ok()?.min_by_key(|at| at.is_ipv6()));
        Some(address.map_or(host, |address| address.ip().to_string()))
    }
}

/// What a script has said so far.
#[derive(Default)]
pub(super) struct Answers {
    known: parking_lot::Mutex<Arc<HashMap<BookieId, Location>>>,
    /// When each of the rest was last asked about. Held while the script runs.
    failed: Mutex<HashMap<BookieId, Instant>>,
}

impl Answers {
    /// Every location known, once the script has been asked about any new ones of `bookies`.
    pub(super) async fn covering(
        &self,
        bookies: &[&BookieId],
        script: &Script,
        metadata: &Metadata,
    ) -> Result<Arc<HashMap<BookieId, Location>>> {
        let mut failed = self.failed.lock().await;
        failed.retain(|_, asked| asked.elapsed() < RETRY_AFTER);
        let known = self.known.lock().clone();
        let is_new =
            |bookie: &&BookieId| !known.contains_key(bookie) && !failed.contains_key(bookie);
        let new: Vec<_> = bookies.iter().copied().filter(is_new).collect();

        let hosts = join_all(new.iter().map(|bookie| script.argument(metadata, bookie))).await;
        let named: Vec<_> =
            new.iter().zip(&hosts).filter_map(|(id, host)| Some((*id, host.as_deref()?))).collect();
        for chunk in named.chunks(script.max_arguments) {
            let (ids, hosts): (Vec<_>, Vec<_>) = chunk.iter().copied().unzip();
            // A script that hangs must cost one timeout, not one for each run.
            let Some(locations) = script.run(&hosts).await? else { break };
            Arc::make_mut(&mut self.known.lock()).extend(ids.into_iter().cloned().zip(locations));
        }
        let known = self.known.lock().clone();
        let unanswered = new.into_iter().filter(|bookie| !known.contains_key(bookie));
        failed.extend(unanswered.map(|bookie| (bookie.clone(), Instant::now())));
        Ok(known)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn arguments_reach_the_script_untouched_by_any_shell() {
        let hosts = ["$HOME", "a;b", "`true`", "*", "'x"];
        let locations = Script::new("echo").run(&hosts).await.unwrap();
        assert_eq!(locations, Some(hosts.map(Location::from).to_vec()));
    }

    #[tokio::test]
    async fn a_script_that_fails_miscounts_hangs_or_floods_gives_no_answer() {
        for (program, argument) in [("false", "a"), ("echo", "a b"), ("yes", "a")] {
            assert_eq!(Script::new(program).run(&[argument]).await, Ok(None), "{program}");
        }
        let hanging = Script::new("sleep").timeout(Duration::from_millis(10));
        assert_eq!(hanging.run(&["1000"]).await, Ok(None));
    }
}
