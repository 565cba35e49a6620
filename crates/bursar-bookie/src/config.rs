use std::path::PathBuf;
use std::time::Duration;

use bursar_client::ClientBuilder;
use bursar_metadata::BookieId;
use bursar_protocol::DEFAULT_MAX_FRAME_BYTES;
use bursar_store::StoreConfig;

use crate::control::current;
use crate::identity::directories::{CATALOG, JOURNAL, LEDGERS};
use crate::{Security, StartError};

const MAX_FRAME_BYTES: usize = 1 << 30;
/// What a connection may use of its own, without a lease.
const CONNECTION_BYTES: usize = 64 << 10;

/// How a bookie is set up.
#[derive(Clone, Debug)]
pub struct BookieConfig {
    /// Its name in ledgers' metadata. The default is `<advertised_host>:<port>`.
    pub id: Option<BookieId>,
    /// The address to bind.
    pub listen_host: String,
    /// The port to bind; 0 picks a free one.
    pub port: u16,
    /// The address that clients are told to dial.
    pub advertised_host: String,
    /// Where entries are first written, with a thread for each directory.
    pub journal_dirs: Vec<PathBuf>,
    /// Where entries are kept. These may also be journal directories.
    pub ledger_dirs: Vec<PathBuf>,
    /// Where the catalog is kept. The default is the first ledger directory.
    pub index_dir: Option<PathBuf>,
    /// The cap on buffers and caches; at least 16 MiB.
    pub memory_bytes: usize,
    /// The size of a data file, up to a quarter of `memory_bytes` and a sixty-fourth of the
    /// smallest file system.
    pub segment_bytes: u64,
    /// A larger frame closes its connection. Counts the four length bytes.
    pub max_frame_bytes: usize,
    /// Refuses adds other than recovery's.
    pub read_only: bool,
    /// The longest wait between two looks for deleted ledgers.
    pub collection_interval: Duration,
    /// The wait between two looks for copies that the metadata no longer places here; `None` never.
    pub surplus_interval: Option<Duration>,
    /// All data is read and verified once in this time; `None` never.
    pub scrub_interval: Option<Duration>,
    /// The bookie turns read-only once every ledger directory's file system has more than this
    /// share in use, or too little left to work with.
    pub full_above: f64,
    /// It turns writable again once one has no more than this share in use.
    pub writable_below: f64,
    /// It turns read-only once any one of them is that full, and writable once none is.
    pub full_if_any: bool,
    /// More connections are closed at once. So are more than one per 64 KiB of `memory_bytes`, or
    /// per 192 KiB with TLS.
    pub max_connections: usize,
    /// TLS and authentication.
    pub security: Security,
    /// The client with which it refills itself after damage. Every bookie must admit it, this one
    /// included.
    pub peers: ClientBuilder,
}

impl BookieConfig {
    /// The least that `memory_bytes` may be.
    pub const MIN_MEMORY_BYTES: usize = 16 << 20;

    /// A bookie on a free loopback port, with the default sizes.
    pub fn new(journal_dir: impl Into<PathBuf>, ledger_dir: impl Into<PathBuf>) -> Self {
        Self {
            id: None,
            listen_host: "127.0.0.1".into(),
            port: 0,
            advertised_host: "127.0.0.1".into(),
            journal_dirs: vec![journal_dir.into()],
            ledger_dirs: vec![ledger_dir.into()],
            index_dir: None,
            memory_bytes: 256 << 20,
            segment_bytes: 64 << 20,
            max_frame_bytes: DEFAULT_MAX_FRAME_BYTES,
            read_only: false,
            collection_interval: Duration::from_mins(10),
            surplus_interval: Some(Duration::from_hours(1)),
            scrub_interval: Some(Duration::from_hours(7 * 24)),
            full_above: 0.95,
            writable_below: 0.93,
            full_if_any: false,
            max_connections: usize::MAX,
            security: Security::default(),
            peers: ClientBuilder::default(),
        }
    }

    /// The most that `max_frame_bytes` may be, given the memory cap.
    pub fn frame_ceiling_bytes(&self) -> usize {
        MAX_FRAME_BYTES.min(self.memory_bytes / 2)
    }

    /// How many connections the bookie serves at once, given the memory cap.
    pub fn connection_limit(&self) -> usize {
        let each_bytes = CONNECTION_BYTES + self.security.connection_bytes();
        self.max_connections.min(self.memory_bytes / each_bytes)
    }

    pub(crate) fn catalog_root(&self) -> &PathBuf {
        self.index_dir.as_ref().unwrap_or(&self.ledger_dirs[0])
    }

    pub(crate) fn for_store(&self, losses: u64) -> StoreConfig {
        let under =
            |roots: &[PathBuf], role| roots.iter().map(|root| current(root).join(role)).collect();
        StoreConfig {
            journal_dirs: under(&self.journal_dirs, JOURNAL),
            ledger_dirs: under(&self.ledger_dirs, LEDGERS),
            catalog_dir: current(self.catalog_root()).join(CATALOG),
            memory_bytes: self.memory_bytes,
            segment_bytes: self.segment_bytes,
            full_above: self.full_above,
            writable_below: self.writable_below.min(self.full_above),
            full_if_any: self.full_if_any,
            scrub_interval: self.scrub_interval,
            losses,
        }
    }

    pub(crate) fn validate(&self) -> Result<(), StartError> {
        let problem = if self.journal_dirs.is_empty() || self.ledger_dirs.is_empty() {
            "a bookie needs at least one journal directory and one ledger directory"
        } else if self.memory_bytes < Self::MIN_MEMORY_BYTES {
            "a bookie needs a memory cap of at least 16 MiB; raise it"
        } else if self.max_frame_bytes > self.frame_ceiling_bytes() {
            "the frame limit may be at most half of the memory cap, and 1 GiB; lower it or raise the cap"
        } else if self.segment_bytes < 16 << 10 {
            "a segment must be at least 16 KiB"
        } else {
            return Ok(());
        };
        Err(StartError::Config(problem.into()))
    }
}
