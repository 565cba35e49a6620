use super::choice::Choice;
use super::location::{Level, span};
use super::{Adherence, Location, Request};

/// How well an ensemble is placed. The order puts adherence first, then isolation, then spread.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Standing {
    /// How well it follows the policy.
    pub adherence: Adherence,
    /// Falls as members lie further outside the ledger's isolation groups.
    isolation: isize,
    /// The known regions or zones, then racks, in each write set, summed.
    spread: [usize; 2],
}

impl Standing {
    pub(super) fn of(choice: &Choice) -> Self {
        let Choice { placement, quorum, custom, isolation, members, .. } = choice;
        let request = Request { quorum: *quorum, custom, candidates: &[] };
        let tiers = isolation.iter().flat_map(|(isolation, directory)| {
            members.iter().map(|member| isolation.tier(&member.id, directory) as isize)
        });
        let spread = |level: Level| {
            let spans = (0..quorum.ensemble as u64).map(|entry| {
                let locations = quorum.write_set(entry).map(|place| &members[place].location);
                span(locations.filter(|location| location.is_known()), level)
            });
            spans.sum()
        };
        Self {
            adherence: placement.policy.adherence(&request, members),
            isolation: -tiers.sum::<isize>(),
            spread: [spread(Location::top), spread(Location::path)],
        }
    }

    /// Whether this is no worse than `other` in any way.
    pub fn is_as_good_as(&self, other: &Self) -> bool {
        self.adherence >= other.adherence
            && self.isolation >= other.isolation
            && self.spread >= other.spread
    }
}
