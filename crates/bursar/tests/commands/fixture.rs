//! `tests/format-1` holds a bookie's directories and metadata as format 1 wrote them. Every later
//! release must open them, so they are never made again; a new format gets a directory of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use bursar_bookie::{Bookie, BookieConfig};
use bursar_interop::{Peer, Sample, wait_until};
use bursar_metadata::LedgerState;
use bursar_protocol::{
    DigestType, Digester, ExplicitLac, LedgerId, MasterKey, Op, Reply, Status, entry_list,
};
use bursar_runtime::Env;
use bursar_store::SystemDisk;

use crate::support::Sandbox;

const FIXTURE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/format-1");

/// Closed, and copied out of the segments that it shared with the next.
const COMPACTED: LedgerId = 0;
const DELETED: LedgerId = 1;
/// Sealed, with a fence and an explicit LAC.
const SEALED: LedgerId = 2;
/// Open, with entries both in sealed segments and in the journal.
const SPANNING: LedgerId = 3;
/// Only in the journal, with a fence and an explicit LAC.
const JOURNALED: LedgerId = 4;

const ENTRY_BYTES: usize = 1000;

fn count(ledger: LedgerId) -> u64 {
    [20, 100, 20, 70, 5][ledger as usize]
}

fn samples(ledger: LedgerId) -> Vec<Sample> {
    Sample::rows(&[ledger], 0..count(ledger), ENTRY_BYTES)
}

/// One more than the entries themselves confirm.
fn explicit_lac(ledger: LedgerId) -> Vec<u8> {
    let (lac, mut body) = (ExplicitLac { ledger, lac: Some(count(ledger) - 1) }, Vec::new());
    Digester::new(DigestType::Dummy, b"").write_lac(&lac, &mut body);
    body
}

fn closed() -> LedgerState {
    let count = count(COMPACTED);
    LedgerState::Closed { last_entry: Some(count - 1), length: count * ENTRY_BYTES as u64 }
}

/// Whether a sealed segment's trailer names segments that it replaced.
fn is_compacted(segment: &PathBuf) -> bool {
    fs::read(segment).is_ok_and(|bytes| bytes[bytes.len() - 4096..][12..16] != [0; 4])
}

fn copy(from: &Path, to: &Path, is_wanted: fn(&str) -> bool) {
    fs::create_dir_all(to).unwrap();
    for file in fs::read_dir(from).unwrap().map(Result::unwrap) {
        let (from, to) = (file.path(), to.join(file.file_name()));
        match is_wanted(file.file_name().to_str().unwrap()) {
            true if from.is_dir() => copy(&from, &to, is_wanted),
            true => _ = fs::copy(from, to).unwrap(),
            false => {}
        }
    }
}

#[test]
fn format_1_opens_with_every_entry_and_fact() {
    let sandbox = Sandbox::new();
    copy(Path::new(FIXTURE), sandbox.path(), |_| true);
    let sealed = sandbox.segments("ledgers");
    assert!(sealed.iter().any(is_compacted) && !sealed.iter().all(is_compacted));
    assert!(!sandbox.segments("journal").is_empty());
    sandbox.configure_bookie();
    let session = sandbox.session();
    let state = |id| session.with(async |m| m.ledger(id).await.unwrap()).map(|l| l.value.state);
    let states = [Some(closed()), None, Some(LedgerState::Open)];
    assert_eq!([COMPACTED, DELETED, SEALED].map(state), states);

    // The second start finds what the first has written.
    for _ in 0..2 {
        let (_bookie, port) = sandbox.bookie();
        assert_serves_it_all(&mut Peer::connect(port));
    }
    let (_bookie, port) = sandbox.bookie();
    Peer::connect(port).add_all(&[Sample::new(SPANNING, count(SPANNING), 10)]);
    assert!(sandbox.ledgers(1)[0] > JOURNALED);
}

