//! What becomes of each key: honoured, ignored, refused or unknown.

use anyhow::Result;

use super::syntax::Line;
use super::values::Values;

const HONOURED_LISTS: &[&str] =
    &["indexDirectories", "journalDirectories", "ledgerDirectories", "zkServers"];

const HONOURED: &[&str] = &[
    "advertisedAddress",
    "allowEphemeralPorts",
    "allowLoopback",
    "bookieId",
    "bookiePort",
    "forceReadOnlyBookie",
    "gcWaitTime",
    "journalDirectory",
    "listeningInterface",
    "memoryLimitMb",
    "metadataServiceUri",
    "nettyMaxFrameSizeBytes",
    "useHostNameAsBookieID",
    "useShortHostName",
    "zkLedgersRootPath",
    "zkTimeout",
];

/// BookKeeper's other keys, separated by white space. One that ends in `*` is a prefix.
const IGNORED: &str = include_str!("ignored_keys.txt");

/// The value with which a key asks for something.
#[derive(Clone, Copy)]
enum When {
    True,
    False,
    Set,
}

/// What Bursar cannot give, and must not run without.
const REFUSED: &[(&str, When, &str)] = &[
    ("authorizedRoles", When::Set, "access control"),
    ("bookieAuthProviderFactoryClass", When::Set, "authentication"),
    ("clientAuthProviderFactoryClass", When::Set, "authentication"),
    ("dataIntegrityChecking", When::True, "refilling lost entries from other bookies"),
    ("disableServerSocketBind", When::True, "running without a socket"),
    ("enforceMinNumFaultDomainsForWrite", When::True, "placement by rack"),
    ("enforceMinNumRacksPerWriteQuorum", When::True, "placement by rack"),
    ("httpServerTlsEnable", When::True, "TLS"),
    ("permittedStartupUsers", When::Set, "a check on who starts the bookie"),
    ("repairedPlacementPolicyNotAdheringBookieEnabled", When::True, "placement by rack"),
    ("tlsClientAuthentication", When::True, "TLS"),
    ("tlsProviderFactoryClass", When::Set, "TLS"),
    ("zkEnableSecurity", When::True, "ZooKeeper ACLs"),
];

/// Ignored too, but an operator should know what is missing.
const NOTED: &[(&str, When, &str)] = &[
    ("autoRecoveryDaemonEnabled", When::True, "run BookKeeper's autorecovery separately"),
    ("extraServerComponents", When::Set, "Bursar loads no Java components"),
    ("httpServerEnabled", When::True, "Bursar has no HTTP server, so probe the bookie's port"),
    ("journalSyncData", When::False, "Bursar always syncs before it acknowledges"),
    ("journalWriteData", When::False, "Bursar always syncs before it acknowledges"),
];

/// What an operator should hear about keys that do not do what they say.
#[derive(Default)]
pub struct Remarks {
    pub ignored: Vec<String>,
    pub warnings: Vec<String>,
}

/// Sorts the keys, and fails on the first that must be refused.
pub fn review(values: &Values) -> Result<Remarks> {
    let mut remarks = Remarks::default();
    for (key, lines) in values.iter() {
        let first = &lines[0];
        let row = |table: &[(&str, When, &'static str)]| {
            table.iter().find(|row| row.0 == key).map(|&(_, when, text)| (when, text))
        };
        if let Some((when, feature)) = row(REFUSED) {
            // On any line, though BookKeeper would read only the first.
            for line in lines {
                if when.is_met(values, line)? {
                    let problem = format!("asks for {feature}, which Bursar lacks; remove the key");
                    return Err(line.error(problem));
                }
            }
        } else if let Some((when, advice)) = row(NOTED) {
            if when.is_met(values, first)? {
                remarks.warnings.push(first.error(format!("is ignored: {advice}")).to_string());
            }
        } else if HONOURED.contains(&key) || HONOURED_LISTS.contains(&key) {
            let effect = if HONOURED.contains(&key) { "gives way to" } else { "adds to" };
            for repeat in lines.iter().filter(|line| line.value != first.value) {
                let warning = repeat.error(format!("{effect} the value at {}", first.origin));
                remarks.warnings.push(warning.to_string());
            }
        } else if is_ignored(key) {
            remarks.ignored.push(key.to_owned());
        } else {
            // The value is left out, since it could be a secret.
            let (origin, nearest) = (&first.origin, nearest_known(key));
            remarks.warnings.push(format!("{origin}: unknown key {key}; the nearest is {nearest}"));
        }
    }
    Ok(remarks)
}

impl When {
    fn is_met(self, values: &Values, line: &Line) -> Result<bool> {
        Ok(match self {
            When::True => values.boolean_of(line)? == Some(true),
            When::False => values.boolean_of(line)? == Some(false),
            When::Set => !matches!(line.value.as_str(), "" | "null"),
        })
    }
}

fn is_ignored(key: &str) -> bool {
    IGNORED.split_whitespace().any(|known| match known.strip_suffix('*') {
        Some(prefix) => key.starts_with(prefix),
        None => key == known,
    })
}

fn nearest_known(key: &str) -> &'static str {
    let honoured = HONOURED.iter().chain(HONOURED_LISTS).copied();
    let known = honoured.chain(REFUSED.iter().chain(NOTED).map(|row| row.0));
    let distance = |known: &&str| strsim::levenshtein(&key.to_lowercase(), &known.to_lowercase());
    known.chain(IGNORED.split_whitespace()).min_by_key(distance).expect("keys are known")
}
