//! The contenders and their settings.

use bursar_interop::{Cluster, JavaClient, Kind};
use clap::ValueEnum;

pub const TUNED_JVM: &[&str] =
    &["-Xms2g", "-Xmx2g", "-XX:MaxDirectMemorySize=2g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=10"];

const TUNED_JAVA_BOOKIE: [(&str, &str); 6] = [
    ("ledgerStorageClass", "org.apache.bookkeeper.bookie.storage.ldb.DbLedgerStorage"),
    ("numAddWorkerThreads", "0"),
    ("journalMaxGroupWaitMSec", "1"),
    ("journalAlignmentSize", "4096"),
    ("dbStorage_readAheadCacheBatchSize", "1000"),
    ("readWorkerThreadsThrottlingEnabled", "false"),
];

const TUNED_JAVA_CLIENT: [(&str, &str); 6] = [
    ("useV2WireProtocol", "true"),
    ("throttle", "0"),
    // No timer for each read.
    ("firstSpeculativeReadTimeout", "0"),
    // A pause under full load must not pass for a failed bookie or a lost session.
    ("addEntryTimeoutSec", "60"),
    ("readEntryTimeoutSec", "60"),
    ("zkTimeout", "60000"),
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub enum System {
    /// BookKeeper, tuned, with journalFlushWhenQueueEmpty off
    Java,
    /// The same with journalFlushWhenQueueEmpty on
    JavaFlush,
    /// Bursar on its defaults
    Bursar,
}

impl System {
    pub fn title(self) -> &'static str {
        match self {
            Self::Java => "BookKeeper",
            Self::JavaFlush => "BookKeeper, flush when idle",
            Self::Bursar => "Bursar",
        }
    }

    /// Starts a cluster on fresh directories.
    pub fn start(self, bookies: usize) -> Cluster {
        self.start_with(bookies, &[])
    }

    /// The same, with further settings for every bookie.
    pub fn start_with(self, bookies: usize, settings: &[(String, String)]) -> Cluster {
        let kind = if self == Self::Bursar { Kind::Bursar } else { Kind::Java };
        let mut cluster = Cluster::new(&vec![kind; bookies]);
        for bookie in &mut cluster.bookies {
            for (key, value) in settings {
                bookie.set(key, value);
            }
            if kind == Kind::Java {
                bookie.jvm_flags = TUNED_JVM;
                for (key, value) in TUNED_JAVA_BOOKIE {
                    bookie.set(key, value);
                }
                bookie.set("journalFlushWhenQueueEmpty", self == Self::JavaFlush);
            }
        }
        cluster.start();
        cluster
    }
}

/// A tuned Java client with these `extra` settings, in a tuned JVM of its own.
pub fn java_client(cluster: &Cluster, extra: &[(&str, &str)]) -> JavaClient {
    eprintln!("    Java client's JVM: {}", TUNED_JVM.join(" "));
    JavaClient::in_own_jvm(&cluster.uri(), TUNED_JVM, &java_client_settings(extra))
}

/// Prints them, too.
pub fn java_client_settings<'a>(extra: &[(&'a str, &'a str)]) -> Vec<(&'a str, &'a str)> {
    let kept = TUNED_JAVA_CLIENT.iter().filter(|tuned| extra.iter().all(|it| it.0 != tuned.0));
    let settings: Vec<_> = kept.chain(extra).copied().collect();
    let pairs: Vec<_> = settings.iter().map(|(key, value)| format!("{key}={value}")).collect();
    eprintln!("    Java client's settings: {}", pairs.join(" "));
    settings
}
