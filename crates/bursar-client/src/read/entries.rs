//! A stream of entries. It has no task: polling it sends requests and takes in replies.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use bursar_protocol::{EntryId, MAX_ID};
use futures::future::BoxFuture;
use futures::stream::FusedStream;
use futures::{FutureExt, Stream};

use super::fetch::Fetcher;
use super::plan::Run;
use super::{Entry, Reader};
use crate::{Error, Result};

/// How far into an open ledger a read may go.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Reach {
    Confirmed,
    Stored,
}

/// A ledger's entries in order, checked against their digests. It ends after an error.
///
/// A bookie that fails, is slow, lacks an entry or has a bad copy is read around.
#[must_use = "nothing is read until this is polled"]
pub struct Entries {
    run: Option<Run>,
    phase: Phase,
    is_bounded: bool,
}

enum Phase {
    Planning(BoxFuture<'static, Result<Fetcher>>),
    Fetching(Box<Fetcher>),
    Ended,
}

impl Entries {
    /// Without an `end`, it reads as far as `reach` allows.
    pub(super) fn new(reader: Reader, start: EntryId, end: Option<EntryId>, reach: Reach) -> Self {
        let planning = async move {
            let limit = if reach == Reach::Stored && !reader.is_closed() {
                MAX_ID + 1
            } else {
                if end.is_none_or(|end| end > reader.view().confirmed) {
                    reader.refresh_if_open().await?;
                }
                reader.view().confirmed
            };
            match end {
                Some(end) if end > limit && end > start => {
                    Err(Error::PastEnd { ledger: reader.id(), entry: start.max(limit) })
                }
                _ => Ok(Fetcher::new(reader, start..end.unwrap_or(limit))),
            }
        };
        Self { run: None, phase: Phase::Planning(planning.boxed()), is_bounded: end.is_some() }
    }

    fn poll_run(&mut self, context: &mut Context<'_>) -> Poll<Result<Option<Run>>> {
        loop {
            self.phase = match &mut self.phase {
                Phase::Ended => return Poll::Ready(Ok(None)),
                Phase::Planning(planning) => {
                    Phase::Fetching(Box::new(ready!(planning.poll_unpin(context))?))
                }
                Phase::Fetching(fetcher) => match ready!(fetcher.poll_run(context)) {
                    Ok(run) => return Poll::Ready(Ok(run)),
                    Err(error) => Phase::Planning(fetcher.replan(error)),
                },
            };
        }
    }
}

impl Stream for Entries {
    type Item = Result<Entry>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        loop {
            if let Some(entry) = self.run.as_mut().and_then(Iterator::next) {
                return Poll::Ready(Some(Ok(entry)));
            }
            match ready!(self.poll_run(context)) {
                Ok(Some(run)) => self.run = Some(run),
                last => {
                    (self.run, self.phase) = (None, Phase::Ended);
                    let error = last.err();
                    let is_the_end =
                        matches!(error, Some(Error::PastEnd { .. })) && !self.is_bounded;
                    return Poll::Ready(error.filter(|_| !is_the_end).map(Err));
                }
            }
        }
    }
}

impl FusedStream for Entries {
    fn is_terminated(&self) -> bool {
        matches!(self.phase, Phase::Ended)
    }
}

impl fmt::Debug for Entries {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Entries").finish_non_exhaustive()
    }
}
