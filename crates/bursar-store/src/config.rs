use std::path::PathBuf;
use std::time::Duration;

/// Where a store lives and what it may use. The directories must exist, and the caller must keep
/// other processes out of them.
#[derive(Clone, Debug)]
pub struct StoreConfig {
    /// Each gets a journal with its own thread. At least one.
    pub journal_dirs: Vec<PathBuf>,
    /// Sealed segments go to the one with the most free space. At least one.
    pub ledger_dirs: Vec<PathBuf>,
    /// Holds the catalog, which is rebuilt from the segments if lost.
    pub catalog_dir: PathBuf,
    /// The bookie's memory cap. The store leaves 3/16 of it to connections.
    pub memory_bytes: usize,
    /// The size at which a journal moves to a new segment, up to a quarter of the memory cap and
    /// a sixty-fourth of the smallest file system.
    pub segment_bytes: u64,
    /// The store is full once every ledger directory's file system has more than this share in use.
    pub full_above: f64,
    /// It stays full until one has no more than this share in use.
    pub writable_below: f64,
    /// One ledger directory past the limit is enough to make it full.
    pub full_if_any: bool,
    /// All live data is read and verified once in this time; `None` never.
    pub scrub_interval: Option<Duration>,
    /// How often a directory has been lost or replaced. A change marks the store as damaged.
    pub losses: u64,
}

/// The memory cap, shared out.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sizes {
    pub segment_bytes: usize,
    /// An open batch past this makes senders wait. A journal holds up to three batches.
    pub batch_bytes: usize,
    /// A segment whose index passes this is closed early.
    pub segment_index_bytes: usize,
    pub loaded_ledgers: usize,
    /// Written batches, and the segment being sorted.
    pub tail_bytes: usize,
    pub read_ahead_bytes: usize,
    pub reading_bytes: usize,
    pub index_block_bytes: usize,
    /// The catalog's unwritten rows and its cache.
    pub catalog_bytes: usize,
}

impl Sizes {
    pub fn new(config: &StoreConfig, smallest_volume_bytes: u64) -> Self {
        let share = |sixty_fourths: usize| config.memory_bytes / 64 * sixty_fourths;
        let journals = config.journal_dirs.len();
        // Offsets in a segment are 32 bits.
        let segment_bytes = config.segment_bytes.min(smallest_volume_bytes / 64).min(1 << 30);
        let segment_bytes = (segment_bytes as usize).min(share(16)).max(16 << 10);
        Self {
            segment_bytes,
            batch_bytes: (share(2) / journals).min(segment_bytes / 4).min(16 << 20),
            segment_index_bytes: (share(2) / journals).min(64 << 20),
            loaded_ledgers: share(2) / journals / 256,
            tail_bytes: share(22),
            read_ahead_bytes: share(6),
            reading_bytes: share(4),
            index_block_bytes: share(1),
            catalog_bytes: share(4),
        }
    }
}
