use std::env;
use std::ffi::OsStr;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::process::{Exit, Log, Process};
use crate::{Bookie, jvm, sandbox};

/// A command-line program under way, killed if dropped.
pub struct Tool {
    process: Process,
    log: Log,
    _directory: TempDir,
}

impl Tool {
    /// Starts `bursar` with these arguments.
    pub fn bursar(arguments: impl IntoIterator<Item: AsRef<OsStr>>) -> Self {
        Self::spawn("bursar", bursar().args(arguments), sandbox::directory())
    }

    /// Starts a script in `home`, with `bursar` on its path.
    pub fn shell(home: &Path, script: &str) -> Self {
        let script = format!(r#"PATH=${{0%/*}}:$PATH; cd "$1" && {script}"#);
        let mut command = Command::new("sh");
        command.args(["-c", &script]).arg(bursar().get_program()).arg(home);
        Self::spawn("a script", &mut command, sandbox::directory())
    }

    /// Starts BookKeeper's shell with a bookie's configuration file.
    pub fn java_shell(bookie: &Bookie, arguments: &[&str]) -> Self {
        let directory = sandbox::directory();
        let main_class = "org.apache.bookkeeper.bookie.BookieShell";
        let mut command = jvm::java(jvm::QUICK_START, directory.path(), main_class);
        command.arg("-conf").arg(bookie.write_conf()).args(arguments);
        Self::spawn("BookKeeper's shell", &mut command, directory)
    }

    fn spawn(name: &str, command: &mut Command, directory: TempDir) -> Self {
        let log = Log::new(name, directory.path());
        let process = Process::spawn(command.current_dir(directory.path()), &log);
        Self { process, log, _directory: directory }
    }

    /// Waits until it has printed `phrase`.
    pub fn wait_for(&mut self, phrase: &str) {
        self.process.wait_for_output(&self.log, phrase);
    }

    /// Waits for it to end, however it does.
    pub fn exit(self) -> Exit {
        self.process.wait_for_exit(&self.log)
    }

    /// Waits for it to succeed, and returns all that it printed.
    pub fn output(self) -> String {
        let Exit { status, output } = self.process.wait_for_exit(&self.log);
        assert!(status.success(), "the program failed ({status})");
        output
    }
}

/// The line that `bursar bench --json` prints for a phase.
pub struct Report(serde_json::Value);

impl Report {
    /// Waits for `bench` to succeed, and takes its first phase.
    pub fn of(bench: Tool) -> Self {
        let output = bench.output();
        let report = output.lines().find_map(|line| serde_json::from_str(line).ok());
        Self(report.unwrap_or_else(|| panic!("no report in:\n{output}")))
    }

    /// One of its figures.
    pub fn get(&self, field: &str) -> f64 {
        self.0[field].as_f64().unwrap_or_else(|| panic!("no {field} in {}", self.0))
    }
}

pub(crate) fn bursar() -> Command {
    let binary = env::var_os("BURSAR_BINARY");
    Command::new(binary.expect("BURSAR_BINARY, which interop/run and bench/run set"))
}
