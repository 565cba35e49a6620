//! Reads `bk_server.conf` and `BK_<key>` variables into a bookie's typed settings.

mod address;
mod keys;
mod syntax;
mod values;

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use bursar_bookie::BookieConfig;

pub use self::keys::Remarks;
use self::values::Values;

const MIB: u64 = 1 << 20;
const JAVA_INT_MAX: u64 = i32::MAX as u64;

// BookKeeper's defaults.
const PORT: u64 = 3181;
const JOURNAL_DIR: &str = "/tmp/bk-txn";
const LEDGER_DIR: &str = "/tmp/bk-data";
const ZOOKEEPER_ROOT: &str = "/ledgers";
const SESSION_TIMEOUT_MS: u64 = 10_000;

/// All that `bursar bookie` needs.
pub struct Settings {
    pub bookie: BookieConfig,
    pub metadata_uri: String,
    pub session_timeout: Duration,
    pub remarks: Remarks,
}

impl Settings {
    /// Reads the file, if there is one, and this process's variables.
    pub fn load(file: Option<&Path>) -> Result<Self> {
        let variables = std::env::vars_os()
            .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
        let lines = file.map(syntax::read).transpose()?.unwrap_or_default();
        let values = Values::new(lines, variables.collect());

        let mut remarks = keys::review(&values)?;
        if let [first, _, ..] = &values.list("indexDirectories")?[..] {
            remarks.warnings.push(format!("of the indexDirectories, only {first} is used"));
        }
        let timeout_ms = values.number("zkTimeout", 1..=JAVA_INT_MAX)?;
        Ok(Self {
            metadata_uri: metadata_uri(&values)?,
            session_timeout: Duration::from_millis(timeout_ms.unwrap_or(SESSION_TIMEOUT_MS)),
            bookie: bookie_config(&values)?,
            remarks,
        })
    }
}

fn metadata_uri(values: &Values) -> Result<String> {
    if values.supersedes("metadataServiceUri", "zkServers")
        && let Some(uri) = values.text("metadataServiceUri")?
    {
        return Ok(uri);
    }
    let servers = values.list("zkServers")?;
    ensure!(
        !servers.is_empty(),
        "metadataServiceUri is not set; set it to the cluster's, such as zk://zk1:2181/ledgers"
    );
    let root = values.text("zkLedgersRootPath")?.unwrap_or_else(|| ZOOKEEPER_ROOT.to_owned());
    if !root.starts_with('/') {
        return Err(values.error("zkLedgersRootPath", "must start with /"));
    }
    Ok(format!("zk://{}{root}", servers.join(";")))
}

fn bookie_config(values: &Values) -> Result<BookieConfig> {
    let mut config = BookieConfig::new(PathBuf::from(JOURNAL_DIR), PathBuf::from(LEDGER_DIR));
    let journal_dirs = if values.supersedes("journalDirectories", "journalDirectory") {
        values.list("journalDirectories")?
    } else {
        values.list("journalDirectory")?
    };
    for (dirs, given) in [
        (&mut config.journal_dirs, journal_dirs),
        (&mut config.ledger_dirs, values.list("ledgerDirectories")?),
    ] {
        if !given.is_empty() {
            *dirs = given.into_iter().map(PathBuf::from).collect();
        }
    }
    config.index_dir = values.list("indexDirectories")?.first().map(PathBuf::from);

    config.port = values.number("bookiePort", 0..=u16::MAX.into())?.unwrap_or(PORT) as u16;
    if config.port == 0 && values.boolean("allowEphemeralPorts")? != Some(true) {
        return Err(values.error("bookiePort", "needs allowEphemeralPorts=true"));
    }
    let id = values.text("bookieId")?.map(|id| id.parse()).transpose();
    config.id = id.map_err(|error| values.error("bookieId", format!("is not valid: {error}")))?;
    let hosts = address::hosts(values)?;
    config.listen_host = hosts.listen.to_string();
    config.advertised_host = hosts.advertised;

    config.read_only = values.boolean("forceReadOnlyBookie")? == Some(true);
    if let Some(mebibytes) = values.number("memoryLimitMb", 16..=MIB)? {
        config.memory_bytes = (mebibytes * MIB) as usize;
    }
    let frame_sizes = 1024..=(config.memory_bytes as u64 / 2).min(1024 * MIB);
    if let Some(bytes) = values.number("nettyMaxFrameSizeBytes", frame_sizes)? {
        config.max_frame_bytes = bytes as usize;
    }
    if let Some(ms) = values.number("gcWaitTime", 1..=i64::MAX as u64)? {
        config.collection_interval = Duration::from_millis(ms);
    }
    Ok(config)
}

/// The values in effect, one a line.
impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bookie = &self.bookie;
        let address = format!("{}:{}", bookie.advertised_host, bookie.port);
        let id = bookie.id.as_ref().map_or(address.clone(), ToString::to_string);
        writeln!(f, "bookie id: {id}")?;
        writeln!(f, "advertised address: {address}")?;
        writeln!(f, "listening on: {}", bookie.listen_host)?;
        writeln!(f, "metadata: {}", self.metadata_uri)?;
        writeln!(f, "session timeout: {:?}", self.session_timeout)?;
        for (role, dirs) in [
            ("journal", bookie.journal_dirs.as_slice()),
            ("ledger", bookie.ledger_dirs.as_slice()),
            ("index", bookie.index_dir.as_slice()),
        ] {
            dirs.iter().try_for_each(|dir| writeln!(f, "{role} directory: {}", dir.display()))?;
        }
        writeln!(f, "memory limit: {} MiB", bookie.memory_bytes as u64 / MIB)?;
        writeln!(f, "largest frame: {} bytes", bookie.max_frame_bytes)?;
        writeln!(f, "longest wait between collections: {:?}", bookie.collection_interval)?;
        writeln!(f, "read-only: {}", bookie.read_only)
    }
}
