//! Both ends of TLS, joined by a pipe, on real files.

mod certificates;
mod files;
mod traffic;

use std::io;

use bursar_runtime::Env;
use bursar_tls::testing::{Authority, Profile};
use bursar_tls::{ClientOptions, KeyFiles, ServerOptions, TlsClient, TlsServer, TlsStream};
use tempfile::TempDir;

struct Site {
    dir: TempDir,
    authority: Authority,
    keys: KeyFiles,
}

impl Site {
    fn new() -> Self {
        let dir = TempDir::new().unwrap();
        let authority = Authority::new(dir.path(), "ca");
        Self { keys: authority.issue("server", Profile::LOOPBACK), dir, authority }
    }

    fn server(&self) -> TlsServer {
        TlsServer::new(ServerOptions::new(self.keys.clone())).unwrap()
    }

    fn client_options(&self) -> ClientOptions {
        ClientOptions::new(self.authority.trust())
    }

    fn client(&self) -> TlsClient {
        TlsClient::new(self.client_options()).unwrap()
    }
}

type Ends = (io::Result<TlsStream>, io::Result<TlsStream>);

async fn join(client: &TlsClient, server: &TlsServer) -> Ends {
    join_by_pipe_of(1 << 20, client, server).await
}

async fn join_by_pipe_of(bytes: usize, client: &TlsClient, server: &TlsServer) -> Ends {
    let (env, (near, far)) = (Env::system(), tokio::io::duplex(bytes));
    tokio::join!(
        client.connect(&env, "localhost", Box::new(near)),
        server.accept(&env, Box::new(far))
    )
}

#[track_caller]
fn assert_refused(end: io::Result<TlsStream>, cause: &str) {
    let error = end.unwrap_err();
    assert_eq!(error.kind(), io::ErrorKind::PermissionDenied, "{error}");
    assert!(error.to_string().contains(cause), "{error}");
}
