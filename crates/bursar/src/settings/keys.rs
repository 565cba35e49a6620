//! What becomes of each key: honoured, ignored, refused or unknown.

use anyhow::{Error, Result, anyhow};

use super::syntax::Line;
use super::values::{Fault, Values};
use super::{autorecovery, formats, http, placement, security, zookeeper};

/// Each key with its effect. A repeated one grows its list.
const HONOURED_LISTS: &[(&str, &str)] = &[
    ("indexDirectories", "the first holds the catalog, and the others are not used"),
    ("journalDirectories", "each gets a journal with a thread of its own"),
    ("ledgerDirectories", "entries are kept there, in whichever has the most free space"),
    ("zkServers", "makes the metadata URI, if metadataServiceUri does not"),
];

/// Each key with its effect. The first of its lines counts.
const HONOURED: &[(&str, &str)] = &[
    ("advertisedAddress", "the host that clients dial"),
    ("allowEphemeralPorts", "whether bookiePort may be 0"),
    ("allowLoopback", "whether the advertised host may be a loopback address"),
    ("bookieId", "the bookie's name in ledgers' metadata"),
    ("bookiePort", "the port to listen on"),
    ("diskUsageLwmThreshold", "a full bookie turns writable again at this share, or just under"),
    ("diskUsageThreshold", "a ledger directory is full above this share of its file system"),
    ("forceReadOnlyBookie", "if true, the bookie takes no adds other than recovery's"),
    (
        "gcOverreplicatedLedgerWaitTime",
        "the longest wait between looks for surplus copies; 0 never",
    ),
    ("gcWaitTime", "the longest wait between looks for deleted ledgers"),
    ("journalDirectory", "names the journal's directory, if journalDirectories does not"),
    ("listeningInterface", "the one interface to listen on"),
    ("localScrubInterval", "all data is verified once in this many seconds; 0 never"),
    ("memoryLimitMb", "the cap on buffers and caches"),
    ("metadataServiceUri", "where the cluster's metadata is, unless BK_zkServers says otherwise"),
    ("nettyMaxFrameSizeBytes", "the largest frame"),
    ("readOnlyModeEnabled", "if false, a full bookie exits instead of turning read-only"),
    (
        "readOnlyModeOnAnyDiskFullEnabled",
        "if true, one full ledger directory makes the bookie full",
    ),
    ("useHostNameAsBookieID", "without advertisedAddress, whether to advertise a name"),
    ("useShortHostName", "with useHostNameAsBookieID, whether to advertise only the first label"),
    ("zkLedgersRootPath", "the cluster's root, if zkServers makes the metadata URI"),
    ("zkTimeout", "the metadata session's timeout"),
];

/// The tables of honoured keys, each with whether a repeated key grows a list.
const HONOURED_TABLES: &[(&[(&str, &str)], bool)] = &[
    (HONOURED, false),
    (HONOURED_LISTS, true),
    (autorecovery::KEYS, false),
    (formats::KEYS, false),
    (http::KEYS, false),
    (placement::KEYS, false),
    (security::KEYS, false),
    (security::LIST_KEYS, true),
    (zookeeper::KEYS, false),
];

/// BookKeeper's other keys, in paragraphs: a reason and a colon, then keys separated by white
/// space. One that ends in `*` is a prefix.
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
    ("disableServerSocketBind", When::True, "running without a socket"),
    ("permittedStartupUsers", When::Set, "a check on who starts the bookie"),
    ("zookeeper.ssl.crl", When::True, "revocation checks"),
    ("zookeeper.ssl.ocsp", When::True, "revocation checks"),
];

/// Ignored too, but an operator should know what is missing.
const NOTED: &[(&str, When, &str)] = &[
    ("extraServerComponents", When::Set, "Bursar loads no Java components"),
    ("journalSyncData", When::False, "Bursar always syncs before it acknowledges"),
    ("journalWriteData", When::False, "Bursar always syncs before it acknowledges"),
];

