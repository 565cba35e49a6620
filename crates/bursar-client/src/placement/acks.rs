use super::location::{Level, span};
use super::search::meets;
use super::{Bookie, Location};
use crate::Quorum;

/// How widely the bookies that have stored an entry must be spread before it is acknowledged.
#[derive(Clone, Copy, Debug)]
pub(super) struct AckRule {
    pub(super) level: Level,
    pub(super) domains: usize,
}

impl AckRule {
    pub(super) fn needed(self, quorum: Quorum) -> usize {
        self.domains.min(quorum.write)
    }

    /// Whether every entry on `ensemble` could be acknowledged.
    pub(super) fn allows(self, quorum: Quorum, ensemble: &[Bookie]) -> bool {
        meets(quorum, ensemble, &|set, _| {
            let known = set.iter().copied().filter(|location| location.is_known());
            span(known, self.level) >= self.needed(quorum)
        })
    }

    pub(super) fn on(self, quorum: Quorum, ensemble: &[Bookie]) -> AckSpread {
        let domain = |location: &Location| {
            let is_same = |other: &Bookie| (self.level)(&other.location) == (self.level)(location);
            ensemble.iter().position(is_same).filter(|_| location.is_known())
        };
        let domains = ensemble.iter().map(|bookie| domain(&bookie.location)).collect();
        AckSpread { needed: self.needed(quorum), domains }
    }
}

/// An [`AckRule`] worked out for one ensemble. The default asks for nothing.
#[derive(Clone, Debug, Default)]
pub(crate) struct AckSpread {
    needed: usize,
    /// A number for each place's rack or zone, if that is known.
    domains: Vec<Option<usize>>,
}

impl AckSpread {
    /// Whether the bookies at `places` are spread widely enough. This runs for every entry.
    pub(crate) fn is_met_by(&self, places: impl Iterator<Item = usize> + Clone) -> bool {
        if self.needed == 0 {
            return true;
        }
        let domains = places.filter_map(|place| self.domains[place]);
        let is_first = |&(at, one): &_| !domains.clone().take(at).any(|earlier| earlier == one);
        domains.clone().enumerate().filter(is_first).count() >= self.needed
    }
}
