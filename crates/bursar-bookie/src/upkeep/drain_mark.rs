//! Follows the mark with which a drain, from any host, makes this bookie read-only.

use std::sync::Arc;

use bursar_metadata::{BookieId, Metadata, Result};
use bursar_runtime::Watched;
use futures::StreamExt;

/// Whether the mark is set, and the work that keeps that up to date. The first look is made here,
/// so that a restart gives no ledger a chance to be placed on the bookie.
pub(crate) async fn follow(
    metadata: &Metadata,
    bookie: &BookieId,
) -> Result<(Arc<Watched<bool>>, impl Future<Output = ()> + use<>)> {
    let draining = Arc::new(Watched::new(metadata.is_draining(bookie).await?));
    let (mut marks, shown) = (metadata.watch_draining(bookie), draining.clone());
    let following = async move {
        while let Some(mark) = marks.next().await {
            if let Ok(mark) = mark {
                shown.update(|draining| *draining = mark);
            }
        }
    };
    Ok((draining, following))
}
