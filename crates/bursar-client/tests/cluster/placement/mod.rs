mod pulsar;
mod weights;

use std::time::Duration;

use bursar_client::placement::{
    Adherence, Bookie, Placement, Policy, RackAware, Racks, Random, Request, Script,
};
use bursar_client::{AppendError, BookieId, Client, Error, ErrorKind, Result};
use bursar_local::Cluster;

use crate::support::*;

async fn cluster_of(bookies: usize) -> (Cluster, Vec<BookieId>) {
    let cluster = Cluster::start(bookies).await.unwrap();
    let ids = cluster.bookies().map(|(id, _)| id.clone()).collect();
    (cluster, ids)
}

fn racks(ids: &[BookieId], racks: &[&str]) -> Racks {
    Racks::map(ids.iter().map(BookieId::as_str).zip(racks.iter().copied()))
}

async fn connect(cluster: &Cluster, placement: Placement) -> Client {
    Client::builder().placement(placement).connect(cluster.metadata_uri()).await.unwrap()
}

/// The ensemble of a new ledger, sorted.
async fn place(client: &Client, size: usize) -> Result<Vec<BookieId>> {
    let mut ledger = client.create().quorum(size, size, 1).await?.close().await?;
    Ok(sorted(&ledger.fragments.remove(0).ensemble))
}

fn sorted(ids: &[BookieId]) -> Vec<BookieId> {
    let mut ids = ids.to_vec();
    ids.sort();
    ids
}

#[tokio::test]
async fn a_writers_replacement_stays_in_the_failed_bookies_rack() {
    let (mut cluster, ids) = cluster_of(6).await;
    let racks = racks(&ids, &["/a", "/a", "/b", "/b", "/b", "/b"]);
    let client =
        connect(&cluster, Placement::new(RackAware::default().near("/a")).racks(racks)).await;
    let writer = client.create().quorum(2, 2, 2).await.unwrap();
    append(&writer, 0..10).await;
    let first = stored_ledger(&cluster, writer.id()).await.fragments.remove(0).ensemble;
    let failing = number(&cluster, &first[0]);
    cluster.kill(failing).await;
    append(&writer, 10..20).await;

    let ledger = writer.close().await.unwrap();
    let last = &ledger.last_fragment().ensemble;
    assert_eq!(*last, [ids[1 - failing].clone(), first[1].clone()]);
    assert_eq!(client.adherence(&ledger, last).await, Ok(Adherence::Strict));
    assert_eq!(client.adherence(&ledger, &ids[2..4]).await, Ok(Adherence::Broken));
    assert!(client.choose_replacement(&ledger, last, 2, &[]).await.is_err());
}

#[tokio::test]
async fn an_enforced_policy_refuses_until_a_second_rack_is_back() {
    let (mut cluster, ids) = cluster_of(4).await;
    let racks = racks(&ids, &["/a", "/a", "/b"]);
    let client =
        connect(&cluster, Placement::new(RackAware::default().enforced()).racks(racks)).await;
    cluster.kill(2).await;
    let refusal = place(&client, 2).await.unwrap_err();
    assert_eq!(refusal.kind(), ErrorKind::Unavailable);
    assert!(refusal.to_string().contains("must span 2 racks"), "{refusal}");
    cluster.restart(2).await.unwrap();
    assert_eq!(place(&client, 3).await, Ok(sorted(&ids[..3])));
}

#[tokio::test]
async fn an_entry_in_one_rack_only_is_not_acknowledged_when_acks_must_span_two() {
    let (mut cluster, ids) = cluster_of(4).await;
    let placement = Placement::default().racks(racks(&ids, &["/a", "/a", "/a", "/b"]));
    let placement = placement.acks_span_racks(2);
    append(&connect(&cluster, placement.clone()).await.create().await.unwrap(), 0..10).await;

    let builder = Client::builder().placement(placement).append_timeout(Duration::from_secs(1));
    let client = builder.connect(cluster.metadata_uri()).await.unwrap();
    let writer = client.create().quorum(3, 3, 2).await.unwrap();
    cluster.kill(3).await;
    let outcome = writer.append("in one rack").await;
    assert!(matches!(outcome, Err(AppendError::OutcomeUnknown(_))), "{outcome:?}");
    assert_eq!(stored_ledger(&cluster, writer.id()).await.fragments.len(), 1);
    assert!(matches!(place(&client, 3).await, Err(Error::Placement { .. })));
}

#[tokio::test]
async fn a_script_is_asked_about_each_bookie_once_in_runs_of_bounded_size() {
    let (cluster, ids) = cluster_of(4).await;
    let program = cluster.directory().join("rack script");
    let script = Racks::Script(Script::new(&program).max_arguments(3));
    let client =
        connect(&cluster, Placement::new(RackAware::default().enforced()).racks(script)).await;
    let missing = place(&client, 2).await.unwrap_err();
    assert!(missing.to_string().contains("cannot run the rack script"), "{missing}");

    let source = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/cluster/placement/racks.sh");
    std::os::unix::fs::symlink(source, &program).unwrap();
    let rest = &sorted(&ids)[1..3];
    for _ in 0..10 {
        let ensemble = place(&client, 2).await.unwrap();
        assert_ne!(rest.contains(&ensemble[0]), rest.contains(&ensemble[1]));
    }
    let runs = std::fs::read_to_string(program.with_extension("runs")).unwrap();
    assert_eq!(runs, "127.0.0.1 127.0.0.1 127.0.0.1\n127.0.0.1\n");
}

/// Gives whatever its function makes of the request.
struct Scripted<F>(F);

impl<F> std::fmt::Debug for Scripted<F> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Scripted")
    }
}

impl<F: Fn(&Request) -> Vec<BookieId> + Send + Sync + 'static> Policy for Scripted<F> {
    fn ensemble(&self, request: &Request, _: &mut Random) -> Result<Vec<BookieId>> {
        Ok(self.0(request))
    }

    fn replacement(
        &self,
        request: &Request,
        _: &[Bookie],
        _: usize,
        _: &mut Random,
    ) -> Result<BookieId> {
        Ok(self.0(request).remove(0))
    }

    fn adherence(&self, _: &Request, _: &[Bookie]) -> Adherence {
        Adherence::Strict
    }

    fn java_class(&self) -> Option<&str> {
        Some("com.example.Scripted")
    }
}

#[tokio::test]
async fn a_policys_answer_must_be_enough_different_candidates() {
    let (cluster, ids) = cluster_of(3).await;
    let answering = async |answer: &[&BookieId]| {
        let answer: Vec<_> = answer.iter().map(|&id| id.clone()).collect();
        connect(&cluster, Placement::new(Scripted(move |_: &Request| answer.clone()))).await
    };
    let stranger = "stranger".parse().unwrap();
    for bad in [&[&ids[0]][..], &[&ids[0], &ids[0]], &[&ids[0], &stranger]] {
        let outcome = place(&answering(bad).await, 2).await;
        assert!(matches!(outcome, Err(Error::InvalidPlacement { .. })), "{outcome:?}");
    }
    let client = answering(&[&ids[1], &ids[0]]).await;
    let ledger = client.create().quorum(2, 2, 2).await.unwrap().close().await.unwrap();
    let ensemble = &ledger.fragments[0].ensemble;
    assert_eq!(*ensemble, [ids[1].clone(), ids[0].clone()]);
    let member_again = client.choose_replacement(&ledger, ensemble, 1, &[]).await;
    assert!(matches!(member_again, Err(Error::InvalidPlacement { .. })), "{member_again:?}");
}
