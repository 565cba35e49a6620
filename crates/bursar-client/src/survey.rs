//! Asks a ledger's last ensemble how far its writer has got, with or without fencing it.
//!
//! A survey ends once the ensemble is covered: no write set has an ack quorum left among the
//! bookies that have not answered. So whatever reached an ack quorum has been heard of and, if the
//! survey fenced, nothing more can reach one.

use bursar_metadata::{LedgerMetadata, Quorum};
use bursar_protocol::{EntryId, Op, Reply, Status};
use bursar_transport::{Delivery, Mailbox, Outcome, Version};

use crate::cluster::Cluster;
use crate::fault::{self, Fault};
use crate::keys::Keys;
use crate::{Error, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Question {
    Fence,
    LastConfirmed,
}

#[derive(Debug, PartialEq, Eq)]
enum Verdict {
    /// Entries below this are known to be confirmed.
    Covered(EntryId),
    Hopeless,
}

#[derive(Debug)]
struct Survey {
    striping: Quorum,
    answered: Vec<bool>,
    faults: Vec<(usize, Fault)>,
    confirmed: EntryId,
}

impl Survey {
    fn new(ledger: &LedgerMetadata) -> Self {
        let striping = ledger.quorum;
        // A writer starts a fragment at its first unconfirmed entry.
        let confirmed = ledger.last_fragment().first_entry;
        Self { striping, answered: vec![false; striping.ensemble], faults: Vec::new(), confirmed }
    }

    /// Takes the last add confirmed that the bookie at place `index` knows of.
    fn record(&mut self, index: usize, lac: Result<Option<EntryId>, Fault>) -> Option<Verdict> {
        match lac {
            Err(fault) if !fault.is_absent() => self.faults.push((index, fault)),
            lac => {
                self.answered[index] = true;
                self.confirmed = self.confirmed.max(lac.ok().flatten().map_or(0, |lac| lac + 1));
            }
        }
        let has_failed = |index| self.faults.iter().any(|fault| fault.0 == index);
        if self.striping.has_quorum_among(has_failed) {
            Some(Verdict::Hopeless)
        } else if self.striping.has_quorum_among(|index| !self.answered[index]) {
            None
        } else {
            Some(Verdict::Covered(self.confirmed))
        }
    }
}

/// Returns how many entries are known to be confirmed.
pub(crate) async fn survey(
    cluster: &Cluster,
    metadata: &LedgerMetadata,
    keys: &Keys,
    question: Question,
) -> Result<EntryId> {
    let (ledger, ensemble) = (metadata.id, &metadata.last_fragment().ensemble);
    let fences = question == Question::Fence;
    let op = match question {
        Question::Fence => Op::Read { ledger, entry: None, fence: Some(keys.master) },
        Question::LastConfirmed => Op::ReadLac { ledger },
    };
    let mailbox = Mailbox::default();
    for (bookie, tag) in ensemble.iter().zip(0..) {
        cluster.pool.connection(bookie, Version::V3).send(op, fences, &mailbox, tag);
    }
    let mut survey = Survey::new(metadata);
    let mut deliveries = Vec::new();
    loop {
        mailbox.receive(&mut deliveries).await;
        for Delivery { tag, outcome } in deliveries.drain(..) {
            let lac = reported_lac(keys, outcome);
            if fences && lac == Err(Fault::Refused(Status::Unauthorized)) {
                return Err(Error::WrongPassword { ledger });
            }
            match survey.record(tag as usize, lac) {
                None => {}
                Some(Verdict::Covered(confirmed)) => return Ok(confirmed),
                Some(Verdict::Hopeless) => {
                    let reason = fault::describe(ensemble, &survey.faults);
                    if survey.faults.iter().all(|(_, fault)| fault.is_denial()) {
                        return Err(Error::AccessDenied { reason });
                    }
                    return Err(Error::BookiesUnavailable { ledger, reason });
                }
            }
        }
    }
}

pub(crate) fn reported_lac(keys: &Keys, outcome: Outcome) -> Result<Option<EntryId>, Fault> {
    let frame = Fault::check(outcome)?;
    let (lac_body, last_entry_body) = match frame.response().reply {
        Reply::Read { body, .. } => (&[][..], body),
        Reply::ReadLac { lac_body, last_entry_body, .. } => (lac_body, last_entry_body),
        _ => return Err(Fault::Refused(Status::BadRequest)),
    };
    // Each body gives a lower bound, so one that is missing or bad is merely left out.
    let explicit = keys.digester.verify_lac(lac_body).ok().filter(|it| it.ledger == keys.ledger);
    let carried = keys.verify(last_entry_body, None).ok().and_then(|(header, _)| header.lac);
    Ok(explicit.and_then(|explicit| explicit.lac).max(carried))
}

#[cfg(test)]
mod tests {
    use bursar_metadata::Fragment;

    use super::*;
    use crate::fixtures::{TIMED_OUT, bookies, ledger};

    #[test]
    fn two_answers_of_three_cover_and_the_highest_lac_wins() {
        let mut survey = Survey::new(&ledger(3, 3, 2));
        assert_eq!(survey.record(2, Ok(Some(7))), None);
        assert_eq!(survey.record(0, Ok(Some(4))), Some(Verdict::Covered(8)));
    }

    #[test]
    fn one_answer_covers_when_both_copies_are_needed() {
        let mut survey = Survey::new(&ledger(2, 2, 2));
        let absent = Fault::Refused(Status::NoEntry);
        assert_eq!(survey.record(1, Err(absent)), Some(Verdict::Covered(0)));
    }

    #[test]
    fn errors_are_not_answers() {
        let mut survey = Survey::new(&ledger(3, 3, 2));
        assert_eq!(survey.record(0, Ok(Some(7))), None);
        assert_eq!(survey.record(1, Err(Fault::Refused(Status::Unknown))), None);
        assert_eq!(survey.record(2, Err(TIMED_OUT)), Some(Verdict::Hopeless));
    }

    #[test]
    fn every_write_set_of_a_striped_ledger_must_be_covered() {
        let mut survey = Survey::new(&ledger(5, 2, 2));
        for index in [1, 2, 3] {
            assert_eq!(survey.record(index, Ok(None)), None, "4 and 0 are a write set");
        }
        assert_eq!(survey.record(0, Ok(None)), Some(Verdict::Covered(0)));
    }

    #[test]
    fn everything_before_the_last_fragment_is_confirmed() {
        let mut ledger = ledger(2, 2, 2);
        ledger.fragments.push(Fragment { first_entry: 10, ensemble: bookies("ac") });
        assert_eq!(Survey::new(&ledger).record(0, Ok(Some(3))), Some(Verdict::Covered(10)));
    }
}
