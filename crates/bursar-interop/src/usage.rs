//! What a bookie's process has cost, from `/proc`.

use std::fs::{self, File};
use std::thread;
use std::time::Duration;

use rustix::fs::{Advice, fadvise};

use crate::{Bookie, wait_until};

/// `/proc` counts CPU time in hundredths of a second.
const TICK: Duration = Duration::from_millis(10);

/// A bookie is idle once it has spent this long using no more than a JVM's timers do.
const IDLE_SPAN: Duration = Duration::from_millis(500);
const IDLE_CPU: Duration = Duration::from_millis(20);
const IDLE_WRITTEN_BYTES: u64 = 1 << 20;

/// Totals since the process started.
#[derive(Clone, Copy)]
pub struct Usage {
    /// User and system time.
    pub cpu: Duration,
    /// From the disk, and not from the page cache.
    pub read_bytes: u64,
    /// To the disk.
    pub written_bytes: u64,
    /// Resident.
    pub peak_memory_bytes: u64,
}

impl Usage {
    /// The totals now.
    pub fn of(bookie: &Bookie) -> Self {
        let read = |file| {
            let path = format!("/proc/{}/{file}", bookie.process_id());
            fs::read_to_string(path).expect("the bookie is running")
        };
        Self {
            cpu: cpu_time(&read("stat")),
            read_bytes: number_after("read_bytes:", &read("io")),
            written_bytes: number_after("write_bytes:", &read("io")),
            peak_memory_bytes: number_after("VmHWM:", &read("status")) * 1024,
        }
    }

    /// The totals once the bookie's background work has ended.
    pub fn once_idle(bookie: &Bookie) -> Self {
        let mut latest = Self::of(bookie);
        wait_until("the bookie is idle", || {
            let earlier = latest;
            thread::sleep(IDLE_SPAN);
            latest = Self::of(bookie);
            latest.cpu - earlier.cpu <= IDLE_CPU
                && latest.written_bytes - earlier.written_bytes <= IDLE_WRITTEN_BYTES
        });
        latest
    }
}

/// Evicts the bookie's files from the page cache.
pub fn drop_page_cache(bookie: &Bookie) {
    // A running bookie may have deleted a file since the listing.
    for file in bookie.paths().iter().filter_map(|path| File::open(path).ok()) {
        file.sync_all().expect("dirty pages are written");
        fadvise(&file, 0, None, Advice::DontNeed).expect("clean pages are dropped");
    }
}

/// User and system time are fields 14 and 15. Field 2, the name, may hold spaces.
fn cpu_time(stat: &str) -> Duration {
    let (_, from_third_field) = stat.rsplit_once(')').expect("a name in brackets");
    let times = from_third_field.split_whitespace().skip(11).take(2);
    times.map(|ticks| TICK * ticks.parse::<u32>().expect("a number of ticks")).sum()
}

fn number_after(label: &str, text: &str) -> u64 {
    let word = text.split_whitespace().skip_while(|&word| word != label).nth(1);
    word.and_then(|word| word.parse().ok()).unwrap_or_else(|| panic!("no {label} in /proc"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cpu_time_adds_user_and_system_ticks_whatever_the_name() {
        let stat = "7 (a) b) S 1 7 7 0 -1 4194304 90 0 3 0 120 35 8 9 20 0 1 0";
        assert_eq!(cpu_time(stat), Duration::from_millis(1550));
    }
}
