//! `autorecovery/*`.

use std::time::Duration;

use axum::http::StatusCode;
use bursar_admin::{Admin, Error, QueueFilter};
use bursar_metadata::BookieId;
use bursar_repair::Recover;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use serde::Deserialize;
use serde_json::json;

use super::call::Flag;
use super::reply::{Item, Problem, json, long_json, text};
use super::{Call, Reply};

const MAX_REMOVALS: usize = 16;

pub(super) async fn status(call: Call) -> Reply {
    json(json!({ "enabled": call.errand().await.admin.metadata().autorecovery_enabled().await? }))
}

pub(super) async fn set_status(call: Call) -> Reply {
    // BookKeeper takes a typing error for "false".
    let enabled = call.parameter("enabled").and_then(|text| text.to_lowercase().parse().ok());
    let enabled =
        enabled.ok_or_else(|| Problem::bad_request("give enabled=true or enabled=false"))?;
    call.errand().await.admin.metadata().set_autorecovery_enabled(enabled).await?;
    status(call).await
}

pub(super) async fn list_queue(call: Call) -> Reply {
    let missing = call.parsed("missingreplica")?;
    let filter = QueueFilter { missing, not_missing: call.parsed("excludingmissingreplica")? };
    let (errand, names_bookies) =
        (call.errand().await, call.parameter("printmissingreplica").is_some());
    let mut queue = errand.admin.underreplicated(filter).await?;
    let none = || Problem::not_found("No under replicated ledgers found");
    let first = queue.try_next().await?.ok_or_else(none)?;
    let items = stream::iter([Ok(first)]).chain(queue).map_ok(move |queued| match names_bookies {
        true => Item::member(queued.ledger, queued.missing.into()),
        false => Item::element(queued.ledger),
    });
    let brackets = if names_bookies { ['{', '}'] } else { ['[', ']'] };
    long_json(brackets, items.boxed(), errand, &call.site.env).await
}

pub(super) async fn auditor(call: Call) -> Reply {
    let auditor = call.errand().await.admin.metadata().auditor().await?;
    text(format!("Auditor: {}", auditor.ok_or_else(|| Problem::not_found("No auditor elected"))?))
}

pub(super) async fn trigger_audit(call: Call) -> Reply {
    call.errand().await.admin.metadata().trigger_audit().await.map_err(Problem::not_found)?;
    text("Success trigger audit.")
}

pub(super) async fn delay(call: Call) -> Reply {
    let delay = call.errand().await.admin.metadata().lost_bookie_delay().await?;
    let delay = delay.ok_or_else(|| Problem::not_found("it is not set, and no auditor has run"))?;
    text(format!("lostBookieRecoveryDelay value: {}", delay.as_secs()))
}

pub(super) async fn set_delay(call: Call) -> Reply {
    #[derive(Default, Deserialize)]
    struct Body {
        delay_seconds: Option<i32>,
    }
    let seconds = call.json::<Body>()?.unwrap_or_default().delay_seconds;
    let seconds = seconds.ok_or_else(|| Problem::not_found(r#"send {"delay_seconds": N}"#))?;
    let seconds = seconds.try_into().map_err(|_| Problem::bad_request("a delay is 0 or more"))?;
    let errand = call.errand().await;
    errand.admin.metadata().set_lost_bookie_delay(Duration::from_secs(seconds)).await?;
    text(format!("Success set lostBookieRecoveryDelay to {seconds}"))
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Removal<Source> {
    bookie_src: Source,
    delete_cookie: Flag,
}

/// BookKeeper recovers only the first bookie named, and says nothing of the rest.
pub(super) async fn recover(call: Call) -> Reply {
    let Removal::<Vec<String>> { bookie_src, delete_cookie } = call.json()?.unwrap_or_default();
    let bookie = match &bookie_src[..] {
        [] => return Err(Problem::not_found(r#"send {"bookie_src": ["ID"]}"#)),
        [bookie] => bookie.parse().map_err(Problem::bad_request)?,
        _ => return Err(Problem::bad_request("name one bookie in each request")),
    };
    if delete_cookie.0 {
        check_stopped(&call, &bookie).await?;
    }
    start_removal(&call, bookie, delete_cookie)?;
    text("Success send recovery request command.")
}

pub(super) async fn decommission(call: Call) -> Reply {
    let Removal::<Option<String>> { bookie_src, delete_cookie } = call.json()?.unwrap_or_default();
    let bookie = bookie_src.ok_or_else(|| Problem::not_found(r#"send {"bookie_src": "ID"}"#))?;
    let bookie: BookieId = bookie.parse().map_err(Problem::bad_request)?;
    check_stopped(&call, &bookie).await?;
    start_removal(&call, bookie.clone(), delete_cookie)?;
    text(format!("Success send decommission Bookie command {bookie}"))
}

async fn check_stopped(call: &Call, bookie: &BookieId) -> Result<(), Problem> {
    call.errand().await.admin.check_stopped(bookie).await.map_err(|error| match error {
        Error::Refused(why) => Problem::new(StatusCode::CONFLICT, why),
        error => error.into(),
    })
}

/// It goes on in the background. The status page shows its progress, and the log its end.
fn start_removal(call: &Call, bookie: BookieId, Flag(forget): Flag) -> Result<(), Problem> {
    if let Some(fault) = &call.site.config.placement_fault {
        return Err(Problem::new(StatusCode::CONFLICT, fault));
    }
    let mut removals = call.site.removals.lock();
    removals.retain(|_, task| task.now_or_never().is_none());
    if removals.contains_key(&bookie) {
        return Err(Problem::new(StatusCode::CONFLICT, format!("{bookie} is being recovered")));
    }
    if removals.len() >= MAX_REMOVALS {
        let why = format!("{MAX_REMOVALS} bookies are being recovered; wait for one to finish");
        return Err(Problem::new(StatusCode::SERVICE_UNAVAILABLE, why));
    }
    let (admin, key) = (call.site.admin.clone(), bookie.clone());
    let task = call.site.env.spawn(async move {
        match remove(&admin, &bookie, forget).await {
            Ok(()) => tracing::info!(%bookie, "its copies are now on other bookies"),
            Err(error) => tracing::error!(%bookie, %error, "its recovery has failed"),
        }
    });
    removals.insert(key, task);
    Ok(())
}

async fn remove(admin: &Admin, bookie: &BookieId, forget: bool) -> Result<(), axum::BoxError> {
    let recover = Recover { bookies: vec![bookie.clone()], ..Recover::default() };
    let report = recover.start(admin.client()).finished().await?;
    if let Some(blocker) = report.blocked.first() {
        return Err(format!("{} ledgers are left; {blocker}", report.blocked.len()).into());
    }
    if report.moves.is_empty() && admin.metadata().cookie(bookie).await?.is_none() {
        return Err("the cluster knows no such bookie; check the id".into());
    }
    if forget {
        admin.forget_bookie(bookie).await?;
    }
    Ok(())
}