enum Fate {
    Honoured {
        effect: &'static str,
        is_list: bool,
    },
    Ignored(&'static str),
    /// Ignored, though its value asks for something.
    Noted(&'static str),
    Refused(Error),
    Unknown {
        nearest: &'static str,
    },
}

impl Fate {
    fn of(values: &Values, key: &str, lines: &[Line]) -> Result<Self> {
        let switch = |table: &[(&str, When, &'static str)]| {
            table.iter().find(|row| row.0 == key).map(|&(_, when, text)| (when, text))
        };
        if let Some((when, feature)) = switch(REFUSED) {
            // On any line, though BookKeeper would read only the first.
            for line in lines {
                if when.is_met(values, line)? {
                    let problem = format!("asks for {feature}, which Bursar lacks; remove the key");
                    return Ok(Self::Refused(line.error(problem)));
                }
            }
            return Ok(Self::Ignored("it is off; Bursar would refuse to start with it on"));
        }
        if let Some((when, advice)) = switch(NOTED) {
            let is_met = when.is_met(values, &lines[0])?;
            return Ok(if is_met { Self::Noted(advice) } else { Self::Ignored(AS_IT_IS) });
        }
        for &(table, is_list) in HONOURED_TABLES {
            if let Some(&(_, effect)) = table.iter().find(|row| row.0 == key) {
                let mut repeats = lines.iter().filter(|line| line.value != lines[0].value);
                if let Some(repeat) = repeats.next().filter(|_| security::guards(key)) {
                    let problem = format!("contradicts {}; remove one", lines[0].origin);
                    return Ok(Self::Refused(repeat.error(problem)));
                }
                return Ok(Self::Honoured { effect, is_list });
            }
        }
        let matches = |known: &str| match known.strip_suffix('*') {
            Some(prefix) => key.starts_with(prefix),
            None => key == known,
        };
        Ok(match ignored().find(|(known, _)| matches(known)) {
            Some((_, reason)) => Self::Ignored(reason),
            None => match nearest_known(key) {
                nearest if security::guards(nearest) && distance(key, nearest) <= 2 => {
                    let origin = &lines[0].origin;
                    Self::Refused(anyhow!("{origin}: unknown key {key}; correct it to {nearest}"))
                }
                nearest => Self::Unknown { nearest },
            },
        })
    }
}

const AS_IT_IS: &str = "this value asks for what Bursar does anyway";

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
        let (first, origin) = (&lines[0], &lines[0].origin);
        match Fate::of(values, key, lines)? {
            Fate::Refused(error) => return Err(error),
            Fate::Ignored(_) => remarks.ignored.push(key.to_owned()),
            Fate::Noted(advice) => {
                remarks.warnings.push(first.error(format!("is ignored: {advice}")).to_string());
            }
            Fate::Honoured { is_list, .. } => {
                let effect = if is_list { "adds to" } else { "gives way to" };
                for repeat in lines.iter().filter(|line| line.value != first.value) {
                    let warning = repeat.error(format!("{effect} the value at {origin}"));
                    remarks.warnings.push(warning.to_string());
                }
            }
            // The value is left out, since it could be a secret.
            Fate::Unknown { nearest } => remarks
                .warnings
                .push(format!("{origin}: unknown key {key}; the nearest is {nearest}")),
        }
    }
    Ok(remarks)
}

/// A line for each key. The settings must have been made from `values`, or have met `failure`.
pub fn explain(values: &Values, failure: Option<&Error>) -> String {
    let line = |(key, lines): (&str, &[Line])| {
        let fate = match Fate::of(values, key, lines) {
            Ok(Fate::Honoured { .. }) if values.is_blank(key) => "ignored: it is blank".to_owned(),
            Ok(Fate::Honoured { effect, .. }) if failure.is_none() && !values.was_read(key) => {
                format!("ignored with these settings: {effect}")
            }
            Ok(Fate::Honoured { effect, .. }) => match failure.and_then(Error::downcast_ref) {
                Some(fault @ Fault { key: at_fault, .. }) if at_fault == key => {
                    format!("refused: {fault}")
                }
                _ => format!("honoured: {effect}"),
            },
            Ok(Fate::Ignored(reason) | Fate::Noted(reason)) => format!("ignored: {reason}"),
            Ok(Fate::Refused(error)) | Err(error) => format!("refused: {error}"),
            Ok(Fate::Unknown { nearest }) => format!("unknown: the nearest key is {nearest}"),
        };
        format!("{key}: {fate}\n")
    };
    values.iter().map(line).collect()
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

/// Each ignored key with its reason.
fn ignored() -> impl Iterator<Item = (&'static str, &'static str)> {
    IGNORED.split("\n\n").flat_map(|paragraph| {
        let (reason, keys) = paragraph.split_once(":\n").expect("it starts with a reason");
        keys.split_whitespace().map(move |key| (key, reason))
    })
}

fn nearest_known(key: &str) -> &'static str {
    let honoured = HONOURED_TABLES.iter().flat_map(|table| table.0).map(|row| row.0);
    let known = honoured.chain(REFUSED.iter().chain(NOTED).map(|row| row.0));
    known
        .chain(ignored().map(|row| row.0))
        .min_by_key(|known| distance(key, known))
        .expect("keys are known")
}

fn distance(key: &str, known: &str) -> usize {
    strsim::levenshtein(&key.to_lowercase(), &known.to_lowercase())
}
