//! Which bookies are alive, and where they listen.

use std::net::IpAddr;

use futures::stream::BoxStream;

use crate::backend::{Aspect, NewKey, Node, child_key};
use crate::bookie::BOOKIE_PROTOCOL;
use crate::{BookieAddress, BookieId, Endpoint, Error, Followed, Metadata, Result, SessionId};

const WRITABLE: &str = "available";
pub(crate) const READ_ONLY: &str = "available/readonly";

/// The live bookies, each list sorted. A bookie is in both for a moment as it changes mode.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Registry {
    /// Those that take new ledgers.
    pub writable: Vec<BookieId>,
    /// Those that only serve reads.
    pub read_only: Vec<BookieId>,
}

impl Registry {
    /// Whether `bookie` is alive, in either mode.
    pub fn contains(&self, bookie: &BookieId) -> bool {
        self.writable.binary_search(bookie).is_ok() || self.read_only.binary_search(bookie).is_ok()
    }
}

/// A bookie's writable key, then its read-only one.
fn registration_keys(bookie: &BookieId) -> [String; 2] {
    [WRITABLE, READ_ONLY].map(|parent| child_key(parent, bookie.as_str()))
}

impl Metadata {
    /// Registers a bookie until `session` ends, or changes its mode or address.
    ///
    /// A registration left by a session in `take_over` is replaced. Any other session's gives
    /// [`Error::Taken`] at once. If `session` is over, the error is [`Error::SessionEnded`].
    pub async fn register_bookie(
        &self,
        session: SessionId,
        bookie: &BookieId,
        address: &BookieAddress,
        read_only: bool,
        take_over: &[SessionId],
    ) -> Result<()> {
        let mut keys = registration_keys(bookie);
        if read_only {
            keys.reverse();
        }
        let [key, other_key] = &keys;
        let new =
            [NewKey { key: key.clone(), value: address.to_service_info(), owner: Some(session) }];
        let is_foreign = |node: &Node| {
            node.owner.is_none_or(|owner| owner != session && !take_over.contains(&owner))
        };
        // A step looks before it acts, so that no delete is repeated on another's registration.
        // The new key comes before the old one goes, so that the bookie never seems lost.
        let step = || async {
            let [node, other_node] = self.registrations(&keys).await?;
            if self.backend.session().await? != session {
                return Err(Error::SessionEnded);
            }
            if node.iter().chain(&other_node).any(is_foreign) {
                return Err(Error::Taken(bookie.clone()));
            }
            match node {
                Some(node) if node.owner != Some(session) => {
                    self.backend.delete(key, Some(node.version)).await?;
                    self.backend.create(&new).await?;
                }
                Some(node) if node.value != new[0].value => {
                    self.backend.put(key, &new[0].value, node.version).await?;
                }
                Some(_) => {}
                None => drop(self.backend.create(&new).await?),
            }
            match other_node {
                Some(node) => self.backend.delete(other_key, Some(node.version)).await,
                None => Ok(()),
            }
        };
        self.retry_races(step).await
    }

    /// Withdraws a bookie's registration, if the live session owns it.
    pub async fn unregister_bookie(&self, bookie: &BookieId) -> Result<()> {
        let keys = registration_keys(bookie);
        let step = || async {
            let session = self.backend.session().await?;
            for (key, node) in keys.iter().zip(self.registrations(&keys).await?) {
                if let Some(node) = node.filter(|node| node.owner == Some(session)) {
                    self.backend.delete(key, Some(node.version)).await?;
                }
            }
            Ok(())
        };
        self.retry_races(step).await
    }

    async fn registrations(&self, keys: &[String; 2]) -> Result<[Option<Node>; 2]> {
        let mut nodes = self.get_all_up_to_date(keys.to_vec()).await?;
        Ok([nodes.remove(0)?, nodes.remove(0)?])
    }

