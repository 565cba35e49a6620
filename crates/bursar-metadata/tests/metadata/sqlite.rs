//! What is particular to SQLite: files, other processes and other hosts.

use std::io::{BufRead, BufReader, Read};
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::Duration;
use std::{env, fs};

use bursar_metadata::backend::{self, Aspect, NewKey};
use bursar_metadata::conformance::{
    bookie, sample_ledger, sample_ledger_with_id, soon, watch_until,
};
use bursar_metadata::{BookieAddress, ConnectOptions, Error, Metadata, Result};
use bursar_runtime::Env;
use futures::future::try_join_all;
use futures::{FutureExt, StreamExt, TryStreamExt};
use tempfile::tempdir;

fn uri(path: &Path) -> String {
    format!("sqlite:{}", path.display())
}

async fn connect(path: &Path, create: bool) -> Result<Metadata> {
    let options = ConnectOptions { create, ..ConnectOptions::default() };
    Metadata::connect(&uri(path), options, &Env::system()).await
}

async fn register(metadata: &Metadata) -> Result<()> {
    let address = BookieAddress { host: "host".to_owned(), port: 1 };
    metadata.register_bookie(metadata.session().await?, &bookie("one"), &address, false, &[]).await
}

fn files(directory: &Path) -> Vec<String> {
    let entries = fs::read_dir(directory).unwrap();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

#[tokio::test]
async fn a_client_does_not_create_a_missing_file() {
    let directory = tempdir().unwrap();
    for name in ["typo.db", "nowhere/metadata.db"] {
        let path = directory.path().join(name);
        assert_eq!(connect(&path, false).await.unwrap_err(), Error::NoCluster(uri(&path)));
    }
    assert!(files(directory.path()).is_empty());
}

#[tokio::test]
async fn other_programs_files_are_refused_and_left_as_they_are() {
    let directory = tempdir().unwrap();
    let (text, database) = (directory.path().join("text"), directory.path().join("database"));
    fs::write(&text, "not a database\n".repeat(100)).unwrap();
    rusqlite::Connection::open(&database).unwrap().execute_batch("CREATE TABLE t (x)").unwrap();
    for path in [text, database] {
        let before = fs::read(&path).unwrap();
        assert!(matches!(connect(&path, true).await, Err(Error::Store { .. })));
        assert_eq!(fs::read(&path).unwrap(), before);
    }
    assert_eq!(files(directory.path()).len(), 2);
}

#[tokio::test]
async fn concurrent_first_opens_share_one_cluster_and_close_down_to_one_file() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("new/directory/metadata.db");
    let sessions = try_join_all((0..8).map(|_| connect(&path, true))).await.unwrap();
    let ids = try_join_all(sessions.iter().map(Metadata::instance_id)).await.unwrap();
    assert!(ids.iter().all(|id| id.is_some() && *id == ids[0]));
    let created = sessions[0].create_ledger(sample_ledger()).await.unwrap();
    for session in sessions {
        session.close().await;
    }
    assert_eq!(files(path.parent().unwrap()), ["metadata.db"]);
    assert_eq!(connect(&path, false).await.unwrap().ledger(0).await, Ok(Some(created)));
}

#[tokio::test]
async fn a_second_host_is_refused_until_its_sessions_are_cleared() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("metadata.db");
    connect(&path, true).await.unwrap().close().await;
    let sessions = directory.path().join("metadata.db-sessions");
    fs::create_dir(&sessions).unwrap();
    fs::write(sessions.join("0000000000000001@elsewhere"), "").unwrap();

    let error = connect(&path, false).await.unwrap_err().to_string();
    assert!(error.contains("host elsewhere") && error.contains("metadata.db-sessions"), "{error}");
    fs::remove_dir_all(sessions).unwrap();
    connect(&path, false).await.unwrap();
}

#[tokio::test]
async fn a_link_to_the_file_sees_the_same_sessions() {
    let directory = tempdir().unwrap();
    let (path, link) = (directory.path().join("metadata.db"), directory.path().join("link"));
    let owner = connect(&path, true).await.unwrap();
    register(&owner).await.unwrap();
    std::os::unix::fs::symlink(&path, &link).unwrap();
    let other = connect(&link, false).await.unwrap();
    assert_eq!(register(&other).await, Err(Error::Taken(bookie("one"))));
    drop(owner);
    register(&other).await.unwrap();
}

