use std::io::{self, Read, Write};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;
use std::{fs, net};

use tempfile::TempDir;

use crate::port::Port;
use crate::process::{Log, Process};
use crate::{jvm, sandbox, wait_until};

/// A standalone ZooKeeper server. It grants session timeouts from 0.4 s to 10 minutes.
pub struct ZooKeeper {
    process: Option<Process>,
    jvm_flags: Vec<String>,
    log: Log,
    port: Port,
    directory: TempDir,
}

impl ZooKeeper {
    /// The server for all tests that do not stop it. Each keeps to a [`Self::fresh_root`].
    pub fn shared() -> &'static Self {
        static SHARED: LazyLock<ZooKeeper> = LazyLock::new(ZooKeeper::start);
        &SHARED
    }

    /// Starts an empty server and waits until it serves.
    pub fn start() -> Self {
        Self::start_with("", Vec::new())
    }

    /// The same, with more lines for zoo.cfg and more flags for the JVM.
    pub(crate) fn start_with(more_settings: &str, jvm_flags: Vec<String>) -> Self {
        let (directory, port) = (sandbox::directory(), Port::reserve());
        let settings = format!(
            "dataDir=data\nclientPortAddress={}\nclientPort={}\nadmin.enableServer=false\n\
             tickTime=200\nmaxSessionTimeout=600000\nmaxClientCnxns=0\npreAllocSize=1024\n\
             4lw.commands.whitelist=mntr\n{more_settings}",
            port.address.ip(),
            port.address.port(),
        );
        fs::write(directory.path().join("zoo.cfg"), settings).expect("zoo.cfg is written");
        let log = Log::new("ZooKeeper", directory.path());
        let mut server = Self { process: None, jvm_flags, log, port, directory };
        server.restart();
        server
    }

    /// Kills the server with SIGKILL. Its data and sessions stay on disk.
    pub fn stop(&mut self) {
        self.process = None;
    }

    /// Stops the server if it runs, starts it on the same port and data, and waits until it serves.
    pub fn restart(&mut self) {
        self.stop();
        let main_class = "org.apache.zookeeper.server.ZooKeeperServerMain";
        let mut flags = jvm::QUICK_START.to_vec();
        flags.extend(self.jvm_flags.iter().map(String::as_str));
        let mut command = jvm::java(&flags, self.directory.path(), main_class);
        let mut process = Process::spawn(command.arg("./zoo.cfg"), &self.log);
        process.wait_until("ZooKeeper serves", || {
            self.ask(b"srvr").is_ok_and(|status| status.contains("Mode: standalone"))
        });
        self.process = Some(process);
    }

    /// Where it listens.
    pub fn address(&self) -> net::SocketAddr {
        self.port.address
    }

    /// A path that nobody has been given yet, such as `/ledgers-3`. It is not created.
    pub fn fresh_root(&self) -> String {
        static ROOTS: AtomicU32 = AtomicU32::new(0);
        format!("/ledgers-{}", ROOTS.fetch_add(1, Ordering::Relaxed))
    }

    /// The metadata URI of a cluster under `root`.
    pub fn uri(&self, root: &str) -> String {
        format!("zk+hierarchical://{}{root}", self.address())
    }

    /// How many watches the server holds, of every kind and for every session.
    pub fn watch_count(&self) -> u64 {
        let mut report = String::new();
        wait_until("ZooKeeper reports", || self.ask(b"mntr").map(|text| report = text).is_ok());
        let count = report.lines().find_map(|line| line.strip_prefix("zk_watch_count\t"));
        count.and_then(|count| count.parse().ok()).expect("a count of watches")
    }

    fn ask(&self, command: &[u8; 4]) -> io::Result<String> {
        let mut stream = self.port.connect()?;
        // A connection made in the middle of start-up may never be answered.
        stream.set_read_timeout(Some(Duration::from_secs(1)))?;
        stream.write_all(command)?;
        let mut status = String::new();
        stream.read_to_string(&mut status)?;
        Ok(status)
    }
}
