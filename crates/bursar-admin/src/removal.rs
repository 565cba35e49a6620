//! Taking a bookie out of the cluster.

use bursar_metadata::BookieId;

use crate::{Admin, Error, Result};

impl Admin {
    /// Refuses a bookie that is running.
    pub async fn check_stopped(&self, bookie: &BookieId) -> Result<()> {
        if self.is_running(bookie).await? {
            return Err(Error::Refused(format!(
                "bookie {bookie} is running; stop it first, or empty it with `bursar drain`"
            )));
        }
        Ok(())
    }

    /// Deletes the cookie of a stopped bookie, once a fresh scan finds no ledger that names it, and
    /// says whether it had one.
    pub async fn forget_bookie(&self, bookie: &BookieId) -> Result<bool> {
        self.check_stopped(bookie).await?;
        if let Some(ledger) = self.first_ledger_on(bookie).await? {
            return Err(Error::Refused(format!(
                "ledger {ledger} still names bookie {bookie}, so its cookie stays; decommission it"
            )));
        }
        self.delete_cookie(bookie).await
    }
}
