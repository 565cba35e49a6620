//! The registry and cookies.
#![expect(missing_docs, reason = "each check's name says what it shows")]

use futures::StreamExt;

use super::{Store, bookie, watch_until};
use crate::{BookieAddress, Cookie, Error, Metadata, Registry, Result, SessionId, Versioned};

fn address(port: u16) -> BookieAddress {
    BookieAddress { host: "host".to_owned(), port }
}

async fn register(
    metadata: &Metadata,
    port: u16,
    read_only: bool,
    from: &[SessionId],
) -> Result<()> {
    let session = metadata.session().await?;
    metadata.register_bookie(session, &bookie("one"), &address(port), read_only, from).await
}

fn only_one(read_only: bool) -> Registry {
    let mut registry = Registry::default();
    if read_only { &mut registry.read_only } else { &mut registry.writable }.push(bookie("one"));
    registry
}

pub async fn a_registration_changes_mode_and_ends_with_its_session(store: &Store) {
    let (owner, client) = (store.cluster().await, store.cluster().await);
    let id = bookie("one");
    for (port, read_only) in [(1, false), (1, false), (2, false), (2, true), (3, false)] {
        register(&owner, port, read_only, &[]).await.unwrap();
        assert_eq!(client.bookies().await, Ok(only_one(read_only)));
        assert_eq!(client.bookie_address(&id).await, Ok(address(port)));
    }
    client.unregister_bookie(&id).await.unwrap();
    assert_eq!(client.writable_bookies().await, Ok(vec![id.clone()]));
    owner.unregister_bookie(&id).await.unwrap();
    assert_eq!(client.bookies().await, Ok(Registry::default()));

    register(&owner, 4, true, &[]).await.unwrap();
    owner.close().await;
    assert_eq!(client.bookie_address(&id).await, Err(Error::NotRegistered(id)));
    assert_eq!(client.bookie_address(&bookie("host:9")).await, Ok(address(9)));
}

pub async fn a_registration_is_taken_over_only_from_named_sessions(store: &Store) {
    for read_only in [false, true] {
        let (old, new) = (store.cluster().await, store.cluster().await);
        register(&old, 1, false, &[]).await.unwrap();
        let stranger = [SessionId(u64::MAX)];
        assert_eq!(register(&new, 2, read_only, &stranger).await, Err(Error::Taken(bookie("one"))));
        assert_eq!(new.bookies().await, Ok(only_one(false)));

        register(&new, 2, read_only, &[old.session().await.unwrap()]).await.unwrap();
        assert_eq!(old.bookies().await, Ok(only_one(read_only)));
        old.close().await;
        assert_eq!(new.bookie_address(&bookie("one")).await, Ok(address(2)));
        new.close().await;
    }
}

pub async fn an_ended_session_cannot_register(store: &Store) {
    let (old, new) = (store.cluster().await, store.cluster().await);
    let ended = old.session().await.unwrap();
    old.close().await;
    let outcome = new.register_bookie(ended, &bookie("one"), &address(1), false, &[]).await;
    assert_eq!(outcome, Err(Error::SessionEnded));
}

pub async fn the_registry_watch_follows_bookies(store: &Store) {
    let (owner, client) = (store.cluster().await, store.cluster().await);
    // Pulsar's clusters lack these until a bookie registers.
    let backend = store.backend().await;
    for key in ["available/readonly", "available"] {
        backend.delete(key, None).await.unwrap();
    }
    let mut watch = client.watch_bookies();
    assert_eq!(watch.next().await, Some(Ok(Registry::default())));
    for read_only in [false, true].repeat(20) {
        register(&owner, 1, read_only, &[]).await.unwrap();
        watch_until(&mut watch, |registry| *registry == only_one(read_only)).await;
    }
    owner.close().await;
    assert_eq!(watch.next().await, Some(Ok(Registry::default())));
}

pub async fn followed_values_catch_up_with_changes(store: &Store) {
    let (owner, client) = (store.cluster().await, store.cluster().await);
    let writable = client.follow_writable_bookies();
    assert_eq!(*writable.latest().await.unwrap(), []);
    for read_only in [false, true, false] {
        register(&owner, 1, read_only, &[]).await.unwrap();
        while *writable.latest().await.unwrap() != only_one(read_only).writable {
            tokio::task::yield_now().await;
        }
    }
    client.close().await;
    assert_eq!(writable.latest().await, Err(Error::Closed));
}

pub async fn cookies_are_versioned(store: &Store) {
    let metadata = store.cluster().await;
    let mut cookie = Cookie {
        bookie: bookie("one"),
        journal_dirs: vec!["/journal".to_owned()],
        ledger_dirs: vec!["/a".to_owned()],
        instance_id: metadata.instance_id().await.unwrap(),
        index_dirs: None,
    };
    let id = bookie("one");
    assert_eq!(metadata.cookie(&id).await, Ok(None));
    let first = metadata.put_cookie(&cookie, None).await.unwrap();
    assert_eq!(metadata.put_cookie(&cookie, None).await, Err(Error::Exists));

    cookie.ledger_dirs.push("/b".to_owned());
    let version = metadata.put_cookie(&cookie, Some(first)).await.unwrap();
    assert_eq!(metadata.put_cookie(&cookie, Some(first)).await, Err(Error::Conflict));
    assert_eq!(metadata.delete_cookie(&id, first).await, Err(Error::Conflict));
    assert_eq!(metadata.cookie(&id).await, Ok(Some(Versioned { value: cookie, version })));
    assert_eq!(metadata.delete_cookie(&id, version).await, Ok(true));
    assert_eq!(metadata.cookie(&id).await, Ok(None));
}
