use super::location::span;
use super::search::{ANY, Goal, Search, Seats, meets, seats_but};
use super::{Adherence, Bookie, Location, Policy, Random, Request, unmet};
use crate::{BookieId, Quorum, Result};

/// Spreads each write set over as many racks as it can. This is the default policy.
///
/// Bookies whose location is unknown count as one rack, so without locations it picks at random.
#[derive(Clone, Debug)]
#[must_use]
pub struct RackAware {
    min_racks: usize,
    is_enforced: bool,
    near: Option<Location>,
}

impl Default for RackAware {
    fn default() -> Self {
        Self { min_racks: 2, is_enforced: false, near: None }
    }
}

impl RackAware {
    /// How many racks each write set should span, if it has that many members. The default is 2.
    pub fn min_racks(self, min_racks: usize) -> Self {
        Self { min_racks, ..self }
    }

    /// Fails rather than span fewer, and leaves out bookies whose location is unknown.
    pub fn enforced(self) -> Self {
        Self { is_enforced: true, ..self }
    }

    /// Starts each new ensemble in this rack, usually the client's own.
    pub fn near(self, rack: impl Into<Location>) -> Self {
        Self { near: Some(rack.into()), ..self }
    }

    fn admits(&self, location: &Location) -> bool {
        location.is_known() || !self.is_enforced
    }

    fn goal(&self, quorum: Quorum) -> impl Fn(&[&Location], usize) -> bool {
        move |set, open| {
            let racks = set.iter().copied().filter(|location| self.admits(location));
            span(racks, Location::path) + open >= self.min_racks.min(quorum.write)
        }
    }

    fn fill<'a>(
        &'a self,
        request: &Request<'a>,
        seats: Seats<'a>,
        near: Option<&'a Location>,
        random: &mut Random,
    ) -> Result<Vec<BookieId>> {
        let candidates = request.candidates.iter().filter(|bookie| self.admits(&bookie.location));
        let search = Search::new(request.quorum, seats, candidates, Location::path);
        let goal = self.goal(request.quorum);
        let goals: &[Goal] = if self.is_enforced { &[&goal] } else { &[&goal, ANY] };
        search.starting_near(near).fill(goals, random).ok_or_else(|| {
            let racks = self.min_racks.min(request.quorum.write);
            unmet(request, &format!("span {racks} racks"))
        })
    }
}

impl Policy for RackAware {
    fn ensemble(&self, request: &Request, random: &mut Random) -> Result<Vec<BookieId>> {
        self.fill(request, vec![None; request.quorum.ensemble], self.near.as_ref(), random)
    }

    fn replacement(
        &self,
        request: &Request,
        ensemble: &[Bookie],
        place: usize,
        random: &mut Random,
    ) -> Result<BookieId> {
        Ok(self.fill(request, seats_but(ensemble, place), None, random)?.remove(0))
    }

    fn adherence(&self, request: &Request, ensemble: &[Bookie]) -> Adherence {
        let adheres = ensemble.iter().all(|bookie| self.admits(&bookie.location))
            && meets(request.quorum, ensemble, &self.goal(request.quorum));
        if adheres { Adherence::Strict } else { Adherence::Broken }
    }

    fn java_class(&self) -> Option<&str> {
        Some("org.apache.bookkeeper.client.RackawareEnsemblePlacementPolicy")
    }
}
