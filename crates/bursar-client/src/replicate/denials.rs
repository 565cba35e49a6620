//! Tells one badly set up bookie, which is replaced like any that fails, from a client that the
//! cluster does not let in, which must hear so at once.

use bursar_metadata::BookieId;
use bursar_protocol::EntryId;

use super::quorum::Replicator;
use crate::fault::{self, Fault};
use crate::{Error, Result};

/// The bookies whose handshake was refused while one entry was waiting.
#[derive(Default)]
pub(super) struct Denials {
    waiting: EntryId,
    bookies: Vec<BookieId>,
    has_no_spare: bool,
}

impl Denials {
    pub(super) fn note(&mut self, bookie: &BookieId, fault: &Fault, waiting: EntryId) {
        if self.waiting != waiting {
            *self = Self { waiting, ..Self::default() };
        }
        self.bookies.retain(|denied| denied != bookie);
        if fault.is_denial() {
            self.bookies.push(bookie.clone());
        }
    }

    /// Leaves out the spares that have been tried.
    pub(super) fn sift(&mut self, spares: &mut Vec<(usize, BookieId)>) {
        spares.retain(|(_, spare)| !self.bookies.contains(spare));
        self.has_no_spare = spares.is_empty();
    }

    /// Fails if denials leave no quorum, and there is no spare or a whole ensemble's worth denied.
    pub(super) fn check(&mut self, machine: &Replicator, ensemble: &[BookieId]) -> Result<()> {
        if self.waiting != machine.confirmed() {
            self.bookies.clear();
        }
        if !self.bookies.is_empty()
            && (self.has_no_spare || self.bookies.len() >= ensemble.len().max(2))
            && machine.has_unconfirmed()
            && machine.is_blocked_by(Fault::is_denial)
        {
            let reason = fault::describe(ensemble, &machine.faults());
            return Err(Error::AccessDenied { reason });
        }
        Ok(())
    }
}
