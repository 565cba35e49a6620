use super::location::span;
use super::search::{ANY, Goal, Search, Seats, meets, seats_but};
use super::{Adherence, Bookie, Location, Policy, Random, Request, unmet};
use crate::{BookieId, Error, Quorum, Result};

/// Splits the ensemble and each write set evenly over regions, and over racks in each region.
/// Locations are `/region/rack`.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct RegionAware {
    durable_regions: Option<usize>,
    has_lenient_replacement: bool,
}

impl RegionAware {
    /// Fails unless every ack quorum is sure to span this many regions, and leaves out bookies
    /// whose location is unknown. With 2, that takes a quorum such as 4/4/3 or
    /// 6/6/4.
    pub fn durable_in(self, regions: usize) -> Self {
        Self { durable_regions: Some(regions.max(1)), ..self }
    }

    /// Lets a replacement break [`Self::durable_in`] when no spare keeps it.
    pub fn lenient_replacement(self) -> Self {
        Self { has_lenient_replacement: true, ..self }
    }

    fn admits(&self, location: &Location) -> bool {
        location.is_known() || self.durable_regions.is_none()
    }

    /// Whether too few regions could not make an ack quorum by themselves.
    fn is_durable(&self, quorum: Quorum, set: &[&Location]) -> bool {
        let too_few = self.durable_regions.map_or(0, |regions| regions - 1);
        shares(set).iter().rev().take(too_few).sum::<usize>() < quorum.ack
    }

    fn fill<'a>(
        &self,
        request: &Request<'a>,
        seats: Seats<'a>,
        may_fall_short: bool,
        random: &mut Random,
    ) -> Result<Vec<BookieId>> {
        let quorum = request.quorum;
        let candidates = request.candidates.iter().filter(|bookie| self.admits(&bookie.location));
        let search = Search::new(quorum, seats, candidates, Location::top);
        let regions = span(search.locations(), Location::top).max(1);
        let durable = |set: &[&Location], _| self.is_durable(quorum, set);
        let spanning = |wanted: usize, set: &[&Location], open| {
            durable(set, open) && shares(set).len() + open >= wanted.min(regions).min(quorum.write)
        };
        let even = |set: &[&Location], open| {
            spanning(regions, set, open)
                && shares(set).last() <= Some(&quorum.write.div_ceil(regions))
        };
        let goals: [Goal; _] = [&even, &|set, open| spanning(2, set, open), &durable, ANY];
        search.fill(&goals[..if may_fall_short { 4 } else { 3 }], random).ok_or_else(|| {
            let regions = self.durable_regions.unwrap_or(1);
            unmet(request, &format!("have no ack quorum in fewer than {regions} regions"))
        })
    }
}

/// How many members each region has, rising.
fn shares(set: &[&Location]) -> Vec<usize> {
    let mut regions: Vec<_> = set.iter().map(|location| location.top()).collect();
    regions.sort_unstable();
    let mut shares: Vec<_> = regions.chunk_by(|a, b| a == b).map(<[_]>::len).collect();
    shares.sort_unstable();
    shares
}

impl Policy for RegionAware {
    fn ensemble(&self, request: &Request, random: &mut Random) -> Result<Vec<BookieId>> {
        let Quorum { ensemble, write, ack } = request.quorum;
        if let Some(regions) = self.durable_regions {
            // The ack quorum must be enough even when no more regions than that are left.
            let least = regions.max(write - write / regions + 1);
            if ack < least {
                return Err(Error::InvalidPlacement {
                    reason: format!(
                        "quorum {ensemble}/{write}/{ack} is not durable in {regions} regions: \
                         with that write quorum, choose an ack quorum of at least {least}"
                    ),
                });
            }
        }
        self.fill(request, vec![None; ensemble], false, random)
    }

    fn replacement(
        &self,
        request: &Request,
        ensemble: &[Bookie],
        place: usize,
        random: &mut Random,
    ) -> Result<BookieId> {
        let seats = seats_but(ensemble, place);
        Ok(self.fill(request, seats, self.has_lenient_replacement, random)?.remove(0))
    }

    fn adherence(&self, request: &Request, ensemble: &[Bookie]) -> Adherence {
        let adheres = ensemble.iter().all(|bookie| self.admits(&bookie.location))
            && meets(request.quorum, ensemble, &|set, _| self.is_durable(request.quorum, set));
        let is_spread = |set: &[&Location], _| shares(set).len() >= set.len().min(2);
        if !adheres {
            Adherence::Broken
        } else if meets(request.quorum, ensemble, &is_spread) {
            Adherence::Strict
        } else {
            Adherence::Soft
        }
    }

    fn java_class(&self) -> Option<&str> {
        Some("org.apache.bookkeeper.client.RegionAwareEnsemblePlacementPolicy")
    }
}
