//! The calls into Tailing.java.

use std::ops::Range;
use std::time::Duration;

use super::{JavaLedger, entries_through};
use crate::driver::{Call, JavaError, Results};

impl JavaLedger<'_> {
    /// The number of entries up to the handle's last add confirmed, without asking a bookie.
    pub fn known_confirmed_count(&self) -> u64 {
        entries_through(self.client.0.call(self.tailing("known-lac")).expect("a handle").take())
    }

    /// Asks the bookies for the explicit last add confirmed, and counts the entries up to it.
    pub fn read_explicit_count(&self) -> Result<u64, JavaError> {
        Ok(entries_through(self.client.0.call(self.tailing("explicit-lac"))?.take()))
    }

    /// One long poll. Returns the number of confirmed entries, and `entry` if it came along.
    pub fn poll(&self, entry: u64, wait: Duration) -> Result<(u64, Option<Vec<u8>>), JavaError> {
        let call = self.tailing("poll").text(entry).text(wait.as_millis());
        let mut results = self.client.0.call(call)?;
        Ok((entries_through(results.take()), results.rest().pop()))
    }

    /// Reads payloads whether or not they are confirmed.
    pub fn read_unconfirmed(&self, entries: Range<u64>) -> Result<Vec<Vec<u8>>, JavaError> {
        let call = self.tailing("unconfirmed").text(entries.start).text(entries.end - 1);
        self.client.0.call(call).map(Results::rest)
    }

    fn tailing(&self, command: &str) -> Call {
        self.command("tailing").text(command)
    }
}
