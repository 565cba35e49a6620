//! Writes a ledger, reads it back and deletes it, to see that bookies work.

use std::time::Duration;

use bursar_client::{CreateLedger, DigestType, LedgerMetadata, Quorum, Writer};
use bursar_metadata::BookieId;
use bursar_protocol::LedgerId;
use futures::TryStreamExt;
use tokio::time::timeout;

use crate::{Admin, Error, Result};

fn payload(entry: u64) -> String {
    format!("entry-{entry}")
}

impl Admin {
    /// Checks that one bookie stores entries and returns them, within `patience` for each of the
    /// two. A read-only bookie fails.
    pub async fn check_sanity(
        &self,
        bookie: &BookieId,
        entries: u64,
        patience: Duration,
    ) -> Result<()> {
        let registry = self.metadata.bookies().await?;
        if !registry.writable.contains(bookie) {
            let state =
                if registry.read_only.contains(bookie) { "read-only" } else { "not running" };
            return Err(Error::Failed(format!("bookie {bookie} is {state}; see its log")));
        }
        let create = self.client.create().quorum(1, 1, 1).bookies([bookie.clone()]);
        let ledger = self.try_out(create.digest(DigestType::Mac), entries, patience).await?;
        if ledger.fragments.iter().any(|fragment| fragment.ensemble[0] != *bookie) {
            return Err(Error::Failed(format!("bookie {bookie} failed an add; see its log")));
        }
        Ok(())
    }

    /// Checks that the cluster takes a ledger with this quorum and returns it, and gives the id
    /// that the ledger had.
    pub async fn simple_test(&self, quorum: Quorum, entries: u64) -> Result<LedgerId> {
        let create = self.client.create().quorum(quorum.ensemble, quorum.write, quorum.ack);
        Ok(self.try_out(create, entries, Duration::MAX).await?.id)
    }

    async fn try_out(
        &self,
        create: CreateLedger,
        entries: u64,
        patience: Duration,
    ) -> Result<LedgerMetadata> {
        let late = |what| Error::Failed(format!("{what} took over {patience:?}; check the disks"));
        let writer = create.await?;
        let id = writer.id();
        let outcome = async {
            let written = timeout(patience, write(writer, entries)).await;
            let ledger = written.map_err(|_| late("writing"))??;
            timeout(patience, self.read_back(id, entries)).await.map_err(|_| late("reading"))??;
            Result::<_>::Ok(ledger)
        };
        let (outcome, deleted) = (outcome.await, self.client.delete(id).await);
        let ledger = outcome?;
        Ok(deleted.map(|_| ledger)?)
    }

    async fn read_back(&self, id: LedgerId, entries: u64) -> Result<()> {
        let (mut found, mut good) = (self.client.open(id).await?.read(0..), 0);
        while found.try_next().await?.is_some_and(|entry| entry.payload == payload(good)) {
            good += 1;
        }
        if good != entries {
            return Err(Error::Failed(format!("entry {good} did not come back as it was written")));
        }
        Ok(())
    }
}

async fn write(writer: Writer, entries: u64) -> Result<LedgerMetadata> {
    for entry in 0..entries {
        drop(writer.send(payload(entry)).await?);
    }
    Ok(writer.close().await?)
}
