//! Lost replies, cut connections, expired sessions and restarts.

use std::time::Duration;

use bursar_interop::ZooKeeper;
use bursar_metadata::conformance::{
    bookie, sample_ledger, sample_ledger_with_id, soon, watch_until,
};
use bursar_metadata::{
    BookieAddress, ConnectOptions, Error, LedgerMetadata, LedgerState, Metadata, Result, SessionId,
    Versioned,
};
use bursar_runtime::Env;
use futures::{StreamExt, TryStreamExt};
use tokio::runtime::Handle;

use super::proxy::{DELETE, MULTI, Mode, Proxy, SET_DATA};
use super::{LONG_SESSION, join, options};

const SHORT_SESSION: Duration = Duration::from_secs(3);

/// One session through a proxy, and one that goes straight to the server.
struct Pair {
    proxy: Proxy,
    proxied: Metadata,
    direct: Metadata,
}

impl Pair {
    async fn new(options: ConnectOptions) -> Self {
        let zookeeper = ZooKeeper::shared();
        let root = zookeeper.fresh_root();
        let direct = join(&zookeeper.uri(&root), LONG_SESSION).await;
        let proxy = Proxy::start(zookeeper.address()).await;
        let proxied = Metadata::connect(&proxy.uri(&root), options, &Env::system()).await.unwrap();
        Self { proxy, proxied, direct }
    }

    /// Runs `call`, and loses the reply to its first request of this kind.
    async fn losing<T>(&self, kind: i32, call: impl Future<Output = T>) -> T {
        self.proxy
            .state
            .update(|state| (state.lose_reply_to, state.replies_lost) = (Some(kind), 0));
        let outcome = call.await;
        assert_eq!(self.proxy.state.read(|state| state.replies_lost), 1);
        outcome
    }
}

async fn register(metadata: &Metadata, take_over: &[SessionId]) -> Result<SessionId> {
    let address = BookieAddress { host: "127.0.0.1".to_owned(), port: 1 };
    let session = metadata.session().await?;
    metadata.register_bookie(session, &bookie("one"), &address, false, take_over).await?;
    Ok(session)
}

async fn fence(
    metadata: &Metadata,
    ledger: &Versioned<LedgerMetadata>,
) -> Result<Option<Versioned<LedgerMetadata>>> {
    let mut value = ledger.value.clone();
    value.state = LedgerState::InRecovery;
    let version = metadata.update_ledger(&value, ledger.version).await?;
    Ok(Some(Versioned { value, version }))
}

#[tokio::test]
async fn changes_whose_replies_are_lost_are_made_once_and_succeed() {
    let pair = Pair::new(options(LONG_SESSION)).await;
    let Pair { proxied, direct, .. } = &pair;
    direct.create_ledger(sample_ledger()).await.unwrap();

    // The first transaction draws the id.
    pair.proxy.state.update(|state| state.spared = 1);
    let created = pair.losing(MULTI, proxied.create_ledger(sample_ledger())).await.unwrap();
    assert_eq!(direct.ledger(1).await, Ok(Some(created.clone())));
    let fenced = pair.losing(SET_DATA, fence(proxied, &created)).await.unwrap();
    assert_eq!(direct.ledger_up_to_date(1).await, Ok(fenced));
    assert_eq!(pair.losing(DELETE, proxied.delete_ledger(1)).await, Ok(true));

    // The id whose reply is lost stays unused.
    pair.losing(MULTI, proxied.create_ledger(sample_ledger())).await.unwrap();
    assert_eq!(direct.list_ledgers().try_collect().await, Ok(vec![0, 3]));
    assert_eq!(direct.newest_ledger_id().await, Ok(Some(3)));

    pair.losing(MULTI, register(proxied, &[])).await.unwrap();
    assert_eq!(direct.writable_bookies().await, Ok(vec![bookie("one")]));
}

#[tokio::test]
async fn a_lost_refusal_does_not_turn_into_success() {
    let pair = Pair::new(options(LONG_SESSION)).await;
    let Pair { proxied, direct, .. } = &pair;
    let created = direct.create_ledger_with_id(sample_ledger_with_id(5)).await.unwrap();
    let rival = proxied.create_ledger_with_id(sample_ledger_with_id(5));
    assert_eq!(pair.losing(MULTI, rival).await, Err(Error::Exists));

    direct.update_ledger(&created.value, created.version).await.unwrap();
    assert_eq!(pair.losing(SET_DATA, fence(proxied, &created)).await, Err(Error::Conflict));
}

#[tokio::test]
async fn creating_a_ledger_takes_two_requests() {
    let Pair { proxy, proxied, .. } = Pair::new(options(LONG_SESSION)).await;
    proxied.create_ledger(sample_ledger()).await.unwrap();
    proxy.state.update(|state| state.requests.clear());
    proxied.create_ledger(sample_ledger()).await.unwrap();
    assert_eq!(proxy.state.read(|state| state.requests.clone()), [MULTI, MULTI]);
}

#[tokio::test]
async fn a_cut_connection_keeps_its_session_and_misses_no_change() {
    let Pair { proxy, proxied, direct } = Pair::new(options(LONG_SESSION)).await;
    let session = register(&proxied, &[]).await.unwrap();
    let created = direct.create_ledger(sample_ledger()).await.unwrap();
    let mut watch = proxied.watch_ledger(0);
    assert_eq!(watch.next().await, Some(Ok(Some(created.clone()))));

    proxy.set_mode(Mode::Cut);
    proxy.until(|state| state.connections == 0).await;
    let fenced = fence(&direct, &created).await;
    proxy.set_mode(Mode::Forward);
    assert_eq!(soon(watch.next()).await, Some(fenced));
    assert_eq!(proxied.session().await, Ok(session));
    assert_eq!(direct.writable_bookies().await, Ok(vec![bookie("one")]));
}

