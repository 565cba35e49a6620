//! Reads: from the tail cache, from windows read ahead, or from disk.

mod fetch;
mod listing;
pub(crate) mod windows;

use std::sync::Arc;
use std::sync::atomic::Ordering;

use bursar_protocol::{EntryId, LedgerId, Status};
use bytes::Bytes;
use futures::FutureExt;

use self::windows::Window;
use crate::Store;

/// What a read of a cold entry brings in. Each window read ahead is larger than the last.
const FIRST_WINDOW_BYTES: usize = 128 << 10;
const MAX_WINDOW_BYTES: usize = 2 << 20;

/// How much a read may return. The first entry is returned whatever its size.
#[derive(Clone, Copy, Debug)]
pub struct Limit {
    /// At least 1.
    pub entries: usize,
    /// Each entry counts 4 bytes more than its length, as on the wire.
    pub bytes: usize,
}

impl Limit {
    /// A single entry.
    pub const ONE: Self = Self { entries: 1, bytes: 0 };
}

/// Collects consecutive entries from one source after another.
pub(crate) struct Gather<'a> {
    pub next: EntryId,
    left: Limit,
    out: &'a mut Vec<Bytes>,
}

impl<'a> Gather<'a> {
    fn new(first: EntryId, limit: Limit, out: &'a mut Vec<Bytes>) -> Self {
        out.clear();
        Self { next: first, left: limit, out }
    }

    pub fn take(&mut self, mut entries: impl Iterator<Item = (EntryId, Bytes)>) {
        while self.left.entries > 0
            && let Some((_, body)) = entries.next().filter(|(entry, _)| *entry == self.next)
        {
            if body.len() + 4 > self.left.bytes && !self.out.is_empty() {
                self.left.entries = 0;
                return;
            }
            self.left.entries -= 1;
            self.left.bytes = self.left.bytes.saturating_sub(body.len() + 4);
            self.next += 1;
            self.out.push(body);
        }
    }
}

impl Store {
    /// Fills `out` with consecutive entries from `first`, as far as they are in memory, so it
    /// may stay empty. Returns a lower bound of the ledger's LAC.
    pub fn read_cached(
        &self,
        ledger: LedgerId,
        first: EntryId,
        limit: Limit,
        out: &mut Vec<Bytes>,
    ) -> Option<EntryId> {
        self.gather(ledger, &mut Gather::new(first, limit, out))
    }

    /// Fills `out` with at least one entry, consecutive from `first`. Returns a lower bound of
    /// the ledger's LAC.
    ///
    /// `NoLedger` and `NoEntry` mean that the entry was never acknowledged.
    pub async fn read(
        &self,
        ledger: LedgerId,
        first: EntryId,
        limit: Limit,
        out: &mut Vec<Bytes>,
    ) -> Result<Option<EntryId>, Status> {
        let mut gather = Gather::new(first, limit, out);
        let mut lac = self.gather(ledger, &mut gather);
        if gather.out.is_empty()
            && let Some(coming) = self.0.windows.coming(ledger, first)
        {
            // Its errors and misses may be older than this request, so they do not count.
            let _ = coming.await;
            lac = self.gather(ledger, &mut gather);
        }
        if gather.out.is_empty() {
            let bytes = self.window_bytes(FIRST_WINDOW_BYTES);
            let window = self.0.clone().fetch(ledger, first, bytes, true).await?;
            self.take_from(ledger, &window, &mut gather);
            lac = lac.max(window.lac);
        }
        Ok(lac)
    }

    /// The first of the ascending `entries` that has no good copy on disk, whatever the caches
    /// hold, and why.
    pub async fn first_unreadable(
        &self,
        ledger: LedgerId,
        entries: impl IntoIterator<Item = EntryId>,
    ) -> Option<(EntryId, Status)> {
        let (bytes, mut window) = (self.window_bytes(FIRST_WINDOW_BYTES), None::<Arc<Window>>);
        for entry in entries {
            let next = window.as_ref().and_then(|window| window.entries_from(entry).first());
            if next.is_none_or(|(next, _)| *next != entry) {
                match self.0.clone().fetch(ledger, entry, bytes, true).await {
                    Ok(fetched) => window = Some(fetched),
                    Err(status) => return Some((entry, status)),
                }
            }
        }
        None
    }

    fn gather(&self, ledger: LedgerId, gather: &mut Gather<'_>) -> Option<EntryId> {
        let mut lac = self.0.recent.read().gather(ledger, gather);
        while gather.left.entries > 0
            && let Some(window) = self.0.windows.covering(ledger, gather.next)
        {
            let before = gather.next;
            self.take_from(ledger, &window, gather);
            lac = lac.max(window.lac);
            if gather.next == before {
                break;
            }
        }
        lac
    }

    /// A reader that has moved past a window's first entry is taken to be going on.
    fn take_from(&self, ledger: LedgerId, window: &Arc<Window>, gather: &mut Gather<'_>) {
        gather.take(window.entries_from(gather.next).iter().cloned());
        let is_moving = gather.next > window.entries[0].0 + 1 || window.entries.len() == 1;
        if is_moving && window.has_sequel.swap(false, Ordering::Relaxed) {
            let bytes = (4 * window.weight).min(self.0.windows.room()).max(FIRST_WINDOW_BYTES);
            self.read_ahead(ledger, window, self.window_bytes(bytes));
        }
        if gather.next > window.last() {
            self.0.windows.finish(ledger, window);
        }
    }

    fn read_ahead(&self, ledger: LedgerId, after: &Window, bytes: usize) {
        let (shared, first) = (self.0.clone(), after.last() + 1);
        if !shared.has_room_for_reading(bytes)
            || shared.windows.covering(ledger, first).is_some()
            || shared.windows.coming(ledger, first).is_some()
        {
            return;
        }
        // A reader that asks for several batches at once is soon past a window's first entry.
        let span = (first - after.entries[0].0).saturating_mul(bytes.div_ceil(after.weight) as u64);
        let fetch = shared.clone().fetch(ledger, first, bytes, false).boxed();
        let fetch = shared.windows.expect(ledger, first..first.saturating_add(span), fetch);
        let task = self.0.env.spawn(async move {
            let _ = fetch.await;
            shared.windows.arrived((ledger, first));
        });
        task.detach();
    }

    fn window_bytes(&self, wanted: usize) -> usize {
        wanted.min(MAX_WINDOW_BYTES).min(self.0.sizes.read_ahead_bytes / 8)
    }
}
