//! A request, as the routes read it.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use axum::body::{Bytes, to_bytes};
use axum::extract::{FromRequest, Query, Request};
use axum::http::StatusCode;
use bursar_bookie::Monitor;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::reply::Problem;
use crate::errand::Errand;
use crate::guard::Peer;
use crate::site::{LocalBookie, Site};

const MAX_BODY_BYTES: usize = 16 << 10;

pub(crate) struct Call {
    pub site: Arc<Site>,
    parameters: BTreeMap<String, String>,
    body: Bytes,
    is_trusted: bool,
}

impl FromRequest<Arc<Site>> for Call {
    type Rejection = Problem;

    async fn from_request(request: Request, site: &Arc<Site>) -> Result<Self, Problem> {
        let (head, body) = request.into_parts();
        let Query(parameters) = Query::try_from_uri(&head.uri).map_err(Problem::bad_request)?;
        let too_large = |_| Problem::new(StatusCode::PAYLOAD_TOO_LARGE, "a body may have 16 KiB");
        let body = to_bytes(body, MAX_BODY_BYTES).await.map_err(too_large)?;
        let peer = head.extensions.get::<Arc<Peer>>().expect("the connection has added it");
        let is_trusted = peer.is_trusted.load(Ordering::Relaxed);
        Ok(Self { site: site.clone(), parameters, body, is_trusted })
    }
}

impl Call {
    pub fn parameter(&self, name: &str) -> Option<&str> {
        self.parameters.get(name).map(String::as_str)
    }

    pub(super) fn switch(&self, name: &str) -> bool {
        self.parameter(name) == Some("true")
    }

    /// A blank one counts as missing.
    pub(super) fn parsed<T: FromStr<Err: Display>>(
        &self,
        name: &str,
    ) -> Result<Option<T>, Problem> {
        let text = self.parameter(name).map(str::trim).filter(|text| !text.is_empty());
        let explain = |error| Problem::bad_request(format!("{name} is not valid: {error}"));
        text.map(str::parse).transpose().map_err(explain)
    }

    /// `None` if the body is blank. Its content type is not looked at, since `curl -d` calls JSON
    /// a form.
    pub(super) fn json<T: DeserializeOwned>(&self) -> Result<Option<T>, Problem> {
        let text = encoding_rs::UTF_8.decode(&self.body).0;
        let explain = |error| Problem::bad_request(format!("the body is not as expected: {error}"));
        (!text.trim().is_empty()).then(|| serde_json::from_str(&text)).transpose().map_err(explain)
    }

    pub fn bookie(&self) -> Result<&Arc<LocalBookie>, Problem> {
        let bookie = self.site.bookie(self.parameter("bookie"));
        bookie.ok_or_else(|| Problem::not_found("this process runs no such bookie"))
    }

    pub(super) fn monitor(&self) -> Result<&Monitor, Problem> {
        Ok(&self.bookie()?.monitor)
    }

    /// Waits its turn.
    pub(super) async fn errand(&self) -> Errand {
        self.site.errands.begin(self.is_trusted).await
    }
}

/// A switch in a body. BookKeeper's routes want some as booleans and some as strings.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(try_from = "serde_json::Value")]
pub(super) struct Flag(pub bool);

impl TryFrom<serde_json::Value> for Flag {
    type Error = &'static str;

    fn try_from(value: serde_json::Value) -> Result<Self, Self::Error> {
        let flag = value.as_bool().or_else(|| value.as_str()?.to_lowercase().parse().ok());
        flag.map(Self).ok_or("expected true or false")
    }
}
