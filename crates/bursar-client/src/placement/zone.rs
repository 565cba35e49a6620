use super::location::span;
use super::search::{ANY, Goal, Search, Seats, meets, seats_but};
use super::{Adherence, Bookie, Location, Policy, Random, Request, unmet};
use crate::{BookieId, Error, Quorum, Result};

/// Spreads each write set over zones, and gives a zone that it uses twice two upgrade domains.
/// Locations are `/zone/upgrade-domain`.
///
/// Unless [lenient](Self::lenient), it fails rather than fall short of the minimum, leaves out
/// bookies without such a location, and needs an ensemble size that is a multiple of the write
/// quorum, and a write quorum above the minimum.
#[derive(Clone, Debug)]
#[must_use]
pub struct ZoneAware {
    min_zones: usize,
    desired_zones: usize,
    is_lenient: bool,
}

impl Default for ZoneAware {
    fn default() -> Self {
        Self { min_zones: 2, desired_zones: 3, is_lenient: false }
    }
}

impl ZoneAware {
    /// How many zones each write set must span, and how many it should. The default is 2 and 3.
    pub fn zones(self, min: usize, desired: usize) -> Self {
        Self { min_zones: min, desired_zones: desired.max(min), ..self }
    }

    /// Does the best that it can with any quorum and any bookies.
    pub fn lenient(self) -> Self {
        Self { is_lenient: true, ..self }
    }

    fn suits(&self, quorum: Quorum) -> bool {
        quorum.ensemble.is_multiple_of(quorum.write) && quorum.write > self.min_zones
    }

    fn fill<'a>(
        &self,
        request: &Request<'a>,
        seats: Seats<'a>,
        random: &mut Random,
    ) -> Result<Vec<BookieId>> {
        let quorum = request.quorum;
        let admits = |bookie: &&Bookie| self.is_lenient || has_domain(&bookie.location);
        let search =
            Search::new(quorum, seats, request.candidates.iter().filter(admits), Location::top);
        let within_reach = span(search.locations(), Location::top).min(self.desired_zones);
        let desired = goal(quorum, within_reach.max(self.min_zones));
        let goals: [Goal; _] = [&desired, &goal(quorum, self.min_zones), ANY];
        search.fill(&goals[..if self.is_lenient { 3 } else { 2 }], random).ok_or_else(|| {
            let zones = self.min_zones;
            unmet(
                request,
                &format!("span {zones} zones, with two upgrade domains in any used twice"),
            )
        })
    }
}

fn has_domain(location: &Location) -> bool {
    location.top() != location.path()
}

fn goal(quorum: Quorum, zones: usize) -> impl Fn(&[&Location], usize) -> bool {
    move |set, open| {
        let mut known: Vec<_> = set.iter().filter(|location| has_domain(location)).collect();
        known.sort_unstable_by_key(|location| location.top());
        let by_zone = known.chunk_by(|a, b| a.top() == b.top());
        let lacks_domain = |zone: &&[_]| zone.len() > 1 && zone.iter().all(|one| *one == zone[0]);
        let missing_zones = zones.min(quorum.write).saturating_sub(by_zone.clone().count());
        missing_zones + by_zone.filter(lacks_domain).count() <= open
    }
}

impl Policy for ZoneAware {
    fn ensemble(&self, request: &Request, random: &mut Random) -> Result<Vec<BookieId>> {
        let Quorum { ensemble, write, ack } = request.quorum;
        if !self.is_lenient && !self.suits(request.quorum) {
            return Err(Error::InvalidPlacement {
                reason: format!(
                    "quorum {ensemble}/{write}/{ack} does not suit zone-aware placement: choose a \
                     write quorum above {} and an ensemble size that is a multiple of it",
                    self.min_zones
                ),
            });
        }
        self.fill(request, vec![None; ensemble], random)
    }

    fn replacement(
        &self,
        request: &Request,
        ensemble: &[Bookie],
        place: usize,
        random: &mut Random,
    ) -> Result<BookieId> {
        Ok(self.fill(request, seats_but(ensemble, place), random)?.remove(0))
    }

    fn adherence(&self, request: &Request, ensemble: &[Bookie]) -> Adherence {
        let quorum = request.quorum;
        let is_located = ensemble.iter().all(|bookie| has_domain(&bookie.location));
        if !(self.is_lenient || self.suits(quorum) && is_located) {
            Adherence::Broken
        } else if meets(quorum, ensemble, &goal(quorum, self.desired_zones)) {
            Adherence::Strict
        } else if meets(quorum, ensemble, &goal(quorum, self.min_zones)) {
            Adherence::Soft
        } else {
            Adherence::Broken
        }
    }

    fn java_class(&self) -> Option<&str> {
        Some("org.apache.bookkeeper.client.ZoneawareEnsemblePlacementPolicy")
    }
}
