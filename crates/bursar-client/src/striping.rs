use std::ops::Range;

use bursar_metadata::{LedgerMetadata, Quorum};
use bursar_protocol::EntryId;

/// Which places of an ensemble hold which entries, and how many of them make a quorum.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Striping {
    pub(crate) ensemble: usize,
    pub(crate) write: usize,
    pub(crate) ack: usize,
}

impl Striping {
    pub(crate) fn of(metadata: &LedgerMetadata) -> Self {
        let Quorum { ensemble, write, ack } = metadata.quorum;
        Self { ensemble, write, ack }
    }

    /// Whether a bookie holds only some of the entries.
    pub(crate) fn is_striped(self) -> bool {
        self.write < self.ensemble
    }

    /// With this many members of its write set out, an entry cannot have an ack quorum.
    pub(crate) fn blocking(self) -> usize {
        self.write - self.ack + 1
    }

    pub(crate) fn write_set(self, entry: EntryId) -> impl Iterator<Item = usize> + Clone {
        let first = (entry % self.ensemble as u64) as usize;
        (first..first + self.write)
            .map(move |index| if index < self.ensemble { index } else { index - self.ensemble })
    }

    /// The first entry at or after `from` that place `index` holds.
    pub(crate) fn next_held(self, index: usize, from: EntryId) -> EntryId {
        if !self.is_striped() {
            return from;
        }
        let ensemble = self.ensemble as u64;
        let position = (index as u64 + ensemble - from % ensemble) % ensemble;
        from + position.saturating_sub(self.write as u64 - 1)
    }

    /// Those of `entries` that place `index` holds.
    pub(crate) fn share(
        self,
        index: usize,
        entries: Range<EntryId>,
    ) -> impl Iterator<Item = EntryId> + Clone {
        let first = self.next_held(index, entries.start);
        std::iter::successors(Some(first), move |entry| Some(self.next_held(index, entry + 1)))
            .take_while(move |&entry| entry < entries.end)
    }

    /// Whether some write set has an ack quorum among the places that pass `test`.
    pub(crate) fn has_quorum_among(self, test: impl Fn(usize) -> bool) -> bool {
        (0..self.ensemble as u64)
            .any(|entry| self.write_set(entry).filter(|&index| test(index)).count() >= self.ack)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shares_agree_with_write_sets() {
        for (ensemble, write) in [(1, 1), (3, 3), (3, 1), (3, 2), (5, 3), (7, 2)] {
            let striping = Striping { ensemble, write, ack: 1 };
            for index in 0..ensemble {
                for start in [0, 1, 4, u64::from(u32::MAX)] {
                    let expected = (start..start + 20)
                        .filter(|&entry| striping.write_set(entry).any(|held| held == index));
                    assert!(striping.share(index, start..start + 20).eq(expected));
                }
            }
        }
    }

    #[test]
    fn a_write_set_wraps_round_the_ensemble() {
        assert!(Striping { ensemble: 5, write: 3, ack: 2 }.write_set(9).eq([4, 0, 1]));
    }
}
