//! The contenders and their settings.

use bursar_interop::{Cluster, Kind};
use clap::ValueEnum;

const TUNED_JVM: &[&str] =
    &["-Xms2g", "-Xmx2g", "-XX:MaxDirectMemorySize=2g", "-XX:+UseG1GC", "-XX:MaxGCPauseMillis=10"];

const TUNED_JAVA_BOOKIE: [(&str, &str); 6] = [
    ("ledgerStorageClass", "org.apache.bookkeeper.bookie.storage.ldb.DbLedgerStorage"),
    ("numAddWorkerThreads", "0"),
    ("journalMaxGroupWaitMSec", "1"),
    ("journalAlignmentSize", "4096"),
    ("dbStorage_readAheadCacheBatchSize", "1000"),
    ("readWorkerThreadsThrottlingEnabled", "false"),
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

    /// Starts a cluster of one bookie, on fresh directories.
    pub fn start(self) -> Cluster {
        if self == Self::Bursar {
            return Cluster::running(&[Kind::Bursar]);
        }
        let mut cluster = Cluster::new(&[Kind::Java]);
        let bookie = &mut cluster.bookies[0];
        bookie.jvm_flags = TUNED_JVM;
        for (key, value) in TUNED_JAVA_BOOKIE {
            bookie.set(key, value);
        }
        bookie.set("journalFlushWhenQueueEmpty", self == Self::JavaFlush);
        cluster.start();
        cluster
    }
}
