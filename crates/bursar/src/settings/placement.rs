//! BookKeeper's placement keys, by which repair chooses the bookies for new copies.

use std::time::Duration;

use anyhow::Result;
use bursar_client::placement::{
    Adherence, Bookie, DiskWeights, Placement, Policy, RackAware, Racks, Random, RegionAware,
    Request, Script, ZoneAware,
};
use bursar_client::{BookieId, Error};

use super::JAVA_INT_MAX;
use super::values::Values;

const POLICY: &str = "ensemblePlacementPolicy";
const RESOLVER: &str = "reppDnsResolverClass";

/// Each key with its effect.
pub const KEYS: &[(&str, &str)] = &[
    ("bookieMaxMultipleForWeightBasedPlacement", "caps a weight at this many times the median"),
    ("desiredNumZonesPerWriteQuorum", "the zones that the zone-aware policy aims for"),
    ("diskWeightBasedPlacementEnabled", "if true, new copies favour bookies with more free disk"),
    ("enforceMinNumFaultDomainsForWrite", "if true, acks of the shell's tests span racks or zones"),
    ("enforceMinNumRacksPerWriteQuorum", "if true, repair waits rather than use too few racks"),
    ("enforceStrictZoneawarePlacement", "if true, repair waits rather than use too few zones"),
    (POLICY, "how the bookies for new copies are chosen"),
    ("getBookieInfoIntervalSeconds", "how often weights are refreshed"),
    ("isolationBookieGroups", "Pulsar's groups, for ledgers that name none"),
    ("minNumRacksPerWriteQuorum", "the racks that the rack-aware policy wants in a write set"),
    ("minNumZonesPerWriteQuorum", "the zones that the zone-aware policy needs in a write set"),
    ("networkTopologyScriptFileName", "the script that says where bookies are"),
    ("networkTopologyScriptNumberArgs", "how many addresses that script gets at once"),
    (RESOLVER, "whether a script or Pulsar's /bookies node says where bookies are"),
    ("reppEnableDurabilityEnforcementInReplace", "if false, repair may lower region durability"),
    ("reppEnableValidation", "if false, the region-aware policy enforces no durability"),
    ("reppMinimumRegionsForDurability", "the regions that every ack quorum must span"),
    ("reppRegionsToWrite", "turns on reppMinimumRegionsForDurability"),
    ("secondaryIsolationBookieGroups", "the groups to use when isolationBookieGroups are short"),
];

#[derive(Clone, Copy, PartialEq)]
enum Spread {
    None,
    Racks,
    /// Racks, within Pulsar's groups.
    Groups,
    Regions,
    Zones,
}

const POLICIES: &[(&str, Spread)] = &[
    ("org.apache.bookkeeper.client.RackawareEnsemblePlacementPolicy", Spread::Racks),
    ("org.apache.bookkeeper.client.RegionAwareEnsemblePlacementPolicy", Spread::Regions),
    ("org.apache.bookkeeper.client.ZoneawareEnsemblePlacementPolicy", Spread::Zones),
    ("org.apache.bookkeeper.client.DefaultEnsemblePlacementPolicy", Spread::None),
    (
        "org.apache.pulsar.bookie.rackawareness.IsolatedBookieEnsemblePlacementPolicy",
        Spread::Groups,
    ),
    ("org.apache.pulsar.zookeeper.ZkIsolatedBookieEnsemblePlacementPolicy", Spread::Groups),
];

#[derive(Clone, Copy)]
enum Resolver {
    Script,
    Pulsar,
}

const RESOLVERS: &[(&str, Resolver)] = &[
    ("org.apache.bookkeeper.net.ScriptBasedMapping", Resolver::Script),
    ("org.apache.pulsar.bookie.rackawareness.BookieRackAffinityMapping", Resolver::Pulsar),
    ("org.apache.pulsar.zookeeper.ZkBookieRackAffinityMapping", Resolver::Pulsar),
];

