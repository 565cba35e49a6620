//! Which bookies a ledger goes on, and which takes the place of one that fails.
//!
//! A [`Placement`] joins a [`Policy`] with a source of [`Racks`], and goes to
//! [`ClientBuilder::placement`](crate::ClientBuilder::placement).
//!
//! ```
//! use bursar_client::Client;
//! use bursar_client::placement::{DiskWeights, Placement, RackAware, Racks};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let cluster = bursar_local::Cluster::start(3).await?;
//! # let (uri, ids) = (cluster.metadata_uri(), cluster.bookies().map(|(id, _)| id.as_str()));
//! # let [a, b, c] = ids.collect::<Vec<_>>()[..] else { unreachable!() };
//! let placement = Placement::new(RackAware::default().enforced())
//!     .racks(Racks::map([(a, "/east"), (b, "/east"), (c, "/west")]))
//!     .weights(DiskWeights::default());
//! let client = Client::builder().placement(placement).connect(uri).await?;
//!
//! let ledger = client.create().quorum(2, 2, 2).await?.close().await?;
//! assert!(ledger.names(&c.parse()?));
//! # Ok(())
//! # }
//! ```

mod acks;
mod choice;
mod location;
mod placer;
mod policy;
mod pulsar;
mod rack;
mod region;
mod script;
mod search;
mod standing;
#[cfg(test)]
mod tests;
mod weights;
mod zone;

use std::collections::BTreeMap;
use std::sync::Arc;

use self::acks::AckRule;
pub(crate) use self::acks::AckSpread;
pub use self::location::Location;
pub(crate) use self::placer::Placer;
pub use self::policy::{Adherence, Bookie, Policy, Random, Request};
use self::pulsar::Isolation;
pub use self::rack::RackAware;
pub use self::region::RegionAware;
pub use self::script::Script;
pub use self::standing::Standing;
pub use self::weights::DiskWeights;
pub use self::zone::ZoneAware;
use crate::Error;

/// How a client places ledgers. The default is [`RackAware`] with no racks, which is random.
#[derive(Clone, Debug)]
#[must_use]
pub struct Placement {
    policy: Arc<dyn Policy>,
    racks: Racks,
    weights: Option<DiskWeights>,
    isolation: Option<Isolation>,
    acks: Option<AckRule>,
}

impl Default for Placement {
    fn default() -> Self {
        Self::new(RackAware::default())
    }
}

impl Placement {
    /// Places ledgers by `policy`.
    pub fn new(policy: impl Policy) -> Self {
        let racks = Racks::Map(BTreeMap::new());
        Self { policy: Arc::new(policy), racks, weights: None, isolation: None, acks: None }
    }

    /// Where to learn bookies' locations.
    pub fn racks(self, racks: Racks) -> Self {
        Self { racks, ..self }
    }

    /// Favours bookies with more free disk.
    pub fn weights(self, weights: DiskWeights) -> Self {
        Self { weights: Some(weights), ..self }
    }

    /// Keeps ledgers to these groups of Pulsar's `bookies` node, unless their custom metadata
    /// names others. The secondary groups are used when the primary ones have too few bookies.
    pub fn isolation_groups(self, primary: &[&str], secondary: &[&str]) -> Self {
        let owned = |groups: &[&str]| groups.iter().map(|&group| group.to_owned()).collect();
        let isolation = Isolation { primary: owned(primary), secondary: owned(secondary) };
        Self { isolation: Some(isolation), ..self }
    }

    /// Acknowledges an entry only once its ack quorum is reached and it is stored in this many
    /// known racks, or in as many as it has copies.
    pub fn acks_span_racks(self, racks: usize) -> Self {
        Self { acks: Some(AckRule { level: Location::path, domains: racks }), ..self }
    }

    /// As [`Self::acks_span_racks`], for zones or regions.
    pub fn acks_span_zones(self, zones: usize) -> Self {
        Self { acks: Some(AckRule { level: Location::top, domains: zones }), ..self }
    }
}

/// Where a client learns bookies' locations. Bookies do not publish them.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub enum Racks {
    /// Fixed locations, by bookie id or by the host of an id that is `host:port`.
    Map(BTreeMap<String, Location>),
    /// An operator's script.
    Script(Script),
    /// The `bookies` node beside the cluster's root, which `pulsar-admin bookies` edits. Changes
    /// take effect at once.
    Pulsar,
}

impl Racks {
    /// A [`Racks::Map`] of these pairs.
    pub fn map(pairs: impl IntoIterator<Item = (impl Into<String>, impl Into<Location>)>) -> Self {
        Self::Map(pairs.into_iter().map(|(key, location)| (key.into(), location.into())).collect())
    }
}

/// The error for when no choice lets every write set do what is `wanted`.
fn unmet(request: &Request, wanted: &str) -> Error {
    let known = request.candidates.iter().filter(|bookie| bookie.location.is_known()).count();
    let (ensemble, write) = (request.quorum.ensemble, request.quorum.write);
    Error::Placement {
        reason: format!(
            "every {write} neighbours in an ensemble of {ensemble} must {wanted}, and of the {} \
             bookies to choose from, {known} have a known location",
            request.candidates.len()
        ),
    }
}
