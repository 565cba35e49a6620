use std::pin::Pin;
use std::task::{Context, Poll, ready};

use tokio::task::JoinHandle;

/// Owns a running task: dropping it cancels the task, and awaiting it waits for the task's end
/// and passes on its panic.
#[derive(Debug)]
#[must_use = "dropping a task cancels it"]
pub struct Task(Option<JoinHandle<()>>);

impl Task {
    pub(crate) fn new(handle: JoinHandle<()>) -> Self {
        Self(Some(handle))
    }

    /// Cancels the task, and waits until it has dropped everything that it held.
    pub async fn cancel(self) {
        if let Some(handle) = &self.0 {
            handle.abort();
        }
        self.await;
    }

    /// Lets the task run on without an owner.
    pub fn detach(mut self) {
        self.0 = None;
    }
}

impl Future for Task {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<()> {
        let Some(handle) = &mut self.0 else { return Poll::Ready(()) };
        let outcome = ready!(Pin::new(handle).poll(context));
        self.0 = None;
        match outcome {
            Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
            _ => Poll::Ready(()),
        }
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        if let Some(handle) = &self.0 {
            handle.abort();
        }
    }
}
