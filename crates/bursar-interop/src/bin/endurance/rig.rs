//! A fresh bookie, and what every part does with it.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::thread;
use std::time::{Duration, Instant};

use bursar_interop::{Report, Solo, Tool, Usage};
use bursar_protocol::LedgerId;

pub const ENTRY_BYTES: u64 = 1024;
pub const MIB: f64 = (1 << 20) as f64;
pub const MEMORY_BOUND_MIB: f64 = 512.0;
pub const JOURNAL: &str = "journal";
pub const LEDGERS: &str = "ledgers";
/// How long deleted ledgers' space may take to return.
pub const RECLAIM_BOUND: Duration = Duration::from_secs(120);
const POLL: Duration = Duration::from_millis(100);
/// Longer than the bookie rests between looks for something to compact.
const SETTLING: Duration = Duration::from_secs(3);

pub struct Rig {
    pub solo: Solo,
    shrink: u64,
}

impl Rig {
    pub fn start(shrink: u64) -> Self {
        Self { solo: Solo::running(), shrink }
    }

    pub fn shrunk(&self, count: u64) -> u64 {
        count.div_ceil(self.shrink)
    }

    /// Starts adding to new ledgers, which are kept: deleting them would start compaction.
    pub fn start_adds(&self, flags: &str) -> Tool {
        let (file, flags) = (self.file("kept"), format!("--size {ENTRY_BYTES} --no-read {flags}"));
        self.solo.bench(flags.split_whitespace().chain(["--keep", &file]))
    }

    /// Adds `count` entries, interleaved over new ledgers.
    pub fn add(&self, ledgers: u64, count: u64, flags: &str) -> (Report, Vec<LedgerId>) {
        let flags = format!("--ledgers {ledgers} --count {count} {flags}");
        let report = Report::of(self.start_adds(&flags));
        let ids = fs::read_to_string(self.file("kept")).expect("the ids of the kept ledgers");
        (report, ids.lines().map(|id| id.parse().expect("a ledger id")).collect())
    }

    /// Reads ledgers in batches, and compares every byte. Readers at one time need different names.
    pub fn read<'a>(&self, name: &str, ledgers: impl Iterator<Item = &'a LedgerId>) -> Report {
        let (file, ids) = (self.file(name), String::from_iter(ledgers.map(|id| format!("{id}\n"))));
        fs::write(&file, ids).expect("the ids to read are written");
        Report::of(self.solo.bench(["--from", &file, "--batch", "100", "--read-window", "8"]))
    }

    pub fn usage(&self) -> Usage {
        Usage::of(&self.solo.bookie)
    }

    pub fn peak_memory_mib(&self) -> f64 {
        self.usage().peak_memory_bytes as f64 / MIB
    }

    /// The disk space that a part of the bookie's data takes, with its reserves and spare files.
    pub fn disk_bytes(&self, path: &str) -> f64 {
        disk_bytes(&self.solo.bookie.data_directory().join(path)) as f64
    }

    /// [`Self::disk_bytes`], once it has stopped shrinking.
    pub fn settled_bytes(&self, path: &str) -> f64 {
        let mut bytes = self.disk_bytes(path);
        while seconds_until(SETTLING, || self.disk_bytes(path) < bytes).is_finite() {
            bytes = self.disk_bytes(path);
        }
        self.disk_bytes(path)
    }

    fn file(&self, name: &str) -> String {
        let path = self.solo.bookie.data_directory().with_file_name(name);
        path.to_str().expect("a UTF-8 path").to_owned()
    }
}

/// A file that the bookie has removed since the listing takes nothing.
fn disk_bytes(path: &Path) -> u64 {
    let children = fs::read_dir(path).into_iter().flatten().flatten();
    let own_bytes = fs::metadata(path).map_or(0, |file| file.blocks() * 512);
    own_bytes + children.map(|child| disk_bytes(&child.path())).sum::<u64>()
}

#[expect(clippy::disallowed_methods, reason = "a benchmark reads the real clock")]
pub fn now() -> Instant {
    Instant::now()
}

/// Infinite if `condition` does not come to hold within `limit`.
pub fn seconds_until(limit: Duration, mut condition: impl FnMut() -> bool) -> f64 {
    let start = now();
    while !condition() {
        if start.elapsed() > limit {
            return f64::INFINITY;
        }
        thread::sleep(POLL);
    }
    start.elapsed().as_secs_f64()
}

pub fn quantile(values: impl IntoIterator<Item = f64>, share: f64) -> f64 {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values[(values.len() as f64 * share) as usize]
}

pub fn median(values: impl IntoIterator<Item = f64>) -> f64 {
    quantile(values, 0.5)
}
