//! The [`Backend`] contract itself.
#![expect(missing_docs, reason = "each check's name says what it shows")]

use super::Store;
use crate::backend::{Aspect, NewKey, Node};
use crate::{Backend, Error};

async fn get(backend: &dyn Backend, key: &str) -> Option<Node> {
    backend.get_up_to_date(&[key.to_owned()]).await.unwrap().remove(0).unwrap()
}

pub async fn changes_need_the_current_version(store: &Store) {
    let (one, other) = (store.backend().await, store.backend().await);
    let first = one.create(&[NewKey::lasting("a/key", "first")]).await.unwrap();
    let second = other.put("a/key", b"second", first).await.unwrap();
    assert_ne!(first, second);
    assert_eq!(one.put("a/key", b"late", first).await, Err(Error::Conflict));
    assert_eq!(one.delete("a/key", Some(first)).await, Err(Error::Conflict));
    let node = one.get("a/key").await.unwrap().unwrap();
    assert_eq!((&node.value[..], node.version, node.owner), (&b"second"[..], second, None));

    one.delete("a/key", Some(second)).await.unwrap();
    assert!(get(&*other, "a/key").await.is_none());
    assert_eq!(other.put("a/key", b"gone", second).await, Err(Error::NotFound));
    assert_eq!(other.delete("a/key", None).await, Err(Error::NotFound));
}

pub async fn creating_several_keys_is_all_or_nothing(store: &Store) {
    let backend = store.backend().await;
    let new = |key| NewKey::lasting(key, key);
    backend.create(&[new("x/1"), new("y/z/2")]).await.unwrap();
    assert_eq!(backend.create(&[new("x/3"), new("y/z/2")]).await, Err(Error::Exists));
    assert_eq!(backend.children("x").await.unwrap(), ["1"]);
    assert_eq!(get(&*backend, "y/z/2").await.unwrap().value, b"y/z/2");
}

pub async fn children_are_sorted_and_keep_their_parent(store: &Store) {
    let backend = store.backend().await;
    let keys = ["d/b", "d/a/deep", "d/10", "d/9", "d-sibling"].map(|key| NewKey::lasting(key, []));
    backend.create(&keys).await.unwrap();
    assert_eq!(backend.children("d").await.unwrap(), ["10", "9", "a", "b"]);
    assert_eq!(backend.children("").await.unwrap(), ["d", "d-sibling"]);
    assert!(backend.children("missing").await.unwrap().is_empty());
    assert_eq!(backend.delete("d/a", None).await, Err(Error::Conflict));
    backend.delete("d/a/deep", None).await.unwrap();
    backend.delete("d/a", None).await.unwrap();
}

pub async fn numbers_rise_and_are_seen_without_being_drawn(store: &Store) {
    let (one, other) = (store.backend().await, store.backend().await);
    assert_eq!(one.next_number("counter").await, Ok(0));
    for number in 0..5 {
        assert_eq!(one.draw_number("counter").await, Ok(Some(number)));
        assert_eq!(other.next_number("counter").await, Ok(number + 1));
    }
    assert_eq!(other.draw_number("counter").await, Ok(Some(5)));
    assert_eq!(other.draw_number("another").await, Ok(Some(0)));
}

pub async fn owned_keys_name_their_session_and_die_with_it(store: &Store) {
    let (owner, other) = (store.backend().await, store.backend().await);
    let session = owner.session().await.unwrap();
    let new = [NewKey { key: "live/key".to_owned(), value: Vec::new(), owner: Some(session) }];
    assert_eq!(other.create(&new).await, Err(Error::SessionEnded));
    owner.create(&new).await.unwrap();
    assert_eq!(get(&*other, "live/key").await.unwrap().owner, Some(session));

    let gone = other.watch("live/key", Aspect::Value).await.unwrap();
    owner.close().await;
    owner.session_ended(session).await;
    assert!(get(&*other, "live/key").await.is_none());
    assert!(other.children("live").await.unwrap().is_empty());
    gone.await;
    other.create(&[NewKey::lasting("live/key", [])]).await.unwrap();
}

pub async fn watches_fire_for_other_sessions_changes(store: &Store) {
    let (watcher, writer) = (store.backend().await, store.backend().await);
    let value = || watcher.watch("dir/key", Aspect::Value);
    let children = || watcher.watch("dir", Aspect::Children);

    let created = (value().await.unwrap(), children().await.unwrap());
    let version = writer.create(&[NewKey::lasting("dir/key", "1")]).await.unwrap();
    futures::join!(created.0, created.1);

    let changed = value().await.unwrap();
    writer.put("dir/key", b"2", version).await.unwrap();
    changed.await;
    assert_eq!(get(&*watcher, "dir/key").await.unwrap().value, b"2");

    let deleted = (value().await.unwrap(), children().await.unwrap());
    writer.delete("dir/key", None).await.unwrap();
    futures::join!(deleted.0, deleted.1);
}

pub async fn a_closed_backend_refuses_calls(store: &Store) {
    let backend = store.backend().await;
    let watch = backend.watch("key", Aspect::Value).await.unwrap();
    backend.close().await;
    backend.close().await;
    watch.await;
    assert_eq!(backend.session().await, Err(Error::Closed));
    assert_eq!(backend.get("key").await.err(), Some(Error::Closed));
    assert_eq!(backend.create(&[NewKey::lasting("key", [])]).await, Err(Error::Closed));
    assert_eq!(backend.watch("key", Aspect::Value).await.err(), Some(Error::Closed));
}
