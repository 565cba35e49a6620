//! One ZooKeeper session after another, all on one task.
//!
//! `zookeeper-client` reconnects by itself until it finds its session expired, or has heard
//! nothing for 1.4 session timeouts. Then we open the next. It closes a session only once every
//! clone of its `Client` is gone, so no clone leaves this task: callers send jobs here, and a
//! future that they forget to poll cannot keep a session alive.

use std::future::poll_fn;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use bursar_runtime::{Env, Task, Watched};
use bursar_transport::auth::AuthError;
use futures::StreamExt;
use futures::future::BoxFuture;
use futures::stream::FuturesUnordered;
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::{sleep, timeout};
use zookeeper_client::{self as zk, Client, SessionState, StateWatcher};

use super::relay::Relay;
use crate::{ConnectOptions, Error, Result, SessionId};

const PAUSE_BETWEEN_CONNECTS: Duration = Duration::from_millis(200);
/// Longer, since each try may count against an account at the KDC.
const PAUSE_AFTER_REFUSAL: Duration = Duration::from_secs(2);
/// How long closing waits for the server. After that the session is left to expire.
const GOODBYE_TIMEOUT: Duration = Duration::from_secs(1);

const LOGIN_NEEDED: &str = "it serves only authenticated clients; add a JAAS Client section";

type Job = Box<dyn FnOnce(Client) -> BoxFuture<'static, ()> + Send>;

enum Link {
    Live {
        session: SessionId,
        state: StateWatcher,
        jobs: mpsc::UnboundedSender<Job>,
    },
    /// With what spoilt the latest round of all the servers, if that was more than silence.
    BetweenSessions(Option<AuthError>),
    Closed,
}

pub(super) struct Sessions {
    location: String,
    link: Arc<Watched<Link>>,
    task: Mutex<Option<Task>>,
}

impl Sessions {
    pub(super) async fn start(
        location: &str,
        servers: &str,
        options: &ConnectOptions,
        env: &Env,
    ) -> Result<Self> {
        let security = &options.zookeeper;
        let relay = if security.sasl.is_some() || security.tls.is_some() {
            Some(Relay::start(servers, security, env).await.map_err(|error| Error::Store {
                location: location.to_owned(),
                reason: format!("its TLS and SASL need a loopback port: {error}"),
            })?)
        } else {
            None
        };
        let link = Arc::new(Watched::new(Link::BetweenSessions(None)));
        let keeper = Keeper {
            location: location.to_owned(),
            servers: servers.to_owned(),
            relay,
            session_timeout: options.session_timeout,
            link: Arc::clone(&link),
        };
        let task = Mutex::new(Some(env.spawn(keeper.run())));
        let sessions = Self { location: location.to_owned(), link, task };
        let settled = sessions.link.wait_for(|link| match link {
            Link::Live { .. } => Some(Ok(())),
            Link::BetweenSessions(Some(AuthError::Refused(_))) => {
                Some(Err(sessions.obstacle(link)))
            }
            Link::BetweenSessions(_) | Link::Closed => None,
        });
        // Servers are tried in turn, each for 2/5 of a session, and a minority may be silent.
        let minority = servers.matches(',').count() as u32 / 2;
        let patience = options.connect_timeout + options.session_timeout * 2 / 5 * minority;
        let outcome = timeout(patience, settled).await;
        let outcome =
            outcome.unwrap_or_else(|_| Err(sessions.link.read(|link| sessions.obstacle(link))));
        if outcome.is_err() {
            sessions.close().await;
        }
        outcome.map(|()| sessions)
    }

    /// Why nothing can be sent over `link`.
    fn obstacle(&self, link: &Link) -> Error {
        let location = self.location.clone();
        match link {
            Link::BetweenSessions(Some(AuthError::Refused(reason))) => {
                Error::Store { location, reason: reason.clone() }
            }
            Link::BetweenSessions(Some(cause)) => {
                Error::Unreachable(format!("{location} ({cause})"))
            }
            Link::BetweenSessions(None) | Link::Live { .. } => Error::Unreachable(location),
            Link::Closed => Error::Closed,
        }
    }

    /// Starts `job`, if connected. The answer is `None` if the session ends first, and dropping
    /// it cancels the job.
    pub(super) fn run<T, F, J>(
        &self,
        job: J,
    ) -> Result<impl Future<Output = Option<T>> + use<T, F, J>>
    where
        T: Send + 'static,
        F: Future<Output = T> + Send + 'static,
        J: FnOnce(Client) -> F + Send + 'static,
    {
        let (mut reply, answer) = oneshot::channel();
        let job: Job = Box::new(move |client| {
            Box::pin(async move {
                tokio::select! {
                    biased;
                    () = reply.closed() => {}
                    answer = job(client) => drop(reply.send(answer)),
                }
            })
        });
        self.link.read(|link| match link {
            // The client would queue a request while disconnected, leaving its outcome in doubt.
            Link::Live { state, jobs, .. } if state.peek_state() == SessionState::SyncConnected => {
                jobs.send(job).map_err(|_| self.obstacle(link))
            }
            _ => Err(self.obstacle(link)),
        })?;
        Ok(async { answer.await.ok() })
    }

