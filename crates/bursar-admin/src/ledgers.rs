//! Ledgers as an operator sees them, who needs no password.

use std::future::ready;
use std::num::NonZeroU32;
use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use bursar_client::Error::NoSuchLedger;
use bursar_client::{Entry, Reader};
use bursar_metadata::{BookieId, Cookie, LedgerMetadata, LedgerState, Versioned};
use bursar_protocol::{EntryId, LedgerId};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use tokio::time::{MissedTickBehavior, interval};

use crate::{Admin, Error, Result};

/// How many reads of one bookie's copies, or changes to metadata, are under way at a time.
const AT_ONCE: usize = 16;

/// How [`Admin::rename_bookie`] goes about it.
#[derive(Clone, Copy, Debug, Default)]
pub struct Renaming {
    /// The most ledgers changed in a second.
    pub per_second: Option<NonZeroU32>,
    /// The most ledgers changed in all.
    pub limit: Option<usize>,
}

impl Admin {
    /// Every ledger's metadata in id order, or only of those that name a bookie, fetched as the
    /// stream is read. It goes on after an error that concerns one ledger alone.
    pub fn ledgers(&self, naming: Option<BookieId>) -> BoxStream<'static, Result<LedgerMetadata>> {
        let all = self.metadata.scan_ledgers().map(|found| Ok(found?.1?));
        all.try_filter(move |ledger| ready(naming.as_ref().is_none_or(|id| ledger.names(id))))
            .boxed()
    }

    /// The first ledger that names a bookie.
    pub async fn first_ledger_on(&self, bookie: &BookieId) -> Result<Option<LedgerId>> {
        Ok(self.ledgers(Some(bookie.clone())).try_next().await?.map(|ledger| ledger.id))
    }

    /// Opens a ledger with the password in its metadata. To `recover` it fences its writer.
    pub async fn open_ledger(&self, id: LedgerId, recover: bool) -> Result<Reader> {
        let credentials = self.client.ledger_metadata(id).await?.credentials;
        let open =
            self.client.open(id).password(credentials.map(|it| it.password).unwrap_or_default());
        Ok(if recover { open.recover() } else { open }.await?)
    }

    /// The confirmed entries of a ledger that lie in `range`. Its writer is not disturbed.
    pub async fn read_ledger(
        &self,
        id: LedgerId,
        range: RangeInclusive<EntryId>,
    ) -> Result<BoxStream<'static, Result<Entry>>> {
        let reader = self.open_ledger(id, false).await?;
        Ok(match reader.last_confirmed().map(|last| last.min(*range.end())) {
            Some(last) if last >= *range.start() => {
                reader.read(*range.start()..=last).err_into().boxed()
            }
            _ => stream::empty().boxed(),
        })
    }

    /// One bookie's copies of the entries in `range` that the ledger places on it, each with its id,
    /// and `None` where the bookie lacks it. An open ledger ends at its first missing copy.
    pub async fn read_copies(
        &self,
        id: LedgerId,
        bookie: &BookieId,
        range: RangeInclusive<EntryId>,
    ) -> Result<BoxStream<'static, Result<(EntryId, Option<Entry>)>>> {
        let ledger = Arc::new(self.client.ledger_metadata(id).await?);
        if !ledger.names(bookie) {
            return Err(Error::Refused(format!("ledger {id} has no entries on bookie {bookie}")));
        }
        let is_closed = matches!(ledger.state, LedgerState::Closed { .. });
        let (tail, quorum) = (ledger.last_fragment().clone(), ledger.quorum);
        let is_in_tail = !is_closed && tail.ensemble.contains(bookie);
        let end = match ledger.state {
            LedgerState::Closed { last_entry, .. } => last_entry.map_or(0, |last| last + 1),
            _ if is_in_tail => EntryId::MAX,
            _ => tail.first_entry,
        };
        let (placed, client, asked) = (ledger.clone(), self.client.clone(), bookie.clone());
        let bookie = bookie.clone();
        let ids = (*range.start()..end.min(range.end().saturating_add(1))).filter(move |&entry| {
            quorum.write_set(entry).any(|place| placed.fragment_of(entry).ensemble[place] == bookie)
        });
        let read = move |entry| {
            let (client, bookie, ledger) = (client.clone(), asked.clone(), ledger.clone());
            async move { Ok((entry, client.entry_on(&bookie, &ledger, entry).await?)) }
        };
        let is_within = move |(entry, copy): &(EntryId, Option<Entry>)| {
            ready(Ok(copy.is_some() || is_closed || *entry < tail.first_entry))
        };
        Ok(stream::iter(ids).map(read).buffered(AT_ONCE).try_take_while(is_within).boxed())
    }

    /// Deletes a ledger, open or closed. One that does not exist is an error.
    pub async fn delete_ledger(&self, id: LedgerId) -> Result<()> {
        if self.client.delete(id).await? { Ok(()) } else { Err(NoSuchLedger { ledger: id }.into()) }
    }

    /// Writes `new` for `old` in ledgers' metadata, and yields each ledger that has been changed.
    /// It copies nothing: the data must be with `new` already. Refuses while `old` is running,
    /// since it would drop its copies.
    pub async fn rename_bookie(
        &self,
        old: &BookieId,
        new: &BookieId,
        Renaming { per_second, limit }: Renaming,
    ) -> Result<BoxStream<'static, Result<LedgerId>>> {
        if old == new {
            return Err(Error::Refused(format!("both ids are {old}; give two different ones")));
        }
        self.check_stopped(old).await?;
        if self.first_ledger_on(old).await?.is_some() {
            self.check_heir(old, new).await?;
        }
        let mut ledgers = self.ledgers(Some(old.clone())).take(limit.unwrap_or(usize::MAX)).boxed();
        if let Some(rate) = per_second {
            let mut ticks =
                interval((Duration::from_secs(1) / rate.get()).max(Duration::from_nanos(1)));
            ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
            let ticks = stream::poll_fn(move |context| ticks.poll_tick(context).map(Some));
            ledgers = ledgers.zip(ticks).map(|(ledger, _)| ledger).boxed();
        }
        let (admin, old, new) = (self.clone(), old.clone(), new.clone());
        let rename = move |ledger: LedgerMetadata| {
            let (admin, old, new) = (admin.clone(), old.clone(), new.clone());
            async move { admin.rename_in(ledger.id, &old, &new).await.map(|()| ledger.id) }
        };
        Ok(ledgers.map_ok(rename).try_buffered(AT_ONCE).boxed())
    }

    /// A Bursar store is stamped with its id, so the cookies show whether it has changed hands.
    async fn check_heir(&self, old: &BookieId, new: &BookieId) -> Result<()> {
        let Some(heir) = self.metadata.cookie(new).await?.map(|stored| stored.value) else {
            return Err(Error::Refused(format!(
                "bookie {new} has no cookie; check the id, or run `updatecookie -b` first"
            )));
        };
        let former = self.metadata.cookie(old).await?.map(|stored| stored.value);
        let is_bursars = heir.is_bursars() || former.as_ref().is_some_and(Cookie::is_bursars);
        if is_bursars && former.is_none_or(|former| former.index_dirs != heir.index_dirs) {
            return Err(Error::Refused(format!(
                "bookie {new} does not hold the data of {old}; copy it with `recover`, or rename a \
                 Bursar bookie with `updatecookie -b`"
            )));
        }
        Ok(())
    }

    async fn rename_in(&self, id: LedgerId, old: &BookieId, new: &BookieId) -> Result<()> {
        use bursar_metadata::Error::{Conflict, NotFound};
        while let Some(Versioned { mut value, version }) =
            self.metadata.ledger_up_to_date(id).await?
        {
            for ensemble in value.fragments.iter_mut().map(|fragment| &mut fragment.ensemble) {
                if ensemble.contains(old) && ensemble.contains(new) {
                    return Err(Error::Failed(format!(
                        "ledger {id} has copies on both {old} and {new}, which cannot be one \
                         bookie; check the ids"
                    )));
                }
                ensemble
                    .iter_mut()
                    .filter(|member| *member == old)
                    .for_each(|it| *it = new.clone());
            }
            match self.metadata.update_ledger(&value, version).await {
                Err(Conflict | NotFound) => {}
                outcome => return Ok(outcome.map(drop)?),
            }
        }
        Ok(())
    }
}
