//! Lost replies, outages, lagging servers and expired sessions, on a paused clock.

use std::time::Duration;

use bursar_metadata::conformance::{bookie, sample_ledger, sample_ledger_with_id, watch_until};
use bursar_metadata::{BookieAddress, Cookie, Error, Format, LedgerMetadata, LedgerState};
use futures::{StreamExt, TryStreamExt};
use tokio::time::sleep;

use crate::{join, memory_store};

const LATENCY: Duration = Duration::from_secs(1);

fn closed(ledger: &LedgerMetadata, length: u64) -> LedgerMetadata {
    let mut ledger = ledger.clone();
    ledger.state = LedgerState::Closed { last_entry: Some(0), length };
    ledger
}

fn address() -> BookieAddress {
    BookieAddress { host: "host".to_owned(), port: 1 }
}

#[tokio::test(start_paused = true)]
async fn a_create_whose_reply_is_lost_makes_one_ledger() {
    for format in [Format::V1, Format::V2, Format::V3] {
        let (metadata, faults) = join(&memory_store()).await;
        metadata.create_ledger(sample_ledger()).await.unwrap();
        let mut ledger = sample_ledger();
        (ledger.format, ledger.quorum.ack) = (format, 3);
        faults.set_latency(LATENCY);
        let lose_the_create = async {
            // By now the id has been drawn.
            sleep(LATENCY * 3 / 2).await;
            faults.lose_replies(2);
        };
        let (created, ()) = tokio::join!(metadata.create_ledger(ledger), lose_the_create);
        assert_eq!(created.unwrap().value.id, 1);
        assert_eq!(metadata.list_ledgers().try_collect().await, Ok(vec![0, 1]));
    }
}

#[tokio::test(start_paused = true)]
async fn a_lost_reply_leaves_one_winner_of_a_chosen_id() {
    let store = memory_store();
    let ((first, first_faults), (second, second_faults)) = (join(&store).await, join(&store).await);
    first_faults.lose_replies(1);
    second_faults.lose_replies(1);
    let (won, lost) = futures::join!(
        first.create_ledger_with_id(sample_ledger_with_id(5)),
        second.create_ledger_with_id(sample_ledger_with_id(5)),
    );
    assert_eq!(lost, Err(Error::Exists));
    assert_eq!(second.ledger(5).await, Ok(Some(won.unwrap())));
}

#[tokio::test(start_paused = true)]
async fn a_chosen_id_without_a_token_is_not_claimed_after_a_lost_reply() {
    let (metadata, faults) = join(&memory_store()).await;
    let mut ledger = sample_ledger_with_id(5);
    ledger.format = Format::V2;
    faults.lose_replies(1);
    let outcome = metadata.create_ledger_with_id(ledger).await;
    assert_eq!(outcome, Err(Error::OutcomeUnknown("memory".to_owned())));
}

#[tokio::test(start_paused = true)]
async fn an_update_whose_reply_is_lost_is_no_conflict() {
    let (metadata, faults) = join(&memory_store()).await;
    let created = metadata.create_ledger(sample_ledger()).await.unwrap();
    faults.lose_replies(3);
    let version = metadata.update_ledger(&closed(&created.value, 1), created.version).await;
    let stored = metadata.ledger(0).await.unwrap().unwrap();
    assert_eq!((Ok(stored.version), stored.value), (version, closed(&created.value, 1)));
}

#[tokio::test(start_paused = true)]
async fn a_lost_refusal_is_still_a_conflict() {
    let store = memory_store();
    let ((metadata, faults), (rival, _)) = (join(&store).await, join(&store).await);
    let created = metadata.create_ledger(sample_ledger()).await.unwrap();
    rival.update_ledger(&closed(&created.value, 1), created.version).await.unwrap();
    faults.lose_replies(1);
    let outcome = metadata.update_ledger(&closed(&created.value, 2), created.version).await;
    assert_eq!(outcome, Err(Error::Conflict));
}

