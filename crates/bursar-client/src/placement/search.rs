//! The search behind the built-in policies.
//!
//! It fills the open places one by one, each from the locations that add most to the spread, by
//! weight, and goes back on a choice that leaves a write set unable to meet the goal. It works on
//! locations rather than bookies, so its cost hardly grows with the size of a rack.

use bursar_runtime::HashMap;

use super::location::Level;
use super::{Bookie, Location, Random};
use crate::{BookieId, Quorum};

/// Showing that a goal is out of reach can take exponential time, so a search gives up after
/// this much wasted work. Going back on a choice wastes a look at every location.
const MAX_WASTED_LOOKS: usize = 8192;

/// Whether a write set with these members can still be good enough, given how many it lacks.
pub(super) type Goal<'a> = &'a dyn Fn(&[&Location], usize) -> bool;

/// The goal of a policy that makes do with what there is.
pub(super) const ANY: Goal = &|_, _| true;

/// The ensemble so far, with `None` at the places to fill.
pub(super) type Seats<'a> = Vec<Option<&'a Location>>;

pub(super) fn seats_but(ensemble: &[Bookie], place: usize) -> Seats<'_> {
    (0..ensemble.len()).map(|at| (at != place).then_some(&ensemble[at].location)).collect()
}

/// The places of each different write set.
pub(super) fn write_sets(
    quorum: Quorum,
) -> impl Iterator<Item = impl Iterator<Item = usize> + Clone> {
    let different = if quorum.is_striped() { quorum.ensemble } else { 1 };
    (0..different as u64).map(move |entry| quorum.write_set(entry))
}

/// Whether every write set of `ensemble` meets `goal`.
pub(super) fn meets(quorum: Quorum, ensemble: &[Bookie], goal: Goal) -> bool {
    write_sets(quorum).all(|set| goal(&set.map(|at| &ensemble[at].location).collect::<Vec<_>>(), 0))
}

/// Unchosen candidates that differ only in weight.
struct Group<'a> {
    location: &'a Location,
    avoid: bool,
    bookies: Vec<&'a Bookie>,
    weight: f64,
}

pub(super) struct Search<'a> {
    quorum: Quorum,
    seats: Seats<'a>,
    groups: Vec<Group<'a>>,
    /// What to spread over first. Whole locations come second.
    level: Level,
    /// Where the first place goes, if it can.
    near: Option<&'a Location>,
    wasted_looks: usize,
}

impl<'a> Search<'a> {
    pub(super) fn new(
        quorum: Quorum,
        seats: Seats<'a>,
        candidates: impl Iterator<Item = &'a Bookie>,
        level: Level,
    ) -> Self {
        let (mut groups, mut numbers) = (Vec::new(), HashMap::default());
        for bookie @ &Bookie { ref location, avoid, weight, .. } in candidates {
            let number = *numbers.entry((location, avoid)).or_insert_with(|| {
                groups.push(Group { location, avoid, bookies: Vec::new(), weight: 0.0 });
                groups.len() - 1
            });
            groups[number].bookies.push(bookie);
            groups[number].weight += weight;
        }
        Self { quorum, seats, groups, level, near: None, wasted_looks: 0 }
    }

    pub(super) fn starting_near(self, near: Option<&'a Location>) -> Self {
        Self { near, ..self }
    }

    /// Every location that the ensemble has or could have.
    pub(super) fn locations(&self) -> impl Iterator<Item = &'a Location> {
        self.groups.iter().map(|group| group.location).chain(self.seats.iter().flatten().copied())
    }

    /// Bookies for the open places, such that the write sets that they join meet the first of
    /// `goals` that can be met.
    pub(super) fn fill(mut self, goals: &[Goal], random: &mut Random) -> Option<Vec<BookieId>> {
        goals.iter().find_map(|goal| {
            self.wasted_looks = 0;
            let mut chosen = self.fill_rest(*goal, random)?;
            chosen.reverse();
            Some(chosen)
        })
    }

    /// Returns its choices last first. A failure leaves everything as it was.
    fn fill_rest(&mut self, goal: Goal, random: &mut Random) -> Option<Vec<BookieId>> {
        let Some(place) = self.seats.iter().position(Option::is_none) else {
            return Some(Vec::new());
        };
        let sets: Vec<Vec<_>> = write_sets(self.quorum)
            .filter(|set| set.clone().any(|at| at == place))
            .map(|set| set.filter_map(|at| self.seats[at]).collect())
            .collect();
        let mut options: Vec<_> = (self.groups.iter().enumerate())
            .filter(|(_, group)| !group.bookies.is_empty())
            .map(|(number, group)| (self.cost(group, place, &sets), number))
            .collect();
        while self.wasted_looks < MAX_WASTED_LOOKS {
            let least = options.iter().map(|(cost, _)| *cost).min()?;
            let best = options.iter().enumerate().filter(|(_, (cost, _))| *cost == least);
            let (option, _) = random.pick(best, |(_, (_, number))| self.groups[*number].weight)?;
            let (_, number) = options.swap_remove(option);
            let fits = |location| {
                let open = |set: &[_]| self.quorum.write - set.len() - 1;
                sets.iter().all(|set| goal(&[set, &[location][..]].concat(), open(set)))
            };
            if !fits(self.groups[number].location) {
                // One that does not fit is seldom alone, and drawing each in turn would be slow.
                options.retain(|(_, number)| fits(self.groups[*number].location));
                continue;
            }
            let bookie = self.groups[number].take(random);
            self.seats[place] = Some(&bookie.location);
            if let Some(mut chosen) = self.fill_rest(goal, random) {
                chosen.push(bookie.id.clone());
                return Some(chosen);
            }
            self.seats[place] = None;
            self.groups[number].put_back(bookie);
            self.wasted_looks += self.groups.len();
        }
        None
    }

    /// Lower is better: healthy, then new to the most write sets, then rare in the ensemble.
    fn cost(
        &self,
        group: &Group,
        place: usize,
        sets: &[Vec<&Location>],
    ) -> impl Ord + Copy + use<> {
        let repeats = |level: Level| {
            let is_same = |other: &&Location| level(other) == level(group.location);
            let in_sets = sets.iter().filter(|set| set.iter().any(is_same)).count();
            (in_sets, self.seats.iter().flatten().copied().filter(is_same).count())
        };
        let is_far = place == 0 && self.near.is_some_and(|near| near != group.location);
        (group.avoid, is_far, repeats(self.level), repeats(Location::path))
    }
}

impl<'a> Group<'a> {
    fn take(&mut self, random: &mut Random) -> &'a Bookie {
        let at = random.pick(0..self.bookies.len(), |&at| self.bookies[at].weight);
        let bookie = self.bookies.swap_remove(at.expect("an empty group is no option"));
        self.weight -= bookie.weight;
        bookie
    }

    fn put_back(&mut self, bookie: &'a Bookie) {
        self.weight += bookie.weight;
        self.bookies.push(bookie);
    }
}
