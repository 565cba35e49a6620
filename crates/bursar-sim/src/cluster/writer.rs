//! A ledger's writer, with every entry and receipt shown to the checkers.

use bursar_client::{AppendError, Receipt, Result};
use bursar_metadata::LedgerMetadata;
use bursar_protocol::{EntryId, LedgerId};
use bursar_runtime::Host;
use futures::FutureExt;
use futures::future::Shared;
use tokio::task::unconstrained;

use super::ClientNode;
use crate::check::completes;

/// The outcome of one entry. The checkers see it whether or not it is awaited.
pub type Append = Shared<Receipt>;

/// Writes [`payload`](crate::payload)s to one ledger.
pub struct Writer {
    node: ClientNode,
    writer: bursar_client::Writer,
    latest: Option<Append>,
}

impl Writer {
    pub(super) fn new(node: ClientNode, writer: bursar_client::Writer) -> Self {
        Self { node, writer, latest: None }
    }

    /// The ledger's id.
    pub fn id(&self) -> LedgerId {
        self.writer.id()
    }

    /// Sends the next entry, of `len` bytes, once there is room. Not safe to cancel.
    pub async fn send(&mut self, len: usize) -> Result<Append, AppendError> {
        let (site, ledger) = (self.node.site.clone(), self.id());
        let (entry, payload) = site.history.sending(ledger, len);
        let what = format!("the append of {ledger}:{entry}");
        let receipt = completes(&site.world, &what, self.writer.send(payload)).await;
        let append = receipt.inspect_err(|_| site.history.refused(ledger))?.shared();
        let (watched, previous) = (append.clone(), self.latest.replace(append.clone()));
        self.node.process().spawn(Box::pin(async move {
            let outcome = completes(&site.world, &what, watched).await;
            let previous = previous.map(|previous| unconstrained(previous).now_or_never());
            match (outcome, previous) {
                (Ok(id), None | Some(Some(Ok(_)))) if id == entry => {
                    site.history.acknowledged(ledger, entry).await;
                }
                (Ok(_), _) => site.world.fail(format_args!("{what} succeeded out of order")),
                (Err(error), _) => {
                    site.world.record("append failed", format_args!("{ledger}:{entry} {error:?}"));
                    if let AppendError::NotWritten(_) = error {
                        site.history.disowned(ledger, entry);
                    }
                }
            }
        }));
        Ok(append)
    }

    /// Sends the next entry and waits for its outcome.
    pub async fn append(&mut self, len: usize) -> Result<EntryId, AppendError> {
        self.send(len).await?.await
    }

    /// Closes the ledger.
    pub async fn close(self) -> Result<LedgerMetadata> {
        let Self { node, writer, .. } = self;
        let metadata = node.call(format!("close of {}", writer.id()), writer.close()).await?;
        node.site.world.record("ledger closed by its writer", metadata.id);
        node.site.history.reported_closed(&metadata).await;
        Ok(metadata)
    }
}
