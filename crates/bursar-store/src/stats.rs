//! What the store counts of its own work, and what it can say of its contents.

use std::path::PathBuf;

use bursar_protocol::{LedgerId, Status};
use bursar_runtime::metrics::{Counter, Exposition, Gauge, Latency, Summary};
use tokio::time::Instant;

use crate::Store;
use crate::catalog::Holdings;
use crate::disk::Volume;
use crate::error::DiskError;
use crate::space::Role;

#[derive(Default)]
pub(crate) struct Stats {
    /// One for each journal.
    pub syncs: Vec<Work>,
    pub file_creations: Work,
    pub seals: Work,
    /// The entries that each read from disk brought in.
    pub read_ahead: Summary,
    pub dropped_ledgers: Counter,
}

impl Stats {
    pub fn new(journals: usize) -> Self {
        Self { syncs: (0..journals).map(|_| Work::default()).collect(), ..Self::default() }
    }
}

/// One kind of step that the store's threads take.
#[derive(Default)]
pub(crate) struct Work {
    latency: Latency,
    under_way: Gauge,
}

impl Work {
    pub async fn time<T, E>(&self, step: impl Future<Output = Result<T, E>>) -> Result<T, E> {
        let began = Instant::now();
        self.under_way.add(1);
        let outcome = step.await;
        self.under_way.add(-1);
        self.latency.record(outcome.is_ok(), began.elapsed(), 1);
        outcome
    }
}

/// A journal or ledger directory, as the store finds it.
#[derive(Clone, Debug)]
pub struct DirectoryState {
    /// As in the store's configuration.
    pub path: PathBuf,
    /// If not, it is a ledger directory.
    pub is_journal: bool,
    /// `None` if its file system does not answer.
    pub volume: Option<Volume>,
    /// Why nothing more is written there.
    pub failure: Option<DiskError>,
    /// Its data is being moved to the others.
    pub is_retiring: bool,
}

/// What the store holds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Census {
    /// Ledgers, deleted ones included until they are collected.
    pub ledgers: u64,
    /// Their entries. One that was added twice may count twice.
    pub entries: u64,
}

impl Store {
    /// Adds the store's metrics, under BookKeeper's names for the nearest things. It does not
    /// touch the disks.
    pub fn export(&self, out: &mut Exposition) {
        let (shared, stats) = (&self.0, &self.0.stats);
        for (number, syncs) in stats.syncs.iter().enumerate() {
            out.scoped("journal_", &[("journalIndex", &number.to_string())], |out| {
                out.latency("JOURNAL_SYNC", "Writing and syncing a batch", &syncs.latency);
                let under_way = syncs.under_way.get() as f64;
                out.gauge("JOURNAL_FORCE_WRITE_QUEUE_SIZE", "Batches being synced", under_way);
            });
        }
        let creations = &stats.file_creations.latency;
        out.latency("journal_JOURNAL_CREATION_LATENCY", "Preparing a journal file", creations);
        out.latency("flush", "Moving a segment to a ledger directory", &stats.seals.latency);
        out.summary("readahead_batch_count", "Entries per read from disk", &stats.read_ahead);
        out.counter("DELETED_LEDGER_TOTAL", "Ledgers dropped", stats.dropped_ledgers.get());

        let (sealed, unsealed) = (shared.catalog.segments().len(), self.journal_positions().len());
        let (tail_bytes, window_bytes) =
            (shared.recent.read().cached_bytes, shared.windows.bytes());
        for (name, help, level) in [
            ("ACTIVE_ENTRY_LOG_TOTAL", "Segments", (sealed + unsealed) as u64),
            ("ACTIVE_ENTRY_LOG_SPACE_BYTES", "Bytes in segments", self.stored_bytes()),
            ("write_cache_size", "Bytes in the tail cache", tail_bytes as u64),
            ("read_cache_size", "Bytes read ahead", window_bytes as u64),
            ("damaged", "1 while lost records are unaccounted for", self.marks().damaged.into()),
        ] {
            out.gauge(name, help, level as f64);
        }
        shared.compaction.export(out);
    }

    /// About what the segments take on disk, garbage included.
    pub fn stored_bytes(&self) -> u64 {
        self.0.catalog.total_bytes() + self.0.recent.read().unsealed_bytes()
    }

    /// Each segment that is still in a journal, which a start would scan: its number, and how many
    /// of its bytes are synced.
    pub fn journal_positions(&self) -> Vec<(u64, u32)> {
        self.0.recent.read().unsealed_lengths().collect()
    }

    /// Looks at each directory, journals first.
    pub async fn directories(&self) -> Vec<DirectoryState> {
        let shared = self.0.clone();
        let look = async move {
            let mut states = Vec::new();
            for role in [Role::Journal, Role::Ledgers] {
                for (dir, path) in Vec::from_iter(shared.space.dirs(role)) {
                    states.push(DirectoryState {
                        path: path.to_owned(),
                        is_journal: role == Role::Journal,
                        volume: shared.disk.volume(path).await.ok(),
                        failure: shared.space.check(dir).err(),
                        is_retiring: shared.space.is_retiring(dir),
                    });
                }
            }
            states
        };
        self.0.env.run_blocking(look).await
    }

    /// Counts some of the ledgers from `first` on, and says where to go on if there may be more.
    pub async fn census(&self, first: LedgerId) -> Result<(Census, Option<LedgerId>), Status> {
        let ((page, next), shared) = (self.ledgers(first).await?, self.0.clone());
        let count = async move {
            let mut census = Census { ledgers: page.len() as u64, entries: 0 };
            let (ledgers, facts): (Vec<_>, Vec<_>) = page.into_iter().unzip();
            let mut facts = facts.into_iter();
            let count = |ledger, mut sealed: Holdings| {
                let facts = facts.next().expect("one for each ledger");
                sealed.merge(&facts, &[], |_| ());
                let recent = shared.recent.read();
                let parts = recent.unsealed(ledger).filter(|(_, part)| facts.covers(&part.facts));
                census.entries += parts.map(|(_, part)| part.slots.len() as u64).sum::<u64>();
                census.entries += sealed.extents.iter().map(|it| u64::from(it.count)).sum::<u64>();
            };
            shared.catalog.load_each(&ledgers, count).await.map_err(|_| Status::Io)?;
            Ok((census, next))
        };
        self.0.run_read(count).await
    }
}
