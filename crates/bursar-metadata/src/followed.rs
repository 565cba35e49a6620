//! Values that are read often and change rarely.

use std::fmt;
use std::sync::Arc;

use futures::FutureExt;
use futures::future::BoxFuture;
use tokio::sync::Mutex;
use tokio::task::unconstrained;

use crate::backend::{Aspect, Change};
use crate::{Error, Metadata, Result};

/// Where Pulsar keeps its bookies' groups and racks.
const PULSAR_BOOKIES: &str = "../bookies";

/// A value in the store that is read again only after its watch has fired. It runs no task, and
/// costs nothing until first used.
pub struct Followed<T> {
    metadata: Metadata,
    keys: &'static [&'static str],
    aspect: Aspect,
    read: fn(&Metadata) -> BoxFuture<'_, Result<T>>,
    cached: Mutex<Option<(Arc<T>, Change)>>,
}

impl<T> Followed<T> {
    pub(crate) fn new(
        metadata: &Metadata,
        keys: &'static [&'static str],
        aspect: Aspect,
        read: fn(&Metadata) -> BoxFuture<'_, Result<T>>,
    ) -> Self {
        Self { metadata: metadata.clone(), keys, aspect, read, cached: Mutex::default() }
    }

    /// The value, short of changes whose news is still on its way.
    pub async fn latest(&self) -> Result<Arc<T>> {
        let Self { metadata, keys, aspect, read, .. } = self;
        if metadata.backend.polls_watches() {
            return read(metadata).await.map(Arc::new);
        }
        // Callers that queue behind a read must not each wait out a deadline of their own.
        let mut cached = tokio::time::timeout(metadata.shared.request_timeout, self.cached.lock())
            .await
            .map_err(|_| Error::Unreachable(metadata.location().to_owned()))?;
        if let Some((value, change)) = &mut *cached
            && unconstrained(change).now_or_never().is_none()
        {
            return Ok(Arc::clone(value));
        }
        *cached = None;
        let change = metadata.any_change(keys, *aspect).await?;
        let value = Arc::new(read(metadata).await?);
        *cached = Some((Arc::clone(&value), change));
        Ok(value)
    }
}

impl<T> fmt::Debug for Followed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Followed").field(&self.keys).finish()
    }
}

impl Metadata {
    /// Follows the JSON in Pulsar's `bookies` node, which sits beside the cluster's root. It is
    /// empty while there is no such node.
    pub fn follow_pulsar_bookies(&self) -> Followed<Vec<u8>> {
        Followed::new(self, &[PULSAR_BOOKIES], Aspect::Value, |metadata| {
            Box::pin(async {
                let node = metadata.get_up_to_date(PULSAR_BOOKIES).await?;
                Ok(node.map(|node| node.value).unwrap_or_default())
            })
        })
    }
}