    pub(super) fn live(&self) -> Result<SessionId> {
        self.link.read(|link| match link {
            Link::Live { session, .. } => Ok(*session),
            _ => Err(self.obstacle(link)),
        })
    }

    pub(super) async fn ended(&self, ended: SessionId) {
        let is_live = |link: &Link| matches!(link, Link::Live { session, .. } if *session == ended);
        self.link.wait_for(|link| (!is_live(link)).then_some(())).await;
    }

    pub(super) async fn close(&self) {
        self.link.update(|link| *link = Link::Closed);
        let task = self.task.lock().take();
        if let Some(task) = task {
            task.await;
        }
    }
}

impl Drop for Sessions {
    fn drop(&mut self) {
        self.link.update(|link| *link = Link::Closed);
        if let Some(task) = self.task.get_mut().take() {
            // It says goodbye, and ends.
            task.detach();
        }
    }
}

pub(super) fn session_id(client: &Client) -> SessionId {
    SessionId(client.session_id().0 as u64)
}

struct Keeper {
    location: String,
    servers: String,
    /// Stands in for the servers, if they need TLS or SASL.
    relay: Option<Relay>,
    session_timeout: Duration,
    link: Arc<Watched<Link>>,
}

impl Keeper {
    async fn run(self) {
        loop {
            let (client, mut engine) = tokio::select! {
                biased;
                () = self.closed() => return,
                connected = self.connect() => connected,
            };
            tokio::select! {
                biased;
                () = self.closed() => {}
                () = self.serve(client) => {}
                () = &mut engine => {
                    tracing::warn!("the session with {} has expired; opening another", self.location);
                    self.publish(Link::BetweenSessions(None));
                    continue;
                }
            }
            // Every clone of the client is gone, so the engine closes the session.
            let _ = timeout(GOODBYE_TIMEOUT, engine).await;
            return;
        }
    }

    async fn closed(&self) {
        self.link.wait_for(|link| matches!(link, Link::Closed).then_some(())).await;
    }

    fn publish(&self, next: Link) {
        self.link.update(|link| {
            if !matches!(link, Link::Closed) {
                *link = next;
            }
        });
    }

    async fn serve(&self, client: Client) {
        let (jobs, mut queue) = mpsc::unbounded_channel();
        self.publish(Link::Live {
            session: session_id(&client),
            state: client.state_watcher(),
            jobs,
        });
        let mut running = FuturesUnordered::new();
        loop {
            tokio::select! {
                biased;
                job = queue.recv() => match job {
                    Some(job) => running.push(job(client.clone())),
                    None => return,
                },
                Some(()) = running.next() => {}
            }
        }
    }

    async fn connect(&self) -> (Client, BoxFuture<'static, ()>) {
        loop {
            let trouble = match self.connect_once().await {
                Ok(connected) => return connected,
                Err(zk::Error::AuthFailed) => Some(AuthError::Refused(LOGIN_NEEDED.to_owned())),
                Err(error) => {
                    tracing::debug!("cannot connect to {}: {error}", self.location);
                    self.relay.as_ref().and_then(Relay::take_trouble)
                }
            };
            let is_refusal = matches!(trouble, Some(AuthError::Refused(_)));
            self.publish(Link::BetweenSessions(trouble));
            sleep(if is_refusal { PAUSE_AFTER_REFUSAL } else { PAUSE_BETWEEN_CONNECTS }).await;
        }
    }

    /// A client, and the engine that does its I/O. Left to itself the client would spawn that as
    /// a task that nobody can cancel, and that goes on dialling a dead server after we close.
    async fn connect_once(&self) -> Result<(Client, BoxFuture<'static, ()>), zk::Error> {
        let connector =
            Client::connector().with_session_timeout(self.session_timeout).with_fail_eagerly();
        let mut connecting = pin!(match &self.relay {
            Some(relay) => connector.with_auth("relay", relay.key()).connect(&relay.addresses),
            None => connector.connect(&self.servers),
        });
        let catcher = TaskCatcher::default();
        let client = poll_fn(|context| {
            let _scope = spawns_core::enter(&catcher);
            connecting.as_mut().poll(context)
        })
        .await?;
        Ok((client, catcher.0.into_inner().expect("a client starts its engine as it connects")))
    }
}

#[derive(Default)]
struct TaskCatcher(Mutex<Option<BoxFuture<'static, ()>>>);

impl spawns_core::Spawn for TaskCatcher {
    fn spawn(&self, task: spawns_core::Task) {
        let earlier = self.0.lock().replace(Box::into_pin(task.future));
        assert!(earlier.is_none(), "a client has one engine");
    }
}
