//! Listing every ledger, a few directories at a time.

use bursar_protocol::LedgerId;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryFutureExt, TryStreamExt, future};

use crate::backend::child_key;
use crate::layout::{Layout, Shape, numbered};
use crate::{Metadata, Result};

/// How many directories of each level are fetched ahead. One holds up to 10,000 names.
const PREFETCH: usize = 16;

/// A directory's key, and the leading digits of the ids under it.
type Directory = (String, u64);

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
            // Under a root that has vanished, every directory looks empty.
            let check = async move { metadata.check_cluster().await.map(|_| stream::empty()) };
            Ok(stream::iter(shapes).flatten().chain(check.try_flatten_stream()))
        };
        stream::try_unfold(ids.try_flatten_stream().boxed(), |mut ids| async move {
            Ok(ids.try_next().await?.map(|id| (id, ids)))
        })
        .fuse()
        .boxed()
    }

    fn ids_of_shape(&self, layout: Layout, shape: Shape) -> BoxStream<'static, Result<LedgerId>> {
        let mut level = stream::iter([Ok((String::new(), 0))]).boxed();
        for (depth, &width) in shape.iter().enumerate() {
            let prefix = if depth + 1 == shape.len() { "L" } else { "" };
            let metadata = self.clone();
            level = level
                .map(move |directory| metadata.clone().numbered_children(directory, prefix, width))
                .buffered(PREFETCH)
                .try_flatten()
                .boxed();
        }
        // A key that a look-up of its id would not find is no ledger.
        let is_ledger = move |id: &LedgerId| future::ready(layout.shape_of(*id) == Some(shape));
        level.map_ok(|(_, id)| id).try_filter(is_ledger).boxed()
    }

    async fn numbered_children(
        self,
        directory: Result<Directory>,
        prefix: &'static str,
        width: usize,
    ) -> Result<BoxStream<'static, Result<Directory>>> {
        let (key, digits) = directory?;
        let names = self.retry(|| self.backend.children(&key)).await?;
        let children = names.into_iter().filter_map(move |name| {
            let digits = digits * 10_u64.pow(width as u32) + numbered(&name, prefix, width)?;
            Some(Ok((child_key(&key, &name), digits)))
        });
        Ok(stream::iter(children).boxed())
    }
}
