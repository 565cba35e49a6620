//! Gathers what a policy needs to know.

use std::collections::BTreeMap;
use std::sync::Arc;

use bursar_metadata::{Followed, Metadata};

use super::choice::Choice;
use super::pulsar::{Isolation, PulsarNode};
use super::script::Answers;
use super::weights::FreeSpace;
use super::{AckSpread, Adherence, Bookie, Location, Racks, Random, Standing};
use crate::cluster::Cluster;
use crate::{BookieId, Client, Error, LedgerMetadata, Quorum, Result};

type Custom = BTreeMap<String, Vec<u8>>;

/// What a client remembers between choices.
pub(crate) struct Placer {
    writable: Followed<Vec<BookieId>>,
    pulsar: PulsarNode,
    script: Answers,
    pub(super) free_space: FreeSpace,
}

impl Placer {
    pub(crate) fn new(metadata: &Metadata) -> Self {
        Self {
            writable: metadata.follow_writable_bookies(),
            pulsar: PulsarNode::new(metadata),
            script: Answers::default(),
            free_space: FreeSpace::default(),
        }
    }
}

impl Client {
    /// A bookie to take the place of `ensemble[place]` in a fragment of `ledger`, chosen as a
    /// writer would choose it, but none of `exclude`. Nothing is changed or copied.
    pub async fn choose_replacement(
        &self,
        ledger: &LedgerMetadata,
        ensemble: &[BookieId],
        place: usize,
        exclude: &[BookieId],
    ) -> Result<BookieId> {
        check_shape(ledger, ensemble, place)?;
        self.0.replacing(ledger, ensemble, exclude).await?.replace(place)
    }

    /// As [`Client::choose_replacement`], but one of `candidates`, which are taken to be writable.
    pub async fn choose_replacement_among(
        &self,
        ledger: &LedgerMetadata,
        ensemble: &[BookieId],
        place: usize,
        candidates: &[BookieId],
    ) -> Result<BookieId> {
        check_shape(ledger, ensemble, place)?;
        let spares: Vec<_> =
            candidates.iter().filter(|id| !ensemble.contains(id)).cloned().collect();
        self.0.choice(ledger.quorum, &ledger.custom, ensemble, &spares).await?.replace(place)
    }

    /// [`Client::adherence`], with the finer measures that tell a better ensemble from a worse.
    pub async fn standing(
        &self,
        ledger: &LedgerMetadata,
        ensemble: &[BookieId],
    ) -> Result<Standing> {
        check_shape(ledger, ensemble, 0)?;
        Ok(Standing::of(&self.0.choice(ledger.quorum, &ledger.custom, ensemble, &[]).await?))
    }

    /// How well `ensemble`, as a fragment of `ledger`, follows this client's placement policy.
    pub async fn adherence(
        &self,
        ledger: &LedgerMetadata,
        ensemble: &[BookieId],
    ) -> Result<Adherence> {
        Ok(self.standing(ledger, ensemble).await?.adherence)
    }
}

fn check_shape(ledger: &LedgerMetadata, ensemble: &[BookieId], place: usize) -> Result<()> {
    let (id, size) = (ledger.id, ledger.quorum.ensemble);
    if ensemble.len() == size && place < size {
        return Ok(());
    }
    let reason = format!("ledger {id} has {size} places: give that many bookies, and one of them");
    Err(Error::InvalidPlacement { reason })
}

impl Cluster {
    pub(crate) async fn new_ensemble(
        self: &Arc<Self>,
        quorum: Quorum,
        custom: &Custom,
    ) -> Result<Vec<BookieId>> {
        let choose = async |writable: &[BookieId]| {
            self.choice(quorum, custom, &[], writable).await?.ensemble()
        };
        match choose(&self.placer.writable.latest().await?).await {
            // The news of a bookie that has just started may still be on its way.
            Err(Error::NotEnoughBookies { .. } | Error::Placement { .. }) => {
                choose(&self.metadata.writable_bookies().await?).await
            }
            outcome => outcome,
        }
    }

