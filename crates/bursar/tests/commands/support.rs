//! Processes that run in a directory of their own, and end with the test.

use std::fs;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::{Path, PathBuf};
use std::process::{Child, ChildStdin, Command, Output, Stdio};
use std::sync::Mutex;
use std::sync::mpsc::{Receiver, channel};
use std::thread;
use std::time::Duration;

use bursar_interop::Session;
use bursar_metadata::Metadata;
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;

/// Only ever runs out when a test has failed.
pub const PATIENCE: Duration = Duration::from_secs(120);
/// The metadata of [`Sandbox::configure_bookie`].
pub const CLUSTER: &str = "sqlite:cluster.db";
pub const LOOPBACK: &str = if cfg!(target_os = "linux") { "lo" } else { "lo0" };

pub struct Sandbox(TempDir);

impl Sandbox {
    pub fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    /// With a bookie that is configured, and has not been started.
    pub fn with_bookie() -> Self {
        let sandbox = Self::new();
        sandbox.configure_bookie();
        sandbox
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn file(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::write(self.path().join(name), content).unwrap();
    }

    /// Takes words as a shell would: any `NAME=value` first, then the arguments.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_bursar"));
        let mut words = line.split_whitespace().peekable();
        command.env_clear().current_dir(self.path());
        while let Some((name, value)) = words.peek().and_then(|word| word.split_once('=')) {
            command.env(name, value);
            words.next();
        }
        command.args(words).stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        command
    }

    pub fn run(&self, line: &str) -> Outcome {
        self.feed(line, b"")
    }

    pub fn feed(&self, line: &str, input: &[u8]) -> Outcome {
        let mut child = self.command(line).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        thread::scope(|scope| {
            // A command that fails stops reading.
            scope.spawn(move || stdin.write_all(input));
            Outcome(child.wait_with_output().unwrap())
        })
    }

    /// Runs `bursar write` to success, and returns the ledger's id.
    pub fn write(&self, flags: &str, input: &[u8]) -> u64 {
        self.feed(&format!("write {flags}"), input).text().trim_end().parse().unwrap()
    }

    pub fn spawn(&self, line: &str) -> Process {
        let (reader, writer) = std::io::pipe().unwrap();
        let mut command = self.command(line);
        let child = command.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        let (sender, lines) = channel();
        thread::spawn(move || {
            BufReader::new(reader).lines().try_for_each(|line| sender.send(line.unwrap()))
        });
        Process { child, lines: Mutex::new(lines), seen: Vec::new() }
    }

    pub fn standalone(&self, flags: &str) -> Process {
        let mut standalone = self.spawn(&format!("standalone {flags}"));
        standalone.wait_for("Bursar is ready");
        standalone
    }

    /// Creates [`CLUSTER`], and `bk_server.conf` for the bookie `one` on a free loopback port.
    pub fn configure_bookie(&self) {
        self.run(&format!("init --metadata {CLUSTER}")).text();
        let settings = format!(
            "bookieId=one\nbookiePort=0\nallowEphemeralPorts=true\nallowLoopback=true\n\
             listeningInterface={LOOPBACK}\nmetadataServiceUri={CLUSTER}\n\
             journalDirectories=journal\nledgerDirectories=ledgers\nmemoryLimitMb=32\n"
        );
        self.file("bk_server.conf", settings);
    }

    /// Starts the configured bookie, and returns it with its port.
    pub fn bookie(&self) -> (Process, u16) {
        let mut bookie = self.spawn("bookie --conf bk_server.conf");
        let line = bookie.wait_for("is registered, and serving on port");
        (bookie, line.rsplit(' ').next().unwrap().parse().unwrap())
    }

    /// Gives the configured bookie an order.
    pub fn order(&self, words: &str) -> Outcome {
        self.run(&format!("bookie {words} --conf bk_server.conf"))
    }

    /// Changes a key of the configured bookie.
    pub fn set(&self, key: &str, value: &str) {
        let old = fs::read_to_string(self.path().join("bk_server.conf")).unwrap();
        let others = old.lines().filter(|line| !line.starts_with(&format!("{key}=")));
        let others = Vec::from_iter(others).join("\n");
        self.file("bk_server.conf", format!("{others}\n{key}={value}\n"));
    }

