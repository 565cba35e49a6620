//! Wakes tasks that wait for news of a ledger.

use std::sync::Arc;

use bursar_protocol::LedgerId;
use bursar_runtime::HashMap;
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;

#[derive(Default)]
pub(crate) struct Watchers(Mutex<HashMap<LedgerId, (Arc<Notify>, usize)>>);

impl Watchers {
    pub fn watch(&self, ledger: LedgerId) -> Watch<'_> {
        let mut watched = self.0.lock();
        let (news, watches) = watched.entry(ledger).or_default();
        *watches += 1;
        Watch { watchers: self, ledger, news: news.clone() }
    }

    pub fn wake(&self, ledgers: impl Iterator<Item = LedgerId>) {
        let watched = self.0.lock();
        if !watched.is_empty() {
            ledgers.filter_map(|id| watched.get(&id)).for_each(|(news, _)| news.notify_waiters());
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
        let mut watched = self.watchers.0.lock();
        let (_, watches) = watched.get_mut(&self.ledger).expect("kept while watched");
        *watches -= 1;
        if *watches == 0 {
            watched.remove(&self.ledger);
        }
    }
}
