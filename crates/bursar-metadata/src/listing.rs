//! Listing ledgers, a few directories at a time.

use bursar_protocol::LedgerId;
use futures::stream::{self, BoxStream};
use futures::{Stream, StreamExt, TryFutureExt, TryStreamExt, future};

use crate::backend::child_key;
use crate::layout::{Layout, Shape, numbered};
use crate::{LedgerMetadata, Metadata, Result};

/// How many directories of each level are fetched ahead. One holds up to 10,000 names.
const PREFETCH: usize = 16;

/// How many keys one request reads.
pub(crate) const KEYS_PER_READ: usize = 1000;

/// A directory's key, and the leading digits of the ids under it.
type Directory = (String, u64);

pub(crate) type Ids = BoxStream<'static, Result<LedgerId>>;

pub(crate) fn pages(ids: Ids) -> impl Stream<Item = Result<Vec<LedgerId>>> {
    ids.try_chunks(KEYS_PER_READ).map_err(|error| error.1)
}

impl Metadata {
    /// Every ledger's id, rising, fetched as the stream is read. Ledgers created or deleted
    /// meanwhile may or may not be in it. An error is the last item: a stream that ends without
    /// one was complete.
    pub fn list_ledgers(&self) -> BoxStream<'static, Result<LedgerId>> {
        let metadata = self.clone();
        let ids = async move {
            let layout = metadata.cluster().await?.layout;
            let shapes: Vec<_> =
                layout.shapes().iter().map(|shape| metadata.ids_of_shape(layout, shape)).collect();
            Ok(stream::iter(shapes).flatten())
        };
        self.whole_or_failed(ids.try_flatten_stream().boxed())
    }

    /// Every ledger's metadata, with the guarantees of [`Self::list_ledgers`]. An inner error
    /// concerns that ledger alone.
    pub fn scan_ledgers(&self) -> BoxStream<'static, Result<(LedgerId, Result<LedgerMetadata>)>> {
        let metadata = self.clone();
        let read = move |ids: Vec<LedgerId>| {
            let metadata = metadata.clone();
            async move {
                let found = metadata.ledgers_up_to_date(&ids).await?;
                let found = ids.into_iter().zip(found);
                Ok(stream::iter(found.filter_map(|(id, found)| Some(Ok((id, found.transpose()?))))))
            }
        };
        pages(self.list_ledgers()).and_then(read).try_flatten().boxed()
    }

    /// Ends `ids` at its first error, or with one if the cluster has gone.
    pub(crate) fn whole_or_failed(&self, ids: Ids) -> Ids {
        let metadata = self.clone();
        // Under a root that has vanished, every directory looks empty.
        let check = async move { metadata.check_cluster().await.map(|_| stream::empty()) };
        stream::try_unfold(ids.chain(check.try_flatten_stream()).boxed(), |mut ids| async move {
            Ok(ids.try_next().await?.map(|id| (id, ids)))
        })
        .fuse()
        .boxed()
    }

    fn ids_of_shape(&self, layout: Layout, shape: Shape) -> Ids {
        let ids = self.walk("", shape.len(), move |depth, digits, name| {
            let prefix = if depth + 1 == shape.len() { "L" } else { "" };
            Some(digits * 10_u64.pow(shape[depth] as u32) + numbered(name, prefix, shape[depth])?)
        });
        // A key that a look-up of its id would not find is no ledger.
        ids.try_filter(move |id| future::ready(layout.shape_of(*id) == Some(shape))).boxed()
    }

    /// The ids of the keys `levels` below `top`, in the order of their names. `extend` is given a
    /// name's depth, the digits so far and the name, and adds its digits or passes over it.
    pub(crate) fn walk(
        &self,
        top: &str,
        levels: usize,
        extend: impl Fn(usize, u64, &str) -> Option<u64> + Copy + Send + 'static,
    ) -> Ids {
        let mut level = stream::iter([Ok((top.to_owned(), 0))]).boxed();
        for depth in 0..levels {
            let metadata = self.clone();
            let children = move |directory: Result<Directory>| {
                let metadata = metadata.clone();
                async move {
                    let (key, digits) = directory?;
                    let names = metadata.retry(|| metadata.backend.children(&key)).await?;
                    let children = names.into_iter().filter_map(move |name| {
                        let digits = extend(depth, digits, &name)?;
                        let is_leaf = depth + 1 == levels;
                        Some(Ok((if is_leaf { name } else { child_key(&key, &name) }, digits)))
                    });
                    Result::<_>::Ok(stream::iter(children))
                }
            };
            level = level.map(children).buffered(PREFETCH).try_flatten().boxed();
        }
        level.map_ok(|(_, id)| id).boxed()
    }
}
