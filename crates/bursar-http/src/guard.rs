//! Who may use which route. A route is guarded unless it is listed as open.
//!
//! A guarded route answers a program that sends the token, or one on this host. A browser on this
//! host also speaks for any site that it shows, and a proxy for anyone at all, so a loopback peer
//! is not enough: the request must bear no mark of either.
//!
//! A client certificate stands in for the token only if none is set. With one, a scraper's
//! certificate opens no more than the open routes.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use axum::Extension;
use axum::extract::{Request, State};
use axum::http::header::{AUTHORIZATION, HOST, ORIGIN, REFERER, WWW_AUTHENTICATE};
use axum::http::request::Parts;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, Method, StatusCode, Version};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};

use crate::site::Site;
use crate::token::Token;

/// Anyone may read these: they tell of health and load.
const OPEN: &[&str] = &[
    "/",
    "/icon.svg",
    "/status.css",
    "/metrics",
    "/api/v1/autorecovery/status",
    "/api/v1/autorecovery/who_is_auditor",
    "/api/v1/bookie/cluster_info",
    "/api/v1/bookie/gc",
    "/api/v1/bookie/gc/suspend_compaction",
    "/api/v1/bookie/gc_details",
    "/api/v1/bookie/info",
    "/api/v1/bookie/is_ready",
    "/api/v1/bookie/list_bookie_info",
    "/api/v1/bookie/list_bookies",
    "/api/v1/bookie/state",
    "/api/v1/bookie/state/readonly",
];

/// The other end of a connection.
pub(crate) struct Peer {
    pub address: Option<IpAddr>,
    /// It has shown a certificate that the trust store vouches for.
    pub is_certified: AtomicBool,
    /// It has been let through to a guarded route.
    pub is_trusted: AtomicBool,
}

pub(crate) async fn check(
    State(site): State<Arc<Site>>,
    Extension(peer): Extension<Arc<Peer>>,
    request: Request,
    next: Next,
) -> Response {
    let (head, body) = request.into_parts();
    if !is_open(&head) {
        if let Some(refusal) = refusal(&site, &peer, &head).await {
            return refusal;
        }
        peer.is_trusted.store(true, Ordering::Relaxed);
        if !is_a_read(&head) {
            let (method, path) = (&head.method, head.uri.path());
            tracing::info!(peer = peer.address.map(display), %method, path, "an admin request");
        }
    }
    next.run(Request::from_parts(head, body)).await
}

fn is_a_read(head: &Parts) -> bool {
    matches!(head.method, Method::GET | Method::HEAD)
}

fn is_open(head: &Parts) -> bool {
    let path = head.uri.path();
    path == "/heartbeat" || is_a_read(head) && OPEN.contains(&path)
}

async fn refusal(site: &Site, peer: &Peer, head: &Parts) -> Option<Response> {
    let forbidden = |why: String| Some((StatusCode::FORBIDDEN, why).into_response());
    if is_from_a_page(&head.headers) {
        return forbidden(
            "This route does not answer web pages; use a tool such as curl.\n".into(),
        );
    }
    let offered = bearer_token(&head.headers);
    let obstacle = match (&site.config.token_file, offered) {
        (Some(file), Some(offered)) => match Token::read(file, &site.env).await {
            Ok(token) if token.matches(offered) => return None,
            Ok(_) => "The token is wrong",
            Err(error) => {
                tracing::warn!(%error, "no token is accepted");
                "The server cannot read its token file"
            }
        },
        (None, _) if peer.is_certified.load(Ordering::Relaxed) => return None,
        _ if !site.config.trusts_loopback => "This route needs the token",
        _ => not_local(peer, head)?,
    };
    if site.config.token_file.is_none() {
        return forbidden(format!("{obstacle}; set httpServerTokenPath, and send the token.\n"));
    }
    let advice = format!("{obstacle}; send `Authorization: Bearer TOKEN`.\n");
    Some((StatusCode::UNAUTHORIZED, [(WWW_AUTHENTICATE, "Bearer")], advice).into_response())
}

/// Our own page asks for nothing guarded, so no origin is let in. An address that the user types
/// has none.
fn is_from_a_page(headers: &HeaderMap) -> bool {
    headers.contains_key(ORIGIN)
        || headers.contains_key(REFERER)
        || headers.get_all("sec-fetch-site").iter().any(|site| site != "none")
}

fn bearer_token(headers: &HeaderMap) -> Option<&str> {
    let (scheme, token) = headers.get(AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(token.trim())
}

/// Why the request may not come straight from a program on this host.
fn not_local(peer: &Peer, head: &Parts) -> Option<&'static str> {
    // Not all of 127/8: Istio's sidecar, for one, relays strangers from 127.0.0.6.
    let local = [Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()];
    if !peer.address.is_some_and(|address| local.contains(&address.to_canonical())) {
        return Some("This route answers only on loopback");
    }
    // By default nginx adds no header and rewrites Host, but it speaks HTTP/1.0.
    if head.version < Version::HTTP_11 || head.headers.keys().any(|it| is_a_proxys(it.as_str())) {
        return Some("This request seems to have come through a proxy");
    }
    // A site can point its own name at loopback, but its requests then carry that name.
    let host = head.headers.get(HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let is_loopback = |host: &str| {
        host.eq_ignore_ascii_case("localhost")
            || host.trim_matches(['[', ']']).parse().is_ok_and(|ip: IpAddr| ip.is_loopback())
    };
    let is_loopback = host.is_some_and(|host| is_loopback(host.host()));
    (!is_loopback).then_some("This route answers only as localhost, 127.0.0.1 or [::1]")
}

fn is_a_proxys(header: &str) -> bool {
    matches!(header, "forwarded" | "via" | "x-real-ip") || header.starts_with("x-forwarded-")
}
