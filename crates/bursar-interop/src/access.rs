//! What a client must be able to do once it is let in, and be refused if it is not. Every ledger
//! here is on one bookie.

use bursar_client::{BookieId, Client, DigestType, Error, LedgerId};
use futures::{StreamExt, TryStreamExt};

use crate::{JavaClient, JavaError, Quorum};

/// Ledgers for a refused client to try its luck on.
#[derive(Clone, Debug)]
pub struct Specimen {
    /// A closed one.
    pub closed: LedgerId,
    /// One whose writer has gone.
    pub open: LedgerId,
    bookie: BookieId,
}

/// From empty to many TLS records.
fn payloads() -> Vec<Vec<u8>> {
    [0, 1, 1024, 16_384, 1 << 20, 5].map(|len| vec![len as u8; len]).into()
}

/// Appends, closes, reads, recovers and asks after the bookie, on both wire versions.
pub async fn assert_round_trip(client: &Client) -> Specimen {
    let write = async || {
        let writer = client.create().quorum(1, 1, 1).await?;
        for payload in payloads() {
            writer.append(payload).await?;
        }
        Ok::<_, Error>(writer)
    };
    let all = async {
        let (closed, abandoned) = (write().await?.close().await?, write().await?);
        for id in [closed.id, abandoned.id()] {
            let entries = client.open(id).recover().await?.read(..).map_ok(|entry| entry.payload);
            assert!(entries.try_collect::<Vec<_>>().await? == payloads(), "ledger {id} differs");
        }
        let bookie = closed.last_fragment().ensemble[0].clone();
        client.bookie_info(&bookie).await?;
        Ok::<_, Error>(Specimen { closed: closed.id, open: write().await?.id(), bookie })
    };
    all.await.expect("the client is served")
}

/// Each call that reaches a bookie must fail with [`Error::AccessDenied`], naming `cause`.
pub async fn assert_every_call_is_denied(client: &Client, specimen: &Specimen, cause: &str) {
    let Specimen { closed, open, bookie } = specimen;
    let append = async || {
        client.create().quorum(1, 1, 1).await?.append("denied").await?;
        Ok(())
    };
    let reader = client.open(*closed).await.expect("opening a closed ledger asks no bookie");
    for (call, outcome) in [
        ("append", append().await),
        ("read", reader.read_entry(0).await.map(drop)),
        ("batch read", reader.read(..).next().await.expect("an outcome").map(drop)),
        ("open", client.open(*open).await.map(drop)),
        ("recover", client.open(*open).recover().await.map(drop)),
        ("bookie info", client.bookie_info(bookie).await.map(drop)),
        ("entry list", client.entries_on(bookie, *closed).await.map(drop)),
    ] {
        let is_named =
            matches!(&outcome, Err(Error::AccessDenied { reason }) if reason.contains(cause));
        assert!(is_named, "{call} should be denied with {cause:?}: {outcome:?}");
    }
}

impl JavaClient {
    /// Appends to a new ledger, recovers it and reads it back. Returns its id.
    pub fn round_trip(&self) -> LedgerId {
        let (ledger, payloads) = (self.create(Quorum(1, 1, 1), DigestType::Crc32c, ""), payloads());
        ledger.append(&payloads);
        let recovered = self.recover(ledger.id, "").expect("the ledger is recovered");
        let read = recovered.read(0..payloads.len() as u64).expect("the ledger is read");
        assert!(read == payloads, "ledger {} differs", ledger.id);
        ledger.id
    }

    /// Appending, reading the `closed` ledger and fencing it must all fail. Returns how.
    pub fn assert_is_refused(&self, closed: LedgerId) -> [JavaError; 3] {
        let appended = self.create(Quorum(1, 1, 1), DigestType::Crc32c, "").try_append(&[vec![1]]);
        let read = self.open(closed, "").expect("opening it asks no bookie").read(0..1);
        let bookie = &self.metadata(closed).fragments[0].bookies[0];
        [appended.error, read.err(), self.fence_on(bookie, closed, "").err()]
            .map(|error| error.expect("a refusal"))
    }
}
