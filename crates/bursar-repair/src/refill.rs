use std::fmt;
use std::sync::Arc;

use bursar_client::{BookieId, Client, LedgerId};
use bursar_runtime::Task;

use crate::checker::Depth;
use crate::context::Context;
use crate::held::{Held, confirmed_end};
use crate::part::Part;
use crate::{Obstacle, Report};

/// Restores one bookie's own copies from the other members. It fences nothing and changes no
/// ledger's metadata.
pub struct Refill {
    context: Arc<Context>,
    _attending: Task,
}

impl Refill {
    /// Does nothing until it is given a ledger.
    pub fn new(client: &Client, bookie: &BookieId) -> Self {
        let job = format!("refill of {bookie}");
        let context = Context::new(client, job, bookie.clone(), None, Arc::default());
        let attended = context.clone();
        let attend = async move { attended.attend(std::future::pending()).await };
        Self { context, _attending: client.env().spawn(attend) }
    }

    /// Counts a ledger as work to come, for the progress that others are shown.
    pub fn expect(&self, ledger: LedgerId) {
        self.context.tracker.expect(ledger, None);
    }

    /// Stops counting a ledger, which is whole or gone.
    pub fn finish(&self, ledger: LedgerId) {
        self.context.tracker.finish(ledger);
        self.context.tracker.restart_if_idle();
    }

    /// Reads the bookie's copy, and gives it every confirmed entry that is missing or bad, even if
    /// it is read-only.
    pub async fn restore(&self, ledger: LedgerId) -> Result<(), Obstacle> {
        self.expect(ledger);
        let outcome = self.try_restore(ledger).await;
        if let Err(obstacle) = &outcome
            && self.context.tracker.block(ledger, obstacle)
            && !obstacle.is_passing()
        {
            tracing::warn!(ledger, %obstacle, "cannot refill a ledger yet");
        }
        outcome
    }

    async fn try_restore(&self, id: LedgerId) -> Result<(), Obstacle> {
        let (context, mut report) = (&*self.context, Report::default());
        let Some(mut held) = Held::take(context, id, &mut report).await? else { return Ok(()) };
        let is_ours = |part: &Part| part.bookie == context.holder;
        for part in Part::settled(held.ledger()).into_iter().filter(is_ours) {
            let outcome = held.mend(&part, Depth::Read, true).await;
            held.note(outcome);
        }
        let rest = async {
            if Part::open(held.ledger(), 0).iter().any(is_ours) {
                let end = confirmed_end(context, held.ledger()).await?;
                for part in Part::open(held.ledger(), end).into_iter().filter(is_ours) {
                    held.mend_open(&part, true).await?;
                }
            }
            Ok(())
        };
        let outcome = rest.await;
        held.release(outcome).await
    }
}

impl fmt::Debug for Refill {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Refill").field(&self.context.holder).finish()
    }
}
