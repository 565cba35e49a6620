//! Replies: text, JSON, long JSON, and failures.

use std::fmt::Display;
use std::time::Duration;

use axum::body::Body;
use axum::http::StatusCode;
use axum::http::header::CONTENT_TYPE;
use axum::response::{IntoResponse, Response};
use bursar_runtime::Env;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use serde::Serialize;
use serde_json::Value;
use tokio::sync::mpsc;

const JSON: [(axum::http::HeaderName, &str); 1] = [(CONTENT_TYPE, "application/json")];
const PIECE_BYTES: usize = 32 << 10;
/// A long reply is given up once its reader has taken nothing for this long.
const READER_PATIENCE: Duration = Duration::from_secs(30);

pub(crate) type Reply = Result<Response, Problem>;

/// A failure, and its status.
pub(crate) struct Problem(StatusCode, String);

impl Problem {
    pub fn new(status: StatusCode, why: impl Display) -> Self {
        Self(status, why.to_string())
    }

    pub fn bad_request(why: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, why)
    }

    /// Also BookKeeper's status for a missing parameter.
    pub fn not_found(why: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, why)
    }
}

impl<E: std::error::Error> From<E> for Problem {
    fn from(error: E) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        (self.0, self.1 + "\n").into_response()
    }
}

pub(super) fn text(text: impl Into<String>) -> Reply {
    Ok(text.into().into_response())
}

pub(super) fn json(value: impl Serialize) -> Reply {
    Ok((JSON, serde_json::to_string_pretty(&value)?).into_response())
}

/// An element of an array, or a member of an object, as text.
pub(super) struct Item(String);

impl Item {
    pub fn element(number: u64) -> Self {
        Self(number.to_string())
    }

    pub fn member(key: impl Display, value: Value) -> Self {
        // A string holds no bare line feed, so this indents and changes nothing else.
        Self(format!("{}: {value:#}", Value::from(key.to_string())).replace('\n', "\n  "))
    }
}

pub(super) type Items = BoxStream<'static, bursar_admin::Result<Item>>;

/// An array or object of any length, made as fast as it is read. A failure in its first piece is
/// an ordinary one; after that the reply is cut off, so that it cannot pass for whole.
pub(super) async fn long_json(
    brackets: [char; 2],
    items: Items,
    errand: impl Send + 'static,
    env: &Env,
) -> Reply {
    let mut pieces = pieces(brackets, items);
    let first = pieces.try_next().await?;
    let (sender, receiver) = mpsc::channel(1);
    // In a task, which lets go of the errand even if the reader stalls.
    let maker = env.spawn(async move {
        let _errand = errand;
        while let Some(piece) = pieces.try_next().await.transpose() {
            let piece = piece.inspect_err(|error| tracing::warn!(%error, "a reply was cut off"));
            let Ok(piece) = piece else { return };
            if sender.send_timeout(Some(piece), READER_PATIENCE).await.is_err() {
                return;
            }
        }
        let _ = sender.send_timeout(None, READER_PATIENCE).await;
    });
    let rest = stream::try_unfold((receiver, maker), async |(mut receiver, maker)| {
        let piece = receiver.recv().await.ok_or("the reply was cut off")?;
        Ok::<_, &str>(piece.map(|piece| (piece, (receiver, maker))))
    });
    Ok((JSON, Body::from_stream(stream::iter(first.map(Ok)).chain(rest))).into_response())
}

fn pieces(
    [open, close]: [char; 2],
    items: Items,
) -> BoxStream<'static, bursar_admin::Result<String>> {
    let next = move |state: Option<(Items, char)>| async move {
        let Some((mut items, mut before)) = state else { return Ok(None) };
        let mut piece = String::new();
        while piece.len() < PIECE_BYTES {
            let Some(Item(item)) = items.try_next().await? else {
                piece.push(if before == open { open } else { '\n' });
                piece.push(close);
                return Ok(Some((piece, None)));
            };
            piece.push(std::mem::replace(&mut before, ','));
            piece.extend(["\n  ", &item]);
        }
        Ok(Some((piece, Some((items, before)))))
    };
    stream::try_unfold(Some((items, open)), next).boxed()
}

#[tokio::test(start_paused = true)]
async fn an_endless_reply_is_made_only_as_it_is_read_and_is_cut_off_when_its_reader_stalls() {
    let (errand, ended) = tokio::sync::oneshot::channel::<()>();
    let items = stream::iter(0..).map(|number| Ok(Item::element(number))).boxed();
    let reply = long_json(['[', ']'], items, errand, &Env::system()).await.ok().unwrap();
    ended.await.unwrap_err();
    let pieces: Vec<_> = reply.into_body().into_data_stream().collect().await;
    assert_eq!(Vec::from_iter(pieces.iter().map(Result::is_ok)), [true, true, false]);
}
