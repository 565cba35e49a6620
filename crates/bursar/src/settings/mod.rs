//! Reads `bk_server.conf` and `BK_<key>` variables into a bookie's typed settings.

mod address;
mod autorecovery;
mod cluster;
mod formats;
mod http;
mod keys;
mod placement;
mod security;
mod syntax;
mod values;
mod zookeeper;

use std::fmt;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Result, ensure};
use bursar_bookie::BookieConfig;
use bursar_http::HttpConfig;
use bursar_repair::AutorecoveryConfig;

pub use self::cluster::ClusterSettings;
pub use self::formats::{EntryFormat, IdFormat, load as load_formats};
use self::keys::Remarks;
use self::values::Values;
use crate::open_files;

const MIB: u64 = 1 << 20;
const JAVA_INT_MAX: u64 = i32::MAX as u64;

// BookKeeper's defaults.
const PORT: u64 = 3181;
const JOURNAL_DIR: &str = "/tmp/bk-txn";
const LEDGER_DIR: &str = "/tmp/bk-data";
const ZOOKEEPER_ROOT: &str = "/ledgers";

/// All that `bursar bookie` needs.
pub struct Settings {
    pub bookie: BookieConfig,
    pub cluster: ClusterSettings,
    pub autorecovery: AutorecoveryConfig,
    /// Whether the bookie runs an auditor and a worker too.
    pub runs_autorecovery: bool,
    pub http: Option<HttpConfig>,
    /// If not, a full bookie exits.
    pub may_be_read_only: bool,
    pub remarks: Remarks,
}

impl Settings {
    /// Reads the file, if there is one, and this process's variables. What only a serving bookie
    /// needs, its own key and login, may be missing.
    pub fn load(file: Option<&Path>) -> Result<Self> {
        Self::of(&read(file)?)
    }

    /// As [`Self::load`], for a bookie that is about to serve.
    pub fn load_to_serve(file: Option<&Path>) -> Result<Self> {
        Self::to_serve(&read(file)?)
    }

    /// The same, with a line for each key on what it does, even if one is refused.
    pub fn load_explained(file: Option<&Path>) -> Result<(String, Result<Self>)> {
        let values = read(file)?;
        let settings = Self::to_serve(&values);
        Ok((keys::explain(&values, settings.as_ref().err()), settings))
    }

    /// The bookie's name in the cluster.
    pub fn id(&self) -> String {
        self.bookie.id.as_ref().map_or_else(|| self.address(), ToString::to_string)
    }

    fn address(&self) -> String {
        format!("{}:{}", self.bookie.advertised_host, self.bookie.port)
    }

    fn to_serve(values: &Values) -> Result<Self> {
        let mut settings = Self::of(values)?;
        settings.bookie.security = security::bookie(values)?;
        settings.bookie.peers = settings.cluster.client.clone();
        settings.remarks.warnings.extend(security::warnings(values)?);
        Ok(settings)
    }

    fn of(values: &Values) -> Result<Self> {
        let mut remarks = keys::review(values)?;
        if let [first, _, ..] = &values.list("indexDirectories")?[..] {
            remarks.warnings.push(format!("of the indexDirectories, only {first} is used"));
        }
        let runs_autorecovery = values.boolean("autoRecoveryDaemonEnabled")? == Some(true);
        match placement::check(values) {
            Err(lack) if !runs_autorecovery => remarks.warnings.push(lack.to_string()),
            outcome => outcome?,
        }
        let autorecovery = autorecovery::read(values)?;
        let (cluster, bookie) =
            (ClusterSettings::of(values, None, security::Role::System)?, bookie_config(values)?);
        let may_be_read_only = values.boolean("readOnlyModeEnabled")? != Some(false);
        if !may_be_read_only {
            if bookie.read_only {
                return Err(values.error("forceReadOnlyBookie", "needs readOnlyModeEnabled=true"));
            }
            let effect = "makes a full bookie exit, so that it cannot free its own space";
            remarks.warnings.push(values.error("readOnlyModeEnabled", effect).to_string());
        }
        // Last, since it shows which keys have been used.
        let http = http::read(values)?;
        Ok(Self {
            cluster,
            autorecovery,
            runs_autorecovery,
            bookie,
            http,
            may_be_read_only,
            remarks,
        })
    }
}

fn read(file: Option<&Path>) -> Result<Values> {
    let variables = std::env::vars_os()
        .map(|(name, value)| (name.to_string_lossy().into(), value.to_string_lossy().into()));
    let lines = file.map(syntax::read).transpose()?.unwrap_or_default();
    Ok(Values::new(lines, variables.collect()))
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
    set_limits(&mut config, values)?;
    set_fullness(&mut config, values)?;
    set_upkeep(&mut config, values)?;
    Ok(config)
}

