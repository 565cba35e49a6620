//! Keeps the bookie in the registry, through lost connections and expired sessions.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bursar_metadata::{BookieAddress, SessionId};
use bursar_runtime::Watched;
use bursar_store::disk::Disk;
use bursar_store::small_file;

use crate::upkeep::{Error, Upkeep};

/// Our last few sessions. After a crash one of them still owns the registration, and only such a
/// one may be replaced: any other could be a live bookie with the same id.
const SESSIONS_FILE: &str = "SESSIONS";
const SESSIONS_KEPT: usize = 4;
const RETRY: Duration = Duration::from_millis(500);

pub(crate) struct Registration {
    pub upkeep: Upkeep,
    pub address: BookieAddress,
    pub read_only: Arc<Watched<bool>>,
    pub registered: Arc<Watched<bool>>,
}

impl Registration {
    pub async fn run(self) {
        let Upkeep { metadata, cookie, .. } = &self.upkeep;
        let (bookie, mut complaint) = (&cookie.bookie, String::new());
        loop {
            let read_only = self.read_only.read(|read_only| *read_only);
            match self.register(read_only).await {
                Ok(session) => {
                    complaint.clear();
                    self.registered.update(|registered| *registered = true);
                    tokio::select! {
                        biased;
                        () = metadata.session_ended(session) => {}
                        () = self.read_only.wait_for(|now| (*now != read_only).then_some(())) => continue,
                    }
                    self.registered.update(|registered| *registered = false);
                    tracing::warn!(%bookie, "the metadata session ended; registering again");
                }
                Err(error) => {
                    if complaint != error.to_string() {
                        complaint = error.to_string();
                        tracing::warn!(%bookie, %error, "not registered yet; retrying");
                    }
                    tokio::time::sleep(RETRY).await;
                }
            }
        }
    }

    async fn register(&self, read_only: bool) -> Result<SessionId, Error> {
        let Upkeep { metadata, cookie, env, disk, dir, .. } = &self.upkeep;
        let session = metadata.session().await?;
        // While we were away, this id may have been decommissioned or given to other directories.
        self.upkeep.stored_cookie().await?;
        let remembered = remember(disk.clone(), dir.clone(), session);
        let ours = env.run_blocking(remembered).await;
        metadata.register_bookie(session, &cookie.bookie, &self.address, read_only, &ours).await?;
        Ok(session)
    }
}

/// Adds `session` to those on disk, and returns them. Blocks.
async fn remember(disk: Arc<dyn Disk>, dir: PathBuf, session: SessionId) -> Vec<SessionId> {
    let text =
        small_file::read(&*disk, &dir, SESSIONS_FILE).await.ok().flatten().unwrap_or_default();
    let mut sessions: Vec<_> =
        text.split_whitespace().flat_map(str::parse).map(SessionId).collect();
    if !sessions.contains(&session) {
        sessions.insert(0, session);
        sessions.truncate(SESSIONS_KEPT);
        let text = small_file::list(sessions.iter().map(|session| session.0));
        if let Err(error) = small_file::replace(&*disk, &dir, SESSIONS_FILE, &text).await {
            tracing::warn!(%error, "cannot note the metadata session, so a restart may be slower");
        }
    }
    sessions
}
