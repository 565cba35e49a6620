//! BookKeeper's keys for the auditor and the replication worker.

use std::num::NonZeroU64;
use std::time::Duration;

use anyhow::Result;
use bursar_repair::AutorecoveryConfig;

use super::JAVA_INT_MAX;
use super::values::Values;

const SECOND: Duration = Duration::from_secs(1);

/// Each key with its effect.
pub const KEYS: &[(&str, &str)] = &[
    (
        "auditorPeriodicBookieCheckInterval",
        "seconds between looks for lost bookies; 0 only on news",
    ),
    ("auditorPeriodicCheckInterval", "seconds between checks of every copy; 0 never"),
    ("auditorPeriodicPlacementPolicyCheckInterval", "seconds between placement checks; 0 never"),
    ("auditorReplicasCheckInterval", "seconds between checks of bookies' entry lists; 0 never"),
    ("autoRecoveryDaemonEnabled", "if true, the bookie runs an auditor and a worker"),
    ("lockReleaseOfFailedLedgerGracePeriod", "the longest wait before a failed repair is retried"),
    (
        "lostBookieRecoveryDelay",
        "seconds to wait for a lost bookie, unless the cluster has a value",
    ),
    ("openLedgerRereplicationGracePeriod", "how long a writer has to move before it is fenced"),
    ("repairedPlacementPolicyNotAdheringBookieEnabled", "if true, misplaced copies are moved"),
    ("replicationRateByBytes", "the most bytes that this worker copies in a second"),
    ("zkReplicationTaskRateLimit", "the most ledgers that this worker takes up in a second"),
];

pub fn read(values: &Values) -> Result<AutorecoveryConfig> {
    let mut config = AutorecoveryConfig::default();
    for (key, interval) in [
        ("auditorPeriodicBookieCheckInterval", &mut config.bookie_check_interval),
        ("auditorPeriodicCheckInterval", &mut config.ledger_check_interval),
        ("auditorPeriodicPlacementPolicyCheckInterval", &mut config.placement_check_interval),
        ("auditorReplicasCheckInterval", &mut config.replicas_check_interval),
    ] {
        *interval = values.interval(key, SECOND)?.unwrap_or(*interval);
    }
    for (key, unit, wait) in [
        ("lostBookieRecoveryDelay", SECOND, &mut config.lost_bookie_delay),
        ("openLedgerRereplicationGracePeriod", SECOND / 1000, &mut config.open_ledger_grace),
        ("lockReleaseOfFailedLedgerGracePeriod", SECOND / 1000, &mut config.longest_backoff),
    ] {
        *wait = values.number(key, 0..=JAVA_INT_MAX)?.map_or(*wait, |units| unit * units as u32);
    }
    config.repair_placement =
        values.boolean("repairedPlacementPolicyNotAdheringBookieEnabled")? == Some(true);
    config.bytes_per_second = rate(values, "replicationRateByBytes")?;
    config.ledgers_per_second = rate(values, "zkReplicationTaskRateLimit")?;
    Ok(config)
}

/// Up to 0 is no limit. Java reads some rates as fractions, which are rounded up.
fn rate(values: &Values, key: &str) -> Result<Option<NonZeroU64>> {
    let Some(text) = values.text(key)? else { return Ok(None) };
    match text.parse::<f64>() {
        Ok(rate) if rate.is_finite() => Ok(NonZeroU64::new(rate.ceil() as u64)),
        _ => Err(values.error(key, "must be a number, or 0 for no limit")),
    }
}
