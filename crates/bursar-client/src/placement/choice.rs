//! Asks a policy, and checks its answer.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::pulsar::{Directory, Isolation};
use super::{Adherence, Bookie, Placement, Random, Request};
use crate::{BookieId, Error, Quorum, Result};

/// All that is known when a ledger needs bookies.
pub(super) struct Choice<'a> {
    pub(super) placement: &'a Placement,
    pub(super) quorum: Quorum,
    pub(super) custom: &'a BTreeMap<String, Vec<u8>>,
    pub(super) isolation: Option<(Isolation, Arc<Directory>)>,
    /// The ensemble. A new ledger has none.
    pub(super) members: Vec<Bookie>,
    pub(super) candidates: Vec<Bookie>,
    pub(super) random: Random,
}

impl Choice<'_> {
    pub(super) fn ensemble(mut self) -> Result<Vec<BookieId>> {
        let (placement, quorum) = (self.placement, self.quorum);
        let ensemble = self.ask(quorum.ensemble, |request, random| {
            let ids = placement.policy.ensemble(request, random)?;
            let ensemble = look_up(&ids, quorum.ensemble, request)?;
            check_acks(placement, quorum, &ensemble)?;
            Ok(ensemble)
        })?;
        Ok(ensemble.into_iter().map(|bookie| bookie.id).collect())
    }

    /// Chooses a spare, which later calls see as a member.
    pub(super) fn replace(&mut self, place: usize) -> Result<BookieId> {
        let (placement, quorum, before) = (self.placement, self.quorum, self.members.clone());
        self.members = self.ask(1, |request, random| {
            let id = placement.policy.replacement(request, &before, place, random)?;
            let mut after = before.clone();
            after[place] = look_up(&[id], 1, request)?.remove(0);
            // An ensemble that others chose may never have suited this client's rule.
            if check_acks(placement, quorum, &before).is_ok() {
                check_acks(placement, quorum, &after)?;
            }
            Ok(after)
        })?;
        let spare = self.members[place].id.clone();
        self.candidates.retain(|candidate| candidate.id != spare);
        Ok(spare)
    }

    /// Offers `choose` ever more candidates: at first none to avoid and, under an ack rule, none of
    /// unknown location. Returns the earliest of the ensembles that adhere best.
    fn ask(
        &mut self,
        needed: usize,
        choose: impl Fn(&Request, &mut Random) -> Result<Vec<Bookie>>,
    ) -> Result<Vec<Bookie>> {
        let narrowed = self
            .isolation
            .as_ref()
            .map(|(isolation, directory)| isolation.narrow(&self.candidates, needed, directory));
        let candidates = narrowed.as_deref().unwrap_or(&self.candidates);
        if self.candidates.len() < needed {
            return Err(Error::NotEnoughBookies { needed, writable: self.candidates.len() });
        }
        if let Some((isolation, _)) = self.isolation.as_ref().filter(|_| candidates.len() < needed)
        {
            return Err(isolation.too_few(needed, candidates.len()));
        }
        let request = Request { quorum: self.quorum, custom: self.custom, candidates };
        let judge = |ensemble: &[Bookie]| {
            self.placement.policy.adherence(&Request { candidates: &[], ..request }, ensemble)
        };
        let is_healthy = |bookie: &Bookie| !bookie.avoid;
        let can_ack = |bookie: &Bookie| self.placement.acks.is_none() || bookie.location.is_known();
        let filters: [&dyn Fn(&Bookie) -> bool; _] =
            [&|bookie| is_healthy(bookie) && can_ack(bookie), &is_healthy, &can_ack];
        let mut best = None;
        for admits in filters.into_iter().filter(|admits| !candidates.iter().all(admits)) {
            let offer: Vec<_> = candidates.iter().filter(|one| admits(one)).cloned().collect();
            if offer.len() >= needed
                && let Ok(chosen) =
                    choose(&Request { candidates: &offer, ..request }, &mut self.random)
            {
                match judge(&chosen) {
                    Adherence::Strict => return Ok(chosen),
                    adherence if best.as_ref().is_none_or(|(best, _)| adherence > *best) => {
                        best = Some((adherence, chosen));
                    }
                    _ => {}
                }
            }
        }
        match (best, choose(&request, &mut self.random)) {
            (Some((adherence, _)), Ok(chosen)) if judge(&chosen) > adherence => Ok(chosen),
            (Some((_, chosen)), _) => Ok(chosen),
            (None, outcome) => outcome,
        }
    }
}

/// A bookie in two places would pass for two copies, so no policy is taken on trust.
fn look_up(ids: &[BookieId], needed: usize, request: &Request) -> Result<Vec<Bookie>> {
    let find = |(at, id): (usize, &BookieId)| {
        let found = request.candidates.iter().find(|candidate| candidate.id == *id);
        found.filter(|_| !ids[..at].contains(id)).cloned()
    };
    let bookies: Option<Vec<_>> = ids.iter().enumerate().map(find).collect();
    bookies.filter(|bookies| bookies.len() == needed).ok_or_else(|| Error::InvalidPlacement {
        reason: format!(
            "the placement policy chose {ids:?}: it must choose {needed} different candidates"
        ),
    })
}

fn check_acks(placement: &Placement, quorum: Quorum, ensemble: &[Bookie]) -> Result<()> {
    let Some(rule) = placement.acks.filter(|rule| !rule.allows(quorum, ensemble)) else {
        return Ok(());
    };
    let reason = format!(
        "acknowledgements must span {} racks or zones, and some write set would not",
        rule.needed(quorum)
    );
    Err(Error::Placement { reason })
}