    /// The data files in one of a bookie's directories.
    pub fn segments(&self, root: &str) -> Vec<PathBuf> {
        let list = |role| fs::read_dir(self.path().join(root).join("current").join(role));
        let files = ["journal", "ledgers"].into_iter().flat_map(list).flatten();
        let paths = files.map(|file| file.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|end| end == "segment")).collect()
    }

    /// A new session with [`CLUSTER`].
    pub fn session(&self) -> Session {
        Session::open(&CLUSTER.replace(':', &format!(":{}/", self.path().display())))
    }

    /// Lends `work` a session with [`CLUSTER`].
    pub fn with_metadata<T>(&self, work: impl AsyncFnOnce(&Metadata) -> T) -> T {
        self.session().with(work)
    }

    /// Creates open ledgers on the configured bookie.
    pub fn ledgers(&self, count: usize) -> Vec<u64> {
        self.session().create_ledgers("one", count)
    }
}

/// What a command left behind.
pub struct Outcome(pub Output);

impl Outcome {
    pub fn stderr(&self) -> &str {
        str::from_utf8(&self.0.stderr).unwrap()
    }

    /// The output of a command that must have succeeded without a remark.
    #[track_caller]
    pub fn bytes(self) -> Vec<u8> {
        assert_eq!((self.0.status.code(), self.stderr()), (Some(0), ""));
        self.0.stdout
    }

    #[track_caller]
    pub fn text(self) -> String {
        String::from_utf8(self.bytes()).unwrap()
    }

    /// The command must have exited with `code`, after one line that has all the phrases.
    #[track_caller]
    pub fn assert_refused(&self, code: i32, phrases: &[&str]) {
        let message = self.stderr();
        assert_eq!((self.0.status.code(), message.lines().count()), (Some(code), 1), "{message}");
        for phrase in phrases {
            assert!(message.contains(phrase), "{phrase:?} is not in: {message}");
        }
    }
}

/// A running command, which is killed with SIGKILL when dropped.
pub struct Process {
    child: Child,
    lines: Mutex<Receiver<String>>,
    seen: Vec<String>,
}

impl Process {
    /// The next line on standard output or error that has `phrase`.
    #[track_caller]
    pub fn wait_for(&mut self, phrase: &str) -> String {
        while let Ok(line) = self.lines.get_mut().unwrap().recv_timeout(PATIENCE) {
            if line.contains(phrase) {
                return line;
            }
            self.seen.push(line);
        }
        panic!("{phrase:?} never came");
    }

    pub fn stdin(&mut self) -> ChildStdin {
        self.child.stdin.take().unwrap()
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    pub fn exit_code(&mut self) -> Option<i32> {
        self.child.wait().unwrap().code()
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if thread::panicking() {
            let unseen = self.lines.get_mut().unwrap().iter();
            self.seen.drain(..).chain(unseen).for_each(|line| eprintln!("| {line}"));
        }
    }
}

pub fn connect(port: u16) -> TcpStream {
    let socket = TcpStream::connect(("127.0.0.1", port)).unwrap();
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    socket
}

/// The next frame's content, or `None` once the peer has gone.
pub fn next_frame(socket: &mut impl Read) -> Option<Vec<u8>> {
    let mut fill = |bytes: &mut [u8]| {
        let error = socket.read_exact(bytes).err();
        error.inspect(|error| assert_ne!(error.kind(), std::io::ErrorKind::WouldBlock)).is_none()
    };
    let mut prefix = [0; 4];
    let mut frame = fill(&mut prefix).then(|| vec![0; u32::from_be_bytes(prefix) as usize])?;
    fill(&mut frame).then_some(frame)
}

/// What `seq 1 last` prints.
pub fn seq(last: u32) -> Vec<u8> {
    (1..=last).flat_map(|number| format!("{number}\n").into_bytes()).collect()
}
