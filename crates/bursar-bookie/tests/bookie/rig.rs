use std::path::PathBuf;
use std::sync::Arc;

use bursar_bookie::{Bookie, BookieConfig, StartError};
use bursar_metadata::backend::memory::MemoryStore;
use bursar_metadata::{LedgerMetadata, Metadata, Quorum};
use bursar_protocol::{
    DigestType, Digester, EntryHeader, EntryId, LedgerId, MasterKey, Op, Request, Response, Status,
    Wire,
};
use bursar_runtime::Env;
use bursar_store::SystemDisk;
use tempfile::TempDir;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

pub const KEY: MasterKey = MasterKey([7; 20]);
pub const V2: Wire = Wire::V2 { version: 2 };
pub const V3: Wire = Wire::V3 { txn: 1 };

pub struct Site {
    pub config: BookieConfig,
    pub metadata: Metadata,
    pub store: MemoryStore,
    root: TempDir,
}

impl Site {
    pub async fn new() -> Self {
        let (root, env) = (TempDir::new().unwrap(), Env::system());
        let store = MemoryStore::new(&env);
        let metadata = Metadata::open(store.backend(), &env).await.unwrap();
        metadata.init_cluster().await.unwrap();
        let config = BookieConfig {
            id: Some("one".parse().unwrap()),
            memory_bytes: 16 << 20,
            ..BookieConfig::new(root.path().join("journal"), root.path().join("ledgers"))
        };
        Self { config, metadata, store, root }
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.path().join(name)
    }

    pub async fn start_with(&self, config: BookieConfig) -> Result<Bookie, StartError> {
        let env = Env::system();
        let metadata = Metadata::open(self.store.backend(), &env).await.unwrap();
        Bookie::start(config, metadata, env, Arc::new(SystemDisk)).await
    }

    pub async fn start(&self) -> Bookie {
        self.start_with(self.config.clone()).await.unwrap()
    }

    pub async fn ledger(&self) -> LedgerId {
        let ensemble = vec![self.config.id.clone().unwrap()];
        let ledger =
            LedgerMetadata::new(Quorum::new(1, 1, 1).unwrap(), ensemble, DigestType::Dummy, b"");
        self.metadata.create_ledger(ledger).await.unwrap().value.id
    }
}

pub struct Peer(pub BufReader<TcpStream>);

/// A reply's frame.
pub struct Answer(Vec<u8>);

impl Answer {
    pub fn response(&self) -> Response<'_> {
        Response::decode(&self.0).unwrap()
    }

    pub fn status(&self) -> Status {
        self.response().status
    }
}

impl Peer {
    pub async fn connect(bookie: &Bookie) -> Self {
        Self(BufReader::new(TcpStream::connect(("127.0.0.1", bookie.port())).await.unwrap()))
    }

    pub async fn send(&mut self, wire: Wire, op: Op<'_>) {
        self.0.write_all(&frame(wire, op)).await.unwrap();
    }

    pub async fn receive(&mut self) -> Answer {
        let mut frame = vec![0; self.0.read_u32().await.unwrap() as usize];
        self.0.read_exact(&mut frame).await.unwrap();
        Answer(frame)
    }

    pub async fn call(&mut self, wire: Wire, op: Op<'_>) -> Answer {
        self.send(wire, op).await;
        self.receive().await
    }

    pub async fn add(&mut self, ledger: LedgerId, entry: EntryId, len: usize) -> Status {
        self.call(V2, add(ledger, entry, &body(ledger, entry, len))).await.status()
    }
}

pub fn frame(wire: Wire, op: Op<'_>) -> Vec<u8> {
    let mut frame = Vec::new();
    Request { wire, high_priority: false, op }.encode(&mut frame);
    frame
}

pub fn add(ledger: LedgerId, entry: EntryId, body: &[u8]) -> Op<'_> {
    Op::Add { ledger, entry, key: KEY, body, recovery: false, deferred_sync: false }
}

pub fn read(ledger: LedgerId, entry: EntryId) -> Op<'static> {
    Op::Read { ledger, entry: Some(entry), fence: None }
}

/// An entry that confirms the one before.
pub fn body(ledger: LedgerId, entry: EntryId, len: usize) -> Vec<u8> {
    let header = EntryHeader { ledger, entry, lac: entry.checked_sub(1), ledger_bytes: 0 };
    let mut body = Vec::new();
    Digester::new(DigestType::Dummy, b"").write_entry(&header, &vec![entry as u8; len], &mut body);
    body
}
