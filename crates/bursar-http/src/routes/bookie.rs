//! The routes about this process's bookie and settings.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use bursar_bookie::{Control, FileKind, Mode, Monitor, Stopped};
use bursar_store::SystemDisk;
use serde::Deserialize;
use serde_json::{Map, json};
use tokio::sync::oneshot;

use super::call::Flag;
use super::reply::{Problem, json, text};
use super::{Call, Reply};

const SANITY_ENTRIES: u64 = 10;
const SANITY_PATIENCE: Duration = Duration::from_secs(5);
/// How often to look whether the bookie has followed an order.
const ORDER_POLL: Duration = Duration::from_millis(20);

pub(super) async fn settings(call: Call) -> Reply {
    json(&call.site.config.shown_settings)
}

pub(super) async fn refuse_settings() -> Reply {
    Err(Problem::bad_request("settings are read only at the start; edit the file and restart"))
}

pub(super) async fn space(call: Call) -> Reply {
    // As last seen, so that strangers cannot pile threads onto a disk that hangs.
    let directories = &call.bookie()?.holdings.directories;
    let directories = directories.wait_for(|seen| (!seen.is_empty()).then(|| seen.clone())).await;
    let volumes = directories.into_iter().filter(|it| !it.is_journal).filter_map(|it| it.volume);
    let volumes = BTreeMap::from_iter(volumes.map(|volume| (volume.id, volume)));
    json(json!({
        "freeSpace": volumes.values().map(|volume| volume.free_bytes).sum::<u64>(),
        "totalSpace": volumes.values().map(|volume| volume.total_bytes).sum::<u64>(),
    }))
}

fn is_read_only(monitor: &Monitor) -> bool {
    monitor.mode() != Mode::Writable
}

fn control(call: &Call) -> Result<Control, Problem> {
    Ok(Control::new(call.monitor()?.config().clone(), call.site.env.clone(), Arc::new(SystemDisk)))
}

pub(super) async fn state(call: Call) -> Reply {
    let monitor = call.monitor()?;
    let is_running = monitor.mode() != Mode::Stopped;
    json(json!({
        "running": is_running,
        "readOnly": is_read_only(monitor),
        "shuttingDown": !is_running,
        "availableForHighPriorityWrites": is_running,
    }))
}

/// A bookie that has lost its metadata session still serves, so it stays ready.
pub(super) async fn is_ready(call: Call) -> Reply {
    let bookie = call.bookie()?;
    let why = match bookie.monitor.mode() {
        Mode::Stopped => "the bookie is stopping",
        _ if !bookie.has_joined() => "the bookie has not registered yet",
        _ => return text("OK"),
    };
    Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, why))
}

pub(super) async fn sanity(call: Call) -> Reply {
    let monitor = call.monitor()?;
    if is_read_only(monitor) {
        return json(json!({ "passed": false, "readOnly": true }));
    }
    let (errand, id) = (call.errand().await, monitor.id().clone());
    let (sender, passed) = oneshot::channel();
    // In a task, so that its ledger is deleted even if the caller hangs up.
    let check = call.site.env.spawn(async move {
        let errand = errand;
        let outcome = errand.admin.check_sanity(&id, SANITY_ENTRIES, SANITY_PATIENCE).await;
        let outcome =
            outcome.inspect_err(|error| tracing::warn!(%error, "the sanity check failed"));
        let _ = sender.send(outcome.is_ok());
    });
    check.detach();
    json(json!({ "passed": passed.await?, "readOnly": false }))
}

pub(super) async fn read_only(call: Call) -> Reply {
    json(json!({ "readOnly": is_read_only(call.monitor()?) }))
}

pub(super) async fn set_read_only(call: Call) -> Reply {
    #[derive(Deserialize)]
    #[serde(rename_all = "camelCase")]
    struct Body {
        read_only: Flag,
    }
    let blank = || Problem::bad_request(r#"send {"readOnly": true} or {"readOnly": false}"#);
    let Body { read_only: Flag(wanted) } = call.json()?.ok_or_else(blank)?;
    let monitor = call.monitor()?;
    if wanted && !call.site.config.allows_read_only {
        return Err(Problem::bad_request("readOnlyModeEnabled=false keeps the bookie writable"));
    }
    if !wanted && monitor.config().read_only {
        return Err(Problem::bad_request("forceReadOnlyBookie=true keeps the bookie read-only"));
    }
    if !wanted && monitor.metadata().is_draining(monitor.id()).await? {
        return Err(Problem::bad_request(
            "the bookie is being drained; see `bursar drain --cancel`",
        ));
    }
    control(&call)?.set_read_only(wanted).await?;
    loop {
        match (monitor.mode(), wanted) {
            (Mode::Stopped, _) => return Err(Stopped.into()),
            (Mode::Writable, true) | (Mode::ReadOnly, false) => {
                tokio::time::sleep(ORDER_POLL).await
            }
            _ => return read_only(call).await,
        }
    }
}

pub(super) async fn last_log_mark(call: Call) -> Reply {
    let marks = call.monitor()?.journal_positions()?.into_iter().map(|(segment, bytes)| {
        let name = format!("LastLogMark: Journal Id - {segment}({segment:x}.txn)");
        (name, format!("Pos - {bytes}").into())
    });
    json(Map::from_iter(marks))
}

pub(super) async fn list_files(call: Call) -> Reply {
    let kinds = [
        ("journal", FileKind::Journal),
        ("entrylog", FileKind::Sealed),
        ("index", FileKind::Index),
    ];
    let chosen = kinds.into_iter().find(|(name, _)| call.parameter("file_type") == Some(name));
    let control = control(&call)?;
    let list = async move {
        let mut lists = Map::new();
        for (name, kind) in chosen.map_or(kinds.to_vec(), |chosen| vec![chosen]) {
            let files = control.files(kind)?;
            let names = files.iter().filter_map(|file| file.path.file_name());
            let names = names.map(|name| format!("{}\t", name.display()));
            lists.insert(format!("{name} files"), String::from_iter(names).into());
        }
        json(lists)
    };
    call.site.env.run_blocking(list).await
}

/// A start takes in every new directory of its settings, so a running bookie has none left to add.
pub(super) async fn expand_storage(call: Call) -> Reply {
    call.monitor()?;
    text("Nothing to do: a new directory in the settings joins at the next start.")
}
