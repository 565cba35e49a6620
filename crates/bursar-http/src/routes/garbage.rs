//! Collection and compaction.

use bursar_store::CompactionKind::{self, Major, Minor};
use serde::Deserialize;
use serde_json::json;

use super::call::Flag;
use super::reply::{Problem, json, text};
use super::{Call, Reply};

pub(super) async fn force(call: Call) -> Reply {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        force_major: Option<Flag>,
        force_minor: Option<Flag>,
    }
    let (body, monitor): (Body, _) = (call.json()?.unwrap_or_default(), call.monitor()?);
    let mut then = None;
    for (kind, flag) in [(Minor, body.force_minor), (Major, body.force_major)] {
        if flag.map_or(!monitor.compaction(kind)?.is_suspended, |Flag(forced)| forced) {
            then = Some(kind);
        }
    }
    monitor.collect_garbage(then)?;
    json(format!("Triggered GC on BookieServer: {}", monitor.id()))
}

pub(super) async fn is_forced(call: Call) -> Reply {
    json(json!({ "is_in_force_gc": call.monitor()?.is_collecting_garbage()?.to_string() }))
}

pub(super) async fn details(call: Call) -> Reply {
    let monitor = call.monitor()?;
    let (major, minor) = (monitor.compaction(Major)?, monitor.compaction(Minor)?);
    json(json!([{
        "forceCompacting": monitor.is_collecting_garbage()?,
        "majorCompacting": major.is_running,
        "minorCompacting": minor.is_running,
        "lastMajorCompactionTime": major.last_millis,
        "lastMinorCompactionTime": minor.last_millis,
        "lastEntryLocationCompactionTime": 0,
        "majorCompactionCounter": major.count,
        "minorCompactionCounter": minor.count,
        "entryLocationCompactionCounter": 0,
    }]))
}

pub(super) async fn suspensions(call: Call) -> Reply {
    let monitor = call.monitor()?;
    json(json!({
        "isMajorGcSuspended": monitor.compaction(Major)?.is_suspended.to_string(),
        "isMinorGcSuspended": monitor.compaction(Minor)?.is_suspended.to_string(),
    }))
}

pub(super) async fn suspend(call: Call) -> Reply {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        suspend_major: Option<Flag>,
        suspend_minor: Option<Flag>,
    }
    let body: Body = call.json()?.unwrap_or_default();
    set_suspended(&call, [(Major, body.suspend_major), (Minor, body.suspend_minor)], true)
}

pub(super) async fn resume(call: Call) -> Reply {
    #[derive(Default, Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        resume_major: Option<Flag>,
        resume_minor: Option<Flag>,
    }
    let body: Body = call.json()?.unwrap_or_default();
    set_suspended(&call, [(Major, body.resume_major), (Minor, body.resume_minor)], false)
}

fn set_suspended(
    call: &Call,
    flags: [(CompactionKind, Option<Flag>); 2],
    suspended: bool,
) -> Reply {
    let (verb, key) = if suspended { ("Suspend", "suspend") } else { ("Resume", "resume") };
    if flags.iter().all(|(_, flag)| flag.is_none()) {
        return Err(Problem::bad_request(format!("send {key}Major, {key}Minor or both")));
    }
    let (monitor, mut done) = (call.monitor()?, Vec::new());
    for (kind, _) in flags.into_iter().filter(|(_, flag)| matches!(flag, Some(Flag(true)))) {
        monitor.suspend_compaction(kind, suspended)?;
        let name = if kind == Major { "major" } else { "minor" };
        done.push(format!("{verb} {name}GC on BookieServer: {}", monitor.id()));
    }
    json(done.join(", "))
}

pub(super) async fn catalog_state(call: Call) -> Reply {
    let config = call.monitor()?.config();
    let home = config.index_dir.as_ref().unwrap_or(&config.ledger_dirs[0]);
    json(json!({ home.to_string_lossy(): false }))
}

/// For scripts that ask it of every bookie. RocksDB's entry locations need it; a catalog does not.
pub(super) async fn compact_catalog(call: Call) -> Reply {
    call.monitor()?;
    let blank = || Problem::bad_request(r#"send {"entryLocationRocksDBCompact": true}"#);
    call.json::<serde_json::Map<_, _>>()?.ok_or_else(blank)?;
    text("Nothing to do: the catalog has no row per entry, and compacts itself.")
}
