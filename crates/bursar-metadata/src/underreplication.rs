//! The queue of ledgers that lack copies, which BookKeeper's auditors and workers share.

use bursar_protocol::LedgerId;
use futures::stream::BoxStream;

use crate::backend::{NewKey, Node};
use crate::text::{Fields, Printer};
use crate::{BookieId, Error, Metadata, Result, Version, Versioned};

const LAYOUT: &str = "underreplication/LAYOUT";
const LAYOUT_VALUE: &str = "type: \"BASIC\"\nversion: 1\n";
const QUEUE: &str = "underreplication/ledgers";
/// A record is under one directory for each 16 bits of its id.
const DIRECTORIES: usize = 4;

/// Why a ledger is queued for repair.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Underreplicated {
    /// The bookies that were found to lack their copies. Others may lack theirs too.
    pub missing: Vec<BookieId>,
    /// When the last of them was added, in milliseconds since 1970, if that was recorded.
    pub marked_millis: Option<u64>,
}

impl Underreplicated {
    fn encode(&self) -> Vec<u8> {
        let mut text = Printer::default();
        text.quoted("replica", self.missing.iter().map(BookieId::as_str));
        text.word("ctime", self.marked_millis);
        text.finish().into_bytes()
    }

    fn decode(ledger: LedgerId, node: &Node) -> Result<Self> {
        let parse = || {
            let fields = Fields::parse(&node.value)?;
            // A name that no bookie can have must not keep the ledger from being repaired.
            let missing = fields.strings("replica")?.into_iter().flat_map(|id| id.parse());
            Ok(Self { missing: missing.collect(), marked_millis: fields.integer("ctime")? })
        };
        parse().map_err(|reason: String| {
            Error::corrupt(format!("the under-replication record of ledger {ledger}"), reason)
        })
    }
}

/// The name of a ledger's record, and of its lock.
pub(crate) fn record_name(ledger: LedgerId) -> String {
    format!("urL{ledger:010}")
}

fn record_key(ledger: LedgerId) -> String {
    let [a, b, c, d] = [48, 32, 16, 0].map(|shift| (ledger >> shift) as u16);
    format!("{QUEUE}/{a:04x}/{b:04x}/{c:04x}/{d:04x}/{}", record_name(ledger))
}

impl Metadata {
    /// Queues a ledger for repair, or adds `missing` to its record. If it is queued with all of
    /// them already, nothing changes.
    pub async fn mark_underreplicated(&self, ledger: LedgerId, missing: &[BookieId]) -> Result<()> {
        self.shared.queue_checked.get_or_try_init(|| self.prepare_queue()).await?;
        let key = record_key(ledger);
        let step = || async {
            let found = self.underreplicated(ledger).await?;
            let mut record = found.as_ref().map(|found| found.value.clone()).unwrap_or_default();
            let known = record.missing.len();
            for bookie in missing {
                if !record.missing.contains(bookie) {
                    record.missing.push(bookie.clone());
                }
            }
            record.marked_millis = Some(self.shared.env.unix_millis());
            match found {
                Some(_) if record.missing.len() == known => return Ok(()),
                Some(found) => self.backend.put(&key, &record.encode(), found.version).await?,
                None => self.backend.create(&[NewKey::lasting(&key, record.encode())]).await?,
            };
            Ok(())
        };
        self.retry_races(step).await
    }

    async fn prepare_queue(&self) -> Result<()> {
        let step = || async {
            let Some(node) = self.get_up_to_date(LAYOUT).await? else {
                let layout = [NewKey::lasting(LAYOUT, LAYOUT_VALUE)];
                return self.backend.create(&layout).await.map(drop);
            };
            let read = |fields: Fields| Ok((fields.string("type")?, fields.integer("version")?));
            match Fields::parse(&node.value).and_then(read) {
                Ok((Some(kind), Some(1))) if kind == "BASIC" => Ok(()),
                _ => Err(Error::corrupt(LAYOUT, "it is not BASIC, version 1")),
            }
        };
        self.retry_races(step).await
    }

    /// A ledger's record in the queue, up to date.
    pub async fn underreplicated(
        &self,
        ledger: LedgerId,
    ) -> Result<Option<Versioned<Underreplicated>>> {
        let Some(node) = self.get_up_to_date(record_key(ledger)).await? else { return Ok(None) };
        let value = Underreplicated::decode(ledger, &node)?;
        Ok(Some(Versioned { value, version: node.version }))
    }

    /// Takes a ledger off the queue, and says whether it was on it. Name the version read before
    /// the repair began: if the ledger has been marked since, it stays, with [`Error::Conflict`].
    pub async fn unmark_underreplicated(&self, ledger: LedgerId, version: Version) -> Result<bool> {
        let key = record_key(ledger);
        let existed = self.delete_settled(&key, Some(version)).await?;
        self.delete_empty_parents(&key, QUEUE).await;
        Ok(existed)
    }

    /// The queued ledgers' ids, with the guarantees of [`Self::list_ledgers`].
    pub fn list_underreplicated(&self) -> BoxStream<'static, Result<LedgerId>> {
        self.whole_or_failed(self.walk(QUEUE, DIRECTORIES + 1, |depth, bits, name| {
            if depth == DIRECTORIES {
                return (name == record_name(bits)).then_some(bits);
            }
            let part = u16::from_str_radix(name, 16).ok()?;
            (name == format!("{part:04x}")).then_some(bits << 16 | u64::from(part))
        }))
    }
}