fn assert_serves_it_all(peer: &mut Peer) {
    assert_eq!(peer.last_entry(DELETED).status(), Status::NoLedger);
    for ledger in [COMPACTED, SEALED, SPANNING, JOURNALED] {
        let (samples, next) = (samples(ledger), Sample::new(ledger, count(ledger), 10));
        peer.assert_holds(&samples);
        assert_eq!(peer.call(next.read()).status(), Status::NoEntry);
        let list = &entry_list::encode(0..count(ledger));
        let listed = peer.call(Op::ListEntries { ledger });
        assert_eq!(listed.response().reply, Reply::ListEntries { ledger, list });

        let is_fenced = matches!(ledger, SEALED | JOURNALED);
        let lac_body = &if is_fenced { explicit_lac(ledger) } else { Vec::new() };
        let last_entry_body = &samples.last().unwrap().body;
        let lacs = peer.call(Op::ReadLac { ledger });
        assert_eq!(lacs.response().reply, Reply::ReadLac { ledger, lac_body, last_entry_body });
        if is_fenced {
            assert_eq!(peer.call(next.add(false)).status(), Status::Fenced);
        }
        let fence = Some(MasterKey::from_password(b"another"));
        let intrusion = peer.call(Op::Read { ledger, entry: None, fence });
        assert_eq!(intrusion.status(), Status::Unauthorized);
    }
}

#[test]
#[ignore = "the recipe, which replaces the fixture; run it alone, since it changes directory"]
fn make_the_fixture() {
    let sandbox = Sandbox::new();
    // The cookie records the directories' paths, which must be relative.
    std::env::set_current_dir(sandbox.path()).unwrap();
    let config = BookieConfig {
        id: Some("one".parse().unwrap()),
        segment_bytes: 64 << 10,
        collection_interval: std::time::Duration::from_millis(100),
        ..BookieConfig::new("journal", "ledgers")
    };
    let session = sandbox.session();
    let bookie = session.with(async |metadata| {
        Bookie::start(config, metadata.clone(), Env::system(), Arc::new(SystemDisk)).await.unwrap()
    });
    assert_eq!(sandbox.ledgers(5), [COMPACTED, DELETED, SEALED, SPANNING, JOURNALED]);
    let mut peer = Peer::connect(bookie.port());

    for (kept, doomed) in samples(COMPACTED).into_iter().zip(samples(DELETED).chunks(5)) {
        peer.add_all(&[&[kept], doomed].concat());
    }
    for ledger in [SEALED, SPANNING, JOURNALED] {
        if ledger == JOURNALED {
            session.delete_ledgers([DELETED]);
            wait_until("it is compacted", || sandbox.segments("ledgers").iter().any(is_compacted));
        }
        samples(ledger).chunks(5).for_each(|samples| peer.add_all(samples));
        if ledger != SPANNING {
            let (key, body) = (MasterKey::from_password(b""), &explicit_lac(ledger));
            let op = Op::WriteLac { ledger, lac: Some(count(ledger) - 1), key, body };
            assert_eq!([peer.call(op).status(), peer.fence(ledger).status()], [Status::Ok; 2]);
        }
    }
    assert_serves_it_all(&mut peer);
    session.with(async |metadata| {
        let mut ledger = metadata.ledger(COMPACTED).await.unwrap().unwrap();
        ledger.value.state = closed();
        metadata.update_ledger(&ledger.value, ledger.version).await.unwrap();
        bookie.kill().await;
    });
    drop(session);

    // The catalog's log is 64 MiB, nearly all of it room that was never written.
    let log = sandbox.path().join("ledgers/current/catalog/0.jnl");
    let bytes = fs::read(&log).unwrap();
    let written = bytes.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1);
    fs::write(log, &bytes[..written]).unwrap();

    let _ = fs::remove_dir_all(FIXTURE);
    // These hold nothing but zeros, or the name of this machine.
    copy(sandbox.path(), Path::new(FIXTURE), |name| {
        name != "RESERVE" && !name.ends_with(".scratch") && !name.starts_with("cluster.db-")
    });
}
