//! The cluster's switches and clocks for repair. Keys under `underreplication/bursar` are ours
//! alone; the rest are BookKeeper's.

use std::num::NonZeroU64;
use std::str::FromStr;
use std::time::Duration;

use bursar_protocol::LedgerId;
use futures::stream::BoxStream;
use prost::Message;

use crate::backend::{Aspect, NewKey, Node};
use crate::{Error, Metadata, Result, Versioned};

const DISABLE: &str = "underreplication/disable";
const DELAY: &str = "underreplication/lostBookieRecoveryDelay";
const RATE: &str = "underreplication/bursar/rate";
const CHECK_CURSOR: &str = "underreplication/bursar/check-cursor";

/// One of the auditor's periodic checks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Check {
    /// Reads every copy.
    AllLedgers,
    /// Compares ensembles with the placement policy.
    Placement,
    /// Compares bookies' entry lists with the metadata.
    Replicas,
}

impl Check {
    fn key(self) -> &'static str {
        match self {
            Self::AllLedgers => "underreplication/checkallledgersctime",
            Self::Placement => "underreplication/placementpolicycheckctime",
            Self::Replicas => "underreplication/replicascheckctime",
        }
    }
}

#[derive(Message)]
struct CheckTime {
    #[prost(int64, optional, tag = "1")]
    millis: Option<i64>,
}

impl Metadata {
    /// Whether auditors and workers may work.
    pub async fn autorecovery_enabled(&self) -> Result<bool> {
        Ok(self.get_up_to_date(DISABLE).await?.is_none())
    }

    /// Pauses or resumes every auditor and worker, Java's included.
    pub async fn set_autorecovery_enabled(&self, enabled: bool) -> Result<()> {
        self.set(DISABLE, (!enabled).then(Vec::new)).await
    }