#[tokio::test(start_paused = true)]
async fn deletes_cookies_and_registrations_survive_lost_replies() {
    let (metadata, faults) = join(&memory_store()).await;
    metadata.create_ledger(sample_ledger()).await.unwrap();
    faults.lose_replies(1);
    assert_eq!(metadata.delete_ledger(0).await, Ok(true));

    let id = bookie("one");
    let cookie = Cookie {
        bookie: id.clone(),
        journal_dirs: vec!["/j".to_owned()],
        ledger_dirs: vec!["/l".to_owned()],
        instance_id: None,
        index_dirs: None,
    };
    faults.lose_replies(1);
    let version = metadata.put_cookie(&cookie, None).await.unwrap();
    faults.lose_replies(1);
    assert_eq!(metadata.delete_cookie(&id, version).await, Ok(true));

    let session = metadata.session().await.unwrap();
    for read_only in [true, false] {
        faults.lose_replies(2);
        metadata.register_bookie(session, &id, &address(), read_only, &[]).await.unwrap();
    }
    let registry = metadata.bookies().await.unwrap();
    assert_eq!((registry.writable, registry.read_only), (vec![id], vec![]));
}

#[tokio::test(start_paused = true)]
async fn a_long_outage_says_whether_a_change_may_have_been_made() {
    let (metadata, faults) = join(&memory_store()).await;
    let created = metadata.create_ledger(sample_ledger()).await.unwrap();
    let ledger = closed(&created.value, 1);
    let update = async || metadata.update_ledger(&ledger, created.version).await.unwrap_err();
    let unreachable = Error::Unreachable("memory".to_owned());
    let unknown = Error::OutcomeUnknown("memory".to_owned());

    faults.set_disconnected(true);
    assert_eq!(update().await, unreachable);
    faults.set_disconnected(false);

    faults.set_stalled(true);
    assert_eq!(update().await, unknown);
    assert_eq!(metadata.ledger(0).await, Err(unreachable));
    faults.set_stalled(false);

    faults.set_latency(LATENCY);
    let cut_after_it_is_applied = async {
        sleep(LATENCY * 3 / 2).await;
        faults.set_disconnected(true);
    };
    assert_eq!(tokio::join!(update(), cut_after_it_is_applied).0, unknown);
    faults.set_disconnected(false);
    assert_eq!(metadata.ledger(0).await.unwrap().unwrap().value, ledger);
}

#[tokio::test(start_paused = true)]
async fn a_stalled_change_holds_up_no_read_and_is_made_afterwards() {
    let (metadata, faults) = join(&memory_store()).await;
    let created = metadata.create_ledger(sample_ledger()).await.unwrap();
    faults.set_changes_stalled(true);
    let read_meanwhile = async {
        sleep(LATENCY).await;
        assert_eq!(metadata.ledger(0).await, Ok(Some(created)));
        faults.set_changes_stalled(false);
    };
    assert_eq!(tokio::join!(metadata.delete_ledger(0), read_meanwhile).0, Ok(true));
}

#[tokio::test(start_paused = true)]
async fn a_short_outage_goes_unnoticed() {
    let (metadata, faults) = join(&memory_store()).await;
    faults.set_disconnected(true);
    let reconnect = async {
        sleep(Duration::from_secs(20)).await;
        faults.expire_session();
        faults.set_disconnected(false);
    };
    let (created, ()) = tokio::join!(metadata.create_ledger(sample_ledger()), reconnect);
    assert_eq!(created.unwrap().value.id, 0);
}

#[tokio::test(start_paused = true)]
async fn a_lagging_server_hides_neither_a_new_ledger_nor_a_fence() {
    let store = memory_store();
    let ((writer, _), (reader, faults)) = (join(&store).await, join(&store).await);
    faults.set_stale_reads(true);
    let created = writer.create_ledger(sample_ledger()).await.unwrap();
    assert_eq!(reader.ledger(0).await, Ok(Some(created.clone())));

    let ledger = closed(&created.value, 1);
    writer.update_ledger(&ledger, created.version).await.unwrap();
    assert_eq!(reader.ledger(0).await, Ok(Some(created)));
    assert_eq!(reader.ledgers_up_to_date(&[0]).await, Ok(vec![Ok(Some(ledger))]));
}

