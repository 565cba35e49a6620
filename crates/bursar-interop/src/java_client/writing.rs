//! The calls into Writing.java and Loads.java.

use std::collections::BTreeMap;
use std::iter;
use std::time::Duration;

use super::{JavaClient, JavaLedger, Quorum, entries_through};
use crate::driver::{Call, JavaError};

/// What sets a ledger apart from one that [`JavaClient::create`] makes.
#[derive(Clone, Debug, Default)]
pub struct Extras {
    /// Makes it a `LedgerHandleAdv` with this id.
    pub advanced_id: Option<u64>,
    /// Sets `WriteFlag.DEFERRED_SYNC`.
    pub deferred_sync: bool,
    /// Its custom metadata.
    pub custom: BTreeMap<String, Vec<u8>>,
}

impl JavaClient {
    /// Creates a CRC32C ledger and opens it for writing.
    pub fn create_with(
        &self,
        Quorum(ensemble, write, ack): Quorum,
        password: &str,
        extras: Extras,
    ) -> Result<JavaLedger<'_>, JavaError> {
        let call = Call::new("create-with").text(ensemble).text(write).text(ack).text(password);
        let call = call.text(extras.advanced_id.map_or(-1, i128::from)).text(extras.deferred_sync);
        let call = extras.custom.into_iter().fold(call, |call, (k, v)| call.text(k).bytes(v));
        Ok(JavaLedger { client: self, id: self.0.call(call)?.take() })
    }

    /// A ledger's custom metadata.
    pub fn custom(&self, id: u64) -> BTreeMap<String, Vec<u8>> {
        let fields = self.0.call(Call::new("custom").text(id)).expect("the ledger exists").rest();
        let pair = |pair: &[Vec<u8>]| (String::from_utf8_lossy(&pair[0]).into(), pair[1].clone());
        fields.chunks(2).map(pair).collect()
    }

    /// Each bookie's total and free bytes.
    pub fn bookie_info(&self) -> BTreeMap<String, (u64, u64)> {
        let mut results = self.0.call(Call::new("bookie-info")).expect("the bookies are asked");
        iter::from_fn(|| Some((results.optional()?, (results.take(), results.take())))).collect()
    }

    /// The entries of a ledger that one bookie says it holds.
    pub fn entries_on(&self, bookie: &str, id: u64) -> Result<Vec<u64>, JavaError> {
        let mut results = self.0.call(Call::new("entries-on").text(bookie).text(id))?;
        Ok(iter::from_fn(|| results.optional()).collect())
    }

    /// Runs one of the benchmark's loads. Returns the time that it took, and its other results.
    pub fn load(&self, name: &str, arguments: &[u64]) -> (Duration, Vec<u64>) {
        let call = arguments.iter().fold(Call::new("load").text(name), Call::text);
        let mut results = self.0.call(call).expect("the load succeeds");
        (Duration::from_nanos(results.take()), iter::from_fn(|| results.optional()).collect())
    }
}

impl JavaLedger<'_> {
    /// Sends an advanced writer's entries at once, in this order, and waits for all of them.
    pub fn write(
        &self,
        entries: impl IntoIterator<Item = (u64, Vec<u8>)>,
    ) -> Result<(), JavaError> {
        let add = |call: Call, (entry, payload)| call.text(entry).bytes(payload);
        self.client.0.call(entries.into_iter().fold(self.command("write"), add)).map(drop)
    }

    /// Forces the ledger, and returns the number of entries up to its last add confirmed.
    pub fn force(&self) -> Result<u64, JavaError> {
        Ok(entries_through(self.client.0.call(self.command("force"))?.take()))
    }
}
