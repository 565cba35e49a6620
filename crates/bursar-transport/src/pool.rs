use std::fmt;
use std::hash::Hash;
use std::sync::Arc;

use bursar_runtime::{Env, HashMap};
use futures::FutureExt;
use parking_lot::Mutex;

use crate::{Connection, Options, Version};

/// Knows where bookies listen.
pub trait Resolver: Send + Sync + 'static {
    /// What names a bookie.
    type Id: Clone + Eq + Hash + Send + Sync + 'static;

    /// The bookie's host and port, or why they are unknown. Asked before every dial, so that a
    /// connection follows its bookie to a new address.
    fn resolve(&self, id: &Self::Id) -> impl Future<Output = Result<(String, u16), String>> + Send;
}

/// A main, a side and an isolated connection for each bookie and wire version, as far as they are in use.
pub struct Pool<R: Resolver> {
    env: Env,
    resolver: Arc<R>,
    options: Options,
    state: Mutex<State<R::Id>>,
}

struct State<Id> {
    connections: HashMap<(Id, Version, Role), Connection>,
    closed: bool,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Role {
    Main,
    Side,
    Isolated,
}

impl<R: Resolver> Pool<R> {
    /// An empty pool.
    pub fn new(env: Env, resolver: R, options: Options) -> Self {
        let state = Mutex::new(State { connections: HashMap::default(), closed: false });
        Self { env, resolver: Arc::new(resolver), options, state }
    }

    /// The connection to a bookie. It stays good until the pool closes, so callers may keep it.
    pub fn connection(&self, id: &R::Id, version: Version) -> Connection {
        self.connection_in(Role::Main, id, version)
    }

    /// A second connection, for requests that must neither wait behind those on the main one nor
    /// take them along if the bookie hangs up.
    pub fn side_connection(&self, id: &R::Id, version: Version) -> Connection {
        self.connection_in(Role::Side, id, version)
    }

    /// A third, for rare requests that can share a socket with neither.
    pub fn isolated_connection(&self, id: &R::Id, version: Version) -> Connection {
        self.connection_in(Role::Isolated, id, version)
    }

    fn connection_in(&self, role: Role, id: &R::Id, version: Version) -> Connection {
        let mut state = self.state.lock();
        if state.closed {
            return Connection::closed(version, self.options.clone());
        }
        let connection =
            state.connections.entry((id.clone(), version, role)).or_insert_with(|| {
                let (resolver, id) = (self.resolver.clone(), id.clone());
                let locate = Box::new(move || {
                    let (resolver, id) = (resolver.clone(), id.clone());
                    async move { resolver.resolve(&id).await }.boxed()
                });
                Connection::locating(&self.env, locate, version, self.options.clone())
            });
        connection.clone()
    }

    /// Closes every connection, for good.
    pub async fn close(&self) {
        let connections: Vec<_> = {
            let mut state = self.state.lock();
            state.closed = true;
            state.connections.drain().map(|(_, connection)| connection).collect()
        };
        futures::future::join_all(connections.iter().map(Connection::close)).await;
    }
}

impl<R: Resolver> fmt::Debug for Pool<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Pool").field("options", &self.options).finish_non_exhaustive()
    }
}