#[tokio::test]
async fn an_expired_session_is_replaced_and_its_watches_come_back() {
    for outage in [Mode::Cut, Mode::Silent] {
        let Pair { proxy, proxied, direct } = Pair::new(options(SHORT_SESSION)).await;
        let first = register(&proxied, &[]).await.unwrap();
        let (mut bookies, mut ledger) = (direct.watch_bookies(), proxied.watch_ledger(0));
        watch_until(&mut bookies, |registry| registry.writable.len() == 1).await;
        assert_eq!(ledger.next().await, Some(Ok(None)));

        proxy.set_mode(outage);
        watch_until(&mut bookies, |registry| registry.writable.is_empty()).await;
        let created = direct.create_ledger(sample_ledger()).await.unwrap();
        if outage == Mode::Silent {
            // With no word from the server, the client must give the session up by itself.
            soon(proxied.session_ended(first)).await;
        }
        proxy.set_mode(Mode::Forward);
        soon(proxied.session_ended(first)).await;

        assert_eq!(soon(ledger.next()).await, Some(Ok(Some(created.clone()))));
        let fenced = fence(&direct, &created).await;
        assert_eq!(soon(ledger.next()).await, Some(fenced));
        assert_ne!(register(&proxied, &[first]).await.unwrap(), first);
        watch_until(&mut bookies, |registry| registry.writable.len() == 1).await;
    }
}

#[tokio::test]
async fn a_restarted_server_is_rejoined_and_its_leftover_registration_taken_over() {
    let mut zookeeper = ZooKeeper::start();
    let uri = zookeeper.uri("/ledgers");
    let (patient, hasty) = (join(&uri, LONG_SESSION).await, join(&uri, SHORT_SESSION).await);
    let (kept, lost) = (patient.session().await.unwrap(), register(&hasty, &[]).await.unwrap());
    let created = patient.create_ledger(sample_ledger()).await.unwrap();
    let mut watch = patient.watch_ledger(0);
    assert_eq!(watch.next().await, Some(Ok(Some(created.clone()))));

    zookeeper.stop();
    soon(hasty.session_ended(lost)).await;
    // The server brings back the session that the client has given up.
    let _zookeeper = tokio::task::spawn_blocking(move || {
        zookeeper.restart();
        zookeeper
    })
    .await
    .unwrap();

    assert_ne!(register(&hasty, &[lost]).await.unwrap(), lost);
    let fenced = fence(&hasty, &created).await;
    assert_eq!(soon(watch.next()).await, Some(fenced));
    assert_eq!(patient.session().await, Ok(kept));
    assert_eq!(patient.create_ledger(sample_ledger()).await.unwrap().value.id, 1);
}

#[tokio::test]
async fn an_outage_ends_calls_at_their_deadline_with_what_is_known() {
    let request_timeout = Duration::from_secs(3);
    let Pair { proxy, proxied, direct } =
        Pair::new(ConnectOptions { request_timeout, ..options(LONG_SESSION) }).await;
    let created = direct.create_ledger(sample_ledger()).await.unwrap();
    let location = proxied.location().to_owned();

    proxy.set_mode(Mode::Silent);
    assert_eq!(fence(&proxied, &created).await, Err(Error::OutcomeUnknown(location.clone())));
    proxy.set_mode(Mode::Cut);
    assert_eq!(proxied.ledger(0).await, Err(Error::Unreachable(location.clone())));
    assert_eq!(fence(&proxied, &created).await, Err(Error::Unreachable(location)));
}

#[tokio::test]
async fn a_server_that_never_answers_fails_the_connect_in_one_line() {
    let proxy = Proxy::start(ZooKeeper::shared().address()).await;
    for mode in [Mode::Cut, Mode::Silent] {
        proxy.set_mode(mode);
        let options =
            ConnectOptions { connect_timeout: Duration::from_secs(1), ..Default::default() };
        let uri = proxy.uri("/ledgers");
        let error = Metadata::connect(&uri, options, &Env::system()).await.unwrap_err();
        assert_eq!(error, Error::Unreachable(uri));
        soon(proxy.until(|state| state.connections == 0)).await;
    }
}

#[tokio::test]
async fn closing_frees_the_session_socket_and_task_whatever_is_still_held() {
    for mode in [Mode::Forward, Mode::Cut, Mode::Silent] {
        let Pair { proxy, proxied, direct } = Pair::new(options(Duration::from_secs(600))).await;
        register(&proxied, &[]).await.unwrap();
        let mut watch = proxied.watch_bookies();
        watch.next().await.unwrap().unwrap();
        proxy.set_mode(mode);
        let mut forgotten = Box::pin(proxied.ledger(0));
        assert!(futures::poll!(&mut forgotten).is_pending());

        soon(proxied.close()).await;
        assert_eq!(direct.writable_bookies().await.unwrap().is_empty(), mode == Mode::Forward);
        assert_eq!(forgotten.await, Err(Error::Closed));
        assert_eq!(watch.next().await, None);
        soon(proxy.until(|state| state.connections == 0)).await;

        direct.close().await;
        drop(proxy);
        soon(async {
            while Handle::current().metrics().num_alive_tasks() > 0 {
                tokio::task::yield_now().await;
            }
        })
        .await;
    }
}

#[tokio::test]
async fn dropping_the_last_clone_ends_the_session() {
    let Pair { proxy: _proxy, proxied, direct } =
        Pair::new(options(Duration::from_secs(600))).await;
    register(&proxied, &[]).await.unwrap();
    drop(proxied);
    watch_until(&mut direct.watch_bookies(), |registry| registry.writable.is_empty()).await;
}
