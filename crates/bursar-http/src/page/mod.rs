//! The status page. It is drawn here and has no script; the template escapes all text.

mod bookie;
mod cluster;
mod plot;
mod units;

use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::response::{Html, IntoResponse};
use axum::routing::get;
use bursar_bookie::Mode;
use maud::{DOCTYPE, Markup, html};

use crate::routes::{Call, Reply};
use crate::site::{LocalBookie, Site};

const REFRESH_SECONDS: u32 = 5;

/// How something stands, which sets its colour.
#[derive(Clone, Copy)]
enum Tone {
    Good,
    Warning,
    Bad,
}

impl maud::Render for Tone {
    fn render_to(&self, out: &mut String) {
        out.push_str(match self {
            Self::Good => "good",
            Self::Warning => "warning",
            Self::Bad => "bad",
        });
    }
}

pub(crate) fn router() -> Router<Arc<Site>> {
    let file = |kind, text: &'static str| get(async move || ([(CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(page))
        .route("/status.css", file("text/css; charset=utf-8", include_str!("status.css")))
        .route("/icon.svg", file("image/svg+xml", include_str!("icon.svg")))
}

async fn page(call: Call) -> Reply {
    let (site, is_paused) = (&*call.site, call.parameter("paused").is_some());
    let shown = if site.bookies.is_empty() { None } else { Some(&**call.bookie()?) };
    let sighting = site.cluster.latest().await;
    let name = shown.map_or("Autorecovery", |bookie| bookie.monitor.id().as_str());
    let page = html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                @if !is_paused { meta http-equiv="refresh" content=(REFRESH_SECONDS); }
                title { (name) " · Bursar" }
                link rel="icon" href="icon.svg";
                link rel="stylesheet" href="status.css";
            }
            body {
                header {
                    img src="icon.svg" alt="" width="36" height="36";
                    div { p.brand { "Bursar" } h1 { (name) } }
                    @if let Some(bookie) = shown { (mode(bookie)) }
                    @if site.bookies.len() > 1 { (tabs(site, name, is_paused)) }
                }
                main {
                    @if let Some(bookie) = shown { (bookie::alerts(bookie)) }
                    (cluster::alerts(&sighting))
                    @if let Some(bookie) = shown { (bookie::traffic(bookie)) }
                    div.columns {
                        @if let Some(bookie) = shown { (bookie::disks(bookie)) }
                        (cluster::sections(&sighting, site))
                    }
                }
                (footer(site, shown, is_paused))
            }
        }
    };
    Ok(Html(page.into_string()).into_response())
}

fn mode(bookie: &LocalBookie) -> Markup {
    match bookie.monitor.mode() {
        Mode::Stopped => badge(Tone::Bad, "stopped"),
        _ if !bookie.monitor.is_registered() => badge(Tone::Bad, "not registered"),
        Mode::Full => badge(Tone::Bad, "full"),
        Mode::ReadOnly => badge(Tone::Warning, "read-only"),
        Mode::Writable => badge(Tone::Good, "writable"),
    }
}

fn tabs(site: &Site, shown: &str, is_paused: bool) -> Markup {
    html! {
        nav aria-label="Bookies in this process" {
            @for bookie in &site.bookies {
                @let id = bookie.monitor.id().as_str();
                @let current = (id == shown).then_some("page");
                a href=(link(Some(bookie), is_paused)) aria-current=[current] { (id) }
            }
        }
    }
}

fn footer(site: &Site, shown: Option<&LocalBookie>, is_paused: bool) -> Markup {
    html! {
        footer {
            span { "Bursar " (env!("CARGO_PKG_VERSION")) }
            span { "Up " (units::duration(site.started.elapsed().as_secs())) }
            a href="metrics" { "Metrics" }
            a href=(link(shown, !is_paused)) {
                @if is_paused { "Resume refreshing" } @else { "Pause refreshing" }
            }
        }
    }
}

/// Relative, so that it works behind a proxy.
fn link(bookie: Option<&LocalBookie>, is_paused: bool) -> String {
    let id = bookie.map(|bookie| ("bookie", bookie.monitor.id().as_str()));
    let pairs = id.into_iter().chain(is_paused.then_some(("paused", "true")));
    form_urlencoded::Serializer::for_suffix("?".to_owned(), 1).extend_pairs(pairs).finish()
}

fn badge(tone: Tone, text: &str) -> Markup {
    html! { span.badge.(tone) { (text) } }
}

fn alert(tone: Tone, text: &str) -> Markup {
    html! { p.alert.(tone) { (text) } }
}

/// `share` of a bar, with a tick at `limit`.
fn bar(share: f64, limit: Option<f64>, tone: Tone) -> Markup {
    let percent = |share: f64| format!("{:.1}%", 100.0 * share.clamp(0.0, 1.0));
    html! {
        svg.bar.(tone) role="img" aria-label=(percent(share)) {
            rect width=(percent(share)) height="100%" {}
            @if let Some(limit) = limit {
                line x1=(percent(limit)) x2=(percent(limit)) y2="100%" {}
            }
        }
    }
}