    async fn replacing<'a>(
        self: &'a Arc<Self>,
        ledger: &'a LedgerMetadata,
        ensemble: &[BookieId],
        exclude: &[BookieId],
    ) -> Result<Choice<'a>> {
        let mut writable = self.metadata.writable_bookies().await?;
        writable.retain(|bookie| !ensemble.contains(bookie) && !exclude.contains(bookie));
        self.choice(ledger.quorum, &ledger.custom, ensemble, &writable).await
    }

    /// Spares for as many of `places` as can have one.
    pub(crate) async fn spares(
        self: &Arc<Self>,
        ledger: &LedgerMetadata,
        ensemble: &[BookieId],
        places: Vec<usize>,
        take_suspects: bool,
    ) -> Vec<(usize, BookieId)> {
        let exclude = if take_suspects { Vec::new() } else { self.health.suspects() };
        let report = |error: &Error| {
            if !matches!(error, Error::NotEnoughBookies { .. }) {
                tracing::warn!(ledger = ledger.id, %error, "cannot choose a spare bookie");
            }
        };
        let choice = self.replacing(ledger, ensemble, &exclude).await;
        let Ok(mut choice) = choice.inspect_err(report) else { return Vec::new() };
        let spare = |place| Some((place, choice.replace(place).inspect_err(report).ok()?));
        places.into_iter().filter_map(spare).collect()
    }

    /// What a writer must wait for on the ledger's last ensemble, besides its ack quorum.
    pub(crate) async fn ack_spread(&self, ledger: &LedgerMetadata) -> Result<AckSpread> {
        let Some(rule) = self.settings.placement.acks else { return Ok(AckSpread::default()) };
        let ensemble: Vec<_> = ledger.last_fragment().ensemble.iter().collect();
        Ok(rule.on(ledger.quorum, &self.locate(&ensemble).await?))
    }

    async fn choice<'a>(
        self: &'a Arc<Self>,
        quorum: Quorum,
        custom: &'a Custom,
        members: &[BookieId],
        candidates: &[BookieId],
    ) -> Result<Choice<'a>> {
        let placement = &self.settings.placement;
        let asked = Isolation::of(custom, placement.policy.java_class())?;
        let isolation = match asked.or_else(|| placement.isolation.clone()) {
            Some(isolation) => Some((isolation, self.placer.pulsar.latest().await?)),
            None => None,
        };
        let mut candidates =
            self.locate(&candidates.iter().chain(members).collect::<Vec<_>>()).await?;
        let members = candidates.split_off(candidates.len() - members.len());
        if let Some(weights) = placement.weights.filter(|_| !candidates.is_empty()) {
            self.weigh(&mut candidates, weights).await?;
        }
        let suspects = self.health.suspects();
        for candidate in &mut candidates {
            candidate.avoid = suspects.contains(&candidate.id);
        }
        let random = Random::new(self.env.random());
        Ok(Choice { placement, quorum, custom, isolation, members, candidates, random })
    }

    async fn locate(&self, ids: &[&BookieId]) -> Result<Vec<Bookie>> {
        let with = |find: &dyn Fn(&BookieId) -> Option<Location>| {
            ids.iter().map(|&id| Bookie::new(id.clone(), find(id).unwrap_or_default())).collect()
        };
        Ok(match &self.settings.placement.racks {
            Racks::Map(map) => with(&|id| {
                let by_host = || map.get(id.as_str().rsplit_once(':')?.0);
                map.get(id.as_str()).or_else(by_host).cloned()
            }),
            Racks::Script(script) => {
                let answers = self.placer.script.covering(ids, script, &self.metadata).await?;
                with(&|id| answers.get(id).cloned())
            }
            Racks::Pulsar => {
                let directory = self.placer.pulsar.latest().await?;
                with(&|id| directory.location(id).cloned())
            }
        })
    }
}
