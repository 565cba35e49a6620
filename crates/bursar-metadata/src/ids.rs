//! Ledger ids, from the counters that Java clients draw on too.
//!
//! Ids below `i32::MAX` come from one counter. When that runs out, the high 32 bits are the
//! number of the newest counter under `idgen-long`, and the low ones are drawn from it.

use std::sync::atomic::Ordering::Relaxed;

use bursar_protocol::LedgerId;

use crate::backend::NewKey;
use crate::layout::numbered;
use crate::{Error, Metadata, Result};

const LONG_COUNTERS: &str = "idgen-long";
const LONG_COUNTER_PREFIX: &str = "HOB-";
/// Spent counters stay a while, so that a slow client does not create one afresh.
const LONG_COUNTERS_KEPT: usize = 3;

fn long_counter(high: u64) -> String {
    format!("{LONG_COUNTERS}/{LONG_COUNTER_PREFIX}{high:010}")
}

impl Metadata {
    /// An id at or above every id generated so far, or `None` if there has been none. It uses no
    /// id up, and knows nothing of ids that callers chose.
    pub async fn newest_ledger_id(&self) -> Result<Option<LedgerId>> {
        let layout = self.cluster().await?.layout;
        let high = self.long_counters().await?.last().copied();
        let counter = high.map_or_else(|| layout.short_counter().to_owned(), long_counter);
        let next = self.retry(|| self.backend.next_number(&counter)).await?;
        self.check_cluster().await?;
        Ok(((high.unwrap_or(0) << 32) + u64::from(next)).checked_sub(1))
    }

    pub(crate) async fn generate_id(&self) -> Result<LedgerId> {
        let layout = self.cluster().await?.layout;
        if !(layout.has_long_ids() && self.uses_long_ids().await?) {
            if let Some(id) =
                self.retry(|| self.backend.draw_number(layout.short_counter())).await?
            {
                return Ok(id.into());
            }
            if !layout.has_long_ids() {
                return Err(Error::Invalid(format!(
                    "the {} layout has run out of ledger ids; move to a hierarchical cluster",
                    layout.name()
                )));
            }
        }
        self.shared.uses_long_ids.store(true, Relaxed);
        self.generate_long_id().await
    }

    /// Asks the store once: later, the short counter running out brings the news.
    async fn uses_long_ids(&self) -> Result<bool> {
        let ask = || async { Ok(self.retry(|| self.backend.get(LONG_COUNTERS)).await?.is_some()) };
        let at_first = self.shared.began_with_long_ids.get_or_try_init(ask).await?;
        Ok(*at_first || self.shared.uses_long_ids.load(Relaxed))
    }

    async fn generate_long_id(&self) -> Result<LedgerId> {
        loop {
            let counters = self.long_counters().await?;
            if let Some(&high) = counters.last() {
                let counter = long_counter(high);
                if let Some(low) = self.retry(|| self.backend.draw_number(&counter)).await? {
                    return Ok((high << 32) + u64::from(low));
                }
            }
            let next = [NewKey::lasting(long_counter(counters.last().unwrap_or(&0) + 1), [])];
            match self.retry(|| self.backend.create(&next)).await {
                Ok(_) | Err(Error::Exists) => {}
                Err(error) => return Err(error),
            }
            for &spent in counters.iter().rev().skip(LONG_COUNTERS_KEPT - 1) {
                // One that stays does no harm, and goes next time.
                let spent = long_counter(spent);
                let _ = self.retry(|| self.backend.delete(&spent, None)).await;
            }
        }
    }

    /// The numbers of the long counters, rising.
    async fn long_counters(&self) -> Result<Vec<u64>> {
        let names = self.retry(|| self.backend.children(LONG_COUNTERS)).await?;
        Ok(names.iter().filter_map(|name| numbered(name, LONG_COUNTER_PREFIX, 10)).collect())
    }
}
