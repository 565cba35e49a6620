//! Metadata changes that are applied, but whose replies never arrive.

use std::time::Duration;

use bursar_metadata::{Error, LedgerMetadata, LedgerState};
use bursar_protocol::LedgerId;
use bursar_sim::{ClientNode, Cluster};
use futures::join;

use crate::probe::{description, open_ledger};
use crate::script::*;

/// Runs `call`, and breaks the client's link while the reply to its change is on the way.
async fn losing_the_reply<T>(
    cluster: &Cluster,
    client: &ClientNode,
    ledger: LedgerId,
    is_applied: impl Fn(Option<&LedgerMetadata>) -> bool,
    call: impl Future<Output = T>,
) -> T {
    client.link().set_latency(Duration::from_millis(10));
    let loss = async {
        until_stored(cluster, ledger, is_applied).await;
        client.link().set_disconnected(true);
        settle().await;
        client.link().set_disconnected(false);
    };
    join!(call, loss).0
}

#[test]
fn a_creator_recognises_its_own_ledger_after_a_lost_reply() {
    play(3, async |cluster| {
        let (client, ledger) = (cluster.client().await, open_ledger(cluster).await + 1);
        let create = client.create(3, 3, 2);
        let created = losing_the_reply(cluster, &client, ledger, |it| it.is_some(), create).await;
        let mut writer = created.unwrap();
        assert_eq!(writer.id(), ledger, "the first ledger was left behind");
        writer.append(100).await.unwrap();
        writer.close().await.unwrap();
    });
}

#[test]
fn of_two_creators_of_one_id_who_both_lose_the_reply_exactly_one_wins() {
    play(1, async |cluster| {
        let (one, other) = (cluster.client().await, cluster.client().await);
        // They ask for the very same ledger, in the same millisecond.
        let create = async |client: &ClientNode| {
            client.link().lose_replies(1);
            let mut wanted = description(cluster);
            wanted.id = 77;
            client.metadata().create_ledger_with_id(wanted).await.map(|created| created.value)
        };
        let (won, lost) = match join!(create(&one), create(&other)) {
            (Ok(won), lost) | (lost, Ok(won)) => (won, lost),
            neither => panic!("{neither:?}"),
        };
        assert_eq!(lost, Err(Error::Exists));
        assert_eq!(stored(cluster, 77).await, won);
    });
}

#[test]
fn an_update_whose_reply_is_lost_is_no_conflict_but_a_rivals_is() {
    play(1, async |cluster| {
        let (client, ledger) = (cluster.client().await, open_ledger(cluster).await);
        let mut first = client.metadata().ledger(ledger).await.unwrap().unwrap();
        first.value.state = LedgerState::InRecovery;
        client.link().lose_replies(1);
        let version = client.metadata().update_ledger(&first.value, first.version).await.unwrap();
        let latest = cluster.metadata().ledger_up_to_date(ledger).await.unwrap().unwrap();
        assert_eq!((latest.version, &latest.value), (version, &first.value));

        first.value.state = LedgerState::Closed { last_entry: None, length: 0 };
        client.link().lose_replies(1);
        let outdated = client.metadata().update_ledger(&first.value, first.version).await;
        assert_eq!(outdated, Err(Error::Conflict));
    });
}

#[test]
fn a_writer_carries_on_after_losing_the_replies_to_an_ensemble_change_and_a_close() {
    play(4, async |cluster| {
        let client = cluster.client().await;
        let mut writer = client.create(3, 3, 3).await.unwrap();
        let ledger = writer.id();
        writer.append(100).await.unwrap();
        ensemble::<3>(cluster, ledger).await[0].kill();

        let is_changed = |it: Option<&LedgerMetadata>| it.unwrap().fragments.len() == 2;
        losing_the_reply(cluster, &client, ledger, is_changed, writer.append(100)).await.unwrap();
        let is_closed = |it: Option<&LedgerMetadata>| it.unwrap().state != LedgerState::Open;
        let closed = losing_the_reply(cluster, &client, ledger, is_closed, writer.close()).await;
        let closed = closed.unwrap();
        assert_eq!((last_entry(&closed), closed.fragments.len()), (Some(1), 2));
    });
}

#[test]
fn a_deletion_whose_reply_is_lost_is_reported_as_done() {
    play(1, async |cluster| {
        let (client, ledger) = (cluster.client().await, open_ledger(cluster).await);
        let delete = client.metadata().delete_ledger(ledger);
        let existed = losing_the_reply(cluster, &client, ledger, |it| it.is_none(), delete).await;
        assert_eq!(existed, Ok(true));
    });
}