#[tokio::test]
async fn a_held_write_lock_delays_no_read_and_fails_writes_at_their_deadline() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("metadata.db");
    let patient = connect(&path, true).await.unwrap();
    let created = patient.create_ledger(sample_ledger()).await.unwrap();
    let options = ConnectOptions { request_timeout: Duration::from_secs(1), ..Default::default() };
    let hasty = Metadata::connect(&uri(&path), options, &Env::system()).await.unwrap();

    let holder = rusqlite::Connection::open(&path).unwrap();
    holder.execute_batch("BEGIN IMMEDIATE").unwrap();
    let mut waiting = Box::pin(patient.create_ledger(sample_ledger()));
    assert!((&mut waiting).now_or_never().is_none());
    assert_eq!(patient.ledger(0).await, Ok(Some(created)));
    let error = hasty.delete_ledger(9).await.unwrap_err();
    assert!(matches!(error, Error::Unreachable(_) | Error::OutcomeUnknown(_)), "{error}");
    drop(holder);
    waiting.await.unwrap();
}

#[tokio::test]
async fn concurrent_creates_share_commits() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("metadata.db");
    let metadata = connect(&path, true).await.unwrap();
    // An open reader stops the log being reused, and a writer makes the creates gather.
    let [reader, writer] = [(); 2].map(|()| rusqlite::Connection::open(&path).unwrap());
    reader.execute_batch("BEGIN; SELECT count(*) FROM nodes").unwrap();
    writer.execute_batch("BEGIN IMMEDIATE").unwrap();
    let create = |id| Box::pin(metadata.create_ledger_with_id(sample_ledger_with_id(id)));
    let mut creates: Vec<_> = (0..100).map(create).collect();
    assert!(creates.iter_mut().all(|create| create.now_or_never().is_none()));
    drop(writer);
    try_join_all(creates).await.unwrap();

    // The second word of a page's header is not zero if the page ends a commit.
    let log = fs::read(directory.path().join("metadata.db-wal")).unwrap();
    let commits = log[32..].chunks(24 + 4096).filter(|frame| frame[4..8] != [0; 4]).count();
    assert!((2..10).contains(&commits), "{commits} commits");
}

#[tokio::test]
async fn a_watch_fires_even_if_its_change_has_left_the_log() {
    let directory = tempdir().unwrap();
    let path = directory.path().join("metadata.db");
    let options = ConnectOptions { create: true, ..ConnectOptions::default() };
    let backend = backend::connect(&uri(&path), &options, &Env::system()).await.unwrap();
    backend.create(&[NewKey::lasting("key", [])]).await.unwrap();
    backend.get("key").await.unwrap();
    let change = backend.watch("key", Aspect::Value).await.unwrap();
    // As another process leaves the tables after thousands of changes between two polls.
    let flood = "BEGIN; UPDATE nodes SET version = 1; DELETE FROM changes;
                 INSERT INTO changes VALUES (5000, 'other/key'); COMMIT";
    rusqlite::Connection::open(&path).unwrap().execute_batch(flood).unwrap();
    soon(change).await;
}

const CHILD_DATABASE: &str = "BURSAR_TEST_CHILD_DATABASE";

struct KillOnDrop(Child);

impl Drop for KillOnDrop {
    fn drop(&mut self) {
        self.0.kill().unwrap();
        self.0.wait().unwrap();
    }
}

/// Runs a second time in a child process, as the one to be killed.
#[tokio::test]
async fn a_killed_process_loses_its_registration_at_once_and_keeps_its_ledgers() {
    if let Some(path) = env::var_os(CHILD_DATABASE) {
        let metadata = connect(path.as_ref(), false).await.unwrap();
        metadata.create_ledger(sample_ledger()).await.unwrap();
        register(&metadata).await.unwrap();
        println!("\nregistered");
        std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
        return;
    }

    let directory = tempdir().unwrap();
    let path = directory.path().join("metadata.db");
    let (watcher, reader) =
        (connect(&path, true).await.unwrap(), connect(&path, true).await.unwrap());
    let mut watch = watcher.watch_bookies();
    assert!(watch.next().await.unwrap().unwrap().writable.is_empty());

    let child = Command::new(env::current_exe().unwrap())
        .args(["--nocapture", "a_killed_process_loses_its_registration"])
        .env(CHILD_DATABASE, &path)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn();
    let mut child = KillOnDrop(child.unwrap());
    let mut output = BufReader::new(child.0.stdout.take().unwrap()).lines();
    assert!(output.any(|line| line.unwrap() == "registered"));
    watch_until(&mut watch, |registry| registry.writable.len() == 1).await;
    assert_eq!(register(&reader).await, Err(Error::Taken(bookie("one"))));

    drop(child);
    assert_eq!(reader.writable_bookies().await, Ok(vec![]));
    watch_until(&mut watch, |registry| registry.writable.is_empty()).await;
    let successor = connect(&path, false).await.unwrap();
    register(&successor).await.unwrap();
    assert_eq!(successor.list_ledgers().try_collect().await, Ok(vec![0]));
    assert_eq!(files(&directory.path().join("metadata.db-sessions")).len(), 3);
}
