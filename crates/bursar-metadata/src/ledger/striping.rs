//! Which places of an ensemble hold which entries, and how many of them make a quorum.

use std::ops::Range;

use bursar_protocol::EntryId;

use crate::{BookieId, LedgerMetadata, LedgerState, Quorum};

impl Quorum {
    /// Whether a bookie holds only some of the entries.
    pub fn is_striped(self) -> bool {
        self.write < self.ensemble
    }

    /// With this many members of its write set out, an entry cannot have an ack quorum.
    pub fn blocking(self) -> usize {
        self.write - self.ack + 1
    }

    /// The places that hold `entry`.
    pub fn write_set(self, entry: EntryId) -> impl Iterator<Item = usize> + Clone {
        let first = (entry % self.ensemble as u64) as usize;
        (first..first + self.write)
            .map(move |index| if index < self.ensemble { index } else { index - self.ensemble })
    }

    /// The first entry at or after `from` that place `index` holds.
    pub fn next_held(self, index: usize, from: EntryId) -> EntryId {
        if !self.is_striped() {
            return from;
        }
        let ensemble = self.ensemble as u64;
        let position = (index as u64 + ensemble - from % ensemble) % ensemble;
        from + position.saturating_sub(self.write as u64 - 1)
    }

    /// Those of `entries` that place `index` holds.
    pub fn share(
        self,
        index: usize,
        entries: Range<EntryId>,
    ) -> impl Iterator<Item = EntryId> + Clone {
        let first = self.next_held(index, entries.start);
        std::iter::successors(Some(first), move |entry| Some(self.next_held(index, entry + 1)))
            .take_while(move |&entry| entry < entries.end)
    }

    /// Whether some write set has an ack quorum among the places that pass `test`.
    pub fn has_quorum_among(self, test: impl Fn(usize) -> bool) -> bool {
        (0..self.ensemble as u64)
            .any(|entry| self.write_set(entry).filter(|&index| test(index)).count() >= self.ack)
    }
}

impl LedgerMetadata {
    /// Whether `bookie` is in any fragment's ensemble.
    pub fn names(&self, bookie: &BookieId) -> bool {
        self.fragments.iter().any(|fragment| fragment.ensemble.contains(bookie))
    }

    /// The entries that `bookie` should hold, rising. The last fragment of a ledger that is not
    /// closed has no known end, and is left out.
    pub fn entries_on(&self, bookie: &BookieId) -> impl Iterator<Item = EntryId> {
        let end = match self.state {
            LedgerState::Closed { last_entry, .. } => last_entry.map_or(0, |last| last + 1),
            LedgerState::Open | LedgerState::InRecovery => self.last_fragment().first_entry,
        };
        let ends = self.fragments.iter().skip(1).map(|next| next.first_entry).chain([end]);
        self.fragments.iter().zip(ends).flat_map(move |(fragment, fragment_end)| {
            // Nothing in the format stops a bookie from having several places.
            let places = (0..self.quorum.ensemble).filter(|&at| fragment.ensemble[at] == *bookie);
            let places: Vec<_> = places.collect();
            let next = move |from| places.iter().map(|&at| self.quorum.next_held(at, from)).min();
            std::iter::successors(next(fragment.first_entry), move |entry| next(entry + 1))
                .take_while(move |&entry| entry < fragment_end.min(end))
        })
    }
}

#[cfg(test)]
mod tests {
    use bursar_protocol::DigestType;

    use super::*;
    use crate::Fragment;

    #[test]
    fn shares_agree_with_write_sets() {
        for (ensemble, write) in [(1, 1), (3, 3), (3, 1), (3, 2), (5, 3), (7, 2)] {
            let quorum = Quorum { ensemble, write, ack: 1 };
            for index in 0..ensemble {
                for start in [0, 1, 4, u64::from(u32::MAX)] {
                    let expected = (start..start + 20)
                        .filter(|&entry| quorum.write_set(entry).any(|held| held == index));
                    assert!(quorum.share(index, start..start + 20).eq(expected));
                }
            }
        }
    }

    #[test]
    fn a_write_set_wraps_round_the_ensemble() {
        assert!(Quorum { ensemble: 5, write: 3, ack: 2 }.write_set(9).eq([4, 0, 1]));
    }

    #[test]
    fn a_bookies_entries_follow_the_fragments_and_stop_at_the_end() {
        let id = |name: char| name.to_string().parse::<BookieId>().unwrap();
        let fragments = [(0, "abc"), (4, "adc"), (8, "ddb"), (20, "eab")];
        let quorum = Quorum::new(3, 2, 2).unwrap();
        let mut ledger = LedgerMetadata::new(quorum, Vec::new(), DigestType::Crc32c, b"");
        ledger.fragments = fragments
            .map(|(first_entry, names)| Fragment {
                first_entry,
                ensemble: names.chars().map(id).collect(),
            })
            .to_vec();
        assert_eq!(ledger.entries_on(&id('b')).last(), Some(19));

        ledger.state = LedgerState::Closed { last_entry: Some(10), length: 0 };
        assert!(ledger.entries_on(&id('a')).eq([0, 2, 3, 5, 6]));
        assert!(ledger.entries_on(&id('b')).eq([0, 1, 3, 8, 10]));
        assert!(ledger.entries_on(&id('d')).eq([4, 6, 7, 8, 9, 10]));
        assert!(ledger.names(&id('e')) && ledger.entries_on(&id('e')).eq([]));
        assert!(!ledger.names(&id('f')));

        ledger.state = LedgerState::Closed { last_entry: None, length: 0 };
        assert!(ledger.entries_on(&id('a')).eq([]));
    }
}