/// A class that Bursar lacks gives a placement that refuses, by that name, whatever it is asked.
/// So a bookie or a command that places nothing can share the file.
pub fn read(values: &Values) -> Result<Placement> {
    let (spread, resolver) = match classes(values) {
        Ok(classes) => classes,
        Err(error) => return Ok(Placement::new(Lacking(error.to_string()))),
    };
    let spans_domains = || values.boolean("enforceMinNumFaultDomainsForWrite");
    let mut placement = match spread {
        Spread::None => Placement::default(),
        Spread::Racks | Spread::Groups => {
            let racks = count(values, "minNumRacksPerWriteQuorum")?.unwrap_or(2);
            let policy = RackAware::default().min_racks(racks);
            let enforced = values.boolean("enforceMinNumRacksPerWriteQuorum")? == Some(true);
            let placement = Placement::new(if enforced { policy.enforced() } else { policy });
            if spans_domains()? == Some(true) {
                placement.acks_span_racks(racks)
            } else {
                placement
            }
        }
        Spread::Regions => Placement::new(region_aware(values)?),
        Spread::Zones => {
            let zones = count(values, "minNumZonesPerWriteQuorum")?.unwrap_or(2);
            let desired = count(values, "desiredNumZonesPerWriteQuorum")?.unwrap_or(3);
            let policy = ZoneAware::default().zones(zones, desired);
            let lenient = values.boolean("enforceStrictZoneawarePlacement")? == Some(false);
            let placement = Placement::new(if lenient { policy.lenient() } else { policy });
            if spans_domains()? == Some(true) {
                placement.acks_span_zones(zones)
            } else {
                placement
            }
        }
    };
    if spread != Spread::None
        && let Some(racks) = racks(values, resolver)?
    {
        placement = placement.racks(racks);
    }
    if spread == Spread::Groups {
        placement = isolated(values, placement)?;
    }
    if values.boolean("diskWeightBasedPlacementEnabled")? == Some(true) {
        placement = placement.weights(weights(values)?);
    }
    Ok(placement)
}

/// Refuses a class that Bursar lacks.
pub fn check(values: &Values) -> Result<()> {
    classes(values).map(drop)
}

fn classes(values: &Values) -> Result<(Spread, Resolver)> {
    Ok((class(values, POLICY, POLICIES)?, class(values, RESOLVER, RESOLVERS)?))
}

/// The first that is `known` is the default.
pub fn class<T: Copy>(values: &Values, key: &str, known: &[(&str, T)]) -> Result<T> {
    let Some(name) = values.text(key)? else { return Ok(known[0].1) };
    known.iter().find(|row| row.0 == name).map(|row| row.1).ok_or_else(|| {
        values.error(key, format!("is a class that Bursar lacks; use one such as {}", known[0].0))
    })
}

fn count(values: &Values, key: &str) -> Result<Option<usize>> {
    Ok(values.number(key, 0..=JAVA_INT_MAX)?.map(|count| count as usize))
}

fn region_aware(values: &Values) -> Result<RegionAware> {
    let mut policy = RegionAware::default();
    if values.text("reppRegionsToWrite")?.is_some()
        && values.boolean("reppEnableValidation")? != Some(false)
        && let regions @ 1.. = count(values, "reppMinimumRegionsForDurability")?.unwrap_or(2)
    {
        policy = policy.durable_in(regions);
    }
    let lenient = values.boolean("reppEnableDurabilityEnforcementInReplace")? == Some(false);
    Ok(if lenient { policy.lenient_replacement() } else { policy })
}

fn racks(values: &Values, resolver: Resolver) -> Result<Option<Racks>> {
    if let Resolver::Pulsar = resolver {
        return Ok(Some(Racks::Pulsar));
    }
    let Some(program) = values.text("networkTopologyScriptFileName")? else { return Ok(None) };
    let script = Script::new(program);
    Ok(Some(Racks::Script(match count(values, "networkTopologyScriptNumberArgs")? {
        Some(most) => script.max_arguments(most),
        None => script,
    })))
}

fn isolated(values: &Values, placement: Placement) -> Result<Placement> {
    let primary = values.list("isolationBookieGroups")?;
    let secondary = values.list("secondaryIsolationBookieGroups")?;
    let [primary, secondary] =
        [&primary, &secondary].map(|groups| Vec::from_iter(groups.iter().map(String::as_str)));
    Ok(if primary.is_empty() {
        placement
    } else {
        placement.isolation_groups(&primary, &secondary)
    })
}

fn weights(values: &Values) -> Result<DiskWeights> {
    let mut weights = DiskWeights::default();
    if let Some(multiple) = count(values, "bookieMaxMultipleForWeightBasedPlacement")? {
        weights = weights.max_multiple(multiple as u32);
    }
    if let Some(seconds) = values.number("getBookieInfoIntervalSeconds", 1..=JAVA_INT_MAX)? {
        weights = weights.refresh_interval(Duration::from_secs(seconds));
    }
    Ok(weights)
}

/// Holds the refusal.
#[derive(Debug)]
struct Lacking(String);

impl Policy for Lacking {
    fn ensemble(&self, _: &Request, _: &mut Random) -> Result<Vec<BookieId>, Error> {
        Err(Error::InvalidPlacement { reason: self.0.clone() })
    }

    fn replacement(
        &self,
        _: &Request,
        _: &[Bookie],
        _: usize,
        _: &mut Random,
    ) -> Result<BookieId, Error> {
        Err(Error::InvalidPlacement { reason: self.0.clone() })
    }

    fn adherence(&self, _: &Request, _: &[Bookie]) -> Adherence {
        Adherence::Broken
    }
}