#[tokio::test(start_paused = true)]
async fn an_expired_session_loses_its_registration_and_keeps_its_watches() {
    let (metadata, faults) = join(&memory_store()).await;
    let (id, address) = (bookie("one"), address());
    let register = |session| metadata.register_bookie(session, &id, &address, false, &[]);
    let mut watch = metadata.watch_bookies();
    let first = metadata.session().await.unwrap();
    register(first).await.unwrap();
    watch_until(&mut watch, |registry| registry.writable.len() == 1).await;

    faults.expire_session();
    metadata.session_ended(first).await;
    watch_until(&mut watch, |registry| registry.writable.is_empty()).await;
    assert_eq!(register(first).await, Err(Error::SessionEnded));
    register(metadata.session().await.unwrap()).await.unwrap();
    watch_until(&mut watch, |registry| registry.writable.len() == 1).await;
}

#[tokio::test(start_paused = true)]
async fn a_watch_reports_an_outage_and_goes_on() {
    let (metadata, faults) = join(&memory_store()).await;
    let mut watch = metadata.watch_ledger(0);
    faults.set_disconnected(true);
    assert!(matches!(watch.next().await, Some(Err(Error::Unreachable(_)))));
    faults.set_disconnected(false);
    assert_eq!(watch.next().await, Some(Ok(None)));
}

#[tokio::test(start_paused = true)]
async fn a_listing_is_lazy_and_ends_with_the_error_that_cut_it_short() {
    let (metadata, faults) = join(&memory_store()).await;
    let ids: Vec<u64> = (0..100).map(|directory| directory * 10_000).collect();
    for &id in &ids {
        metadata.create_ledger_with_id(sample_ledger_with_id(id)).await.unwrap();
    }
    let mut listing = metadata.list_ledgers();
    assert_eq!(listing.next().await, Some(Ok(0)));
    faults.set_disconnected(true);
    let mut rest: Vec<_> = listing.collect().await;
    assert!(matches!(rest.pop(), Some(Err(Error::Unreachable(_)))));
    assert!(rest.len() < 20, "{} directories were fetched ahead", rest.len());
    assert!(rest.into_iter().zip(&ids[1..]).all(|(found, &id)| found == Ok(id)));
}

#[tokio::test(start_paused = true)]
async fn a_followed_value_costs_no_request_until_it_changes() {
    let (metadata, faults) = join(&memory_store()).await;
    let writable = metadata.follow_writable_bookies();
    writable.latest().await.unwrap();
    faults.set_stalled(true);
    assert_eq!(*writable.latest().await.unwrap(), []);
}

#[tokio::test(start_paused = true)]
async fn a_lock_is_taken_and_released_through_lost_replies() {
    let store = memory_store();
    let ((first, faults), (second, _)) = (join(&store).await, join(&store).await);
    faults.lose_replies(1);
    let lock = first.try_lock_ledger(7, &bookie("a:1")).await.unwrap().unwrap();
    faults.lose_replies(1);
    lock.release().await;
    assert!(second.try_lock_ledger(7, &bookie("b:2")).await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_release_outlasts_an_outage() {
    let store = memory_store();
    let ((first, faults), (second, _)) = (join(&store).await, join(&store).await);
    let lock = first.try_lock_ledger(7, &bookie("a:1")).await.unwrap().unwrap();
    faults.set_disconnected(true);
    assert!(!lock.is_held().await);
    lock.release().await;
    sleep(LATENCY * 100).await;
    assert!(second.try_lock_ledger(7, &bookie("b:2")).await.unwrap().is_none());
    faults.set_disconnected(false);
    sleep(LATENCY).await;
    assert!(second.try_lock_ledger(7, &bookie("b:2")).await.unwrap().is_some());
}

#[tokio::test(start_paused = true)]
async fn a_lock_does_not_pass_to_the_next_session() {
    let (metadata, faults) = join(&memory_store()).await;
    let old = metadata.try_lock_ledger(7, &bookie("a:1")).await.unwrap().unwrap();
    faults.expire_session();
    sleep(LATENCY).await;
    let new = metadata.try_lock_ledger(7, &bookie("a:1")).await.unwrap().unwrap();
    assert!(!old.is_held().await);
    old.release().await;
    assert!(new.is_held().await);
}
