//! Keeps the bookie in the registry, through lost connections and expired sessions.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use bursar_metadata::{BookieAddress, BookieId, Error, Metadata, SessionId};
use bursar_runtime::{Env, Watched};
use bursar_store::disk::Disk;
use bursar_store::small_file;

/// Our last few sessions. After a crash one of them still owns the registration, and only such a
/// one may be replaced: any other could be a live bookie with the same id.
const SESSIONS_FILE: &str = "SESSIONS";
const SESSIONS_KEPT: usize = 4;
const RETRY: Duration = Duration::from_millis(500);

pub(crate) struct Registration {
    pub id: BookieId,
    pub address: BookieAddress,
    pub read_only: bool,
    pub dir: PathBuf,
    pub metadata: Metadata,
    pub env: Env,
    pub disk: Arc<dyn Disk>,
    pub registered: Arc<Watched<bool>>,
}

impl Registration {
    pub async fn run(self) {
        let mut complaint = String::new();
        loop {
            match self.register().await {
                Ok(session) => {
                    complaint.clear();
                    self.registered.update(|registered| *registered = true);
                    self.metadata.session_ended(session).await;
                    self.registered.update(|registered| *registered = false);
                    tracing::warn!(bookie = %self.id, "the metadata session ended; registering again");
                }
                Err(error) => {
                    if complaint != error.to_string() {
                        complaint = error.to_string();
                        tracing::warn!(bookie = %self.id, %error, "not registered yet; retrying");
                    }
                    tokio::time::sleep(RETRY).await;
                }
            }
        }
    }

    async fn register(&self) -> Result<SessionId, Error> {
        let session = self.metadata.session().await?;
        let remembered = remember(self.disk.clone(), self.dir.clone(), session);
        let ours = self.env.run_blocking(remembered).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "cannot note the metadata session, so a restart may be slower");
            Vec::new()
        });
        self.metadata
            .register_bookie(session, &self.id, &self.address, self.read_only, &ours)
            .await?;
        Ok(session)
    }
}

/// Adds `session` to those on disk, and returns them. Blocks.
async fn remember(
    disk: Arc<dyn Disk>,
    dir: PathBuf,
    session: SessionId,
) -> std::io::Result<Vec<SessionId>> {
    let text = small_file::read(&*disk, &dir, SESSIONS_FILE).await?.unwrap_or_default();
    let mut sessions: Vec<_> =
        text.lines().filter_map(|line| line.parse().ok()).map(SessionId).collect();
    if !sessions.contains(&session) {
        sessions.insert(0, session);
        sessions.truncate(SESSIONS_KEPT);
        let text: String = sessions.iter().map(|session| format!("{}\n", session.0)).collect();
        small_file::replace(&*disk, &dir, SESSIONS_FILE, &text).await?;
    }
    Ok(sessions)
}
