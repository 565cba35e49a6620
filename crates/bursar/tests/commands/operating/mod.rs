//! The shell, `status`, autorecovery, `drain` and `rebalance`, on bookies that are processes.

mod cluster;
mod cookies;
mod directories;
mod files;
mod ledgers;
mod moves;
mod recovery;

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::ops::Deref;
use std::os::fd::OwnedFd;

use bursar_interop::wait_until;
use bursar_metadata::LedgerMetadata;
use rustix::fs::{Mode, OFlags};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use serde_json::Value;

use crate::support::{CLUSTER, LOOPBACK, Outcome, Process, Sandbox};

/// What any failure of the shell gives.
const FAILED: i32 = 255;

/// Bookies in one sandbox. The one named `a` has its settings in `a.conf` and its data under `a`.
struct Fleet {
    running: BTreeMap<String, Process>,
    sandbox: Sandbox,
}

impl Deref for Fleet {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Fleet {
    /// A cluster with these bookies running, a letter each. `a.conf` exists in any case.
    fn of(names: &str) -> Self {
        let mut fleet = Self { running: BTreeMap::new(), sandbox: Sandbox::new() };
        fleet.configure("a", "");
        fleet.ok("initnewcluster");
        names.chars().for_each(|name| fleet.add(&name.to_string(), ""));
        fleet
    }

    /// The `extra` lines win over the usual ones.
    fn configure(&self, name: &str, extra: &str) {
        let usual = format!(
            "bookieId={name}\nbookiePort=0\nallowEphemeralPorts=true\nallowLoopback=true\n\
             listeningInterface={LOOPBACK}\nmetadataServiceUri={CLUSTER}\nmemoryLimitMb=16\n\
             journalDirectories={name}/journal\nledgerDirectories={name}/ledgers"
        );
        let is_kept = |line: &&str| !extra.contains(line.split_inclusive('=').next().unwrap());
        let lines = Vec::from_iter(usual.lines().filter(is_kept).chain([extra]));
        self.file(&format!("{name}.conf"), lines.join("\n"));
    }

    fn add(&mut self, name: &str, extra: &str) {
        self.configure(name, extra);
        self.start(name);
    }

    fn start(&mut self, name: &str) {
        let mut bookie = self.spawn(&format!("bookie --conf {name}.conf"));
        bookie.wait_for("is registered, and serving on port");
        self.running.insert(name.to_owned(), bookie);
    }

    fn kill(&mut self, name: &str) {
        self.running.remove(name).unwrap();
        let session = self.session();
        wait_until("it has left the registry", || {
            let (writable, read_only) = session.registered();
            writable + read_only == self.running.len()
        });
    }

    /// Runs a shell command with the settings of bookie `a`.
    fn shell(&self, line: &str) -> Outcome {
        self.run(&format!("shell -conf a.conf {line}"))
    }

    /// The output of a shell command that must succeed.
    #[track_caller]
    fn ok(&self, line: &str) -> String {
        succeeded(self.shell(line))
    }

    /// Its output as JSON, an object a line.
    #[track_caller]
    fn json(&self, line: &str) -> Vec<Value> {
        objects(&self.ok(&format!("--json {line}")))
    }

    /// Runs a shell command at a terminal where this has been typed.
    fn answering(&self, typed: &str, line: &str) -> Outcome {
        at_a_terminal(self, &format!("shell -conf a.conf {line}"), typed)
    }

    /// Runs another command with those settings.
    fn bursar(&self, line: &str) -> Outcome {
        self.run(&format!("{line} --conf a.conf"))
    }

    fn status(&self) -> Value {
        objects(&stdout(&self.bursar("status --json"))).remove(0)
    }

    fn store(&self, quorum: &str, input: &[u8]) -> u64 {
        self.write(&format!("--metadata {CLUSTER} --quorum {quorum}"), input)
    }

    /// A writer that has had one entry confirmed, and now idles. Also returns its ledger.
    fn idle_writer(&self, quorum: &str) -> (impl Sized + use<>, u64) {
        let mut writer = self.spawn(&format!("write --metadata {CLUSTER} --quorum {quorum}"));
        let (id, mut input) = (writer.wait_for("").parse().unwrap(), writer.stdin());
        input.write_all(b"idle\n").unwrap();
        wait_until("it is confirmed", || !self.json(&format!("readledger -l {id}")).is_empty());
        ((writer, input), id)
    }

    #[track_caller]
    fn fetch(&self, id: u64) -> Vec<u8> {
        self.run(&format!("read {id} --metadata {CLUSTER}")).bytes()
    }

    fn ledger(&self, id: u64) -> LedgerMetadata {
        self.with_metadata(async |metadata| metadata.ledger(id).await).unwrap().unwrap().value
    }

    #[track_caller]
    fn ledgers_on(&self, bookie: &str) -> Vec<u64> {
        numbers(&self.json(&format!("listledgers -bookieid {bookie}")), "ledger")
    }

    fn has_cookie(&self, bookie: &str) -> bool {
        let bookie = bookie.parse().unwrap();
        self.with_metadata(async |metadata| metadata.cookie(&bookie).await).unwrap().is_some()
    }
}

/// The user's end of a terminal, and the program's.
fn terminal() -> (File, OwnedFd) {
    let user = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    grantpt(&user).and_then(|()| unlockpt(&user)).unwrap();
    let name = ptsname(&user, Vec::new()).unwrap();
    (user.into(), rustix::fs::open(name, OFlags::RDWR | OFlags::NOCTTY, Mode::empty()).unwrap())
}

pub fn at_a_terminal(sandbox: &Sandbox, line: &str, typed: &str) -> Outcome {
    let (mut keyboard, terminal) = terminal();
    keyboard.write_all(typed.as_bytes()).unwrap();
    Outcome(sandbox.command(line).stdin(terminal).output().unwrap())
}

fn stdout(outcome: &Outcome) -> String {
    String::from_utf8(outcome.0.stdout.clone()).unwrap()
}

/// Unlike [`Outcome::text`], this allows for progress on standard error.
#[track_caller]
fn succeeded(outcome: Outcome) -> String {
    assert_eq!(outcome.0.status.code(), Some(0), "{}", outcome.stderr());
    stdout(&outcome)
}

/// Unlike [`Outcome::assert_refused`], this allows for progress or usage on standard error.
#[track_caller]
fn failed(outcome: Outcome, code: i32, phrase: &str) -> String {
    assert_eq!(outcome.0.status.code(), Some(code), "{}", outcome.stderr());
    assert_has(outcome.stderr(), phrase);
    stdout(&outcome)
}

#[track_caller]
fn assert_has(text: &str, phrase: &str) {
    assert!(text.contains(phrase), "{phrase:?} is not in:\n{text}");
}

fn objects(lines: &str) -> Vec<Value> {
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn numbers(objects: &[Value], key: &str) -> Vec<u64> {
    objects.iter().filter_map(|object| object[key].as_u64()).collect()
}

fn texts<'a>(objects: &'a [Value], key: &str) -> Vec<&'a str> {
    objects.iter().filter_map(|object| object[key].as_str()).collect()
}
