//! What a policy is given, and must answer.

use std::collections::BTreeMap;
use std::fmt;

use super::Location;
use crate::{BookieId, Quorum, Result};

/// Chooses bookies. Its methods must not block.
///
/// A policy that cannot be met fails with [`Error::Placement`](crate::Error::Placement). The
/// client checks each answer, and refuses a bookie that was no candidate or is named twice.
///
/// ```
/// use bursar_client::placement::{Adherence, Bookie, Policy, RackAware, Random, Request};
/// use bursar_client::{BookieId, Result};
///
/// /// Keeps each ledger in the region that its custom metadata names.
/// #[derive(Debug)]
/// struct Resident(RackAware);
///
/// fn is_home(request: &Request, bookie: &Bookie) -> bool {
///     request.custom.get("region").is_none_or(|home| home == bookie.location.top().as_bytes())
/// }
///
/// fn at_home(request: &Request) -> Vec<Bookie> {
///     request.candidates.iter().filter(|bookie| is_home(request, bookie)).cloned().collect()
/// }
///
/// impl Policy for Resident {
///     fn ensemble(&self, request: &Request, random: &mut Random) -> Result<Vec<BookieId>> {
///         self.0.ensemble(&Request { candidates: &at_home(request), ..*request }, random)
///     }
///
///     fn replacement(
///         &self,
///         request: &Request,
///         ensemble: &[Bookie],
///         place: usize,
///         random: &mut Random,
///     ) -> Result<BookieId> {
///         let request = Request { candidates: &at_home(request), ..*request };
///         self.0.replacement(&request, ensemble, place, random)
///     }
///
///     fn adherence(&self, request: &Request, ensemble: &[Bookie]) -> Adherence {
///         if ensemble.iter().all(|bookie| is_home(request, bookie)) {
///             self.0.adherence(request, ensemble)
///         } else {
///             Adherence::Broken
///         }
///     }
/// }
/// ```
pub trait Policy: fmt::Debug + Send + Sync + 'static {
    /// The bookies for a new ledger, in striping order.
    fn ensemble(&self, request: &Request, random: &mut Random) -> Result<Vec<BookieId>>;

    /// A bookie to take the place of `ensemble[place]`.
    fn replacement(
        &self,
        request: &Request,
        ensemble: &[Bookie],
        place: usize,
        random: &mut Random,
    ) -> Result<BookieId>;

    /// How well `ensemble` follows the policy. The request has no candidates.
    fn adherence(&self, request: &Request, ensemble: &[Bookie]) -> Adherence;

    /// The Java policy class that this stands in for. A ledger whose custom metadata asks for a
    /// class other than this one or Pulsar's isolation policy is refused.
    fn java_class(&self) -> Option<&str> {
        None
    }
}

/// The ledger to place, and the bookies to choose from.
#[derive(Clone, Copy, Debug)]
pub struct Request<'a> {
    /// The ledger's sizes.
    pub quorum: Quorum,
    /// Its custom metadata.
    pub custom: &'a BTreeMap<String, Vec<u8>>,
    /// The writable bookies, less those in the ensemble, excluded or outside the ledger's
    /// isolation groups. Those to avoid are offered only once the policy has failed without them,
    /// or fallen short of [`Adherence::Strict`].
    pub candidates: &'a [Bookie],
}

/// What placement knows of a bookie.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Bookie {
    /// Its id.
    pub id: BookieId,
    /// Where it is.
    pub location: Location,
    /// Its chance, relative to bookies that suit equally well. Above zero.
    pub weight: f64,
    /// Whether it has been slow or failing.
    pub avoid: bool,
}

impl Bookie {
    /// A healthy bookie of weight 1.
    pub fn new(id: BookieId, location: Location) -> Self {
        Self { id, location, weight: 1.0, avoid: false }
    }
}

/// How well an ensemble follows a policy, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Adherence {
    /// It falls short of the minimum.
    Broken,
    /// It meets the minimum, but not what is desired.
    Soft,
    /// It meets all that is asked.
    Strict,
}

/// A policy's only source of chance, so that a seed replays its choices.
#[derive(Debug)]
pub struct Random(fastrand::Rng);

impl Random {
    /// The same seed gives the same picks.
    pub fn new(seed: u64) -> Self {
        Self(fastrand::Rng::with_seed(seed))
    }

    /// One of `items`, with a chance in proportion to its weight, unless there is none.
    pub fn pick<T>(
        &mut self,
        items: impl Iterator<Item = T> + Clone,
        weight: impl Fn(&T) -> f64,
    ) -> Option<T> {
        let mut left = self.0.f64() * items.clone().map(|item| weight(&item)).sum::<f64>();
        let mut picked = None;
        for item in items {
            left -= weight(&item);
            picked = Some(item);
            if left < 0.0 {
                break;
            }
        }
        picked
    }
}
