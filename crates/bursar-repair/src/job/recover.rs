use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use bursar_client::{BookieId, Client, LedgerId, LedgerMetadata, LedgerState};
use futures::{StreamExt, TryStreamExt, future, stream};

use super::evacuation::{Evacuation, naming};
use super::{Job, Report, persist, round};
use crate::context::Context;
use crate::{Blocker, Error, Obstacle};

/// Replaces bookies in every ledger, from the other copies. It needs no daemon. A ledger that is
/// open on one of them is fenced.
#[derive(Clone, Debug, Default)]
pub struct Recover {
    /// The bookies, usually dead ones.
    pub bookies: Vec<BookieId>,
    /// Only this ledger.
    pub ledger: Option<LedgerId>,
    /// Leaves open ledgers alone, and reports them as skipped.
    pub skip_open: bool,
    /// Reports the ledgers that fail as skipped, not as blocked.
    pub skip_unrecoverable: bool,
    /// Plans, and changes nothing.
    pub dry_run: bool,
    /// Its own limit, besides its share of the cluster's.
    pub bytes_per_second: Option<NonZeroU64>,
}

/// The ledgers that name any of `bookies`, rising. One that cannot be read is an error.
pub async fn ledgers_on(
    client: &Client,
    bookies: &[BookieId],
) -> Result<Vec<LedgerMetadata>, Error> {
    let ledgers =
        naming(client.metadata_store(), bookies).and_then(|(_, ledger)| future::ready(ledger));
    Ok(ledgers.try_collect().await?)
}

impl Recover {
    /// Starts it. It never closes `client`.
    pub fn start(self, client: &Client) -> Job {
        let (bookies, rate) = (self.bookies.clone(), self.bytes_per_second);
        Job::start(client, "recovery", &bookies, rate, |context| self.run(context))
    }

    async fn run(self, context: Arc<Context>) -> Result<Report, Error> {
        let chore = Arc::new(Evacuation {
            context: context.clone(),
            bookies: self.bookies.clone(),
            fence_after: Some(Duration::ZERO),
            keep_standing: false,
            dry_run: self.dry_run,
            idle: Default::default(),
        });
        chore.check_known().await?;
        let mut found = match self.ledger {
            Some(id) => {
                stream::iter([Ok((id, Ok(context.client.ledger_metadata(id).await?)))]).boxed()
            }
            None => naming(&context.metadata, &self.bookies).boxed(),
        };
        let (mut ids, mut report) = (Vec::new(), Report::default());
        while let Some((id, ledger)) = found.try_next().await? {
            let ledger = ledger.ok();
            let open = ledger.as_ref().filter(|it| self.skip_open && it.state == LedgerState::Open);
            match open.and_then(|open| self.bookies.iter().find(|bookie| open.names(bookie))) {
                Some(bookie) => {
                    report
                        .skipped
                        .push(Blocker { ledger: id, obstacle: Obstacle::Open(bookie.clone()) });
                }
                None => {
                    chore.expect(id, ledger.as_ref());
                    ids.push(id);
                }
            }
        }
        let left = match self.dry_run {
            true => round(&context, &chore, ids, &mut report).await,
            false => persist(&context, &chore, ids, None, &mut report).await,
        };
        if self.skip_unrecoverable { &mut report.skipped } else { &mut report.blocked }
            .extend(left);
        Ok(report)
    }
}
