use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use bursar_protocol::EntryId;
use parking_lot::Mutex;

use crate::{Error, Frame};

/// What became of one or more requests.
#[derive(Debug)]
pub enum Outcome {
    /// These entries of one [`send_adds`](crate::Connection::send_adds) were stored.
    Added(Vec<EntryId>),
    /// Any other reply, a refused add included.
    Replied(Frame),
    /// No reply will come.
    Failed {
        /// Why not.
        error: Error,
        /// How many of the requests that were sent together were still unanswered.
        requests: usize,
    },
}

/// An outcome, with the tag that its request was sent with.
#[derive(Debug)]
pub struct Delivery {
    /// The sender's own number.
    pub tag: u64,
    /// What happened.
    pub outcome: Outcome,
}

/// Collects outcomes from any number of connections, for one consumer.
#[derive(Clone, Debug, Default)]
pub struct Mailbox(Arc<Mutex<Contents>>);

#[derive(Debug, Default)]
struct Contents {
    deliveries: Vec<Delivery>,
    consumer: Option<Waker>,
    reply_bytes: usize,
    limit_bytes: Option<usize>,
}

impl Contents {
    fn push(&mut self, mut delivery: Delivery) {
        if let Outcome::Replied(frame) = &delivery.outcome {
            let bytes = frame.len();
            if self.limit_bytes.is_some_and(|limit| self.reply_bytes > limit) {
                delivery.outcome = Outcome::Failed { error: Error::NoRoom { bytes }, requests: 1 };
            } else {
                self.reply_bytes += bytes;
            }
        }
        self.deliveries.push(delivery);
    }
}

impl Mailbox {
    /// While replies of more than `bytes` wait here, further ones become [`Error::NoRoom`]. This is
    /// for reads, whose size the sender cannot know, and which it can send again.
    pub fn set_limit(&self, bytes: usize) {
        self.0.lock().limit_bytes = Some(bytes);
    }

    /// Waits for a delivery, then appends all that have come to `into`. Safe to cancel.
    pub async fn receive(&self, into: &mut Vec<Delivery>) {
        poll_fn(|context| self.poll_receive(context, into)).await;
    }

    /// [`Mailbox::receive`] for hand-written futures and streams.
    pub fn poll_receive(&self, context: &mut Context<'_>, into: &mut Vec<Delivery>) -> Poll<()> {
        let mut contents = self.0.lock();
        if contents.deliveries.is_empty() {
            contents.consumer = Some(context.waker().clone());
            return Poll::Pending;
        }
        into.append(&mut contents.deliveries);
        contents.reply_bytes = 0;
        Poll::Ready(())
    }
}

/// Deliveries that were made under a connection's lock, to be posted once it is released.
#[derive(Debug, Default)]
pub(crate) struct Post(Vec<(Mailbox, Delivery)>);

impl Post {
    pub(crate) fn push(&mut self, mailbox: Mailbox, tag: u64, outcome: Outcome) {
        self.0.push((mailbox, Delivery { tag, outcome }));
    }

    /// The latest outcome, if it is for this mailbox and tag.
    pub(crate) fn latest_for(&mut self, mailbox: &Mailbox, tag: u64) -> Option<&mut Outcome> {
        let (to, delivery) = self.0.last_mut()?;
        (Arc::ptr_eq(&to.0, &mailbox.0) && delivery.tag == tag).then_some(&mut delivery.outcome)
    }

    /// Locks and wakes a mailbox once for each run of deliveries to it.
    pub(crate) fn deliver(&mut self) {
        let mut rest = self.0.drain(..).peekable();
        while let Some((mailbox, first)) = rest.next() {
            let mut contents = mailbox.0.lock();
            contents.push(first);
            while let Some((_, next)) = rest.next_if(|(to, _)| Arc::ptr_eq(&to.0, &mailbox.0)) {
                contents.push(next);
            }
            let consumer = contents.consumer.take();
            drop(contents);
            if let Some(consumer) = consumer {
                consumer.wake();
            }
        }
    }
}
