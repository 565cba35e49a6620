//! BookKeeper's routes, with its statuses and shapes.

mod bookie;
mod call;
mod cluster;
mod garbage;
mod ledgers;
mod repair;
mod reply;

use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::header::{
    CACHE_CONTROL, CONTENT_SECURITY_POLICY, REFERRER_POLICY, X_CONTENT_TYPE_OPTIONS,
};
use axum::http::{HeaderName, HeaderValue, StatusCode};
use axum::middleware::{Next, from_fn, from_fn_with_state};
use axum::response::{IntoResponse, Response};
use axum::routing::{any, delete, get, put};

pub(crate) use self::call::Call;
pub(crate) use self::reply::Reply;
use crate::site::Site;
use crate::{guard, metrics, page};

/// From the end of a request's head to the start of its reply.
const REPLY_TIME: Duration = Duration::from_secs(30);
const POLICY: &str = "default-src 'none'; style-src 'self'; img-src 'self'; base-uri 'none'; \
    form-action 'none'; frame-ancestors 'none'";

pub(crate) fn router(site: Arc<Site>) -> Router {
    let metrics = get(metrics::scrape).fallback(async || (StatusCode::FORBIDDEN, "Use GET.\n"));
    let mut router = Router::new().route("/metrics", metrics);
    if !site.config.metrics_only {
        router = router
            .route("/heartbeat", any(async || "OK\n"))
            .merge(page::router())
            .nest("/api/v1", admin_routes())
            .layer(from_fn_with_state(site.clone(), guard::check));
    }
    router.layer(from_fn(finish)).with_state(site)
}

fn admin_routes() -> Router<Arc<Site>> {
    const WRONG_METHOD: &str = "This route does not take that method.\n";
    let not_allowed = async || (StatusCode::METHOD_NOT_ALLOWED, WRONG_METHOD);
    Router::new()
        .route("/config/server_config", get(bookie::settings).put(bookie::refuse_settings))
        .route("/ledger/delete", delete(ledgers::delete))
        .route("/ledger/list", get(ledgers::list))
        .route("/ledger/metadata", get(ledgers::metadata))
        .route("/ledger/read", get(ledgers::read))
        .route("/bookie/list_bookies", get(cluster::list_bookies))
        .route("/bookie/list_bookie_info", get(cluster::list_space))
        .route("/bookie/cluster_info", get(cluster::info))
        .route("/bookie/info", get(bookie::space))
        .route("/bookie/state", get(bookie::state))
        .route("/bookie/is_ready", get(bookie::is_ready))
        .route("/bookie/sanity", get(bookie::sanity))
        .route("/bookie/state/readonly", get(bookie::read_only).put(bookie::set_read_only))
        .route("/bookie/last_log_mark", get(bookie::last_log_mark))
        .route("/bookie/list_disk_file", get(bookie::list_files))
        .route("/bookie/expand_storage", put(bookie::expand_storage))
        .route("/bookie/gc", get(garbage::is_forced).put(garbage::force).fallback(not_allowed))
        .route("/bookie/gc_details", get(garbage::details))
        .route("/bookie/gc/suspend_compaction", get(garbage::suspensions).put(garbage::suspend))
        .route("/bookie/gc/resume_compaction", put(garbage::resume))
        .route(
            "/bookie/entry_location_compact",
            get(garbage::catalog_state).put(garbage::compact_catalog).fallback(not_allowed),
        )
        .route("/autorecovery/status", get(repair::status).put(repair::set_status))
        .route("/autorecovery/bookie", put(repair::recover))
        .route("/autorecovery/list_under_replicated_ledger", get(repair::list_queue))
        .route("/autorecovery/who_is_auditor", get(repair::auditor))
        .route("/autorecovery/trigger_audit", put(repair::trigger_audit))
        .route(
            "/autorecovery/lost_bookie_recovery_delay",
            get(repair::delay).put(repair::set_delay),
        )
        .route("/autorecovery/decommission", put(repair::decommission))
        .method_not_allowed_fallback(async || (StatusCode::NOT_FOUND, WRONG_METHOD))
}

/// Bounds the time that a reply takes, and keeps browsers from running, framing or storing it.
async fn finish(request: Request, next: Next) -> Response {
    let late = (StatusCode::SERVICE_UNAVAILABLE, "No result in 30 s; it may yet take effect.\n");
    let reply = tokio::time::timeout(REPLY_TIME, next.run(request)).await;
    let mut response = reply.unwrap_or_else(|_| late.into_response());
    for (name, value) in [
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
        (REFERRER_POLICY, "no-referrer"),
        (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
    ] {
        response.headers_mut().insert(name, HeaderValue::from_static(value));
    }
    response
}
