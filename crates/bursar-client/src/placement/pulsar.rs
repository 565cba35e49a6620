//! Pulsar's racks and isolation groups.

use std::collections::BTreeMap;
use std::sync::Arc;

use bursar_metadata::{Followed, Metadata};
use bursar_runtime::HashMap;
use parking_lot::Mutex;
use serde_json::Value;

use super::{Bookie, Location};
use crate::{BookieId, Error, Result};

/// The custom metadata in which a broker names a ledger's policy.
const POLICY_KEY: &str = "EnsemblePlacementPolicyConfig";
const ISOLATION_CLASSES: [&str; 2] = [
    "org.apache.pulsar.bookie.rackawareness.IsolatedBookieEnsemblePlacementPolicy",
    "org.apache.pulsar.zookeeper.ZkIsolatedBookieEnsemblePlacementPolicy",
];
/// The primary group of system topics, whose ledgers may go anywhere.
const EVERY_GROUP: &str = "*";

/// What the `bookies` node says: `{"<group>": {"<bookie id>": {"rack": "/r1"}}}`.
#[derive(Debug, Default)]
pub(super) struct Directory(HashMap<BookieId, Listing>);

#[derive(Debug, Default)]
struct Listing {
    location: Location,
    groups: Vec<String>,
}

impl Directory {
    fn parse(json: &[u8]) -> serde_json::Result<Self> {
        type Groups = BTreeMap<String, BTreeMap<String, Value>>;
        let groups = if json.is_empty() { Groups::new() } else { serde_json::from_slice(json)? };
        let mut directory = Self::default();
        for (group, bookies) in groups {
            for (id, info) in bookies {
                // No bookie can register under a name that is no id.
                let Ok(id) = id.parse() else { continue };
                let listing = directory.0.entry(id).or_default();
                listing.groups.push(group.clone());
                if !listing.location.is_known() {
                    listing.location = info["rack"].as_str().unwrap_or_default().into();
                }
            }
        }
        Ok(directory)
    }

    pub(super) fn location(&self, bookie: &BookieId) -> Option<&Location> {
        self.0.get(bookie).map(|listing| &listing.location)
    }
}

/// Follows the `bookies` node, parsing each value once.
pub(super) struct PulsarNode {
    json: Followed<Vec<u8>>,
    parsed: Mutex<Option<Parsed>>,
}

/// The value last seen, and the last good one.
type Parsed = (Arc<Vec<u8>>, Arc<Directory>);

impl PulsarNode {
    pub(super) fn new(metadata: &Metadata) -> Self {
        Self { json: metadata.follow_pulsar_bookies(), parsed: Mutex::default() }
    }

    /// A bad edit of the node does not stop a running client, which keeps the last good value.
    pub(super) async fn latest(&self) -> Result<Arc<Directory>> {
        let json = self.json.latest().await?;
        let mut parsed = self.parsed.lock();
        let directory = match &*parsed {
            Some((seen, directory)) if *seen == json => directory.clone(),
            earlier => Directory::parse(&json).map(Arc::new).or_else(|error| {
                let reason = format!("cannot read Pulsar's bookies node ({error}): correct it");
                tracing::warn!("{reason}");
                let last_good = earlier.as_ref().map(|(_, directory)| directory.clone());
                last_good.ok_or(Error::Metadata { reason })
            })?,
        };
        *parsed = Some((json, directory.clone()));
        Ok(directory)
    }
}

/// The groups of bookies that a ledger keeps to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Isolation {
    pub(super) primary: Vec<String>,
    pub(super) secondary: Vec<String>,
}

impl Isolation {
    /// What a ledger's custom metadata asks for, if anything. It may name `own_class`, but no
    /// other policy that we lack.
    pub(super) fn of(
        custom: &BTreeMap<String, Vec<u8>>,
        own_class: Option<&str>,
    ) -> Result<Option<Self>> {
        let Some(json) = custom.get(POLICY_KEY) else { return Ok(None) };
        let unreadable = || Error::InvalidPlacement {
            reason: format!(
                "cannot read the ledger's custom metadata {POLICY_KEY}: give JSON with a \
                 policyClass and its properties"
            ),
        };
        let config = serde_json::from_slice(json).ok().filter(Value::is_object);
        let config = config.ok_or_else(unreadable)?;
        let properties = match (&config["policyClass"], &config["properties"]) {
            (Value::Null, _) => return Ok(None),
            (Value::String(class), _) if Some(class.as_str()) == own_class => return Ok(None),
            (Value::String(class), _) if !ISOLATION_CLASSES.contains(&class.as_str()) => {
                return Err(Error::InvalidPlacement {
                    reason: format!(
                        "the ledger asks for the placement policy {class:?}, which this client \
                         lacks: give the client a policy that stands in for that class"
                    ),
                });
            }
            (Value::String(_), Value::Null) => return Ok(None),
            (Value::String(_), properties @ Value::Object(_)) => properties,
            _ => return Err(unreadable()),
        };
        let groups = |key| group_names(&properties[key]).ok_or_else(unreadable);
        Ok(Some(Self {
            primary: groups("isolationBookieGroups")?,
            secondary: groups("secondaryIsolationBookieGroups")?,
        }))
    }

    /// Keeps the primary groups' bookies; if they are fewer than `needed`, also the secondary
    /// groups'; and if still too few, also those in no group.
    pub(super) fn narrow(
        &self,
        candidates: &[Bookie],
        needed: usize,
        all: &Directory,
    ) -> Vec<Bookie> {
        let tier = |bookie: &Bookie| self.tier(&bookie.id, all);
        let is_enough = |widest| candidates.iter().filter(|c| tier(c) <= widest).count() >= needed;
        let widest = (0..2).find(|&widest| is_enough(widest)).unwrap_or(2);
        candidates.iter().filter(|bookie| tier(bookie) <= widest).cloned().collect()
    }

    /// 0 for a primary group, 1 for a secondary one, 2 for no group and 3 for another.
    pub(super) fn tier(&self, bookie: &BookieId, all: &Directory) -> usize {
        let is_in = |groups: &[String], listing: &Listing| {
            listing.groups.iter().any(|group| groups.contains(group))
        };
        match all.0.get(bookie) {
            _ if self.primary.iter().any(|group| group == EVERY_GROUP) => 0,
            Some(listing) if is_in(&self.primary, listing) => 0,
            Some(listing) if is_in(&self.secondary, listing) => 1,
            None => 2,
            Some(_) => 3,
        }
    }

    pub(super) fn too_few(&self, needed: usize, found: usize) -> Error {
        let Self { primary, secondary } = self;
        Error::Placement {
            reason: format!(
                "it needs {needed} more, and its isolation groups {primary:?} and {secondary:?} \
                 leave {found}"
            ),
        }
    }
}

/// Brokers write one string with commas, or a list of such.
fn group_names(value: &Value) -> Option<Vec<String>> {
    let texts = match value {
        Value::Null => Vec::new(),
        Value::Array(list) => list.iter().map(Value::as_str).collect::<Option<_>>()?,
        text => vec![text.as_str()?],
    };
    let names = texts.into_iter().flat_map(|text| text.split(','));
    Some(names.filter(|name| !name.is_empty()).map(str::to_owned).collect())
}
