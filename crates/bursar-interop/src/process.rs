use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::thread;

use rustix::process::{Pid, Signal, kill_process};

use crate::{sandbox, wait_until};

const LINES_SHOWN: usize = 40;

/// A server's output, over all of its restarts. Each copy prints the end of it if dropped by a
/// failing test.
#[derive(Clone)]
pub struct Log {
    name: String,
    path: PathBuf,
}

impl Log {
    pub(crate) fn new(name: impl Into<String>, directory: &Path) -> Self {
        Self { name: name.into(), path: directory.join("output.log") }
    }

    /// All that has been printed so far.
    pub fn text(&self) -> String {
        String::from_utf8_lossy(&self.bytes()).into_owned()
    }

    fn bytes(&self) -> Vec<u8> {
        fs::read(&self.path).unwrap_or_default()
    }
}

impl Drop for Log {
    fn drop(&mut self) {
        if thread::panicking() {
            let bytes = self.bytes();
            let text = String::from_utf8_lossy(&bytes);
            let lines: Vec<_> = text.lines().collect();
            let tail = lines[lines.len().saturating_sub(LINES_SHOWN)..].join("\n");
            eprintln!("---- log of {} ----\n{tail}", self.name);
        }
    }
}

/// How a process ended.
#[derive(Debug)]
pub struct Exit {
    /// Its exit code or signal.
    pub status: ExitStatus,
    /// Its standard output and standard error, interleaved.
    pub output: String,
}

/// A child process, killed with SIGKILL when dropped.
pub(crate) struct Process {
    child: Child,
    log_start: usize,
}

impl Process {
    pub(crate) fn spawn(command: &mut Command, log: &Log) -> Self {
        let log_start = log.bytes().len();
        let file = File::options().create(true).append(true).open(&log.path).expect("a log file");
        let child = sandbox::confine(command)
            .stdin(Stdio::null())
            .stdout(file.try_clone().expect("a second descriptor"))
            .stderr(file)
            .spawn()
            .unwrap_or_else(|error| panic!("cannot start {}: {error}", log.name));
        Self { child, log_start }
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).expect("our child takes signals");
    }

    pub(crate) fn exit_status(&mut self) -> Option<ExitStatus> {
        self.child.try_wait().expect("our child can be waited for")
    }

    /// As [`wait_until`], but gives up at once if the process ends.
    pub(crate) fn wait_until(&mut self, what: &str, mut condition: impl FnMut() -> bool) {
        wait_until(what, || {
            if let Some(status) = self.exit_status() {
                panic!("the process ended ({status}) before {what}");
            }
            condition()
        });
    }

    pub(crate) fn wait_for_output(&mut self, log: &Log, phrase: &str) {
        let is_printed = || String::from_utf8_lossy(&log.bytes()).contains(phrase);
        self.wait_until(&format!("{} prints {phrase:?}", log.name), is_printed);
    }

    pub(crate) fn wait_for_exit(mut self, log: &Log) -> Exit {
        wait_until(&format!("{} exits", log.name), || self.exit_status().is_some());
        Exit {
            status: self.exit_status().expect("it has exited"),
            output: String::from_utf8_lossy(&log.bytes()[self.log_start..]).into_owned(),
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
