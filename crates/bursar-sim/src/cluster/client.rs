//! A machine that runs the client library, with every call and result shown to the checkers.

use std::sync::Arc;

use bursar_client::{Client, ClientBuilder, Reader, Result};
use bursar_metadata::backend::memory::MemoryBackend;
use bursar_metadata::{LedgerMetadata, Metadata};
use bursar_protocol::{DigestType, EntryId, LedgerId};
use futures::StreamExt;

use super::{Site, Writer};
use crate::Process;
use crate::check::completes;

/// A cheap handle to a client's process.
#[derive(Clone)]
pub struct ClientNode {
    pub(super) site: Arc<Site>,
    process: Process,
    link: Arc<MemoryBackend>,
    metadata: Metadata,
    client: Client,
}

impl ClientNode {
    /// Every ledger's password.
    pub const PASSWORD: &[u8] = b"simulated";

    pub(super) async fn start(site: &Arc<Site>, machine: &str, builder: ClientBuilder) -> Self {
        let (process, link) = (Process::start(&site.world, &site.network, machine), site.link());
        let metadata = Metadata::open(link.clone(), &process.env()).await.expect("no faults yet");
        let client = builder.with_metadata(metadata.clone(), process.env());
        Self { site: site.clone(), process, link, metadata, client }
    }

    /// Its name on the network.
    pub fn machine(&self) -> &str {
        self.process.machine()
    }

    /// Its process.
    pub fn process(&self) -> &Process {
        &self.process
    }

    /// Its link to the metadata store.
    pub fn link(&self) -> &Arc<MemoryBackend> {
        &self.link
    }

    /// Its metadata session.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// The library's own handle, which no checker watches.
    pub fn unchecked(&self) -> &Client {
        &self.client
    }

    /// Awaits a call, which must complete, and traces its error.
    pub(super) async fn call<T>(
        &self,
        what: String,
        call: impl IntoFuture<Output = Result<T>>,
    ) -> Result<T> {
        let (world, what) = (&self.site.world, format!("{}'s {what}", self.machine()));
        world.trace(format_args!("{what} begins"));
        let outcome = completes(world, &what, call).await;
        outcome.inspect_err(|error| world.trace(format_args!("{what} fails: {error}")))
    }

    /// Creates a ledger, with a digest that the seed picks.
    pub async fn create(&self, ensemble: usize, write: usize, ack: usize) -> Result<Writer> {
        use DigestType::{Crc32, Crc32c, Dummy, Mac};
        let digest = self.site.world.pick(&[Crc32, Crc32c, Dummy, Mac]);
        let create = self.client.create().quorum(ensemble, write, ack).digest(digest);
        let what = format!("creation of a {ensemble}/{write}/{ack} ledger");
        let writer = self.call(what, create.password(Self::PASSWORD)).await?;
        self.site.history.created(writer.id());
        Ok(Writer::new(self.clone(), writer))
    }

    /// Fences and closes a ledger.
    pub async fn recover(&self, ledger: LedgerId) -> Result<LedgerMetadata> {
        let recover = self.client.open(ledger).password(Self::PASSWORD).recover();
        let metadata = self.call(format!("recovery of {ledger}"), recover).await?.metadata();
        self.site.world.record("ledger recovered", ledger);
        self.site.history.reported_closed(&metadata).await;
        Ok(metadata)
    }

    /// Reads a ledger from `first` to its end or LAC, without fencing. Returns the next id.
    pub async fn read(&self, ledger: LedgerId, first: EntryId) -> Result<EntryId> {
        let open = self.client.open(ledger).password(Self::PASSWORD);
        let read = async { self.read_from(&open.await?, first).await };
        self.call(format!("read of {ledger}"), read).await
    }

    async fn read_from(&self, reader: &Reader, first: EntryId) -> Result<EntryId> {
        let (world, ledger) = (&self.site.world, reader.id());
        let known_end = reader.last_confirmed().map_or(0, |last| last + 1);
        let (mut entries, mut next) = (reader.read(first..), first);
        while let Some(entry) = entries.next().await.transpose()? {
            if entry.id != next {
                world.fail(format_args!("a reader of {ledger} got {} for {next}", entry.id));
            }
            self.site.history.read(ledger, entry.id, &entry.payload);
            next += 1;
        }
        if next < known_end {
            world.fail(format_args!("a reader of {ledger} ended at {next}, before {known_end}"));
        }
        Ok(next)
    }

    /// Deletes a ledger.
    pub async fn delete(&self, ledger: LedgerId) -> Result<()> {
        self.site.history.deleting(ledger);
        self.call(format!("deletion of {ledger}"), self.client.delete(ledger)).await?;
        self.site.world.record("ledger deleted", ledger);
        Ok(())
    }

    /// Closes the client, which must then have no socket left.
    pub async fn close(&self) {
        let Site { world, network, .. } = &*self.site;
        completes(world, "closing a client", self.client.close()).await;
        if network.socket_count(self.machine()) > 0 {
            world.fail(format_args!("{} is closed, but has sockets open", self.machine()));
        }
    }
}
