//! A bookie's directories and settings.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bursar_bookie::BookieConfig;

use crate::World;

const PORT: u16 = 3181;

/// How a bookie is set up.
#[derive(Clone, Copy, Debug)]
pub struct Layout {
    /// How many journal directories it has.
    pub journals: usize,
    /// How many ledger directories it has.
    pub ledger_dirs: usize,
    /// Whether they all share a file system, so that segments can be renamed between them.
    pub one_volume: bool,
    /// The size of each file system.
    pub volume_bytes: u64,
    /// See `BookieConfig`.
    pub segment_bytes: u64,
    /// See `BookieConfig`.
    pub collection_interval: Duration,
    /// See `BookieConfig`.
    pub surplus_interval: Option<Duration>,
    /// See `BookieConfig`.
    pub scrub_interval: Option<Duration>,
}

impl Layout {
    /// The least that a bookie accepts, so that caches overflow.
    pub const MEMORY_BYTES: usize = 16 << 20;

    /// Any layout with ample space, no scrub and no collection of surplus copies.
    pub fn random(world: &World) -> Self {
        Self {
            journals: world.pick(&[1, 1, 2]),
            ledger_dirs: world.pick(&[1, 1, 2]),
            one_volume: world.one_in(2),
            volume_bytes: 1 << 40,
            segment_bytes: world.pick(&[64 << 10, 64 << 10, 256 << 10, 1 << 20]),
            collection_interval: world.millis(200..=5000),
            surplus_interval: None,
            scrub_interval: None,
        }
    }

    /// Any layout, with all background work at a pace that a short run will see.
    pub(crate) fn restless(world: &World) -> Self {
        let interval = || (!world.one_in(3)).then(|| world.millis(500..=5000));
        Self {
            journals: world.pick(&[1, 2, 2, 3]),
            ledger_dirs: world.pick(&[1, 2, 2, 3]),
            surplus_interval: interval(),
            scrub_interval: interval(),
            ..Self::random(world)
        }
    }

    /// Whether a path is in a journal directory.
    pub fn is_journal(path: &Path) -> bool {
        path.iter().any(|part| part.as_encoded_bytes().starts_with(b"journal"))
    }

    /// Whether a path is that of a segment.
    pub fn is_segment(path: &Path) -> bool {
        path.extension().is_some_and(|extension| extension == "segment")
    }

    /// Whether a path is that of a segment in a ledger directory.
    pub fn is_sealed(path: &Path) -> bool {
        Self::is_segment(path) && !Self::is_journal(path)
    }

    pub(super) fn config(self, machine: &str) -> BookieConfig {
        let root = Path::new(if self.one_volume { "/data" } else { "/" });
        let dirs = |kind: &str, count: usize| -> Vec<PathBuf> {
            (0..count).map(|number| root.join(format!("{kind}-{number}"))).collect()
        };
        BookieConfig {
            id: Some(format!("{machine}:{PORT}").parse().expect("a valid id")),
            port: PORT,
            advertised_host: machine.to_owned(),
            journal_dirs: dirs("journal", self.journals),
            ledger_dirs: dirs("ledgers", self.ledger_dirs),
            memory_bytes: Self::MEMORY_BYTES,
            segment_bytes: self.segment_bytes,
            collection_interval: self.collection_interval,
            surplus_interval: self.surplus_interval,
            scrub_interval: self.scrub_interval,
            ..BookieConfig::new(PathBuf::new(), PathBuf::new())
        }
    }
}
