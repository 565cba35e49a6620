use std::net::Ipv4Addr;
use std::sync::Arc;
use std::time::Duration;

use bursar_admin::Admin;
use bursar_bookie::{Bookie, BookieConfig};
use bursar_client::{Client, LedgerId};
use bursar_http::{HttpConfig, HttpPort, HttpServer, Subject};
use bursar_interop::HttpReply;
use bursar_metadata::Metadata;
use bursar_metadata::backend::memory::MemoryStore;
use bursar_runtime::Env;
use bursar_store::SystemDisk;
use serde_json::Value;
use tempfile::TempDir;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpSocket, TcpStream};

pub const PASSWORD: &str = "a-ledger's-own-password";

pub struct Rig {
    pub bookies: Vec<Bookie>,
    pub admin: Admin,
    pub store: MemoryStore,
    pub root: TempDir,
}

impl Rig {
    /// Its bookies are `b0`, `b1` and so on.
    pub async fn new(bookies: usize) -> Self {
        let env = Env::system();
        let store = MemoryStore::new(&env);
        let metadata = Metadata::open(store.backend(), &env).await.unwrap();
        metadata.init_cluster().await.unwrap();
        let client = Client::builder().with_metadata(metadata.clone(), env.clone());
        let admin = Admin::new(client, metadata, env);
        let mut rig = Self { bookies: Vec::new(), admin, store, root: TempDir::new().unwrap() };
        for number in 0..bookies {
            rig.add_bookie(&format!("b{number}"), |_| ()).await;
        }
        rig
    }

    pub async fn add_bookie(&mut self, id: &str, adjust: impl FnOnce(&mut BookieConfig)) {
        let (home, env) = (self.root.path().join(id), Env::system());
        let mut config = BookieConfig {
            id: Some(id.parse().unwrap()),
            memory_bytes: 16 << 20,
            segment_bytes: 256 << 10,
            full_above: 0.9999,
            writable_below: 0.9999,
            ..BookieConfig::new(home.join("journal"), home.join("ledgers"))
        };
        adjust(&mut config);
        let metadata = Metadata::open(self.store.backend(), &env).await.unwrap();
        let bookie = Bookie::start(config, metadata, env, Arc::new(SystemDisk)).await.unwrap();
        bookie.registered().await;
        self.bookies.push(bookie);
    }

    /// For the first bookie, if there is one.
    pub fn subject(&self) -> Subject {
        let bookies = self.bookies.iter().take(1).map(Bookie::monitor).collect();
        Subject { admin: self.admin.clone(), bookies }
    }

    pub async fn serve(&self) -> Site {
        Site::start(HttpConfig::default(), self.subject()).await
    }

    /// A closed ledger with a copy on each of `bookies`.
    pub async fn ledger(&self, bookies: &[&str], entries: &[impl AsRef<[u8]>]) -> LedgerId {
        let (create, count) = (self.admin.client().create().password(PASSWORD), bookies.len());
        let bookies = bookies.iter().map(|id| id.parse().unwrap());
        let writer = create.quorum(count, count, count).bookies(bookies).await.unwrap();
        for entry in entries {
            drop(writer.send(entry).await.unwrap());
        }
        writer.close().await.unwrap().id
    }
}

pub struct Site {
    pub port: u16,
    pub server: HttpServer,
}

impl Site {
    pub async fn start(config: HttpConfig, subject: Subject) -> Self {
        let port = HttpPort::bind(config, &Env::system()).await.unwrap();
        Self { port: port.port(), server: port.serve(subject) }
    }

    pub async fn connect(&self) -> TcpStream {
        self.connect_from(Ipv4Addr::LOCALHOST).await
    }

    pub async fn connect_from(&self, source: Ipv4Addr) -> TcpStream {
        let socket = TcpSocket::new_v4().unwrap();
        socket.bind((source, 0).into()).unwrap();
        socket.connect((Ipv4Addr::LOCALHOST, self.port).into()).await.unwrap()
    }

    pub async fn ask(&self, method: &str, path: &str, body: &str) -> HttpReply {
        exchange(self.connect().await, &request(method, path, &[], body)).await
    }

    pub async fn get(&self, path: &str) -> HttpReply {
        self.ask("GET", path, "").await
    }

    pub async fn put(&self, path: &str, body: Value) -> HttpReply {
        self.ask("PUT", path, &body.to_string()).await
    }

    /// The value of the series that is written so.
    pub async fn metric(&self, series: &str) -> Option<f64> {
        let text = self.get("/metrics").await.text();
        text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }
}

/// A path without a leading slash is under `/api/v1/`.
pub fn request(method: &str, path: &str, headers: &[&str], body: &str) -> String {
    let root = if path.starts_with('/') { "" } else { "/api/v1/" };
    let has_host = headers.iter().any(|header| header.starts_with("Host:"));
    let headers = headers.iter().copied().chain((!has_host).then_some("Host: localhost:8080"));
    let headers = String::from_iter(headers.map(|header| format!("{header}\r\n")));
    let framing = format!("Connection: close\r\nContent-Length: {}", body.len());
    format!("{method} {root}{path} HTTP/1.1\r\n{headers}{framing}\r\n\r\n{body}")
}

pub async fn exchange(mut socket: impl AsyncRead + AsyncWrite + Unpin, request: &str) -> HttpReply {
    socket.write_all(request.as_bytes()).await.unwrap();
    socket.flush().await.unwrap();
    HttpReply::parse(&rest_of(socket).await)
}

/// A server that refuses a request unread may reset the connection after its reply.
pub async fn rest_of(mut socket: impl AsyncRead + Unpin) -> Vec<u8> {
    let mut bytes = Vec::new();
    let _ = socket.read_to_end(&mut bytes).await;
    bytes
}

pub async fn until(what: &str, mut condition: impl AsyncFnMut() -> bool) {
    let wait = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let waited = tokio::time::timeout(Duration::from_secs(120), wait).await;
    waited.unwrap_or_else(|_| panic!("gave up waiting until {what}"));
}
