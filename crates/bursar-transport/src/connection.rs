use std::collections::VecDeque;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bursar_protocol::{EntryId, LedgerId, Op, Request, Wire};
use bursar_runtime::{Env, Task};
use bytes::Bytes;
use futures::FutureExt;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::Notify;

use crate::calls::{Calls, Line, SWEEPS_PER_TIMEOUT};
use crate::mailbox::Post;
use crate::{Error, Frame, Mailbox, Options, Outcome, Version, socket};

/// Finds the host and port to dial, each time that a socket is needed.
pub(crate) type Locate =
    Box<dyn Fn() -> BoxFuture<'static, Result<(String, u16), String>> + Send + Sync>;

/// A pipelined connection to one bookie.
///
/// It dials on first use, and again on the first use after a failure. It queues without limit:
/// senders bound what they have in flight. Dropping the last clone ends its task and socket.
#[derive(Clone)]
pub struct Connection {
    shared: Arc<Shared>,
    task: Arc<Mutex<Option<Task>>>,
}

/// What senders share with the connection's task.
pub(crate) struct Shared {
    version: Version,
    pub(crate) options: Options,
    pub(crate) state: Mutex<State>,
    /// There are bytes to write, where there were none.
    pub(crate) queued: Notify,
    /// There are calls to time, where there were none.
    pub(crate) awaited: Notify,
}

#[derive(Default)]
pub(crate) struct State {
    pub(crate) calls: Calls,
    pub(crate) outbox: Outbox,
    breaks: u64,
    closed: bool,
}

/// Bytes to write: `chunks`, then `tail`.
#[derive(Default)]
pub(crate) struct Outbox {
    chunks: VecDeque<Bytes>,
    tail: Vec<u8>,
}

impl Outbox {
    pub(crate) fn is_empty(&self) -> bool {
        self.chunks.is_empty() && self.tail.is_empty()
    }

    pub(crate) fn move_to(&mut self, chunks: &mut VecDeque<Bytes>) {
        self.seal_tail();
        chunks.append(&mut self.chunks);
    }

    fn push(&mut self, chunk: Bytes) {
        self.seal_tail();
        self.chunks.push_back(chunk);
    }

    fn seal_tail(&mut self) {
        if !self.tail.is_empty() {
            self.chunks.push_back(std::mem::take(&mut self.tail).into());
        }
    }
}

impl Shared {
    fn new(version: Version, options: Options) -> Arc<Self> {
        let (queued, awaited) = (Notify::new(), Notify::new());
        Arc::new(Self { version, options, state: Mutex::default(), queued, awaited })
    }

    pub(crate) fn sweep_interval(&self) -> Duration {
        (self.options.request_timeout / SWEEPS_PER_TIMEOUT as u32).max(Duration::from_millis(1))
    }

    /// Fails every call, and forgets what was still to be written.
    pub(crate) fn fail_all(&self, error: &Error) {
        let mut post = Post::default();
        let mut state = self.state.lock();
        state.breaks += 1;
        state.closed |= *error == Error::Closed;
        state.calls.fail_all(error, &mut post);
        let unsent = std::mem::take(&mut state.outbox);
        drop(state);
        drop(unsent);
        post.deliver();
    }

    fn enqueue(&self, add_call: impl FnOnce(&mut State)) {
        let mut state = self.state.lock();
        let (had_no_bytes, had_no_calls) = (state.outbox.is_empty(), state.calls.is_empty());
        add_call(&mut state);
        let closed = state.closed;
        drop(state);
        if closed {
            return self.fail_all(&Error::Closed);
        }
        if had_no_bytes {
            self.queued.notify_one();
        }
        if had_no_calls {
            self.awaited.notify_one();
        }
    }
}

impl Connection {
    /// A connection to the bookie at a fixed address.
    pub fn new(env: &Env, host: &str, port: u16, version: Version, options: Options) -> Self {
        let host = host.to_owned();
        let locate = Box::new(move || std::future::ready(Ok((host.clone(), port))).boxed());
        Self::locating(env, locate, version, options)
    }