    /// [`Self::autorecovery_enabled`] now and after each change.
    pub fn watch_autorecovery_enabled(&self) -> BoxStream<'static, Result<bool>> {
        self.watch_key(DISABLE, |node| Ok(node.is_none()))
    }

    /// How long the auditor waits for one lost bookie to return. `None` until it has been set, or
    /// an auditor has run.
    pub async fn lost_bookie_delay(&self) -> Result<Option<Duration>> {
        Ok(number(DELAY, self.get_up_to_date(DELAY).await?.as_ref())?.map(as_delay))
    }

    /// Sets [`Self::lost_bookie_delay`], in whole seconds. Zero, or the value that it has already,
    /// starts an audit.
    pub async fn set_lost_bookie_delay(&self, delay: Duration) -> Result<()> {
        self.set(DELAY, Some(delay_value(delay)?)).await
    }

    /// Sets [`Self::lost_bookie_delay`] unless it has been set.
    pub async fn seed_lost_bookie_delay(&self, delay: Duration) -> Result<()> {
        if self.get_up_to_date(DELAY).await?.is_some() {
            return Ok(());
        }
        let new = [NewKey::lasting(DELAY, delay_value(delay)?)];
        match self.retry(|| self.backend.create(&new)).await {
            Err(Error::Exists) => Ok(()),
            outcome => outcome.map(drop),
        }
    }

    /// [`Self::lost_bookie_delay`] now and after each write, even of the same value.
    pub fn watch_lost_bookie_delay(
        &self,
    ) -> BoxStream<'static, Result<Option<Versioned<Duration>>>> {
        self.watch_key(DELAY, |node| {
            let delay = number(DELAY, node.as_ref())?.map(as_delay);
            Ok(delay.zip(node).map(|(value, node)| Versioned { value, version: node.version }))
        })
    }

    /// Has the auditor, ours or Java's, look for lost bookies now. Fails with [`Error::Invalid`]
    /// if autorecovery is disabled or there is no auditor.
    pub async fn trigger_audit(&self) -> Result<()> {
        let problem = if !self.autorecovery_enabled().await? {
            "autorecovery is disabled; enable it first"
        } else if self.auditor().await?.is_none() {
            "there is no auditor; start `bursar autorecovery` first"
        } else {
            let step = || async {
                match self.get_up_to_date(DELAY).await? {
                    Some(node) => self.backend.put(DELAY, &node.value, node.version).await,
                    None => self.backend.create(&[NewKey::lasting(DELAY, "0")]).await,
                }
            };
            return self.retry_races(step).await.map(drop);
        };
        Err(Error::Invalid(problem.to_owned()))
    }

    /// When a check last finished, in milliseconds since 1970.
    pub async fn last_check_millis(&self, check: Check) -> Result<Option<u64>> {
        Ok(check_time(self.get_up_to_date(check.key()).await?))
    }

    /// Records when a check finished. A time long past makes our auditor run it now, and Java's
    /// when it next starts.
    pub async fn set_last_check_millis(&self, check: Check, millis: u64) -> Result<()> {
        let time = CheckTime { millis: Some(millis.try_into().unwrap_or(i64::MAX)) };
        self.set(check.key(), Some(time.encode_to_vec())).await
    }

    /// [`Self::last_check_millis`] now and after each change.
    pub fn watch_last_check_millis(&self, check: Check) -> BoxStream<'static, Result<Option<u64>>> {
        self.watch_key(check.key(), |node| Ok(check_time(node)))
    }

    /// The first ledger that an unfinished [`Check::AllLedgers`] has not covered.
    pub async fn check_cursor(&self) -> Result<Option<LedgerId>> {
        number(CHECK_CURSOR, self.get_up_to_date(CHECK_CURSOR).await?.as_ref())
    }

    /// Sets or clears [`Self::check_cursor`].
    pub async fn set_check_cursor(&self, ledger: Option<LedgerId>) -> Result<()> {
        self.set(CHECK_CURSOR, ledger.map(|ledger| ledger.to_string().into())).await
    }

    /// The bytes a second that all of Bursar's repairs, drains and checks share. `None` is no limit.
    pub async fn repair_rate(&self) -> Result<Option<NonZeroU64>> {
        number(RATE, self.get_up_to_date(RATE).await?.as_ref())
    }

    /// Changes [`Self::repair_rate`], also for work that is under way.
    pub async fn set_repair_rate(&self, bytes_per_second: Option<NonZeroU64>) -> Result<()> {
        self.set(RATE, bytes_per_second.map(|rate| rate.to_string().into())).await
    }

    /// [`Self::repair_rate`] now and after each change.
    pub fn watch_repair_rate(&self) -> BoxStream<'static, Result<Option<NonZeroU64>>> {
        self.watch_key(RATE, |node| number(RATE, node.as_ref()))
    }

    fn watch_key<T: Clone + PartialEq + Send + 'static>(
        &self,
        key: &'static str,
        decode: fn(Option<Node>) -> Result<T>,
    ) -> BoxStream<'static, Result<T>> {
        self.watch(
            Aspect::Value,
            move |_| Ok(vec![key.to_owned()]),
            move |metadata| async move { decode(metadata.get_up_to_date(key).await?) },
        )
    }

    /// Gives a lasting key this value, or deletes it, whatever it holds now.
    pub(crate) async fn set(&self, key: &str, value: Option<Vec<u8>>) -> Result<()> {
        let step = || async {
            match (self.get_up_to_date(key).await?, value.as_deref()) {
                (Some(node), Some(value)) => self.backend.put(key, value, node.version).await?,
                (None, Some(value)) => self.backend.create(&[NewKey::lasting(key, value)]).await?,
                (Some(_), None) => return self.backend.delete(key, None).await,
                (None, None) => return Ok(()),
            };
            Ok(())
        };
        self.retry_races(step).await
    }
}

fn number<T: FromStr>(key: &str, node: Option<&Node>) -> Result<Option<T>> {
    let parse = |node: &Node| str::from_utf8(&node.value).ok()?.trim().parse().ok();
    let refuse = || Error::corrupt(key, "it is not a number in range; set it again");
    node.map(|node| parse(node).ok_or_else(refuse)).transpose()
}

/// Java stores a signed 32-bit number.
fn as_delay(seconds: i32) -> Duration {
    Duration::from_secs(seconds.try_into().unwrap_or(0))
}

fn delay_value(delay: Duration) -> Result<Vec<u8>> {
    let refuse = |_| Error::Invalid(format!("give a delay of at most {} seconds", i32::MAX));
    Ok(i32::try_from(delay.as_secs()).map_err(refuse)?.to_string().into())
}

/// A time that cannot be read only makes the check run again.
fn check_time(node: Option<Node>) -> Option<u64> {
    CheckTime::decode(&node?.value[..]).ok()?.millis?.try_into().ok()
}
