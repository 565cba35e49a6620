//! Wakes tasks that wait for news of a ledger.

use std::sync::Arc;

use bursar_protocol::{EntryId, LedgerId};
use bursar_runtime::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

/// Announced for a ledger that is fenced or dropped, which every watcher must hear of.
pub(crate) const ENDED: Option<EntryId> = Some(EntryId::MAX);

#[derive(Default)]
pub(crate) struct Watchers(Mutex<HashMap<LedgerId, Watched>>);

struct Watched {
    news: Arc<Notify>,
    watches: usize,
    /// No LAC up to this is news to any of them.
    known: Option<EntryId>,
}

impl Watchers {
    pub fn watch(&self, ledger: LedgerId, known: Option<EntryId>) -> Watch<'_> {
        let mut all = self.0.lock();
        let fresh = || Watched { news: Arc::default(), watches: 0, known };
        let watched = all.entry(ledger).or_insert_with(fresh);
        (watched.watches, watched.known) = (watched.watches + 1, watched.known.min(known));
        Watch { watchers: self, ledger, news: watched.news.clone() }
    }

    pub fn announce(&self, lacs: impl Iterator<Item = (LedgerId, Option<EntryId>)>) {
        let all = self.0.lock();
        if !all.is_empty() {
            let concerned = lacs.filter_map(|(id, lac)| all.get(&id).filter(|it| lac > it.known));
            concerned.for_each(|watched| watched.news.notify_waiters());
        }
    }
}

pub(crate) struct Watch<'a> {
    watchers: &'a Watchers,
    ledger: LedgerId,
    news: Arc<Notify>,
}

impl Watch<'_> {
    /// Completes at the first news after this call.
    pub fn news(&self) -> Notified<'_> {
        self.news.notified()
    }
}

impl Drop for Watch<'_> {
    fn drop(&mut self) {
        let mut all = self.watchers.0.lock();
        let watched = all.get_mut(&self.ledger).expect("kept while watched");
        watched.watches -= 1;
        if watched.watches == 0 {
            all.remove(&self.ledger);
        }
    }
}