    pub(crate) fn locating(env: &Env, locate: Locate, version: Version, options: Options) -> Self {
        let shared = Shared::new(version, options);
        let task = env.spawn(socket::Dialler::new(env.clone(), locate, shared.clone()).run());
        Self { shared, task: Arc::new(Mutex::new(Some(task))) }
    }

    pub(crate) fn closed(version: Version, options: Options) -> Self {
        let shared = Shared::new(version, options);
        shared.fail_all(&Error::Closed);
        Self { shared, task: Arc::default() }
    }

    /// Queues a request at once, and returns a future of its reply.
    pub fn call(
        &self,
        op: Op<'_>,
        high_priority: bool,
    ) -> impl Future<Output = Result<Frame, Error>> + Send + use<> {
        let mailbox = Mailbox::default();
        self.send(op, high_priority, &mailbox, 0);
        let connection = self.clone();
        async move {
            let _kept_open = connection;
            let mut deliveries = Vec::new();
            mailbox.receive(&mut deliveries).await;
            match deliveries.remove(0).outcome {
                Outcome::Replied(frame) => Ok(frame),
                Outcome::Failed { error, .. } => Err(error),
                Outcome::Added(_) => unreachable!("only runs of adds are acknowledged in bulk"),
            }
        }
    }

    /// Queues a request, whose outcome will go to `mailbox`. The connection chooses the
    /// transaction id and a batch read's request id.
    pub fn send(&self, mut op: Op<'_>, high_priority: bool, mailbox: &Mailbox, tag: u64) {
        let shared = &self.shared;
        shared.enqueue(|State { calls, outbox, .. }| {
            let number = calls.next_number();
            match (shared.version, &mut op) {
                (Version::V2, Op::Add { ledger, entry, .. }) => {
                    calls.expect_in_line(Line::Adds(*ledger), Some(*entry), mailbox, tag);
                }
                (Version::V2, Op::Read { ledger, entry, .. }) => {
                    calls.expect_in_line(Line::Reads(*ledger), *entry, mailbox, tag);
                }
                (_, Op::BatchRead { request_id, .. }) => {
                    *request_id = number;
                    calls.expect_numbered(mailbox, tag);
                }
                (_, Op::LongPoll { timeout_ms: Some(wait_ms), .. }) => {
                    let sweeps = wait_ms.div_ceil(shared.sweep_interval().as_millis() as u64);
                    calls.expect_parked(sweeps, mailbox, tag);
                }
                _ => calls.expect_numbered(mailbox, tag),
            }
            let wire = match shared.version {
                Version::V2 => Wire::V2 { version: 2 },
                Version::V3 => Wire::V3 { txn: number },
            };
            Request { wire, high_priority, op }.encode(&mut outbox.tail);
        });
    }

    /// Queues `frames`, the encoded version 2 adds of `entries`, without copying them.
    ///
    /// # Panics
    ///
    /// On a version 3 connection.
    pub fn send_adds(
        &self,
        ledger: LedgerId,
        entries: impl IntoIterator<Item = EntryId>,
        frames: Bytes,
        mailbox: &Mailbox,
        tag: u64,
    ) {
        assert_eq!(self.shared.version, Version::V2, "encoded adds need a version 2 connection");
        if frames.is_empty() {
            return;
        }
        self.shared.enqueue(|state| {
            state.calls.expect_adds(ledger, entries.into_iter(), mailbox, tag);
            state.outbox.push(frames);
        });
    }

    /// How many sockets it has lost or failed to open. Replies between two equal counts came over
    /// one socket, and so from one run of the bookie.
    pub fn breaks(&self) -> u64 {
        self.shared.state.lock().breaks
    }

    /// Ends the task and the socket. Unanswered and later requests fail with [`Error::Closed`].
    pub async fn close(&self) {
        let task = self.task.lock().take();
        if let Some(task) = task {
            task.cancel().await;
        }
    }
}

impl fmt::Debug for Connection {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Connection").field("version", &self.shared.version).finish_non_exhaustive()
    }
}
