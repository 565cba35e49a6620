use std::ops::Range;

use bursar_client::{BookieId, EntryId, LedgerMetadata, LedgerState};

/// One member's share of one fragment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Part {
    /// From the fragment's first entry. It may be empty.
    pub entries: Range<EntryId>,
    pub place: usize,
    pub bookie: BookieId,
}

impl Part {
    /// The parts whose entries are final, and so the only ones that may be moved.
    pub fn settled(ledger: &LedgerMetadata) -> Vec<Self> {
        let end = match ledger.state {
            LedgerState::Closed { last_entry, .. } => Some(last_entry.map_or(0, |last| last + 1)),
            LedgerState::Open | LedgerState::InRecovery => None,
        };
        let ends = ledger.fragments.iter().skip(1).map(|next| next.first_entry).chain(end);
        let parts = ledger.fragments.iter().zip(ends).flat_map(|(fragment, next)| {
            Self::each(&fragment.ensemble, fragment.first_entry, end.unwrap_or(next).min(next))
        });
        parts.collect()
    }

    /// The rest: the last fragment, if the ledger is not closed, with its entries below `end`.
    pub fn open(ledger: &LedgerMetadata, end: EntryId) -> Vec<Self> {
        let last = ledger.last_fragment();
        Self::each(&last.ensemble, last.first_entry, end).filter(|_| !ledger.is_closed()).collect()
    }

    fn each(ensemble: &[BookieId], first: EntryId, end: EntryId) -> impl Iterator<Item = Self> {
        let members = ensemble.iter().cloned().enumerate();
        members.map(move |(place, bookie)| Self { entries: first..end.max(first), place, bookie })
    }

    pub fn ensemble<'a>(&self, ledger: &'a LedgerMetadata) -> &'a [BookieId] {
        &ledger.fragment_of(self.entries.start).ensemble
    }

    /// The ensemble, with `bookie` in this place.
    pub fn ensemble_with(&self, ledger: &LedgerMetadata, bookie: &BookieId) -> Vec<BookieId> {
        let mut ensemble = self.ensemble(ledger).to_vec();
        ensemble[self.place] = bookie.clone();
        ensemble
    }

    /// Puts `bookie` in this place of `ledger`.
    pub fn give_to(&self, ledger: &mut LedgerMetadata, bookie: &BookieId) {
        let mut fragments = ledger.fragments.iter_mut();
        let fragment = fragments.find(|fragment| fragment.first_entry == self.entries.start);
        fragment.expect("the part is of this ledger").ensemble[self.place] = bookie.clone();
    }

    /// Its payload bytes if all entries are of one size. An open ledger's length is unknown.
    pub fn estimated_bytes(&self, ledger: &LedgerMetadata) -> u64 {
        let LedgerState::Closed { last_entry: Some(last), length } = ledger.state else { return 0 };
        let entries = (self.entries.end - self.entries.start) as f64 / (last + 1) as f64;
        let stripe = ledger.quorum.write as f64 / ledger.quorum.ensemble as f64;
        (length as f64 * entries * stripe).round() as u64
    }
}