    /// Where a bookie listens, up to date. Without a registration that says, an id of the form
    /// `host:port` is taken at its word.
    pub async fn bookie_address(&self, bookie: &BookieId) -> Result<BookieAddress> {
        self.endpoint(bookie, BOOKIE_PROTOCOL)
            .await?
            .or_else(|| bookie.as_address())
            .ok_or_else(|| Error::NotRegistered(bookie.clone()))
    }

    /// Where a bookie serves plain HTTP, if its registration says.
    pub async fn bookie_http_address(&self, bookie: &BookieId) -> Result<Option<BookieAddress>> {
        let Some(mut address) = self.endpoint(bookie, "http").await? else { return Ok(None) };
        // Java publishes the address that it binds.
        if address.host.parse().is_ok_and(|ip: IpAddr| ip.is_unspecified()) {
            address.host = self.bookie_address(bookie).await?.host;
        }
        Ok(Some(address))
    }

    async fn endpoint(&self, bookie: &BookieId, protocol: &str) -> Result<Option<BookieAddress>> {
        let [writable, read_only] = self.registrations(&registration_keys(bookie)).await?;
        let info = writable.or(read_only).map(|node| node.value).unwrap_or_default();
        BookieAddress::from_service_info(&info, protocol)
            .map_err(|reason| Error::corrupt(format!("the registration of {bookie}"), reason))
    }

    /// Every bookie that has a cookie, alive or not, up to date and sorted.
    pub async fn known_bookies(&self) -> Result<Vec<BookieId>> {
        self.bookies_under("cookies").await
    }

    /// This leaves out `readonly`, which is no bookie's id.
    pub(crate) async fn bookies_under(&self, key: &str) -> Result<Vec<BookieId>> {
        let names = self.retry(|| self.backend.children(key)).await?;
        Ok(names.iter().filter_map(|name| name.parse().ok()).collect())
    }

    /// The services that a registered bookie announces, up to date.
    pub async fn bookie_endpoints(&self, bookie: &BookieId) -> Result<Vec<Endpoint>> {
        let [writable, read_only] = self.registrations(&registration_keys(bookie)).await?;
        let node = writable.or(read_only).ok_or_else(|| Error::NotRegistered(bookie.clone()))?;
        Endpoint::all_in(&node.value)
            .map_err(|reason| Error::corrupt(format!("the registration of {bookie}"), reason))
    }

    /// The bookies that take new ledgers, up to date and sorted.
    pub async fn writable_bookies(&self) -> Result<Vec<BookieId>> {
        Ok(self.bookies().await?.writable)
    }

    /// Follows [`Self::writable_bookies`].
    pub fn follow_writable_bookies(&self) -> Followed<Vec<BookieId>> {
        Followed::new(self, &[WRITABLE], Aspect::Children, |metadata| {
            Box::pin(metadata.writable_bookies())
        })
    }

    /// The live bookies, up to date.
    pub async fn bookies(&self) -> Result<Registry> {
        let list = |key| self.bookies_under(key);
        // A bookie that changes its mode between two of these is in the third.
        let mut writable: Vec<BookieId> = list(WRITABLE).await?;
        let read_only = list(READ_ONLY).await?;
        let (again, _): (Vec<BookieId>, _) =
            futures::try_join!(list(WRITABLE), self.check_cluster())?;
        writable.extend(again);
        writable.sort_unstable();
        writable.dedup();
        Ok(Registry { writable, read_only })
    }

    /// Follows [`Self::bookies`].
    pub fn follow_bookies(&self) -> Followed<Registry> {
        Followed::new(self, &[WRITABLE, READ_ONLY], Aspect::Children, |metadata| {
            Box::pin(metadata.bookies())
        })
    }

    /// The live bookies now and after each change. A slow consumer gets only the latest. The
    /// stream goes on after an error, and ends with [`Self::close`].
    pub fn watch_bookies(&self) -> BoxStream<'static, Result<Registry>> {
        self.watch(
            Aspect::Children,
            |_| Ok(vec![WRITABLE.to_owned(), READ_ONLY.to_owned()]),
            |metadata| async move { metadata.bookies().await },
        )
    }
}
