//! The metadata layer on a real ZooKeeper.

mod catalog;
mod faults;
mod proxy;
mod racks;
mod roots;
mod secured;

use std::time::Duration;

use bursar_metadata::{ConnectOptions, Metadata};
use bursar_runtime::Env;

/// Long enough that a busy machine never loses a session by accident.
pub const LONG_SESSION: Duration = Duration::from_secs(60);

fn options(session_timeout: Duration) -> ConnectOptions {
    ConnectOptions {
        session_timeout,
        connect_timeout: Duration::from_secs(60),
        request_timeout: Duration::from_secs(60),
        create: true,
        ..ConnectOptions::default()
    }
}

pub async fn join(uri: &str, session_timeout: Duration) -> Metadata {
    Metadata::connect(uri, options(session_timeout), &Env::system()).await.unwrap()
}

mod conformance {
    use bursar_interop::ZooKeeper;
    use bursar_metadata::backend;
    use bursar_metadata::conformance::Store;
    use bursar_runtime::Env;

    fn store() -> Store {
        let zookeeper = ZooKeeper::shared();
        let uri = zookeeper.uri(&zookeeper.fresh_root());
        Store::new(move || {
            let (uri, options) = (uri.clone(), super::options(super::LONG_SESSION));
            async move { backend::connect(&uri, &options, &Env::system()).await.unwrap() }
        })
    }

    bursar_metadata::conformance_tests!(store());
}
