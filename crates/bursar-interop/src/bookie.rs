use std::collections::BTreeMap;
use std::fs;
use std::io::{self, Read, Write};
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use bursar_protocol::{MAX_ID, Op, Request, Wire};
use rustix::process::Signal;
use tempfile::TempDir;

use crate::jvm::Release;
use crate::port::Port;
use crate::process::{Exit, Log, Process};
use crate::{jvm, sandbox, tool};

/// Which program a bookie runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// `bursar bookie`.
    Bursar,
    /// Apache BookKeeper's.
    Java,
}

/// A bookie's port, directories and `bk_server.conf`, and the process that uses them, if any.
pub struct Bookie {
    /// What the next start runs.
    pub kind: Kind,
    /// What the next start of a Java bookie passes to the JVM.
    pub jvm_flags: &'static [&'static str],
    /// Further flags, such as `-Dkey=value`.
    pub jvm_properties: Vec<String>,
    /// Whether the next start of a Java bookie runs 4.16, which has no batch reads.
    pub before_batch_reads: bool,
    settings: BTreeMap<String, String>,
    process: Option<Process>,
    log: Log,
    port: Port,
    directory: TempDir,
}

impl Bookie {
    /// Configures a bookie on empty directories, without starting it.
    pub fn new(kind: Kind, uri: &str) -> Self {
        let (directory, port) = (sandbox::directory(), Port::reserve());
        let address = port.address;
        let mut bookie = Self {
            kind,
            jvm_flags: jvm::QUICK_START,
            jvm_properties: Vec::new(),
            before_batch_reads: false,
            settings: BTreeMap::new(),
            process: None,
            log: Log::new(format!("bookie {address}"), directory.path()),
            port,
            directory,
        };
        let data = bookie.data_directory();
        bookie
            .set("metadataServiceUri", uri)
            .set("zkTimeout", 60_000)
            .set("bookiePort", address.port())
            .set("advertisedAddress", address.ip())
            // Without an interface, a bookie listens on all of them.
            .set("listeningInterface", "lo")
            .set("allowLoopback", true)
            .set("journalDirectories", data.join("journal").display())
            .set("ledgerDirectories", data.join("ledgers").display());
        bookie
    }

    /// Sets a key for the next start.
    pub fn set(&mut self, key: &str, value: impl ToString) -> &mut Self {
        self.settings.insert(key.into(), value.to_string());
        self
    }

    /// Where it listens.
    pub fn address(&self) -> SocketAddr {
        self.port.address
    }

    /// Its id in the cluster.
    pub fn id(&self) -> String {
        self.settings.get("bookieId").cloned().unwrap_or_else(|| self.address().to_string())
    }

    /// The parent of its `journal` and `ledgers` directories.
    pub fn data_directory(&self) -> PathBuf {
        self.directory.path().join("data")
    }

    /// Every file and directory under [`Self::data_directory`].
    pub fn paths(&self) -> Vec<PathBuf> {
        let (mut found, mut unvisited) = (Vec::new(), vec![self.data_directory()]);
        while let Some(path) = unvisited.pop() {
            if path.is_dir() {
                let entries = fs::read_dir(&path).expect("a listing");
                unvisited.extend(entries.map(|entry| entry.expect("a listing").path()));
            }
            found.push(path);
        }
        found
    }

    /// The id of its running process.
    pub fn process_id(&self) -> u32 {
        self.running().id()
    }

    /// Its output, for a test that borrows the bookie and so will not drop it.
    pub fn log(&self) -> Log {
        self.log.clone()
    }

    /// Starts the process, and does not wait for it.
    pub fn spawn(&mut self) {
        self.launch("bookie", "org.apache.bookkeeper.server.Main");
    }

    /// The same, but the process is an auditor and a worker, and no bookie.
    pub fn spawn_autorecovery(&mut self) {
        self.launch("autorecovery", "org.apache.bookkeeper.replication.AutoRecoveryMain");
    }

    fn launch(&mut self, subcommand: &str, main_class: &str) {
        assert!(self.process.is_none(), "bookie {} is running already", self.id());
        let properties = self.jvm_properties.iter().map(String::as_str);
        let flags: Vec<_> = self.jvm_flags.iter().copied().chain(properties).collect();
        let mut command = match self.kind {
            Kind::Bursar => tool::bursar(),
            Kind::Java => jvm::java_of(
                if self.before_batch_reads { Release::BeforeBatchReads } else { Release::Current },
                &flags,
                self.directory.path(),
                main_class,
            ),
        };
        command.args((self.kind == Kind::Bursar).then_some(subcommand));
        command.arg("--conf").arg(self.write_conf());
        self.process = Some(Process::spawn(&mut command, &self.log));
    }

    /// Waits until it answers a read: Java's listens well before that.
    pub fn wait_until_serving(&mut self) {
        let what = format!("bookie {} serves", self.id());
        let process = self.process.as_mut().expect("a running bookie");
        process.wait_until(&what, || answers_a_read(&self.port).is_ok());
    }

    /// Waits for the process to end by itself.
    pub fn wait_for_exit(&mut self) -> Exit {
        self.process.take().expect("a running bookie").wait_for_exit(&self.log)
    }

    /// Sends SIGTERM and waits for the process to end.
    pub fn stop(&mut self) -> Exit {
        self.running().signal(Signal::TERM);
        self.wait_for_exit()
    }

    /// Sends SIGKILL and waits for the process to end.
    pub fn kill(&mut self) {
        self.process = None;
    }

    /// Freezes the process.
    pub fn pause(&self) {
        self.running().signal(Signal::STOP);
    }

    /// Lets a frozen process go on.
    pub fn resume(&self) {
        self.running().signal(Signal::CONT);
    }

    /// Writes its `bk_server.conf`, and says where.
    pub fn write_conf(&self) -> PathBuf {
        let mut conf: String = self.settings.iter().map(|(k, v)| format!("{k}={v}\n")).collect();
        if self.kind == Kind::Java {
            // The id is the default one; naming it spares a reverse DNS lookup. The thresholds
            // keep the bookie writable on a nearly full disk.
            conf += &format!("bookieId={}\n", self.id());
            conf += "diskUsageThreshold=0.999\ndiskUsageWarnThreshold=0.998\n";
        }
        let path = self.directory.path().join("bk_server.conf");
        fs::write(&path, conf).expect("bk_server.conf is written");
        path
    }

    fn running(&self) -> &Process {
        self.process.as_ref().expect("a running bookie")
    }
}

fn answers_a_read(port: &Port) -> io::Result<()> {
    let op = Op::Read { ledger: MAX_ID, entry: Some(0), fence: None };
    let mut frame = Vec::new();
    Request { wire: Wire::V2 { version: 2 }, high_priority: false, op }.encode(&mut frame);
    let mut stream = port.connect()?;
    // Giving up now and then lets the caller notice that the process has died.
    stream.set_read_timeout(Some(Duration::from_secs(1)))?;
    stream.write_all(&frame)?;
    stream.read_exact(&mut [0])
}