fn set_limits(config: &mut BookieConfig, values: &Values) -> Result<()> {
    let least_mebibytes = BookieConfig::MIN_MEMORY_BYTES as u64 / MIB;
    if let Some(mebibytes) = values.number("memoryLimitMb", least_mebibytes..=MIB)? {
        config.memory_bytes = (mebibytes * MIB) as usize;
    }
    let frame_sizes = 1024..=config.frame_ceiling_bytes() as u64;
    if let Some(bytes) = values.number("nettyMaxFrameSizeBytes", frame_sizes)? {
        config.max_frame_bytes = bytes as usize;
    }
    config.max_connections = open_files::make_room_for_connections(config)?;
    Ok(())
}

fn set_fullness(config: &mut BookieConfig, values: &Values) -> Result<()> {
    let usual_gap = config.full_above - config.writable_below;
    config.full_above = values.share("diskUsageThreshold")?.unwrap_or(config.full_above);
    config.writable_below = match values.share("diskUsageLwmThreshold")? {
        Some(low) if low < config.full_above => low,
        Some(low) if low > config.full_above => {
            let problem = format!("must be at most diskUsageThreshold, {}", config.full_above);
            return Err(values.error("diskUsageLwmThreshold", problem));
        }
        // With no gap, a bookie at the limit would change its registration all the time.
        _ => config.full_above - usual_gap.min(config.full_above / 2.0),
    };
    config.full_if_any = values.boolean("readOnlyModeOnAnyDiskFullEnabled")? == Some(true);
    Ok(())
}

fn set_upkeep(config: &mut BookieConfig, values: &Values) -> Result<()> {
    if let Some(ms) = values.number("gcWaitTime", 1..=i64::MAX as u64)? {
        config.collection_interval = Duration::from_millis(ms);
    }
    let millisecond = Duration::from_millis(1);
    if let Some(longest) = values.interval("gcOverreplicatedLedgerWaitTime", millisecond)? {
        // `None`, which is never, is the least.
        config.surplus_interval = config.surplus_interval.min(longest);
    }
    if let Some(interval) = values.interval("localScrubInterval", Duration::from_secs(1))? {
        config.scrub_interval = interval;
    }
    Ok(())
}

/// The values in effect, one a line.
impl fmt::Display for Settings {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let bookie = &self.bookie;
        let (id, address) = (self.id(), self.address());
        writeln!(f, "bookie id: {id}")?;
        writeln!(f, "advertised address: {address}")?;
        writeln!(f, "listening on: {}", bookie.listen_host)?;
        writeln!(f, "metadata: {}", self.cluster.metadata_uri)?;
        writeln!(f, "security: {}", security::describe(&bookie.security))?;
        writeln!(f, "session timeout: {:?}", self.cluster.session_timeout)?;
        for (role, dirs) in [
            ("journal", bookie.journal_dirs.as_slice()),
            ("ledger", bookie.ledger_dirs.as_slice()),
            ("index", bookie.index_dir.as_slice()),
        ] {
            dirs.iter().try_for_each(|dir| writeln!(f, "{role} directory: {}", dir.display()))?;
        }
        self.http.iter().try_for_each(|config| writeln!(f, "HTTP: {}", http::describe(config)))?;
        writeln!(f, "memory limit: {} MiB", bookie.memory_bytes as u64 / MIB)?;
        writeln!(f, "largest frame: {} bytes", bookie.max_frame_bytes)?;
        writeln!(f, "most connections: {}", bookie.connection_limit())?;
        writeln!(f, "longest wait between collections: {:?}", bookie.collection_interval)?;
        for (work, interval) in
            [("look for surplus copies", bookie.surplus_interval), ("scrub", bookie.scrub_interval)]
        {
            match interval {
                Some(interval) => writeln!(f, "{work}: every {interval:?}")?,
                None => writeln!(f, "{work}: never")?,
            }
        }
        let [high, low] = [bookie.full_above, bookie.writable_below].map(|share| share * 100.0);
        let which = if bookie.full_if_any { "any" } else { "every" };
        writeln!(f, "full: with {which} ledger directory over {high:.1}%, until {low:.1}%")?;
        writeln!(f, "when full: {}", if self.may_be_read_only { "read-only" } else { "exit" })?;
        writeln!(f, "autorecovery: {}", self.runs_autorecovery)?;
        writeln!(f, "read-only: {}", bookie.read_only)
    }
}
