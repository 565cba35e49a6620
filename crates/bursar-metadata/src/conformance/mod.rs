//! The checks that every backend must pass. [`conformance_tests!`](crate::conformance_tests) makes
//! a test of each.

pub mod autorecovery;
pub mod bookies;
pub mod keys;
pub mod ledgers;
pub mod repair;

use std::sync::Arc;
use std::time::Duration;

use bursar_protocol::DigestType;
use bursar_runtime::Env;
use futures::future::BoxFuture;
use futures::{FutureExt, Stream, StreamExt};

use crate::{Backend, BookieId, LedgerMetadata, Metadata, Quorum, Result};

/// Defines a `#[tokio::test]` for each check. `$store` is evaluated afresh for each, and must
/// give an empty [`Store`].
#[macro_export]
macro_rules! conformance_tests {
    ($store:expr) => {
        $crate::conformance_tests!($store, keys:
            changes_need_the_current_version,
            creating_several_keys_is_all_or_nothing,
            children_are_sorted_and_keep_their_parent,
            numbers_rise_and_are_seen_without_being_drawn,
            owned_keys_name_their_session_and_die_with_it,
            watches_fire_for_other_sessions_changes,
            a_closed_backend_refuses_calls
        );
        $crate::conformance_tests!($store, ledgers:
            a_store_without_a_cluster_is_an_error_not_a_missing_ledger,
            a_vanished_or_replaced_cluster_is_an_error_not_a_missing_ledger,
            racing_initialisers_make_one_cluster,
            a_ledger_is_created_updated_and_deleted,
            concurrent_creators_get_different_ids,
            one_creator_of_a_chosen_id_wins,
            generated_ids_step_over_chosen_ones,
            one_of_racing_updates_wins,
            creates_survive_deletes_that_remove_their_directory,
            a_corrupt_ledger_fails_alone,
            every_layout_lists_its_ledgers_in_order,
            long_ids_are_generated_once_the_cluster_has_moved_to_them,
            a_ledger_watch_follows_its_life
        );
        $crate::conformance_tests!($store, bookies:
            a_registration_changes_mode_and_ends_with_its_session,
            a_registration_is_taken_over_only_from_named_sessions,
            an_ended_session_cannot_register,
            the_registry_watch_follows_bookies,
            followed_values_catch_up_with_changes,
            cookies_are_versioned
        );
        $crate::conformance_tests!($store, repair:
            marks_are_stored_as_bookkeeper_stores_them,
            a_new_mark_stops_a_stale_unmark,
            racing_marks_lose_no_bookie,
            the_queue_is_listed_in_order_and_tidied,
            a_queue_in_another_layout_is_refused,
            a_lock_has_one_holder_until_released,
            a_lock_goes_when_dropped_or_cancelled_or_its_session_ends,
            a_lost_lock_leaves_the_next_holders_alone
        );
        $crate::conformance_tests!($store, autorecovery:
            the_lowest_vote_leads_and_is_stored_as_bookkeeper_stores_it,
            switches_and_clocks_are_stored_as_bookkeeper_stores_them,
            an_audit_is_triggered_by_rewriting_the_delay,
            the_queue_watch_sees_marks_near_and_far,
            a_bookie_takes_only_itself_off_a_record,
            a_drain_mark_lapses_with_its_cookie,
            progress_shows_until_its_board_or_session_goes
        );
    };
    ($store:expr, $module:ident: $($check:ident),*) => {$(
        #[tokio::test]
        async fn $check() {
            $crate::conformance::soon($crate::conformance::$module::$check(&$store)).await;
        }
    )*};
}

/// A store under test.
pub struct Store(Box<dyn Fn() -> BoxFuture<'static, Arc<dyn Backend>> + Send + Sync>);

impl Store {
    /// Each call of `connect` must start another session with the same store.
    pub fn new<F>(connect: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Arc<dyn Backend>> + Send + 'static,
    {
        Self(Box::new(move || connect().boxed()))
    }

    /// A new session, under a root that exists.
    async fn backend(&self) -> Arc<dyn Backend> {
        let backend = self.0().await;
        backend.create_root().await.unwrap();
        backend
    }

    /// A new session, which leaves the store as it is.
    async fn open(&self) -> Metadata {
        Metadata::open(self.0().await, &Env::system()).await.unwrap()
    }

    /// A new session, with a cluster that exists.
    async fn cluster(&self) -> Metadata {
        let metadata = self.open().await;
        metadata.init_cluster().await.unwrap();
        metadata
    }
}

/// Fails a test that would otherwise hang.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(120), future).await.expect("the test is stuck")
}

/// Reads a watch until it shows a value that is `wanted`, passing over errors.
pub async fn watch_until<T>(
    watch: &mut (impl Stream<Item = Result<T>> + Unpin),
    wanted: impl Fn(&T) -> bool,
) {
    while !soon(watch.next()).await.expect("the watch has ended").is_ok_and(|value| wanted(&value))
    {
    }
}

/// A bookie id that is known to be valid.
pub fn bookie(id: &str) -> BookieId {
    id.parse().unwrap()
}

/// An ordinary ledger, yet to be created.
pub fn sample_ledger() -> LedgerMetadata {
    let ensemble = ["a:1", "b:2", "c:3"].map(bookie).to_vec();
    LedgerMetadata::new(Quorum::new(3, 3, 2).unwrap(), ensemble, DigestType::Crc32c, b"secret")
}

/// [`sample_ledger`] with an id of the caller's.
pub fn sample_ledger_with_id(id: u64) -> LedgerMetadata {
    LedgerMetadata { id, ..sample_ledger() }
}
