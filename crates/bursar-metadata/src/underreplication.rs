//! The queue of ledgers that lack copies, which BookKeeper's auditors and workers share.

use bursar_protocol::LedgerId;
use futures::future::select_all;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, StreamExt, TryStreamExt};

use crate::backend::{Aspect, Change, NewKey, Node, child_key};
use crate::listing::{Ids, pages};
use crate::text::{Fields, Printer};
use crate::{BookieId, Error, Metadata, Result, Version, Versioned};

const LAYOUT: &str = "underreplication/LAYOUT";
const LAYOUT_VALUE: &str = "type: \"BASIC\"\nversion: 1\n";
const QUEUE: &str = "underreplication/ledgers";
/// A record is under one directory for each 16 bits of its id.
const DIRECTORIES: usize = 4;
const MAX_QUEUE_WATCHES: usize = 64;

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

    /// A record is only a hint, so no fault in it may keep the ledger from being repaired.
    fn decode(node: &Node) -> Self {
        let Ok(fields) = Fields::parse(&node.value) else { return Self::default() };
        let missing = fields.strings("replica").into_iter().flatten().flat_map(|id| id.parse());
        Self { missing: missing.collect(), marked_millis: fields.integer("ctime").ok().flatten() }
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
        Ok(Some(Versioned { value: Underreplicated::decode(&node), version: node.version }))
    }

    /// Takes a ledger off the queue, and says whether it was on it. Name the version read before
    /// the repair began: if the ledger has been marked since, it stays, with [`Error::Conflict`].
    pub async fn unmark_underreplicated(&self, ledger: LedgerId, version: Version) -> Result<bool> {
        let existed = self.delete_settled(&record_key(ledger), Some(version)).await?;
        self.tidy_queue(ledger).await;
        Ok(existed)
    }

    /// Takes `bookie` off a ledger's record, and the ledger off the queue if no other is on it.
    pub async fn unmark_bookie(&self, ledger: LedgerId, bookie: &BookieId) -> Result<()> {
        let step = || async {
            let found = self.underreplicated(ledger).await?;
            let Some(Versioned { mut value, version }) = found else { return Ok(()) };
            if value.missing.extract_if(.., |missing| missing == bookie).count() == 0 {
                Ok(())
            } else if value.missing.is_empty() {
                self.unmark_underreplicated(ledger, version).await.map(drop)
            } else {
                self.backend.put(&record_key(ledger), &value.encode(), version).await.map(drop)
            }
        };
        self.retry_races(step).await
    }

    /// The queued ledgers' ids, with the guarantees of [`Self::list_ledgers`].
    pub fn list_underreplicated(&self) -> BoxStream<'static, Result<LedgerId>> {
        self.underreplicated_ledgers().map_ok(|(ledger, _)| ledger).boxed()
    }

    /// [`Self::list_underreplicated`] with each record. One that cannot be understood is empty.
    pub fn underreplicated_ledgers(
        &self,
    ) -> BoxStream<'static, Result<(LedgerId, Underreplicated)>> {
        let metadata = self.clone();
        let read = move |ids: Vec<LedgerId>| {
            let metadata = metadata.clone();
            async move {
                let keys = ids.iter().copied().map(record_key).collect();
                let nodes = ids.into_iter().zip(metadata.get_all_up_to_date(keys).await?);
                Ok(stream::iter(nodes.filter_map(|(id, node)| {
                    Some(node.transpose()?.map(|node| (id, Underreplicated::decode(&node))))
                })))
            }
        };
        pages(self.whole_or_failed(self.queue_places())).and_then(read).try_flatten().boxed()
    }

    /// The ledgers that have a directory in the queue.
    fn queue_places(&self) -> Ids {
        self.walk(QUEUE, DIRECTORIES, |_, bits, name| {
            let part = u16::from_str_radix(name, 16).ok()?;
            (name == format!("{part:04x}")).then_some(bits << 16 | u64::from(part))
        })
    }

    /// The queue at one request per 65,536 ids, and a future that completes when ledgers may have
    /// joined or left it. However long the queue, that takes at most 64 watches, so a queue whose
    /// ids are far apart must also be polled.
    ///
    /// A ledger is listed a moment before it has its record, and a crash may leave it listed
    /// without one until [`Self::tidy_queue`].
    pub async fn watch_queue(&self) -> Result<(Vec<LedgerId>, Change)> {
        let (mut level, mut changes) = (vec![QUEUE.to_owned()], Vec::new());
        let mut room = MAX_QUEUE_WATCHES;
        for depth in 1..=DIRECTORIES {
            // The newest ledgers are the likeliest to be marked next.
            level.drain(..level.len().saturating_sub(room));
            if level.is_empty() {
                break;
            }
            room -= level.len();
            changes.push(self.any_change(&level, Aspect::Children).await?);
            for key in std::mem::take(&mut level).iter().filter(|_| depth < DIRECTORIES) {
                let names = self.retry(|| self.backend.children(key)).await?;
                level.extend(names.iter().map(|name| child_key(key, name)));
            }
        }
        Ok((self.queue_places().try_collect().await?, select_all(changes).map(drop).boxed()))
    }

    /// Removes a ledger's directories from the queue, unless they hold a record.
    pub async fn tidy_queue(&self, ledger: LedgerId) {
        self.delete_empty_parents(&record_key(ledger), QUEUE).await;
    }
}
