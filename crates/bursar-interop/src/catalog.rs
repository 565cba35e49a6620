//! What the Java client does with the metadata store alone.

use std::collections::BTreeMap;
use std::iter;

use crate::JavaClient;
use crate::driver::{Call, Results};

/// The metadata of a closed ledger on one bookie.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredLedger {
    /// The format's version, from 1 to 3.
    pub format: u8,
    /// The bookie's id.
    pub bookie: String,
    /// Where it ends.
    pub last_entry: u64,
    /// The bytes in its payloads.
    pub length: u64,
    /// Its custom metadata.
    pub custom: BTreeMap<String, Vec<u8>>,
}

fn command(name: &str) -> Call {
    Call::new("catalog").text(name)
}

impl JavaClient {
    /// Every ledger's id, in the order in which Java lists them.
    pub fn list_ledgers(&self) -> Vec<u64> {
        let mut ids = self.catalog(command("list"));
        iter::from_fn(|| ids.optional()).collect()
    }

    /// Creates a ledger's metadata, with no word to its bookie.
    pub fn store_ledger(&self, id: u64, ledger: &StoredLedger) {
        let call = command("store").text(id).text(ledger.format).text(&ledger.bookie);
        let call = call.text(ledger.last_entry).text(ledger.length);
        let custom = ledger.custom.iter();
        self.catalog(custom.fold(call, |call, (key, value)| call.text(key).bytes(value.clone())));
    }

    /// Reads a ledger's metadata.
    pub fn stored_ledger(&self, id: u64) -> StoredLedger {
        let mut fields = self.catalog(command("describe").text(id));
        let pair = |pair: &[Vec<u8>]| (String::from_utf8_lossy(&pair[0]).into(), pair[1].clone());
        StoredLedger {
            format: fields.take(),
            bookie: fields.take(),
            last_entry: fields.take(),
            length: fields.take(),
            custom: fields.rest().chunks(2).map(pair).collect(),
        }
    }

    /// Queues a ledger for repair, as the auditor does.
    pub fn mark_underreplicated(&self, id: u64, missing: &str) {
        self.catalog(command("mark").text(id).text(missing));
    }

    /// Locks a queued ledger as a worker does, if one is free, and unlocks it again.
    pub fn lockable_ledger(&self) -> Option<u64> {
        self.catalog(command("try-lock")).take::<i64>().try_into().ok()
    }

    fn catalog(&self, call: Call) -> Results {
        self.0.call(call).expect("the Java client reaches the metadata")
    }
}
