use std::num::NonZeroU64;
use std::sync::Arc;
use std::time::Duration;

use bursar_client::{BookieId, Client, LedgerId, LedgerMetadata};
use futures::TryStreamExt;
use tokio::time::{Instant, sleep_until};

use super::evacuation::{Evacuation, naming};
use super::{Job, Report, persist, read_only, round};
use crate::context::Context;
use crate::part::Part;
use crate::{Error, Obstacle};

/// How long after a bookie has turned read-only a client may still act on an earlier choice.
const SETTLING: Duration = Duration::from_secs(1);

/// Empties bookies while they still serve, so that no ledger ever has fewer copies.
///
/// It makes them read-only, which moves writers off them, and they stay so until
/// [`cancel_drain`]. It succeeds only when a fresh scan finds them in no ledger.
#[derive(Clone, Debug, Default)]
pub struct Drain {
    /// The bookies, Bursar's or BookKeeper's.
    pub bookies: Vec<BookieId>,
    /// Fences a ledger that is open on them once it has been idle for this long. Without this,
    /// the drain waits for its writer.
    pub fence_idle_after: Option<Duration>,
    /// Stops waiting for writers after this long, and reports their ledgers as blocked.
    pub give_up_after: Option<Duration>,
    /// Moves a copy even if that narrows the spread over racks, or leaves the ledger's primary
    /// isolation groups, as far as the policy allows.
    pub allow_worse_placement: bool,
    /// Plans, and changes nothing.
    pub dry_run: bool,
    /// Its own limit, besides its share of the cluster's.
    pub bytes_per_second: Option<NonZeroU64>,
}

/// Lets a bookie take new ledgers again. What has been moved stays moved. Stop its drain first.
pub async fn cancel_drain(client: &Client, bookie: &BookieId) -> Result<(), Error> {
    read_only::lift(client, bookie).await
}

impl Drain {
    /// Starts it. It never closes `client`.
    pub fn start(self, client: &Client) -> Job {
        let (bookies, rate) = (self.bookies.clone(), self.bytes_per_second);
        Job::start(client, "drain", &bookies, rate, |context| self.run(context))
    }

    async fn run(self, context: Arc<Context>) -> Result<Report, Error> {
        let deadline = self.give_up_after.and_then(|wait| Instant::now().checked_add(wait));
        let chore = Arc::new(Evacuation {
            context: context.clone(),
            bookies: self.bookies.clone(),
            fence_after: self.fence_idle_after,
            keep_standing: !self.allow_worse_placement,
            dry_run: self.dry_run,
            idle: Default::default(),
        });
        let (mut ids, mut report) = (survey(&chore).await?, Report::default());
        if self.dry_run {
            report.blocked = round(&context, &chore, ids, &mut report).await;
            return Ok(report);
        }
        loop {
            read_only::impose(&context, &self.bookies).await?;
            let settled = Instant::now() + SETTLING;
            let left = persist(&context, &chore, ids, deadline, &mut report).await;
            report.blocked.extend(left);
            if !report.blocked.is_empty() {
                return Ok(report);
            }
            sleep_until(settled).await;
            let found = naming(&context.metadata, &self.bookies).map_ok(|(id, ledger)| {
                chore.expect(id, ledger.ok().as_ref());
                id
            });
            ids = found.try_collect().await?;
            // A Java bookie that restarts is writable again.
            let writable = context.metadata.writable_bookies().await?;
            if ids.is_empty() && !self.bookies.iter().any(|bookie| writable.contains(bookie)) {
                return Ok(report);
            }
        }
    }
}

/// Finds the ledgers to move, and refuses a drain that would make writers fail.
async fn survey(chore: &Evacuation) -> Result<Vec<LedgerId>, Error> {
    let Evacuation { context, bookies, .. } = chore;
    let writable = context.metadata.writable_bookies().await?;
    let left = writable.iter().filter(|bookie| !bookies.contains(bookie)).count();
    let (mut found, mut ids) = (naming(&context.metadata, bookies), Vec::new());
    while let Some((id, ledger)) = found.try_next().await? {
        if let Some(ledger) = ledger.as_ref().ok().filter(|_| left < writable.len()) {
            check_room(chore, ledger, left).await?;
        }
        chore.expect(id, ledger.ok().as_ref());
        ids.push(id);
    }
    chore.check_known().await.map(|()| ids)
}

async fn check_room(chore: &Evacuation, ledger: &LedgerMetadata, left: usize) -> Result<(), Error> {
    let (id, needed) = (ledger.id, ledger.quorum.ensemble);
    if left < needed {
        return Err(Error::TooFewLeft { ledger: id, needed, left });
    }
    for part in chore.leaving(Part::open(ledger, 0)) {
        if let Err(obstacle @ Obstacle::NoSpare { .. }) =
            chore.terms().choose(&chore.context, ledger, &part).await
        {
            return Err(Error::WriterStranded { ledger: id, reason: obstacle.to_string() });
        }
    }
    Ok(())
}
