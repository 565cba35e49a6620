//! Every change that this client makes to a ledger's metadata.
//!
//! Each is applied again after a conflict, to a value that may hold it already. Each leaves alone
//! what it is not about, such as a repair of an older fragment.

use bursar_metadata::{Fragment, LedgerMetadata, LedgerState};

use crate::{Error, Result};

/// A writer moves on to a new ensemble.
pub(crate) fn change_ensemble(ledger: &mut LedgerMetadata, fragment: &Fragment) -> Result<()> {
    if ledger.state != LedgerState::Open {
        return Err(Error::Fenced { ledger: ledger.id });
    }
    push_fragment(ledger, fragment);
    Ok(())
}

/// A writer closes its ledger, with every entry confirmed. Recovery can find no other end, so this
/// need not wait for one that is under way.
pub(crate) fn close(ledger: &mut LedgerMetadata, end: LedgerState) -> Result<()> {
    if ledger.is_closed() && ledger.state != end {
        return Err(Error::Fenced { ledger: ledger.id });
    }
    ledger.state = end;
    Ok(())
}

pub(crate) fn begin_recovery(ledger: &mut LedgerMetadata) {
    if ledger.state == LedgerState::Open {
        ledger.state = LedgerState::InRecovery;
    }
}

/// Recovery stores the ensembles that it wrote to, and the end, unless someone else closed first.
pub(crate) fn end_recovery(ledger: &mut LedgerMetadata, fragments: &[Fragment], end: LedgerState) {
    if !ledger.is_closed() {
        fragments.iter().for_each(|fragment| push_fragment(ledger, fragment));
        ledger.state = end;
    }
}

/// A last fragment that starts at the same entry has no confirmed entries, and gives way.
fn push_fragment(ledger: &mut LedgerMetadata, fragment: &Fragment) {
    ledger.fragments.pop_if(|last| last.first_entry == fragment.first_entry);
    ledger.fragments.push(fragment.clone());
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::{bookies, ledger};

    const FENCED: Result<()> = Err(Error::Fenced { ledger: 0 });

    fn fragment(first_entry: u64, names: &str) -> Fragment {
        Fragment { first_entry, ensemble: bookies(names) }
    }

    fn closed(last_entry: u64, length: u64) -> LedgerState {
        LedgerState::Closed { last_entry: Some(last_entry), length }
    }

    #[test]
    fn a_change_at_the_same_entry_replaces_the_last_fragment() {
        let mut ledger = ledger(3, 3, 2);
        for names in ["abd", "abd", "aed"] {
            change_ensemble(&mut ledger, &fragment(5, names)).unwrap();
        }
        assert_eq!(ledger.fragments, [fragment(0, "abc"), fragment(5, "aed")]);
    }

    #[test]
    fn no_ensemble_changes_once_recovery_has_begun() {
        let mut ledger = ledger(3, 3, 2);
        begin_recovery(&mut ledger);
        assert_eq!(change_ensemble(&mut ledger, &fragment(5, "abd")), FENCED);
    }

    #[test]
    fn a_writer_accepts_another_close_only_at_its_own_end() {
        let mut ledger = ledger(3, 3, 2);
        ledger.state = closed(4, 50);
        assert_eq!(close(&mut ledger, closed(4, 50)), Ok(()));
        assert_eq!(close(&mut ledger, closed(5, 50)), FENCED);
        assert_eq!(close(&mut ledger, closed(4, 51)), FENCED);
        assert_eq!(ledger.state, closed(4, 50));
    }

    #[test]
    fn the_first_recovery_to_close_stands() {
        let mut ledger = ledger(3, 3, 2);
        end_recovery(&mut ledger, &[fragment(3, "abd")], closed(4, 50));
        let first = ledger.clone();
        begin_recovery(&mut ledger);
        end_recovery(&mut ledger, &[fragment(2, "ebc")], closed(5, 60));
        assert_eq!(ledger, first);
        assert_eq!(ledger.fragments, [fragment(0, "abc"), fragment(3, "abd")]);
    }
}
